"""A corpus in one file: TSV, CSV or JSON Lines. What is ambiguous is refused, with the reason."""

import collections
import dataclasses
import itertools
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from transformer.config import DataConfig
from transformer.data import delimited, text
from transformer.data.delimited import Record
from transformer.errors import InputError

_SAMPLE, _MOST_TITLE_ROWS = 200, 10
_ROLES = {"source": ("source", "src", "input"), "target": ("target", "tgt", "trg", "output")}
_LANGUAGES = (
    "en de fr es it pt nl ru cs pl ro tr ar hi zh ja ko eng deu ger fra spa kor english german "
    "french spanish korean chinese japanese russian englisch deutsch 영어 한국어"
)
_HEADINGS = {
    *itertools.chain(*_ROLES.values(), _LANGUAGES.split()),
    *("id", "text", "sentence", "translation", "original", "reference", "원문", "번역문"),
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
        counts = collections.Counter(len(cells) for _, cells in body or head)
        width = len(header) if header else counts.most_common(1)[0][0]
        names = header or [""] * width
        columns = choose(self.path, names, [cells for _, cells in body], self.config, self.sides)
        if self.config.header is None and not header:
            self._refuse_likely_header(body, columns)
        for number, cells in itertools.chain(body, records):
            # Where a delimiter in a sentence was not quoted, every later cell has slipped.
            if len(cells) <= max(columns) or any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{self.path}, line {number} has {len(cells)} columns where the table has "
                    f"{width}. Is a cell with a delimiter or a line break not in quotes?"
                )
            if not header or [_key(cell) for cell in cells] != list(map(_key, header)):
                yield [cells[column] for column in columns]

    def _split_head(self, head: list[Record]) -> tuple[list[str] | None, list[Record]]:
        """The header, if there is one, and the records after it or after any titles."""
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
        usual = min(statistics.mode(filled[::-1]), 2)
        first = next(i for i, count in enumerate(filled) if count >= usual)
        wanted = (getattr(self.config, f"{side}_column") for side in self.sides)
        named = {_key(name) for name in wanted if name and not name.isdecimal()}
        if self.config.header is False:
            return None, head[first:]
        for i, (_, cells) in enumerate(head[: first + _MOST_TITLE_ROWS]):
            keys = [_key(cell) for cell in cells]
            known = [key for key in keys if set(re.split(r"[ _.-]", key)) <= _HEADINGS]
            if named <= set(keys) if named else len(set(known)) >= usual:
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
                        yield number, leaves(json.loads(line, strict=False))
                    except (ValueError, RecursionError) as error:
                        raise InputError(
                            f"{self.path}, line {number}: not one JSON object, as each line of "
                            f"JSON Lines is ({getattr(error, 'msg', error)})."
                        ) from None

        return pick(self.path, "line", parsed(), self.config, self.sides)


def as_line(cell: str) -> str:
    return text.clean(re.sub(r"\r?\n", " ", cell)).strip()


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    """A nested record's values by dotted name, such as translation.en."""
    if not isinstance(value, Mapping | list):
        return {path: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
    return {
        name: leaf
        for key, inner in items
        for name, leaf in leaves(inner, f"{path}.{key}" if path else str(key)).items()
    }


def pick(
    name: str,
    unit: str,
    records: Iterable[tuple[int, dict[str, Any]]],
    config: DataConfig,
    sides: Sequence[str],
) -> Iterator[list[str]]:
    """The chosen fields of numbered records, which may list them in any order."""
    records = iter(records)
    head = list(itertools.islice(records, _SAMPLE))
    names = list(dict.fromkeys(key for _, record in head for key in record))
    rows = [[str(record.get(key) or "") for key in names] for _, record in head]
    keys = [names[column] for column in choose(name, names, rows, config, sides)] if head else []
    for number, record in itertools.chain(head, records):
        if missing := [key for key in keys if key not in record]:
            raise InputError(f"{name}, {unit} {number} has no {missing[0]!r}.")
        cells = ["" if record[key] is None else str(record[key]) for key in keys]
        if re.search("[\ud800-\udfff]", "".join(cells)):
            raise InputError(f"{name}, {unit} {number} has a lone surrogate, which is not text.")
        yield cells


def choose(
    name: str, names: list[str], rows: list[list[str]], config: DataConfig, sides: Sequence[str]
) -> list[int]:
    """Each side's column: as set; or named for its role; or the only ones with words in them."""
    keys = [_key(one) for one in names]
    listing = ", ".join(f"{i} {one!r}" if one else str(i) for i, one in enumerate(names, 1))
    chosen: dict[str, int] = {}
    for side in sides:
        given = getattr(config, f"{side}_column")
        wanted = [_key(given)] if given else _ROLES[side]
        matches = [i for i, key in enumerate(keys) if key in wanted]
        matches = matches or [i for i, key in enumerate(keys) if key.split(".")[-1] in wanted]
        if given and given.isdecimal() and not matches and 1 <= int(given) <= len(names):
            matches = [int(given) - 1]
        if given and len(matches) != 1:
            amount = "several columns" if matches else "no column"
            raise InputError(
                f"data.{side}_column: {name} has {amount} {given!r}. It has {listing}."
            )
        if len(matches) == 1:
            chosen[side] = matches[0]

    def has_words(column: int) -> bool:
        cells = [row[column] for row in rows if column < len(row)]
        return 2 * sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells)

    others = [i for i in range(len(names)) if i not in chosen.values() and keys[i] != "id"]
    unchosen = [side for side in sides if side not in chosen]
    if len(others) != len(unchosen):
        others = list(filter(has_words, others))
    if unchosen and len(others) != len(unchosen):
        options = " and ".join(f"data.{side}_column" for side in sides)
        raise InputError(f"{name} has the columns {listing}. Choose by name or number: {options}.")
    chosen |= dict(zip(unchosen, others, strict=False))
    if len(set(chosen.values())) < len(sides):
        raise InputError(f"{name}: data.source_column and data.target_column are the same column.")
    return [chosen[side] for side in sides]


def _key(name: str) -> str:
    return text.clean(name).strip().casefold()
