"""A corpus in one file, of any format. What is ambiguous is refused, with the reason."""

import collections
import dataclasses
import itertools
import logging
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from transformer.config import DataConfig
from transformer.data.reading import delimited, formats, text
from transformer.data.reading.columns import as_line, choose, pick
from transformer.data.reading.delimited import Record
from transformer.data.reading.headings import heading, normal
from transformer.errors import InputError

log = logging.getLogger(__name__)

# The suffixes of files that make no sense as lines of text.
STRUCTURED = ("json", "jsonl", "ndjson", "parquet", "tmx", "xlsx")
_SAMPLE, _MOST_TITLE_ROWS = 200, 10


def suffix(path: object) -> str:
    return str(path).lower().removesuffix(".gz").rpartition(".")[2]


def looks_like_table(path: object, lines: Sequence[str]) -> bool:
    """Whether some lines of a file, which is being read as text, are more likely rows."""
    lines = [line for line in lines[:_SAMPLE] if line.strip()]
    rows = (re.search(r'\t|^\s*(\{?\s*"[^"]*"\s*:|</?(tu|tuv|seg)\b)', line) for line in lines)
    return suffix(path) in ("csv", "tsv") or 2 * sum(map(bool, rows)) > len(lines)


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

    def _warn(self, message: str) -> None:
        self.tell(logging.WARNING, message)

    def _choose(self, names: list[str], rows: list[list[str]]) -> list[int]:
        columns = choose(self.path, names, rows, self.config, self.sides, self.tell, self.known)
        for side, column in zip(self.sides, columns, strict=True):
            name = names[column].rpartition(".")[2].strip()
            self._chosen[side] = "" if name.isdecimal() else name
        return columns

    def _cells(self) -> Iterator[list[str]]:
        path, config, kind = self.path, self.config, suffix(self.path)
        if kind not in (*STRUCTURED, "csv", "tsv"):
            first = next(filter(str.strip, self._lines()), "").strip()
            kind = "json" if re.match(r'\{"|\[\s*(\{|$)', first) else kind
            kind = "tmx" if first.startswith(("<?xml", "<tmx")) else kind
        if kind == "xlsx":
            return self._rows(formats.xlsx(path, config, self._warn), is_grid=True)
        if kind not in STRUCTURED:
            options = (config.delimiter, config.quotes, config.path, self._warn)
            return self._rows(delimited.records(self._lines, path, *options, keep_blank=True))
        if kind in ("parquet", "tmx"):
            unit, found = (
                ("unit", formats.tmx(path)) if kind == "tmx" else ("row", formats.parquet(path))
            )
        elif formats.is_json_array(path, config.encoding):
            unit, found = "item", formats.json_array(path, config.encoding)
        else:
            unit, found = "line", formats.json_lines(path, config.encoding)
        return pick(path, unit, found, config, self.sides, self.tell, self._choose)

    def _lines(self) -> Iterator[str]:
        return text.raw_lines(self.path, self.config.encoding)

    def _rows(self, found: Iterator[Record], is_grid: bool = False) -> Iterator[list[str]]:
        """The chosen cells. In a grid, such as a spreadsheet's, no cell can have slipped."""
        blank_rows: dict[int, int] = {}  # How many precede the record with this number.

        def filled_records() -> Iterator[Record]:
            blank = 0
            for number, cells in found:
                if not any(map(str.strip, cells)):
                    blank += 1
                    continue
                if blank and self.keep_blank_rows:
                    blank_rows[number] = blank
                blank = 0
                yield number, cells

        records = filled_records()
        head = list(itertools.islice(records, _SAMPLE))
        if not head:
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
        headings = list(map(normal, header or ()))
        for number, cells in itertools.chain(body, records):
            yield from [[""] * len(columns)] * blank_rows.pop(number, 0)
            if header and normal(cells[0]) == headings[0] and list(map(normal, cells)) == headings:
                continue  # Of a file that was joined on.
            # Where a delimiter in a sentence was not quoted, every later cell has slipped.
            filled = max(i for i, cell in enumerate(cells, 1) if cell.strip())
            is_odd = is_even and len(cells) != usual and not filled == usual == max(columns) + 1
            if not is_grid and (is_odd or len(cells) <= max(columns) or filled > len(names)):
                raise InputError(
                    f"{self.path}, line {number} has {len(cells)} columns where the table has "
                    f"{len(names)}. A cell with a delimiter or a line break must be in quotes; if "
                    f"it is, set {self.config.path}quotes=true."
                )
            yield [cells[column] if column < len(cells) else "" for column in columns]

    def _split_head(self, head: list[Record]) -> tuple[list[str] | None, list[Record]]:
        """The header, if there is one, and the records after it or after any titles."""
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        usual = min(statistics.mode(filled[::-1]), 2)
        # A title may look like a row, but two such rows are the corpus itself.
        full = [i for i, count in enumerate(filled) if count >= usual][:2]
        wanted = (getattr(self.config, f"{side}_column") for side in self.sides)
        named = {normal(name) for name in wanted if name and not name.isdecimal()}
        if self.config.header is False:
            at = None
        elif named:
            rows = enumerate(head[: full[0] + _MOST_TITLE_ROWS])
            at = next((i for i, (_, cells) in rows if named <= set(map(normal, cells))), full[0])
        else:
            found = (i for i in full if self._is_header(head[i:], usual, i == full[0]))
            at = next(found, full[0] if self.config.header else None)
        for number, cells in head[: full[0] if at is None else at][:_MOST_TITLE_ROWS]:
            title = " ".join(cells).strip()[:60]
            self._warn(f"{self.path}, line {number} is skipped as a title: {title!r}.")
        return (None, head[full[0] :]) if at is None else (head[at][1], head[at + 1 :])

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
        names = set(filter(None, map(heading, own)))
        if len(names) < fewest:
            return False
        has_sentences = 2 * sum(any(len(c.split()) > 2 for c in r) for r in below) > len(below)
        is_sure = is_first and sum(name.is_sure for name in names) >= fewest
        if not (is_sure or has_sentences or self.config.header):
            raise self._header_question(records[0][0], cells)
        return True

    def _refuse_likely_header(self, body: list[Record], columns: list[int]) -> None:
        (number, first), *rest = body
        others = [len(cells[c].split()) for _, cells in rest for c in columns if c < len(cells)]
        cells = [first[column].strip() for column in columns if column < len(first)]
        bare = all(re.fullmatch(r"[\w()-]+( [\w()-]+)?", cell) for cell in cells)
        if bare and others and statistics.median(others) >= 4:
            raise self._header_question(number, cells)

    def _header_question(self, number: int, cells: list[str]) -> InputError:
        return InputError(
            f"{self.path}, line {number}: {cells} could be a header or text. "
            f"Set {self.config.path}header to true or false."
        )
