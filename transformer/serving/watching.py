"""Notices changes to a file or a folder of catalogues, and has it read again once it is whole."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from transformer.data.reading import catalogue_tables, tables

log = logging.getLogger(__name__)

SETTLING_SECONDS = 0.3  # Files are read once they have not changed for this long.
_PATIENCE_SECONDS = 3.0  # After a change, requests wait at most this long for the new contents.
# Listing a large folder is slow, so a check is followed by a pause of this many times its duration.
_PAUSE_FACTOR, _QUICK_CHECK_SECONDS = 10, 0.02
_CLOSED_FORMATS = (*tables.STRUCTURED, "xlf", "xliff")  # Their parsers notice a missing end.


class FileState(NamedTuple):
    size: int
    inode: int
    changed: tuple[int, int]  # The times of the last change to its contents and to its status.


Commit = Callable[[], object]


class Watcher:
    """Keeps what is read from a path up to date. Its methods may be called from any thread."""

    def __init__(self, path: str, read: Callable[[], Commit]) -> None:
        """Reads the path for the first time, and raises any error of that.

        `read` reads the files, and returns a function that puts their contents to use. That is
        called only if the files did not change meanwhile.
        """
        self._path, self._read = path, read
        self._seen = self._states()
        self._earlier_sizes = _complete_sizes(self._seen)
        read()()
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._next_check = self._deadline = 0.0

    def refresh(self) -> None:
        """Has the files read again if they have changed, and waits a short while for that."""
        with self._lock:
            start = time.monotonic()
            if start >= self._next_check and not (self._reader and self._reader.is_alive()):
                if self._states() != self._seen:
                    self._deadline = start + _PATIENCE_SECONDS
                    self._reader = threading.Thread(target=self._read_again, daemon=True)
                    self._reader.start()
                if (duration := time.monotonic() - start) > _QUICK_CHECK_SECONDS:
                    self._next_check = start + _PAUSE_FACTOR * duration
            reader, deadline = self._reader, self._deadline
        if reader:
            reader.join(max(deadline - time.monotonic(), 0))

    def _read_again(self) -> None:
        while True:
            states = self._states()
            time.sleep(SETTLING_SECONDS)
            if self._states() != states:
                continue
            complete_sizes, commit = _complete_sizes(states), None
            problem = self._cut_off(states, complete_sizes)
            if not problem:
                try:
                    commit = self._read()
                except Exception as error:  # A parser may raise anything on a damaged file.
                    problem = str(error)
            if self._states() == states:
                break
        self._seen = states
        if commit:
            self._earlier_sizes = complete_sizes
            commit()
        else:
            log.warning("The earlier contents of %s stay in use. %s", self._path, problem)

    def _cut_off(self, states: dict[str, FileState], complete_sizes: dict[str, int]) -> str | None:
        """Returns a message if a file has shrunk and lost its last line end, as half a file has."""
        for path, size in self._earlier_sizes.items():
            if path in states and path not in complete_sizes and states[path].size < size:
                return f"{path} looks cut off. If it is whole, end it with a line break."
        return None

    def _states(self) -> dict[str, FileState]:
        """Returns the state of each local file. One that cannot be examined is left out."""
        states = {}
        with contextlib.suppress(OSError):
            paths = catalogue_tables.paths(self._path) if Path(self._path).exists() else []
            for path in paths:
                with contextlib.suppress(OSError):
                    status = Path(path).stat()
                    changed = (status.st_mtime_ns, status.st_ctime_ns)
                    states[path] = FileState(status.st_size, status.st_ino, changed)
        return states


def _complete_sizes(states: dict[str, FileState]) -> dict[str, int]:
    """Returns the size of each file that is read by lines and whose last line is complete."""
    sizes = {}
    for path, state in states.items():
        if state.size and tables.suffix(path) not in _CLOSED_FORMATS:
            with contextlib.suppress(OSError), Path(path).open("rb") as file:
                file.seek(-1, os.SEEK_END)
                if file.read(1) == b"\n":
                    sizes[path] = state.size
    return sizes
