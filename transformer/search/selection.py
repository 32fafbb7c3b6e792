"""The k best of many scores, quickly."""

import jax
import jax.numpy as jnp
from jax import lax

_BLOCK = 32


def top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The k largest values of the last axis, best first, and their indices."""
    *leading, size = x.shape
    if size < 8 * k * _BLOCK:
        return _plain_top_k(x, min(k, size))
    # They all lie in the k blocks with the largest maxima, and a maximum is cheap to find.
    padded = jnp.pad(x.reshape(-1, size), [(0, 0), (0, -size % _BLOCK)], constant_values=-jnp.inf)
    blocks = padded.reshape(len(padded), -1, _BLOCK)
    best = jnp.sort(_plain_top_k(blocks.max(-1), k)[1])  # In order, so that ties break as usual.
    candidates = jax.vmap(lambda row, chosen: row[chosen].ravel())(blocks, best)
    values, places = _plain_top_k(candidates, k)
    indices = jnp.take_along_axis(best, places // _BLOCK, axis=1) * _BLOCK + places % _BLOCK
    return values.reshape(*leading, k), indices.reshape(*leading, k)


def _plain_top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    values, indices = lax.top_k(x, k)
    # Without barriers, slicing the result makes XLA's CPU backend sort the whole axis.
    # One barrier around both crashes its compiler on several devices (jax 0.10.2).
    return lax.optimization_barrier(values), lax.optimization_barrier(indices)
