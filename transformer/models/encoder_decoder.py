"""The Transformer of Vaswani et al. (2017)."""

from typing import ClassVar

import jax

from transformer import masks
from transformer.interface import Batch, Tokens
from transformer.layers.blocks import Encoded
from transformer.layers.embeddings import Embeddings, Projection
from transformer.layers.lexicon import Lexicon
from transformer.layers.stack import Stack
from transformer.models.cached_decoder import CachedDecoder, Context


class EncoderDecoder(CachedDecoder):
    """The teacher-forced pass is here. `CachedDecoder` adds decoding, one token at a time."""

    has_encoder: ClassVar[bool] = True

    def setup(self) -> None:
        self.embeddings = Embeddings(self.config)
        self.encoder = Stack(self.config, self.config.encoder_layers, causal=False)
        self.decoder = Stack(self.config, self.config.decoder_layers, causal=True)
        self.lexicon = Lexicon(self.config)

    def encode(self, source: Tokens) -> jax.Array:
        """The encoder's output, [batch, source length, width]."""
        x = self.embeddings.embed_source(source.ids)
        mask = masks.segment_mask(source.segments, source.segments)
        output, _ = self.encoder(x, source.positions, mask)
        return output

    def context(self, source: Tokens | None, target_segments: jax.Array) -> Context:
        """The encoder's output, as keys and values for each decoder layer, then for any lexicon."""
        assert source is not None, "an encoder-decoder needs a source"
        mask = masks.segment_mask(target_segments, source.segments)
        states = self.encode(source)
        layers = self.decoder.attend_to(states, mask)
        if not self.config.lexicon:
            return layers
        # Token dropout is drawn anew, so the lexicon and the encoder miss different words.
        words = self.lexicon.project(states, self.embeddings.embed_source(source.ids))
        return (*layers, Encoded(words, mask))

    def decode(self, source: Tokens | None, target: Tokens) -> jax.Array:
        """The decoder's output, [batch, target length, width]."""
        x = self.embeddings.embed_target(target.ids)
        encoded = self.context(source, target.segments)
        output, _ = self.decoder(x, target.positions, masks.decoder_mask(target.segments), encoded)
        return self._output(output, encoded)

    def features(self, batch: Batch) -> tuple[jax.Array, Projection]:
        """The decoder's output, and the output layer, which a loss may apply in parts."""
        return self.decode(batch.source, batch.target), self.embeddings.projection()

    def __call__(self, batch: Batch) -> jax.Array:
        """Teacher-forced logits, [batch, target length, vocab]."""
        features, projection = self.features(batch)
        return projection.logits(features)

    def _output(self, x: jax.Array, context: Context) -> jax.Array:
        if context and self.config.lexicon:
            x = self.lexicon(x, context[self.config.decoder_layers])
        return self._scaled(x)
