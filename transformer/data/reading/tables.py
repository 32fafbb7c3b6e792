"""Reads a corpus from one table: CSV, TSV, JSON, Parquet, TMX, an Excel workbook, or catalogues.

The header and the columns are detected. Where that is ambiguous, the error names the option to set.
"""

import collections
import dataclasses
import functools
import itertools
import logging
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from transformer.config import DataConfig
from transformer.data.reading import (
    catalogue_tables,
    catalogues,
    conversations,
    delimited,
    formats,
    text,
    tmx,
    xlsx,
)
from transformer.data.reading.columns import as_line, as_lines, choose, select_fields
from transformer.data.reading.delimited import Record
from transformer.data.reading.headings import normal, possible_heading
from transformer.errors import InputError
from transformer.runtime import files

log = logging.getLogger(__name__)

# The suffixes of files that make no sense as lines of text.
STRUCTURED = ("json", "jsonl", "ndjson", "parquet", "tmx", "xlsx", *catalogues.SUFFIXES)
SUFFIXES = (*STRUCTURED, "csv", "tsv")
VERSION = 4  # Part of the cache's keys. Raise it when a table comes to be read differently.
SAMPLE = 200  # This many lines or rows are examined to detect a file's layout.
_MAX_TITLE_ROWS = 10
_PROMPT_COLUMNS = {"prompt", "completion"}  # The usual names in fine-tuning.


def suffix(path: object) -> str:
    """Returns a file's extension in lower case, without the dot and ignoring a final .gz."""
    return str(path).lower().removesuffix(".gz").rpartition(".")[2]


def is_catalogue(path: str | None) -> bool:
    """Returns whether a path is a PO or XLIFF file, or a folder, which is read for such files."""
    return bool(path and (suffix(path) in catalogues.SUFFIXES or files.locate(path).is_dir()))


def looks_like_table(path: object, lines: Sequence[str]) -> bool:
    """Returns whether the suffix is a table's, or most `lines` have tabs or are JSON or TMX."""
    lines = [line.strip() for line in lines[:SAMPLE] if line.strip()]
    matches = (re.search(r'\t|^(\{?\s*"[^"]*"\s*:|</?(tu|tuv|seg)\b)', line) for line in lines)
    return suffix(path) in SUFFIXES or 2 * sum(map(bool, matches)) > len(lines)


def refuse_as_lines(path: object, lines: Sequence[str], config: DataConfig, advice: str) -> None:
    """Rejects a table that is about to be read as plain text. `lines` are its first lines."""
    if config.delimiter != "none" and looks_like_table(path, lines):
        raise InputError(
            f"{path} looks like a table, and not like lines of text. {advice} To take each whole "
            f"line as it is, set {config.path}delimiter=none."
        )


def _has_word_above_numbers(rows: Sequence[Record]) -> bool:
    """Returns whether the first row has a word above a column of numbers."""
    columns = zip(*(map(str.strip, cells) for _, cells in rows), strict=False)
    return len(rows) > 3 and any(
        top.isalpha() and all(map(str.isdecimal, below)) for top, *below in columns
    )


