"""Layer norm and RMS norm, with sums whose order does not depend on the number of rows.

XLA's order does. Rounding to int8 can turn a difference in the last bit into a whole level, and a
line's output would then depend on its batch.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from transformer.kernels import hints
from transformer.kernels.native import library

Formula = Callable[..., jax.Array]


def rms_norm(plain: Formula, x: jax.Array, scale: jax.Array, epsilon: float) -> jax.Array:
    return _norm(plain, x, [scale], epsilon)


def layer_norm(
    plain: Formula, x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> jax.Array:
    return _norm(plain, x, [scale, bias], epsilon)


def _norm(plain: Formula, x: jax.Array, weights: list[jax.Array], epsilon: float) -> jax.Array:
    """Calls norm.c in decoding, if all is float32 and each weight has a number for each feature."""
    fits = all(jnp.result_type(array) == jnp.float32 for array in (x, *weights))
    fits = fits and all(jnp.shape(weight) == x.shape[-1:] for weight in weights)
    fits = fits and x.size > 0 and not jnp.ndim(epsilon)
    if not (fits and hints.now().decoding and library.available()):
        return plain(x, *weights, epsilon)
    rows = x.reshape(-1, x.shape[-1])
    (y,) = library.call("norm", [(rows.shape, x.dtype)], rows, jnp.float32(epsilon), *weights)
    return y.reshape(x.shape)
