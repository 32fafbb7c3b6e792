"""Word alignments, from the decoder's attention to the encoder in one more pass over an output.

Positions in a text are counted in characters other than spaces, since these stay the same when a
line is split into sentences and their translations are joined.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from transformer.config import ModelConfig
from transformer.data import features
from transformer.errors import InputError
from transformer.inference import passes, probing
from transformer.interface import Batch, Tree
from transformer.tokenizer import Tokenizer
from transformer.translation.job import Job
from transformer.translation.requests import Requester
from transformer.translation.results import Hypothesis, Line, Part


class Links(NamedTuple):
    """Those of one part of a line."""

    starts: np.ndarray  # [links, 2]: where a source word and a target word begin.
    sizes: tuple[int, int]  # Of the part and of its translation.


def check(model: ModelConfig) -> None:
    if not model.has_encoder or model.lstm_attention == "none":
        raise InputError("alignments need a model that attends to an encoder, and this does not.")


def align(lines: list[Line], job: Job) -> list[Line]:
    """The stage that gives each hypothesis of a line its `alignments`."""
    if not job.alignments:
        return lines
    cases = [
        (part, part.hypotheses[rank])
        for line in lines
        for rank in range(len(line.hypotheses))
        for part in line.parts
    ]
    pairs = [passes.Pair(*part.request[:2], one.tokens) for part, one in cases]
    weights = passes.run(_attention, *job.members[0], pairs, job.config.batch_size)
    links = (_links(job.requester, *case, own) for case, own in zip(cases, weights, strict=True))

    def aligned(line: Line) -> Line:
        def pairs_of(one: Hypothesis) -> str:
            return spelled(line.text, one.text, [next(links) for _ in line.parts])

        return line.noting("alignments", pairs_of if line.parts else lambda _: "")

    return list(map(aligned, lines))


def _links(requester: Requester, part: Part, one: Hypothesis, weights: np.ndarray) -> Links:
    """Each word of a part's hypothesis, and its weightiest source word."""
    source, prompt, *_ = part.request
    sources = _source_words(requester, part.text, len(source or ()))
    targets = _target_words(requester.tokenizer, (prompt + one.tokens)[1:], one.text)
    by_word = targets @ weights[: targets.shape[1], : sources.shape[1]] @ sources.T
    words = np.flatnonzero(by_word.any(axis=1))
    best = strongest(by_word[words]) if len(words) else words
    starts = np.stack([_starts(part.text)[best], _starts(one.text)[words]], axis=1)
    return Links(starts, (_size(part.text), _size(one.text)))


def spelled(line: str, output: str, parts: Sequence[Links]) -> str:
    """Such as "0-0 2-1", in which words are what spaces separate, counted from 0."""
    before = np.cumsum([(0, 0), *(part.sizes for part in parts)], axis=0)
    starts = np.concatenate([part.starts + n for part, n in zip(parts, before, strict=False)])
    source, target = (
        np.searchsorted(_starts(text), own, side="right") - 1
        for text, own in zip((line, output), starts.T, strict=True)
    )
    return " ".join(f"{i}-{j}" for i, j in sorted(set(zip(source, target, strict=True))))


def strongest(weights: np.ndarray) -> np.ndarray:
    """For each target word of [target words, source words], its source word.

    Some source words draw attention from everywhere, so each one's weights count as shares.
    """
    shares = weights / weights.sum(axis=1, keepdims=True)
    return np.argmax(shares / (shares.sum(axis=0) + 1e-9), axis=1)


def _attention(model: ModelConfig, params: Tree, batch: Batch) -> jax.Array:
    found = probing.captured(model, params, batch)
    names = probing.in_order([name for name in found if name.endswith("cross_attention.weights")])
    if not names:
        raise InputError("alignments need a model whose cross_attention sows its weights.")
    # Early layers look at the token that they read, not at the next (Chen et al., 2020).
    return jnp.stack([found[name] for name in names[len(names) // 2 :]]).mean((0, 2))


def _size(text: str) -> int:
    return sum(map(len, text.split()))


def _starts(text: str) -> np.ndarray:
    return np.cumsum([0, *map(len, text.split())])[:-1]


def _source_words(requester: Requester, text: str, length: int) -> np.ndarray:
    """[words, tokens]: which tokens spell each word. A prefix and special tokens spell none."""
    text = requester.tokenizer.with_known_spaces(text.strip())
    edges = features.word_edges(requester.tokenizer, requester.prefix, text, length)
    token = np.arange(length)
    return ((edges[:-1, None] <= token) & (token < edges[1:, None])).astype(np.float32)


def _target_words(tokenizer: Tokenizer, ids: list[int], text: str) -> np.ndarray:
    """[words, tokens]. A token belongs to the word that the text is in once it is written."""
    words = np.zeros((len(text.split()) + 1, len(ids)), np.float32)
    # The text may show special tokens.
    decode = tokenizer.decode if tokenizer.decode(ids) == text else tokenizer.decode_all
    frame = {tokenizer.special.end, *tokenizer.opening}
    for i in (i for i, token in enumerate(ids) if token not in frame):
        so_far = decode([token for token in ids[: i + 1] if token not in frame])
        words[min(len((so_far + "x").split()), len(words)) - 1, i] = 1
    return words[:-1]
