"""Continuous batching for the server: concurrent requests share the rows of running searches.

Each request goes through the stages of translating in a thread of its own, and so can fail alone.
Only its searches come here. They take the rows of a pool, which is a running batch of one fixed
shape, as those become free. All programs are compiled before the first request.
"""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError

from transformer.config import DecodeConfig
from transformer.data.batching.buckets import power_of_two
from transformer.inference import shapes
from transformer.inference.pool import Request, Ticket
from transformer.inference.searcher import Output, Searcher
from transformer.inference.searches.constrained import Letters
from transformer.runtime import devices, process
from transformer.serving.clients import Client, HungUpError
from transformer.translation import searching, warmup
from transformer.translation.job import Job

Answer = Future[list[Output] | None]  # None if the output has outgrown its length bucket.

# The most glossary terms in a sentence, and tokens in a term, in the usual and the largest pools.
_USUAL_TERMS, _MOST_TERMS = (4, 16), (32, 64)


class SearchQueue:
    """A queue of lines, and the threads that search for their outputs in pools of one shape."""

    def __init__(self, searcher: Searcher, shape: shapes.PoolShape, pools: int) -> None:
        searcher.warm_up(shape)
        self._searcher, self._shape = searcher, shape
        self._capacity = shape.rows * pools * len(devices.decoders())
        self._waiting = collections.deque[Ticket]()
        self._pending = set[Answer]()
        self._changed, self._is_closed = threading.Condition(), False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(pools)]
        for thread in self._threads:
            thread.start()

    def search(self, requests: Iterable[Request], client: Client) -> list[list[Output] | None]:
        """Returns each request's outputs, or raises HungUpError as soon as the client hangs up.

        No caller queues more than the pools hold, so a long text lets others have their turn.
        """
        places = threading.Semaphore(self._capacity)
        answers = []
        for request in requests:
            places.acquire()
            client.check()
            answer = Answer()
            answers.append(answer)
            answer.add_done_callback(self._pending.discard)
            answer.add_done_callback(lambda _: places.release())
            with self._changed:
                if self._is_closed:
                    raise RuntimeError("The server has stopped.")
                self._pending.add(answer)
                client.on_hang_up(functools.partial(_fail, answer, HungUpError()))
                self._waiting.append((answer, request))
                self._changed.notify()
        return [answer.result() for answer in answers]

    def close(self) -> None:
        """Fails the pending requests, and waits for the threads to end."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._fail_all(RuntimeError("The server has stopped."))
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._is_closed:
                    return
            try:
                threads = len(self._threads)
                for finished in self._searcher.search(
                    self._waiting, self._shape, threads, _has_failed
                ):
                    for (answer, _), outputs in finished:
                        with contextlib.suppress(InvalidStateError):  # It has failed meanwhile.
                            answer.set_result(outputs)
            except Exception as error:  # Such as a lack of memory. The pool's lines are lost.
                self._fail_all(error)

    def _fail_all(self, error: Exception) -> None:
        with self._changed:
            self._waiting.clear()
            for answer in self._pending.copy():
                _fail(answer, error)


def _fail(answer: Answer, error: Exception) -> None:
    with contextlib.suppress(InvalidStateError):  # It is finished already.
        answer.set_exception(error)


def _has_failed(ticket: Ticket) -> bool:
    """Returns whether a ticket was answered before its search ended, which only an error does."""
    answer: Answer = ticket[0]
    return answer.done()


class Queues:
    """The queues of one kind of search: the plain one, or the one that places a glossary's terms.

    Lines of the usual length share a queue. The rare longer ones, and searches that ban the unknown
    token, go one at a time through a queue of the largest length bucket.
    """

    def __init__(self, job: Job, letters: Letters | None, searches: int) -> None:
        """Compiles the search. The device's memory is shared by `searches` such objects."""
        max_length, is_guided = job.requester.model.max_length, bool(job.memories)
        steps = max_length if is_guided else min(job.config.max_length or max_length, max_length)
        largest_bucket = shapes.LengthBucket((power_of_two(max_length), 1), steps)
        usual_terms, most_terms = (_USUAL_TERMS, _MOST_TERMS) if letters else (None, None)
        largest_shape = shapes.PoolShape(1, largest_bucket, is_guided, most_terms)

        def searcher_for(config: DecodeConfig) -> Searcher:
            end = job.requester.tokenizer.special.end
            return Searcher(job.members, config, end, job.shortlist, letters)

        searcher = searcher_for(job.config)
        usual_shape = searcher.shape(shapes.USUAL, is_guided, usual_terms, searches)
        self._banned_tokens = job.config.banned_tokens
        self._usual_queue = SearchQueue(searcher, usual_shape, devices.concurrent_batches())
        self._largest_queues = {
            config.banned_tokens: SearchQueue(searcher_for(config), largest_shape, 1)
            for config in (job.config, searching.without_unknown(job))
            if config
        }

    def search(
        self, config: DecodeConfig, requests: Sequence[Request], client: Client
    ) -> list[list[Output]]:
        """Returns each request's outputs. Terms beyond `_MOST_TERMS` are not placed."""
        usual = {
            index: request
            for index, request in enumerate(requests)
            if config.banned_tokens == self._banned_tokens
            and shapes.USUAL.holds(request.bucket())
            and len(_with_terms_that_fit(request, *_USUAL_TERMS).terms) == len(request.terms)
        }
        outputs = dict(zip(usual, self._usual_queue.search(usual.values(), client), strict=True))
        # These did not fit the usual pools, or have outgrown them.
        rest = {
            index: _with_terms_that_fit(request, *_MOST_TERMS)
            for index, request in enumerate(requests)
            if outputs.get(index) is None
        }
        largest_queue = self._largest_queues[config.banned_tokens]
        outputs.update(zip(rest, largest_queue.search(rest.values(), client), strict=True))
        return [(outputs[index] or [])[: config.n_best] for index in range(len(requests))]

    def close(self) -> None:
        for queue in (self._usual_queue, *self._largest_queues.values()):
            queue.close()


