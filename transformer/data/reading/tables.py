"""A corpus in one file, of any format. What is ambiguous is refused, with the reason."""

import collections
import dataclasses
import functools
import itertools
import logging
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from transformer.config import DataConfig
from transformer.data.reading import delimited, formats, text, tmx, xlsx
from transformer.data.reading.columns import as_line, choose, pick
from transformer.data.reading.delimited import Record
from transformer.data.reading.headings import normal, possible_heading
from transformer.errors import InputError

log = logging.getLogger(__name__)

# The suffixes of files that make no sense as lines of text.
STRUCTURED = ("json", "jsonl", "ndjson", "parquet", "tmx", "xlsx")
SUFFIXES = (*STRUCTURED, "csv", "tsv")
VERSION = 4  # Part of the cache's keys. Raise it when a table comes to be read differently.
SAMPLE = 200  # The lines or rows that tell how a file is laid out.
_MOST_TITLE_ROWS = 10


def suffix(path: object) -> str:
    return str(path).lower().removesuffix(".gz").rpartition(".")[2]


def looks_like_table(path: object, lines: Sequence[str]) -> bool:
    """By its name, or because most of its first lines have a tab in them, or are JSON or TMX."""
    lines = [line.strip() for line in lines[:SAMPLE] if line.strip()]
    rows = (re.search(r'\t|^(\{?\s*"[^"]*"\s*:|</?(tu|tuv|seg)\b)', line) for line in lines)
    return suffix(path) in SUFFIXES or 2 * sum(map(bool, rows)) > len(lines)


def refuse_as_lines(path: object, lines: Sequence[str], config: DataConfig, advice: str) -> None:
    """For a file that is about to be read as lines of text. `lines` are its first ones."""
    if config.delimiter != "none" and looks_like_table(path, lines):
        raise InputError(
            f"{path} looks like a table, and not like lines of text. {advice} To take each whole "
            f"line as it is, set {config.path}delimiter=none."
        )


