"""Token ids in, token ids out: runs a search on a model, in batches, on all devices."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from transformer import devices, models
from transformer.config import DecodeConfig, ModelConfig
from transformer.data.buckets import Bucket, buckets
from transformer.data.rows import lay_out
from transformer.interface import Prompt, Tree
from transformer.search import loop
from transformer.search.beam import BeamSearch
from transformer.search.exhaustive import Best, ExhaustiveSearch
from transformer.search.greedy import GreedySearch, Sampling

_FIRST_STAGE = 32  # Steps that the cache has room for at first. It then doubles as needed.


class Request(NamedTuple):
    source: list[int] | None
    prompt: list[int]  # What the decoder has read before it generates.
    limit: int  # Most tokens to generate.
    line: int


class Output(NamedTuple):
    tokens: list[int]
    score: float
    exact: bool | None = None  # Of exhaustive search: whether it proved that none is better.


def generate(
    model: ModelConfig,
    params: Tree,
    config: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    on_batch: Callable[[int], object] = lambda size: None,
) -> list[list[Output]]:
    """Each request's `n_best` outputs; fewer only if the limit and the rules allow no more."""
    if config.search == "exhaustive":
        return _exhaustively(model, params, config, end_token, requests, on_batch)
    begin, run = _compiled(model, config, end_token)

    def search(bucket: Bucket) -> loop.Hypotheses:
        task = devices.shard(task_for([requests[i] for i in bucket.indices], bucket))
        context, decoding = begin(params, task)
        steps = _FIRST_STAGE
        while not np.asarray(decoding.progress.done).all():
            decoding = run(params, task, context, decoding, steps)
            steps *= 2
        return devices.unshard(decoding.progress.finished)

    outputs: list[list[Output]] = [[] for _ in requests]
    batches = buckets(_lengths(requests), config.batch_size, devices.count())
    workers = ThreadPoolExecutor(devices.concurrent_batches())
    try:
        for bucket, finished in zip(batches, workers.map(search, batches), strict=True):
            for row, index in enumerate(bucket.indices):
                outputs[index] = outputs_of(finished, row)[: config.n_best]
            on_batch(len(bucket.indices))
    finally:
        workers.shutdown(cancel_futures=True)
    return outputs


def outputs_of(hypotheses: loop.Hypotheses, row: int) -> list[Output]:
    return [
        Output(ids[ids != loop.NO_TOKEN].tolist(), float(score))
        for ids, score in zip(hypotheses.tokens[row], hypotheses.scores[row], strict=True)
        if score > -np.inf
    ]


def strategy_for(config: DecodeConfig, end_token: int) -> loop.Strategy:
    if config.search == "sample":
        return Sampling(config, end_token)
    if config.search == "greedy" or config.beam_size == 1:
        return GreedySearch(config, end_token)
    return BeamSearch(config, end_token)


@functools.lru_cache(maxsize=16)
def _compiled(model: ModelConfig, config: DecodeConfig, end_token: int) -> tuple[Any, Any]:
    module, strategy = models.build(model), strategy_for(config, end_token)

    def begin(params: Tree, task: loop.Task) -> tuple[Tree, loop.Decoding]:
        return loop.begin(module.bind({"params": params}), strategy, task)

    def run(
        params: Tree, task: loop.Task, context: Tree, decoding: loop.Decoding, steps: int
    ) -> loop.Decoding:
        return loop.run(module.bind({"params": params}), strategy, task, context, decoding, steps)

    return (
        devices.parallel(begin, split=(False, True)),
        devices.parallel(run, split=(False, True, True, True, False), static=(4,)),
    )


def _exhaustively(
    model: ModelConfig,
    params: Tree,
    config: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    on_batch: Callable[[int], object],
) -> list[list[Output]]:
    beam = config.replace(search="beam", beam_size=max(config.beam_size, 2))
    search, outputs = _exhaustive_search(model, config, end_token), []
    for request, found in zip(
        requests, generate(model, params, beam, end_token, requests), strict=True
    ):
        tokens, score, _ = found[0] if found else Output([], -np.inf)
        best = search(params, task_for([request]), Best(tokens, score, exact=False))
        outputs.append([Output(*best)] if best.tokens else [])
        on_batch(1)
    return outputs


@functools.lru_cache(maxsize=4)
def _exhaustive_search(
    model: ModelConfig, config: DecodeConfig, end_token: int
) -> ExhaustiveSearch:
    module = models.build(model)
    return ExhaustiveSearch(lambda params: module.bind({"params": params}), config, end_token)


def _lengths(requests: Sequence[Request]) -> list[list[int]]:
    return [[len(side) for side in (r.source, r.prompt) if side is not None] for r in requests]


def task_for(requests: list[Request], bucket: Bucket | None = None) -> loop.Task:
    """The requests as arrays, in the shape of `bucket`; a lone request needs none."""
    bucket = bucket or buckets(_lengths(requests), batch_size=1, devices=1)[0]
    requests = requests + [Request([], [], limit=0, line=0)] * (bucket.rows - len(requests))
    source = None
    if requests[0].source is not None:
        source = lay_out([[r.source or []] for r in requests], bucket.lengths[0])
    target = lay_out([[r.prompt] for r in requests], bucket.lengths[-1], pad_left=True)
    return loop.Task(
        Prompt(source, target),
        limits=np.array([r.limit for r in requests], np.int32),
        lines=np.array([r.line for r in requests], np.int32),
    )
