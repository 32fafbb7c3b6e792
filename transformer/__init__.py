"""Sequence-to-sequence learning in JAX and Flax.

>>> transformer.load("runs/m30k").translate(["a dog runs ."])
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformer.errors import InputError
    from transformer.translation.translator import Translator, load

__version__ = "0.1.0"
__all__ = ["InputError", "Translator", "load"]


def __getattr__(name: str) -> Any:
    # On use, so that `--help`, or importing one small module, does not wait for all the rest.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "errors" if name == "InputError" else "translation.translator"
    return getattr(importlib.import_module(f"transformer.{home}"), name)
