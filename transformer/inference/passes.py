"""Teacher-forced forward passes over given pairs, batched on all devices, as for scoring."""

import collections
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from transformer import kernels, losses, models
from transformer.config import ModelConfig
from transformer.data.batching.buckets import Bucket, buckets, coarse_length, power_of_two
from transformer.data.rows import lay_out
from transformer.edits import source, version
from transformer.inference import precision
from transformer.interface import Batch, Tree
from transformer.kernels import prepared
from transformer.runtime import devices, programs

# The most rows and tokens of a coarse batch on one device. An accelerator has a small batch for the
# few pairs of a server's request, and a full one. A CPU pays for every row, so its batch is tiny.
_CPU_BATCHES, _ACCELERATOR_BATCHES = [(2, 256)], [(16, 2048), (256, 8192)]
_MOST_LOGITS = 2**26  # An accelerator computes this many logits at once.
_BATCHES_AHEAD = 2  # This many batches are queued on the device while an earlier one is fetched.


class TokenPair(NamedTuple):
    """A source and a target to score. A language model has no source."""

    source: list[int] | None
    prompt: list[int]  # The decoder reads these tokens, at least one, without scoring them.
    target: list[int]

    @property
    def lengths(self) -> list[int]:
        """The lengths of the encoder's input, if there is one, and of the decoder's input."""
        decoder_length = len(self.prompt) + len(self.target) - 1
        return [decoder_length] if self.source is None else [len(self.source), decoder_length]


def log_probs(
    model: ModelConfig, params: Tree, pairs: Sequence[TokenPair], batch_size: int | None
) -> list[list[float]]:
    """Returns log p(target[i] | source, prompt, target[:i]) for each token of each pair."""
    model.require_causal("scoring a text token by token")
    rows = zip(run(_log_probs, model, params, pairs, batch_size), pairs, strict=True)
    return [row[len(pair.prompt) - 1 :][: len(pair.target)].tolist() for row, pair in rows]


def encoder_states(
    model: ModelConfig, params: Tree, sources: Sequence[list[int]], batch_size: int | None
) -> list[Tree]:
    """Returns the encoder's output, [length, width], for each source."""
    rows = run(_states, model, params, [TokenPair(ids, [0], [0]) for ids in sources], batch_size)
    return [row[: len(ids)] for row, ids in zip(rows, sources, strict=True)]


def run(
    function: Callable[..., Tree],
    model: ModelConfig,
    params: Tree,
    pairs: Sequence[TokenPair],
    batch_size: int | None,
    *constants: Hashable,
    coarse: bool = False,
) -> list[Tree]:
    """Calls `function(model, params, batch, *constants)` on batches, and returns each pair's row.

    The rows keep their padding. With `coarse`, both sides are padded to one of `coarse_lengths`
    and batches have one of `coarse_sizes`, so that all programs can be compiled beforehand.
    """
    decoders = devices.decoders()
    lengths = [pair.lengths for pair in pairs]
    if coarse:
        batches = _coarse_buckets(lengths, model)
    else:
        batches = buckets(lengths, batch_size or 32, len(decoders))
    kernels.install(training=False)
    compiled = _compiled(function, model, constants, version.of((*source.MODEL, "losses"), model))
    results: list[Tree] = [None] * len(pairs)
    running = collections.deque[tuple[list[int], Tree]]()

    def fetch_oldest() -> None:
        indices, outputs = running.popleft()
        arrays, structure = jax.tree.flatten(devices.unshard(outputs))
        for index, row in zip(indices, zip(*arrays, strict=True), strict=False):
            results[index] = jax.tree.unflatten(structure, row)

    for indices, rows, shape in batches:
        batch = batch_of([pairs[i] for i in indices], rows, shape)
        running.append((indices, compiled(params, devices.shard(batch, on=decoders))))
        if len(running) > _BATCHES_AHEAD:
            fetch_oldest()
    while running:
        fetch_oldest()
    return results


