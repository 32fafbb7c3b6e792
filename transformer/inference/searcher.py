"""Binds a search to a model's weights, and turns its hypotheses into ranked outputs."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from transformer import kernels, models
from transformer.config import DecodeConfig, Is, ModelConfig, registry
from transformer.edits import source, version
from transformer.inference import precision, shapes
from transformer.inference.ensemble import Ensemble
from transformer.inference.pool import Pool, Ticket
from transformer.inference.searches import choice, constrained, parallel
from transformer.inference.shapes import LengthBucket, PoolShape
from transformer.inference.shortlist import Shortlist, Shortlisted
from transformer.interface import Stepper, Tree
from transformer.kernels import hints, prepared
from transformer.kernels.native import library
from transformer.runtime import devices
from transformer.search import loop
from transformer.search.strategies import SEARCHES

# These options are arguments of the compiled programs, so changing them compiles nothing. In a
# program's key, each has this placeholder for its value.
_DYNAMIC_OPTIONS = {"seed": 0, "temperature": 1.0, "length_penalty": 1.0, "top_p": 0.5}

Models = tuple[ModelConfig, ...]


class Member(NamedTuple):
    """One model of an ensemble, or the only one. Its config is from `precision.model_for`."""

    config: ModelConfig
    params: Tree


class SearchParams(NamedTuple):
    """The arrays that every compiled program of a search takes as its first argument."""

    params: tuple[Tree, ...]  # The weights of each member.
    shortlist: Shortlist | None
    options: dict[str, Any] = {}  # The values of the dynamic options.
    letters: constrained.Letters | None = None


class Output(NamedTuple):
    """One finished hypothesis."""

    tokens: list[int]
    score: float
    exact: bool | None = None  # Whether exhaustive search proved that none is better.


class Searcher:
    """Runs one configured search on one model or ensemble, with continuous batching."""

    def __init__(
        self,
        members: Sequence[Member],
        config: DecodeConfig,
        end_token: int,
        shortlist: Shortlist | None = None,
        letters: constrained.Letters | None = None,
    ) -> None:
        """With `letters`, the search is constrained to write each request's terms."""
        self.config = config = choice.choose(config, letters is not None)
        self._models = model_configs = tuple(member.config for member in members)
        self._is_ranked = config.search != "sample" and letters is None
        self._use_kernels = kernels.enabled()  # Worker threads do not inherit this setting.
        placeholders = _placeholders(config)
        options = {name: type(value)(getattr(config, name)) for name, value in placeholders.items()}
        arguments = devices.replicate((options, letters), devices.decoders())
        self._weights = SearchParams(
            tuple(member.params for member in members), shortlist, *arguments
        )
        if config.search == "beam" and letters is None:  # It returns a whole beam for any n_best.
            placeholders["n_best"] = 1
        kernels.install(training=False)
        code_version = version.of((*source.MODEL, *source.SEARCH), *model_configs, config)
        self._pool = _pool(
            model_configs, compiled_part(config).replace(placeholders), end_token, code_version
        )

    def shape(
        self,
        bucket: LengthBucket,
        is_guided: bool,
        terms: tuple[int, int] | None = None,
        searches: int = 1,
    ) -> PoolShape:
        """Returns the largest suitable pool for `bucket`, if so many `searches` may run at once."""
        weight_bytes = sum(x.nbytes for x in jax.tree.leaves(self._weights.params))
        rows = shapes.rows_for(bucket, self._models, self.config, weight_bytes, searches)
        return PoolShape(rows, bucket, is_guided, terms)

    def search(
        self,
        waiting: collections.deque[Ticket],
        shape: PoolShape,
        sharers: int = 1,
        is_dropped: Callable[[Ticket], bool] = lambda ticket: False,
    ) -> Iterator[list[tuple[Ticket, list[Output] | None]]]:
        """Works as `Pool.search`, but yields outputs: best first, or in the order of sampling."""
        with kernels.switch(self._use_kernels), library.sharing_cores():
            for results in self._pool.search(self._weights, waiting, shape, sharers, is_dropped):
                yield [
                    (ticket, None if hypotheses is None else self._ranked(hypotheses))
                    for ticket, hypotheses in results
                ]

    def warm_up(self, shape: PoolShape) -> None:
        """Compiles every program that a pool of this shape may need."""

        def warm_up(size: int) -> None:
            with kernels.switch(self._use_kernels):
                self._pool.warm_up(self._weights, shape, size)

        with ThreadPoolExecutor(devices.concurrent_batches()) as threads:
            list(threads.map(warm_up, reversed(shape.sizes)))

    def _ranked(self, hypotheses: loop.Hypotheses) -> list[Output]:
        outputs = outputs_of(hypotheses)
        return sorted(outputs, key=lambda output: -output.score) if self._is_ranked else outputs


