"""Runs a Transformer decoder one token at a time, over a key-value cache."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from transformer import masks
from transformer.config import ModelConfig
from transformer.interface import Batch, Prompt, Tokens
from transformer.layers.blocks import Encoded
from transformer.layers.cache import Cache

Context = Sequence[Encoded] | None


class CachedDecoder(nn.Module):
    """Makes a `Stepper` of a model whose `setup` gives it `embeddings` and a `decoder` stack."""

    config: ModelConfig

    def context(self, source: Tokens | None, target_segments: jax.Array) -> Context:
        """What the decoder attends to besides itself."""
        return None

    def own_inputs(self, batch: Batch, gold: jax.Array) -> jax.Array:
        """Decoder inputs that are, where not `gold`, the model's choice one step earlier.

        All choices come from one teacher-forced pass (Mihaylova and Martins, 2019).
        """
        choices = jnp.roll(self(batch).argmax(-1), 1, axis=1)
        return jnp.where(gold | (batch.target.positions == 0), batch.target.ids, choices)

    def start(self, prompt: Prompt, beams: int) -> tuple[Context, Cache]:
        ids, positions, segments = prompt.target
        batch, length = ids.shape
        context = self.context(prompt.source, segments[:, -1:])
        x = self.embeddings.embed_target(ids)
        if length > 1:
            _, layers = self.decoder(x, positions, masks.decoder_mask(segments), context)
        else:  # Nothing to read, and so no decoder to trace.
            layers = self.decoder.empty_memories(x)
        # The last token is left out, for the first `step` to read on every beam.
        return context, Cache(
            layers=jax.tree.map(lambda x: x[:, :, :-1], layers),
            positions=positions[:, :-1],
            visible=jnp.broadcast_to(
                masks.padding_mask(segments[:, :-1]), (batch, beams, length - 1)
            ),
            next_position=positions[:, -1:],
            newest=jnp.zeros((batch, beams), jnp.int32),
        )

    def step(self, context: Context, state: Cache, tokens: jax.Array) -> tuple[jax.Array, Cache]:
        features, state = self.step_features(context, state, tokens)
        return self.embeddings.projection().logits(features), state

    def step_features(
        self, context: Context, state: Cache, tokens: jax.Array
    ) -> tuple[jax.Array, Cache]:
        positions = jnp.broadcast_to(state.next_position, tokens.shape)
        state = state.claim()
        x, layers = self.decoder(
            self.embeddings.embed_target(tokens), positions, state.visible, context, state
        )
        return self._output(x, context), state._replace(layers=layers)

    def grow(self, state: Cache, steps: int) -> Cache:
        return state.grow(steps)

    def reorder(self, state: Cache, parents: jax.Array) -> Cache:
        return state.reorder(parents)

    def _output(self, x: jax.Array, context: Context) -> jax.Array:
        """From the last layer's output to the features that give the logits."""
        return self._scaled(x)

    def _scaled(self, x: jax.Array) -> jax.Array:
        return x / math.sqrt(self.config.width) if self.config.scale_output else x
