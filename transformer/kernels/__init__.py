"""The fast paths. Each is the twin of a plain function, whose results it gives in less time.

A formula names its twin with `@twin(...)`, and can be read without it. A twin stands in only while
the formula, and all that it uses, is the code that the twin was tested against. One switch turns
all twins off: `TRANSFORMER_KERNELS=off` in the environment, or `with kernels.switch(False)`.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from transformer.errors import InputError
from transformer.runtime import definitions, programs

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _from_the_environment() -> bool:
    value = os.environ.get("TRANSFORMER_KERNELS") or "on"
    if value not in ("on", "off"):
        raise InputError(f"TRANSFORMER_KERNELS must be on or off, not {value!r}.")
    return value == "on"


# JAX knows of this context, so it never reuses a function that was traced under the other setting.
_SWITCH = jax.make_user_context(_from_the_environment())


def enabled() -> bool:
    return bool(_SWITCH.value)


def switch(on: bool) -> contextlib.AbstractContextManager[Any]:
    """Turns all twins on or off, within a `with` block of this thread."""
    return _SWITCH(on)


def twin(fast: Callable[..., Any]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Has `fast` stand in for a plain function. It gets that function first, to fall back on."""

    def decorate(plain: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(plain)
        def either(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            if enabled() and is_proven(plain, *map(type, (*args, *kwargs.values()))):
                return fast(plain, *args, **kwargs)
            return plain(*args, **kwargs)

        return either

    return decorate


def is_proven(formula: Callable[..., Any], *classes: type) -> bool:
    """Whether its twin may stand in. It may also call methods of the `classes` of its arguments."""
    owners = {kind: definitions.owner(kind) for kind in classes}
    ours = (kind for kind in owners if owners[kind] == "package")
    causes = [f"{name} is edited" for name in definitions.Definitions(formula, *ours).edits()]
    causes += [f"it is given a {kind.__name__}" for kind in owners if owners[kind] == "user"]
    if causes:
        name = f"{formula.__module__}.{formula.__qualname__}".removeprefix("transformer.")
        programs.remark(f"The fast path of {name} is off, as {causes[0]}. The plain code runs.")
    return not causes
