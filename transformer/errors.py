"""The one exception that is the user's to fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A bad file, line or option. The commands print its message without a traceback."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the near matches of a mistyped name, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=2, cutoff=0.7)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""
