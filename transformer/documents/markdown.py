"""Markdown: CommonMark with GitHub's extensions, formulas and front matter."""

import contextlib
import functools
import html
import json
import logging
import re
from typing import Any

from transformer.documents import hypertext, inline
from transformer.documents.inline import Malformed, Piece, Say

log = logging.getLogger(__name__)

MAX_PARAGRAPH = 50_000  # In characters. Some of the parser's rules take quadratic time.

_FRONT_MATTER = re.compile(
    r"(?s)---[ \t]*\n(?=\s*(?:#|[^\n:]*:\s))(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)"
    r"|\+\+\+\n.*?\n\+\+\+(?:\n|\Z)"
)
_FRONT_PROSE = ("title", "description", "summary")
# What site generators read: their tags, a heading's {#anchor}, and the line that begins a box.
_TEMPLATE = re.compile(inline.TEMPLATE + r"|\{[#:][^{}\n]*+\}|^(?::::|!!!).*", re.MULTILINE)
# What is markup anywhere in a line, or would make a link of an address.
_SPECIAL = (
    r"[\\`*~<]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|(?<![^ ])#(?=#*$)|\{(?=[{%#:])"
    r"|\$(?=\$)|:(?=//)|(?<=www)\.|(?<=\w)@"
)
_LINE_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=#>:]|\[[ xX]\]|\[!))")


def rewrite(text: str, say: Say) -> str:
    front = _FRONT_MATTER.match(text)
    head = front[0] if front else ""
    lines = ("\n" * head.count("\n") + text[len(head) :]).split("\n")
    env: dict[str, Any] = {}
    blocks = _blocks("\n".join(lines), env)
    opened: list[hypertext.Element] = []
    edits, row, column = [], -1, 0
    for before, token in zip([*blocks[:1], *blocks], blocks, strict=False):
        if token.map and token.level > inline.MAX_DEPTH:
            raise Malformed(inline.TOO_DEEP, token.map[0] + 1)
        if token.type not in ("inline", "html_block") or not token.map:
            continue
        is_cell = token.type == "inline" and before.tag in ("th", "td")
        column, row = column if row == token.map[0] else 0, token.map[0]
        old = token.content.replace("|", r"\|") if is_cell else token.content
        column = lines[row].find(old, column) + len(old)
        try:
            if token.type == "html_block":
                new = _html(old, opened, say)
            else:
                is_inside = (
                    "|" in lines[row][: column - len(old)] if is_cell else "#" in before.markup
                )
                # Even an escaped bar would make a table of a heading and its underline.
                bar = "|" if is_cell or is_inside else r"\|" if before.tag == "p" else "&#124;"
                new = _paragraph(token.content, not is_inside, bar, opened, env, say)
        except Malformed as error:
            raise Malformed(str(error), row + (error.line or 1)) from None
        if new != token.content:
            new = new.replace("|", r"\|") if is_cell else new
            edits.append((row, column if is_cell else None, old, new))
    for edit in reversed(edits):
        _replace(lines, *edit)
    body = "\n".join(lines[head.count("\n") :])
    if front and front[1]:
        head = head[: front.start(1)] + _front_matter(front[1], say) + head[front.end(1) :]
    return head + body


def _replace(lines: list[str], row: int, stop: int | None, old: str, new: str) -> None:
    """The parser's text lacks what its lines begin with, such as "> ", and `new` needs that."""
    parts, starts, prefixes = old.strip(" \t\n").split("\n"), [], []
    for line, part in zip(lines[row : row + len(parts)], parts, strict=True):
        words = part.lstrip(" \t")
        starts.append(line.rfind(words, 0, stop))
        if words:
            prefixes.append(line[: starts[-1]].removesuffix(part.removesuffix(words)))
    new = new.strip(" \t\n").replace("\n", "\n" + "".join(prefixes[1:2]))
    after = line[starts[-1] + len(words) :]
    lines[row : row + len(parts)] = [lines[row][: starts[0]] + new + after]


def _html(block: str, opened: list[hypertext.Element], say: Say) -> str:
    # A tag that has the first line to itself must keep it, or no block of HTML begins there.
    first = found.end() if (found := re.match(r"[ \t]*</?\w[^<\n]*>[ \t]*\n", block)) else 0
    pieces = [one._replace(role="wall") for one in hypertext.read(block[:first], opened)]
    pieces += hypertext.read(block[first:], opened)
    return inline.written(inline.translated(pieces, say), hypertext.escape)


