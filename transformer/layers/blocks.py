"""Feed-forward blocks, residual connections, and the layer that they make with attention."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax

from transformer.config import ModelConfig
from transformer.layers import cache
from transformer.layers.attention import NO_HOOKS, KeyValues, PositionHooks, variant
from transformer.layers.basic import Dropout, Norm
from transformer.layers.linear import Linear

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


class Encoded(NamedTuple):
    """The last encoder layer's output, as one decoder layer attends to it."""

    memory: KeyValues
    mask: jax.Array  # [batch, queries or 1, source length]


class FeedForward(nn.Module):
    """FFN(x) = f(x W_1 + b_1) W_2 + b_2; when gated, (f(x W_1) * x V) W_2."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        config = self.config
        hidden = ACTIVATIONS[config.activation](
            Linear(config, config.feed_forward_width, name="up")(x)
        )
        if config.gated:
            hidden = hidden * Linear(config, config.feed_forward_width, name="gate")(x)
        return Linear(config, config.width, name="down")(Dropout(config.activation_dropout)(hidden))


class Residual(nn.Module):
    """Post-norm: Norm(x + Dropout(Block(x))). Pre-norm: x + Dropout(Block(Norm(x)))."""

    config: ModelConfig

    def setup(self) -> None:
        self.norm = Norm(self.config)
        self.dropout = Dropout(self.config.dropout)

    def enter(self, x: jax.Array) -> jax.Array:
        """The block's input."""
        return self.norm(x) if self.config.norm_position == "pre" else x

    def leave(self, x: jax.Array, block_output: jax.Array) -> jax.Array:
        x = x + self.dropout(block_output)
        return self.norm(x) if self.config.norm_position == "post" else x


class Layer(nn.Module):
    """Self-attention, attention to the encoder if there is one to attend to, feed-forward."""

    config: ModelConfig

    def setup(self) -> None:
        self.self_attention = variant(self.config.attention)(self.config)
        self.self_residual = Residual(self.config)
        cross_attention = variant(self.config.cross_attention or self.config.attention)
        self.cross_attention = cross_attention(self.config)
        self.cross_residual = Residual(self.config)
        self.feed_forward = FeedForward(self.config)
        self.feed_forward_residual = Residual(self.config)

    def __call__(
        self,
        x: jax.Array,  # [batch, queries, width]
        mask: jax.Array,  # [batch, queries, keys]
        hooks: PositionHooks = NO_HOOKS,
        encoded: Encoded | None = None,
        past: KeyValues | None = None,
        slots: jax.Array | None = None,  # [batch, queries]
        cross_hooks: PositionHooks = NO_HOOKS,
    ) -> tuple[jax.Array, KeyValues]:
        """Returns the output, and the keys and values that self-attention looked at.

        In a full pass those are the keys and values of x. In decoding they are the `past` ones,
        with those of x written to `slots`.
        """
        h, decoding = self.self_residual.enter(x), past is not None
        memory = self.self_attention.project(h, hooks)
        if past is not None and slots is not None:
            memory = cache.write(past, memory, slots)
        x = self.self_residual.leave(x, self.self_attention(h, memory, mask, hooks, decoding))

        if encoded is not None:
            h = self.cross_residual.enter(x)
            attended = self.cross_attention(h, encoded.memory, encoded.mask, cross_hooks, decoding)
            x = self.cross_residual.leave(x, attended)

        h = self.feed_forward_residual.enter(x)
        return self.feed_forward_residual.leave(x, self.feed_forward(h)), memory
