"""The files that `decode`, `score` and `evaluate` read: lines of text, or a column of a table."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from absl import flags

from transformer.cli import common, outputs
from transformer.config import DataConfig
from transformer.config.schema import option
from transformer.data.reading import formats, tables, text
from transformer.errors import InputError
from transformer.runtime import files

log = logging.getLogger(__name__)

_LAYOUT = ("header", "delimiter", "quotes")


@dataclasses.dataclass(frozen=True)
class _Options(DataConfig):
    path = "--"  # So that messages name the flags.

    system_column: str | None = option(None)
    """The table's column with a system's outputs, by name or by number from 1."""


@dataclasses.dataclass(frozen=True)
class _Again:
    """Lines that are read anew each time, and never held."""

    read: Callable[[], Iterator[str]]

    def __iter__(self) -> Iterator[str]:
        return self.read()


def define(values: flags.FlagValues, *sides: str) -> None:
    """The flags for files of these sides: "source", "target" or "system"."""
    common.define_encoding(values)
    common.define_fields(values, _Options, [*(f"{s}_column" for s in sides), *_LAYOUT, "sheet"])


class Reader:
    """Opens a command's files as its flags say. What it returns can be read more than once."""

    def __init__(self, values: flags.FlagValues, run: str | None = None) -> None:
        """A table's columns are looked for by the names that they had in training `run`."""
        given = common.given_fields(values, _Options)
        self._options, self._run = _Options(**given), run
        self._unused = {x for x in given if x.endswith("_column") or x in (*_LAYOUT, "sheet")}

    def lines(self, path: str | None, side: str, *, among_others: bool = False) -> Iterable[str]:
        """A file's lines, or a table's column for `side`. Those of a pipe are held in memory.

        With `among_others`, the side has several files, and its column may be meant for others.
        """
        options, name = self._options, path or "Standard input"
        column, regular = getattr(options, f"{side}_column"), _regular(path)
        path, kind = regular or path, tables.suffix(regular or path)
        if kind in ("parquet", "tmx", "xlsx"):
            return _column(self._table(path, (side,)), 0)
        longest = formats.MAX_JSON_BYTES if kind in tables.STRUCTURED else text.MAX_LINE_BYTES
        read = functools.partial(text.raw_lines, path, options.encoding, longest)
        raw = _Again(read) if regular else _held(read())
        head = list(itertools.islice(raw, tables.SAMPLE))
        is_named = column and (not among_others or tables.looks_like_table(path, head))
        if options.delimiter == "none" and not is_named:
            self._unused.discard("delimiter")
            return _Again(lambda: map(text.clean, raw))
        form = outputs.form_of(head[0]) if head else None
        if form and (among_others or column in (None, "text")):
            self._unused.discard(f"{side}_column")
            if form != "jsonl" or side == "system":
                return _Again(lambda: map(text.clean, outputs.texts(name, raw, form)))
        if is_named or kind in tables.SUFFIXES:
            return _column(self._table(path, (side,)), 0)
        if side == "system" and _is_n_best(head):
            log.info(
                "%s is read as n-best lists, so the text before each line's first tab is scored. "
                "--system_column chooses another column.",
                name,
            )
            return _Again(lambda: (text.clean(line.partition("\t")[0]) for line in raw))
        tables.refuse_as_lines(name, head, options, _advice(side, regular))
        return _Again(lambda: map(text.clean, raw))

    def both(self, source: str | None, target: str) -> tuple[Iterable[str], Iterable[str]]:
        """Sources and targets. One table that is given for both is read as a corpus is."""
        options = self._options
        is_table = tables.suffix(target) in tables.SUFFIXES and options.delimiter != "none"
        if not ((is_table or options.target_column) and is_same_file(source, target)):
            return self.lines(source, "source"), self.lines(target, "target")
        table = self._table(target, ("source", "target"))
        return _column(table, 0), _column(table, 1)

    def windows(self, path: str | None, size: int) -> tuple[Iterator[list[str]], int | None]:
        """The sources, `size` at a time, and their number.

        A regular file is read through first, so that a fault anywhere in it shows before the work.
        A pipe gives the lines that it has for now, and no number.
        """
        if _regular(path) or self._options.source_column or tables.suffix(path) in tables.SUFFIXES:
            lines = self.lines(path, "source")
            return text.windows(lines, size), sum(1 for _ in lines)
        if self._options.delimiter == "none":
            self._unused.discard("delimiter")
        found = text.stream_windows(path, size, self._options.encoding)

        def checked() -> Iterator[list[str]]:
            for window in itertools.islice(found, 1):
                name = path or "Standard input"
                tables.refuse_as_lines(name, window, self._options, _advice("source", None))
                yield window
            yield from found

        return checked(), None

    def refuse_unused(self) -> None:
        """Call it once all files are open."""
        for name in sorted(self._unused):
            raise InputError(f"--{name} has no effect: none of the files is such a table.")

    def _table(self, path: str | None, sides: tuple[str, ...]) -> tables.Table:
        if path is None or files.locate(path).is_fifo():
            raise InputError("A table is read several times, so it cannot come from a pipe.")
        kind = tables.suffix(path)
        self._unused -= {f"{side}_column" for side in sides}
        self._unused -= {"header", "sheet"} if kind == "xlsx" else set()
        self._unused -= set() if kind in tables.STRUCTURED else set(_LAYOUT)
        known = {}
        if self._run and (files.locate(self._run) / "run.json").is_file():
            from transformer.storage.runs import Run

            known = Run(self._run).columns()
        return tables.Table(path, self._options, sides, known=known, keep_blank_rows=True)


def is_same_file(first: str | None, second: str) -> bool:
    if first and (files.is_remote(first) or files.is_remote(second)):
        return files.locate(first) == files.locate(second)
    with contextlib.suppress(OSError):
        return first is not None and files.locate(first).samefile(files.locate(second))
    return False


def _column(table: tables.Table, index: int) -> Iterable[str]:
    return _Again(lambda: (row[index] for row in table))


def _held(lines: Iterator[str]) -> Iterable[str]:
    """Keeps the lines of a pipe, as far as they have been read."""
    start = itertools.tee(lines)[0]
    return _Again(lambda: itertools.tee(start)[1])


def _is_n_best(head: list[str]) -> bool:
    """Whether every line has texts between tabs, and not a number and then a text."""
    rows = [line.split("\t") for line in head if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        return False
    first, second = (any(c.isalpha() for row in rows for c in row[i]) for i in (0, 1))
    return first or not second


def _regular(path: str | None) -> str | None:
    """A name by which the file can be read again. Standard input has one after `< file`."""
    if path is not None and not re.match(r"/dev/(stdin|fd/)", path):
        return path if files.locate(path).is_file() else None
    real = Path(path or "/dev/stdin").resolve()
    with contextlib.suppress(OSError):
        if real.is_file() and real.parent != Path("/dev/fd") and os.access(real, os.R_OK):
            return str(real) if path or not os.lseek(0, 0, os.SEEK_CUR) else None
    return None


def _advice(side: str, regular: str | None) -> str:
    return f"To read one column, give {'' if regular else 'it as a file, with '}--{side}_column."
