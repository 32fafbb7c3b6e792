"""What `decode` and `score` write, in the form that its name says, and how it is read back."""

import contextlib
import csv
import gzip
import io
import itertools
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

from transformer.data.reading import tables
from transformer.errors import InputError, printable
from transformer.runtime import files

log = logging.getLogger(__name__)

COLUMNS = ("line", "text", "score", "cut_off")  # A table of translations begins with these.
_BY_SUFFIX = {"jsonl": "jsonl", "ndjson": "jsonl", "csv": "csv", "tsv": "tsv"}
_NOT_WRITTEN = (
    *("json", "parquet", "arrow", "tmx", "xlf", "xliff", "xlsx", "xls", "ods", "docx", "pdf"),
    *("zip", "tar", "tgz", "bz2", "xz", "zst", "7z"),
)
# What a spreadsheet would take for a formula. An apostrophe before it makes it text.
_FORMULA = re.compile(r"'*\s*[=+@-]")

Row = Mapping[str, Any]


def define(values: flags.FlagValues, about_formats: str) -> None:
    about = "a file, in the format that its name says, such as out.csv.gz; default: standard output"
    flags.DEFINE_string("output", None, about, values)
    about = f"text, jsonl, csv or tsv, if --output does not say; {about_formats}"
    flags.DEFINE_enum("format", None, ["text", "jsonl", "csv", "tsv"], about, values)


class Output:
    """Standard output, or a file that takes the place of an older one only once it is whole."""

    def __init__(self, path: str | None, form: str | None, inputs: Sequence[str | None]) -> None:
        """It must be none of the `inputs`, among which None stands for standard input."""
        self.lines = 0  # How many rows are written.
        self._path, self._size = None if path is None else files.locate(path), 0
        self._is_packed = str(path).lower().endswith(".gz")
        suffix = tables.suffix(path) if "." in str(path).lower().removesuffix(".gz") else ""
        if suffix in _NOT_WRITTEN:
            raise InputError(
                f"--output {path}: no .{suffix} file can be written. Name it .jsonl, .csv or .tsv, "
                "or anything else for lines of text. Any of them may end in .gz."
            )
        self.form = form or _BY_SUFFIX.get(suffix, "text")
        if self.form != _BY_SUFFIX.get(suffix, self.form):
            raise InputError(f"--output {path} is named as {suffix}, but --format is {form}.")
        if any(_is_same_file(self._path, one) for one in inputs):
            name = "Standard output" if path is None else f"--output {path}"
            raise InputError(f"{name} is also an input. Write to another file.")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self._stream: BinaryIO = sys.stdout.buffer
        if self._path is None:
            yield
            return
        with files.replacing(self._path, self._keep) as self._stream:
            yield

    def write(self, rows: Sequence[Row], columns: Sequence[str], plain: Sequence[str]) -> None:
        """A table gets the fields in `columns`, lines of text those in `plain`, and jsonl all."""
        if self.form == "jsonl":
            text = "".join(files.json_line(row) + "\n" for row in rows)
        elif self.form == "text":
            cells = ([_cell(row.get(key, "")) for key in plain] for row in map(_flat, rows))
            text = "".join("\t".join(own) + "\n" if any(own) else "\n" for own in cells)
        else:
            text = self._table(rows, columns)
        content = (printable(text) if self._stream.isatty() else text).encode()
        # Each part is a whole gzip member, so the file is valid wherever the work stops.
        content = gzip.compress(content, mtime=0) if self._is_packed else content
        self._stream.write(content)
        self._stream.flush()
        self.lines, self._size = self.lines + len(rows), self._size + len(content)

    def _table(self, rows: Sequence[Row], columns: Sequence[str]) -> str:
        def guarded(value: object) -> str:
            cell = _cell(value)
            return "'" + cell if isinstance(value, str) and _FORMULA.match(cell) else cell

        text = io.StringIO()
        writer = csv.writer(text, delimiter=_mark(self.form), lineterminator="\n")
        if not self._size:
            # Without a byte-order mark, Excel reads a CSV file in an older encoding.
            text.write("\ufeff" * (self.form == "csv" and self._path is not None))
            writer.writerow(columns)
        writer.writerows([guarded(row.get(key, "")) for key in columns] for row in map(_flat, rows))
        return text.getvalue()

    def _keep(self, unfinished: Path) -> None:
        """Saves the finished rows of a stopped job, under a name with the same suffixes."""
        assert self._path is not None
        if not self.lines:
            return
        folder = Path(tempfile.gettempdir()) if files.is_remote(self._path) else unfinished.parent
        kept = folder / f"unfinished-{uuid.uuid4().hex[:6]}-{self._path.name}"
        os.truncate(unfinished, self._size)
        shutil.move(unfinished, kept)
        log.warning(
            "The work was stopped. The output for the first %s lines is kept in %s, and nothing "
            "was written to %s.",
            *(f"{self.lines:,}", kept, self._path),
        )


def form_of(first_line: str) -> str | None:
    """The format in which `decode` wrote the file that begins so, unless that is plain text."""
    further = r"(\1(alignments|confidence|doubts|(text|score)_\d+))*"
    if header := re.fullmatch(r"line([,\t])" + r"\1".join(COLUMNS[1:]) + further, first_line):
        return "csv" if header[1] == "," else "tsv"
    is_json = re.match(r'\{"line": ?\d+, ?"text":', first_line) and '"cut_off":' in first_line
    return "jsonl" if is_json else None


def texts(name: str, lines: Iterable[str], form: str) -> Iterator[str]:
    """The best text in each row of such a file."""
    rows = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in itertools.islice(rows, int(form != "jsonl"), None):
        try:
            if form == "jsonl":
                if not isinstance(text := json.loads(line)["text"], str):
                    raise TypeError
                yield text
            else:
                cell = next(csv.reader([line], delimiter=_mark(form), strict=True))[1]
                yield cell.removeprefix("'") if _FORMULA.match(cell) else cell
        except (ValueError, LookupError, TypeError, csv.Error):
            raise InputError(f"{name}, line {number} is not a row as decode writes it.") from None


def _flat(row: Row) -> Row:
    """With the further hypotheses as text_2, score_2 and so on."""
    further = enumerate(row.get("n_best", ())[1:], 2)
    return {**row, **{f"{key}_{n}": one[key] for n, one in further for key in ("text", "score")}}


def _cell(value: object) -> str:
    """A line break or a tab becomes a space."""
    if isinstance(value, str):
        return " ".join(value.splitlines()).replace("\t", " ")
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.6f}" if isinstance(value, float) else str(value).lower()


def _mark(form: str) -> str:
    return "," if form == "csv" else "\t"


def _is_same_file(output: Path | None, other: str | None) -> bool:
    if (output and files.is_remote(output)) or (other and files.is_remote(other)):
        return other is not None and str(output) == str(files.locate(other))
    try:
        written = os.fstat(1) if output is None else output.stat()
        read = os.fstat(0) if other is None else files.locate(other).stat()
    except OSError:
        return False
    return stat.S_ISREG(written.st_mode) and os.path.samestat(written, read)