@dataclasses.dataclass(frozen=True)
class Table:
    """A table file. Each iteration reads it anew, and yields a line of text for each side.

    If the config `has_prompts`, the text keeps its line breaks, and a record may be a chat.
    """

    path: str
    config: DataConfig
    sides: tuple[str, ...]  # "source" and "target", or one of them.
    # The messages that reading has logged, with their levels, so that each is logged only once.
    remarks: dict[str, int] = dataclasses.field(default_factory=dict, compare=False)
    # The name that each side's column had in training.
    known: Mapping[str, str] = dataclasses.field(default_factory=dict)
    keep_blank_rows: bool = False  # Decoding keeps them, since each row gets a line of output.
    is_quiet: bool = False
    _column_names: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        clean = as_lines if self.config.has_prompts else as_line
        for cells in self._read_cells():
            yield tuple(map(clean, cells))

    def holds_chats(self) -> bool:
        """Returns whether the records are read as lists of messages."""
        if not self.config.has_prompts or self._has_column_option() or is_catalogue(self.path):
            return False
        file_format = self._format()
        if file_format in ("xlsx", "tmx") or file_format not in STRUCTURED:
            return False
        _, records = self._records(file_format)
        return any(conversations.is_chat(record) for _, record in itertools.islice(records, SAMPLE))

    def column_names(self) -> dict[str, str]:
        """Returns the name of each side's column, for the sides whose columns have names."""
        if is_catalogue(self.path):
            return {side: getattr(self.catalogue, f"{side}_language") for side in self.sides}
        next(iter(self), None)  # Reading the first row chooses the columns.
        return {side: name for side, name in self._column_names.items() if name}

    @functools.cached_property
    def catalogue(self) -> catalogue_tables.Selection:
        """The messages of a table that `is_catalogue`, which are read only once."""
        chosen = catalogue_tables.read(self.path, self.config, self.known)
        direction = f"from {chosen.source_language} to {chosen.target_language}"
        self.log_once(logging.INFO, f"{self.path}: {len(chosen.pairs):,} pairs {direction}.")
        return chosen

    def log_once(self, level: int, message: str) -> None:
        if message not in self.remarks and not self.is_quiet:
            self.remarks[message] = level
            log.log(level, "%s", message)

    def _choose_columns(self, names: list[str], rows: list[list[str]]) -> list[int]:
        config = self.config
        if self._has_prompt_columns(names):
            config = config.replace(source_column="prompt", target_column="completion")
        columns = choose(self.path, names, rows, config, self.sides, self.log_once, self.known)
        for side, column in zip(self.sides, columns, strict=True):
            name = names[column].rpartition(".")[2].strip()
            self._column_names[side] = "" if name.isdecimal() else name
        return columns

    def _has_column_option(self) -> bool:
        return any(getattr(self.config, f"{side}_column") for side in self.sides)

    def _has_prompt_columns(self, names: Sequence[str]) -> bool:
        """Returns whether the columns `prompt` and `completion` are there, and are to be read."""
        are_wanted = self.config.has_prompts and not self._has_column_option()
        return are_wanted and set(map(normal, names)) >= _PROMPT_COLUMNS

    def _format(self) -> str:
        """Returns the file's suffix, or for an unknown one the format that its start shows."""
        file_format = suffix(self.path)
        if file_format not in SUFFIXES:
            first_line = next(filter(str.strip, self._lines()), "").strip()
            if re.match(r'\{"|\[\s*(\{|$)', first_line):
                file_format = "json"
            elif first_line.startswith(("<?xml", "<tmx")):
                file_format = "tmx"
        return file_format

    def _read_cells(self) -> Iterator[list[str]]:
        """Returns the chosen cells of each row."""
        if is_catalogue(self.path):
            indices = [0 if side == "source" else 1 for side in self.sides]
            return (
                [(pair.source, pair.target)[i] for i in indices] for pair in self.catalogue.pairs
            )
        path, config, file_format = self.path, self.config, self._format()
        if file_format == "xlsx":
            warn = functools.partial(self.log_once, logging.WARNING)
            return self._select_cells(xlsx.rows(path, config, warn), is_grid=True)
        if file_format not in STRUCTURED:
            options = (config.delimiter, config.quotes, config.path, config.has_prompts)
            return self._select_cells(delimited.records(self._lines, path, *options))
        unit, records = self._records(file_format)
        if self.holds_chats():
            indices = [0 if side == "source" else 1 for side in self.sides]
            pairs = conversations.pairs(path, unit, records)
            return ([pair[index] for index in indices] for pair in pairs)
        return select_fields(
            path, unit, records, config, self.sides, self.log_once, self._choose_columns
        )

    def _records(self, file_format: str) -> tuple[str, formats.NumberedRecords]:
        """Returns what messages call a record of this format, and the file's records."""
        path, encoding = self.path, self.config.encoding
        if file_format == "tmx":
            return "unit", tmx.units(path, self._names_in_options() | set(self.known.values()))
        if file_format == "parquet":
            return "row", formats.parquet(path)
        if formats.is_json_array(path, encoding):
            return "item", formats.json_array(path, encoding)
        return "line", formats.json_lines(path, encoding)

    def _lines(self) -> Iterator[str]:
        return text.raw_lines(self.path, self.config.encoding)

    def _names_in_options(self) -> set[str]:
        """Returns the normalised column names that the options give, without column numbers."""
        wanted = (getattr(self.config, f"{side}_column") for side in self.sides)
        return {normal(name) for name in wanted if name and not name.isdecimal()}

    def _select_cells(
        self, all_records: Iterator[Record], is_grid: bool = False
    ) -> Iterator[list[str]]:
        """Finds the header and the columns of a CSV file or a sheet, and yields the chosen cells.

        `is_grid` is for a spreadsheet, whose cells cannot have shifted and whose rows may be short.
        """
        blanks_before: dict[int, int] = {}  # The number of blank rows before each record.
        trailing_blanks = 0

        def non_blank_records() -> Iterator[Record]:
            nonlocal trailing_blanks
            blank_count = 0
            for number, cells in all_records:
                if any(map(str.strip, cells)):
                    blanks_before[number] = blank_count
                    blank_count = trailing_blanks = 0
                    yield number, cells
                elif self.keep_blank_rows:
                    blank_count += 1
                    if cells:  # Wholly empty lines at the file's end are not rows.
                        trailing_blanks = blank_count

        blank_row = [""] * len(self.sides)
        records = non_blank_records()
        head = list(itertools.islice(records, SAMPLE))
        if not head:
            yield from itertools.repeat(blank_row, trailing_blanks)
            return

        header, body = self._split_head(head)
        widths = collections.Counter(len(cells) for _, cells in body or head)
        usual_width, usual_count = widths.most_common(1)[0]
        is_regular = usual_count >= 0.75 * len(body)
        names = header or [""] * usual_width
        if is_grid:
            names = names + [""] * (max(len(cells) for _, cells in head) - len(names))
        columns = self._choose_columns(names, [cells for _, cells in body])
        if self.config.header is None and not header:
            self._refuse_likely_header(body, columns)
        normal_header = list(map(normal, header or ()))
        needed_width = max(columns) + 1

        def repeats_header(cells: list[str]) -> bool:
            """Detects the header of another file that was appended to this one."""
            if len(normal_header) < 2 or normal(cells[0]) != normal_header[0]:
                return False
            return list(map(normal, cells)) == normal_header

        def has_wrong_width(cells: list[str]) -> bool:
            """Detects shifted cells, as after an unquoted delimiter in a sentence."""
            filled_width = max(i for i, cell in enumerate(cells, 1) if cell.strip())
            if len(cells) < needed_width or filled_width > len(names):
                return True
            is_only_padded = filled_width == usual_width == needed_width
            return is_regular and len(cells) != usual_width and not is_only_padded

        for number, cells in itertools.chain(body, records):
            yield from itertools.repeat(blank_row, blanks_before.pop(number))
            if repeats_header(cells):
                if self.keep_blank_rows:
                    yield blank_row
                continue
            if not is_grid and has_wrong_width(cells):
                raise self._uneven_row_error(number, len(cells), len(names), number == head[0][0])
            chosen = [cells[column] if column < len(cells) else "" for column in columns]
            if is_grid:
                xlsx.refuse_uncomputed(self.path, chosen)
                text.refuse_surrogates("".join(chosen), f"{self.path}, row {number}")
            yield chosen
        yield from itertools.repeat(blank_row, trailing_blanks)

    def _uneven_row_error(
        self, number: int, width: int, table_width: int, is_first: bool
    ) -> InputError:
        option_prefix = self.config.path
        advice = "A cell with a delimiter or a line break must be in quotes; if it is, set "
        advice += f"{option_prefix}quotes=true."
        if is_first and width < table_width:
            advice = "If it is a title, delete it, or put a header below it."
        if 1 in (width, table_width):
            advice += f" If the file has only one column, set {option_prefix}delimiter=tab."
        problem = f"line {number} has {width} columns where the table has {table_width}"
        return InputError(f"{self.path}, {problem}. {advice}")

    def _split_head(self, head: list[Record]) -> tuple[list[str] | None, list[Record]]:
        """Returns the header, or None, and the records below it. Titles above it are dropped."""
        if self.config.header is False:
            return None, head
        filled_counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        min_filled = min(statistics.mode(filled_counts[::-1]), 2)
        # A title may be as wide as a row, so the header is one of the first two full rows.
        full_rows = [i for i, count in enumerate(filled_counts) if count >= min_filled][:2]
        first_full = full_rows[0]

        header_index = None
        wanted_names = self._names_in_options()
        if any(self._has_prompt_columns(cells) for _, cells in head[:_MAX_TITLE_ROWS]):
            wanted_names = _PROMPT_COLUMNS
        if wanted_names:
            header_index = first_full
            for index, (_, cells) in enumerate(head[: first_full + _MAX_TITLE_ROWS]):
                if wanted_names <= set(map(normal, cells)):
                    header_index = index
                    break
        else:
            for index in full_rows:
                if self._is_header(head[index:], min_filled, is_first=index == first_full):
                    header_index = index
                    break

        if header_index is None:
            if not self.config.header:
                return None, head
            if first_full > 0:
                raise InputError(
                    f"{self.path}, line {head[0][0]} could be the header or a title above it. "
                    f"Give a column by its name, as in {self.config.path}{self.sides[0]}_column."
                )
            header_index = 0
        number, header = head[header_index]
        if header_index > 0:
            self.log_once(logging.INFO, f"{self.path}: the header is line {number}, below titles.")
        return header, head[header_index + 1 :]

    def _is_header(self, records: list[Record], min_names: int, is_first: bool) -> bool:
        """Returns whether the first record names at least `min_names` columns by role or language.

        A record that could as well be text is an error, unless the config says there is a header.
        """
        number, cells = records[0]
        below = [row for _, row in records[1:] if row != cells]
        headings = set()
        for column, cell in enumerate(cells):
            # A value that recurs in its column, as a language's code may, is not the column's name.
            repeats = sum(column < len(row) and row[column] == cell for row in below)
            if 2 * repeats <= len(below) and (parsed := possible_heading(cell)):
                headings.add(parsed)
        if len(headings) < min_names:
            return False
        sentence_rows = sum(any(len(cell.split()) > 2 for cell in row) for row in below)
        is_above_sentences = 2 * sentence_rows > len(below) and min_names > 1
        is_sure = is_above_sentences or sum(parsed.is_sure for parsed in headings) >= min_names
        if not ((is_first and is_sure) or self.config.header):
            raise self._ambiguous_header_error(number, cells)
        return True

    def _refuse_likely_header(self, body: list[Record], columns: list[int]) -> None:
        """Rejects a first row that looks like a header, although its names are not known ones."""
        (number, first), *rest = body
        word_counts = [
            len(row[column].split()) for _, row in rest for column in columns if column < len(row)
        ]
        cells = [first[column].strip() if column < len(first) else "" for column in columns]
        look_like_names = all(re.fullmatch(r"[\w()-]+( [\w()-]+)?", cell) for cell in cells)
        is_above_sentences = bool(word_counts) and statistics.median(word_counts) >= 4
        if (look_like_names and is_above_sentences) or _has_word_above_numbers(body):
            raise self._ambiguous_header_error(number, cells)
        shown = ", ".join(repr(cell[:30]) for cell in cells)
        self.log_once(
            logging.INFO, f"{self.path} has no header, so line {number} is text: {shown}."
        )

    def _ambiguous_header_error(self, number: int, cells: list[str]) -> InputError:
        return InputError(
            f"{self.path}, line {number}: {cells} could be a header or text. "
            f"Set {self.config.path}header to true or false."
        )
