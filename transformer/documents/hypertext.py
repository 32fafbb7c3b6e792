"""HTML. The page is cut into tokens as the standard says, and no tree is built.

A parser that builds a tree, such as lxml's, would mend and respell the whole page as it writes.
"""

import html
import re
from typing import NamedTuple

from transformer.documents import inline
from transformer.documents.inline import Malformed, Piece, Say

_FLAGS = re.ASCII | re.DOTALL | re.IGNORECASE
_ATTRIBUTE = r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+("[^"]*+"?|'[^']*+'?|[^\s>]*+))?+"""
_TAG = re.compile(rf"<(/?)([a-z][^\s/>]*+)((?:[\s/]|{_ATTRIBUTE})*+)>", _FLAGS)
_COMMENT = re.compile(
    r"<!--(?:-?>|.*?--!?>)|<\?php.*?(?:\?>|\Z)|<(?:!(?!--)|\?|/(?![a-z]))[^>]*>", _FLAGS
)
_START = re.compile(rf"<[a-z!?/]|{inline.TEMPLATE}", _FLAGS)
_CHARSET = re.compile(r"""(\b(?:charset|encoding)\s*=\s*["']?)(?!utf-8\b)[\w:.-]+""", _FLAGS)

_RAW = {"script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes"}
_NO_PROSE = {"code", "pre", "kbd", "samp", "var", "tt", "svg", "math", "rt", "rp", "plaintext"}
_NO_PROSE |= _RAW - {"title"}
_VOID = {
    *("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param"),
    *("source", "track", "wbr"),
}
_INLINE = {
    *("a", "abbr", "acronym", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn"),
    *("em", "font", "i", "img", "input", "ins", "kbd", "mark", "math", "nobr", "q", "rp", "rt"),
    *("ruby", "s", "samp", "small", "span", "strike", "strong", "sub", "sup", "svg", "time", "tt"),
    *("u", "var", "wbr"),
}
# The open elements that a start tag ends, because their end tags may be left out.
_ENDS = {
    **dict.fromkeys(("p", "div", "ul", "ol", "dl", "table", "pre", "blockquote"), {"p"}),
    **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "hr", "section", "form"), {"p"}),
    **dict.fromkeys(("dt", "dd"), {"p", "dt", "dd"}),
    **dict.fromkeys(("td", "th"), {"p", "td", "th"}),
    **dict.fromkeys(("tbody", "tfoot"), {"p", "td", "th", "tr", "thead", "tbody"}),
    "li": {"p", "li"},
    "tr": {"p", "td", "th", "tr"},
    "option": {"option"},
    "optgroup": {"option", "optgroup"},
}


class Element(NamedTuple):
    """An element whose end has not come yet."""

    name: str
    is_hidden: bool  # Whether its text is left alone.
    start: Piece


def rewrite(text: str, say: Say) -> str:
    pieces = [_in_utf8(one) for one in read(text, [], is_whole=True)]
    return inline.written(inline.translated(pieces, say), escape)


def escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")


def read(text: str, opened: list[Element], is_whole: bool = False) -> list[Piece]:
    """The pieces of some HTML. `opened` has the elements around it, and is kept up to date."""
    pieces: list[Piece] = []
    done = 0
    while done < len(text):
        stop = found.start() if (found := _START.search(text, done)) else len(text)
        if opened and opened[-1].name in _RAW:
            end = _raw_end(opened[-1].name, text, done)
            if is_whole and not end:
                raise Malformed.at(text, done, f"<{opened[-1].name}> is never closed.")
            found, stop = end, end.start() if end else len(text)
        add(Piece("text", text[done:stop], html.unescape(text[done:stop])), pieces, opened)
        if found and found[0].startswith("{"):
            add(template(found[0]), pieces, opened)
        elif found := _TAG.match(text, stop) or _COMMENT.match(text, stop):
            add_tag(Piece("gap", found[0]), pieces, opened)
            if len(opened) > inline.MAX_DEPTH:
                raise Malformed.at(text, stop, inline.TOO_DEEP)
        elif is_whole and stop < len(text):
            raise Malformed.at(text, stop, "a tag or a comment begins here, and never ends.")
        else:
            return [*pieces, Piece("wall", text[stop:])]
        done = found.end()
    return pieces


