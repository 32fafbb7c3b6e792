"""Dropout's noise and the rotation of rotary positions, in forms that fuse well."""

import math

import jax
import jax.numpy as jnp
import numpy as np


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
