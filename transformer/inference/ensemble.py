"""Several models with one vocabulary, which predict each token together."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from transformer.errors import InputError
from transformer.interface import Prompt, Stepper, Tree
from transformer.storage.runs import Trained


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """A `Stepper` whose probabilities are the mean of its members'."""

    members: Sequence[Stepper]

    def start(self, prompt: Prompt, beams: int) -> tuple[Tree, Tree]:
        contexts, states = zip(*(one.start(prompt, beams) for one in self.members), strict=True)
        return contexts, states

    def step(self, context: Tree, state: Tree, tokens: jax.Array) -> tuple[jax.Array, Tree]:
        own = zip(self.members, context, state, strict=True)
        logits, states = zip(*(one.step(c, s, tokens) for one, c, s in own), strict=True)
        return mean_of(logits), states

    def grow(self, state: Tree, steps: int) -> Tree:
        return tuple(one.grow(s, steps) for one, s in zip(self.members, state, strict=True))

    def reorder(self, state: Tree, parents: jax.Array) -> Tree:
        return tuple(one.reorder(s, parents) for one, s in zip(self.members, state, strict=True))


def mean_of(logits: Sequence[jax.Array]) -> jax.Array:
    """The logits of the mean distribution. Of equal members, they are those of each."""
    vocab = min(x.shape[-1] for x in logits)  # A table may have spare rows.
    totals = [jax.nn.logsumexp(x, axis=-1, keepdims=True) for x in logits]
    # All are shifted to the first one's level, since a repetition penalty depends on the level.
    shifted = [x[..., :vocab] + (totals[0] - z) for x, z in zip(logits, totals, strict=True)]
    top = jnp.nan_to_num(jnp.stack(shifted).max(axis=0), neginf=0.0)
    return top + jnp.log(sum(jnp.exp(x - top) for x in shifted) / len(shifted))


def mean_of_scores(scores: Sequence[Sequence[float]]) -> list[float]:
    """The same, for each member's log-probabilities of some given tokens."""
    return [
        max(own) + math.log(sum(math.exp(x - max(own)) for x in own) / len(own))
        for own in zip(*scores, strict=True)
    ]


def check(members: Sequence[Trained], names: Sequence[object]) -> None:
    pairs = [(x.config.data.source_language, x.config.data.target_language) for x in members]
    if len({pair for pair in pairs if all(pair)}) > 1:
        raise InputError("An ensemble's models must be trained for the same pair of languages.")
    first = members[0].tokenizer
    for other, name in zip(members[1:], names[1:], strict=True):
        both, second = f"{names[0]} and {name} cannot form an ensemble", other.tokenizer
        if other.config.model.has_encoder != members[0].config.model.has_encoder:
            raise InputError(f"{both}: one translates, and the other is a language model.")
        if first.vocab_size != second.vocab_size:
            difference = f"one has {first.vocab_size:,} tokens and the other {second.vocab_size:,}"
        elif differ := [i for i in range(first.vocab_size) if first.piece(i) != second.piece(i)]:
            i = differ[0]
            difference = (
                f"token {i} is {first.piece(i)!r} in one and {second.piece(i)!r} in the other"
            )
        elif first.special != second.special:
            difference = "they begin or end a text with different tokens"
        else:
            continue
        raise InputError(
            f"{both}: their vocabularies differ, as {difference}. Runs share a vocabulary if they "
            "have the same corpus and data.vocab_size, or the same train.init_from."
        )
