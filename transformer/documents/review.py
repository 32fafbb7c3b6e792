"""The note that each entry of a catalogue gets when we fill it, and by which we know it again.

    transformer: confidence 0.41, checksum 5d41402a
    transformer: doubts: too short, unlikely

The checksum covers the entry's sources and translations. It no longer fits once a person has edited
the translation, or once a merge has moved it to another source, and then the entry is left alone.
"""

import hashlib
import re
import textwrap
from collections.abc import Iterable, Sequence

AUTHOR = "transformer"
_WIDTH = 58  # With its prefix, a line is too short for polib or Babel to wrap it.
_FIRST_LINE = re.compile(r"confidence [\d.]+(?:, forms (?P<forms>[\d ]+))?, checksum (?P<sum>\w+)")


def note(
    confidence: float, doubts: Sequence[str], texts: Iterable[str], forms: str = ""
) -> list[str]:
    """Returns the lines of the note for an entry that needs review.

    Args:
        texts: The entry's sources and translations.
        forms: The numbers of the plural forms that we have filled, if a person wrote the others.
    """
    ours = f", forms {forms}" if forms else ""
    first_line = f"confidence {confidence:.2f}{ours}, checksum {_checksum(texts)}"
    listed = textwrap.wrap(", ".join(doubts), _WIDTH - len("doubts: "))
    return [first_line, *(f"doubts: {line}" for line in listed)]


def memory_note() -> list[str]:
    """Returns the note for an exact match from the user's memory, which is never redone."""
    return ["confidence 1.00, from the memory"]


def find(notes: Iterable[str], texts: Iterable[str]) -> re.Match[str] | None:
    """Returns the first line of the note that was written for just these texts, if there is one."""
    checksum = _checksum(texts)
    matches = (_FIRST_LINE.search(note) for note in notes)
    return next((match for match in matches if match and match["sum"] == checksum), None)


def _checksum(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0\0".join(texts).encode()).hexdigest()[:8]
