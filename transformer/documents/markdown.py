"""Translates Markdown: CommonMark with GitHub's extensions, front matter and other dialects."""

import contextlib
import enum
import html
import itertools
import re
from typing import Any

from transformer.documents import (
    dialect_blocks,
    front_matter,
    html_text,
    html_tokens,
    inline,
    markdown_tokens,
)
from transformer.documents.escapes import Escapes
from transformer.documents.html_pieces import Direction, PieceCollector
from transformer.documents.inline import MalformedError, Piece
from transformer.documents.markdown_tokens import as_html, blocks, inline_tokens
from transformer.documents.transcript import ParagraphLog

MAX_PARAGRAPH = 50_000  # In characters. Some of the parser's rules take quadratic time.

# What is markup anywhere in a line, or would make a link of an address.
_SPECIAL = (
    r"[\\`*~<]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|(?<![^ ])#(?=#*$)"
    r"|\$(?=\$)|:(?=//)|(?<=www)\.|(?<=\w)@|\[(?=\[)"
)
_LINE_START = re.compile(
    r"^(?:\d+(?=[.)](?: |$))|(?=[-+=#>]|%[ %]|:(?!\w)|([!?/;@^])\1\1|\[[ xX]\]|\[!))"
)
_MDX_KEYWORD = re.compile(r"^(impor|expor)t(?= )")  # MDX would run the paragraph as code.
# Python-Markdown and template engines take no notice of a backslash before these.
_REFERENCES = {"<": "&lt;", "&": "&amp;"}
_TITLE = re.compile(r"""\s(["'])((?:(?!\1)[^\\\n])++)\1\s*+\)\Z""")
_IMAGE_SIZE = re.compile(r"\|\d++(?:x\d++)?\Z")  # Obsidian has ![A map|300](map.png).
_FENCED_BOX = re.compile(  # MyST writes a box like a block of code.
    r"\{(?:admonition|attention|caution|danger|error|hint|important|note|seealso|tip|warning)\}"
)


class _Caution(enum.IntEnum):
    """How defensively a paragraph is written. Each level includes those before it."""

    USUAL_ESCAPES = 0
    ESCAPED_BRACKETS = 1
    DELIMITED_ADDRESSES = 2
    EMPHASIS_AS_HTML = 3


def rewrite(
    text: str, paragraph_log: ParagraphLog, direction: Direction, is_mdx: bool = False
) -> str:
    """Returns the Markdown with each translated paragraph in place of the lines of its source."""
    head, body = front_matter.split(text)
    lines = [""] * head.count("\n") + body.split("\n")
    new_head = front_matter.rewrite(head, paragraph_log)
    env: dict[str, Any] = {"is_mdx": is_mdx}
    tokens = blocks(dialect_blocks.without_listings("\n".join(lines)), env)
    collector = PieceCollector(paragraph_log, direction, is_markdown=True)
    edits, row, column = [], -1, 0
    for previous, token in itertools.pairwise(tokens[:1] + tokens):
        if token.map and token.level > inline.MAX_DEPTH:
            raise MalformedError(inline.TOO_DEEP, token.map[0] + 1)
        if token.type == "dialect" or (token.type == "fence" and _FENCED_BOX.match(token.info)):
            paragraph_log.leave(token.content.strip())
        if token.type not in ("inline", "html_block") or not token.map:
            continue
        is_cell = token.type == "inline" and previous.tag in ("th", "td")
        if row != token.map[0]:  # Otherwise it is a further cell of a table's row.
            row, column = token.map[0], 0
        old = token.content.replace("|", r"\|") if is_cell else token.content
        has_tail = "tail" in token.meta  # It is part of one line, as a box's title is.
        if has_tail:
            column = len(lines[row].rstrip()) - len(token.meta["tail"])
        else:
            column = lines[row].find(old, column) + len(old)
        try:
            if is_cell and len(lines[row]) > MAX_PARAGRAPH:
                raise MalformedError(f"this row is over the limit of {MAX_PARAGRAPH:,} characters.")
            if token.type == "html_block":
                new = _html(old, collector)
            else:
                prefix = lines[row][: column - len(old)]
                is_inside_line = "|" in prefix if is_cell else "#" in previous.markup or has_tail
                if is_cell or is_inside_line:
                    bar = "|"
                elif previous.tag == "p":
                    bar = r"\|"
                else:  # Even an escaped bar would make a table of a heading and its underline.
                    bar = "&#124;"
                new = _paragraph(token.content, not is_inside_line, bar, collector, env)
        except MalformedError as error:
            raise MalformedError(str(error), row + (error.line or 1)) from None
        if new != token.content:
            new = new.replace("|", r"\|") if is_cell else new
            edits.append((row, column if is_cell or has_tail else None, old, new))
    for edit in reversed(edits):
        _replace(lines, *edit)
    return new_head + "\n".join(lines[head.count("\n") :])


