"""A translation memory: pairs that are known to be right, and how to find those like a line."""

import collections
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from transformer.config import DataConfig
from transformer.data.items import UNSPACED
from transformer.data.reading import tables, text
from transformer.errors import InputError
from transformer.runtime import files
from transformer.translation import spans

MOST_PAIRS = 1_000_000
WORD = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|\S")
_LEAST_SIMILARITY = 0.3
_RAREST, _CANDIDATES = 10, 30  # So many words of a line find so many sources to compare it with.


class Match(NamedTuple):
    source: str
    target: str
    similarity: float  # 1 less the words that must be edited, as a share of the longer source's.


def words(line: str) -> list[str]:
    return WORD.findall(line.lower())


class Memory:
    """Of several pairs with one source, the last counts, so a correction can be appended."""

    def __init__(
        self, pairs: Mapping[str, str] | Iterable[tuple[str, ...]], name: str = "The memory"
    ) -> None:
        self.pairs: dict[str, str] = {}
        for source, target in pairs.items() if isinstance(pairs, Mapping) else pairs:
            if source.strip() and target.strip():
                self.pairs[_key(source)] = " ".join(text.clean(target).strip().splitlines())
            if len(self.pairs) > MOST_PAIRS:
                raise InputError(f"{name} has over {MOST_PAIRS:,} pairs. Train on them instead.")
        if not self.pairs:
            raise InputError(f"{name} has no pair with both a source and a target.")

    @classmethod
    def read(cls, path: str | Path, options: DataConfig, columns: Mapping[str, str]) -> "Memory":
        """Any table that training reads. `columns` are what a run calls its sides."""
        if files.locate(path).is_fifo():
            raise InputError("A memory is read several times, so it cannot come from a pipe.")
        return cls(tables.Table(str(path), options, ("source", "target"), known=columns), str(path))

    def exact(self, line: str) -> Match | None:
        """Only spaces and invisible characters may differ."""
        target = self.pairs.get(source := _key(line))
        return None if target is None else Match(source, target, 1.0)

    def nearest(self, line: str) -> Match | None:
        """Unless none is similar enough."""
        from rapidfuzz.distance.Levenshtein import normalized_similarity

        own, (sources, sizes, holders) = words(line), self._index
        found = sorted((holders[x] for x in dict.fromkeys(own) if x in holders), key=len)[:_RAREST]
        if not found:
            return None
        rarity = np.repeat([np.log(1 + len(sizes) / len(x)) for x in found], list(map(len, found)))
        shared = np.bincount(np.concatenate(found), rarity, len(sizes))
        numbers = np.flatnonzero(shared >= shared.max() / 3)
        merits = shared[numbers] / np.maximum(sizes[numbers], len(own))
        candidates = (sources[i] for i in numbers[np.lexsort((-numbers, -merits))[:_CANDIDATES]])
        rated = ((x, normalized_similarity(own, words(x))) for x in candidates)
        source, similarity = max(rated, key=lambda pair: pair[1])
        is_near = similarity >= _LEAST_SIMILARITY
        return Match(source, self.pairs[source], similarity) if is_near else None

    @functools.cached_property
    def _index(self) -> tuple[list[str], np.ndarray, dict[str, np.ndarray]]:
        """The sources, their lengths in words, and for each word the sources that hold it."""
        holders, sizes = collections.defaultdict(list), []
        for number, own in enumerate(map(words, self.pairs)):
            sizes.append(len(own))
            for word in set(own):
                holders[word].append(number)
        return list(self.pairs), np.array(sizes), {k: np.array(v) for k, v in holders.items()}


def _key(source: str) -> str:
    return " ".join(spans.visible(text.clean(source)).split())
