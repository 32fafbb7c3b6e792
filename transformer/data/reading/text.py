"""Reads text files line by line, with gzip, encodings and size limits. All readers use it."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import json
import logging
import queue
import re
import sys
import threading
import time
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from transformer.errors import InputError
from transformer.runtime import files, user_files

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 24  # This much of a file's start is examined for its format and encoding.
_SURPLUS_BYTES = 1 << 24  # This much more of a file is counted once its partner has ended.
_PAUSE_SECONDS = 0.02  # A pipe's writer that is silent for so long may be waiting for an answer.
# The first bytes of binary formats, each with what the error message says about it.
_BINARY_FORMATS = {
    rb"(?s).{257}ustar[\0 ]": "a tar archive. Unpack it, and name the files in it",
    rb"PK\x03\x04": "a zip archive or an Office file. Unpack it, or name a workbook *.xlsx",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a compressed archive. Unpack it",
    rb"\xd0\xcf\x11\xe0": "an older Office file. Save it as .xlsx, .csv or text",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow file. Save it as Parquet",
    rb"%PDF-\d\.\d": "a PDF file",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled gettext catalogue. Use its PO file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"PAR1\x15": "a Parquet file. Name it *.parquet, and give it as a table",
}
_ENCODING_OPTION = "the encoding option (--encoding, or in training --config.data.encoding)"

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DECLARATION_BYTES = 65_536  # A file declares its encoding within this much of its start.
_DECLARATION = re.compile(
    rb"""(?i)(?:\A<\?xml[^<>]*encoding\s*=\s*|(?:<meta[^<>]*|Content-Type:.{0,99})charset=)"""
    rb"""["']?([\w-]+)"""
)

File = files.Name | None  # None is standard input.


class NotText(InputError):
    """The error for a binary file, which no choice of encoding would make readable."""


class MalformedError(Exception):
    """Says what is wrong with a file's content, and in which line if that is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@contextlib.contextmanager
def naming_faults(name: str) -> Iterator[None]:
    """Turns a `MalformedError` into an `InputError` that names the file and the line."""
    try:
        yield
    except MalformedError as error:
        place = f"{name}, line {error.line}" if error.line else name
        raise InputError(f"{place}: {error}") from None


def clean(line: str) -> str:
    """Normalises a line to NFC, and strips the space at its end."""
    return unicodedata.normalize("NFC", line).rstrip()


def is_text(line: str) -> bool:
    """Returns whether `line` has no lone surrogate, which JSON allows and tokenizers reject."""
    return not re.search("[\ud800-\udfff]", line)


def refuse_surrogates(line: str, name: str) -> None:
    """Rejects a line with a lone surrogate. `name` says where the line comes from."""
    if not is_text(line):
        raise InputError(f"{name} has a lone surrogate or a stray byte, which is not text.")


def raw_lines(
    path: File, encoding: str | None = None, longest: int = MAX_LINE_BYTES
) -> Iterator[str]:
    """Streams the lines of a plain or gzipped file, unchanged but for their line ends.

    The file is opened at once, so a missing one fails here and not at the first line.

    Args:
        path: The file, or None for standard input.
        encoding: The file's encoding, if it is neither UTF-8 nor begins with a byte-order mark.
        longest: The most bytes that a line may have.
    """
    try:
        "\n".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"There is no encoding {encoding!r}; try cp1252 or cp949.") from None
    if path is None:
        standard_input = io.FileIO(sys.stdin.fileno(), closefd=False)
        return _decode_lines(standard_input, "standard input", encoding, longest)
    return _decode_lines(user_files.opened(path), str(path), encoding, longest)


def whole(path: str | None, encoding: str | None, max_characters: int) -> str:
    """Returns all text of a file, with its line ends and its byte-order mark."""
    head, lines, size = _head(path), [], 0
    for line in raw_lines(path, encoding, longest=4 * max_characters):
        lines.append(line)
        size += len(line) + 1
        check_size(size, max_characters, path or "Standard input")
    line_end = "\r\n" if head.partition(b"\n")[0].endswith(b"\r") else "\n"
    mark = "\ufeff" if head.startswith(_BYTE_ORDER_MARKS) else ""
    return mark + "".join(line + line_end for line in lines)


def check_size(characters: int, max_characters: int, name: str) -> None:
    """Rejects a file that is too large to be held in memory."""
    if characters > max_characters:
        raise InputError(f"{name} is over the limit of {max_characters:,} characters. Split it.")


def declared_encoding(path: str | None) -> str | None:
    """Returns the encoding that HTML, XML or PO declares, unless it is Unicode or unknown."""
    declaration = _DECLARATION.search(_head(path))
    if not declaration:
        return None
    try:
        name = codecs.lookup(declaration[1].decode()).name
    except LookupError:  # A PO template declares the placeholder CHARSET.
        return None
    if name == "iso8859-1":  # Browsers read Latin-1 as cp1252.
        return "cp1252"
    return None if name.startswith("utf") else name


def _head(path: str | None) -> bytes:
    """Returns a file's first bytes without NULs, or nothing for a pipe, which is read once."""
    if path is None or not user_files.readable(path).is_file():
        return b""
    with unpacked(user_files.opened(path), path) as stream:
        return stream.read(_DECLARATION_BYTES).replace(b"\0", b"")


