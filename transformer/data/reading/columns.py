"""Which fields of a table, of JSON records or of a TFDS dataset are the source and the target."""

import itertools
import logging
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from transformer.config import DataConfig
from transformer.data.reading import text
from transformer.data.reading.headings import ROLES, heading, normal, words
from transformer.errors import InputError

log = logging.getLogger(__name__)

_SAMPLE, _MOST_LISTED = 200, 12


def as_line(cell: str) -> str:
    return text.clean(re.sub(r"\r?\n", " ", cell)).strip()


def as_text(value: Any) -> str:
    """A field of any type. Null is empty, and so is the NaN that pandas writes for it."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None or value != value else str(value)


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    """A nested record's values by dotted name, such as translation.en."""
    if not isinstance(value, Mapping | list):
        return {path: value}
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # A map of Parquet.
        value = dict(value)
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
    tell: Callable[[int, str], None] = log.log,
    chooser: Callable[[list[str], list[list[str]]], list[int]] | None = None,
) -> Iterator[list[str]]:
    """The chosen fields of numbered records, which may list them in any order."""
    records = iter(records)
    head = list(itertools.islice(records, _SAMPLE))
    names = list(dict.fromkeys(key for _, record in head for key in record))
    cells = ((as_text(record.get(key)) for key in names) for _, record in head)
    rows = [[cell if text.is_text(cell) else "" for cell in row] for row in cells]
    chooser = chooser or (lambda names, rows: choose(name, names, rows, config, sides, tell))
    keys, lacking, first = [names[i] for i in chooser(names, rows)] if head else [], 0, ""
    for number, record in itertools.chain(head, records):
        if absent := [key for key in keys if key not in record]:  # A TMX unit may lack a language.
            lacking += 1
            first = first or f"{unit} {number} has {', '.join(record)} and no {absent[0]}"
        try:
            chosen = [as_text(record[key]) for key in keys]
        except KeyError as missing:
            raise InputError(f"{name}, {unit} {number} has no {missing}.") from None
        text.refuse_surrogates("".join(chosen), f"{name}, {unit} {number}")
        yield chosen
    if lacking:
        tell(logging.WARNING, f"{name}: {lacking:,} {unit}s lack a side; {first}.")


def choose(
    name: str,
    names: list[str],
    rows: list[list[str]],
    config: DataConfig,
    sides: Sequence[str],
    tell: Callable[[int, str], None] = log.log,
    known: Mapping[str, str] | None = None,
) -> list[int]:
    """Each side's column: the one that its option names, or the only one that can be meant.

    `known` has the names that the sides had in training. They count where no option is given.
    """
    cells = [[r[i] for r in rows if i < len(r) and r[i].strip()] for i in range(len(names))]
    labels = [f"{i} {one[:40]!r}" if one else str(i) for i, one in enumerate(names, 1)]
    listing = ", ".join(labels[:_MOST_LISTED]) + ", ..." * (len(labels) > _MOST_LISTED)
    samples = "".join(
        f"\n  {label}: {textwrap.wrap(own[0][:99], 60)[0] if own and own[0][:99].strip() else ''!r}"
        for label, own in zip(labels[:_MOST_LISTED], cells, strict=False)
    )
    options = {side: f"{config.path}{side}_column" for side in sides}
    chosen: dict[str, int] = {}
    for side in sides:
        if given := getattr(config, f"{side}_column"):
            matches = _named(given, list(map(normal, names)))
            if len(matches) != 1:
                amount = "several columns" if matches else "no column"
                raise InputError(
                    f"{options[side]}: {name} has {amount} {given!r}. It has {listing}.{samples}"
                )
            chosen[side] = matches[0]

    for side in sides:
        called = (known or {}).get(side, "")
        matches = _named(called, [normal(one) or "?" for one in names])
        if called and not matches and (meant := heading(called)) and meant.has_language:
            found = [one and heading(one) for one in names]  # Such as `English`, for `en`.
            matches = [i for i, own in enumerate(found) if own and own.meaning == meant.meaning]
        free = [i for i in matches if i not in chosen.values() and not _are_labels(cells[i])]
        if side not in chosen and len(matches) == len(free) == 1 and _has_words(cells[free[0]]):
            chosen[side] = free[0]
            tell(logging.INFO, f"{name}: the {side} is column {labels[free[0]]}.")

    if unchosen := [side for side in sides if side not in chosen]:
        own_names = [one.rpartition(".")[2] for one in names]
        others = [i for i in range(len(names)) if i not in chosen.values()]
        if len(others) > len(unchosen):
            with_words = [i for i in others if _has_words(cells[i])]
            others = with_words if chosen else _certain(with_words, own_names, cells, sides)
        if len(rows) == 1 and len(names) > 2 * _MOST_LISTED:
            raise InputError(
                f"{name} holds one record with {len(names):,} values, and not a record for each "
                'pair. In pandas, save it with orient="records".'
            )
        others.sort(key=lambda i: _is(own_names[i], "target") - _is(own_names[i], "source"))
        guessed = dict(zip(unchosen, others, strict=False))
        chosen |= guessed
        # A column of numbers or labels is a side only if its name says so.
        is_doubtful = len(names) > 1 and any(
            not (_has_words(cells[i]) and (len(cells[i]) <= 2 or not _are_labels(cells[i])))
            and not (_is(own_names[i], side) or _is_language(own_names[i]))
            for side, i in guessed.items()
        )
        has_rival = "target" in guessed and len(sides) > 1 and _has_rival(chosen, cells)
        # A model may read a sister language, but it writes only its own.
        written = (known or {}).get("target", "")
        is_foreign = "target" in guessed and _are_other_languages(
            written, own_names[chosen["target"]]
        )
        if len(others) != len(unchosen) or is_doubtful or has_rival or is_foreign:
            but = f", and none for the model's {written}" * is_foreign
            raise InputError(
                f"{name} has the columns {listing}{but}. Choose by name or number: "
                f"{' and '.join(options[side] for side in unchosen)}.{samples}"
            )
        for side, i in guessed.items():
            tell(logging.INFO, f"{name}: the {side} is column {labels[i]}.")
    if len(set(chosen.values())) < len(sides):
        raise InputError(f"{name}: {' and '.join(options.values())} are the same column.")
    return [chosen[side] for side in sides]


