"""The Transformer of Vaswani et al. (2017)."""

from typing import ClassVar

import jax

from transformer import masks
from transformer.interface import Batch, Tokens
from transformer.layers.embeddings import Embeddings, Projection
from transformer.layers.stack import Stack
from transformer.models.cached_decoder import CachedDecoder, Context


class EncoderDecoder(CachedDecoder):
    """The teacher-forced pass is here. `CachedDecoder` adds decoding, one token at a time."""

    has_encoder: ClassVar[bool] = True

    def setup(self) -> None:
        self.embeddings = Embeddings(self.config)
        self.encoder = Stack(self.config, self.config.encoder_layers, causal=False)
        self.decoder = Stack(self.config, self.config.decoder_layers, causal=True)

    def encode(self, source: Tokens) -> jax.Array:
        """The encoder's output, [batch, source length, width]."""
        x = self.embeddings.embed_source(source.ids)
        mask = masks.segment_mask(source.segments, source.segments)
        output, _ = self.encoder(x, source.positions, mask)
        return output

    def context(self, source: Tokens | None, target_segments: jax.Array) -> Context:
        """The encoder's output, as the keys and values that each decoder layer attends to."""
        assert source is not None, "an encoder-decoder needs a source"
        mask = masks.segment_mask(target_segments, source.segments)
        return self.decoder.attend_to(self.encode(source), mask)

    def decode(self, source: Tokens | None, target: Tokens) -> jax.Array:
        """The decoder's output, [batch, target length, width]."""
        x = self.embeddings.embed_target(target.ids)
        encoded = self.context(source, target.segments)
        output, _ = self.decoder(x, target.positions, masks.decoder_mask(target.segments), encoded)
        return self._scaled(output)

    def features(self, batch: Batch) -> tuple[jax.Array, Projection]:
        """The decoder's output, and the output layer, which a loss may apply in parts."""
        return self.decode(batch.source, batch.target), self.embeddings.projection()

    def __call__(self, batch: Batch) -> jax.Array:
        """Teacher-forced logits, [batch, target length, vocab]."""
        features, projection = self.features(batch)
        return projection.logits(features)
