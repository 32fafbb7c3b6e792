"""The records of JSON and Parquet files, each through its library."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from transformer.data.reading import text
from transformer.data.reading.columns import leaves
from transformer.errors import InputError
from transformer.runtime import user_files

MAX_JSON_BYTES = 1 << 28  # One JSON array is held in memory. JSON Lines have no such limit.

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
    """Each row, in which a field that a map or a null leaves out is empty."""
    import pyarrow.parquet

    def readable(field: Any) -> Any:
        """With times as text, since Python's own types cannot hold them all."""
        kind, types = field.type, pyarrow.types
        if types.is_struct(kind):
            kind = pyarrow.struct(map(readable, kind))
        elif types.is_map(kind):
            kind = pyarrow.map_(readable(kind.key_field), readable(kind.item_field))
        elif types.is_nested(kind):
            kind = pyarrow.large_list(readable(kind.value_field))
        return field.with_type(pyarrow.string() if types.is_temporal(kind) else kind)

    with user_files.opened(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream)
            schema = pyarrow.schema(map(readable, file.schema_arrow))
            rows = (row for one in file.iter_batches(256) for row in one.cast(schema).to_pylist())
            yield from enumerate((collections.defaultdict(str, leaves(row)) for row in rows), 1)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