def outputs_of(hypotheses: loop.Hypotheses) -> list[Output]:
    """Converts one row's hypotheses to outputs."""
    return [
        Output(ids[ids != loop.NO_TOKEN].tolist(), float(score))
        for ids, score in zip(*hypotheses, strict=True)
        if score > -np.inf
    ]


def compiled_part(config: DecodeConfig) -> DecodeConfig:
    """Returns `config` with defaults for the options that no compiled program reads."""
    return config.replace({name: getattr(DecodeConfig, name) for name in config.having(Is.ON_HOST)})


def bind(model_configs: Models, weights: SearchParams) -> Stepper:
    """Returns the `Stepper` of these weights: a model, a model with a shortlist, or an ensemble."""
    pairs = zip(model_configs, weights.params, strict=True)
    first, *others = (models.build(model).bind(models.variables(params)) for model, params in pairs)
    if others:
        return Ensemble([first, *others])
    return Shortlisted(first, weights.shortlist) if weights.shortlist else first


def _is_built_in(config: DecodeConfig) -> bool:
    """Returns whether the search is the package's. A user's may branch on any option."""
    return "decode.search" not in registry.extensions(config)


def _may_skip_padding(model_configs: Models, config: DecodeConfig) -> bool:
    """Returns whether the kernels may tell an array of tokens by its shape.

    A user's code may reorder tokens, and disentangled positions project a table of any shape.
    """
    if source.edited(source.MODEL) or any(map(registry.extensions, (*model_configs, config))):
        return False
    return all(registry.name_of(model.positions) != "disentangled" for model in model_configs)


def _placeholders(config: DecodeConfig) -> dict[str, Any]:
    """Returns the options that are dynamic in this search, each with its placeholder."""
    if not _is_built_in(config):
        return {}
    placeholders = dict(_DYNAMIC_OPTIONS)
    if config.top_p >= 1:  # As a constant, it saves sorting the vocabulary.
        del placeholders["top_p"]
    return placeholders


@functools.lru_cache(maxsize=16)
def _pool(model_configs: Models, config: DecodeConfig, end_token: int, code_version: str) -> Pool:
    """Builds a pool. `code_version` only keys the cache, so that edited code is traced anew."""

    def stepper(weights: SearchParams) -> Stepper:
        return parallel.NoSteps() if parallel.is_chosen(config) else bind(model_configs, weights)

    def strategy(weights: SearchParams) -> loop.Strategy:
        if parallel.is_chosen(config):
            search = config.lookup("search", SEARCHES)(config, end_token)
            return parallel.InOneStep(search, bind(model_configs, weights), config, end_token)
        return choice.build(config.traced(weights.options), end_token, weights.letters)

    @contextmanager
    def tracing(weights: SearchParams) -> Iterator[SearchParams]:
        with (
            precision.exact(model_configs, config.dtype),
            hints.given(skips_padding=_may_skip_padding(model_configs, config)),
            prepared.using(weights) as unwrapped,
        ):
            yield unwrapped

    # These two rules only affect the decoding loop, so the other programs can be shared.
    without_rules = (
        config.replace(no_repeat_ngram=0, banned_tokens=()) if _is_built_in(config) else config
    )
    similar = (
        None
        if without_rules == config
        else _pool(model_configs, without_rules, end_token, code_version)
    )
    return Pool(stepper, strategy, tracing, (model_configs, config, end_token), similar)