def _raw_end(name: str, text: str, start: int) -> re.Match[str] | None:
    """The end tag of a script or the like. After `<!-- <script>`, one `</script>` is only text."""
    is_in_comment = is_nested = False
    for found in re.compile(rf"<!(?=--)|-->|</?{name}[\s/>]", _FLAGS).finditer(text, start):
        if found[0].startswith("</") and not is_nested:
            return found
        if found[0] in ("<!", "-->"):
            is_in_comment = found[0] == "<!" and name == "script"
            is_nested &= is_in_comment
        else:
            is_nested = is_in_comment and not found[0].startswith("</")
    return None


def template(source: str) -> Piece:
    return Piece("word", source) if source[1] == "{" else Piece("gap", source, is_fixed=True)


def add(piece: Piece, pieces: list[Piece], opened: list[Element]) -> None:
    if piece.source:
        pieces.append(piece._replace(role="wall") if opened and opened[-1].is_hidden else piece)


def add_tag(piece: Piece, pieces: list[Piece], opened: list[Element]) -> None:
    """Gives a tag or a comment its role, and adds it."""
    if not (tag := _TAG.match(piece.source)):
        is_code = piece.source.startswith("<?") or piece.source.startswith(("<![", "<!--["))
        return add(piece._replace(is_fixed=is_code), pieces, opened)
    piece = piece._replace(name=(name := tag[2].lower()))
    if tag[1]:
        return _close(piece._replace(role="close" if name in _INLINE else "wall"), pieces, opened)
    for depth in reversed(range(len(opened))):
        if opened[depth].name in _ENDS.get(name, ()):
            del opened[depth:]
        elif name not in _ENDS or opened[depth].name not in _INLINE:
            break
    is_foreign = any(one.name in ("svg", "math") for one in opened) or name in ("svg", "math")
    if name in _VOID or (is_foreign and tag[3].endswith("/")):
        piece = piece._replace(role="gap" if name in ("br", "wbr") else "word")
        return add(piece if name in _INLINE else piece._replace(role="wall"), pieces, opened)
    is_hidden = _is_hidden(name, tag[3], opened)
    piece = piece._replace(role="open" if name in _INLINE and not is_hidden else "wall")
    add(piece, pieces, opened)
    return opened.append(Element(name, is_hidden, pieces[-1]))


def _is_hidden(name: str, attributes: str, opened: list[Element]) -> bool:
    found = re.findall(_ATTRIBUTE, attributes.lower(), _FLAGS)
    values = {key: value.strip("\"'") for key, value in reversed(found)}
    if name in _NO_PROSE or any(one.name in _NO_PROSE for one in opened):
        return True
    if values.get("translate") == "no" or "notranslate" in values.get("class", "").split():
        return True
    return values.get("translate") != "yes" and bool(opened) and opened[-1].is_hidden


def _close(piece: Piece, pieces: list[Piece], opened: list[Element]) -> None:
    """An inline element that is left alone, such as <code>, becomes one word of its sentence."""
    add(piece, pieces, opened)
    if piece.name not in (one.name for one in opened):
        return
    while (element := opened.pop()).name != piece.name:
        pass
    if element.is_hidden and element.name in _INLINE and not (opened and opened[-1].is_hidden):
        start = len(pieces) - 1
        while start and pieces[start] is not element.start and pieces[start].role == "wall":
            start -= 1
        if pieces[start] is element.start:
            tokens = tuple(token for one in pieces[start:] for token in one.tokens)
            pieces[start:] = [Piece("word", inline.written(pieces[start:], str), tokens=tokens)]


def _in_utf8(piece: Piece) -> Piece:
    if re.match(r"<\?xml\s|<meta\b.*?(?:[\s/]charset\s*=|content-type)", piece.source, _FLAGS):
        return piece._replace(source=_CHARSET.sub(r"\1utf-8", piece.source))
    return piece
