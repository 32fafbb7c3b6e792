"""Kernels: faster ways to compute some functions of the core, which itself names none of them.

`install` puts them in place, and installation.py lists them. A kernel stands down when a file whose
formulas it computes is edited, or a function of that file is replaced from Python. One switch turns
all of them off: `TRANSFORMER_KERNELS=off` in the environment, or `with kernels.switch(False)`.
"""

import contextlib
import importlib
import os
from typing import Any

import jax

from transformer.errors import InputError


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
    """Turns all kernels on or off, within a `with` block of this thread."""
    return _SWITCH(on)


def install(training: bool = True) -> None:
    """Has the core's functions use the kernels from now on. Training and decoding call this.

    Without `training`, it leaves out the optimiser's kernel, whose module is slow to import.
    """
    importlib.import_module("transformer.kernels.installation").install(training)
