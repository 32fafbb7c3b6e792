"""A Transformer decoder on its own: a language model."""

from typing import ClassVar

import jax

from transformer import masks
from transformer.interface import Batch
from transformer.layers.embeddings import Embeddings, Projection
from transformer.layers.stack import Stack
from transformer.models.cached_decoder import CachedDecoder, Context

__all__ = ["Context", "DecoderOnly"]


class DecoderOnly(CachedDecoder):
    """Predicts each token from those before it."""

    has_encoder: ClassVar[bool] = False

    def setup(self) -> None:
        self.embeddings = Embeddings(self.config)
        self.decoder = Stack(self.config, self.config.decoder_layers, causal=True)

    def __call__(self, batch: Batch) -> jax.Array:
        """Teacher-forced logits, [batch, length, vocab]."""
        features, projection = self.features(batch)
        return projection.logits(features)

    def features(self, batch: Batch) -> tuple[jax.Array, Projection]:
        """The decoder's output [batch, length, width], and what turns it into logits."""
        target = batch.target
        x, _ = self.decoder(
            self.embeddings.embed_target(target.ids),
            target.positions,
            masks.decoder_mask(target.segments),
            self.context(batch.source, target.segments),
        )
        return self._scaled(x), self.embeddings.projection()
