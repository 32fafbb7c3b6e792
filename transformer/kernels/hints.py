"""What the caller of a model tells the kernels. The formulas between the two know nothing of it."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple


class Hints(NamedTuple):
    decoding: bool = False  # A search is being traced, so a kernel needs no derivative.
    fused_attention: bool = False  # Whether training may use cuDNN's attention.
    low_precision: bool = False  # Whether the factors of products may be rounded to bfloat16.
    skips_padding: bool = False  # Whether padding.py may set `needed`.
    needed: Any = None  # [batch, length]: False for the tokens whose results nothing will read.
    # A formula passes plain arrays, so these three know them by identity. An array that was changed
    # in any way is another one, and gets the plain path.
    prepared: Mapping[int, Any] = {}  # For each weight, the matrix that it was made from.
    packings: dict[int, Any] | None = None  # For each mask, itself and what it was made from.
    computed: tuple[Any, Callable[..., Any]] | None = None  # A table, and what gives its rows.


_HINTS: contextvars.ContextVar[Hints | None] = contextvars.ContextVar("hints", default=None)


def now() -> Hints:
    return _HINTS.get() or Hints()


def needed_tokens(shape: tuple[int, ...]) -> Any:
    """Returns the hint `needed` if it is a mask of this shape, [batch, length], and else None."""
    needed = now().needed
    return needed if needed is not None and needed.shape == shape else None


@contextlib.contextmanager
def given(**hints: Any) -> Iterator[None]:
    """Opens a context to trace in, in which `now` returns these hints."""
    token = _HINTS.set(now()._replace(packings={}, **hints))
    try:
        yield
    finally:
        _HINTS.reset(token)
