"""Attention in which a token sees only its neighbours."""

from jax import Array

from transformer.config import Config, presets
from transformer.layers import attention


class SlidingWindow(attention.MultiHeadAttention):
    size: int = 8  # How far a token sees in each direction.

    def attend_with_positions(
        self,
        queries: Array,
        memory: attention.KeyValues,
        mask: Array,
        bias: Array | None,
        positions: attention.TokenPositions,
    ) -> tuple[Array, Array]:
        distance = positions.queries[:, :, None] - positions.keys[:, None, :]
        return self.attend(queries, memory, mask & (abs(distance) <= self.size), bias)


attention.VARIANTS["window"] = SlidingWindow


def get_config() -> Config:
    return presets.load_config("quickstart").replace({"model.decoder_attention": "window(size=3)"})
