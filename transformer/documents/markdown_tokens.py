"""Reads Markdown with markdown-it-py, and keeps the spelling of its inline markup."""

import functools
import re
from typing import Any, Literal

from transformer.documents import (
    dialect_blocks,
    dialect_spans,
    escapes,
    html_pieces,
    html_tokens,
    inline,
)
from transformer.documents.html_pieces import PieceCollector
from transformer.documents.inline import MalformedError, Piece

_FORMULA_END = re.compile(r"\$\$[ \t]*+(?:\([^()\n]*+\)[ \t]*+)?\n|\n[ \t]*+\n")
_SPARE_STEPS = 10_000  # The parser may take these, and one for each character.


def blocks(source: str, env: dict[str, Any]) -> list[Any]:
    """Returns the block tokens of a document, and puts its definitions of links into `env`."""
    from transformer.documents import components  # It imports markdown-it.

    state = components.State(source, _parser(), env, [])
    _parser().block.tokenize(state, 0, state.lineMax)
    return state.tokens


def inline_tokens(source: str, env: dict[str, Any]) -> list[Any]:
    """Returns the tokens inside one paragraph."""
    return _parser().inline.parse(source, _parser(), env, [])


def as_html(tokens: Any) -> str:
    """Returns the HTML that inline tokens render as."""
    return _parser().renderer.renderInline(tokens, _parser().options, {})


def pieces(tokens: list[Any], collector: PieceCollector) -> list[Piece]:
    """Returns the pieces of a paragraph. The `collector` knows the HTML elements around it."""
    rest, open_signs = iter(tokens), set[str]()
    for token in rest:
        if token.level > inline.MAX_DEPTH:
            raise MalformedError(inline.TOO_DEEP)
        if token.type == "html_inline":
            _read_tag(token, collector)
        elif token.markup == "autolink":
            link = (token, next(rest), next(rest))
            source = link[2].meta.get("source", link[1].content)
            name = "" if source[0] == "<" else "address"
            collector.add(Piece("placeholder", source, name=name, tokens=link))
        elif token.type == "softbreak":
            collector.add(Piece("text", token.meta["source"], "\n"))
        elif token.type == "text":
            begins_line = (
                not collector.pieces or collector.pieces[-1].source.rstrip(" \t")[-1:] == "\n"
            )
            for piece in dialect_spans.split(token.content, begins_line, open_signs):
                collector.add(piece._replace(tokens=(token.copy(content=piece.source),)))
        else:
            collector.add(_piece(token)._replace(tokens=(token,)))
    return dialect_spans.with_braces_attached(collector.take())


def _read_tag(token: Any, collector: PieceCollector) -> None:
    """Adds the piece for a tag or a comment, and gives its token the translated attributes."""
    tag = html_tokens.tokens(token.content)[0]
    tag = tag._replace(kind=tag.kind if tag.name else "comment", source=token.content)
    outer = collector.parent
    collector.read(tag, (token,))
    last = collector.pieces[-1]
    if tag.kind in ("start", "empty") and last.source != token.content:
        token.content, token.meta["is_translated"] = last.source, True
    is_apart = any(
        element.is_apart or element.is_hidden or element.name in ("select", "option")
        for element in (outer, collector.parent)
    )
    if last.role == "boundary" and not (is_apart or html_pieces.is_directive(tag)):
        # An unknown tag does not end its sentence, as in "Hi <name>".
        collector.pieces[-1] = last._replace(role="standalone", is_fixed=True)


def _piece(token: Any) -> Piece:
    """Returns the piece for one of the parser's inline tokens."""
    source = token.meta.get("source", token.markup)
    if token.type == "text_special":
        is_escaped = token.content in escapes.SIGNS and source not in ("", token.content)
        spellings = {0: source} if is_escaped else {}
        return Piece("text", source or token.content, token.content, escapes=spellings)
    if token.type == "hardbreak":
        return Piece("standalone", "\\\n" if "\\" in source else "  \n", name="br")
    if token.type == "template":
        return dialect_spans.enclosed(source)
    if token.nesting:
        name = "a" if token.tag == "a" else "_" + token.tag
        role: Literal["open", "close"] = "open" if token.nesting > 0 else "close"
        return Piece(role, source or "[", name=name)
    return Piece("placeholder", source)


