"""Reads the input of `decode`, `score` and `evaluate`: lines of text, or a column of a table."""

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
class _TableFlags(DataConfig):
    """The config fields that say how a table is read, as the flags of a command."""

    path = "--"  # So that messages name the flags.

    system_column: str | None = option(None)
    """The table's column with a system's outputs, by name or by number from 1."""


@dataclasses.dataclass(frozen=True)
class _Rereadable:
    """An iterable that reads its lines anew each time, and so never holds them in memory."""

    read: Callable[[], Iterator[str]]

    def __iter__(self) -> Iterator[str]:
        return self.read()


def define(values: flags.FlagValues, *sides: str) -> None:
    """Defines the flags for the files of these sides: "source", "target" or "system"."""
    common.define_encoding(values)
    common.define_fields(
        values, _TableFlags, [*(f"{side}_column" for side in sides), *_LAYOUT, "sheet"]
    )


class InputReader:
    """Opens a command's files as its flags say. What it returns can be read more than once."""

    def __init__(self, values: flags.FlagValues, run: str | None = None) -> None:
        """A table's columns are looked for by the names that they had in the training of `run`."""
        given = common.given_fields(values, _TableFlags, skip=["system_prompt"])
        self._is_chat = bool(given.pop("chat", False))
        self._options, self._run = _TableFlags(**given), run
        self._unused = {
            name for name in given if name.endswith("_column") or name in (*_LAYOUT, "sheet")
        }

    def lines(self, path: str | None, side: str, *, among_others: bool = False) -> Iterable[str]:
        """Returns a file's lines, or a table's column for `side`. A pipe's are held in memory.

        With `among_others`, the side has several files, so its column flag may be meant for
        another.
        """
        options, name = self._options, path or "Standard input"
        column, regular = getattr(options, f"{side}_column"), _regular_file(path)
        path, kind = regular or path, tables.suffix(regular or path)
        if kind in ("parquet", "tmx", "xlsx") or self._is_catalogue(path):
            return _column(self._table(path, (side,)), 0)
        longest = formats.MAX_JSON_BYTES if kind in tables.STRUCTURED else text.MAX_LINE_BYTES
        read = functools.partial(text.raw_lines, path, options.encoding, longest)
        raw_lines = _Rereadable(read) if regular else _buffered(read())
        head = list(itertools.islice(raw_lines, tables.SAMPLE))
        has_column_flag = column and (not among_others or tables.looks_like_table(path, head))
        if options.delimiter == "none" and not has_column_flag:
            self._unused.discard("delimiter")
            return _Rereadable(lambda: map(text.clean, raw_lines))
        output_format = outputs.format_of(head[0]) if head else None
        if output_format and (among_others or column in (None, "text")):
            self._unused.discard(f"{side}_column")
            if output_format != "jsonl" or side == "system":
                return _Rereadable(
                    lambda: map(text.clean, outputs.texts(name, raw_lines, output_format))
                )
        if has_column_flag or kind in tables.SUFFIXES:
            return _column(self._table(path, (side,)), 0)
        if side == "system" and _is_n_best(head):
            log.info(
                "%s is read as n-best lists, so the text before each line's first tab is scored. "
                "--system_column chooses another column.",
                name,
            )
            return _Rereadable(lambda: (text.clean(line.partition("\t")[0]) for line in raw_lines))
        tables.refuse_as_lines(name, head, options, _advice(side, regular))
        return _Rereadable(lambda: map(text.clean, raw_lines))

    def both(self, source: str | None, target: str) -> tuple[Iterable[str], Iterable[str]]:
        """Returns the sources and the targets. One table that has both is read as a corpus is."""
        options = self._options
        has_suffix = tables.suffix(target) in tables.SUFFIXES and options.delimiter != "none"
        is_table = has_suffix or self._is_catalogue(target)
        if not ((is_table or options.target_column) and is_same_file(source, target)):
            if self._is_catalogue(source) and self._is_catalogue(target):
                raise InputError(
                    f"{source} and {target} are two catalogues, whose entries need not correspond. "
                    f"A catalogue holds both sides, so give {target} for both."
                )
            return self.lines(source, "source"), self.lines(target, "target")
        table = self._table(target, ("source", "target"))
        return _column(table, 0), _column(table, 1)

    def windows(self, path: str | None, size: int) -> tuple[Iterator[list[str]], int | None]:
        """Returns the sources in windows of `size` lines, and the number of lines.

        A regular file is read through first, so that a fault anywhere in it shows before the work.
        A pipe gives the lines that have arrived so far, and no number.
        """
        if (
            _regular_file(path)
            or self._options.source_column
            or tables.suffix(path) in tables.SUFFIXES
            or self._is_catalogue(path)
        ):
            lines = self.lines(path, "source")
            return text.windows(lines, size), sum(1 for _ in lines)
        if self._options.delimiter == "none":
            self._unused.discard("delimiter")
        windows = text.stream_windows(path, size, self._options.encoding)

        def checked() -> Iterator[list[str]]:
            for index, window in enumerate(windows):
                if index == 0:
                    name = path or "Standard input"
                    tables.refuse_as_lines(name, window, self._options, _advice("source", None))
                yield window

        return checked(), None

    def refuse_unused(self) -> None:
        """Rejects a table's flag that no file has used. Call it once all files are open."""
        if self._unused:
            name = min(self._unused)
            raise InputError(f"--{name} has no effect: none of the files is such a table.")

    def _is_catalogue(self, path: str | None) -> bool:
        return tables.is_catalogue(path) and self._options.delimiter != "none"

    def _table(self, path: str | None, sides: tuple[str, ...]) -> tables.Table:
        if path is None or files.locate(path).is_fifo():
            raise InputError("A table is read several times, so it cannot come from a pipe.")
        kind = tables.suffix(path)
        self._unused -= {f"{side}_column" for side in sides}
        if kind == "xlsx":
            self._unused -= {"header", "sheet"}
        if kind not in tables.STRUCTURED:
            self._unused -= set(_LAYOUT)
        trained_columns, has_prompts = {}, self._is_chat
        if self._run and (files.locate(self._run) / "run.json").is_file():
            from transformer.storage.runs import Run

            trained_columns = Run(self._run).columns()
            has_prompts = has_prompts or Run(self._run).config().data.has_prompts
        options = self._options.replace(chat=has_prompts)
        return tables.Table(path, options, sides, known=trained_columns, keep_blank_rows=True)


