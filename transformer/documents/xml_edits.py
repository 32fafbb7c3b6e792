"""Edits XML by replacing stretches of its text, so that all the rest stays as it is written."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.sax import saxutils

from transformer.data.reading.xml_tree import Element

_ATTRIBUTE = re.compile(r"""(\s+)([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
_MAX_INDENTATION = 400


class Edit(NamedTuple):
    """The text that replaces a stretch of a document's bytes."""

    start: int
    end: int
    text: str


def applied(edits: Iterable[Edit], document: bytes, start: int = 0, end: int | None = None) -> str:
    """Returns a stretch of a document with edits. Those at one place are made in their order."""
    parts = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [document[start : edit.start].decode(), edit.text]
        start = edit.end
    return "".join(parts) + document[start:end].decode()


def retagged(element: Element, attributes: Mapping[str, str | None]) -> Edit:
    """Returns the edit that sets an element's attributes, and removes those that are None."""
    return Edit(
        element.start, element.content_start, with_attributes(element.start_tag, attributes)
    )


def with_attributes(tag: str, attributes: Mapping[str, str | None]) -> str:
    """Returns a start tag with these attributes set in their places, or added at its end."""
    pending = dict(attributes)

    def spelled(name: str, space: str = " ") -> str:
        value = pending.pop(name)
        return "" if value is None else f"{space}{name}={saxutils.quoteattr(value)}"

    tag = _ATTRIBUTE.sub(lambda old: spelled(old[2], old[1]) if old[2] in pending else old[0], tag)
    opening = tag.removesuffix(">").removesuffix("/").rstrip()
    return opening + "".join(map(spelled, list(pending))) + tag.removeprefix(opening)


def indentation(element: Element) -> str:
    """Returns the line break and the spaces before an element, if it begins a line."""
    before = element.document[max(element.start - _MAX_INDENTATION, 0) : element.start]
    _, line_break, spaces = before.rpartition(b"\n")
    return (line_break + spaces).decode() if line_break and not spaces.strip(b" \t") else ""


def escaped(text: str) -> str:
    return saxutils.escape(text, {"\r": "&#13;"})
