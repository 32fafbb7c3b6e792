"""cuDNN's fused attention, which never holds the weights in memory."""

import functools
import logging
from typing import Literal

import jax
import jax.numpy as jnp

log = logging.getLogger(__name__)


def attention(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    scale: bool,
    kernel: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    """The output of `dot_product_attention`, from arguments of the same shapes."""
    batch, _, length, _ = queries.shape
    mask = jnp.broadcast_to(mask, (batch, length, keys.shape[2]))

    def padded(x: jax.Array, *axes: int) -> jax.Array:  # cuDNN takes no odd length with a mask.
        return jnp.pad(x, [(0, -n % 8 if i in axes else 0) for i, n in enumerate(x.shape)])

    sees_any = mask.any(-1, keepdims=True)
    q, k, v = (padded(x, 2).swapaxes(1, 2) for x in (queries, keys, values))
    output = jax.nn.dot_product_attention(
        q,
        k,
        v,
        # A row that sees nothing would be NaN. It sees everything instead, and is zeroed below.
        mask=(padded(mask, 1, 2) | ~padded(sees_any, 1))[:, None],
        scale=None if scale else 1.0,
        implementation=kernel,
    )
    return jnp.where(sees_any[:, None], output.swapaxes(1, 2)[:, :, :length], 0)


def serves(queries: jax.Array, keys: jax.Array) -> bool:
    is_half = queries.dtype == jnp.bfloat16
    return jax.default_backend() == "gpu" and is_half and _compiles(queries.shape, keys.shape)


@functools.cache
def _compiles(queries: tuple[int, ...], keys: tuple[int, ...]) -> bool:
    """What cuDNN takes depends on the card and on its own version, so ask it."""
    q, k = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in (queries, keys))
    mask = jax.ShapeDtypeStruct((queries[0], queries[2], keys[2]), bool)
    gradient = jax.grad(lambda q, k, v, m: attention(q, k, v, m, True).sum(), argnums=(0, 1, 2))
    try:
        jax.jit(gradient).lower(q, k, k, mask).compile()
    except Exception as error:  # JAX and XLA refuse in several ways.
        log.info("Attention is not fused: %s", str(error).partition("\n")[0][:200])
        return False
    return True
