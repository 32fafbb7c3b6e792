"""Sequence-to-sequence learning in JAX and Flax.

>>> transformer.load("runs/m30k").translate(["a dog runs ."])
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformer.errors import InputError
    from transformer.inference import Translator, load

__version__ = "0.1.0"
__all__ = ["InputError", "Translator", "load"]


def __getattr__(name: str) -> Any:
    # On use, so that `--help`, or importing one small module, does not wait for all the rest.
    if name in __all__:
        from transformer import inference

        return getattr(inference, name)
    raise AttributeError(f"module 'transformer' has no attribute {name!r}")