def stream_lines(path: File, encoding: str | None = None) -> Iterator[str]:
    """Streams the lines of a file, each normalised by `clean`."""
    return map(clean, raw_lines(path, encoding))


def read_lines(path: File, encoding: str | None = None) -> list[str]:
    return list(stream_lines(path, encoding))


def stream_windows(path: File, size: int, encoding: str | None = None) -> Iterator[list[str]]:
    """Streams clean lines in lists of `size`, or of fewer when a pipe has no more for now."""
    lines = stream_lines(path, encoding)
    is_file = files.locate("/dev/stdin" if path is None else path).is_file()
    return windows(lines, size) if is_file else _windows_from_pipe(lines, size)


def windows(lines: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Yields consecutive lists of `size` items. The last one may be shorter."""
    remaining = iter(lines)
    while window := list(itertools.islice(remaining, size)):
        yield window


def side_by_side(named: Sequence[tuple[object, Iterable[str]]]) -> Iterator[tuple[str, ...]]:
    """Zips the lines of several files, given as (name, lines), and rejects unequal lengths.

    Blank lines after the end of the shortest file are ignored.
    """
    names = [name for name, _ in named]
    streams = [iter(lines) for _, lines in named]
    for count, row in enumerate(itertools.zip_longest(*streams)):
        if None not in row:
            yield row
            continue
        shortest_name = names[row.index(None)]
        for name, line, stream in zip(names, row, streams, strict=True):
            if line is not None:
                _refuse_surplus(shortest_name, count, name, itertools.chain([line], stream))
        return


def _refuse_surplus(shorter: object, count: int, longer: object, surplus: Iterable[str]) -> None:
    """Rejects the file `longer` if it has text beyond the `count` lines of the file `shorter`."""
    total, bytes_read, has_text = count, 0, False
    for line in surplus:
        total += 1
        bytes_read += len(line) + 16  # Endless blank lines must reach the limit too.
        has_text = has_text or bool(line)
        if bytes_read > _SURPLUS_BYTES:
            raise misaligned(shorter, count, longer, f"at least {total}")
    if has_text:
        raise misaligned(shorter, count, longer, total)


def misaligned(first_name: object, first: int, second_name: object, second: object) -> InputError:
    """Returns the error for two files that have `first` and `second` lines."""
    return InputError(
        f"{first_name} has {first} lines but {second_name} has {second}; "
        "line N of one must match line N of the other."
    )


@contextlib.contextmanager
def unpacked(raw: Any, name: str) -> Iterator[io.BufferedReader]:
    """Gives the bytes of an open file, gunzipped if needed, and rejects binary formats."""
    try:
        with io.BufferedReader(raw, _HEAD_BYTES) as stream:
            head = stream.peek()
            if head.startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _HEAD_BYTES)
            for magic, kind in _BINARY_FORMATS.items():
                if head and re.match(magic, stream.peek()[:512]):
                    raise NotText(f"{name} is not text, but {kind}.")
            # A terminal signals its end only once, so an empty input must not be read again.
            yield stream if head else io.BufferedReader(io.BytesIO())
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"Cannot read {name}: {error}.") from None


def _decode_lines(raw: Any, name: str, fallback: str | None, max_bytes: int) -> Iterator[str]:
    """Yields the lines of an open binary file, and rejects what is not valid text."""
    with unpacked(raw, name) as stream:
        head = stream.peek()
        encoding = _choose_encoding(head, fallback)
        # Corpora have stray CRs within their lines, so CR ends a line only where LF does not.
        start = head[: 4 * MAX_LINE_BYTES].decode(encoding, "ignore")
        min_cr_count = 4 if start.endswith("\n") else 1
        uses_cr = "\n" not in start[:-1] and start[:-1].count("\r") >= min_cr_count
        newline = "\r" if uses_cr else "\n"
        if encoding == fallback:
            _check_not_garbled(start, name, encoding)
        decoded = io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
        for number, raw_line in enumerate(iter(lambda: decoded.readline(max_bytes + 3), ""), 1):
            # Concatenated files have a byte-order mark at the start of each part.
            line = raw_line.rstrip("\r\n").lstrip("\ufeff")
            try:
                size = len(line.encode())
            except UnicodeEncodeError as error:
                if b"\0\0" in head[:1024] and encoding.startswith("utf-8"):
                    raise NotText(f"{name} is not text, but a binary file.") from None
                raise InputError(
                    f"{name}, line {number}: not {encoding.upper()} "
                    f"(byte 0x{ord(line[error.start]) % 256:02x}). If other lines are, mend this "
                    f"one. If none is, set {_ENCODING_OPTION}: cp1252 reads Windows-1252, and "
                    "cp949 Korean."
                ) from None
            if size > max_bytes or (len(raw_line) > max_bytes + 2 and raw_line[-1] not in "\r\n"):
                raise InputError(f"{name}, line {number}: over the limit of {max_bytes:,} bytes.")
            if "\n" in line:
                raise InputError(f"{name}, line {number}: line ends change from CR to LF.")
            if number <= 2 and "\0" in line:
                raise InputError(
                    f"{name}, line {number}: NUL bytes. If it is text in UTF-16, set "
                    f"{_ENCODING_OPTION} to utf-16-le or utf-16-be."
                )
            if line or raw_line.endswith(newline):
                yield line


def _choose_encoding(head: bytes, fallback: str | None) -> str:
    """Returns the Unicode encoding that fits `head`, or else the user's `fallback`.

    Unicode is preferred, so that one option serves two files of which only one is in the fallback.
    """
    detected = json.detect_encoding(head)  # UTF-8, unless a byte-order mark says otherwise.
    if fallback is None or detected != "utf-8":
        return detected
    try:
        start = codecs.getincrementaldecoder(detected)().decode(
            head
        )  # It may end in mid-character.
    except UnicodeDecodeError:
        return fallback
    return fallback if start.isascii() else detected


@functools.lru_cache(maxsize=4)  # A corpus is read several times.
def _check_not_garbled(start: str, name: str, encoding: str) -> None:
    """Rejects text that looks like mojibake, or warns if only a few lines do.

    A legacy encoding accepts almost any bytes, so a wrong one raises no error by itself. Crawled
    text has a few garbled lines whatever its encoding.
    """
    from ftfy.badness import is_bad

    lines = start.splitlines()
    non_ascii = {number: line for number, line in enumerate(lines, 1) if not line.isascii()}
    garbled = [number for number, line in non_ascii.items() if is_bad(line)]
    if not garbled:
        return
    first = garbled[0]
    problem = f"{name}, line {first} looks garbled as {encoding}: {non_ascii[first][:60]!r}."
    if len(garbled) > min(len(non_ascii) / 2, max(len(lines) / 10, 1)):
        raise InputError(
            f"{problem} So do {len(garbled):,} of the first {len(lines):,} lines. Either "
            f"{_ENCODING_OPTION} is wrong, or the file mixes encodings. If the text is meant to "
            f"be so, convert it: iconv -f {encoding} -t utf-8."
        )
    log.warning("%s Few lines do, so they are read as they are.", problem)


def _windows_from_pipe(lines: Iterator[str], size: int) -> Iterator[list[str]]:
    """Yields up to `size` lines at a time, and fewer whenever the writer pauses.

    A thread reads the lines into a queue, and ends them with None or with the error that it met.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)

    def read() -> None:
        try:
            for line in lines:
                arrived.put(line)
            arrived.put(None)
        except Exception as error:  # It is raised in the caller's thread.
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        window = [arrived.get()]
        deadline = time.monotonic() + 10 * _PAUSE_SECONDS  # A steady trickle is answered too.
        with contextlib.suppress(queue.Empty):
            while isinstance(window[-1], str) and len(window) < size:
                may_wait = time.monotonic() < deadline
                window.append(arrived.get(block=may_wait, timeout=_PAUSE_SECONDS))
        if new_lines := [line for line in window if isinstance(line, str)]:
            yield new_lines
        if isinstance(window[-1], Exception):
            raise window[-1]
        if window[-1] is None:
            return
