"""The one reader of text files."""

import codecs
import contextlib
import gzip
import io
import re
import select
import sys
import time
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from transformer.errors import InputError

MAX_LINE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
_PAUSE_SECONDS = 0.02  # A writer that is silent for so long may be waiting for an answer.
_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_FORMATS = {b"PK\3\4": "a zip or Office file", b"BZh91A": "bzip2", b"\xfd7zXZ": "xz"}
_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_OPTION = "the encoding option (--encoding, or in training --config.data.encoding)"

File = str | Path | None  # None is standard input.


def clean(line: str) -> str:
    """The same text, however it was typed: accents composed, and no space at its end."""
    return unicodedata.normalize("NFC", line).rstrip()


def refuse_surrogates(line: str, name: str) -> None:
    """JSON and Python can spell half of a UTF-16 pair, which no tokenizer takes."""
    if re.search("[\ud800-\udfff]", line):
        raise InputError(f"{name} has a lone surrogate, which is not text.")


def stream_windows(path: File, size: int, encoding: str | None = None) -> Iterator[list[str]]:
    """The clean lines of a file, plain or gzipped, `size` at a time.

    A window is shorter when a pipe or a terminal has no more to give for now. The file is opened
    at once, so a missing one fails here and not at the first line.

    Args:
        encoding: What the file is in, if it is neither UTF-8 nor begins with a byte-order mark.
    """
    return _windows(_lines(*_open(path, encoding)), size)


def stream_lines(path: File, encoding: str | None = None) -> Iterator[str]:
    return map(clean, raw_lines(path, encoding))


def raw_lines(path: File, encoding: str | None = None) -> Iterator[str]:
    """Lines as they are, but for their ends. A table's trailing tab is an empty cell."""
    return (line for lines, _ in _lines(*_open(path, encoding)) for line in lines)


def read_lines(path: File, encoding: str | None = None) -> list[str]:
    return list(stream_lines(path, encoding))


def aligned(files: Mapping[Any, list[str]]) -> dict[Any, list[str]]:
    """Named files that correspond line by line, without blank lines that only some end in."""
    shortest = min(files, key=lambda name: len(files[name]))
    count = len(files[shortest])
    for name, lines in files.items():
        if any(lines[count:]):
            raise misaligned(shortest, count, name, len(lines))
    return {name: lines[:count] for name, lines in files.items()}


def misaligned(first_name: object, first: int, second_name: object, second: int) -> InputError:
    return InputError(
        f"{first_name} has {first} lines but {second_name} has {second}; "
        "line N of one must match line N of the other."
    )


def _open(path: File, encoding: str | None) -> tuple[Any, str, str | None]:
    try:
        "\n".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"There is no encoding {encoding!r}; try cp1252 or cp949.") from None
    if path is None:
        return contextlib.nullcontext(sys.stdin.buffer), "standard input", encoding
    try:
        return Path(path).expanduser().open("rb"), str(path), encoding
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _windows(arrivals: Iterator[tuple[list[str], bool]], size: int) -> Iterator[list[str]]:
    waiting: list[str] = []
    for lines, paused in arrivals:
        waiting += map(clean, lines)
        while len(waiting) >= size or (paused and waiting):
            yield waiting[:size]
            del waiting[:size]
    if waiting:
        yield waiting


def _lines(opened: Any, name: str, encoding: str | None) -> Iterator[tuple[list[str], bool]]:
    """Lines as they arrive, each time with whether the writer has paused."""
    decoder, count, unfinished, end = _Decoder(encoding), 0, "", ""
    with opened as stream:
        try:
            for chunk, paused in _chunks(stream):
                unfinished += decoder.decode(chunk)
                unfinished, end = _line_end(unfinished, end, is_last=not chunk)
                if end == "\r" and "\n" in unfinished:
                    raise InputError(f"{name}, after line {count}: line ends change from CR to LF.")
                *lines, unfinished = unfinished.split(end or "\n")
                for number, line in enumerate([*lines[:1], unfinished]):
                    if _too_long(line):
                        raise InputError(
                            f"{name}, line {count + 1 + number * len(lines)}: "
                            f"over the limit of {MAX_LINE_BYTES:,} bytes."
                        )
                if not chunk and unfinished.strip("\ufeff"):
                    lines.append(unfinished)
                count += len(lines)
                # A mark can open any line of files that were joined.
                yield [line.rstrip("\r").lstrip("\ufeff") for line in lines], paused
        except UnicodeDecodeError as error:
            before = unfinished + error.object[: error.start].decode(decoder.name, "replace")
            number = count + 1 + (before.count("\n") if end or "\n" in before else 0)
            number += before.count("\r") if end != "\n" and "\n" not in before else 0
            raise InputError(f"{name}, line {number}: {decoder.advice(error)}") from None
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"Cannot read {name} past line {count}: {error}.") from None


