"""Reads a glossary from any table that a memory can be read from."""

import dataclasses
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from transformer.config import DataConfig
from transformer.data.reading import delimited, formats, headings, tables, text, xlsx
from transformer.errors import InputError
from transformer.runtime import files
from transformer.translation.glossary.source_terms import Glossary

log = logging.getLogger(__name__)

_SIDES = ("source", "target")
_MAX_TITLE_ROWS = 5
# Weblate puts a term such as +1 between apostrophes, so that it is not taken for a formula.
_GUARDED_TERM = re.compile(r"'([=+@|%-].*)'")

# A cell may be empty, have a dash or a question mark, or show a formula's error such as #N/A.
_NO_TRANSLATION = re.compile(r"[-–—?]*|#(?:N/[AD]|NV|[A-Z/0]+[!?])")


@dataclasses.dataclass(frozen=True)
class Layout(DataConfig):
    """The options by which a glossary's table is read, such as its columns."""

    path = "--glossary_"  # Messages then name the command's flags.


def read(path: str | Path, layout: Layout, columns: Mapping[str, str]) -> Glossary:
    """Returns the translated terms of a table. `columns` are the model's names for its sides."""
    path = str(path)
    if files.locate(path).is_fifo():
        raise InputError("A glossary is read several times, so it cannot come from a pipe.")
    if tables.suffix(path) == "tbx":
        raise InputError(
            f"{path} is a TBX file, which is not read. Export the glossary as XLIFF, PO or CSV."
        )
    rows: Iterable[tuple[str, ...]] = _terms_of_json_object(path, layout.encoding)
    column_names = {}
    if not rows:
        first_row = _first_row(path, layout)
        table = tables.Table(path, _with_detected_header(layout, first_row), _SIDES, known=columns)
        is_weblate_export = _has_names(first_row, *_SIDES, "fuzzy")
        rows, column_names = _approved(table) if is_weblate_export else table, table.column_names()

    terms, untranslated = [], []
    for source, target in rows:
        if not _NO_TRANSLATION.fullmatch(target.strip()):
            terms.append((source, target))
        elif source:
            untranslated.append(source)
    if not terms:
        raise InputError(f"The glossary {path} has no terms with a translation.")
    if untranslated:
        message = "%s: %d terms have no translation, such as %r, and are left out."
        log.warning(message, path, len(untranslated), untranslated[0])
    return Glossary(terms, f"The glossary {path}", column_names)


def _terms_of_json_object(path: str, encoding: str | None) -> list[tuple[str, str]]:
    """Returns the terms of a file such as {"dog": "Hund"}, or none for any other file."""
    if tables.suffix(path) != "json":
        return []
    try:
        content = "\n".join(text.raw_lines(path, encoding, formats.MAX_JSON_BYTES))
        members = json.loads(content, object_pairs_hook=tuple)  # This keeps repeated keys.
    except (json.JSONDecodeError, RecursionError):  # The table's reader says what is wrong.
        return []
    if not isinstance(members, tuple) or not all(isinstance(term, str) for _, term in members):
        return []
    text.refuse_surrogates("".join(map("".join, members)), path)
    is_record = len(members) == 2 and _is_header(*(key for key, _ in members))
    return [] if is_record else list(members)


def _first_row(path: str, layout: Layout) -> list[str]:
    """Returns the first row of a CSV file or a sheet, and nothing for any other table.

    Titles do not count if a header follows them, which is a wide row with `source` and `target`,
    or two names of columns below a blank row.
    """
    kind = tables.suffix(path)
    if kind == "xlsx":
        records = xlsx.rows(path, layout, warn=lambda message: None)
    elif kind in tables.STRUCTURED or files.locate(path).is_dir():
        return []
    else:
        options = (layout.delimiter, layout.quotes, layout.path)
        records = delimited.records(lambda: text.raw_lines(path, layout.encoding), path, *options)
    sample = itertools.islice(records, tables.SAMPLE)
    rows = {number: cells for number, cells in sample if "".join(cells).strip()}
    for number, cells in rows.items():
        is_below_titles = number <= _MAX_TITLE_ROWS and number - 1 not in rows
        if len(cells) == 2 and is_below_titles and _is_header(*cells):
            return cells
        if len(cells) > 2 and _has_names(cells, *_SIDES):
            return cells
    return next(iter(rows.values()), [])


def _has_names(row: list[str], *names: str) -> bool:
    return set(names) <= set(map(headings.normal, row))


def _with_detected_header(layout: Layout, first_row: list[str]) -> Layout:
    """Returns the layout with the header and columns that the first row shows, unless given.

    A corpus's header and columns stand out from its sentences, but terms are as short as the names
    of columns, and shorter than their explanations.
    """
    if layout.source_column or layout.target_column or layout.header is not None:
        return layout
    if _has_names(first_row, *_SIDES):
        return layout.replace(source_column="source", target_column="target")
    if len(first_row) != 2 or not all(map(str.strip, first_row)):
        return layout
    if _is_header(*first_row):
        return layout.replace(header=True)
    return layout.replace(header=False, source_column="1", target_column="2")


def _is_header(source: str, target: str) -> bool:
    """Returns whether a row names two columns, as `source` and `target` or `en` and `de` do.

    `English` and `Englisch` name the same language, so they are a term and its translation.
    """
    first = headings.heading(source)
    second = first and headings.heading(target)
    return bool(first and second and first.is_sure and second.is_sure and first != second)


def _approved(table: tables.Table) -> Iterator[tuple[str, ...]]:
    """Yields the terms of Weblate's CSV or XLSX export that are not marked as fuzzy."""
    marks = tables.Table(table.path, table.config.replace(source_column="fuzzy"), ("source",))
    for row, (mark,) in zip(table, marks, strict=True):
        if mark.lower() not in ("true", "1", "yes"):
            guarded = map(_GUARDED_TERM.fullmatch, row)
            yield tuple(
                match[1].replace("\\|", "|") if match else term
                for term, match in zip(row, guarded, strict=True)
            )
