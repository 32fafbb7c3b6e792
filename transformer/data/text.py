"""The one reader of text files."""

import contextlib
import gzip
import io
import select
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformer.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 20
_PAUSE_SECONDS = 0.02  # A writer that is silent for so long may be waiting for an answer.


def stream_windows(path: str | Path | None, size: int) -> Iterator[list[str]]:
    """The lines of a UTF-8 file, plain or gzipped, or for None of standard input, `size` at a time.

    A window is shorter when a pipe or a terminal has no more to give for now. Only LF and CRLF
    end a line, whatever else Unicode counts as a break. The file is opened at once, so a missing
    one fails here and not at the first line.
    """
    if path is None:
        return _windows(contextlib.nullcontext(sys.stdin.buffer), "standard input", size)
    try:
        return _windows(Path(path).expanduser().open("rb"), str(path), size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def stream_lines(path: str | Path | None) -> Iterator[str]:
    return (line for window in stream_windows(path, 1024) for line in window)


def read_lines(path: str | Path | None) -> list[str]:
    return list(stream_lines(path))


def check_aligned(first_name: object, first: int, second_name: object, second: int) -> None:
    """Refuses two files of `first` and `second` lines that should correspond line by line."""
    if first != second:
        raise InputError(
            f"{first_name} has {first} lines but {second_name} has {second}; "
            "line N of one must match line N of the other."
        )


def _windows(
    opened: contextlib.AbstractContextManager[Any], name: str, size: int
) -> Iterator[list[str]]:
    window: list[str] = []
    number, unfinished = 0, b""
    with opened as stream:
        try:
            for chunk, paused in _chunks(stream):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for raw in lines:
                    number += 1
                    window.append(_decoded(raw, name, number))
                    if len(window) == size:
                        yield window
                        window = []
                _check_length(unfinished, name, number + 1)
                if paused and window:
                    yield window
                    window = []
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {name} past line {number}: {error}.") from None
    if unfinished:
        window.append(_decoded(unfinished, name, number + 1))
    if window:
        yield window


def _chunks(stream: Any) -> Iterator[tuple[bytes, bool]]:
    """Unpacked bytes as they arrive, each time with whether the writer has paused."""
    stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    content = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == _GZIP_MAGIC else stream
    while chunk := content.read1(_CHUNK_BYTES):
        try:
            paused = not select.select([stream], [], [], _PAUSE_SECONDS)[0]
        except (OSError, ValueError):  # Not a file of the operating system's.
            paused = False
        yield chunk, paused


def _decoded(raw: bytes, name: str, number: int) -> str:
    _check_length(raw, name, number)
    try:
        return raw.decode("utf-8-sig" if number == 1 else "utf-8").removesuffix("\r")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}, line {number}: not UTF-8 (byte 0x{error.object[error.start]:02x}). "
            "Save the file as UTF-8."
        ) from None


def _check_length(raw: bytes, name: str, number: int) -> None:
    if len(raw) > MAX_LINE_BYTES:
        raise InputError(f"{name}, line {number}: over the limit of {MAX_LINE_BYTES:,} bytes.")
