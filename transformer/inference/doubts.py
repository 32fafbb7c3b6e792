"""Warnings of translations that are likely to be wrong, though nothing has failed."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from transformer.data import sentences

log = logging.getLogger(__name__)

_MOST_NAMED = 10


def profile(sources: Sequence[str]) -> dict[str, float]:
    """What a run remembers of its training text, to tell later input that is unlike it."""
    return {"several_sentences": sum(sentences.count(s) > 1 for s in sources) / len(sources)}


class Doubts:
    """Each doubt about a whole input is logged once. Lost characters are logged for each line."""

    def __init__(self, training_text: Mapping[str, Any]) -> None:
        self._training_text = training_text  # A `profile`, or empty if it is not known.
        self._raised: set[str] = set()

    def about_sentences(self, number: int, line: str, output: str, length_ratio: float) -> None:
        """`length_ratio` is that of the output's tokens to the line's."""
        if "sentences" in self._raised or (count := sentences.count(line)) < 2:
            return
        if self._training_text.get("several_sentences", 1) < 0.05:
            cause = "the model was trained on single ones, so it may drop some"
        elif sentences.count(output) < count and length_ratio < 0.75:
            cause = "its output has fewer"
        else:
            return
        self._raised.add("sentences")
        log.warning(
            "Line %d holds several sentences, and %s. --sentences translates them one by one.",
            *(number, cause),
        )


def warn_of_unknown(characters: Mapping[int, str | None]) -> None:
    """Names the lines, by number, with characters that the vocabulary lacks."""
    named = [f"line {number}: {' '.join(own[:20])}" for number, own in characters.items() if own]
    if named:
        more = f"; and {len(named) - _MOST_NAMED} more lines" * (len(named) > _MOST_NAMED)
        log.warning(
            "The model's vocabulary lacks characters, so it cannot read or write them (%s%s).",
            *("; ".join(named[:_MOST_NAMED]), more),
        )
