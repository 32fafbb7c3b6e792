"""Beam search whose outputs hold given terms: dynamic beam allocation (Post and Vilar, 2018).

Hypotheses that have placed more of the terms' tokens have lower scores, so they would be lost in a
plain beam. Here they are sorted into banks by how many tokens they still lack. The banks share one
beam, anew at each step, and a hypothesis may only end when it lacks nothing.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from transformer.interface import AnyArray, Prompt
from transformer.search import beam, loop
from transformer.search.loop import Hypotheses, Progress
from transformer.search.ranking import top_k
from transformer.search.rules import Rules

# Besides token ids, a spelling may hold these. The last two keep a term from being part of a word.
PAD = -1  # Fills a spelling up on the left.
BEFORE_WORD = -2  # The output's start, or any token that does not end in a letter.
AFTER_WORD = -3  # Any token that does not begin with a letter.

# The spellings of a term. The search places the first, and also accepts the last.
Term = Sequence[Sequence[int]]


class Letters(NamedTuple):
    """For each token, [vocab]: whether its text has a letter of a word at that edge."""

    first: AnyArray
    last: AnyArray


class Task(NamedTuple):
    """A `loop.Task` with terms."""

    prompt: Prompt
    limits: AnyArray
    lines: AnyArray
    terms: AnyArray  # [batch, terms, 2, length], from `lay_out`.


class Live(NamedTuple):
    """`Hypotheses` that know how far they are with each term."""

    tokens: jax.Array
    scores: jax.Array
    # [batch, beams, terms, 2, length]: the hypothesis ends with that spelling up to that place.
    # The last place stays True, to say that the term has occurred.
    matched: jax.Array


def lay_out(rows: Sequence[Sequence[Term]], terms: int, length: int) -> np.ndarray:
    array = np.full((len(rows), terms, 2, length), PAD, np.int32)
    for places, own in zip(array, rows, strict=True):
        for place, term in zip(places, own, strict=False):
            place[0, -len(term[0]) :], place[1, -len(term[-1]) :] = term[0], term[-1]
    return array


@dataclasses.dataclass(frozen=True)
class ConstrainedSearch(beam.BeamSearch):
    letters: Letters

    def begin(self, task: Task) -> Progress:  # type: ignore[override]
        step, empty, finished, done = super().begin(loop.Task(*task[:3]))
        matched = (task.terms == PAD) | (task.terms == BEFORE_WORD)
        live = Live(*empty, jnp.repeat(matched[:, None], self.config.beam_size, axis=1))
        # To wait for a whole beam of finished hypotheses would mostly be to wait for the limit.
        finished = jax.tree.map(lambda x: x[:, : self.config.n_best], finished)
        return Progress(step, cast(Hypotheses, live), finished, done)

    def advance(  # type: ignore[override]
        self, task: Task, progress: Progress, logits: jax.Array
    ) -> tuple[Progress, jax.Array]:
        (step, _, finished, done), live = progress, cast(Live, progress.live)
        length, at_limit = step + 1, step + 1 >= task.limits
        rules = Rules(loop.Task(*task[:3]), progress, self.config, self.end_token)

        scores, parents, tokens = self._candidates(task, live, rules(jax.nn.log_softmax(logits)))
        sequences = loop.extended(beam.take(live.tokens, parents), step, tokens)
        matched = self._read(task, beam.take(live.matched, parents), tokens)
        # At the limit the text ends, and so does its last word.
        closed = self._read(task, matched, jnp.full_like(tokens, self.end_token))
        matched = jnp.where(at_limit[:, None, None, None, None], closed, matched)
        lacking = _lacking(task, matched)
        ends = (tokens == self.end_token) | at_limit[:, None]

        # As in a plain beam, a hypothesis finishes only from among the best K, here of its bank.
        size, complete = self.config.beam_size, jnp.where(lacking == 0, scores, -jnp.inf)
        finishing = ends & ~done[:, None] & (complete >= top_k(complete, size)[0][:, -1:])
        final = loop.normalise(complete, length[:, None], self.config)
        finished, _ = beam.keep_best(
            jnp.concatenate([finished.tokens, sequences], axis=1),
            jnp.concatenate([finished.scores, jnp.where(finishing, final, -jnp.inf)], axis=1),
            self.config.n_best,
        )

        scores = jnp.where(ends, -jnp.inf, scores)
        chosen = _allocate(scores, lacking, size)
        live = Live(*(beam.take(x, chosen) for x in (sequences, scores, matched)))
        best = Hypotheses(live.tokens, live.scores.max(axis=1, keepdims=True))
        done |= at_limit | self._settled(best, finished, length, task.limits)
        return Progress(length, cast(Hypotheses, live), finished, done), beam.take(parents, chosen)

    def _candidates(self, task: Task, live: Live, log_probs: jax.Array) -> tuple[jax.Array, ...]:
        """Their scores, beams and tokens, [batch, candidates].

        They are the best 2K of all, and for each beam: its best token, the next token of each term
        that it lacks, and the end token.
        """
        batch, size, _ = log_probs.shape
        totals = live.scores[:, :, None] + log_probs
        best, index = top_k(totals.reshape(batch, -1), 2 * size)
        parents, tokens = jnp.divmod(index, totals.shape[-1])

        free = top_k(log_probs, 1)[1]
        after_word = top_k(jnp.where(self.letters.first, -jnp.inf, log_probs), 1)[1]
        place = _reached(live.matched)[..., None]
        needed = jnp.take_along_axis(task.terms[:, None, :, 0], place, -1, mode="clip")[..., 0]
        needed = jnp.where(needed == AFTER_WORD, after_word, needed)
        needed = jnp.where(_has_occurred(live.matched), free, needed)
        own = jnp.concatenate([free, needed, jnp.full_like(free, self.end_token)], axis=-1)

        scores, parents, tokens = (
            jnp.concatenate([x, jnp.broadcast_to(more, own.shape).reshape(batch, -1)], axis=1)
            for x, more in (
                (best, jnp.take_along_axis(totals, own, axis=-1)),
                (parents, jnp.arange(size)[:, None]),
                (tokens, own),
            )
        )
        same = (parents[:, :, None] == parents[:, None]) & (tokens[:, :, None] == tokens[:, None])
        return jnp.where(jnp.tril(same, -1).any(axis=-1), -jnp.inf, scores), parents, tokens

    def _read(self, task: Task, matched: jax.Array, tokens: jax.Array) -> jax.Array:
        """`matched` after one more token for each hypothesis. All matches move on side by side."""
        terms, token = task.terms[:, None], tokens[:, :, None, None, None]
        fits = (terms == token) | (terms == PAD)
        fits |= (terms == BEFORE_WORD) & ~jnp.asarray(self.letters.last)[token]
        fits |= (terms == AFTER_WORD) & ~jnp.asarray(self.letters.first)[token]
        moved = fits & jnp.roll(matched, 1, axis=-1).at[..., 0].set(True)
        return moved.at[..., -1].max(matched[..., -1])


def _has_occurred(matched: jax.Array) -> jax.Array:
    """[batch, beams, terms]"""
    return matched[..., -1].any(axis=-1)


def _reached(matched: jax.Array) -> jax.Array:
    """The place in each term's first spelling that must come next. [batch, beams, terms]."""
    return jnp.max(matched[..., 0, :] * jnp.arange(1, matched.shape[-1] + 1), axis=-1)


def _lacking(task: Task, matched: jax.Array) -> jax.Array:
    """Each hypothesis's bank: the tokens of its absent terms, less those of the one most begun."""
    sizes = (task.terms[:, None, :, 0] != PAD).sum(axis=-1)
    absent = ~_has_occurred(matched)
    begun = _reached(matched) - (matched.shape[-1] - sizes)
    return (absent * sizes).sum(axis=-1) - (absent * begun).max(axis=-1)


def _allocate(scores: jax.Array, lacking: jax.Array, size: int) -> jax.Array:
    """Which candidates go on. [batch, size].

    The paper shares the beam evenly, which in a small beam leaves most banks empty. Here a bank
    gets places as it deserves them: a candidate's rank is the number of others that score better
    and lack no more. The best of the furthest bank always goes on, so the terms do get placed.
    """
    beaten = (scores[:, None] > scores[:, :, None]) & (lacking[:, None] <= lacking[:, :, None])
    rank, is_alive = beaten.sum(axis=-1), scores > -jnp.inf
    furthest = jnp.min(lacking, axis=1, keepdims=True, where=is_alive, initial=2**30)
    return jnp.lexsort((-scores, lacking > furthest, rank, ~is_alive))[:, :size]
