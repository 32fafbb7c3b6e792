"""The one exception that is the user's to fix, and what messages to the user need."""

import difflib
import re
from collections.abc import Iterable


class InputError(ValueError):
    """A bad file, line or option. The commands print its message without a traceback."""


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that no terminal or SVG obeys them."""
    controls = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], text)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the near matches of a mistyped name, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=2, cutoff=0.7)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""