def _replace(lines: list[str], row: int, stop: int | None, old: str, new: str) -> None:
    """Replaces `old` by `new` in the lines from `row` on, before the column `stop` if there is one.

    The parser's text lacks what its lines begin with, such as "> ", so that is put before each
    further line of `new`.
    """
    parts, starts, prefixes = old.strip(" \t\n").split("\n"), [], []
    for line, part in zip(lines[row : row + len(parts)], parts, strict=True):
        words = part.lstrip(" \t")
        starts.append(line.rfind(words, 0, stop))
        if words:
            prefixes.append(line[: starts[-1]].removesuffix(part.removesuffix(words)))
    new = new.strip(" \t\n").replace("\n", "\n" + "".join(prefixes[1:2]))
    after = line[starts[-1] + len(words) :]
    lines[row : row + len(parts)] = [lines[row][: starts[0]] + new + after]


def _html(block: str, collector: PieceCollector) -> str:
    """Translates a block of HTML. The elements that it leaves open stay so in the `collector`."""
    # A tag that has the first line to itself must keep it, or no block of HTML begins there.
    lone_tag = re.match(r"[ \t]*</?\w[^<\n]*>[ \t]*\n", block)
    first = lone_tag.end() if lone_tag else 0
    for token in html_tokens.tokens(block[:first]):
        collector.read(token)
    collector.pieces = [piece._replace(role="boundary") for piece in collector.pieces]
    for token in html_tokens.tokens(block[first:]):
        collector.read(token)
    return html_text.written(inline.translated(collector.take(), collector.paragraph_log))


def _paragraph(
    source: str, begins_line: bool, bar: str, collector: PieceCollector, env: dict[str, Any]
) -> str:
    """Returns a translated paragraph, with the fewest escapes at which it parses as intended.

    Args:
        begins_line: Whether the paragraph begins its line, where more characters are markup.
        bar: How a vertical bar must be spelled in it.
        collector: Has the HTML elements that it lies in, and the log.
        env: The parser's environment, which holds the definitions of links.
    """
    if len(source) > MAX_PARAGRAPH:
        raise MalformedError(f"this paragraph is over the limit of {MAX_PARAGRAPH:,} characters.")
    paragraph_log = collector.paragraph_log
    first, tokens = len(paragraph_log.paragraphs), inline_tokens(source, env)
    if not collector.parent.is_hidden:
        _translate_descriptions(tokens, bar, paragraph_log, env)
    pieces = inline.translated(markdown_tokens.pieces(tokens, collector), paragraph_log)
    has_new_markup = any(token.meta.get("is_translated") for token in tokens)
    if not (has_new_markup or any(piece.role == "translated" for piece in pieces)):
        return source
    for index in reversed(range(1, len(pieces))):
        left, right = pieces[index - 1], pieces[index]
        if left.role == right.role == "placeholder" and left.source[-1] == right.source[0] in "`$":
            pieces.insert(index, inline.plain(" "))  # Two code spans or formulas must not touch.
    intended = "".join(as_html(piece.tokens) or _text_as_html(piece.text) for piece in pieces)
    # The source's own brackets are markup, so any that the model wrote must not pair with them.
    has_brackets = any(re.search(r"[][]", piece.text) for piece in pieces)
    for caution in _Caution:
        if has_brackets and caution < _Caution.ESCAPED_BRACKETS:
            continue
        candidate = _written(pieces, caution, begins_line, bar, env["is_mdx"])
        with contextlib.suppress(MalformedError):
            if begins_line and [token.tag for token in blocks(candidate, {})] != ["p", "", "p"]:
                continue
            if as_html(inline_tokens(candidate.strip(" \n"), env)).split() == intended.split():
                return candidate
    paragraph_log.merge(first, source, None)  # Its markup would not survive.
    return source


