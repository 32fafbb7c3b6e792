"""Does a run's writing in the background, so that training need not wait for a disk or a store.

Orbax's own background saving cannot keep a log's rows in order with the checkpoints.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from transformer.runtime import files

_REWRITE_SECONDS = 1.0  # Google's store takes one write of an object in a second.

_Rows = dict[Path, list[bytes]]


class Writer:
    """Writes are done in the order in which they were asked for, and none follows a failed one.

    After a kill, the run thus looks as if they had been done at once, and the kill had come sooner.
    A failure is raised by the next call. Only rows that a store refuses are tried again, with the
    next ones, until a task or `wait` needs them written.
    """

    def __init__(self) -> None:
        self._worker, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._rows: _Rows | None = None  # Those of the last task, unless it has begun.
        self._unwritten: dict[Path, bytes] = {}
        self._failure: Exception | None = None
        self._rewritten = -_REWRITE_SECONDS

    def submit(self, task: Callable[[], object]) -> None:
        self._check()
        with self._lock:
            self._rows = None
            self._worker.submit(self._do, self._write_rows)
            self._worker.submit(self._do, task)

    def append(self, path: Path, text: str | bytes) -> None:
        """Rows that wait together are written together, since a store rewrites the whole file."""
        self._check()
        with self._lock:
            if self._rows is None:
                self._rows = {}
                self._worker.submit(self._do, functools.partial(self._add, self._rows))
            content = text.encode() if isinstance(text, str) else text
            self._rows[path] = [*self._rows.pop(path, ()), content]  # This file now comes last.

    def wait(self) -> None:
        self._worker.submit(self._do, self._write_rows).result()
        self._check()

    def close(self) -> None:
        self._worker.submit(self._do, self._write_rows)
        self._worker.shutdown()
        self._check()

    def _check(self) -> None:
        if self._failure:
            raise self._failure

    def _do(self, task: Callable[[], object]) -> None:
        try:
            if not self._failure:
                task()
        except Exception as error:
            self._failure = error

    def _add(self, rows: _Rows) -> None:
        time.sleep(max(self._rewritten + _REWRITE_SECONDS - time.monotonic(), 0))
        with self._lock:
            self._rows = None if self._rows is rows else self._rows
        for path, contents in rows.items():
            self._unwritten[path] = self._unwritten.pop(path, b"") + b"".join(contents)
        with contextlib.suppress(*[OSError] * all(map(files.is_remote, rows))):
            self._write_rows()

    def _write_rows(self) -> None:
        for path, content in list(self._unwritten.items()):
            files.append(path, content)
            del self._unwritten[path]
            if files.is_remote(path):
                self._rewritten = time.monotonic()
