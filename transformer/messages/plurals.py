"""The plural categories of a language, such as "one" and "few", from Babel's copy of the CLDR."""

import contextlib
import functools
from typing import Any

from transformer.data import language_codes

_CATEGORIES = ("zero", "one", "two", "few", "many", "other")
# Models copy the first of these most reliably, whereas they may spell out a small number.
_NUMBERS = tuple(dict.fromkeys((1, 25, 24, 23, 22, 21, *range(2, 200), 0)))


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