def _translate_descriptions(
    tokens: list[Any], bar: str, paragraph_log: ParagraphLog, env: dict[str, Any]
) -> None:
    """Translates the descriptions of images and the titles of images and links, in their tokens."""
    link = None
    for token in tokens:
        link = token if token.type == "link_open" else link
        if token.type not in ("image", "link_close") or token.markup == "autolink":
            continue
        source = token.meta.get("source", "")
        if token.type == "image" and "![" in token.content:
            paragraph_log.leave(token.content)
        elif token.type == "image":
            old = _IMAGE_SIZE.sub("", token.content)
            new = _paragraph(old, False, bar, PieceCollector(paragraph_log), env)
            if new != old:
                description, target = (
                    new + token.content[len(old) :],
                    source[len(token.content) + 3 :],
                )
                target = f"[{token.content}]" if target in ("", "[]") else target
                source, token.children = (
                    f"![{description}]{target}",
                    inline_tokens(description, env),
                )
        owner = token if token.type == "image" else link
        if owner and owner.attrs.get("title"):
            source = _with_title(source, owner.attrs, paragraph_log)
        if source != token.meta.get("source", ""):
            token.meta.update(source=source, is_translated=True)


def _with_title(source: str, attributes: dict[str, str], paragraph_log: ParagraphLog) -> str:
    """Returns a link or an image with its title translated, which it also sets in `attributes`."""
    title = _TITLE.search(source)
    if not title:  # It stands in a definition, or has escapes.
        paragraph_log.leave(attributes["title"])
        return source
    pieces = inline.translated(html_text.pieces(title[2]), paragraph_log)
    spelling = html_text.written(pieces, title[1]).replace("\\", "&#92;").replace("|", "&#124;")
    if not any(piece.role == "translated" for piece in pieces):
        return source
    attributes["title"] = html.unescape(spelling)
    return source[: title.start(2)] + spelling + source[title.end(2) :]


def _written(
    pieces: list[Piece], caution: _Caution, begins_line: bool, bar: str, is_mdx: bool
) -> str:
    """Returns the Markdown of a paragraph's pieces."""
    special = _SPECIAL
    if caution >= _Caution.DELIMITED_ADDRESSES:
        special += r"|[][$_&!(:]"
    elif caution >= _Caution.ESCAPED_BRACKETS:
        special += r"|[][]"
    parts = []
    for index, piece in enumerate(pieces):
        if piece.role == "translated":
            part = _escaped(piece.text, special, inline.required_escapes(pieces, index))
            # A backslash before a cell's bar would escape that, even if it is escaped itself.
            part = re.sub(r"\\\\$", "&#92;", part).replace("|", bar)
            if begins_line:
                part = _LINE_START.sub(r"\g<0>\\", part)
                part = _MDX_KEYWORD.sub(r"\1&#116;", part)
        elif caution >= _Caution.EMPHASIS_AS_HTML and piece.name in ("_em", "_strong", "_s", "br"):
            part = as_html(piece.tokens)
        elif caution >= _Caution.DELIMITED_ADDRESSES and piece.name == "address":
            label, target = re.sub(special, r"\\\g<0>", piece.source), piece.tokens[0].attrs["href"]
            is_autolink = target == piece.source and not is_mdx  # MDX takes that for a tag.
            part = f"<{target}>" if is_autolink else f"[{label}](<{target}>)"
        else:
            part = piece.source
        parts.append(part)
        if part:
            begins_line = part.rstrip(" \t").endswith("\n")
    return "".join(parts)


def _escaped(text: str, special: str, required: Escapes) -> str:
    """Returns the text with the `required` escapes, and with each `special` character escaped."""
    characters = list(text)
    for match in re.finditer(special, text):
        characters[match.start()] = _REFERENCES.get(match[0], "\\" + match[0])
    for index, spelling in required.items():
        characters[index] = spelling
    return "".join(characters)


def _text_as_html(text: str) -> str:
    return html.escape(text, quote=False).replace('"', "&quot;")
