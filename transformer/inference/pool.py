"""A batch of searches in which a line that is done makes way for the next.

In a fixed batch, a third of the arithmetic would go to rows that wait for the longest output.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from transformer import kernels
from transformer.data.buckets import padded_length
from transformer.data.rows import lay_out
from transformer.interface import Prompt, Stepper, Tree
from transformer.kernels import hints, native, scatter
from transformer.runtime import devices, programs
from transformer.search import guiding, loop

_INTAKES = 8  # New lines are read in groups of this fraction of the rows.
_SHRINKING = 4  # The last lines move to a pool of this fraction of the rows, and so on,
_FEWEST = 4  # down to so many rows.


class Request(NamedTuple):
    source: list[int] | None
    prompt: list[int]  # What the decoder has read before it generates.
    limit: int  # Most tokens to generate.
    line: int
    repeats: int = 1  # How often `no_repeat_ngram` lets a run of tokens occur.
    guide: guiding.Text | None = None  # None if the search has no memory at all.

    @property
    def is_begun(self) -> bool:
        """Whether the prompt holds the start of the output, and not only the start token."""
        return len(self.prompt) > 1

    @property
    def lengths(self) -> list[int]:
        return [len(side) for side in (self.source, self.prompt) if side is not None]


class Shape(NamedTuple):
    """The size of a pool on each device. Each shape is compiled."""

    rows: int
    lengths: tuple[int, ...]  # Of the source, if there is one, and the prompt.
    steps: int  # The room for output at first. It doubles as needed.


class Searches(NamedTuple):
    context: Tree
    decoding: loop.Decoding


def task_for(requests: Sequence[Request | None], lengths: Sequence[int] = ()) -> loop.Task:
    """The requests as arrays, padded to `lengths` or else as they need. None is an empty row."""
    lengths = lengths or _padded([request for request in requests if request])
    rows = [request or Request([], [], limit=0, line=0) for request in requests]
    source = lay_out([[r.source or []] for r in rows], lengths[0]) if len(lengths) > 1 else None
    target = lay_out([[r.prompt] for r in rows], lengths[-1], pad_left=True)
    return loop.Task(
        Prompt(source, target),
        limits=np.array([r.limit for r in rows], np.int32),
        lines=np.array([r.line for r in rows], np.int32),
        repeats=np.array([r.repeats for r in rows], np.int32),
    )


def _padded(requests: Sequence[Request]) -> list[int]:
    return [padded_length(max(side)) for side in zip(*(r.lengths for r in requests), strict=True)]


class Pool:
    """The compiled programs of one search on one model, and the host's loop around them."""

    def __init__(
        self,
        bind: Callable[[Tree], Stepper],
        strategy: Callable[[Tree], loop.Strategy],
        tracing: Callable[[Tree], AbstractContextManager[Any]],
        key: object,
    ) -> None:
        """The three functions make the model, the search and a context to trace in, from `params`.

        The `repr` of `key` must tell this pool from any other, since its programs may be stored.
        """

        def begin(params: Tree, task: loop.Task) -> Searches:
            return Searches(*loop.begin(bind(params), strategy(params), task))

        def with_room(params: Tree, searches: Searches, steps: int) -> Searches:
            decoding = loop.make_room(bind(params), searches.decoding, steps)
            return searches._replace(decoding=decoding)

        def empty(params: Tree, task: loop.Task, steps: int) -> Searches:
            shapes = jax.eval_shape(lambda: with_room(params, begin(params, task), steps))
            context, decoding = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
            progress = decoding.progress._replace(done=~decoding.progress.done)
            return Searches(context, decoding._replace(progress=progress))

        def begin_like(params: Tree, task: loop.Task, context: Tree) -> Searches:
            # Padded here, so that one `place` serves sources of every length.
            new = begin(params, task)
            return new._replace(context=jax.tree.map(_padded_like, new.context, context))

        def place(params: Tree, searches: Searches, new: Searches, rows: jax.Array) -> Searches:
            def set_rows(x: jax.Array, new: jax.Array, grown: jax.Array) -> jax.Array:
                if not new.size and jnp.issubdtype(x.dtype, jnp.floating):
                    return x  # An empty cache. Its mask hides what the last line left there.
                return _with_rows(x, rows, _padded_like(grown, x))

            steps = searches.decoding.progress.live.tokens.shape[-1]
            return jax.tree.map(set_rows, searches, new, with_room(params, new, steps))

        def run(params: Tree, task: loop.Task, context: Tree, *rest: Any) -> loop.Decoding:
            return loop.run(bind(params), strategy(params), task, context, *rest)

        def take(params: Tree, searches: Searches, rows: jax.Array) -> Searches:
            return jax.tree.map(lambda x: x[rows], searches)

        def program(function: Callable[..., Any], split: Sequence[bool], **options: Any) -> Any:
            def traced(params: Tree, *rest: Any) -> Any:
                with tracing(params), hints.given(attention="native"):
                    return function(params, *rest)

            def whole_key() -> object:
                return key, function.__name__, kernels.enabled() and (True, native.available())

            mapped = devices.parallel(traced, split=(False, *split), **options)
            return programs.Program(mapped, whole_key, options.get("static", ()))

        self._empty = program(empty, (True, False), static=(2,))
        self._begin = program(begin_like, (True, True))
        self._place = program(place, (True, True, True), donate=(1,))
        self._run = program(run, (True, True, True, True), donate=(3,))
        self._take = program(take, (True, True))
        self._with_room = program(with_room, (True, False), static=(2,))

    def search(
        self,
        params: Tree,
        requests: dict[int, Request],
        shape: Shape,
        amend: Callable[[loop.Task, np.ndarray], Any] = lambda task, keys: task,
    ) -> Iterator[list[tuple[int, loop.Hypotheses]]]:
        """Starts the requests in order, and yields the keys and results of a few at a time.

        `amend` may add to a task what a strategy needs, given each row's key or -1.
        """
        waiting, steps = collections.deque(requests), shape.steps
        holds = np.full((devices.count(), shape.rows), -1)  # Each row's request.
        intake = -(-shape.rows // _INTAKES)

        def task(keys: np.ndarray, lengths: Sequence[int] = ()) -> loop.Task:
            plain = task_for([requests.get(key) for key in keys.flat], lengths)
            return devices.shard(amend(plain, keys.ravel()))

        searches = self._empty(params, task(holds, shape.lengths), steps)
        while waiting or (holds >= 0).any():
            while waiting and ((holds < 0).sum(axis=1) >= intake).any():
                keys, places = _admit(waiting, holds, intake)
                new = self._begin(params, task(keys), searches.context)
                searches = self._place(params, searches, new, places)
                yield []  # A chance to stop, since either call may have compiled.

            rows = holds.shape[1]
            fewer = fewer_rows(rows)
            if not waiting and (holds >= 0).sum(axis=1).max() <= fewer:
                kept = np.argsort(holds < 0, axis=1, kind="stable")[:, :fewer].astype(np.int32)
                searches = self._take(params, searches, kept)
                holds = np.take_along_axis(holds, kept, 1)
                continue

            until_done = np.full(len(holds), intake if waiting else rows - fewer, np.int32)
            decoding = self._run(params, task(holds, shape.lengths), *searches, until_done)
            searches = searches._replace(decoding=decoding)

            step, _, finished, done = devices.fetch(decoding.progress._replace(live=None))
            ended = list(zip(*np.nonzero(done & (holds >= 0)), strict=True))
            yield [(int(holds[at]), loop.Hypotheses(*(x[at] for x in finished))) for at in ended]
            holds[done] = -1
            if (step[~done] >= steps).any():
                steps *= 2
                searches = self._with_room(params, searches, steps)


def _admit(
    waiting: collections.deque[int], holds: np.ndarray, intake: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives free rows to waiting requests. Returns both, [devices, intake], padded with -1."""
    keys, rows = np.full((2, len(holds), intake), -1, np.int32)
    for place, device in np.ndindex(intake, len(holds)):
        if waiting and (holds[device] < 0).any():
            rows[device, place] = row = np.argmax(holds[device] < 0)
            keys[device, place] = holds[device, row] = waiting.popleft()
    return keys, rows


def fewer_rows(rows: int) -> int:
    """The rows of the next smaller pool, or 0 if there is none."""
    return rows // _SHRINKING if rows >= _SHRINKING * _FEWEST else 0


@kernels.twin(scatter.with_rows)
def _with_rows(x: jax.Array, rows: jax.Array, new: jax.Array) -> jax.Array:
    """x with `new[i]` in the row `rows[i]`, unless that is -1."""
    return x.at[rows].set(new, mode="drop", wrap_negative_indices=False)


def _padded_like(x: jax.Array, other: jax.Array) -> jax.Array:
    """x with zeros after it, up to the size of `other` on all axes but the first."""
    widths = [(0, size - have) for size, have in zip(other.shape[1:], x.shape[1:], strict=True)]
    return jnp.pad(x, [(0, 0), *widths])
