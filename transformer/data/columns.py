"""Which fields of a table, of JSON records or of a TFDS dataset are the source and the target."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from transformer.config import DataConfig
from transformer.data import text
from transformer.data.text import refuse_surrogates
from transformer.errors import InputError

ROLES = {
    "source": {"source", "src", "input", "original", "원문"},
    "target": {"target", "tgt", "trg", "output", "translation", "reference", "번역문"},
}
_SAMPLE, _MOST_LISTED = 200, 12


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
        # null, and the NaN that pandas writes for it.
        cells = [
            "" if record[key] is None or record[key] != record[key] else str(record[key])
            for key in keys
        ]
        refuse_surrogates("".join(cells), f"{name}, {unit} {number}")
        yield cells


def choose(
    name: str, names: list[str], rows: list[list[str]], config: DataConfig, sides: Sequence[str]
) -> list[int]:
    """Each side's column: as set; or named for its role; or the only ones with words in them."""
    keys = list(map(normal, names))
    labels = [f"{i} {one[:40]!r}" if one else str(i) for i, one in enumerate(names, 1)]
    listing = ", ".join(labels[:_MOST_LISTED]) + ", ..." * (len(labels) > _MOST_LISTED)
    chosen: dict[str, int] = {}
    for side in sides:
        if given := getattr(config, f"{side}_column"):
            matches = _named(given, keys)
            if len(matches) != 1:
                amount = "several columns" if matches else "no column"
                raise InputError(
                    f"data.{side}_column: {name} has {amount} {given!r}. It has {listing}."
                )
            chosen[side] = matches[0]

    def has_role(column: int, side: str) -> bool:
        return bool(ROLES[side] & words(keys[column].rpartition(".")[2]))

    def has_text(column: int) -> bool:
        cells = [row[column] for row in rows if column < len(row)]
        return 2 * sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells)

    unchosen = [side for side in sides if side not in chosen]
    others = [
        i for i in range(len(keys)) if i not in chosen.values() and "id" not in words(keys[i])
    ]
    if len(others) != len(unchosen):
        others = list(filter(has_text, others))
    # A lone "source" may say where a pair came from, so roles decide only where all are named.
    by_role = [[i for i in others if has_role(i, side)] for side in sides]
    if not chosen and all(len(found) == 1 for found in by_role):
        others = [found[0] for found in by_role]
    others.sort(key=lambda i: has_role(i, "target") - has_role(i, "source"))
    if unchosen and len(others) != len(unchosen):
        options = " and ".join(f"data.{side}_column" for side in sides)
        raise InputError(f"{name} has the columns {listing}. Choose by name or number: {options}.")
    chosen |= dict(zip(unchosen, others, strict=False))
    if len(set(chosen.values())) < len(sides):
        raise InputError(f"{name}: data.source_column and data.target_column are the same column.")
    return [chosen[side] for side in sides]


def _named(given: str, keys: list[str]) -> list[int]:
    """By its whole name, or the last part of a nested one, or its number."""
    for form in (keys, [key.rpartition(".")[2] for key in keys], range(1, len(keys) + 1)):
        if matches := [i for i, key in enumerate(form) if str(key) == normal(given)]:
            return matches
    return []


def normal(name: str) -> str:
    return text.clean(name).strip(" :").casefold()


def words(name: str) -> set[str]:
    return set(re.split(r"[ _.-]", normal(name)))