@functools.cache
def _parser() -> Any:
    """Returns markdown-it with our rules. Its inline tokens keep their spelling in `meta`."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.gfm import gfm_plugin

    from transformer.documents import components

    # The parser drops what lies deeper than `maxNesting`, so our own limit must come first.
    parser: Any = MarkdownIt("commonmark", {"maxNesting": inline.MAX_DEPTH + 5}).use(gfm_plugin)
    strict = dict.fromkeys(("allow_space", "allow_digits", "allow_blank_lines"), False)
    parser.use(dollarmath_plugin, double_inline=True, **strict)
    parser.validateLink, parser.normalizeLinkText = lambda _: True, str
    parser.inline.ruler.before("escape", "template", _template_rule)
    parser.inline.ruler.before("escape", "word", _word_rule)
    parser.inline.ruler.after("html_inline", "jsx", _jsx_rule)
    for name, rule in (("dialect", dialect_blocks.rule), ("component", components.tag_rule)):
        parser.block.ruler.before("table", name, rule, {"alt": ["paragraph", "blockquote"]})
    parser.block.ruler.before("lheading", "indented_paragraph", components.paragraph_rule)
    scanning = ["paragraph", "reference", "blockquote", "list"]
    first = parser.block.ruler.get_active_rules()[0]
    parser.block.ruler.before(first, "effort", _limit_effort, {"alt": scanning})
    show = parser.renderer.rules
    show["text_special"] = show["template"] = show["text"]
    show["hardbreak"] = lambda *_: "<br />"  # Without a line end, it equals the tag.
    show["footnote_ref"] = lambda tokens, index, *_: f"<note {tokens[index].meta['label']}>"
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name not in ("text", "emphasis", "strikethrough") and not name.startswith("gfm_"):
            ruler.at(name, functools.partial(_record_source, rule))
    return parser


def _limit_effort(state: Any, start: int, end: int, silent: bool) -> bool:
    """A block rule that matches nothing, but counts how often the parser looks at a line.

    Some rules look far ahead from every line, and a table fills its short rows with empty cells.
    A real document needs a small share of what is allowed.
    """
    steps = 1
    if state.src.startswith("$$", state.bMarks[start] + state.tShift[start]):
        match = _FORMULA_END.search(state.src, state.bMarks[start] + state.tShift[start] + 2)
        steps += state.src.count("\n", state.bMarks[start], match.start() if match else None)
    state.steps = getattr(state, "steps", 0) + steps
    if max(state.steps, len(state.tokens) // 3) > len(state.src) + _SPARE_STEPS:
        raise MalformedError(
            "the blocks up to here are too tangled to be read in good time.", start + 1
        )
    return False


def _record_source(rule: Any, state: Any, silent: bool) -> bool:
    """Runs one of the parser's rules, and records the spelling of its match in its last token."""
    start, count = state.pos, len(state.tokens)
    if state.level > inline.MAX_DEPTH:
        raise MalformedError(inline.TOO_DEEP)
    if (matched := rule(state, silent)) and len(state.tokens) > count:
        token, source = state.tokens[-1], state.src[start : state.pos]
        if token.type == "link_close" and token.markup != "autolink":
            end = state.md.helpers.parseLinkLabel(state, start)
            label, source = state.src[start + 1 : end], state.src[end : state.pos]
            # In [label] and [label][], the words that are translated also name the target.
            source = f"][{label}]" if source in ("]", "][]") else source
        token.meta["source"] = token.markup if token.type == "text_special" else source
    return matched


def _token_rule(pattern: re.Pattern[str], token_type: str, state: Any, silent: bool) -> bool:
    """An inline rule that makes one token of a pattern's match. Text joins the text around it."""
    match = pattern.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent and token_type == "text":
        state.pending += match[0]
    elif not silent:
        state.push(token_type, "", 0).content = match[0]
    state.pos = match.end()
    return True


_template_rule = functools.partial(_token_rule, dialect_spans.ENCLOSED, "template")
_word_rule = functools.partial(_token_rule, dialect_spans.PART_OF_WORD, "text")
_jsx_rule = functools.partial(_token_rule, dialect_spans.JSX_TAG, "html_inline")
