"""The Transformer of Vaswani et al. (2017): a decoder that also attends to an encoder."""

import jax

from transformer import masks
from transformer.interface import Tokens
from transformer.layers.stack import Stack
from transformer.models.decoder_only import Context, DecoderOnly


class EncoderDecoder(DecoderOnly):
    def setup(self) -> None:
        super().setup()
        self.encoder = Stack(self.config, self.config.encoder_layers, causal=False)

    def encode(self, source: Tokens) -> jax.Array:
        """The last encoder layer's output, [batch, source length, width]."""
        output, _ = self.encoder(
            self.embeddings.embed_source(source.ids),
            source.positions,
            masks.segment_mask(source.segments, source.segments),
        )
        return output

    def context(self, source: Tokens | None, target_segments: jax.Array) -> Context:
        """Every decoder layer attends to the encoding of its own sentence's source."""
        assert source is not None, "an encoder-decoder needs a source"
        mask = masks.segment_mask(target_segments, source.segments)
        return self.decoder.attend_to(self.encode(source), mask)
