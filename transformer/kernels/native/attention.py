"""Attention that reads only the keys that each query sees.

XLA spends more time on starting a step's many tiny products than on computing them. Without the
native library, ragged_attention.py gives the same results.
"""

import math

import jax
import jax.numpy as jnp

from transformer.kernels import hints
from transformer.kernels.native import library

_DEPTHS = range(8, 257, 8)
_SPARE = 16  # attention.c works on whole vectors of scores.


def serves(queries: jax.Array, keys: jax.Array, values: jax.Array) -> bool:
    """Returns whether `attention` can take these arrays."""
    are_float32 = all(x.dtype == jnp.float32 for x in (queries, keys, values))
    return are_float32 and queries.shape[-1] == keys.shape[-1] in _DEPTHS and library.available()


def attention(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    bias: jax.Array | None,
    scale: bool,
) -> jax.Array:
    """Returns the output of `dot_product_attention`, for float32 arrays. It has no derivative."""
    batch, heads, length, depth = queries.shape
    slots = keys.shape[2]
    inputs = [queries / math.sqrt(depth) if scale else queries, keys, values]
    if (needed := hints.needed_tokens((batch, length))) is not None:
        mask = mask & needed[:, :, None]
    inputs.append(jnp.broadcast_to(mask, (batch, length, slots)).astype(bool))
    if bias is not None:
        inputs.append(jnp.broadcast_to(bias, (batch, heads, length, slots)).astype(jnp.float32))
    scratch = [((slots + _SPARE,), jnp.float32), ((slots + _SPARE,), jnp.int32)]
    return library.call("attention", [(queries.shape, jnp.float32), *scratch], *inputs)[0]
