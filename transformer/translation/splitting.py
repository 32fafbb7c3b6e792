"""Splits a line that is too long for a model."""

import re
from collections.abc import Callable

# Where to split, best first: after a sentence, after a clause, between words, anywhere.
_BREAKS = (
    r"(?<=[.!?…])[\"'”“’»)]*\s+|(?<=[。！？])",
    r"(?<=[,;:])\s+|(?<=[，、；])",
    r"\s+",
    r"(?<=.)",
)


def split(
    line: str, fits: Callable[[str], bool], each_sentence: bool = True, level: int = 0
) -> list[str]:
    """Parts that together are `line`, and each of which fits unless it is one character.

    With `each_sentence`, no part has two, since most translators have never seen such a line.
    """
    if fits(line) or len(line) <= 1:
        return [line]
    ends = [found.end() for found in re.finditer(_BREAKS[level], line, re.DOTALL)]
    ends = [end for end in ends if 0 < end < len(line)]
    if not ends:
        return split(line, fits, each_sentence, level + 1)
    if level or not each_sentence:
        ends = [min(ends, key=lambda end: abs(2 * end - len(line)))]
    parts = (line[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [piece for part in parts for piece in split(part, fits, each_sentence, level)]
