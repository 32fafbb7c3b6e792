"""A mixture of experts with a balance loss, as in the Switch Transformer (Fedus et al., 2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from transformer.config import Config, ModelConfig, presets
from transformer.layers import blocks


class Experts(nn.Module):
    config: ModelConfig
    experts: int = 4
    every: int = 2  # The layers between those with experts keep the usual block.
    weight: float = 0.01

    @nn.compact
    def __call__(self, x: jax.Array, place: blocks.Place) -> jax.Array:
        if place.layer % self.every:
            return blocks.FeedForward(self.config)(x)
        wishes = jax.nn.softmax(nn.Dense(self.experts, name="router")(x))
        chosen = jax.nn.one_hot(wishes.argmax(-1), self.experts)
        load, wish = (y.mean((0, 1), where=~place.padding[..., None]) for y in (chosen, wishes))
        self.sow("losses", "balance", self.weight * self.experts * jnp.sum(load * wish))
        # Every expert computes every token, which is simple but saves no time.
        outputs = jnp.stack([blocks.FeedForward(self.config)(x) for _ in range(self.experts)])
        return jnp.einsum("eblw,ble->blw", outputs, chosen * wishes).astype(x.dtype)


blocks.FEED_FORWARDS["experts"] = Experts


def get_config() -> Config:
    return presets.load_config("quickstart").replace({"model.feed_forward": "experts"})