def _with_terms_that_fit(request: Request, count: int, length: int) -> Request:
    terms = [term for term in request.terms if max(map(len, term)) <= length]
    return request._replace(terms=terms[:count])


class Batcher:
    """Takes the place of `generation.generate`, for one model and the searches of one job."""

    def __init__(self, job: Job, searches: int) -> None:
        """Compiles the searches. The device's memory is shared by `searches` kinds in all."""
        self._queues = {False: Queues(job, None, searches)}  # The key is whether it places terms.
        if job.term_encoder:
            size = min(member.config.vocab_size for member in job.members)
            self._queues[True] = Queues(job, job.term_encoder.letters(size), searches)
        warmup.of_passes(job, job.requester.model.max_length)

    def __call__(
        self,
        members: object,
        config: DecodeConfig,
        end: int,
        requests: Sequence[Request],
        on_done: Callable[[int], object],
        shortlist: object,
        letters: object,
        client: Client,
    ) -> list[list[Output]]:
        """Searches with the model of its job. `Route.for_client` supplies the `client`."""
        return self._queues[letters is not None].search(config, requests, client)

    def close(self) -> None:
        for queues in self._queues.values():
            queues.close()


@contextlib.contextmanager
def batched(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Yields the jobs, each with a batcher. Jobs that differ only in tag or prefix share one."""

    def sharing_key(job: Job) -> object:
        weights, first_token = id(job.members[0].params), job.config.forced_first_token
        resources = bool(job.memories), bool(job.term_encoder)
        return weights, first_token, frozenset(job.rules), *resources

    distinct_jobs = {sharing_key(job): job for job in jobs}
    searches = sum(2 if job.term_encoder else 1 for job in distinct_jobs.values())
    with contextlib.ExitStack() as stack:
        batchers = {
            key: stack.enter_context(contextlib.closing(Batcher(job, searches)))
            for key, job in distinct_jobs.items()
        }
        process.release_freed_memory()  # Compiling has taken more than any request will.
        yield [dataclasses.replace(job, generate=batchers[sharing_key(job)]) for job in jobs]
