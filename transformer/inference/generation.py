"""Token ids in, token ids out: runs a search on a model, on all devices and cores."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from transformer import kernels, models
from transformer.config import DecodeConfig, ModelConfig, seams, user_code
from transformer.data.buckets import fitting_rows, power_of_two
from transformer.inference import precision, preparing
from transformer.inference.ensemble import Ensemble
from transformer.inference.pool import Pool, Request, Shape, task_for
from transformer.inference.shortlist import Shortlist, Shortlisted
from transformer.interface import Stepper, Tree
from transformer.kernels.prepared import Matrix
from transformer.runtime import devices, process
from transformer.search import constrained, loop, strategies
from transformer.search.exhaustive import Best, ExhaustiveSearch

_SHORT = 128  # Lines of up to so many tokens share a pool. Longer ones go with their like.
_ROOM = 64  # The least room for a source, and for an output,
_BRIEF = 16  # unless no limit is above this.
# Options that no compiled program sees, so that a change of them compiles nothing.
_ON_THE_HOST = (
    *("max_length", "length_ratio", "length_margin", "batch_size", "shortlist", "long_lines"),
    *("keep_special_tokens", "sentences", "source_language", "target_language", "tag"),
    *("mbr_over", "mbr_samples", "chat", "system_prompt"),
)
# Options that are arguments of the compiled programs, each with the value that stands in for it.
_ARGUMENTS = {"seed": 0, "temperature": 1.0, "length_penalty": 1.0, "top_p": 0.5}


# One model, or an ensemble's members, whose params are then a tuple too.
Models = ModelConfig | tuple[ModelConfig, ...]


class Constraints(NamedTuple):
    terms: Sequence[Sequence[constrained.Term]]  # For each request.
    letters: constrained.Letters


class _Weights(NamedTuple):
    params: Tree
    shortlist: Shortlist | None
    options: dict[str, Any]  # Of _ARGUMENTS.
    letters: constrained.Letters | None = None
    matrices: Sequence[Matrix] = ()  # Prepared from the first two.


class Output(NamedTuple):
    tokens: list[int]
    score: float
    exact: bool | None = None  # Of exhaustive search: whether it proved that none is better.


def generate(
    model: Models,
    params: Tree,
    config: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    on_done: Callable[[int], object] = lambda lines: None,
    shortlist: Shortlist | None = None,
    constraints: Constraints | None = None,
    preparer: preparing.Preparer | None = None,
) -> list[list[Output]]:
    """Each request's `n_best` outputs; fewer only if the limit and the rules allow no more."""
    members = tuple(precision.model_for(member, config.dtype) for member in _members(model))
    model = members if isinstance(model, tuple) else members[0]
    config_seen = config.replace({name: getattr(DecodeConfig, name) for name in _ON_THE_HOST})
    if config.search == "exhaustive":
        weights = _Weights(params, shortlist, {})
        return _exhaustively(model, weights, config, config_seen, end_token, requests, on_done)
    # A top_p of 1 stays a constant, which saves sorting the vocabulary.
    stand_ins = {k: v for k, v in _ARGUMENTS.items() if k != "top_p" or config.top_p < 1}
    if "decode.search" in seams.extensions(config):  # It may branch on any of them.
        stand_ins = {}
    options = {name: type(value)(getattr(config, name)) for name, value in stand_ins.items()}
    letters = constraints.letters if constraints else None
    matrices = (preparer or preparing.Preparer()).matrices(
        members, config.dtype, (params, shortlist), len(requests) * config.hypotheses
    )
    weights = _Weights(params, shortlist, *devices.replicate((options, letters)))
    weights = weights._replace(matrices=matrices)
    version = user_code.version(_pool, *members, config)
    pool = _pool(model, config_seen.replace(stand_ins), end_token, version)
    abandoned, use_kernels = threading.Event(), kernels.enabled()
    outputs: list[list[Output]] = [[] for _ in requests]

    width = max(member.width for member in members)
    most = config.batch_size or devices.decoding_rows(width * config.hypotheses)
    amend = _with_terms(constraints.terms) if constraints else lambda task, keys: task

    def work(indices: list[int], shape: Shape) -> None:
        with kernels.switch(use_kernels):  # A new thread does not inherit it.
            for done in pool.search(weights, {i: requests[i] for i in indices}, shape, amend):
                if abandoned.is_set():
                    return
                for index, hypotheses in done:
                    found = outputs_of(hypotheses)
                    if config.search != "sample" and not constraints:
                        found.sort(key=lambda output: -output.score)
                    outputs[index] = found[: config.n_best]
                on_done(len(done))

    workers = ThreadPoolExecutor(devices.concurrent_batches())
    try:
        for job in [workers.submit(work, *share) for share in _shares(requests, most)]:
            job.result()
    finally:  # After Ctrl-C or an error, the others stop at their next pause.
        abandoned.set()
        workers.shutdown(cancel_futures=True)
    process.release_freed_memory()
    return outputs


