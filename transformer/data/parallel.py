"""Sentences and their translations, as text."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from transformer.data.reading import text

T = TypeVar("T")
Pair = tuple[str, ...]  # A source and its target; for a language model, a target alone.


@dataclasses.dataclass(frozen=True)
class Files:
    """Aligned files, one for each side. They are read anew each time, and never held whole."""

    paths: tuple[str | Path, ...]
    encoding: str | None = None

    def __iter__(self) -> Iterator[Pair]:
        named = [(path, text.stream_lines(path, self.encoding)) for path in self.paths]
        return (tuple(map(str.lstrip, row)) for row in text.side_by_side(named))


@dataclasses.dataclass(frozen=True)
class Parallel:
    """Aligned sentences in memory. A language model's text has targets only."""

    sources: list[str] | None
    targets: list[str]

    @classmethod
    def of(cls, pairs: Iterable[Pair]) -> "Parallel":
        *sources, targets = [list(side) for side in zip(*pairs, strict=True)] or [[]]
        return cls(sources[0] if sources else None, targets)

    @classmethod
    def read(cls, source: str | Path, target: str | Path) -> "Parallel":
        return cls.of(Files((source, target)))

    def __len__(self) -> int:
        return len(self.targets)

    def __iter__(self) -> Iterator[Pair]:
        return zip(*self.sides, strict=True)

    @property
    def sides(self) -> list[list[str]]:
        return [self.targets] if self.sources is None else [self.sources, self.targets]

    def select(self, indices: Iterable[int]) -> "Parallel":
        indices = list(indices)
        sources = None if self.sources is None else [self.sources[i] for i in indices]
        return Parallel(sources, [self.targets[i] for i in indices])

    def without_empty(self) -> "Parallel":
        return self.select(i for i, pair in enumerate(self) if all(pair))


@dataclasses.dataclass(frozen=True)
class Splits(Generic[T]):
    train: T
    valid: T | None = None  # If it is None, training pairs are held out.
    test: T | None = None  # Built-in corpora have one.


class Fingerprint:
    """A hash of the pairs that have text, whatever files they came from."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._digest = hashlib.sha256()
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        if all(pair):
            self._digest.update("\n".join((*pair, "")).encode())

    def __str__(self) -> str:
        return self._digest.hexdigest()
