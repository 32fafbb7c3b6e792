"""Batches for inference: sorted by length into a few shapes, since each shape is compiled."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

_SHORTEST = 16
_TOKENS_PER_ROW = 128  # A batch of longer rows has fewer of them.


class Bucket(NamedTuple):
    indices: list[int]  # The items in this batch.
    rows: int  # Its height, with padding.
    lengths: tuple[int, ...]  # Its length on each side, with padding.


def padded_length(length: int) -> int:
    """The next power of two, from 16 up; but 1, for a decoder's lone start token, stays 1."""
    return 1 if length == 1 else max(_SHORTEST, _power_of_two(length))


def buckets(lengths: Sequence[Sequence[int]], batch_size: int, devices: int) -> list[Bucket]:
    """Groups items, each with a length per side, into batches of `batch_size` rows a device.

    How far an item is padded depends on that item alone. The first batches are one of each shape,
    so that threads which share out the list do not compile the same shape twice.
    """
    groups = collections.defaultdict(list)
    for index in sorted(range(len(lengths)), key=lambda i: tuple(lengths[i])):
        groups[tuple(map(padded_length, lengths[index]))].append(index)
    firsts, others = [], []
    for shape, indices in groups.items():
        fitting = max(1, batch_size * _TOKENS_PER_ROW // max(shape))
        needed = _power_of_two(-(-len(indices) // devices))
        rows = devices * min(batch_size, fitting, needed)
        batches = [Bucket(indices[i : i + rows], rows, shape) for i in range(0, len(indices), rows)]
        firsts.append(batches[0])
        others += batches[1:]
    return firsts + others


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