def _certain(
    columns: list[int], names: list[str], cells: list[list[str]], sides: Sequence[str]
) -> list[int]:
    """Those of `columns` that hold the sides, if their names or their number leave no doubt."""
    headings = [heading(name) for name in names]
    named = {i for i, one in enumerate(headings) if one and "id" not in one.meaning}
    texts = [i for i in columns if not _are_labels(cells[i])]
    if texts == columns and len(texts) == len(sides):
        # Unless a column without a telling name would be preferred to one that has one.
        return texts if named <= set(texts) or set(texts) <= named else []
    longest = set(sorted(texts, key=lambda i: sum(map(len, cells[i])))[-len(sides) :])
    roles = [
        [i for i in texts if _is(names[i], s) and (headings[i] or i in longest)] for s in sides
    ]
    languages = {i for i in texts if (one := headings[i]) and one.has_language}
    languages |= {i for i in longest if normal(names[i]) == "id"}  # With words, it is Indonesian.
    by_role = {found[0] for found in roles if len(found) == 1}
    if len(by_role) == len(sides) and len(languages - by_role) < 2:
        return sorted(by_role)
    is_pair = len(sides) == 2 and languages == longest and len(by_role) < 2
    return sorted(languages) if is_pair else []


def _has_rival(chosen: Mapping[str, int], cells: list[list[str]]) -> bool:
    """Whether another column has words, and about as much text as a chosen one."""
    sizes = [sum(map(len, own)) * _has_words(own) for own in cells]
    least = min(sizes[i] for i in chosen.values())
    return any(3 * size > 2 * least for i, size in enumerate(sizes) if i not in chosen.values())


def _is_language(name: str) -> bool:
    return bool((one := heading(name)) and one.has_language)


def _are_other_languages(*names: str) -> bool:
    found = [heading(name) for name in names if _is_language(name)]
    return len({one.meaning for one in found if one}) > 1


def _is(name: str, side: str) -> bool:
    return bool(ROLES[side] & words(name))


def _has_words(cells: list[str]) -> bool:
    """Whether most cells have letters, and are neither addresses nor identifiers like doc-17."""
    technical = re.compile(r"\s*(\w+://\S*|[!-~]*\d[!-~]*)\s*", re.ASCII)
    worded = (any(map(str.isalpha, c)) and not technical.fullmatch(c[:300]) for c in cells)
    return 2 * sum(worded) > len(cells)


def _are_labels(cells: list[str]) -> bool:
    """Whether a few short values recur, as a language, a domain or a publisher does."""
    most_words = 2 if len(cells) < 40 else 6
    is_short = all(
        len(cell) <= 12 * most_words and len(cell.split()) <= most_words for cell in cells
    )
    return is_short and len(set(cells)) <= max(1, len(cells) // 20) < len(cells)


def _named(given: str, keys: list[str]) -> list[int]:
    """By its whole name, the last part of a nested one, its number, or the `en` of `en-US`."""
    nested, regional = [k.rpartition(".")[2] for k in keys], [k.partition("-")[0] for k in keys]
    for form in (keys, nested, range(1, len(keys) + 1), regional):
        if matches := [i for i, key in enumerate(form) if str(key) == normal(given)]:
            return matches
    return []
