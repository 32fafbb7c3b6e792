"""Splits the lines of a TSV or CSV file into cells, in whichever way it was written."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from transformer.data.text import MAX_LINE_BYTES
from transformer.errors import InputError

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SAMPLE = 200

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.


def records(lines: Callable[[], Iterable[str]], name: str, delimiter: str) -> Iterator[Record]:
    """Every record that is not blank. `lines` reads the file anew; `delimiter` may be "auto"."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = list(itertools.islice(lines(), _SAMPLE))
    declared = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel's own hint.
    mark = DELIMITERS.get(delimiter) or (declared[1] if declared else _guess(head, name))
    found: Iterable[Record] = _quoted(lines(), mark, name)
    if mark in "\t|" and not _uses_quotes(lines(), mark):
        found = ((number, line.split(mark)) for number, line in enumerate(lines(), 1))
    for number, cells in found:
        if any(map(str.strip, cells)) and not (declared and number == 1):
            yield number, cells


def _quoted(lines: Iterable[str], mark: str, name: str) -> Iterator[Record]:
    ended = (line.rstrip(" ").replace("\r", " ") + "\n" for line in lines)
    reader, number = csv.reader(ended, delimiter=mark, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: {error}. A cell with a quote, a line break or {mark!r} must "
            "be in quotes, with its own quotes doubled."
        ) from None


def _guess(head: list[str], name: str) -> str:
    """The delimiter that cuts the most lines into the same number of cells."""

    def agreeing(mark: str) -> int:
        rows = csv.reader((line.replace("\r", " ") for line in head), delimiter=mark)
        split = (line.split(mark) for line in head) if mark == "\t" else []
        counts = (
            collections.Counter(len(r) for r in found if len(r) > 1) for found in (rows, split)
        )
        return max((n for count in counts for n in count.values()), default=0)

    if name.lower().removesuffix(".gz").endswith(".tsv") and any("\t" in line for line in head):
        return "\t"
    scores = {word: agreeing(mark) for word, mark in DELIMITERS.items()}
    best = [word for word, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "tab" not in best:  # No sentence has a tab of its own.
        raise InputError(
            f"{name}: {' and '.join(best)} both cut it into even columns. Set data.delimiter."
        )
    return DELIMITERS[best[0]]


def _uses_quotes(lines: Iterable[str], mark: str) -> bool:
    """Whether a spreadsheet quoted these cells. In most TSV files a quote is only text."""
    cell = rf'(?:"(?:[^"{mark}]|"")*" *|[^"{mark}]*)'
    whole, cut_short = (
        re.compile(rf"(?:{cell}[{mark}])*{last}") for last in (cell, rf'"(?:[^"{mark}]|"")*')
    )
    record, needed, all_quoted, for_commas = "", False, True, True
    for line in lines:
        record += line
        if '"' in record and not whole.fullmatch(record):
            if not cut_short.fullmatch(record) or record.count("\n") > _SAMPLE:
                return False
            record += "\n"  # A cell goes on in the next line.
            continue
        cells = record.split(mark)
        needed = needed or any(re.match(r'".*(""|\n).*"', c.strip(), re.DOTALL) for c in cells)
        all_quoted &= all(c.startswith('"') or " " not in c.strip() for c in cells)
        for_commas &= all(c.startswith('"') == ("," in c) for c in cells)  # As Excel does.
        record = ""
    return not record and (needed or all_quoted or for_commas)
