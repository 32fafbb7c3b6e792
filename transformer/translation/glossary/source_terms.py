"""Holds a glossary's terms, and finds them in a text.

Terms are matched word by word. In a script without spaces, each character counts as a word.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping

import regex

from transformer.data.protected_items import UNSPACED
from transformer.data.reading import text
from transformer.errors import InputError

# These continue a word. Korean has spaces, but attaches particles, so any syllable may end a term.
_IN_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--[{UNSPACED}\p{{Hangul}}]]"
_LETTER = regex.compile(f"(?V1){_IN_WORD}")
# A word, with such inner marks as in 1,000 and don't, or else any one visible character.
WORD_OR_SYMBOL = regex.compile(
    rf"(?V1){_IN_WORD}+(?:(?:(?<=\d)[.,](?=\d)|(?<=n)'(?=t\b)){_IN_WORD}+)*|\S"
)
_HANGUL, _UNSPACED_CHARACTER = regex.compile(r"\p{Hangul}"), regex.compile(f"[{UNSPACED}]")


def is_letter(character: str) -> bool:
    """Returns whether a character next to a term would make it a part of a longer word."""
    return bool(_LETTER.match(character))


def is_spaced(character: str) -> bool:
    """Returns whether a character's script has spaces between words."""
    return not _UNSPACED_CHARACTER.match(character)


def count(output: str, term: str) -> int:
    """Returns how often a term occurs exactly as it is spelled, other than inside a longer word."""
    output = f" {' '.join(text.clean(output).split())} "
    return sum(
        not (is_letter(term[0]) and is_letter(output[start - 1]))
        and not (is_letter(term[-1]) and is_letter(output[start + len(term)]))
        for start in range(len(output))
        if output.startswith(term, start)
    )


class Glossary:
    """Source terms, each with the target term that it must be translated as."""

    def __init__(
        self,
        terms: Mapping[str, str] | Iterable[tuple[str, str]],
        name: str = "The glossary",
        column_names: Mapping[str, str] | None = None,
    ) -> None:
        """`column_names` are what the glossary's table calls the source and the target."""
        self.column_names = dict(column_names or {})
        self._targets: dict[tuple[str, ...], str] = {}
        for source, target in terms.items() if isinstance(terms, Mapping) else terms:
            self._add(source, target, name)

    def __len__(self) -> int:
        return len(self._targets)

    def targets(self, line: str, output: str = "") -> list[str]:
        """Returns the target terms that a line calls for and `output` lacks, once for each need."""
        wanted = collections.Counter(target for _, _, target in self._matches(_words(line)))
        return [term for term, times in wanted.items() for _ in range(times - count(output, term))]

    def occurrences(self, line: str) -> list[tuple[int, int, str]]:
        """Returns where each source term begins and ends in a line, with its target term."""
        words = list(WORD_OR_SYMBOL.finditer(_normalised(line)))
        return [
            (words[start].start(), words[end - 1].end(), target)
            for start, end, target in self._matches(_words(line))
        ]

    def target_of(self, source: str) -> str | None:
        """Returns the target term for exactly this source term, if there is one."""
        return self._targets.get(_words(source))

    def with_case_of_terms(self, line: str) -> str:
        """Returns a truecased line with the capitals that the glossary has in its source terms."""
        matches = list(WORD_OR_SYMBOL.finditer(line))
        lowered = [word.lower() for word in _words(line)]
        for start, length in itertools.product(range(len(matches)), reversed(self._lengths)):
            term = self._by_lower_case.get(tuple(lowered[start : start + length]), ())
            for match, word in zip(matches[start : start + len(term)], term, strict=False):
                if word != word.lower() and len(word) == len(match[0]):
                    line = line[: match.start()] + word + line[match.end() :]
        return line

    def _add(self, source: str, target: str, name: str) -> None:
        if not all(isinstance(term, str) and term.strip() for term in (source, target)):
            raise InputError(
                f"{name}: the entry {source!r}, {target!r} lacks its source or its target term."
            )
        target = " ".join(text.clean(target).split())
        earlier = self._targets.setdefault(_words(source), target)
        if earlier != target:
            raise InputError(
                f"{name} translates {source!r} both as {earlier!r} and as {target!r}. Keep one."
            )

    @functools.cached_property
    def _by_lower_case(self) -> dict[tuple[str, ...], tuple[str, ...]]:
        return {tuple(word.lower() for word in term): term for term in self._targets}

    @functools.cached_property
    def _lengths(self) -> list[int]:
        """The lengths of the source terms in words, longest first."""
        return sorted(set(map(len, self._targets)), reverse=True)

    def _matches(self, words: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
        """Yields the range of words of each source term, with its target. The longest term wins."""
        start = 0
        while start < len(words):
            for length in self._lengths:
                phrase = words[start : start + length]
                if target := self._target_in_any_case(phrase):
                    yield start, start + len(phrase), target
                    start += length
                    break
            else:
                start += 1

    def _target_in_any_case(self, phrase: tuple[str, ...]) -> str | None:
        """Looks up a phrase as it is, with a small first letter, and all in lower case."""
        uncapitalised = (phrase[0][0].lower() + phrase[0][1:], *phrase[1:])
        for form in (phrase, uncapitalised, tuple(word.lower() for word in phrase)):
            if target := self._targets.get(form):
                return target
        return None


def _normalised(phrase: str) -> str:
    return text.clean(phrase).replace("’", "'")


def _words(phrase: str) -> tuple[str, ...]:
    """Returns the words and symbols by which a phrase is matched."""
    phrase, words = _normalised(phrase), []
    for match in WORD_OR_SYMBOL.finditer(phrase):
        previous = phrase[max(match.start() - 1, 0) : match.start()]
        # A space marks a Korean syllable that begins a word, since a term may begin only there.
        begins_korean_word = _HANGUL.match(match[0]) and not _HANGUL.match(previous)
        words.append(" " + match[0] if begins_korean_word else match[0])
    return tuple(words)
