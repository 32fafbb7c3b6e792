"""Splits the lines of a TSV or CSV file into cells, through Python's `csv`."""

import collections
import csv
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from transformer.data.reading.text import MAX_LINE_BYTES
from transformer.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SAMPLE = 200

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.


def records(
    lines: Callable[[], Iterable[str]],
    name: str,
    delimiter: str,
    quotes: bool | None = None,
    option: str = "data.",
    warn: Callable[[str], None] = log.warning,
    keep_blank: bool = False,
) -> Iterator[Record]:
    """Every record that is not blank.

    Args:
        lines: Reads the file anew.
        delimiter: A name in DELIMITERS, or "auto".
        quotes: Whether quotes enclose cells or are text. None tells it from the file.
        option: What messages put before an option's name.
        keep_blank: Also gives the rows whose cells are all empty. An empty line is never a row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = list(itertools.islice(lines(), _SAMPLE))
    declared = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel's own hint.
    mark = DELIMITERS.get(delimiter) or (declared[1] if declared else _guess(head, name, option))
    if quotes is None and mark in "\t|":
        quotes, doubt = _uses_quotes(lines(), mark)
        if doubt:
            warn(
                f"{name}, line {doubt}: its quotes differ from those of other lines. Quotes are "
                f"read as {'enclosing cells' if quotes else 'text'}; {option}quotes settles that."
            )
    reader, number, spans = _reader(lines(), mark, quotes is not False), 1, []
    try:
        for cells in reader:
            if (cells if keep_blank else any(map(str.strip, cells))) and not (
                declared and number == 1
            ):
                yield number, cells
            spans += [f"{number} to {reader.line_num}"] * (reader.line_num > number)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: {error}. A cell with a quote, a line break or {mark!r} must "
            "be in quotes, with its own quotes doubled. If quotes are text, set "
            f"{option}quotes=false."
        ) from None
    if spans:
        warn(
            f"{name}: in {len(spans):,} of its rows a cell in quotes spans lines, first in lines "
            f"{spans[0]}. If those are separate rows, mend the quote or set {option}quotes=false."
        )


def _reader(lines: Iterable[str], mark: str, quotes: bool) -> Any:
    ended = (line.rstrip(" ").replace("\r", " ") + "\n" for line in lines)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(ended, delimiter=mark, quoting=quoting, strict=True, skipinitialspace=True)


def _guess(head: list[str], name: str, option: str) -> str:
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
    if not any(scores.values()) and ".csv" in name.lower():  # It has one column.
        return ","
    best = [word for word, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "tab" not in best:  # No sentence has a tab of its own.
        raise InputError(
            f"{name}: {' and '.join(best)} both cut it into even columns. Set {option}delimiter."
        )
    return DELIMITERS[best[0]]


def _uses_quotes(lines: Iterable[str], mark: str) -> tuple[bool, int | None]:
    """Whether a spreadsheet quoted these cells, and the first line that says otherwise.

    In most TSV files a quote is only text. A record speaks for quoting if it cannot be read
    without, and against it if a spreadsheet would not have written it.
    """
    taken: list[str] = []  # The lines of the record that is being read.
    reader = _reader((taken.append(line) or line for line in lines), mark, True)  # type: ignore[func-returns-value]
    votes: dict[bool, list[int]] = {True: [], False: []}
    always = for_commas = True
    while True:
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            cells = []
        plain, number = [line.split(mark) for line in taken], reader.line_num - len(taken) + 1
        if cells and any(len(row) != len(cells) for row in plain):
            votes[True].append(number)
        elif len(taken) > 1 or '"' in "".join(cells or taken):
            inner = [(p, c) for p, c in zip(plain[0], cells, strict=False) if '"' in c]
            doubled = len(taken) == 1 and inner and all(p.strip() != c.strip() for p, c in inner)
            votes[bool(doubled)].append(number)
        always &= all(cell.startswith('"') or " " not in cell.strip() for cell in plain[0])
        for_commas &= all(cell.startswith('"') == ("," in cell) for cell in plain[0])  # As Excel.
    if not any(votes.values()):
        return always or for_commas, None
    quoted = len(votes[True]) >= len(votes[False])
    return quoted, next(iter(votes[not quoted]), None)