def _paragraph(
    source: str,
    begins_line: bool,
    bar: str,
    opened: list[hypertext.Element],
    env: dict[str, Any],
    say: Say,
) -> str:
    """Writes the translation ever more carefully, until the parser reads it as it is meant."""
    if len(source) > MAX_PARAGRAPH:
        raise Malformed(f"this paragraph is over the limit of {MAX_PARAGRAPH:,} characters.")
    pieces = inline.translated(_pieces(_inline_tokens(source, env), opened.copy()), say)
    if not any(one.role == "new" for one in pieces):
        return source
    for index in reversed(range(1, len(pieces))):
        one, other = pieces[index - 1 : index + 1]
        if one.role == other.role == "word" and one.source[-1] == other.source[0] in "`$":
            pieces.insert(index, inline.plain(" "))  # Two code spans or formulas must not touch.
    meant = "".join(_shown(one.tokens) or _in_html(one.text) for one in pieces).split()
    # Brackets stay bare if the source has them so, as in [TOC] or [[a wiki's link]].
    prose = "".join(one.text for one in pieces)
    is_bare = r"\[" not in source and all(prose.count(x) <= source.count(x) for x in "[]")
    for care in range(0 if is_bare else 1, 4):
        new = _written(pieces, care, begins_line, bar)
        with contextlib.suppress(Malformed):
            is_whole = not begins_line or [x.tag for x in _blocks(new, {})] == ["p", "", "p"]
            if is_whole and _shown(_inline_tokens(new.strip(" \n"), env)).split() == meant:
                return new
    log.warning("This is not translated, since its markup would not survive: %.60r", source)
    return source


def _written(pieces: list[Piece], care: int, begins_line: bool, bar: str) -> str:
    """With a `care` of 1 brackets are escaped, with 2 addresses are delimited, and with 3
    emphasis is written as HTML.
    """
    special = _SPECIAL + ("", r"|[][]", r"|[][$_&!():]")[min(care, 2)]
    parts = []
    for one in pieces:
        if one.role == "new":
            # A backslash before a cell's bar would escape that, even if it is escaped itself.
            text = re.sub(r"\\\\$", "&#92;", re.sub(special, r"\\\g<0>", one.text))
            text = text.replace("|", bar)
            parts.append(_LINE_START.sub(r"\g<0>\\", text) if begins_line else text)
        elif care == 3 and one.name in ("_em", "_strong", "_s", "br"):
            parts.append(_shown(one.tokens))
        elif care >= 2 and one.name == "address":
            label, target = re.sub(special, r"\\\g<0>", one.source), one.tokens[0].attrs["href"]
            parts.append(f"<{target}>" if target == one.source else f"[{label}](<{target}>)")
        else:
            parts.append(one.source)
        begins_line = parts[-1].rstrip(" \t").endswith("\n") if parts[-1] else begins_line
    return "".join(parts)


def _pieces(tokens: list[Any], opened: list[hypertext.Element]) -> list[Piece]:
    pieces: list[Piece] = []
    rest = iter(tokens)
    for token in rest:
        source, own = token.meta.get("source", token.markup), (token,)
        if token.level > inline.MAX_DEPTH or len(opened) > inline.MAX_DEPTH:
            raise Malformed(inline.TOO_DEEP)
        if token.type == "html_inline":
            hypertext.add_tag(Piece("gap", token.content, tokens=own), pieces, opened)
            if pieces[-1].role == "wall" and not any(one.is_hidden for one in opened):
                pieces[-1] = pieces[-1]._replace(role="gap", is_fixed=True)  # As in "Hi <name>".
            continue
        if token.type in ("text", "text_special"):
            piece = Piece("text", source or token.content, token.content, tokens=own)
        elif token.type == "softbreak":
            piece = Piece("text", source, " ")
        elif token.type == "hardbreak":
            piece = Piece("gap", "\\\n" if "\\" in source else "  \n", name="br", tokens=own)
        elif token.type == "template":
            piece = hypertext.template(source) if source[0] == "{" else Piece("wall", source)
            piece = piece._replace(tokens=own)
        elif token.markup == "autolink":
            link = (token, next(rest), next(rest))
            source = link[2].meta.get("source", link[1].content)
            piece = Piece("word", source, name="" if source[0] == "<" else "address", tokens=link)
        elif token.nesting:
            name = "a" if token.tag == "a" else "_" + token.tag
            piece = Piece(
                "open" if token.nesting > 0 else "close", source or "[", "", name, False, own
            )
        else:
            piece = Piece("word", source, tokens=own)
        hypertext.add(piece, pieces, opened)
    return pieces