def is_same_file(first: str | None, second: str) -> bool:
    """Returns whether two paths name one file. Standard input, which is None, never does."""
    if first and (files.is_remote(first) or files.is_remote(second)):
        return files.locate(first) == files.locate(second)
    with contextlib.suppress(OSError):
        return first is not None and files.locate(first).samefile(files.locate(second))
    return False


def _column(table: tables.Table, index: int) -> Iterable[str]:
    return _Rereadable(lambda: (row[index] for row in table))


def _buffered(lines: Iterator[str]) -> Iterable[str]:
    """Returns the lines of a pipe so that they can be read again, by keeping those already read."""
    start = itertools.tee(lines)[0]
    return _Rereadable(lambda: itertools.tee(start)[1])


def _is_n_best(head: list[str]) -> bool:
    """Returns whether every line has texts between tabs, and not a number and then a text."""
    rows = [line.split("\t") for line in head if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        return False

    def has_letters(column: int) -> bool:
        return any(character.isalpha() for row in rows for character in row[column])

    return has_letters(0) or not has_letters(1)


def _regular_file(path: str | None) -> str | None:
    """Returns a name by which the input can be read again, or None if it is a pipe.

    Standard input has such a name after `< file`, if none of it has been read.
    """
    if path is not None and not re.match(r"/dev/(stdin|fd/)", path):
        return path if files.locate(path).is_file() else None
    real = Path(path or "/dev/stdin").resolve()
    with contextlib.suppress(OSError):
        if real.is_file() and real.parent != Path("/dev/fd") and os.access(real, os.R_OK):
            return str(real) if path or not os.lseek(0, 0, os.SEEK_CUR) else None
    return None


def _advice(side: str, regular: str | None) -> str:
    return f"To read one column, give {'' if regular else 'it as a file, with '}--{side}_column."
