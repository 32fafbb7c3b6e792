"""How a model learns of word order.

Positions are explicit integer arrays, so packed rows and cached decoding are no special case.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from transformer.config import ModelConfig


def sinusoids(length: int, width: int) -> np.ndarray:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d)), PE(pos, 2i + 1) = cos(the same). [length, width].

    Computed in float64: in float32 the angle of a late position is off by 1e-4.
    """
    index = np.arange(width)
    angles = np.arange(length)[:, None] / 10000 ** (2 * (index // 2) / width)
    return np.where(index % 2 == 0, np.sin(angles), np.cos(angles)).astype(np.float32)


def relative_buckets(
    offsets: jax.Array, buckets: int, max_distance: int, bidirectional: bool
) -> jax.Array:
    """T5's bucket for each offset, key position minus query position (Raffel et al., 2020).

    Half of the buckets hold one distance each; the rest grow logarithmically to `max_distance`.
    A bidirectional stack gives the past and the future half of all buckets each.
    """
    if bidirectional:
        buckets //= 2
        first, distance = jnp.where(offsets > 0, buckets, 0), jnp.abs(offsets)
    else:
        first, distance = jnp.zeros_like(offsets), jnp.maximum(-offsets, 0)
    exact = buckets // 2
    # A table made on the host, so that no device's logarithm moves a boundary.
    distances = np.arange(max_distance + 1)
    growth = np.log(np.maximum(distances, exact) / exact) / math.log(max_distance / exact)
    far = np.minimum(exact + (growth * (buckets - exact) + 1e-9).astype(int), buckets - 1)
    table = jnp.asarray(np.where(distances < exact, distances, far))
    return first + table[jnp.minimum(distance, max_distance)]


class Positions(nn.Module):
    """No positions at all, and the hooks that a scheme overrides. A stack has one."""

    config: ModelConfig
    causal: bool

    def embed(self, x: jax.Array, positions: jax.Array) -> jax.Array:
        """Marks embeddings [batch, length, width] with their positions [batch, length]."""
        return x

    def score_bias(self, query_positions: jax.Array, key_positions: jax.Array) -> jax.Array | None:
        """What every layer adds to its self-attention scores. [batch, heads, queries, keys]."""
        return None


class SinusoidalPositions(Positions):
    def embed(self, x: jax.Array, positions: jax.Array) -> jax.Array:
        return x + jnp.asarray(sinusoids(self.config.max_length, self.config.width))[positions]


class LearnedPositions(Positions):
    @nn.compact
    def embed(self, x: jax.Array, positions: jax.Array) -> jax.Array:
        shape = (self.config.max_length, self.config.width)
        table = self.param("table", nn.initializers.normal(self.config.width**-0.5), shape)
        return x + jnp.asarray(table)[positions]


class T5Positions(Positions):
    @nn.compact
    def score_bias(self, query_positions: jax.Array, key_positions: jax.Array) -> jax.Array:
        config = self.config
        shape = (config.relative_buckets, config.heads)
        table = self.param("table", nn.initializers.normal(1.0), shape)
        buckets = relative_buckets(
            key_positions[:, None, :] - query_positions[:, :, None],
            config.relative_buckets,
            config.relative_max_distance,
            bidirectional=not self.causal,
        )
        return jnp.moveaxis(jnp.asarray(table)[buckets], -1, 1)


SCHEMES: dict[str, type[Positions]] = {
    "none": Positions,
    "sinusoidal": SinusoidalPositions,
    "learned": LearnedPositions,
    "t5": T5Positions,
}
