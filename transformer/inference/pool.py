"""Continuous batching: a pool is a batch whose finished rows are refilled with waiting requests.

The compiled decoding loop pauses once some rows are done. The host collects their results, encodes
new requests into those rows, and resumes the loop. In a fixed batch, a third of the arithmetic
would go to rows that wait for the longest output.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from transformer import kernels
from transformer.data.batching.buckets import padded_length
from transformer.data.rows import lay_out
from transformer.inference import shapes
from transformer.inference.searches import constrained, guided
from transformer.inference.shapes import PoolShape
from transformer.interface import Prompt, Stepper, Tree
from transformer.kernels import hints
from transformer.kernels.native import library
from transformer.runtime import devices, programs
from transformer.search import loop


class Request(NamedTuple):
    """One input to decode, in token ids. A language model has no source."""

    source: list[int] | None
    prompt: list[int]  # The decoder reads these tokens before it generates.
    limit: int  # The most tokens to generate.
    line: int  # The input's line number, from which sampling derives its random key.
    repeats: int = 1  # How often `no_repeat_ngram` lets an n-gram occur.
    guide: guided.GuideText | None = None  # It is None without a translation memory.
    terms: Sequence[constrained.Term] = ()  # The output must contain these.

    @property
    def is_begun(self) -> bool:
        """Whether the prompt holds the start of the output, and not only the start token."""
        return len(self.prompt) > 1

    @property
    def lengths(self) -> list[int]:
        """The lengths of the source, if there is one, and of the prompt."""
        return [len(side) for side in (self.source, self.prompt) if side is not None]

    @property
    def guide_length(self) -> int:
        return len(self.guide.tokens) if self.guide else 0

    def bucket(self, steps: int = 0) -> shapes.LengthBucket:
        """Returns the smallest bucket that fits this request and an output of `steps` tokens."""
        return shapes.bucket_for(self.lengths, self.limit, max(steps, self.guide_length))


Ticket = tuple[Any, Request]  # A request, after any value by which its caller identifies it.


class PoolState(NamedTuple):
    """The state of all rows on the devices: the encoded inputs, the cache and the hypotheses."""

    context: Tree
    decoding: loop.Decoding


def task_for(requests: Sequence[Request | None], lengths: Sequence[int] = ()) -> loop.Task:
    """Returns the requests as arrays, padded to `lengths` if given. None makes an empty row."""
    lengths = lengths or list(map(padded_length, longest(requests)))
    rows = [request or Request([], [], limit=0, line=0) for request in requests]
    source = lay_out([[row.source or []] for row in rows], lengths[0]) if len(lengths) > 1 else None
    target = lay_out([[row.prompt] for row in rows], lengths[-1], pad_left=True)
    return loop.Task(
        Prompt(source, target),
        limits=np.array([row.limit for row in rows], np.int32),
        lines=np.array([row.line for row in rows], np.int32),
        repeats=np.array([row.repeats for row in rows], np.int32),
    )


def longest(requests: Sequence[Request | None]) -> list[int]:
    """Returns the greatest of each of the requests' `lengths`."""
    return [
        max(side)
        for side in zip(*(request.lengths for request in requests if request), strict=True)
    ]


