"""The rows of an Excel workbook."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from transformer.config import DataConfig
from transformer.data.reading.columns import as_text
from transformer.data.reading.delimited import Record
from transformer.errors import InputError
from transformer.runtime import user_files

# Libraries save any text that begins with = as a formula, also "== History ==" and "=) Hello".
_NO_FORMULA = re.compile(r"(?s)=\s*[=<>)*/^&%,;:!?].*|.*=\s*")


class Uncomputed(str):
    """A formula whose value the file lacks, because no spreadsheet has ever computed it."""

    cell: str


def rows(path: str, config: DataConfig, warn: Callable[[str], None]) -> Iterator[Record]:
    """The rows of the only sheet that has any, or of `config.sheet`. An empty one has no cells."""
    import openpyxl

    def read(title: str) -> Iterator[Record]:
        failed = []
        for book in books:
            book[title].reset_dimensions()  # Some programs state a wrong size.
        for number, both in enumerate(zip(*(b[title].iter_rows() for b in books), strict=True), 1):
            cells = list(map(_text, *both))
            failed += [
                c for c, own in zip(both[0], cells, strict=True) if c.data_type == "e" and not own
            ]
            yield number, cells if any(cells) or any(c.value for c in both[0]) else []
        if failed:
            first = f"{failed[0].value} in {failed[0].coordinate}"
            warn(f"{path}: {len(failed):,} cells hold errors, such as {first}, and count as empty.")

    def is_filled(title: str) -> bool:
        return any("".join(cells).strip() for _, cells in read(title))

    with user_files.opened(path) as values, user_files.opened(path) as formulas:
        try:
            books = [
                openpyxl.load_workbook(stream, read_only=True, data_only=stream is values)
                for stream in (values, formulas)
            ]
            filled = [sheet.title for sheet in books[0].worksheets if is_filled(sheet.title)]
            if config.sheet not in filled if config.sheet else len(filled) > 1:
                listing = ", ".join(map(repr, filled))
                raise InputError(
                    f"{path} has the sheets {listing}. Choose one: {config.path}sheet."
                )
            yield from read(config.sheet or filled[0]) if filled else ()
        except InputError:
            raise
        except Exception as error:  # openpyxl lets the errors of zip and XML readers through.
            raise InputError(f"Cannot read {path} as an Excel workbook: {error}.") from None


def refuse_uncomputed(path: str, cells: list[str]) -> None:
    if found := [f"{one.cell} ({one[:40]})" for one in cells if isinstance(one, Uncomputed)]:
        raise InputError(
            f"{path} stores no value for the formula in {' and '.join(found)}. Open it in a "
            "spreadsheet and save it, or write such cells as text."
        )


def _text(stored: Any, typed: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = None if stored.data_type == "e" else stored.value
    if typed.data_type == "f":
        formula = str(getattr(typed.value, "text", typed.value))
        if _NO_FORMULA.fullmatch(formula):
            value = formula
        elif value is None and stored.data_type == "n":
            uncomputed = Uncomputed(formula)
            uncomputed.cell = typed.coordinate
            return uncomputed
    # An emoji is escaped as the two halves of a UTF-16 pair.
    halves = unescape(as_text(value)).encode("utf-16-le", "surrogatepass")
    return halves.decode("utf-16-le", "surrogatepass")
