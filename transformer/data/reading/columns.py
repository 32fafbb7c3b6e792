"""Chooses the source and target columns of a table, of JSON records or of a TFDS dataset.

A column is taken from its option, or else from its name in training, or else it is guessed. A guess
that could be wrong is rejected with a list of the columns.
"""

import dataclasses
import itertools
import logging
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from transformer.config import DataConfig
from transformer.data import language_codes
from transformer.data.reading import text
from transformer.data.reading.headings import ROLES, heading, language, normal, words
from transformer.errors import InputError

log = logging.getLogger(__name__)

_SAMPLE = 200  # This many records are examined to choose the columns.
_MAX_LISTED = 12  # A message lists at most this many columns.
_URL_OR_IDENTIFIER = re.compile(r"\s*(\w+://\S*|[!-~]*\d[!-~]*)\s*", re.ASCII)

Log = Callable[[int, str], None]  # It takes a logging level and a message.


def as_line(cell: str) -> str:
    """Returns the text of a cell as one clean line."""
    return text.clean(re.sub(r"\r?\n", " ", cell)).strip()


def as_lines(cell: str) -> str:
    """Returns the clean text of a cell, with its line breaks and its indentation."""
    return text.clean(cell.replace("\r\n", "\n"))


def as_text(value: Any) -> str:
    """Converts a field of any type to text. Null is empty, and so is the NaN of pandas."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None or value != value else str(value)


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    """Flattens a nested record into its values by dotted name, such as `translation.en`."""
    if not isinstance(value, Mapping | list):
        return {path: value}
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # A map of Parquet.
        value = dict(value)
    items = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
    return {
        name: leaf
        for key, inner in items
        for name, leaf in leaves(inner, f"{path}.{key}" if path else str(key)).items()
    }


def select_fields(
    name: str,
    unit: str,
    records: Iterable[tuple[int, dict[str, Any]]],
    config: DataConfig,
    sides: Sequence[str],
    report: Log = log.log,
    chooser: Callable[[list[str], list[list[str]]], list[int]] | None = None,
) -> Iterator[list[str]]:
    """Yields the text of each side from records whose fields have names.

    Args:
        name: What messages call the file or dataset.
        unit: What messages call a record, such as "line" or "row".
        records: Each record with its number. Its fields may be in any order.
        config: The options that may name the columns.
        sides: "source" and "target", or one of them.
        report: Logs a message.
        chooser: Replaces `choose`. It takes the field names and a sample of rows.
    """
    records = iter(records)
    head = list(itertools.islice(records, _SAMPLE))
    if not head:
        return
    names = list(dict.fromkeys(key for _, record in head for key in record))
    rows = []
    for _, record in head:
        cells = (as_text(record.get(key)) for key in names)
        rows.append([cell if text.is_text(cell) else "" for cell in cells])
    indices = chooser(names, rows) if chooser else choose(name, names, rows, config, sides, report)
    keys = [names[index] for index in indices]

    incomplete_count, first_incomplete = 0, ""
    for number, record in itertools.chain(head, records):
        # TMX and Parquet records give "" for an absent key. The other formats raise KeyError.
        if absent := [key for key in keys if key not in record]:
            incomplete_count += 1
            if not first_incomplete:
                first_incomplete = f"{unit} {number} has {', '.join(record)} and no {absent[0]}"
        try:
            fields = [as_text(record[key]) for key in keys]
        except KeyError as missing:
            raise InputError(f"{name}, {unit} {number} has no {missing}.") from None
        text.refuse_surrogates("".join(fields), f"{name}, {unit} {number}")
        yield fields
    if incomplete_count:
        report(
            logging.WARNING,
            f"{name}: {incomplete_count:,} {unit}s lack a side; {first_incomplete}.",
        )


@dataclasses.dataclass(frozen=True)
class _Sample:
    """The first rows of a table, by column, and how messages describe them."""

    names: list[str]  # A column without a header has an empty name.
    cells: list[list[str]]  # The non-empty cells of each column.

    def short_name(self, column: int) -> str:
        """Returns the last part of a nested name, such as the `en` of `translation.en`."""
        return self.names[column].rpartition(".")[2]

    def label(self, column: int) -> str:
        name = self.names[column]
        return f"{column + 1} {name[:40]!r}" if name else str(column + 1)

    def listing(self) -> str:
        labels = [self.label(column) for column in range(len(self.names))[:_MAX_LISTED]]
        if len(self.names) > _MAX_LISTED:
            labels.append("...")
        return ", ".join(labels)

    def preview(self) -> str:
        """Returns a line for each column that shows the start of its first cell."""
        lines = []
        for column, cells in enumerate(self.cells[:_MAX_LISTED]):
            start = cells[0][:99] if cells else ""
            excerpt = textwrap.wrap(start, 60)[0] if start.strip() else ""
            lines.append(f"\n  {self.label(column)}: {excerpt!r}")
        return "".join(lines)


def choose(
    name: str,
    names: list[str],
    rows: list[list[str]],
    config: DataConfig,
    sides: Sequence[str],
    report: Log = log.log,
    known: Mapping[str, str] | None = None,
) -> list[int]:
    """Returns the index of each side's column.

    Args:
        name: What messages call the file or dataset.
        names: The name of each column, which is empty if there is no header.
        rows: A sample of the rows.
        config: The options that may name the columns.
        sides: "source" and "target", or one of them.
        report: Logs which column was taken for a side that no option names.
        known: The name that each side had in training. It counts where no option is given.
    """
    known = known or {}
    cells = [[row[i] for row in rows if i < len(row) and row[i].strip()] for i in range(len(names))]
    sample = _Sample(names, cells)
    options = {side: f"{config.path}{side}_column" for side in sides}
    chosen: dict[str, int] = {}

    # First take the columns that the options name.
    for side in sides:
        if given := getattr(config, f"{side}_column"):
            matches = _matching_columns(given, list(map(normal, names)))
            if len(matches) != 1:
                amount = "several columns" if matches else "no column"
                raise InputError(
                    f"{options[side]}: {name} has {amount} {given!r}. "
                    f"It has {sample.listing()}.{sample.preview()}"
                )
            chosen[side] = matches[0]

    # Then take the columns that are named as in training.
    for side in sides:
        column = _column_as_in_training(known.get(side, ""), sample)
        if side not in chosen and column is not None and column not in chosen.values():
            chosen[side] = column
            report(logging.INFO, f"{name}: the {side} is column {sample.label(column)}.")

    # Guess the rest.
    if open_sides := [side for side in sides if side not in chosen]:
        if len(rows) == 1 and len(names) > 2 * _MAX_LISTED:
            raise InputError(
                f"{name} holds one record with {len(names):,} values, and not a record for each "
                'pair. In pandas, save it with orient="records".'
            )
        candidates = _candidates(sample, chosen, open_sides)
        guessed = dict(zip(open_sides, candidates, strict=False))
        chosen |= guessed
        is_doubtful = len(names) > 1 and not all(
            _can_be_side(sample, column, side) for side, column in guessed.items()
        )
        has_rival = "target" in guessed and len(sides) > 1 and _has_rival(chosen, cells)
        # A model may read a related language, but it writes only the one that it was trained on.
        trained_target = known.get("target", "")
        is_wrong_language = "target" in guessed and _are_different_languages(
            trained_target, sample.short_name(guessed["target"])
        )
        if len(candidates) != len(open_sides) or is_doubtful or has_rival or is_wrong_language:
            remark = f", and none for the model's {trained_target}" if is_wrong_language else ""
            raise InputError(
                f"{name} has the columns {sample.listing()}{remark}. Choose by name or number: "
                f"{' and '.join(options[side] for side in open_sides)}.{sample.preview()}"
            )
        for side, column in guessed.items():
            report(logging.INFO, f"{name}: the {side} is column {sample.label(column)}.")

    if len(set(chosen.values())) < len(sides):
        raise InputError(f"{name}: {' and '.join(options.values())} are the same column.")
    return [chosen[side] for side in sides]


def _column_as_in_training(training_name: str, sample: _Sample) -> int | None:
    """Returns the only column of text that has this name or names its language, if there is one."""
    if not training_name:
        return None
    names = [normal(sample.short_name(column)) for column in range(len(sample.names))]
    matches = [column for column, name in enumerate(names) if name == normal(training_name)]
    if not matches and (wanted := _language_of(training_name)):  # `English` matches `en_GB`.
        codes = [_language_of(sample.short_name(column)) for column in range(len(names))]
        closest = language_codes.closest(wanted, filter(None, codes))
        matches = [column for column, code in enumerate(codes) if code in closest]
    if len(matches) != 1:
        return None
    cells = sample.cells[matches[0]]
    return matches[0] if _has_words(cells) and not _are_labels(cells) else None


def _candidates(sample: _Sample, chosen: Mapping[str, int], open_sides: list[str]) -> list[int]:
    """Returns the columns that could hold the sides that are still open, the source first."""
    columns = [column for column in range(len(sample.names)) if column not in chosen.values()]
    if len(columns) > len(open_sides):
        columns = [column for column in columns if _has_words(sample.cells[column])]
        if not chosen:
            columns = _unambiguous_columns(sample, columns, open_sides)

    def source_first(column: int) -> int:
        name = sample.short_name(column)
        return int(_names_role(name, "target")) - int(_names_role(name, "source"))

    return sorted(columns, key=source_first)


def _can_be_side(sample: _Sample, column: int, side: str) -> bool:
    """Returns whether a guess is plausible. Numbers or labels need a name that says so."""
    cells, name = sample.cells[column], sample.short_name(column)
    is_text = _has_words(cells) and (len(cells) <= 2 or not _are_labels(cells))
    return is_text or _names_role(name, side) or _names_language(name)


def _unambiguous_columns(sample: _Sample, columns: list[int], sides: Sequence[str]) -> list[int]:
    """Returns the `columns` that hold the sides, or [] if their names and number leave a doubt."""
    names = [sample.short_name(column) for column in range(len(sample.names))]
    headings = {i: parsed for i, name in enumerate(names) if (parsed := heading(name))}
    text_columns = [i for i in columns if not _are_labels(sample.cells[i])]

    if text_columns == columns and len(text_columns) == len(sides):
        # There is one column of text for each side. It is only doubtful to take a column without
        # a meaningful name while another column that has one is passed over.
        well_named = {i for i, parsed in headings.items() if "id" not in parsed.meaning}
        is_clear = well_named <= set(text_columns) or set(text_columns) <= well_named
        return text_columns if is_clear else []

    by_size = sorted(text_columns, key=lambda i: sum(map(len, sample.cells[i])))
    longest = set(by_size[-len(sides) :])
    by_role = set()
    for side in sides:
        matches = [
            i
            for i in text_columns
            if _names_role(names[i], side) and (i in headings or i in longest)
        ]
        if len(matches) == 1:
            by_role.add(matches[0])
    by_language = {i for i in text_columns if i in headings and headings[i].has_language}
    by_language |= {i for i in longest if normal(names[i]) == "id"}  # Here it means Indonesian.

    if len(by_role) == len(sides) and len(by_language - by_role) < 2:
        return sorted(by_role)
    if len(sides) == 2 and by_language == longest and len(by_role) < 2:
        return sorted(by_language)
    return []


def _has_rival(chosen: Mapping[str, int], cells: list[list[str]]) -> bool:
    """Returns whether another column has words, and about as much text as a chosen one."""
    sizes = [sum(map(len, column)) if _has_words(column) else 0 for column in cells]
    smallest = min(sizes[i] for i in chosen.values())
    return any(3 * size > 2 * smallest for i, size in enumerate(sizes) if i not in chosen.values())


def _names_language(name: str) -> bool:
    parsed = heading(name)
    return parsed is not None and parsed.has_language


def _language_of(name: str) -> str | None:
    """Returns the code of the language that a column is named for, if it is."""
    return language(name) if name and _names_language(name) else None


def _are_different_languages(first: str, second: str) -> bool:
    first_code, second_code = _language_of(first), _language_of(second)
    return bool(first_code and second_code and not language_codes.matches(first_code, second_code))


def _names_role(name: str, side: str) -> bool:
    """Returns whether a column's name has a word for this side, such as `src` for the source."""
    return bool(ROLES[side] & words(name))


