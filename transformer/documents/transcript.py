"""The record of one pass over a document: which paragraphs it has, and what has become of them."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from transformer.data.reading.catalogues import Message

MemoryLookup = Callable[[str], str | None]  # Returns a message's exact match, if there is one.


class Reviewer(Protocol):
    """Tells how far the translations of a catalogue's entries can be trusted."""

    memory_language: str  # The language of a memory that is a catalogue, or else "".

    def entries(self, sources: tuple[str, ...]) -> list[Message]:
        """Returns all entries that the user's memory has for a message, in any context."""

    def assess(self, lines: Iterable[str]) -> tuple[float, list[str]]:
        """Returns the confidence and the doubts of the translation of these lines."""


class Paragraph(NamedTuple):
    """A paragraph, heading, cell, cue or message, with its inline markup."""

    source: str
    translation: str
    lines: tuple[str, ...] = ()  # The lines that the translator was given for it.
    is_left: bool = False  # Whether some or all of its prose stays in the source language.
    doubts: tuple[str, ...] = ()  # Those that it has besides the doubts of its lines.


class ParagraphLog:
    """Supplies a format with the translation of each line, and logs the paragraphs it reports."""

    def __init__(
        self,
        translations: Mapping[str, str],
        recall: MemoryLookup | None = None,
        reviewer: Reviewer | None = None,
    ) -> None:
        self.paragraphs: list[Paragraph] = []
        self._translations, self._recall = translations, recall
        self.reviewer = reviewer

    def translation(self, line: str) -> str:
        """Returns the translation of a line, or the line itself if it has none yet."""
        return self._translations.get(line, line)

    def recall(self, message: str) -> str | None:
        """Returns the translation memory's exact match for a whole message, if there is one."""
        return self._recall(message) if self._recall else None

    def with_recall(self, recall: MemoryLookup) -> "ParagraphLog":
        """Returns a log that adds to the same paragraphs, but looks messages up with `recall`."""
        log = copy.copy(self)
        log._recall = recall
        return log

    def leave(self, prose: str) -> None:
        """Logs prose that stays in the source language, because it cannot be translated safely."""
        if any(map(str.isalpha, prose)):
            self.paragraphs.append(Paragraph(prose, prose, is_left=True))

    def merge(self, first: int, source: str, translation: str | None) -> None:
        """Merges the paragraphs from index `first` on. Without a translation, it counts as left."""
        lines = tuple(line for paragraph in self.paragraphs[first:] for line in paragraph.lines)
        doubts = tuple(doubt for paragraph in self.paragraphs[first:] for doubt in paragraph.doubts)
        merged = Paragraph(source, translation or source, lines, translation is None, doubts)
        self.paragraphs[first:] = [merged]

    def lines(self) -> list[str]:
        """Returns the distinct lines for the translator, in the order of the document."""
        lines = (line for paragraph in self.paragraphs for line in paragraph.lines)
        return list(dict.fromkeys(lines))
