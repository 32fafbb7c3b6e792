"""A translation memory: pairs that are known to be right, with exact and fuzzy lookup."""

import collections
import dataclasses
import functools
import gzip
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import regex

from transformer.config import DataConfig
from transformer.data import protected_items
from transformer.data.reading import catalogue_tables, tables, text
from transformer.data.reading.catalogues import Message, MessagePair
from transformer.data.reading.columns import as_line
from transformer.errors import InputError
from transformer.runtime import files
from transformer.translation import invisible
from transformer.translation.memory.word_index import WordIndex

MOST_PAIRS = 1_000_000
WORD = regex.compile(rf"(?V1)[\w--[{protected_items.UNSPACED}]]+|\S")
# In a text of these Latin or Cyrillic characters, the second pattern finds the same words sooner.
_SIMPLE_TEXT = re.compile(r"[ -~À-ɏЀ-ҁ«»–-…]*")
_SIMPLE_WORD = re.compile(r"[0-9A-Za-z_À-ÖØ-öø-ɏЀ-ҁ]+|[^ ]")
_LABEL_ENDINGS = ("", ":", "…", "...")
_LEAST_SIMILARITY = 0.3


@dataclasses.dataclass(frozen=True)
class Layout(DataConfig):
    """The options by which a memory's table is read, such as its columns."""

    path = "--memory_"  # Messages then name the command's flags.


class Match(NamedTuple):
    """A pair of a memory, and how similar its source is to a line."""

    source: str
    target: str
    similarity: float  # 1 minus the edit distance in words, divided by the longer length.


def words(line: str) -> list[str]:
    """Returns the words and symbols of a line in lower case."""
    line = line.lower()
    return _word_pattern(line).findall(line)


def find_words(line: str) -> Iterator[regex.Match[str]]:
    """Yields a match for each word and symbol of a line."""
    return _word_pattern(line).finditer(line)


def _word_pattern(line: str) -> Any:
    return _SIMPLE_WORD if _SIMPLE_TEXT.fullmatch(line) else WORD


