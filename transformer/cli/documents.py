"""Translates a file as a document, when the names that `decode` is given ask for that."""

import codecs
import contextlib
import gzip
import re
import sys
from collections.abc import Callable

from transformer import documents
from transformer.data.reading import tables, text
from transformer.errors import InputError, printable
from transformer.runtime import files, user_files

_LINES = ("txt", "jsonl", "ndjson", "csv", "tsv")
_DECLARING, _HEAD = (
    ("html", "htm", "po", "pot"),
    65_536,
)  # They name their encoding in so many bytes.


def kind_of(input: str | None, output: str | None) -> str | None:
    """The suffix of a document, and None for plain lines. Standard input takes the output's."""
    kind, wanted = _suffix(input or output), _suffix(output)
    if kind not in documents.SUFFIXES or wanted in _LINES:
        return None
    form = documents.SUFFIXES[kind]
    if documents.SUFFIXES.get(wanted, form) != form or (kind, wanted) == ("po", "pot"):
        raise InputError(
            f"--output {output} is named as {wanted}, but {input} is {kind}, and a document keeps "
            f"its kind. Name it .{form}, or .txt to translate the file as plain lines."
        )
    return kind


def run(
    input: str | None,
    output: str | None,
    encoding: str | None,
    language: str | None,
    translate: Callable[[list[str]], list[str]],
) -> None:
    """Calls `translate` only once the input is known to be valid, and the output to be writable."""
    source, kind = _read(input, encoding), _suffix(input or output)
    name = input or "Standard input"
    if output is None:
        result = documents.translate(source, kind, translate, name=name, language=language)
        if sys.stdout.isatty():
            result = printable(result.replace("\r\n", "\n"))
        sys.stdout.buffer.write(result.encode())
        sys.stdout.buffer.flush()
        return
    with files.replacing(files.locate(output)) as stream:
        content = documents.translate(
            source, kind, translate, name=name, language=language
        ).encode()
        stream.write(gzip.compress(content, mtime=0) if output.lower().endswith(".gz") else content)


def _suffix(path: str | None) -> str:
    return tables.suffix(path) if path and "." in path.lower().removesuffix(".gz") else ""


def _read(path: str | None, encoding: str | None) -> str:
    lines, size, head = [], 0, _head(path)
    encoding = encoding or (_declared(head) if _suffix(path) in _DECLARING else None)
    for line in text.raw_lines(path, encoding, longest=4 * documents.MAX_CHARACTERS):
        lines.append(line)
        documents.check_size(size := size + len(line) + 1, path or "Standard input")
    end = "\r\n" if head.partition(b"\n")[0].endswith(b"\r") else "\n"
    return "".join(line + end for line in lines)


def _head(path: str | None) -> bytes:
    """The first bytes, which show the line ends that the reader drops. A pipe is read only once."""
    if path is None or not user_files.readable(path).is_file():
        return b""
    with text.unpacked(user_files.opened(path), path) as stream:
        return stream.read(_HEAD).replace(b"\0", b"")


def _declared(head: bytes) -> str | None:
    """Browsers read Latin-1 as cp1252, and a template declares the placeholder CHARSET."""
    with contextlib.suppress(LookupError):
        declared = re.findall(rb"""(?i)(?:<meta[^>]*|Content-Type:.*)charset=["']?([\w-]+)""", head)
        name = codecs.lookup(declared[0].decode()).name
        return "cp1252" if name == "iso8859-1" else None if name.startswith("utf") else name
    return None
