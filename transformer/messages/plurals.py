"""Gets each plural form from a model, by showing it a number that takes that form.

A model inflects a noun by the number before it, so it reads "24 dogs" for Polish "few", and the
placeholder is then put back. The categories of a language are from Babel's copy of the CLDR.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from transformer.data import language_codes

Translate = Callable[[str], str | None]  # It returns None for a text that it cannot translate.

_CATEGORIES = ("zero", "one", "two", "few", "many", "other")
# Models copy the first of these most reliably, whereas they may spell out a small number.
_NUMBERS = tuple(dict.fromkeys((1, 25, 24, 23, 22, 21, *range(2, 200), 0)))
_NUMBER = re.compile(r"(?<![a-zA-Z\d%{])(?<!\d[.,])\d+(?:[.,]\d+)*")  # Not that of %1 or {v1}.


def translated_with_examples(
    text: str, examples: Mapping[str, int], translate: Translate
) -> str | None:
    """Translates a text with the `examples` of its placeholders in their places.

    It returns None if there are no examples, or unless the model copies each exactly once.
    """
    placeholders: dict[str, str] = {}  # By their examples.
    for placeholder, example in examples.items():
        number, shown = str(example), text.replace(placeholder, str(example))
        if number not in _NUMBER.findall(text) and _NUMBER.findall(shown).count(number) == 1:
            text, placeholders[number] = shown, placeholder
    output = translate(text) if placeholders else None
    if not output or any(_NUMBER.findall(output).count(number) != 1 for number in placeholders):
        return None
    return _NUMBER.sub(lambda number: placeholders.get(number[0], number[0]), output)


def example_for_plural(numbers: Collection[int]) -> int | None:
    """Returns the best of a form's numbers for an English plural to show, which 1 seldom is."""
    return next((number for number in (*_NUMBERS[1:], 1) if number in numbers), None)


@functools.lru_cache(maxsize=64)
def categories(language: str | None, is_ordinal: bool) -> dict[str, tuple[int, ...]]:
    """Returns the numbers below 200 in each category, or nothing if the language is not known."""
    locale = _locale(language or "")
    if locale is None:
        return {}
    rule = locale.ordinal_form if is_ordinal else locale.plural_form
    return {
        category: tuple(number for number in _NUMBERS if rule(number) == category)
        for category in _CATEGORIES
        if category in rule.tags or category == "other"
    }


def english_category(number: int, is_ordinal: bool) -> str:
    """Returns the category that a number below 200 has in English."""
    english = categories("en", is_ordinal)
    return next(category for category, numbers in english.items() if number in numbers)


def _locale(language: str) -> Any:
    """Returns Babel's locale for a code such as pt-PT, sr@latin or deu_Latn, if it has one."""
    import babel

    tag = language_codes.standard(language) or ""
    for candidate in (tag, tag.partition("-")[0]):
        with contextlib.suppress(ValueError, babel.UnknownLocaleError):
            return babel.Locale.parse(candidate, sep="-")
    return None
