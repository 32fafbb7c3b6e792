"""Writes the output of `decode` and `score` as text, JSON Lines or a table, and reads it back."""

import contextlib
import csv
import gzip
import io
import json
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from absl import flags

from transformer.cli import file_kinds
from transformer.errors import InputError, printable
from transformer.runtime import files

log = logging.getLogger(__name__)

COLUMNS = ("line", "text", "score", "cut_off")  # A table of translations begins with these.
_BY_SUFFIX = {"jsonl": "jsonl", "ndjson": "jsonl", "csv": "csv", "tsv": "tsv"}
_NOT_WRITTEN = (
    *("json", "parquet", "arrow", "tmx", "xlsx", "xls", "ods", "docx", "pdf"),
    *("zip", "tar", "tgz", "bz2", "xz", "zst", "7z"),
)
# What a spreadsheet would take for a formula. An apostrophe before it makes it text.
_FORMULA = re.compile(r"'*\s*[=+@-]")

Row = Mapping[str, Any]


def define(values: flags.FlagValues, about_formats: str) -> None:
    """Defines the flags --output and --format."""
    about = "a file, in the format that its name says, such as out.csv.gz; default: standard output"
    flags.DEFINE_string("output", None, about, values)
    about = f"text, jsonl, csv or tsv, if --output does not say; {about_formats}"
    flags.DEFINE_enum("format", None, ["text", "jsonl", "csv", "tsv"], about, values)


class OutputWriter:
    """Writes to standard output, or to a file that replaces an older one only once it is whole."""

    def __init__(
        self,
        path: str | None,
        format: str | None,
        inputs: Sequence[str | None],
        *,
        is_in_place: bool = False,
    ) -> None:
        """Rejects an output that is one of the `inputs`, among which None is standard input.

        An output that `is_in_place` is made from its own file, and so must not change meanwhile.
        """
        self.rows_written = 0
        self._path, self._bytes_written = None if path is None else files.locate(path), 0
        self._version = files.version(self._path) if self._path and is_in_place else None
        suffix = file_kinds.suffix(path)
        if suffix in _NOT_WRITTEN:
            raise InputError(
                f"--output {path}: no .{suffix} file can be written. Name it .jsonl, .csv or .tsv, "
                "or anything else for lines of text. Any of them may end in .gz."
            )
        self.format = format or _BY_SUFFIX.get(suffix, "text")
        if self.format != _BY_SUFFIX.get(suffix, self.format):
            raise InputError(f"--output {path} is named as {suffix}, but --format is {format}.")
        if any(_is_same_file(self._path, input) for input in inputs):
            name = "Standard output" if path is None else f"--output {path}"
            raise InputError(f"{name} is also an input. Write to another file.")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Opens the output for writing. A file gets its name when the block succeeds."""
        self._stream: BinaryIO = sys.stdout.buffer
        if self._path is None:
            yield
            return
        with files.replacing(self._path, self._keep_unfinished) as self._stream:
            yield
            if self._version and self._version != files.version(self._path):
                raise InputError(f"{self._path} has changed during the work, so it is kept.")

    def is_terminal(self) -> bool:
        return self._stream.isatty()

    def write(
        self, rows: Sequence[Row], table_columns: Sequence[str], text_columns: Sequence[str]
    ) -> None:
        """Writes rows. A table and plain text get the fields that are named, and jsonl gets all."""
        if self.format == "jsonl":
            text = "".join(files.json_line(row) + "\n" for row in rows)
        elif self.format == "text":
            text = "".join(_text_line(row, text_columns) + "\n" for row in rows)
        else:
            text = self._table(rows, table_columns)
        self.write_bytes((printable(text) if self.is_terminal() else text).encode())
        self.rows_written += len(rows)

    def write_bytes(self, content: bytes) -> None:
        content = packed(content, str(self._path))
        self._stream.write(content)
        self._stream.flush()
        self._bytes_written += len(content)

    def _table(self, rows: Sequence[Row], columns: Sequence[str]) -> str:
        """Returns rows as CSV or TSV, after the header if they are the first."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=_delimiter(self.format), lineterminator="\n")
        if not self._bytes_written:
            if self.format == "csv" and self._path is not None:
                text.write("\ufeff")  # Without this mark, Excel reads a legacy encoding.
            writer.writerow(columns)
        for row in map(_flattened, rows):
            writer.writerow([_table_cell(row.get(column, "")) for column in columns])
        return text.getvalue()

    def _keep_unfinished(self, unfinished: Path) -> None:
        """Saves the finished rows of a stopped job, under a name with the same suffixes."""
        assert self._path is not None
        if not self.rows_written:
            return
        folder = Path(tempfile.gettempdir()) if files.is_remote(self._path) else unfinished.parent
        kept = folder / f"unfinished-{uuid.uuid4().hex[:6]}-{self._path.name}"
        os.truncate(unfinished, self._bytes_written)
        shutil.move(unfinished, kept)
        log.warning(
            "The work was stopped. The output for the first %s lines is kept in %s, and nothing "
            "was written to %s.",
            f"{self.rows_written:,}",
            kept,
            self._path,
        )