class Pool:
    """The compiled programs of one search on one model, and the host's loop that calls them.

    A pool keeps no state between calls, so several threads may search with it at once.
    """

    def __init__(
        self,
        bind: Callable[[Tree], Stepper],
        strategy: Callable[[Tree], loop.Strategy],
        tracing: Callable[[Tree], AbstractContextManager[Any]],
        key: object,
        like: "Pool | None" = None,
    ) -> None:
        """Sets up the programs, which are compiled on their first call.

        Args:
            bind: Makes the model from the parameters.
            strategy: Makes the search from the parameters.
            tracing: Opens the context in which the programs are traced. The context yields the
                parameters that `bind` and `strategy` get.
            key: Its `repr` identifies this pool's programs in the disk cache.
            like: A pool that differs only in its decoding loop, and lends its other programs.
        """

        def begin(params: Tree, task: loop.Task) -> PoolState:
            return PoolState(*loop.begin(bind(params), strategy(params), task))

        def with_steps(params: Tree, state: PoolState, steps: int) -> PoolState:
            decoding = loop.grow(bind(params), state.decoding, steps)
            return state._replace(decoding=decoding)

        def empty(params: Tree, task: loop.Task, steps: int) -> PoolState:
            abstract = jax.eval_shape(lambda: with_steps(params, begin(params, task), steps))
            return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), abstract)

        def begin_padded(params: Tree, task: loop.Task, sizes: tuple) -> PoolState:
            # The context is padded here, so that one `place` serves sources of every length.
            new = begin(params, task)
            leaves, structure = jax.tree.flatten(new.context)
            return new._replace(context=jax.tree.unflatten(structure, map(_padded, leaves, sizes)))

        def place(params: Tree, state: PoolState, new: PoolState, rows: jax.Array) -> PoolState:
            def set_rows(x: jax.Array, new: jax.Array, grown: jax.Array) -> jax.Array:
                if not new.size and jnp.issubdtype(x.dtype, jnp.floating):
                    return x  # A new cache is empty, and its mask hides the row's old content.
                return _with_rows(x, rows, _padded(grown, x.shape[1:]))

            steps = state.decoding.progress.live.tokens.shape[-1]
            return jax.tree.map(set_rows, state, new, with_steps(params, new, steps))

        def run(params: Tree, task: loop.Task, context: Tree, decoding: Any, until: Any) -> Any:
            # A row without a request has the limit 0. It may hold one that left unfinished.
            progress = decoding.progress
            progress = progress._replace(done=progress.done | (task.limits <= 0))
            decoding = decoding._replace(progress=progress)
            return loop.run(bind(params), strategy(params), task, context, decoding, until)

        def take(params: Tree, state: PoolState, rows: jax.Array) -> PoolState:
            return jax.tree.map(lambda x: x[rows], state)

        def program(function: Callable[..., Any], split: Sequence[bool], **options: Any) -> Any:
            def traced(params: Tree, *rest: Any) -> Any:
                with tracing(params) as unwrapped, hints.given(decoding=True):
                    return function(unwrapped, *rest)

            def program_key() -> object:
                is_native = kernels.enabled() and library.available()
                return key, function.__name__, kernels.enabled(), is_native

            traced.__name__ = function.__name__  # Profiles and benchmarks show this name.
            mapped = devices.parallel(traced, split=(False, *split), on=self._devices, **options)
            return programs.Program(mapped, program_key, options.get("static", ()))

        self._devices: list[Any] = devices.decoders()
        self._run = program(run, (True, True, True, True), donate=(3,))
        self._empty: Any = like._empty if like else program(empty, (True, False), static=(2,))
        self._begin: Any = (
            like._begin if like else program(begin_padded, (True, False), static=(2,))
        )
        self._place: Any = like._place if like else program(place, (True, True, True), donate=(1,))
        self._take: Any = like._take if like else program(take, (True, True))

    def search(
        self,
        params: Tree,
        waiting: collections.deque[Ticket],
        shape: PoolShape,
        sharers: int = 1,
        is_dropped: Callable[[Ticket], bool] = lambda ticket: False,
    ) -> Iterator[list[tuple[Ticket, loop.Hypotheses | None]]]:
        """Decodes the waiting requests in order, and yields those that finish at each pause.

        A request that outgrows its bucket is yielded with None in place of its hypotheses.

        Args:
            waiting: The queue of requests. Other threads may add to it meanwhile.
            sharers: How many pools, this one included, take requests from that queue.
            is_dropped: Says whether a request is cancelled. It is then not started, or loses its
                row at the next pause, and is never yielded.
        """
        device_count = len(self._devices)

        def wanted_size(busy_rows: int) -> int:
            return shape.size_for(busy_rows + math.ceil(len(waiting) / (sharers * device_count)))

        occupants = np.full((device_count, wanted_size(0)), None)  # Each row's ticket, or None.
        state = self._empty_state(params, occupants, shape)
        until_done = np.zeros(device_count, np.int32)
        self._run.compile_in_background(params, self._task(occupants, shape), *state, until_done)
        while True:
            for row, ticket in np.ndenumerate(occupants):
                if ticket and is_dropped(ticket):
                    occupants[row] = None
            busy = occupants.astype(bool)
            if not (busy.any() or waiting):
                return

            # Resize the batch to suit the load, with the busy rows first.
            size, busy_rows = occupants.shape[1], int(busy.sum(axis=1).max())
            new_size = shape.towards(wanted_size(busy_rows), size)
            if new_size != size and new_size >= busy_rows:
                kept = np.argsort(~busy, axis=1, kind="stable")[:, np.arange(new_size) % size]
                state = self._take(params, state, kept.astype(np.int32))
                occupants = np.take_along_axis(occupants, kept, 1)
                occupants[:, size:] = None
                continue

            # Encode waiting requests into the free rows.
            intake, free = shape.intake(size), size - busy.sum(axis=1, dtype=np.int32)
            if waiting and (free >= intake).any():
                admitted, rows = _admit(waiting, occupants, intake, is_dropped)
                requests = [ticket[1] for ticket in admitted.flat if ticket]
                if requests:
                    task = self._task(admitted, shape, shape.padded(longest(requests), size))
                    state = self._with_requests(params, state, task, rows)
                yield []  # That may have compiled, so the caller gets a chance to stop.
                continue

            # Decode until `intake` rows are free, or if nothing waits, until `intake` more are.
            already_free = np.zeros_like(free) if waiting else free
            until_done = np.minimum(intake + already_free, size)
            decoding = self._run(params, self._task(occupants, shape), *state, until_done)
            state = state._replace(decoding=decoding)
            step, _, finished, done = devices.fetch(decoding.progress._replace(live=None))
            leaving = busy & (done | (step >= shape.bucket.steps))
            results: list[tuple[Ticket, loop.Hypotheses | None]] = []
            for row in zip(*np.nonzero(leaving), strict=True):
                hypotheses = loop.Hypotheses(*(x[row] for x in finished)) if done[row] else None
                results.append((occupants.item(*row), hypotheses))
            yield results
            occupants[leaving] = None

    def warm_up(self, params: Tree, shape: PoolShape, size: int) -> loop.Decoding:
        """Compiles each program that an encoder-decoder's `search` may need at this batch size.

        It does so by running them on empty rows, and returns the state in which those end.
        """
        occupants = np.full((len(self._devices), size), None)
        state = self._empty_state(params, occupants, shape)
        admitted = occupants[:, : shape.intake(size)]
        no_rows = np.full(admitted.shape, -1, np.int32)
        source_length, prompt_length = shape.bucket.lengths
        padded = {shape.padded((n, prompt_length), size) for n in range(1, source_length + 1)}
        for lengths in sorted(padded):
            task = self._task(admitted, shape, lengths)
            state = self._with_requests(params, state, task, no_rows)
        for new_size in shape.neighbours(size):
            self._take(params, state, np.zeros((len(occupants), new_size), np.int32))
        until_done = np.zeros(len(occupants), np.int32)
        decoding = self._run(params, self._task(occupants, shape), *state, until_done)
        return jax.block_until_ready(decoding)

    def _empty_state(self, params: Tree, occupants: np.ndarray, shape: PoolShape) -> PoolState:
        return self._empty(
            params, self._task(occupants, shape, shape.bucket.lengths), shape.bucket.steps
        )

    def _with_requests(
        self, params: Tree, state: PoolState, task: Any, rows: np.ndarray
    ) -> PoolState:
        """Encodes the requests of `task`, and returns `state` with them in `rows`."""
        sizes = tuple(x.shape[2:] for x in jax.tree.leaves(state.context))
        return self._place(params, state, self._begin(params, task, sizes), rows)

    def _task(self, tickets: np.ndarray, shape: PoolShape, lengths: Sequence[int] = ()) -> Any:
        """Returns the tickets' requests as arrays with a device axis.

        With `lengths`, the task is for encoding new requests, which needs no guide. Without them,
        it is for the decoding loop.
        """
        requests = [ticket[1] if ticket else None for ticket in tickets.flat]
        task: Any = task_for(requests, lengths or shape.bucket.lengths)
        extra: dict[str, Any] = {}
        if shape.is_guided and not lengths:
            guides = [
                request.guide if request and request.guide else guided.GuideText()
                for request in requests
            ]
            extra["guide"] = guided.lay_out(guides, shape.bucket.steps)
        if shape.terms:
            terms = [request.terms if request else () for request in requests]
            extra["terms"] = constrained.lay_out(terms, *shape.terms)
        task = task._replace(extra=extra or None)
        return devices.shard(task, on=self._devices)