def _blocks(source: str, env: dict[str, Any]) -> list[Any]:
    return _parser().block.parse(source, _parser(), env, []) or []


def _inline_tokens(source: str, env: dict[str, Any]) -> list[Any]:
    return _parser().inline.parse(source, _parser(), env, [])


def _shown(tokens: Any) -> str:
    return _parser().renderer.renderInline(tokens, _parser().options, {}).replace("/>\n", "/>")


def _in_html(text: str) -> str:
    return html.escape(text, quote=False).replace('"', "&quot;")


@functools.cache
def _parser() -> Any:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.gfm import gfm_plugin

    # The parser drops what lies deeper than `maxNesting`, so our own limit must come first.
    parser: Any = MarkdownIt("commonmark", {"maxNesting": inline.MAX_DEPTH + 5}).use(gfm_plugin)
    strict = dict.fromkeys(("allow_space", "allow_digits", "allow_blank_lines"), False)
    parser.use(dollarmath_plugin, double_inline=True, **strict)
    parser.validateLink, parser.normalizeLinkText = lambda _: True, str
    parser.inline.ruler.push("template", _template)
    show = parser.renderer.rules
    show["text_special"] = show["template"] = show["text"]
    show["footnote_ref"] = lambda tokens, index, *_: f"<note {tokens[index].meta['label']}>"
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name not in ("text", "emphasis", "strikethrough") and not name.startswith("gfm_"):
            ruler.at(name, functools.partial(_noting_source, rule))
    return parser


def _noting_source(rule: Any, state: Any, silent: bool) -> bool:
    """Runs one of the parser's rules, and notes in its last token how the source spells that."""
    start, count = state.pos, len(state.tokens)
    if state.level > inline.MAX_DEPTH:
        raise Malformed(inline.TOO_DEEP)
    if (matched := rule(state, silent)) and len(state.tokens) > count:
        token, source = state.tokens[-1], state.src[start : state.pos]
        if token.type == "link_close" and token.markup != "autolink":
            end = state.md.helpers.parseLinkLabel(state, start)
            label, source = state.src[start + 1 : end], state.src[end : state.pos]
            # In [label] and [label][], the words that are translated also name the target.
            source = f"][{label}]" if source in ("]", "][]") else source
        token.meta["source"] = token.markup if token.type == "text_special" else source
    return matched


def _template(state: Any, silent: bool) -> bool:
    if found := _TEMPLATE.match(state.src, state.pos, state.posMax):
        if not silent:
            state.push("template", "", 0).content = found[0]
        state.pos = found.end()
    return bool(found)


def _front_matter(source: str, say: Say) -> str:
    """Only plain strings at the top level are translated, and only in valid YAML."""
    import yaml

    try:
        root = yaml.compose(source, yaml.SafeLoader) if len(source) < 20_000 else None
    except (yaml.YAMLError, RecursionError):
        return source
    done = len(source)
    for key, value in reversed(root.value) if isinstance(root, yaml.MappingNode) else ():
        start = value.start_mark.index
        old = source[start : value.end_mark.index].rstrip()
        is_string = value.tag.endswith(":str") and isinstance(value.value, str)
        if key.value in _FRONT_PROSE and is_string and old[:1] not in "&!" and start < done:
            pieces = inline.translated([inline.plain(value.value)], say)
            if (new := inline.written(pieces, str)) != value.value:
                is_plain = not value.style and re.fullmatch(r"[^\W\d_]\w* [\w .'()?!-]*\w", new)
                new = new if is_plain else json.dumps(new, ensure_ascii=False)
                source, done = source[:start] + new + source[start + len(old) :], start
    return source
