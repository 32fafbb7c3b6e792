"""Dropout's noise and the rotation of rotary positions, in forms that fuse well."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from transformer.runtime import devices


def random_bits(plain: object, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A keyed hash of each element's index. On a CPU, `jax.random` takes thirty times as long.

    This twin alone has other values than its plain function, though of the same distribution.
    """
    words = jax.random.key_data(key)
    noise = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + words[0]
    noise = noise * np.uint32(0x9E3779B1)
    noise = (noise ^ (noise >> 16) ^ words[1]) * np.uint32(0x85EBCA6B)
    return (noise ^ (noise >> 13)) * np.uint32(0xC2B2AE35)


def rotate(plain: object, x: jax.Array, waves: jax.Array) -> jax.Array:
    """It works on whole rows, where the formula takes every other feature."""
    sin, cos = (waves[..., first::2].repeat(2, axis=-1) for first in (0, 1))
    swapped = x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2)[..., ::-1].reshape(x.shape)
    signs = np.resize(np.array([-1, 1], np.float32), x.shape[-1])
    # The barrier keeps a CPU from spreading the waves out again for every head.
    cos, signed_sin = jax.lax.optimization_barrier((cos, sin * signs))
    return (x * cos + swapped * signed_sin).astype(x.dtype)


def masked_softmax(
    plain: Callable[..., jax.Array], scores: jax.Array, mask: jax.Array
) -> jax.Array:
    """Its gradient reads only the result, where JAX's own goes back through every operation."""
    return _masked_softmax(scores, mask) if devices.on_cpu() else plain(scores, mask)


@jax.custom_jvp
def _masked_softmax(scores: jax.Array, mask: jax.Array) -> jax.Array:
    top = jnp.where(mask, scores, jnp.finfo(scores.dtype).min).max(-1, keepdims=True)
    weights = jax.lax.optimization_barrier(jnp.where(mask, jnp.exp(scores - top), 0))
    total = weights.sum(-1, keepdims=True)
    return weights * jax.lax.optimization_barrier(1 / jnp.maximum(total, 1))


@_masked_softmax.defjvp
def _softmax_derivative(point: tuple, change: tuple) -> tuple[jax.Array, jax.Array]:
    weights = _masked_softmax(*point)
    mean = jax.lax.optimization_barrier(jnp.sum(weights * change[0], -1, keepdims=True))
    return weights, weights * (change[0] - mean)
