"""Sentences and their translations, as text."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path

from transformer.data import text


@dataclasses.dataclass(frozen=True)
class Parallel:
    """Aligned sentences. A language model's text has targets only."""

    sources: list[str] | None
    targets: list[str]

    @classmethod
    def read(cls, source: str | Path | None, target: str | Path) -> "Parallel":
        sources = None if source is None else [line.strip() for line in text.stream_lines(source)]
        targets = [line.strip() for line in text.stream_lines(target)]
        if sources is not None:
            text.check_aligned(source, len(sources), target, len(targets))
        return cls(sources, targets)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def sides(self) -> list[list[str]]:
        return [self.targets] if self.sources is None else [self.sources, self.targets]

    def select(self, indices: Iterable[int]) -> "Parallel":
        indices = list(indices)
        sources = None if self.sources is None else [self.sources[i] for i in indices]
        return Parallel(sources, [self.targets[i] for i in indices])

    def without_empty(self) -> "Parallel":
        return self.select(i for i, pair in enumerate(zip(*self.sides, strict=True)) if all(pair))

    def fingerprint(self) -> str:
        """A hash of the text, whatever files it came from."""
        digest = hashlib.sha256()
        for side in self.sides:
            for line in side:
                digest.update(line.encode() + b"\n")
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Corpus:
    train: Parallel
    valid: Parallel
    test: Parallel | None = None  # Built-in corpora have one.
