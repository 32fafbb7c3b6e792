"""Projections, normalisation and dropout, as a ModelConfig asks for them."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from transformer import devices
from transformer.config import ModelConfig


def dense(config: ModelConfig, features: int, name: str | None = None) -> nn.Dense:
    """x W + b."""
    return nn.Dense(
        features,
        use_bias=config.bias,
        dtype=devices.compute_dtype(config.dtype),
        kernel_init=nn.initializers.variance_scaling(0.5, "fan_avg", "uniform"),
        name=name,
    )


def norm(config: ModelConfig, name: str | None = None) -> nn.Module:
    """Layer or RMS normalisation over the last axis. Its statistics are always float32."""
    kind = nn.LayerNorm if config.norm == "layer" else nn.RMSNorm
    return kind(epsilon=config.norm_epsilon, dtype=devices.compute_dtype(config.dtype), name=name)


def dropout(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    """Zeroes a share `rate` of the elements, to the nearest 1/256, and keeps the expectation.

    Random bits are the cost of dropout on a CPU, so an element draws one byte instead of four.
    """
    threshold = min(round(rate * 256), 255)
    words = jax.random.bits(key, (math.ceil(x.size / 4),), jnp.uint32)
    noise = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    return jnp.where(noise >= threshold, x * (256 / (256 - threshold)), 0)


class Dropout(nn.Module):
    """Active exactly when `apply` is given a "dropout" random key, which only training does."""

    rate: float

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.rate == 0 or not self.has_rng("dropout"):
            return x
        return dropout(x, self.rate, self.make_rng("dropout"))