def _admit(
    waiting: collections.deque[Ticket],
    occupants: np.ndarray,
    intake: int,
    is_dropped: Callable[[Ticket], bool],
) -> tuple[np.ndarray, np.ndarray]:
    """Moves waiting tickets into free rows of `occupants`, up to `intake` on each device.

    Returns the tickets and their rows, both [devices, intake], padded with None and with -1.
    """
    tickets, rows = (
        np.full((len(occupants), intake), None),
        np.full((len(occupants), intake), -1, np.int32),
    )
    with contextlib.suppress(IndexError):  # The queue is empty, perhaps by another thread's doing.
        for slot, device in np.ndindex(intake, len(occupants)):
            free = ~occupants[device].astype(bool)
            if free.any():
                ticket = waiting.popleft()
                while is_dropped(ticket):
                    ticket = waiting.popleft()
                tickets[device, slot] = occupants[device, free.argmax()] = ticket
                rows[device, slot] = free.argmax()
    return tickets, rows


def _with_rows(x: jax.Array, rows: jax.Array, new: jax.Array) -> jax.Array:
    """Returns x with `new[i]` in the row `rows[i]`, unless that is -1."""
    if x.ndim < 4 or not x.size:
        return x.at[rows].set(new, mode="drop", wrap_negative_indices=False)
    # A cache's first two axes become one. Otherwise XLA gives `new` another axis, by a slow copy.
    blocks = jax.lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (), (0,))
    flat, starts = x.reshape(-1, *x.shape[2:]), rows[:, None] * x.shape[1]
    return jax.lax.scatter(flat, starts, new.astype(x.dtype), blocks, mode="drop").reshape(x.shape)


def _padded(x: jax.Array, sizes: Sequence[int]) -> jax.Array:
    """Pads x with trailing zeros to these `sizes`, on all axes but the first."""
    widths = [(0, size - current) for size, current in zip(sizes, x.shape[1:], strict=True)]
    return jnp.pad(x, [(0, 0), *widths])