class Memory:
    """A translation memory. The last pair of a source counts, so a correction can be appended."""

    is_training_corpus = False  # Nobody has checked a run's corpus line by line.

    def __init__(
        self, pairs: Mapping[str, str] | Iterable[tuple[str, ...]], name: str = "The memory"
    ) -> None:
        self.pairs: dict[str, str] = {}
        self.column_names: dict[str, str] = {}  # What its table calls the source and the target.
        # If it is read from catalogues, it also has their language, and their entries by source.
        self.catalogue_language = ""
        self._entries: dict[tuple[str, ...], list[Message]] = {}
        rows = pairs.items() if isinstance(pairs, Mapping) else pairs
        for source, target in rows:
            if source.strip() and target.strip():
                self.pairs[_key(source)] = " ".join(text.clean(target).strip().splitlines())
            if len(self.pairs) > MOST_PAIRS:
                raise InputError(f"{name} has over {MOST_PAIRS:,} pairs. Train on them instead.")
        if not self.pairs:
            raise InputError(f"{name} has no pair with both a source and a target.")

    def __len__(self) -> int:
        return len(self.pairs)

    @classmethod
    def read(cls, path: str | Path, layout: Layout, columns: Mapping[str, str]) -> "Memory":
        """Reads any table that training can. `columns` are the model's names for its two sides."""
        if files.locate(path).is_fifo():
            raise InputError("A memory is read several times, so it cannot come from a pipe.")
        table = tables.Table(str(path), layout, ("source", "target"), known=columns)
        if tables.is_catalogue(table.path):
            memory = cls._of_catalogues(table.catalogue, str(path))
        else:
            memory = cls(table, str(path))
        memory.column_names = table.column_names()
        return memory

    @classmethod
    def _of_catalogues(cls, selection: catalogue_tables.Selection, name: str) -> "Memory":
        """Returns a memory in which a line gets its general translation, if it has several."""

        def is_general(pair: MessagePair) -> bool:
            return not (pair.message.context and pair.message.context.meaning)

        pairs = sorted(selection.pairs, key=is_general)
        memory = cls(((as_line(pair.source), as_line(pair.target)) for pair in pairs), name)
        memory.catalogue_language = catalogue_tables.canonical_locale(selection.target_language)
        for _, _, message in pairs:
            memory._entries.setdefault(tuple(map(_key, message.sources)), []).append(message)
        return memory

    @classmethod
    def of_run(cls, path: Path) -> "Memory":
        """Reads the memory that `save` has written into a run."""
        rows = (line.partition("\t") for line in text.stream_lines(path))
        memory = cls(((source, target) for source, _, target in rows), str(path))
        memory.is_training_corpus = True
        return memory

    def save(self, path: Path) -> None:
        """Writes the pairs as a compressed table, which `of_run` reads."""
        rows = "".join(f"{source}\t{target}\n" for source, target in self.pairs.items())
        files.write(path, gzip.compress(rows.encode(), compresslevel=5, mtime=0))

    def entries(self, sources: tuple[str, ...]) -> list[Message]:
        """Returns the entries for just this message, or for just this singular and plural."""
        keys = tuple(map(_key, sources))
        if self._entries:
            return self._entries.get(keys, [])
        target = self.pairs.get(keys[0]) if len(keys) == 1 else None
        return [Message(keys, (target,), context=None)] if target else []

    def exact(self, line: str) -> Match | None:
        """Returns the pair whose source is the line, if there is one.

        They may differ in spaces and invisible characters. They may also differ in their protected
        items, such as links and tags, or in a final colon or ellipsis. The target then gets those
        of the line.
        """
        line = _key(line)
        if target := self.pairs.get(line):
            return Match(line, target, 1.0)
        return self._with_other_ending(line) or self._with_other_items(line)

    def _with_other_ending(self, line: str) -> Match | None:
        """Finds the label "Name" for "Name:", and also the reverse."""
        label, ending = _split_label(line)
        for source in (label + other for other in _LABEL_ENDINGS):
            if target := self.pairs.get(source):
                return Match(source, _split_label(target)[0] + ending, 1.0)
        return None

    def _with_other_items(self, line: str) -> Match | None:
        if not _items(line):
            return None
        outline, query = _outline(line), words(protected_items.replaced(line, lambda _: " "))
        opening = outline.partition("\0")[0]
        for index in self._index.candidates(query):
            source = self._sources[index]
            if not source.startswith(opening):  # This rules out most sources quickly.
                continue
            target = self.pairs[source]
            if _outline(source) == outline and has_same_items(source, target):
                return Match(source, _with_items_of(line, source, target), 1.0)
        return None

    def nearest(self, line: str) -> Match | None:
        """Returns the pair whose source is most similar to a line, if it is similar enough."""
        index, similarity = self._index.nearest(words(line))
        if similarity < _LEAST_SIMILARITY:
            return None
        source = self._sources[index]
        return Match(source, self.pairs[source], similarity)

    @functools.cached_property
    def _sources(self) -> list[str]:
        return list(self.pairs)

    @functools.cached_property
    def _index(self) -> WordIndex:
        return WordIndex(map(words, self.pairs))


def has_same_items(source: str, target: str) -> bool:
    """Returns whether two texts have the same protected items, in any order."""
    return sorted(_items(source)) == sorted(_items(target))


def _split_label(text: str) -> tuple[str, str]:
    """Returns a text without its final colon or ellipsis, and that ending."""
    ending = re.search(r"(?<=[^\s.:…])\s?(:|：|…{1,2}|\.\.\.)$", text)
    return (text[: ending.start()], ending[0]) if ending else (text, "")


def _items(line: str) -> list[str]:
    return [item[0] for item in protected_items.find(line)]


def _outline(line: str) -> str:
    """Returns a line with each item replaced by a code for its kind."""

    def code(item: regex.Match[str]) -> str:
        if item["closing"]:
            return "\0\0\0"
        return "\0\0" if item["tag"] else "\0"

    return protected_items.replaced(line, code)


def _with_items_of(line: str, source: str, target: str) -> str:
    """Returns the target with each of the source's items replaced by the line's in its place."""
    counterparts = collections.defaultdict(list)
    for old, new in zip(_items(source), _items(line), strict=True):
        counterparts[old].append(new)
    return protected_items.replaced(target, lambda item: counterparts[item[0]].pop(0))


def _key(source: str) -> str:
    """Returns the normalised form under which a source is stored."""
    return " ".join(invisible.removed(text.clean(source)).split())
