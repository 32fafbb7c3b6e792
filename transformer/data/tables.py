"""A corpus in one file: TSV, CSV or JSON Lines. What is ambiguous is refused, with the reason."""

import collections
import dataclasses
import itertools
import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from transformer.config import DataConfig
from transformer.data import delimited, text
from transformer.data.columns import ROLES, as_line, choose, leaves, normal, pick, words
from transformer.data.delimited import Record
from transformer.errors import InputError

_SAMPLE, _MOST_TITLE_ROWS = 200, 10
_LANGUAGES = (
    "en de fr es it pt nl ru cs pl ro tr ar hi zh ja ko eng deu ger fra spa kor english german "
    "french spanish korean chinese japanese russian englisch deutsch 영어 한국어"
)
_HEADINGS = {
    *itertools.chain(*ROLES.values(), _LANGUAGES.split()),
    *("id", "text", "sentence"),
}


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    config: DataConfig
    sides: tuple[str, ...]  # "source" and "target", or "target" alone.

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        first = next(filter(str.strip, self._lines()), "").lstrip()
        suffix = self.path.lower().removesuffix(".gz").rpartition(".")[2]
        is_json = suffix in ("jsonl", "ndjson", "json") or (
            first.startswith('{"') and suffix not in ("csv", "tsv")
        )
        for cells in self._objects() if is_json else self._rows():
            yield tuple(map(as_line, cells))

    def _lines(self) -> Iterator[str]:
        return text.raw_lines(self.path, self.config.encoding)

    def _rows(self) -> Iterator[list[str]]:
        records = delimited.records(self._lines, self.path, self.config.delimiter)
        head = list(itertools.islice(records, _SAMPLE))
        if not head:
            return
        header, body = self._split_head(head)
        usual, count = collections.Counter(len(c) for _, c in body or head).most_common(1)[0]
        names, is_even = header or [""] * usual, count >= 0.75 * len(body)
        columns = choose(self.path, names, [cells for _, cells in body], self.config, self.sides)
        if self.config.header is None and not header:
            self._refuse_likely_header(body, columns)
        headings = list(map(normal, header or ()))
        for number, cells in itertools.chain(body, records):
            if header and normal(cells[0]) == headings[0] and list(map(normal, cells)) == headings:
                continue  # Of a file that was joined on.
            # Where a delimiter in a sentence was not quoted, every later cell has slipped.
            filled = max(i for i, cell in enumerate(cells, 1) if cell.strip())
            is_odd = is_even and len(cells) != usual and not filled == usual == max(columns) + 1
            if is_odd or len(cells) <= max(columns) or filled > len(names):
                raise InputError(
                    f"{self.path}, line {number} has {len(cells)} columns where the table has "
                    f"{len(names)}. Is a cell with a delimiter or a line break not in quotes?"
                )
            yield [cells[column] for column in columns]

    def _split_head(self, head: list[Record]) -> tuple[list[str] | None, list[Record]]:
        """The header, if there is one, and the records after it or after any titles."""
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        usual = min(statistics.mode(filled[::-1]), 2)
        first = next(i for i, count in enumerate(filled) if count >= usual)
        wanted = (getattr(self.config, f"{side}_column") for side in self.sides)
        named = {normal(name) for name in wanted if name and not name.isdecimal()}
        if self.config.header is False:
            return None, head[first:]
        for i, (_, cells) in enumerate(head[: first + _MOST_TITLE_ROWS]):
            keys = [normal(cell) for cell in cells]
            known = [key for key in keys if words(key) <= _HEADINGS]
            # A title may look like a row, but two such rows are the corpus itself.
            is_early = sum(count >= usual for count in filled[:i]) < 2
            if named <= set(keys) if named else is_early and len(set(known)) >= usual:
                return cells, head[i + 1 :]
        if named or self.config.header:
            return head[first][1], head[first + 1 :]
        return None, head[first:]

    def _refuse_likely_header(self, body: list[Record], columns: list[int]) -> None:
        (number, first), *rest = body
        others = [len(cells[c].split()) for _, cells in rest for c in columns if c < len(cells)]
        cells = [first[column].strip() for column in columns if column < len(first)]
        bare = all(re.fullmatch(r"[\w()-]+( [\w()-]+)?", cell) for cell in cells)
        if bare and others and statistics.median(others) >= 4:
            raise InputError(
                f"{self.path}, line {number}: {cells} could be a header or text. "
                "Set data.header to true or false."
            )

    def _objects(self) -> Iterator[list[str]]:
        def parsed() -> Iterator[tuple[int, dict[str, Any]]]:
            for number, line in enumerate(self._lines(), 1):
                if line.strip():
                    try:
                        if re.match(r"\s*\[\s*(\{|$)", line):
                            raise ValueError("this is one JSON array")
                        yield number, leaves(json.loads(line, strict=False))
                    except (ValueError, RecursionError) as error:
                        raise InputError(
                            f"{self.path}, line {number}: not one JSON object, as each line of "
                            f"JSON Lines is ({getattr(error, 'msg', error)})."
                        ) from None

        return pick(self.path, "line", parsed(), self.config, self.sides)
