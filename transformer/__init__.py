"""Sequence-to-sequence learning in JAX and Flax.

>>> transformer.load("runs/m30k").translate(["a dog runs ."])
"""

import importlib
from typing import TYPE_CHECKING, Any

from transformer import _moved

if TYPE_CHECKING:
    from transformer.errors import InputError
    from transformer.inference import Translator, load

__version__ = "0.1.0"
__all__ = ["InputError", "Translator", "load"]


def __getattr__(name: str) -> Any:
    # On use, so that `--help`, or importing one small module, does not wait for all the rest.
    if name in __all__:
        home = "errors" if name == "InputError" else "inference"
        return getattr(importlib.import_module(f"transformer.{home}"), name)
    return _moved.attributes(__name__)(name)
