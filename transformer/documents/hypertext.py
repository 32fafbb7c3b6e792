"""HTML: which text is prose, and which tags are part of its sentences."""

import html
import re
from typing import NamedTuple

from transformer.documents import html_tokens, inline
from transformer.documents.html_tokens import RAW, Token
from transformer.documents.inline import Malformed, Piece, Say

_NO_PROSE = {"code", "pre", "kbd", "samp", "var", "tt", "svg", "math", "rt", "rp", "plaintext"}
_NO_PROSE |= set(RAW) - {"title"}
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
_DECLARATION = re.compile(r"(?is)<\?xml\s|<meta\b.*?(?:[\s/]charset\s*=|content-type)")
_CHARSET = re.compile(r"""(?i)(\b(?:charset|encoding)\s*=\s*["']?)(?!utf-8\b)[\w:.-]+""")


class Element(NamedTuple):
    """An element whose end has not come yet."""

    name: str
    is_hidden: bool  # Whether its text is left alone.
    start: int | None  # Where its pieces begin, if that is in this paragraph.


def rewrite(text: str, say: Say) -> str:
    reader = Reader([])
    for token in html_tokens.tokens(text):
        names = [one.name for one in reader.opened]
        if token.kind == "unfinished" and (unclosed := set(names) & set(RAW)):
            raise Malformed(f"<{min(unclosed)}> is never closed.", token.line)
        if token.kind == "unfinished" and token.source[1:]:
            raise Malformed("a tag or a comment begins here, and never ends.", token.line)
        if "script" in names and re.search(r"(?i)<script[\s/>]", _open_comment(token.source)):
            raise Malformed(r"this script's end is unclear. In it, write <\/script>.", token.line)
        if token.kind != "text" and _DECLARATION.match(token.source):
            token = token._replace(source=_CHARSET.sub(r"\1utf-8", token.source))
        reader.read(token)
    return inline.written(inline.translated(reader.pieces, say), escape)


def _open_comment(script: str) -> str:
    """What follows a `<!--` that is not closed. After a <script> there, </script> ends nothing."""
    return script.rpartition("-->")[2].partition("<!--")[2]


def escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")


def template(source: str) -> Piece:
    return Piece("word", source) if source[1] == "{" else Piece("gap", source, is_fixed=True)


class Reader:
    """Collects the pieces of some HTML that lies inside the elements `opened`."""

    def __init__(self, opened: list[Element]) -> None:
        self.opened = [one._replace(start=None) for one in opened]
        self.pieces: list[Piece] = []

    def is_hidden(self) -> bool:
        return bool(self.opened) and self.opened[-1].is_hidden

    def add(self, piece: Piece) -> None:
        if piece.source:
            self.pieces.append(piece._replace(role="wall") if self.is_hidden() else piece)

    def read(self, token: Token, markdown_tokens: tuple[object, ...] = ()) -> None:
        piece = Piece("wall", token.source, name=token.name, tokens=markdown_tokens)
        if token.kind == "text":
            for index, part in enumerate(html_tokens.CODE.split(token.source)):
                self.add(template(part) if index % 2 else Piece("text", part, html.unescape(part)))
        elif token.kind == "comment":
            is_code = token.source.startswith(("<?", "<![", "<!--["))
            self.add(piece._replace(role="gap", is_fixed=is_code))
        elif token.kind == "end":
            self._close(piece)
        elif token.kind == "unfinished":
            self.add(piece)
        else:
            self._open(piece, token)

    def _open(self, piece: Piece, token: Token) -> None:
        name = token.name
        for depth in reversed(range(len(self.opened))):
            if self.opened[depth].name in _ENDS.get(name, ()):
                del self.opened[depth:]
            elif name not in _ENDS or self.opened[depth].name not in _INLINE:
                break
        names = {name, *(one.name for one in self.opened)}
        if name in _VOID or (token.kind == "empty" and names & {"svg", "math"}):
            if name in _INLINE:
                piece = piece._replace(role="gap" if name in ("br", "wbr") else "word")
            self.add(piece)
            return
        values = {key: (value or "").lower() for key, value in reversed(token.attributes)}
        wish = "no" if "notranslate" in values.get("class", "").split() else values.get("translate")
        is_hidden = bool(names & _NO_PROSE) or wish == "no" or (wish != "yes" and self.is_hidden())
        self.add(piece._replace(role="open") if name in _INLINE and not is_hidden else piece)
        self.opened.append(Element(name, is_hidden, len(self.pieces) - 1))
        if len(self.opened) > inline.MAX_DEPTH:
            raise Malformed(inline.TOO_DEEP, token.line)

    def _close(self, piece: Piece) -> None:
        """An inline element that is left alone, such as <code>, becomes a word of its sentence."""
        self.add(piece._replace(role="close") if piece.name in _INLINE else piece)
        if all(one.name != piece.name for one in self.opened):
            return
        while self.opened[-1].name != piece.name:
            self.opened.pop()
        name, is_hidden, start = self.opened.pop()
        if name not in _INLINE or start is None or self.is_hidden():
            return
        if not (is_hidden or name in ("sup", "sub")):
            return
        own = self.pieces[start:]
        tokens = tuple(token for one in own for token in one.tokens)
        if is_hidden and all(one.role == "wall" for one in own):
            self.pieces[start:] = [Piece("word", inline.written(own, str), tokens=tokens)]
        elif not (is_hidden or re.search(r"[^\W\d]{4}", "".join(one.text for one in own))):
            # An exponent, an index or a footnote's sign.
            self.pieces[start:] = [Piece("gap", inline.written(own, str), tokens=tokens)]
