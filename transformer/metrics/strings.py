"""Words, labels and short strings: how they are told from sentences, and how they are scored."""

import unicodedata
from collections.abc import Sequence

import numpy as np

NAMES = {"exact": "exact", "cer": "CER"}
# How Unicode's names begin in the scripts that put no spaces between words.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN", "YI ")
_MOST_SYMBOLS = 500


def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


def are_strings(lines: Sequence[str]) -> bool:
    """Whether nine in ten are one or two words, or else they are spelled in symbols."""
    # In a script without spaces, a word or a name seldom has more than a dozen characters.
    short = sum(len(x.split()) <= 2 and sum(map(is_unspaced, x)) <= 12 for x in lines)
    return short >= 0.9 * len(lines) or bool(symbols(lines))


def symbols(lines: Sequence[str]) -> set[str]:
    """What spaces separate, if that is a small set of short things, such as phonemes."""
    words = [word for line in lines for word in line.split()]
    is_closed = len(set(words)) <= min(_MOST_SYMBOLS, len(words) / 5)
    are_short = sum(map(len, words)) <= 2.5 * len(words)
    return set(words) if is_closed and are_short and 1.5 < len(words) / len(lines) < 40 else set()


def line_counts(lines: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Each line's edits to its nearest reference, and that one's characters. [lines, 2].

    `references` holds one whole set of lines per reference. A blank one among several is none.
    """
    from rapidfuzz.distance.Levenshtein import distance

    def nearest(line: str, *own: str) -> tuple[int, int]:
        wanted = [x.strip() for x in own if x.strip()] or [""]
        return min((distance(line.strip(), x), len(x)) for x in wanted)

    return np.array([nearest(*row) for row in zip(lines, *references, strict=True)]).reshape(-1, 2)


def scores(lines: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The percentage of lines that are right, and the edits for each 100 characters."""
    edits, lengths = line_counts(lines, references).T
    return {
        "exact": 100 * float(np.mean(edits == 0)),
        "cer": 100 * float(edits.sum() / max(lengths.sum(), 1)),
    }
