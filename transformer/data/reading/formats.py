"""The records of JSON, Parquet, TMX and xlsx files, each through its library."""

import collections
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

from transformer.config import DataConfig
from transformer.data.reading import text
from transformer.data.reading.columns import as_text, leaves
from transformer.data.reading.delimited import Record
from transformer.errors import InputError
from transformer.runtime import files

MAX_JSON_BYTES = 1 << 28  # One JSON array is held in memory. JSON Lines have no such limit.
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_MARKUP = ("bpt", "ept", "it", "ph", "ut")  # These hold the codes of the original's format.

Numbered = Iterator[tuple[int, dict[str, Any]]]


def json_lines(path: str, encoding: str | None) -> Numbered:
    for number, line in enumerate(text.raw_lines(path, encoding), 1):
        if line.strip():
            try:
                yield number, leaves(json.loads(line, strict=False))
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}: not one JSON object, as each line of JSON Lines is "
                    f"({getattr(error, 'msg', error)})."
                ) from None


def json_array(path: str, encoding: str | None) -> Numbered:
    """The items of an array, which may be the only array in an object."""
    lines, size = [], 0
    for line in text.raw_lines(path, encoding, MAX_JSON_BYTES):
        lines.append(line)
        if (size := size + len(line) + 8) > MAX_JSON_BYTES:
            raise InputError(f"{path} has over {MAX_JSON_BYTES:,} bytes. Save it as JSON Lines.")
    try:
        whole = json.loads("\n".join(lines), strict=False)
        inner = whole.values() if isinstance(whole, dict) else [whole]
        arrays = [value for value in inner if isinstance(value, list)]
        if len(arrays) != 1:
            raise ValueError(
                "it must hold one array, with an item for each pair (in pandas, orient='records')"
            )
        yield from enumerate(map(leaves, arrays[0]), 1)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from None


def is_json_array(path: str, encoding: str | None) -> bool:
    """Whether it is one JSON value, and not one on each line."""
    lines = filter(str.strip, text.raw_lines(path, encoding, MAX_JSON_BYTES))
    first, second = [*itertools.islice(lines, 2), "", ""][:2]
    if re.match(r"\s*\[\s*[\[{]", first):  # An array of records.
        return True
    if second:
        return not first.rstrip().endswith(("}", "]"))
    return ".jsonl" not in path and bool(re.match(r"\s*(\[|\{.*\[\s*\{)", first))


def parquet(path: str) -> Numbered:
    import pyarrow.parquet

    with files.opened(path) as stream:
        try:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(4096)
            yield from enumerate((leaves(row) for one in batches for row in one.to_pylist()), 1)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def tmx(path: str) -> Numbered:
    """Each translation unit by language, the file's source language first."""

    def content(node: ElementTree.Element) -> str:
        inner = ((content(n) if n.tag not in _TMX_MARKUP else "") + (n.tail or "") for n in node)
        return (node.text or "") + "".join(inner)

    source, base, number, parent = "", "", 0, None
    with text.unpacked(files.opened(path), path) as stream:
        try:
            for event, node in ElementTree.iterparse(stream, ("start", "end")):
                node.tag = node.tag.rpartition("}")[2]
                if node.tag == "xliff":
                    raise InputError(f"{path} is XLIFF, which is not read. Export it as TMX.")
                if event == "start":
                    source = node.get("srclang", "").lower() if node.tag == "header" else source
                    base = source[:3].strip("-_")  # The en of en-US.
                    parent = node if node.tag == "body" else parent
                elif node.tag == "tu" and parent is not None:
                    found = [
                        ((one.get(_XML_LANG) or one.get("lang", "")).lower(), content(segment))
                        for one in node.iter("tuv")
                        for segment in one.iter("seg")
                    ]
                    found.sort(key=lambda one: (one[0] != source, one[0][:3].strip("-_") != base))
                    unit: dict[str, str] = collections.defaultdict(str)  # It may lack a language.
                    for language, segment in found:
                        unit.setdefault(language, re.sub(r"\s*\n\s*", " ", segment))
                    yield (number := number + 1), unit
                    parent.clear()
        except InputError:
            raise
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
            raise InputError(f"Cannot read {path} as TMX: {error}.") from None
    if parent is None:
        raise InputError(f"{path} is XML, but not TMX: it has no <body> of translation units.")


def xlsx(path: str, config: DataConfig, warn: Callable[[str], None]) -> Iterator[Record]:
    """The rows of the only sheet that has any, or of `config.sheet`."""
    import openpyxl

    def rows(sheet: Any) -> Iterator[Record]:
        sheet.reset_dimensions()  # Some programs state a wrong size.
        failed = []
        for number, row in enumerate(sheet.iter_rows(), 1):
            failed += [cell for cell in row if cell.data_type == "e"]
            values = (None if cell.data_type == "e" else cell.value for cell in row)
            yield number, [openpyxl.utils.escape.unescape(as_text(value)) for value in values]
        if failed:
            first = f"{failed[0].value} in {failed[0].coordinate}"
            warn(f"{path}: {len(failed):,} cells hold errors, such as {first}, and count as empty.")

    def is_filled(sheet: Any) -> bool:
        return any("".join(cells).strip() for _, cells in rows(sheet))

    with files.opened(path) as stream:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            filled = [sheet.title for sheet in book.worksheets if is_filled(sheet)]
            if config.sheet not in filled if config.sheet else len(filled) > 1:
                listing = ", ".join(map(repr, filled))
                raise InputError(
                    f"{path} has the sheets {listing}. Choose one: {config.path}sheet."
                )
            yield from rows(book[config.sheet or filled[0]]) if filled else ()
        except InputError:
            raise
        except Exception as error:  # openpyxl lets the errors of zip and XML readers through.
            raise InputError(f"Cannot read {path} as an Excel workbook: {error}.") from None
