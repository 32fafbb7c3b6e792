"""Parses XML with Expat into elements that know their places, so that it can be edited in place.

Nothing is fetched, and a file that declares entities of its own is refused.
"""

import dataclasses
import re
from collections.abc import Iterator
from xml.parsers import expat

from transformer.data.reading.text import MalformedError

MAX_DEPTH = 100
_XML_ATTRIBUTES = {
    f"http://www.w3.org/XML/1998/namespace {name} xml": f"xml:{name}" for name in ("lang", "space")
}
_START_TAG = re.compile(rb"""<(?:[^"'>]++|"[^"]*+"|'[^']*+')++>""")


@dataclasses.dataclass(eq=False, slots=True)
class Element:
    """An element, whose places are offsets into the UTF-8 of its document."""

    name: str  # Without its prefix.
    prefix: str  # Such as "xlf:", or empty.
    namespace: str
    attributes: dict[str, str]
    document: bytes
    start: int
    content_start: int
    keeps_space: bool  # Whether xml:space="preserve" holds here.
    content_end: int = 0
    end: int = 0
    content: list["str | Element"] = dataclasses.field(default_factory=list)

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def children(self, *names: str) -> Iterator["Element"]:
        """Yields the children that have one of these names, in this element's namespace."""
        for node in self.content:
            if (
                isinstance(node, Element)
                and node.name in names
                and node.namespace == self.namespace
            ):
                yield node

    def child(self, name: str) -> "Element | None":
        return next(self.children(name), None)

    @property
    def text(self) -> str:
        """All text inside the element, unescaped."""
        return "".join(node if isinstance(node, str) else node.text for node in self.content)

    def spelling(self, start: int, end: int) -> str:
        """Returns a stretch of the document as it is written."""
        return self.document[start:end].decode()

    @property
    def start_tag(self) -> str:
        return self.spelling(self.start, self.content_start)

    @property
    def end_tag(self) -> str:
        """The end tag, which is empty for an element such as <x/>."""
        return self.spelling(self.content_end, self.end)


def parse(text: str) -> Element:
    """Returns the root element of a document, whatever encoding its declaration names."""
    document = text.encode()
    parser = expat.ParserCreate("utf-8", namespace_separator=" ")
    parser.namespace_prefixes = parser.buffer_text = True
    open_elements = [Element("", "", "", {}, document, 0, 0, keeps_space=False)]

    def refuse(problem: str) -> None:
        raise MalformedError(problem, parser.CurrentLineNumber)

    def start(full_name: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > MAX_DEPTH:
            refuse(f"the markup is nested more than {MAX_DEPTH} levels deep.")
        namespace, name, *prefix = full_name.split(" ") if " " in full_name else ("", full_name)
        tag = _START_TAG.match(document, parser.CurrentByteIndex)
        assert tag
        spelled_prefix = f"{prefix[0]}:" if prefix else ""
        attributes = {_XML_ATTRIBUTES.get(key, key): value for key, value in attributes.items()}
        space = attributes.get("xml:space")
        keeps_space = space == "preserve" if space else open_elements[-1].keeps_space
        element = Element(
            name, spelled_prefix, namespace, attributes, document, *tag.span(), keeps_space
        )
        open_elements[-1].content.append(element)
        open_elements.append(element)

    def end(_: str) -> None:
        element = open_elements.pop()
        if element.start_tag.endswith("/>"):
            element.content_end = element.end = element.content_start
        else:
            element.content_end = parser.CurrentByteIndex
            element.end = document.index(b">", element.content_end) + 1

    def refuse_entity(name: str, *_: object) -> None:
        refuse(f"it has the entity {name}. Only those of XML itself, such as &amp;, are read.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda data: open_elements[-1].content.append(data)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(document, True)
    except expat.ExpatError as error:
        problem = f"this is not valid XML: {expat.ErrorString(error.code)}."
        raise MalformedError(problem, error.lineno) from None
    return next(node for node in open_elements[0].content if isinstance(node, Element))
