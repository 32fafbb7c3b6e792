"""A glossary's file, and where its terms occur in a text."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import regex

from transformer.data.reading import text
from transformer.errors import InputError

_UNSPACED = "".join(
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
# What goes on a word. Korean has spaces, but attaches its particles, so its words are left open.
_LETTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}\p{{Hangul}}]]")
_UNIT = regex.compile(rf"{_LETTER.pattern}+|\S")
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")


def is_letter(character: str) -> bool:
    """Whether it belongs to a script in which a term must be a whole word."""
    return bool(_LETTER.match(character))


def follows_a_space(term: str) -> bool:
    return not _IS_UNSPACED.match(term)


def holds(output: str, term: str) -> bool:
    """Whether the term occurs, and not only inside a longer word."""
    units = " ".join(_UNIT.findall(text.clean(output)))
    return f" {' '.join(_UNIT.findall(term))} " in f" {units} "


class Glossary:
    """Source terms, each with the target term that it must be translated as."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._targets: dict[tuple[str, ...], str] = {}
        for source, target in terms.items():
            self._add(source, target, f"The glossary's entry {source!r}")

    @classmethod
    def read(cls, path: str | Path, encoding: str | None = None) -> "Glossary":
        """Each line of the file has a source term, a tab and its target term."""
        glossary = cls({})
        for number, line in enumerate(text.stream_lines(path, encoding), 1):
            if line and (tabs := line.count("\t")) != 1:
                fault = f"it has {tabs + 1} columns" if tabs else "no term follows a tab"
                raise InputError(
                    f"{path}, line {number} must be a source term, a tab and its target term, "
                    f"but {fault}: {line[:80]!r}."
                )
            if line:
                source, target = map(_unquoted, line.split("\t"))
                glossary._add(source, target, f"{path}, line {number}")
        if not glossary._targets:
            raise InputError(f"The glossary {path} has no terms.")
        return glossary

    def targets(self, line: str) -> list[str]:
        """The target terms that a line calls for, each once. The longest source term counts."""
        return list(dict.fromkeys(self._found(_units(line))))

    def _add(self, source: str, target: str, where: str) -> None:
        if not all(isinstance(term, str) and term.strip() for term in (source, target)):
            raise InputError(f"{where} lacks its source term or its target term.")
        target = " ".join(text.clean(target).split())
        if (known := self._targets.setdefault(_units(source), target)) != target:
            raise InputError(
                f"{where} translates {source!r} as {target!r}, but an earlier one as {known!r}."
            )

    @functools.cached_property
    def _lengths(self) -> list[int]:
        return sorted(set(map(len, self._targets)), reverse=True)

    def _found(self, units: tuple[str, ...]) -> Iterator[str]:
        start = 0
        while start < len(units):
            for length in self._lengths:
                span = units[start : start + length]
                # A term also matches with a capital first letter, and one in lower case with any.
                uncapitalised = (span[0][0].lower() + span[0][1:], *span[1:])
                forms = (span, uncapitalised, tuple(unit.lower() for unit in span))
                if target := next(filter(None, map(self._targets.get, forms)), None):
                    yield target
                    start += length - 1
                    break
            start += 1


def _units(phrase: str) -> tuple[str, ...]:
    """Its words and other characters. Both apostrophes count as one."""
    return tuple(_UNIT.findall(text.clean(phrase).replace("’", "'")))


def _unquoted(cell: str) -> str:
    """A spreadsheet puts quotes around a cell, and doubles those within it."""
    cell = cell.strip()
    is_quoted = regex.fullmatch(r'"([^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell
