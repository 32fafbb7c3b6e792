"""The log-probability that a model gives to each token of a given target, on all devices."""

import functools
from collections.abc import Hashable, Iterator, Sequence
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


def log_probs(
    model: ModelConfig, params: Tree, pairs: Sequence[Pair], batch_size: int
) -> list[list[float]]:
    """log p(target[i] | source, prompt, target[:i]) for each pair."""
    score = _compiled(model, user_code.version(_compiled, model))
    results: list[list[float]] = [[] for _ in pairs]
    for indices, batch in batches(pairs, batch_size):
        for row, i in zip(devices.unshard(score(params, batch)), indices, strict=False):
            results[i] = row[len(pairs[i].prompt) - 1 :][: len(pairs[i].target)].tolist()
    return results


def batches(pairs: Sequence[Pair], batch_size: int) -> Iterator[tuple[list[int], Batch]]:
    """Pairs of like lengths with their indices, divided among the devices for teacher forcing."""
    texts = [pair.prompt + pair.target for pair in pairs]
    lengths = [
        [len(side) for side in (pair.source, text[1:]) if side is not None]
        for pair, text in zip(pairs, texts, strict=True)
    ]
    for indices, rows, shape in buckets(lengths, batch_size, devices.count()):
        padding: list[list[list[int]]] = [[]] * (rows - len(indices))
        sources = [[pairs[i].source or []] for i in indices] + padding
        batch = Batch(
            lay_out(sources, shape[0]) if len(shape) > 1 else None,
            lay_out([[texts[i][:-1]] for i in indices] + padding, shape[-1]),
            lay_out([[texts[i][1:]] for i in indices] + padding, shape[-1]).ids,
        )
        yield indices, devices.shard(batch)


@functools.lru_cache(maxsize=4)
def _compiled(model: ModelConfig, version: Hashable) -> Any:
    @precision.exact([model])
    def score(params: Tree, batch: Batch) -> jax.Array:
        features, projection = models.build(model).bind({"params": params}).features(batch)
        # A row at a time, because the logits of a whole batch can take gigabytes.
        return jax.lax.map(
            lambda row: losses.label_log_probs(projection.logits(row[0]), row[1]),
            (features, batch.labels),
        )

    return devices.parallel(score, split=(False, True))
