"""The encoder's states of many sources, on all devices."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from transformer import models
from transformer.config import ModelConfig, user_code
from transformer.data.buckets import buckets
from transformer.data.rows import lay_out
from transformer.inference import precision
from transformer.inference.results import Encoding
from transformer.interface import Tokens, Tree
from transformer.runtime import devices


def encode(
    model: ModelConfig, params: Tree, sources: Sequence[list[int]], batch_size: int
) -> Encoding:
    lengths = np.array(list(map(len, sources)), int)
    mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
    states, run = None, _compiled(model, user_code.version(_compiled, model))
    for indices, rows, (length,) in buckets(lengths[:, None].tolist(), batch_size, devices.count()):
        tokens = lay_out([[sources[i]] for i in indices] + [[]] * (rows - len(indices)), length)
        found = devices.unshard(run(params, devices.shard(tokens)))
        if states is None:
            states = np.zeros((*mask.shape, found.shape[-1]), np.float32)
        for i, row in zip(indices, found, strict=False):
            states[i, : lengths[i]] = row[: lengths[i]]
    return Encoding(np.zeros((0, 0, model.width), np.float32) if states is None else states, mask)


@functools.lru_cache(maxsize=4)
def _compiled(model: ModelConfig, version: Hashable) -> Any:
    @precision.exact([model])
    def states(params: Tree, source: Tokens) -> jax.Array:
        return models.encode(model, params, source)

    return devices.parallel(states, split=(False, True))
