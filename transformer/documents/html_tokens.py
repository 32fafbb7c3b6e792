"""Cuts HTML into tokens that keep their spelling.

It uses `html.parser`, since lxml moves misnested tags, and spoils template tags and PHP.
"""

import itertools
import re
from html.parser import HTMLParser
from typing import Any, NamedTuple

from transformer.documents import templates

# The content of these elements is raw text, in which a tag is not a tag.
RAW = ("script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes")
# The parser must not look into a template's tag or a JSX value, wait for the end of an entity, or
# fail at `<![unknown`. It must end comments as browsers do, which is at `<!-->` and not at `-- >`.
_MASKED = re.compile(
    rf"{templates.TAG}|(?<=\w=){templates.GROUP}|&|(?<=<!)(?:\[|-+(?=>))|(?<=--) +(?=>)", re.DOTALL
)
_ATTRIBUTE = re.compile(
    r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+((["']).*?\3|[^\s>]*+))?""", re.DOTALL | re.ASCII
)


class Token(NamedTuple):
    """A tag, a text or a comment, with its place and its spelling in the source."""

    kind: str  # "start", "empty" as in <br/>, "end", "text", "comment" or "unfinished".
    line: int
    column: int
    name: str = ""
    source: str = ""


class Attribute(NamedTuple):
    """The value of an attribute, and its place in the tag's source, which includes its quotes."""

    source: str  # How the tag spells it, without quotes.
    quote: str
    start: int
    stop: int


class _Parser(HTMLParser):
    """Records the kind and the place of each token."""

    CDATA_CONTENT_ELEMENTS = RAW  # type: ignore[misc]
    tokens: list[Token]

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.tokens.append(Token("start", *self.getpos(), tag))

    def handle_startendtag(self, tag: str, attrs: Any) -> None:
        self.tokens.append(Token("empty", *self.getpos(), tag))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(Token("end", *self.getpos(), tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(Token("text", *self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(Token("comment", *self.getpos()))

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]


def tokens(text: str) -> list[Token]:
    """Returns the tokens. The last is what the parser could not finish, which is usually empty."""
    parser = _Parser()
    parser.tokens = []
    parser.feed(_masked(text))
    parsed = [*parser.tokens, Token("unfinished", *parser.getpos())]
    line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
    cuts = [0, *(line_starts[token.line - 1] + token.column for token in parsed[1:]), len(text)]
    return [token._replace(source=text[cuts[i] : cuts[i + 1]]) for i, token in enumerate(parsed)]


def attributes(tag: Token) -> dict[str, Attribute]:
    """Returns a start tag's attributes in their order. Of two with one name, the first counts."""
    by_name: dict[str, Attribute] = {}
    for match in _ATTRIBUTE.finditer(_masked(tag.source), len(tag.name) + 1):
        start, stop = match.span(2) if match[2] else (match.end(), match.end())
        quote = match[3] or ""
        source = tag.source[start + len(quote) : stop - len(quote)]
        by_name.setdefault(match[1].lower(), Attribute(source, quote, start, stop))
    return by_name


def is_component(tag: str) -> bool:
    """Returns whether a tag is capitalised as a component of MDX is, such as <Tabs>."""
    return bool(re.match(r"</?[A-Z][A-Z\d]*+[a-z.]", tag))


def _masked(text: str) -> str:
    """Returns a text of the same length, without what would mislead the parser."""
    masked = _MASKED.sub(lambda match: re.sub(".", "_", match[0]), text)
    return masked.replace("--!>", "--->").replace("</>", "<!>")
