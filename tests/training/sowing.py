"""A feed-forward block that sows two losses, and a loss with a scalar metric."""

import flax.linen as nn
import jax.numpy as jnp

from transformer import losses
from transformer.layers import blocks


class Sowing(nn.Module):
    config: object

    @nn.compact
    def __call__(self, x, place):
        y, gain = blocks.FeedForward(self.config)(x), self.param("gain", nn.initializers.ones, ())
        self.sow("losses", "decoder" if place.in_decoder else "encoder", jnp.mean(y * y, -1))
        # A mean over the real tokens, which is 0 / 0 in a slice of padding alone.
        self.sow("losses", "gain", jnp.sum(gain**2 * ~place.padding) / jnp.sum(~place.padding))
        return y


def with_scalar(model, batch, config):
    return losses.smoothed_cross_entropy(model(batch), batch.labels, 0.0), {"seven": 7.0}


CHANGES = {"model.feed_forward": "sowing", "train.loss": "with_scalar"}


def register():
    blocks.FEED_FORWARDS["sowing"], losses.LOSSES["with_scalar"] = Sowing, with_scalar