def _coarse_buckets(lengths: Sequence[Sequence[int]], model: ModelConfig) -> list[Bucket]:
    """Groups pairs by their coarse length. A group gets full batches if it fills half of one."""
    padded = {longest: _coarse(longest, model) for longest in set(map(max, lengths))}
    groups = collections.defaultdict(list)
    for index, sides in enumerate(lengths):
        groups[padded[max(sides)]].append(index)
    batches = []
    for length, indices in groups.items():
        sizes, shape = coarse_sizes(length), (length,) * len(lengths[0])
        rows = sizes[-1] if 2 * len(indices) >= sizes[-1] else sizes[0]
        batches += [
            Bucket(indices[start : start + rows], rows, shape)
            for start in range(0, len(indices), rows)
        ]
    return batches


def coarse_sizes(length: int) -> list[int]:
    """Returns the rising batch sizes, over all devices, that `run` uses with `coarse`."""
    limits = _CPU_BATCHES if devices.on_cpu() else _ACCELERATOR_BATCHES
    sizes = {max(min(rows, tokens // length), 1) for rows, tokens in limits}
    return [size * len(devices.decoders()) for size in sorted(sizes)]


def coarse_lengths(model: ModelConfig, longest: int) -> list[int]:
    """Returns the padded lengths that `run` uses with `coarse`, for up to `longest` tokens."""
    return sorted({_coarse(n, model) for n in range(1, min(longest, model.max_length) + 1)})


def _coarse(length: int, model: ModelConfig) -> int:
    return min(coarse_length(length), power_of_two(max(length, model.max_length)))


def batch_of(pairs: Sequence[TokenPair], rows: int, lengths: Sequence[int]) -> Batch:
    """Returns the pairs as a batch with one pair in a row, padded to `rows` and `lengths`."""

    def side(sentences: list[list[int]], length: int) -> Tree:
        return lay_out([[sentence] for sentence in sentences] + [[]] * (rows - len(pairs)), length)

    texts = [pair.prompt + pair.target for pair in pairs]
    return Batch(
        side([pair.source or [] for pair in pairs], lengths[0]) if len(lengths) > 1 else None,
        side([text[:-1] for text in texts], lengths[-1]),
        side([text[1:] for text in texts], lengths[-1]).ids,
    )


@functools.lru_cache(maxsize=64)
def _compiled(function: Any, model: ModelConfig, constants: tuple, code_version: str) -> Any:
    """Compiles `function`. `code_version` keys the cache, so that edited code is traced anew."""

    def on_device(params: Tree, batch: Batch) -> Tree:
        with precision.exact([model]), prepared.using(params) as unwrapped:
            return function(model, unwrapped, batch, *constants)

    def key() -> object:
        return function.__module__, function.__name__, model, constants, kernels.enabled()

    mapped = devices.parallel(on_device, split=(False, True), on=devices.decoders())
    return programs.Program(mapped, key, ())


def _log_probs(model: ModelConfig, params: Tree, batch: Batch) -> jax.Array:
    features, projection = models.build(model).bind(models.variables(params)).features(batch)
    return map_rows(
        lambda row, labels: losses.label_log_probs(projection.logits(row), labels),
        features,
        batch.labels,
        model,
    )


def map_rows(
    function: Callable[[jax.Array, jax.Array], Tree],
    features: jax.Array,
    labels: jax.Array,
    model: ModelConfig,
) -> Tree:
    """Applies `function`, which treats each position alone, to the features and labels of rows.

    The logits of a whole batch can take gigabytes. So a CPU takes one row at a time, and an
    accelerator takes as many, end to end, as it has memory for.
    """
    rows, length = labels.shape
    fitting = max(_MOST_LOGITS // (length * model.vocab_size), 1)
    together = 1 if devices.on_cpu() else math.gcd(rows, power_of_two(fitting + 1) // 2)
    groups = [x.reshape(-1, together * length, *x.shape[2:]) for x in (features, labels)]
    outputs = jax.lax.map(lambda group: function(*group), groups)
    return jax.tree.map(lambda x: x.reshape(rows, length, *x.shape[2:]), outputs)


def _states(model: ModelConfig, params: Tree, batch: Batch) -> jax.Array:
    assert batch.source is not None
    return models.encode(model, params, batch.source)