def _members(model: Models) -> tuple[ModelConfig, ...]:
    return model if isinstance(model, tuple) else (model,)


def _with_terms(terms: Sequence[Sequence[constrained.Term]]) -> Callable[..., Any]:
    count = power_of_two(max([4, *map(len, terms)]))
    length = power_of_two(max([8, *(len(one) for own in terms for term in own for one in term)]))
    table = constrained.lay_out([*terms, []], count, length)  # The last is for an empty row.
    return lambda task, keys: constrained.Task(task.prompt, task.limits, task.lines, table[keys])


def _shares(requests: Sequence[Request], most: int) -> list[tuple[list[int], Shape]]:
    """Deals the requests out to pools, longest first, so that the last to finish are short."""
    longest = [max(request.lengths) for request in requests]
    order = sorted(range(len(requests)), key=longest.__getitem__, reverse=True)
    shares = []
    for _, group in itertools.groupby(order, lambda i: power_of_two(max(longest[i], _SHORT))):
        indices = list(group)
        pools = min(devices.concurrent_batches(), -(-len(indices) // devices.count()))
        shape = _shape([requests[i] for i in indices], most, pools * devices.count())
        shares += [(indices[first::pools], shape) for first in range(pools)]
    return shares


def _shape(requests: list[Request], most: int, sharers: int) -> Shape:
    """Roomy, so that most inputs fit the same one: padded keys cost little, compiling much."""
    sides = np.max([request.lengths for request in requests], axis=0).tolist()
    lengths = tuple(1 if n == 1 else power_of_two(max(n, _ROOM)) for n in sides)
    is_brief = max(request.limit for request in requests) <= _BRIEF
    steps = _BRIEF if is_brief else min(max(lengths[0], _ROOM), _SHORT)
    lines = -(-len(requests) // sharers)
    rows = fitting_rows(most, max(lengths), lines)
    # An empty row costs an accelerator little, and a further round of steps much.
    room = min(fitting_rows(most, max(lengths), max(most, 32)), power_of_two(lines))
    return Shape(min(rows, max(room, 16)) if devices.on_cpu() else room, lengths, steps)


def outputs_of(hypotheses: loop.Hypotheses) -> list[Output]:
    """Those of one row."""
    return [
        Output(ids[ids != loop.NO_TOKEN].tolist(), float(score))
        for ids, score in zip(*hypotheses, strict=True)
        if score > -np.inf
    ]


def _bind(model: Models, weights: _Weights) -> Stepper:
    params, shortlist = weights.params, weights.shortlist
    if isinstance(model, tuple):
        own = (weights._replace(params=one) for one in params)
        return Ensemble([_bind(*pair) for pair in zip(model, own, strict=True)])
    bound = models.build(model).bind({"params": params})
    return Shortlisted(bound, shortlist) if shortlist else bound


@functools.lru_cache(maxsize=16)
def _pool(model: Models, config: DecodeConfig, end_token: int, version: Hashable) -> Pool:
    """With the `version` of its code in the key, a redefined formula is compiled anew."""

    def strategy(weights: _Weights) -> Any:
        traced = config.traced(weights.options)
        if weights.letters:
            return constrained.ConstrainedSearch(traced, end_token, weights.letters)
        return strategies.build(traced, end_token)

    def tracing(weights: _Weights) -> Any:
        return preparing.applied(_members(model), config.dtype, weights[:2], weights.matrices)

    return Pool(functools.partial(_bind, model), strategy, tracing, (model, config, end_token))


def _exhaustively(
    model: Models,
    weights: _Weights,
    config: DecodeConfig,
    config_seen: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    on_done: Callable[[int], object],
) -> list[list[Output]]:
    beam = config.replace(search="beam", beam_size=max(config.beam_size, 2))
    version = user_code.version(_exhaustive_search, *_members(model))
    search = _exhaustive_search(model, config_seen, end_token, version)
    outputs = []
    starts = generate(model, weights[0], beam, end_token, requests, shortlist=weights[1])
    for request, found in zip(requests, starts, strict=True):
        tokens, score, _ = found[0] if found else Output([], -np.inf)
        with precision.exact(_members(model)):
            best = search(weights, task_for([request]), Best(tokens, score, exact=False))
        outputs.append([Output(*best)] if best.tokens else [])
        on_done(1)
    return outputs


@functools.lru_cache(maxsize=4)
def _exhaustive_search(
    model: Models, config: DecodeConfig, end_token: int, version: Hashable
) -> ExhaustiveSearch:
    return ExhaustiveSearch(functools.partial(_bind, model), config, end_token)
