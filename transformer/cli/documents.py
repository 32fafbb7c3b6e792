"""Translates a file as a document, when the names that `decode` is given ask for that."""

import gzip
import sys
from collections.abc import Callable

from transformer import documents
from transformer.data.reading import tables, text
from transformer.errors import InputError, printable
from transformer.runtime import files, user_files

_LINES = ("txt", "jsonl", "ndjson", "csv", "tsv")


def kind_of(input: str | None, output: str | None) -> str | None:
    """The input's suffix if it is to be translated as a document, and None for plain lines."""
    kind, wanted = _suffix(input), _suffix(output)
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
    input: str,
    output: str | None,
    encoding: str | None,
    language: str | None,
    translate: Callable[[list[str]], list[str]],
) -> None:
    """Calls `translate` only once the input is known to be valid, and the output to be writable."""
    source, kind = _read(input, encoding), _suffix(input)
    if output is None:
        result = documents.translate(source, kind, translate, name=input, language=language)
        if sys.stdout.isatty():
            result = printable(result.replace("\r\n", "\n"))
        sys.stdout.buffer.write(result.encode())
        sys.stdout.buffer.flush()
        return
    with files.replacing(files.locate(output)) as stream:
        content = documents.translate(
            source, kind, translate, name=input, language=language
        ).encode()
        stream.write(gzip.compress(content, mtime=0) if output.lower().endswith(".gz") else content)


def _suffix(path: str | None) -> str:
    return tables.suffix(path) if path and "." in path.lower().removesuffix(".gz") else ""


def _read(path: str, encoding: str | None) -> str:
    lines, size = [], 0
    for line in text.raw_lines(path, encoding, longest=4 * documents.MAX_CHARACTERS):
        lines.append(line)
        documents.check_size(size := size + len(line) + 1, path)
    end = "\r\n" if _has_crlf(path) else "\n"
    return "".join(line + end for line in lines)


def _has_crlf(path: str) -> bool:
    """The reader drops line ends, so this looks at the first one. A pipe cannot be read twice."""
    if not user_files.readable(path).is_file():
        return False
    with text.unpacked(user_files.opened(path), path) as stream:
        return stream.readline().replace(b"\0", b"").endswith(b"\r\n")
