"""The one reader of text files."""

import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformer.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"


def stream_lines(path: str | Path | None) -> Iterator[str]:
    """The lines of a UTF-8 file, plain or gzipped, or for None of standard input.

    Only LF and CRLF end a line, whatever else Unicode counts as a break. The file is opened at
    once, so a missing one fails here and not at the first line.
    """
    if path is None:
        return _lines(contextlib.nullcontext(sys.stdin.buffer), "standard input")
    try:
        return _lines(Path(path).expanduser().open("rb"), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: str | Path | None) -> list[str]:
    return list(stream_lines(path))


def check_aligned(first_name: object, first: int, second_name: object, second: int) -> None:
    """Refuses two files of `first` and `second` lines that should correspond line by line."""
    if first != second:
        raise InputError(
            f"{first_name} has {first} lines but {second_name} has {second}; "
            "line N of one must match line N of the other."
        )


def _lines(opened: contextlib.AbstractContextManager[Any], name: str) -> Iterator[str]:
    with opened as stream:
        if not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
        if stream.peek(2)[:2] == _GZIP_MAGIC:
            stream = gzip.GzipFile(fileobj=stream)
        number = 0
        try:
            for number, raw in enumerate(stream, 1):
                line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
                yield line.removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}, line {number}: not UTF-8 (byte 0x{error.object[error.start]:02x}). "
                "Save the file as UTF-8."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {name} past line {number}: {error}.") from None