def _names_numbers(rows: Sequence[Record]) -> bool:
    """Whether the first row has a word above a column of numbers."""
    columns = zip(*(map(str.strip, cells) for _, cells in rows), strict=False)
    return len(rows) > 3 and any(x[0].isalpha() and all(map(str.isdecimal, x[1:])) for x in columns)


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    config: DataConfig
    sides: tuple[str, ...]  # "source" and "target", or one of them.
    # What reading it has logged, with the level. It is read often, but says each thing once.
    remarks: dict[str, int] = dataclasses.field(default_factory=dict, compare=False)
    known: Mapping[str, str] = dataclasses.field(default_factory=dict)  # As `choose` takes it.
    keep_blank_rows: bool = False  # They count where each row gets a line of output.
    _chosen: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        for cells in self._cells():
            yield tuple(map(as_line, cells))

    def column_names(self) -> dict[str, str]:
        """The name of each side's column, if it has one."""
        next(iter(self), None)
        return {side: name for side, name in self._chosen.items() if name}

    def tell(self, level: int, message: str) -> None:
        if message not in self.remarks:
            self.remarks[message] = level
            log.log(level, "%s", message)

    def _choose(self, names: list[str], rows: list[list[str]]) -> list[int]:
        columns = choose(self.path, names, rows, self.config, self.sides, self.tell, self.known)
        for side, column in zip(self.sides, columns, strict=True):
            name = names[column].rpartition(".")[2].strip()
            self._chosen[side] = "" if name.isdecimal() else name
        return columns

    def _cells(self) -> Iterator[list[str]]:
        path, config, kind = self.path, self.config, suffix(self.path)
        if kind not in SUFFIXES:
            first = next(filter(str.strip, self._lines()), "").strip()
            kind = "json" if re.match(r'\{"|\[\s*(\{|$)', first) else kind
            kind = "tmx" if first.startswith(("<?xml", "<tmx")) else kind
        if kind == "xlsx":
            warn = functools.partial(self.tell, logging.WARNING)
            return self._rows(xlsx.rows(path, config, warn), is_grid=True)
        if kind not in STRUCTURED:
            options = (config.delimiter, config.quotes, config.path)
            return self._rows(delimited.records(self._lines, path, *options))
        if kind == "tmx":
            unit, found = "unit", tmx.units(path, self._named() | set(self.known.values()))
        elif kind == "parquet":
            unit, found = "row", formats.parquet(path)
        elif formats.is_json_array(path, config.encoding):
            unit, found = "item", formats.json_array(path, config.encoding)
        else:
            unit, found = "line", formats.json_lines(path, config.encoding)
        return pick(path, unit, found, config, self.sides, self.tell, self._choose)

    def _lines(self) -> Iterator[str]:
        return text.raw_lines(self.path, self.config.encoding)

    def _named(self) -> set[str]:
        """The columns that the options give by name."""
        wanted = (getattr(self.config, f"{side}_column") for side in self.sides)
        return {normal(name) for name in wanted if name and not name.isdecimal()}

    def _rows(self, found: Iterator[Record], is_grid: bool = False) -> Iterator[list[str]]:
        """The chosen cells. In a grid, such as a spreadsheet's, no cell can have slipped."""
        # How many blank rows precede the record with this number, or with None the file's end.
        blank_rows: dict[int | None, int] = {}

        def filled_records() -> Iterator[Record]:
            blank = 0
            for number, cells in found:
                if any(map(str.strip, cells)):
                    blank_rows[number], blank_rows[None], blank = blank, 0, 0
                    yield number, cells
                elif self.keep_blank_rows:
                    blank += 1
                    if cells:  # Empty lines at the very end are no rows.
                        blank_rows[None] = blank

        records = filled_records()
        head = list(itertools.islice(records, SAMPLE))
        if not head:
            yield from [[""] * len(self.sides)] * blank_rows.get(None, 0)
            return
        header, body = self._split_head(head)
        usual, count = collections.Counter(len(c) for _, c in body or head).most_common(1)[0]
        names, is_even = header or [""] * usual, count >= 0.75 * len(body)
        if is_grid:
            names = names + [""] * (max(len(cells) for _, cells in head) - len(names))
        rows = [cells for _, cells in body]
        columns = self._choose(names, rows)
        if self.config.header is None and not header:
            self._refuse_likely_header(body, columns)
        blank, headings = [""] * len(columns), list(map(normal, header or ()))
        for number, cells in itertools.chain(body, records):
            yield from [blank] * blank_rows.pop(number)
            is_repeat = len(headings) > 1 and normal(cells[0]) == headings[0]
            if is_repeat and list(map(normal, cells)) == headings:  # Of a file that was joined on.
                yield from [blank] * self.keep_blank_rows
                continue
            # Where a delimiter in a sentence was not quoted, every later cell has slipped.
            filled = max(i for i, cell in enumerate(cells, 1) if cell.strip())
            is_odd = is_even and len(cells) != usual and not filled == usual == max(columns) + 1
            if not is_grid and (is_odd or len(cells) <= max(columns) or filled > len(names)):
                raise self._uneven(number, len(cells), len(names), number == head[0][0])
            chosen = [cells[column] if column < len(cells) else "" for column in columns]
            if is_grid:
                xlsx.refuse_uncomputed(self.path, chosen)
                text.refuse_surrogates("".join(chosen), f"{self.path}, row {number}")
            yield chosen
        yield from [blank] * blank_rows[None]

    def _uneven(self, number: int, cells: int, columns: int, is_first: bool) -> InputError:
        option = self.config.path
        advice = "A cell with a delimiter or a line break must be in quotes; if it is, set "
        advice += f"{option}quotes=true."
        if is_first and cells < columns:
            advice = "If it is a title, delete it, or put a header below it."
        if 1 in (cells, columns):
            advice += f" If the file has only one column, set {option}delimiter=tab."
        found = f"line {number} has {cells} columns where the table has {columns}"
        return InputError(f"{self.path}, {found}. {advice}")

    def _split_head(self, head: list[Record]) -> tuple[list[str] | None, list[Record]]:
        """The header, if there is one, and the records after it. Only a header has titles."""
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        usual = min(statistics.mode(filled[::-1]), 2)
        # A title may look like a row, but two such rows are the corpus itself.
        full = [i for i, count in enumerate(filled) if count >= usual][:2]
        if self.config.header is False:
            at = None
        elif named := self._named():
            rows = enumerate(head[: full[0] + _MOST_TITLE_ROWS])
            at = next((i for i, (_, cells) in rows if named <= set(map(normal, cells))), full[0])
        else:
            at = next((i for i in full if self._is_header(head[i:], usual, i == full[0])), None)
        if at is None and self.config.header:
            if full[0]:
                raise InputError(
                    f"{self.path}, line {head[0][0]} could be the header or a title above it. "
                    f"Give a column by its name, as in {self.config.path}{self.sides[0]}_column."
                )
            at = 0
        if at:
            self.tell(logging.INFO, f"{self.path}: the header is line {head[at][0]}, below titles.")
        return (None, head) if at is None else (head[at][1], head[at + 1 :])

    def _is_header(self, records: list[Record], fewest: int, is_first: bool) -> bool:
        """Whether the first record names at least `fewest` columns by their role or language."""
        cells, *below = [cells for _, cells in records]
        below = [row for row in below if row != cells]
        # A value that recurs in its column, as a language's code may, is no name for it.
        own = [
            c
            for i, c in enumerate(cells)
            if 2 * sum(r[i : i + 1] == [c] for r in below) <= len(below)
        ]
        names = set(filter(None, map(possible_heading, own)))
        if len(names) < fewest:
            return False
        has_sentences = 2 * sum(any(len(c.split()) > 2 for c in r) for r in below) > len(below)
        is_sure = sum(name.is_sure for name in names) >= fewest or (has_sentences and fewest > 1)
        if not ((is_first and is_sure) or self.config.header):
            raise self._header_question(records[0][0], cells)
        return True

    def _refuse_likely_header(self, body: list[Record], columns: list[int]) -> None:
        (number, first), *rest = body
        others = [len(cells[c].split()) for _, cells in rest for c in columns if c < len(cells)]
        cells = [first[column].strip() if column < len(first) else "" for column in columns]
        bare = all(re.fullmatch(r"[\w()-]+( [\w()-]+)?", cell) for cell in cells)
        if (bare and others and statistics.median(others) >= 4) or _names_numbers(body):
            raise self._header_question(number, cells)
        shown = ", ".join(repr(cell[:30]) for cell in cells)
        self.tell(logging.INFO, f"{self.path} has no header, so line {number} is text: {shown}.")

    def _header_question(self, number: int, cells: list[str]) -> InputError:
        return InputError(
            f"{self.path}, line {number}: {cells} could be a header or text. "
            f"Set {self.config.path}header to true or false."
        )