def _line_end(unread: str, known: str, is_last: bool) -> tuple[str, str]:
    """The `unread` text, and what ends its lines; "" while that is not `known` and cannot be told.

    LF and CRLF end a line, and no other of Unicode's breaks. CR does in a file that has no LF,
    but for one that an editor has added at its very end. Up to three CRs before that are strays.
    """
    is_cr = known == "\r" or (not known and unread.count("\r") > 3)
    if is_cr and unread.find("\n") == len(unread) - 1 >= 0:
        unread = unread[:-1].removesuffix("\r")
        return unread + "\r" * bool(unread), "\r"
    if known or "\n" in unread:
        return unread, known or "\n"
    return unread, "\r" * ("\r" in unread and (is_last or _too_long(unread)))


def _too_long(line: str) -> bool:
    return len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES


def _chunks(stream: Any) -> Iterator[tuple[bytes, bool]]:
    """Unpacked bytes as they arrive, with whether the writer has paused. The last are empty."""
    stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    if not stream.peek(2):  # A terminal says only once that it has ended.
        return
    for magic, kind in _OTHER_FORMATS.items():
        if stream.peek(6).startswith(magic):
            raise OSError(f"it is {kind}, and only text and gzipped text are read")
    content = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == _GZIP_MAGIC else stream
    waited = 0.0
    while chunk := content.read1(_CHUNK_BYTES):
        began, paused = time.monotonic(), False
        with contextlib.suppress(OSError, ValueError):  # Not a file of the operating system's.
            if not select.select([stream], [], [], 0)[0]:
                silent = not select.select([stream], [], [], _PAUSE_SECONDS)[0]
                waited += time.monotonic() - began
                paused = silent or waited > 10 * _PAUSE_SECONDS  # A steady trickle is answered too.
        waited *= not paused
        yield chunk, paused
    yield b"", False


class _Decoder:
    """A byte-order mark decides. Else UTF-8 does where it fits, and `fallback` where it does not.

    So one option serves a pair of files of which only one is in an old encoding.
    """

    def __init__(self, fallback: str | None) -> None:
        self.name, self._fallback, self._at_start = "utf-8", fallback, True
        self._decoder: codecs.IncrementalDecoder | None = None

    def decode(self, chunk: bytes) -> str:
        if self._at_start:
            self._at_start = False
            marked = next((name for mark, name in _MARKS.items() if chunk.startswith(mark)), None)
            if marked or _wide(chunk):
                self._use(marked or self._fallback or "utf-8")
                if not marked and b"\0" not in "\n".encode(self.name):
                    raise UnicodeDecodeError(self.name, chunk, chunk.index(0), 0, "wide")
        if self._decoder is None and (not chunk.isascii() or b"\x1b$" in chunk):  # Or ISO-2022.
            fits = _is_utf8(chunk) and not chunk.isascii()
            self._use("utf-8" if fits else self._fallback or "utf-8")
        if self.name == self._fallback:
            self._check_fallback(chunk)
        return self._decoder.decode(chunk, not chunk) if self._decoder else chunk.decode()

    def advice(self, error: UnicodeDecodeError) -> str:
        if error.reason == "wide":
            return f"NUL bytes. If it is text in UTF-16, set {_OPTION} to utf-16-le or utf-16-be."
        cause = f"not {self.name.upper()} (byte 0x{error.object[error.start]:02x})."
        if self._fallback or self.name != "utf-8":
            return f"{cause} It is damaged, or mixes encodings, or {_OPTION} is wrong."
        if not error.object[: error.start].isascii() and error.object[: error.start].count(b"\n"):
            cause += " Earlier lines are UTF-8, so mend this one. Or if none is:"
        return f"{cause} Set {_OPTION}: cp1252 reads Windows-1252, and cp949 reads Korean CP949."

    def _check_fallback(self, chunk: bytes) -> None:
        """Old encodings accept almost any bytes, so look for signs of another one."""
        codec = codecs.lookup(self.name).name
        lines = [line for line in chunk.split(b"\n") if not line.isascii()]
        unicode = [line for line in lines if _is_utf8(line + b" ")]
        if len(unicode) > max(2, len(lines) // 4) and not codec.startswith("utf"):
            raise UnicodeDecodeError(codec, chunk, chunk.index(unicode[0]), 0, "mixed")
        runs = list(re.finditer(rb"[\xa1-\xfe]{6}", chunk))  # Korean has them, and German none.
        if codec in ("cp1252", "iso8859-1") and len(runs) > max(2, len(lines)):
            raise UnicodeDecodeError(codec, chunk, runs[0].start(), 0, "not Latin")

    def _use(self, name: str) -> None:
        self.name, self._decoder = name, codecs.getincrementaldecoder(name)()


def _wide(chunk: bytes) -> bool:
    """Whether these bytes look like UTF-16, which can pass for UTF-8 that is full of NULs."""
    return 4 * chunk.count(0) > len(chunk) > 2 or bool(re.search(rb" \0[^\0]*\n\0", chunk[:4096]))


def _is_utf8(chunk: bytes) -> bool:
    try:  # A full chunk may end within a character.
        codecs.getincrementaldecoder("utf-8")().decode(chunk, len(chunk) < _CHUNK_BYTES // 16)
    except UnicodeDecodeError:
        return False
    return True
