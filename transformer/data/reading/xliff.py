"""Parses XLIFF 1.2 and 2, for tables and for documents. `xliff_codes` reads their texts."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from transformer.data.reading import xml_tree
from transformer.data.reading.text import MalformedError
from transformer.data.reading.xml_tree import Element

_UNFINISHED = ("new", "initial", "rejected", "needs-", "x-needs-")  # The starts of such states.
_XCODE_PLURAL = re.compile(r"(plural\.|:dict/)(zero|two|few|many)\b")


class Segment(NamedTuple):
    """A source and its target, with one state: a <trans-unit> in 1.2, and a <segment> in 2."""

    unit: Element  # The <trans-unit> or the <unit>, which holds the notes.
    element: Element  # The parent of the source and the target. In 1.2, it is the unit.
    source: Element  # In 1.2, it is the <seg-source> if there is one.
    target: Element | None
    parent: Element  # The element around the unit, such as a group.
    number: int  # Its place among several segments of its unit, from 1, or 0 if it is alone.

    @property
    def is_version_2(self) -> bool:
        return self.element is not self.unit

    @property
    def state(self) -> str:
        """The state of the target in 1.2, and of the segment in 2.

        In 2, Weblate calls any edited segment "translated", and gives the target the real state.
        """
        of_target = self.target.get("state") if self.target else ""
        if not self.is_version_2:
            return of_target
        of_segment = self.element.get("state")
        return of_target if of_target and of_segment == "translated" else of_segment

    @property
    def name(self) -> str:
        return self.unit.get("resname") or self.unit.get("name") or self.unit.get("id")

    @property
    def meaning(self) -> str:
        """The text of the note that Angular uses as gettext uses a msgctxt."""
        return "".join(note.text for note in notes(self.unit, "meaning"))

    @property
    def is_approved(self) -> bool:
        """Whether nothing says that the target still needs work. Many tools write no state."""
        if self.unit.get("approved") == "no" or "forbidden" in self.unit.get("weblate-flags"):
            return False
        if self.unit.get("approved") == "yes" or self.state in ("reviewed", "final", "signed-off"):
            return True
        if self.state.startswith(_UNFINISHED) or "needs-" in self.element.get("subState"):
            return False
        qualifier = self.target.get("state-qualifier") if self.target else ""
        return self.state == "translated" or not any(
            kind in qualifier for kind in ("mt", "fuzzy", "suggestion", "rejected")
        )

    @property
    def gettext_plural(self) -> Element | None:
        """The group around it, if its units are the plural forms of one message of gettext."""
        return self.parent if self.parent.get("restype") == "x-gettext-plurals" else None

    @property
    def is_rare_plural_form(self) -> bool:
        """Whether it is a plural form that English lacks, and so shares another form's source."""
        if group := self.gettext_plural:
            return any(itertools.islice(group.children("trans-unit"), 2, None))
        return bool(_XCODE_PLURAL.search(self.unit.get("id")))

    def sentences(self) -> list[tuple[Element, Element | None]]:
        """Returns the source with its target, or in 1.2 each of the segments that they mark."""
        sources = _marked_segments(self.source)
        targets = _marked_segments(self.target) if self.target else {}
        if not sources or (self.target and self.target.text.strip() and not targets):
            return [(self.source, self.target)]
        return [(source, targets.get(number)) for number, source in sources.items()]


class File(NamedTuple):
    """The part of a document that has one pair of languages: a <file> in 1.2, and all in 2."""

    holder: Element  # The element that names the languages: the <file> in 1.2, and the root in 2.
    segments: list[Segment]  # Those that are to be translated.

    @property
    def language_attributes(self) -> tuple[str, str]:
        is_version_2 = self.holder.name == "xliff"
        return ("srcLang", "trgLang") if is_version_2 else ("source-language", "target-language")

    @property
    def languages(self) -> tuple[str, str]:
        """The codes of the source and the target, each of which may be empty."""
        source, target = map(self.holder.get, self.language_attributes)
        return source, target


def notes(unit: Element, kind: str) -> Iterator[Element]:
    """Yields a unit's notes that are from `kind` in 1.2, or have that category in 2."""
    for note in (unit.child("notes") or unit).children("note"):
        if kind in (note.get("from"), note.get("category")):
            yield note


def files(text: str) -> list[File]:
    """Returns the files of a document."""
    root = xml_tree.parse(text)
    if root.name != "xliff":
        raise MalformedError(f"it is XML, but not XLIFF: it begins with <{root.name}>.")
    is_version_2 = root.get("version").startswith("2") or ":document:2" in root.namespace
    holders = [root] if is_version_2 else root.children("file")
    return [File(holder, list(_segments(holder, is_translated=True))) for holder in holders]


def _segments(parent: Element, is_translated: bool) -> Iterator[Segment]:
    """Yields the segments below an element. `translate="no"` holds until a child says "yes"."""
    is_translated = _is_translated(parent, is_translated)
    for node in parent.children("file", "body", "group", "trans-unit", "unit"):
        if node.name in ("file", "body", "group"):
            yield from _segments(node, is_translated)
        elif (
            _is_translated(node, is_translated) and node.get("restype") != "x-gettext-domain-header"
        ):
            elements = list(node.children("segment")) if node.name == "unit" else [node]
            for number, element in enumerate(elements, 1 if len(elements) > 1 else 0):
                source = element.child("seg-source") or element.child("source")
                if source is None:
                    line = element.document.count(b"\n", 0, element.start) + 1
                    raise MalformedError(f"this <{element.name}> has no <source>.", line)
                yield Segment(node, element, source, element.child("target"), parent, number)


def _is_translated(element: Element, inherited: bool) -> bool:
    return {"yes": True, "no": False}.get(element.get("translate"), inherited)


def _marked_segments(element: Element) -> dict[str, Element]:
    """Returns the <mrk mtype="seg"> of XLIFF 1.2 by their numbers, also from inside a <g>."""
    segments: dict[str, Element] = {}
    for node in element.children("mrk", "g"):
        is_segment = node.get("mtype") == "seg"
        segments |= {node.get("mid"): node} if is_segment else _marked_segments(node)
    return segments
