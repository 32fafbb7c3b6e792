"""The files that `decode`, `score` and `evaluate` read: lines of text, or a column of a table."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator

from absl import flags

from transformer.cli import common
from transformer.config import DataConfig
from transformer.data.reading import tables, text
from transformer.errors import InputError
from transformer.runtime import files

log = logging.getLogger(__name__)

_TABLE_OPTIONS = ("header", "delimiter", "quotes", "sheet")


@dataclasses.dataclass(frozen=True)
class _Options(DataConfig):
    path = "--"  # So that messages name the flags.


def define(values: flags.FlagValues, *sides: str) -> None:
    common.define_encoding(values)
    common.define_fields(values, _Options, [*(f"{s}_column" for s in sides), *_TABLE_OPTIONS])


def is_table(values: flags.FlagValues, path: str | None, side: str) -> bool:
    """A file is a table if its column is named, or if its format is one."""
    return values[f"{side}_column"].present > 0 or tables.suffix(path) in tables.STRUCTURED


def lines(
    values: flags.FlagValues, path: str | None, side: str, has_both: bool = False
) -> Iterator[str]:
    """A file's lines, or a table's column for `side`: "source", "target" or "system".

    With `has_both`, the same file is also given for the other side, so it is read as a corpus is.
    """
    if not (is_table(values, path, side) or (has_both and tables.suffix(path) in ("csv", "tsv"))):
        return _warning_of_rows(text.stream_lines(path, values.encoding), path, side)
    if path is None or files.local(path).is_fifo():
        raise InputError("A table is read several times, so it cannot come from a pipe.")
    files.opened(path).close()  # A missing file is named before a model is loaded.
    options = _Options(**common.given_fields(values, _Options))
    if side == "system":
        try:
            column = values.system_column or ("text" if _is_ours(path, options) else None)
            found = tables.Table(path, options.replace(target_column=column), ("target",))
            return iter([line for (line,) in found])
        except InputError as error:
            raise InputError(str(error).replace("--target_column", "--system_column")) from None
    sides = ("source", "target") if has_both else (side,)
    return (row[sides.index(side)] for row in tables.Table(path, options, sides))


def windows(values: flags.FlagValues, path: str | None, size: int) -> Iterator[list[str]]:
    """The sources, `size` at a time, or fewer when a pipe has no more for now."""
    if is_table(values, path, "source"):
        return text.windows(lines(values, path, "source"), size)
    found = text.stream_windows(path, size, values.encoding)
    return (window if i else _checked(window, path, "source") for i, window in enumerate(found))


def _is_ours(path: str, options: DataConfig) -> bool:
    """Whether `decode --format jsonl` wrote it."""
    is_lines = tables.suffix(path) == "jsonl"
    return is_lines and next(text.stream_lines(path, options.encoding), "").startswith('{"line": ')


def _warning_of_rows(found: Iterator[str], path: str | None, side: str) -> Iterator[str]:
    return itertools.chain(_checked(list(itertools.islice(found, 50)), path, side), found)


def _checked(first: list[str], path: str | None, side: str) -> list[str]:
    if tables.looks_like_table(path, first):
        log.warning(
            "%s is read as lines of text, but looks like a table. To read one of its columns, "
            "give --%s_column.",
            *(path or "Standard input", side),
        )
    return first
