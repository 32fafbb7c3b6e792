"""Finds the pairs that teach a model nothing, or the wrong thing."""

import array
import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transformer.data.parallel import Pair
from transformer.runtime import disk_cache, files

REASONS = ("duplicate", "copy", "length ratio")
_SLACK = 0.15  # Of a usual line. It is added to both lengths, since short lines vary the most.
_LISTED = 1000  # For each reason.


@dataclasses.dataclass(frozen=True)
class Filtered:
    reasons: np.ndarray  # For each pair: 0 if it is kept, or else its place in REASONS, from 1.
    listed: list[dict[str, Any]]  # The first pairs that were removed for each reason.
    max_ratio: float

    def counts(self) -> dict[str, int]:
        return {name: int(np.sum(self.reasons == code)) for code, name in enumerate(REASONS, 1)}


def reasons_to_remove(pairs: Iterable[Pair], max_ratio: float) -> np.ndarray:
    """As in `Filtered`. Of equal pairs the first stays. A pair with an empty side is passed over.

    A side's length is taken in characters, relative to that side's median, so that the same ratio
    serves for any two scripts.
    """
    hashes, sizes, copies = bytearray(), array.array("i"), bytearray()
    for pair in pairs:
        hashes += hashlib.blake2b("\n".join(pair).encode(), digest_size=8).digest()
        sizes.extend((len(pair[0]), len(pair[-1])))
        copies.append(len(pair) > 1 and pair[0] == pair[1])
    lengths = np.asarray(sizes, np.float32).reshape(-1, 2)
    whole = lengths.all(axis=1)
    relative = lengths / np.median(lengths[whole], axis=0) + _SLACK
    repeated = np.ones(len(lengths), bool)
    repeated[np.unique(np.frombuffer(hashes, np.uint64), return_index=True)[1]] = False
    uneven = relative.max(axis=1) > max_ratio * relative.min(axis=1)
    reasons = np.select([repeated, np.frombuffer(copies, bool), uneven], [1, 2, 3])
    return (reasons * whole).astype(np.uint8)


def filter_once(pairs: Iterable[Pair], key: object, max_ratio: float) -> Filtered:
    """Through the cache, in which `key` stands for `pairs`. They are read twice."""

    def build(folder: Path) -> None:
        reasons = reasons_to_remove(pairs, max_ratio)
        firsts = (np.flatnonzero(reasons == code)[:_LISTED] for code in (1, 2, 3))
        wanted = set(np.concatenate(list(firsts)).tolist())
        listed = [
            {"pair": index + 1, "reason": REASONS[reasons[index] - 1], "text": pair}
            for index, pair in enumerate(pairs)
            if index in wanted
        ]
        with files.replacing(folder / "reasons.npy") as stream:
            np.save(stream, reasons)
        files.write_json(folder / "listed.json", {"listed": listed})

    folder = disk_cache.entry("filters", (key, max_ratio), build)
    listed = files.read_json(folder / "listed.json")["listed"]
    return Filtered(np.load(folder / "reasons.npy"), listed, max_ratio)