def packed(content: bytes, name: str) -> bytes:
    """Returns the bytes for a file of this name. For .gz they are a whole member of the file."""
    return gzip.compress(content, mtime=0) if name.lower().endswith(".gz") else content


def fields_of(result: object) -> dict[str, Any]:
    """Returns the fields of a hypothesis or a score that have a value."""
    return {name: value for name, value in vars(result).items() if value is not None}


def format_of(first_line: str) -> str | None:
    """Returns "csv", "tsv" or "jsonl" if `decode` wrote a file that begins with this line."""
    further = r"(\1(alignments|confidence|doubts|(text|score)_\d+))*"
    if header := re.fullmatch(r"line([,\t])" + r"\1".join(COLUMNS[1:]) + further, first_line):
        return "csv" if header[1] == "," else "tsv"
    is_json = re.match(r'\{"line": ?\d+, ?"text":', first_line) and '"cut_off":' in first_line
    return "jsonl" if is_json else None


def texts(name: str, lines: Iterable[str], format: str) -> Iterator[str]:
    """Yields the best translation in each row of a file that `decode` wrote in this format."""
    rows = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    if format != "jsonl":
        next(rows, None)  # Skips the header.
    for number, line in rows:
        try:
            if format == "jsonl":
                if not isinstance(text := json.loads(line)["text"], str):
                    raise TypeError
                yield text
            else:
                cell = next(csv.reader([line], delimiter=_delimiter(format), strict=True))[1]
                yield cell.removeprefix("'") if _FORMULA.match(cell) else cell
        except (ValueError, LookupError, TypeError, csv.Error):
            raise InputError(f"{name}, line {number} is not a row as decode writes it.") from None


def _flattened(row: Row) -> Row:
    """Returns the row with its further hypotheses as the fields text_2, score_2 and so on."""
    flat = dict(row)
    for rank, hypothesis in enumerate(row.get("n_best", ())[1:], 2):
        flat[f"text_{rank}"], flat[f"score_{rank}"] = hypothesis["text"], hypothesis["score"]
    return flat


def _text_line(row: Row, columns: Sequence[str]) -> str:
    """Returns the row's cells between tabs, or an empty line if they are all empty."""
    flat = _flattened(row)
    cells = [_cell(flat.get(column, "")) for column in columns]
    return "\t".join(cells) if any(cells) else ""


def _table_cell(value: object) -> str:
    """Returns a cell that a spreadsheet does not take for a formula."""
    cell = _cell(value)
    return "'" + cell if isinstance(value, str) and _FORMULA.match(cell) else cell


def _cell(value: object) -> str:
    """Returns a value as the text of a cell, in which a line break or a tab becomes a space."""
    if isinstance(value, str):
        return " ".join(value.splitlines()).replace("\t", " ")
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.6f}" if isinstance(value, float) else str(value).lower()


def _delimiter(format: str) -> str:
    return "," if format == "csv" else "\t"


def _is_same_file(output: Path | None, other: str | None) -> bool:
    """Returns whether the output is the regular file `other`. None is a standard stream."""
    if (output and files.is_remote(output)) or (other and files.is_remote(other)):
        return other is not None and str(output) == str(files.locate(other))
    try:
        written = os.fstat(1) if output is None else output.stat()
        read = os.fstat(0) if other is None else files.locate(other).stat()
    except OSError:
        return False
    return stat.S_ISREG(written.st_mode) and os.path.samestat(written, read)
