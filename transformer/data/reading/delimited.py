"""Splits the lines of a TSV or CSV file into cells, through Python's `csv`."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from transformer.data.reading.text import MAX_LINE_BYTES
from transformer.errors import InputError

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SAMPLE = 200

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.


def records(
    lines: Callable[[], Iterable[str]],
    name: str,
    delimiter: str,
    quotes: bool | None = None,
    option: str = "data.",
) -> Iterator[Record]:
    """Every record, with an empty line as one of no cells.

    Args:
        lines: Reads the file anew.
        delimiter: A name in DELIMITERS. Any other tells it from the file.
        quotes: Whether quotes enclose cells or are text. None tells it from the file.
        option: What messages put before an option's name.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = list(itertools.islice(lines(), _SAMPLE))
    declared = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel's own hint.
    mark = DELIMITERS.get(delimiter) or (declared[1] if declared else _guess(head, name, option))
    quoted = quotes is not False
    if quotes is None and mark in "\t|":
        quoted = _uses_quotes(lines(), mark, name, option)
    taken: list[str] = []
    reader, number = _reader(lines(), mark, quoted, taken), 1
    try:
        for cells in reader:
            if quotes is None and len(taken) > 1 and _are_rows(taken, mark, len(cells)):
                raise InputError(
                    f"{name}, lines {number} to {reader.line_num}: a quote joins lines that could "
                    "each be a row. If they are rows, mend the quote or set "
                    f"{option}quotes=false. If a cell has line breaks, set {option}quotes=true."
                )
            if not (declared and number == 1):
                yield number, cells
            number = reader.line_num + 1
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: {error}. A cell with a quote, a line break or {mark!r} must "
            "be in quotes, with its own quotes doubled. If quotes are text, set "
            f"{option}quotes=false."
        ) from None


def _are_rows(lines: list[str], mark: str, cells: int) -> bool:
    return all(line.count(mark) + 1 >= cells for line in lines if line.strip())


def _reader(lines: Iterable[str], mark: str, quotes: bool, taken: list[str]) -> Any:
    """It appends each line that it reads to `taken`."""

    def ended() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.rstrip(" ").replace("\r", " ") + "\n"

    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(ended(), delimiter=mark, quoting=quoting, strict=True, skipinitialspace=True)


def _guess(head: list[str], name: str, option: str) -> str:
    """The delimiter that cuts the most rows into the same number of cells."""
    lines = [line.replace("\r", " ") for line in head if line.strip()]
    is_tsv = name.lower().removesuffix(".gz").endswith(".tsv")

    def agreeing(mark: str) -> float:
        """The share of those rows. A mark in a few sentences of a single column gets none."""
        widths = [len(row) for row in csv.reader(lines, delimiter=mark)]
        plain = [line.count(mark) + 1 for line in lines] if mark == "\t" else []
        share = max(
            (n / len(own) for own in (widths, plain) for w, n in Counter(own).items() if w > 1),
            default=0,
        )
        return share if share >= 0.5 or (share and widths[0] > 1) else 0

    if is_tsv and any("\t" in line for line in head):
        return "\t"
    scores = {word: agreeing(mark) for word, mark in DELIMITERS.items()}
    best = [word for word, score in scores.items() if score == max(scores.values())]
    if is_tsv and scores[best[0]] == 1:
        raise InputError(
            f"{name} has no tab, but a {best[0]} in every line. Set {option}delimiter to "
            f"{best[0]}, or to tab if it has only one column."
        )
    if is_tsv or not any(scores.values()):  # It has one column.
        return "," if ".csv" in name.lower() else "\t"
    if len(best) > 1 and "tab" not in best:  # No sentence has a tab of its own.
        raise InputError(
            f"{name}: {' and '.join(best)} both cut it into even columns. Set {option}delimiter."
        )
    return DELIMITERS[best[0]]


def _uses_quotes(lines: Iterable[str], mark: str, name: str, option: str) -> bool:
    """Whether a spreadsheet quoted these cells.

    In most TSV files a quote is only text. A record speaks for quoting if it cannot be read
    without, and against it if a spreadsheet would not have written it.
    """
    taken: list[str] = []
    reader = _reader(lines, mark, True, taken)
    votes: dict[bool, int] = {}  # The first line that speaks for each answer.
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
        if taken == ['""'] or (cells and any(len(row) != len(cells) for row in plain)):
            votes.setdefault(True, number)
        elif len(taken) > 1 or '"' in "".join(cells or taken):
            inner = [(p, c) for p, c in zip(plain[0], cells, strict=False) if '"' in c]
            doubled = len(taken) == 1 and inner and all(p.strip() != c.strip() for p, c in inner)
            votes.setdefault(bool(doubled), number)
        always &= all(cell.startswith('"') or " " not in cell.strip() for cell in plain[0])
        for_commas &= all(cell.startswith('"') == ("," in cell) for cell in plain[0])  # As Excel.
    if len(votes) > 1:
        raise InputError(
            f"{name}: quotes enclose cells in line {votes[True]}, but are text in line "
            f"{votes[False]}. Mend one of them, or set {option}quotes to true or false."
        )
    return next(iter(votes), always or for_commas)
