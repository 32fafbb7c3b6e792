"""Faster attention: native or cuDNN's where the caller asks for it, and a leaner softmax."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from transformer.kernels import cudnn_attention, gpu_attention, hints, prepared, ragged_attention
from transformer.kernels.native import attention as native_attention
from transformer.runtime import devices

Attention = Callable[..., tuple[jax.Array, jax.Array]]


def dot_product_attention(
    plain: Attention,
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array | None = None,
    *,
    bias: jax.Array | None = None,
    scale: bool = True,
    drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> tuple[jax.Array, jax.Array]:
    """Chooses an implementation of attention from the hints, the device and the shapes.

    The attention weights come from the formula. The compiler drops them unless they are used.
    """
    hinted, shape = hints.now(), (*queries.shape[:3], keys.shape[2])

    def drops_nothing() -> bool:
        return drop(weights := jnp.zeros(shape)) is weights

    depth, width = keys.shape[-1], values.shape[-1]
    if prepared.in_native_int8() and depth < width and not width % depth:
        # A lexicon's wide values go in parts, so that their sums too have the native order.
        attend = functools.partial(
            dot_product_attention, plain, queries, keys, bias=bias, scale=scale
        )
        parts = [
            attend(part, mask, drop=drop) for part in jnp.split(values, width // depth, axis=-1)
        ]
        return jnp.concatenate([output for output, _ in parts], axis=-1), parts[0][1]
    if mask is not None and keys.shape == values.shape and keys.shape[:2] == shape[:2]:
        if hinted.decoding and native_attention.serves(queries, keys, values) and drops_nothing():
            weights = plain(queries, keys, values, mask, bias=bias, scale=scale)[1]
            return native_attention.attention(queries, keys, values, mask, bias, scale), weights
        if hinted.decoding and devices.on_cpu() and drops_nothing():
            return _by_row(plain, scale, queries, keys, values, mask, bias)
        if (
            hinted.fused_attention
            and bias is None
            and cudnn_attention.serves(queries, keys)
            and drops_nothing()
        ):
            _, weights = gpu_attention.in_bfloat16(queries, keys, values, mask, None, scale, drop)
            return cudnn_attention.attention(queries, keys, values, mask, scale), weights
    if mask is not None and devices.on_gpu() and queries.dtype == keys.dtype == jnp.bfloat16:
        return gpu_attention.in_bfloat16(queries, keys, values, mask, bias, scale, drop)
    return plain(queries, keys, values, mask, bias=bias, scale=scale, drop=drop)


@functools.partial(jax.jit, static_argnums=(0, 1))  # So that all layers share one trace.
def _by_row(
    plain: Attention,
    scale: bool,
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    bias: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    def attend(queries: jax.Array, memory: tuple, mask: jax.Array, bias: jax.Array | None) -> tuple:
        return plain(queries, *memory, mask, bias=bias, scale=scale)

    weights = attend(queries, (keys, values), mask, bias)[1]
    mask = jnp.broadcast_to(mask, (len(queries), mask.shape[1], keys.shape[2]))
    bias = None if bias is None else jnp.broadcast_to(bias, weights.shape)
    return ragged_attention.row_by_row(attend, queries, (keys, values), mask, bias), weights


def masked_softmax(
    plain: Callable[..., jax.Array], scores: jax.Array, mask: jax.Array
) -> jax.Array:
    """A softmax whose gradient reads only its result. JAX's goes back through every operation."""
    return _masked_softmax(_softmax_on_cpu if devices.on_cpu() else plain, scores, mask)


def _softmax_on_cpu(scores: jax.Array, mask: jax.Array) -> jax.Array:
    top = jnp.where(mask, scores, jnp.finfo(scores.dtype).min).max(-1, keepdims=True)
    weights = jax.lax.optimization_barrier(jnp.where(mask, jnp.exp(scores - top), 0))
    total = weights.sum(-1, keepdims=True)
    return weights * jax.lax.optimization_barrier(1 / jnp.maximum(total, 1))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _masked_softmax(
    softmax: Callable[..., jax.Array], scores: jax.Array, mask: jax.Array
) -> jax.Array:
    return softmax(scores, mask)


@_masked_softmax.defjvp
def _softmax_derivative(
    softmax: Callable[..., jax.Array], point: tuple, change: tuple
) -> tuple[jax.Array, jax.Array]:
    weights = _masked_softmax(softmax, *point)
    mean = jnp.sum(weights * change[0], -1, keepdims=True)
    if devices.on_cpu():
        mean = jax.lax.optimization_barrier(mean)
    return weights, weights * (change[0] - mean)