def _has_words(cells: list[str]) -> bool:
    """Returns whether most cells have letters, and are neither URLs nor identifiers like doc-17."""
    count = sum(
        any(map(str.isalpha, cell)) and not _URL_OR_IDENTIFIER.fullmatch(cell[:300])
        for cell in cells
    )
    return 2 * count > len(cells)


def _are_labels(cells: list[str]) -> bool:
    """Returns whether a few short values recur, as in a column of languages or domains."""
    max_words = 2 if len(cells) < 40 else 6
    is_short = all(len(cell) <= 12 * max_words and len(cell.split()) <= max_words for cell in cells)
    return is_short and len(set(cells)) <= max(1, len(cells) // 20) < len(cells)


def _matching_columns(given: str, names: list[str]) -> list[int]:
    """Returns the columns that `given` refers to, among columns with these normalised names.

    It is compared in turn with whole names, the last parts of nested names, column numbers, and
    languages without their regions, such as the `en` of `en-US`.
    """
    last_parts = [name.rpartition(".")[2] for name in names]
    numbers = [str(number) for number in range(1, len(names) + 1)]
    languages = [name.partition("-")[0] for name in names]
    for aliases in (names, last_parts, numbers, languages):
        if matches := [i for i, alias in enumerate(aliases) if alias == normal(given)]:
            return matches
    return []
