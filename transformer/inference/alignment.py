"""Word alignments, from the decoder's attention to the encoder in one more pass over an output.

Positions in a text are counted in characters other than spaces, since these stay the same when a
line is split into sentences and their translations are joined.
"""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from transformer import models
from transformer.config import ModelConfig, user_code
from transformer.errors import InputError
from transformer.inference import scoring
from transformer.inference.requests import Part, Requester
from transformer.inference.results import Hypothesis
from transformer.interface import Batch, Tree
from transformer.runtime import devices
from transformer.tokenizer import Tokenizer


class Links(NamedTuple):
    """Those of one part of a line."""

    starts: np.ndarray  # [links, 2]: where a source word and a target word begin.
    sizes: tuple[int, int]  # Of the part and of its translation.


def check(model: ModelConfig) -> None:
    if not model.has_encoder or model.lstm_attention == "none":
        raise InputError("alignments need a model that attends to an encoder, and this does not.")


def link(
    model: ModelConfig,
    params: Tree,
    requester: Requester,
    parts: Sequence[Part],
    found: Sequence[Sequence[Hypothesis]],
) -> list[list[Links]]:
    """For each hypothesis of each part: each word of it, and its weightiest source word."""
    cases = [(part, one) for part, own in zip(parts, found, strict=True) for one in own]
    pairs = [scoring.Pair(*part.request[:2], one.tokens) for part, one in cases]
    attend, links = _compiled(model, user_code.version(_compiled, model)), {}
    for indices, batch in scoring.batches(pairs, requester.config.batch_size or 32):
        for i, weights in zip(indices, devices.unshard(attend(params, batch)), strict=False):
            (part, one), (source, prompt, target) = cases[i], pairs[i]
            sources = _source_words(requester, part.text, len(source or ()))
            targets = _target_words(requester.tokenizer, (prompt + target)[1:], one.text)
            by_word = targets @ weights[: targets.shape[1], : sources.shape[1]] @ sources.T
            words = np.flatnonzero(by_word.any(axis=1))
            best = strongest(by_word[words]) if len(words) else words
            starts = np.stack([_starts(part.text)[best], _starts(one.text)[words]], axis=1)
            links[i] = Links(starts, (_size(part.text), _size(one.text)))
    in_order = (links[i] for i in range(len(cases)))
    return [[next(in_order) for _ in own] for own in found]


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


@functools.lru_cache(maxsize=4)
def _compiled(model: ModelConfig, version: Hashable) -> Any:
    def attend(params: Tree, batch: Batch) -> jax.Array:
        _, sown = models.build(model).apply({"params": params}, batch, mutable="intermediates")
        weights = flatten_dict(sown.get("intermediates", {}), sep=".")
        paths = sorted((p for p in weights if "cross_attention" in p), key=lambda p: (len(p), p))
        if not paths:
            raise InputError("alignments need a model whose cross_attention sows its weights.")
        # Early layers look at the token that they read, not at the next (Chen et al., 2020).
        return jnp.stack([weights[path][0] for path in paths[len(paths) // 2 :]]).mean((0, 2))

    return devices.parallel(attend, split=(False, True))


def _size(text: str) -> int:
    return sum(map(len, text.split()))


def _starts(text: str) -> np.ndarray:
    return np.cumsum([0, *map(len, text.split())])[:-1]


def _source_words(requester: Requester, text: str, length: int) -> np.ndarray:
    """[words, tokens]: which tokens spell each word. A prefix and special tokens spell none."""
    tokenizer = requester.tokenizer
    text = tokenizer.with_known_spaces(text.strip())
    opening, closing = map(len, tokenizer.source_frame)
    ends = [found.end() for found in re.finditer(r"\S+", text)]
    heads = [requester.prefix.rstrip(), *(requester.prefix + text[:end] for end in ends)]
    edges = np.minimum([opening + len(tokenizer.encode(head)) for head in heads], length - closing)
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
