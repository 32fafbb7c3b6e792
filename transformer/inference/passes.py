"""One teacher-forced pass over given pairs, on all devices: their scores, or what lies within."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from transformer import losses, models
from transformer.config import ModelConfig, user_code
from transformer.data.buckets import buckets
from transformer.data.rows import lay_out
from transformer.inference import precision
from transformer.interface import Batch, Tree
from transformer.runtime import devices


class Pair(NamedTuple):
    source: list[int] | None
    prompt: list[int]  # Read by the decoder, but not scored. At least one token.
    target: list[int]

    @property
    def lengths(self) -> list[int]:
        """Of what the encoder, if there is one, and the decoder read."""
        read = len(self.prompt) + len(self.target) - 1
        return [read] if self.source is None else [len(self.source), read]


def log_probs(
    model: ModelConfig, params: Tree, pairs: Sequence[Pair], batch_size: int | None
) -> list[list[float]]:
    """log p(target[i] | source, prompt, target[:i]) for each pair."""
    rows = zip(run(_log_probs, model, params, pairs, batch_size), pairs, strict=True)
    return [row[len(pair.prompt) - 1 :][: len(pair.target)].tolist() for row, pair in rows]


def encoder_states(
    model: ModelConfig, params: Tree, sources: Sequence[list[int]], batch_size: int | None
) -> list[Tree]:
    """[length, width] for each source."""
    rows = run(_states, model, params, [Pair(ids, [0], [0]) for ids in sources], batch_size)
    return [row[: len(ids)] for row, ids in zip(rows, sources, strict=True)]


def run(
    function: Callable[..., Tree],
    model: ModelConfig,
    params: Tree,
    pairs: Sequence[Pair],
    batch_size: int | None,
    *constants: Hashable,
    least: int = 0,
) -> list[Tree]:
    """Each pair's padded row of what `function(model, params, batch, *constants)` returns.

    With a `least` length, batches are full and both sides equally long, so that few are compiled.
    """
    lengths = [[max(least, *x.lengths)] * len(x.lengths) if least else x.lengths for x in pairs]
    compiled = _compiled(function, model, constants, user_code.version(function, model))
    results: list[Tree] = [None] * len(pairs)
    for indices, rows, shape in buckets(lengths, batch_size or 32, devices.count(), bool(least)):
        batch = batch_of([pairs[i] for i in indices], rows, shape)
        found = devices.unshard(compiled(params, devices.shard(batch)))
        for row, index in enumerate(indices):
            results[index] = jax.tree.map(lambda x, row=row: x[row], found)
    return results


def batch_of(pairs: Sequence[Pair], rows: int, lengths: Sequence[int]) -> Batch:
    def side(sentences: list[list[int]], length: int) -> Tree:
        return lay_out([[one] for one in sentences] + [[]] * (rows - len(pairs)), length)

    texts = [pair.prompt + pair.target for pair in pairs]
    return Batch(
        side([pair.source or [] for pair in pairs], lengths[0]) if len(lengths) > 1 else None,
        side([text[:-1] for text in texts], lengths[-1]),
        side([text[1:] for text in texts], lengths[-1]).ids,
    )


@functools.lru_cache(maxsize=8)
def _compiled(function: Any, model: ModelConfig, constants: tuple, version: Hashable) -> Any:
    @precision.exact([model])
    def on_device(params: Tree, batch: Batch) -> Tree:
        return function(model, params, batch, *constants)

    return devices.parallel(on_device, split=(False, True))


def _log_probs(model: ModelConfig, params: Tree, batch: Batch) -> jax.Array:
    features, projection = models.build(model).bind({"params": params}).features(batch)
    # A row at a time, because the logits of a whole batch can take gigabytes.
    return jax.lax.map(
        lambda row: losses.label_log_probs(projection.logits(row[0]), row[1]),
        (features, batch.labels),
    )


def _states(model: ModelConfig, params: Tree, batch: Batch) -> jax.Array:
    assert batch.source is not None
    return models.encode(model, params, batch.source)
