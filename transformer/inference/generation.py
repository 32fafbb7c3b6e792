"""Token ids in, token ids out: runs a search on a model, on all devices and cores."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from transformer import kernels, models
from transformer.config import DecodeConfig, Is, ModelConfig, seams, user_code
from transformer.data.buckets import fitting_rows, power_of_two
from transformer.inference import precision, preparing
from transformer.inference.ensemble import Ensemble
from transformer.inference.pool import Pool, Request, Shape, fewer_rows, task_for
from transformer.inference.shortlist import Shortlist, Shortlisted
from transformer.interface import Stepper, Tree
from transformer.kernels.prepared import Matrix
from transformer.runtime import devices, process
from transformer.search import constrained, guiding, loop, strategies
from transformer.search.exhaustive import Best, ExhaustiveSearch

_SHORT = 128  # Lines of up to so many tokens share a pool. Longer ones go with their like.
_ROOM = 64  # The least room for a source, and for an output,
_BRIEF = 16  # unless no limit is above this.
# Options that are arguments of the compiled programs, each with the value that stands in for it.
_ARGUMENTS = {"seed": 0, "temperature": 1.0, "length_penalty": 1.0, "top_p": 0.5}

Models = tuple[ModelConfig, ...]


class Member(NamedTuple):
    """A model, as `precision.model_for` gives it, and its weights. Several are an ensemble."""

    config: ModelConfig
    params: Tree


class Constraints(NamedTuple):
    terms: Sequence[Sequence[constrained.Term]]  # For each request.
    letters: constrained.Letters


class _Weights(NamedTuple):
    params: tuple[Tree, ...]  # Of each member.
    shortlist: Shortlist | None
    options: dict[str, Any] = {}  # Of _ARGUMENTS.
    letters: constrained.Letters | None = None
    matrices: Sequence[Matrix] = ()  # Prepared from the first two.


class Output(NamedTuple):
    tokens: list[int]
    score: float
    exact: bool | None = None  # Of exhaustive search: whether it proved that none is better.


def generate(
    members: Sequence[Member],
    config: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    *,
    on_done: Callable[[int], object] = lambda lines: None,
    shortlist: Shortlist | None = None,
    constraints: Constraints | None = None,
    preparer: preparing.Preparer | None = None,
    earlier: Sequence[Request] = (),
) -> list[list[Output]]:
    """Each request's `n_best` outputs, or for mbr its candidates.

    There are fewer only if the limit and the rules allow no more. Pools take the shapes that
    those of the `earlier` requests have shrunk to, so that a few further ones compile little.
    """
    typed = tuple(member.config for member in members)
    params, search = tuple(x.params for x in members), strategies.choose(config, bool(constraints))
    options = {name: type(x)(getattr(search, name)) for name, x in _stand_ins(search).items()}
    letters = constraints.letters if constraints else None
    rows = len(earlier or requests) * search.hypotheses
    matrices = (preparer or preparing.Preparer()).matrices(
        typed, config.dtype, (params, shortlist), rows
    )
    options, letters = devices.replicate((options, letters))
    weights = _Weights(params, shortlist, options, letters, matrices)
    in_pools = functools.partial(_in_pools, typed, weights, search, end_token, requests, earlier)
    if config.search != "exhaustive":
        return in_pools(constraints, on_done)

    starts = in_pools(None, lambda lines: None)
    version = user_code.version(_exhaustive_search, *typed)
    exhaust, outputs = _exhaustive_search(typed, _compiled_part(config), end_token, version), []
    for request, found in zip(requests, starts, strict=True):
        tokens, score, _ = found[0] if found else Output([], -np.inf)
        with precision.exact(typed):
            best = exhaust(
                _Weights(params, shortlist), task_for([request]), Best(tokens, score, False)
            )
        outputs.append([Output(*best)] if best.tokens else [])
        on_done(1)
    return outputs


def _in_pools(
    typed: Models,
    weights: _Weights,
    config: DecodeConfig,
    end_token: int,
    requests: Sequence[Request],
    earlier: Sequence[Request],
    constraints: Constraints | None,
    on_done: Callable[[int], object],
) -> list[list[Output]]:
    version = user_code.version(_pool, *typed, config)
    pool = _pool(typed, _compiled_part(config).replace(_stand_ins(config)), end_token, version)
    abandoned, use_kernels = threading.Event(), kernels.enabled()
    outputs: list[list[Output]] = [[] for _ in requests]

    width = max(model.width for model in typed)
    most = config.batch_size or devices.decoding_rows(width * config.hypotheses)
    amendments = [_with_guides(requests)] if any(x.guide is not None for x in requests) else []
    amendments += [_with_terms(constraints.terms)] if constraints else []

    def amend(task: Any, keys: np.ndarray) -> Any:
        return functools.reduce(lambda task, amend: amend(task, keys), amendments, task)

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
        for job in [workers.submit(work, *share) for share in _shares(requests, earlier, most)]:
            job.result()
    finally:  # After Ctrl-C or an error, the others stop at their next pause.
        abandoned.set()
        workers.shutdown(cancel_futures=True)
    process.release_freed_memory()
    return outputs


def _compiled_part(config: DecodeConfig) -> DecodeConfig:
    return config.replace({name: getattr(DecodeConfig, name) for name in config.having(Is.ON_HOST)})


def _stand_ins(config: DecodeConfig) -> dict[str, Any]:
    if "decode.search" in seams.extensions(config):  # It may branch on any option.
        return {}
    # A top_p of 1 stays a constant, which saves sorting the vocabulary.
    return {name: x for name, x in _ARGUMENTS.items() if name != "top_p" or config.top_p < 1}


def _with_guides(requests: Sequence[Request]) -> Callable[..., Any]:
    texts = [request.guide or guiding.Text() for request in requests]
    length = power_of_two(max(_SHORT, *(len(text.tokens) for text in texts)))
    tokens, bonuses = guiding.lay_out([*texts, guiding.Text()], length)  # And an empty row.
    return lambda task, keys: task._replace(guide=guiding.Guide(tokens[keys], bonuses[keys]))


def _with_terms(terms: Sequence[Sequence[constrained.Term]]) -> Callable[..., Any]:
    count = power_of_two(max([4, *map(len, terms)]))
    length = power_of_two(max([8, *(len(one) for own in terms for term in own for one in term)]))
    table = constrained.lay_out([*terms, []], count, length)  # The last is for an empty row.
    return lambda task, keys: constrained.Task(*task, terms=table[keys])  # type: ignore[misc]


def _shares(
    requests: Sequence[Request], earlier: Sequence[Request], most: int
) -> list[tuple[list[int], Shape]]:
    """Deals the requests out to pools, longest first, so that the last to finish are short."""
    known = [*requests, *earlier]
    longest = [max(request.lengths) for request in known]
    order = sorted(range(len(known)), key=longest.__getitem__, reverse=True)
    shares = []
    for _, group in itertools.groupby(order, lambda i: power_of_two(max(longest[i], _SHORT))):
        alike = list(group)
        indices = [i for i in alike if i < len(requests)]
        lines = max(len(indices), len(alike) - len(indices))
        pools = min(devices.concurrent_batches(), -(-lines // devices.count()))
        shape = _shape([known[i] for i in alike], most, -(-lines // (pools * devices.count())))
        while earlier and fewer_rows(shape.rows) * pools * devices.count() >= max(len(indices), 1):
            shape = shape._replace(rows=fewer_rows(shape.rows))
        shares += [(indices[first::pools], shape) for first in range(min(pools, len(indices)))]
    return shares


def _shape(requests: list[Request], most: int, lines: int) -> Shape:
    """For so many `lines` a device. It is roomy, as padded keys cost little and compiling much."""
    sides = np.max([request.lengths for request in requests], axis=0).tolist()
    lengths = tuple(1 if n == 1 else power_of_two(max(n, _ROOM)) for n in sides)
    is_brief = max(request.limit for request in requests) <= _BRIEF
    steps = _BRIEF if is_brief else min(max(lengths[0], _ROOM), _SHORT)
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


def _bind(typed: Models, weights: _Weights) -> Stepper:
    pairs = zip(typed, weights.params, strict=True)
    first, *others = (models.build(model).bind({"params": params}) for model, params in pairs)
    if others:
        return Ensemble([first, *others])
    return Shortlisted(first, weights.shortlist) if weights.shortlist else first


@functools.lru_cache(maxsize=16)
def _pool(typed: Models, config: DecodeConfig, end_token: int, version: Hashable) -> Pool:
    """With the `version` of its code in the key, a redefined formula is compiled anew."""

    def strategy(weights: _Weights) -> loop.Strategy:
        return strategies.build(config.traced(weights.options), end_token, weights.letters)

    def tracing(weights: _Weights) -> Any:
        return preparing.applied(typed, config.dtype, weights[:2], weights.matrices)

    return Pool(functools.partial(_bind, typed), strategy, tracing, (typed, config, end_token))


@functools.lru_cache(maxsize=4)
def _exhaustive_search(
    typed: Models, config: DecodeConfig, end_token: int, version: Hashable
) -> ExhaustiveSearch:
    return ExhaustiveSearch(functools.partial(_bind, typed), config, end_token)
