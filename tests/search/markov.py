"""A toy model whose every output can be enumerated."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from tests.helpers import END, START
from transformer.data.rows import lay_out
from transformer.interface import Prompt
from transformer.search import loop


class Chain:
    """A second-order Markov chain for each row: `table[row, last but one, last, next]`.

    The last token but one is its state, so a search that reorders beams wrongly goes astray.
    """

    def __init__(self, table):
        self.table = table

    def start(self, prompt, beams):
        return jnp.asarray(self.table), jnp.full((len(self.table), beams), START)

    def grow(self, state, steps):
        return state

    def step(self, context, state, tokens):
        return context[jnp.arange(len(context))[:, None], state, tokens], tokens

    def reorder(self, state, parents):
        return jnp.take_along_axis(state, parents, axis=1)


def random_chains(rows, vocab, seed=0, end_bias=0.0):
    logits = np.random.default_rng(seed).normal(0, 1.5, (rows, vocab, vocab, vocab))
    logits[..., END] += end_bias
    return (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(np.float32)


def log_prob(table, tokens):
    path = [START, START, *tokens]
    return sum(float(table[a, b, c]) for a, b, c in zip(path, path[1:], path[2:], strict=False))


def all_outputs(vocab, limit):
    return [
        list(tokens)
        for length in range(1, limit + 1)
        for tokens in itertools.product(range(vocab), repeat=length)
        if END not in tokens[:-1] and (tokens[-1] == END or length == limit)
    ]


def task(limits, lines=None):
    prompt = Prompt(None, lay_out([[[START]]] * len(limits), 1))
    return loop.Task(prompt, np.array(limits), np.arange(len(limits)) if lines is None else lines)


def run(strategy, tables, limits, lines=None):
    """For each row, its (tokens, score) pairs."""
    search = jax.jit(lambda task: loop.search(Chain(tables), strategy, task, max(limits)))
    tokens, scores = jax.device_get(search(task(limits, lines)))
    return [
        [(t[t >= 0].tolist(), float(s)) for t, s in zip(*row, strict=True) if s > -np.inf]
        for row in zip(tokens, scores, strict=True)
    ]
