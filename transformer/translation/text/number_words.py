"""The multipliers, units and currencies that may stand beside a number, in all languages of CLDR.

Babel has that data: "350万", "milioni 5", "40 feet" and "50 euros" are among its patterns.
"""

import collections
import functools
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import regex

from transformer.runtime import disk_cache, files

# The units that a translator may convert, by CLDR's names, with their sizes in metric units.
UNIT_SIZES = {
    "length": {
        "millimeter": 0.001,
        "centimeter": 0.01,
        "meter": 1.0,
        "kilometer": 1000.0,
        "inch": 0.0254,
        "foot": 0.3048,
        "yard": 0.9144,
        "mile": 1609.344,
    },
    "mass": {"milligram": 1e-6, "gram": 0.001, "kilogram": 1.0, "ounce": 0.02835, "pound": 0.4536},
    "volume": {"milliliter": 0.001, "liter": 1.0, "gallon": 3.785},
}
# Most languages call a pound of weight and a pound sterling by one word, so they are one unit here.
_CURRENCIES = {"USD": "dollar", "EUR": "euro", "GBP": "pound", "JPY": "yen", "INR": "rupee"}
_CURRENCIES |= {"RUB": "rouble", "KRW": "won", "CHF": "franc"}
UNIT_SIGNS = {"$": "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee", "₽": "rouble"}
UNIT_SIGNS |= {"₩": "won", "°C": "celsius", "°F": "fahrenheit"}
MONTH = "month"  # The `unit` of a month's name, which makes the number before it a day.
# Common words that CLDR lacks: units, and multipliers with their powers of ten.
_FURTHER_UNITS = {"kilo": "kilogram", "kilos": "kilogram", "mph": "mile", "kph": "kilometer"}
_FURTHER_MULTIPLIERS = {
    "en": {"bn": 9, "mn": 6, "tn": 12, "lakh": 5, "crore": 7},
    "zh": {"百": 2, "千": 3, "萬": 4, "億": 8},
    "ja": {"百": 2, "千": 3},
    "ko": {"백": 2},
    "hi": {"हजार": 3, "मिलियन": 6, "बिलियन": 9, "ट्रिलियन": 12},
    "ar": {"بليون": 9, "تريليون": 12},
}
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_VERSION = 2  # The table is cached on disk. Raise this when the file would build another.


class Meaning(NamedTuple):
    """What a word says about the number beside it, in one language."""

    language: str
    precedes: bool  # Whether the word stands before the number, as in Swahili.
    exponent: int  # The power of ten that a multiplier stands for, or 0 for a unit.
    unit: str


@functools.cache
def meanings() -> Mapping[str, list[Meaning]]:
    """Returns the meanings of each word, which is in lower case."""
    import babel

    def build(folder: Path) -> None:
        table = collections.defaultdict(list)
        for word, meaning in sorted(set(_all_meanings())):
            table[word].append(meaning)
        files.write_json(folder / "words.json", table)

    folder = disk_cache.entry("number_words", (babel.__version__, _VERSION), build)
    table = files.read_json(folder / "words.json")
    return {word: [Meaning(*row) for row in rows] for word, rows in table.items()}


def _all_meanings() -> Iterator[tuple[str, Meaning]]:
    """Yields each word with one of its meanings, in every language."""
    localedata = _unshared_locale_loader()
    for language in localedata.locale_identifiers():
        if "_" not in language and language != "root":
            locale = localedata.load(language, merge_inherited=False)
            yield from _multipliers(language, locale)
            yield from _units(language, locale)
            yield from _currencies(language, locale)
            for month in locale.get("months", {}).get("format", {}).get("wide", {}).values():
                yield month.lower(), Meaning(language, False, 0, MONTH)
    for language, exponents in _FURTHER_MULTIPLIERS.items():
        for word, exponent in exponents.items():
            yield word, Meaning(language, False, exponent, "")
    for word, unit in _FURTHER_UNITS.items():
        yield word, Meaning("en", False, 0, unit)


def _unshared_locale_loader() -> Any:
    """Returns a second instance of the module `babel.localedata`, which has a cache of its own.

    Babel has one cache for locales with and without what they inherit, so each spoils the other.
    """
    spec = importlib.util.find_spec("babel.localedata")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _multipliers(language: str, locale: Mapping[str, Any]) -> Iterator[tuple[str, Meaning]]:
    """Reads patterns such as "00 million", which CLDR gives for the magnitude 10000000."""
    for by_plural_form in locale.get("compact_decimal_formats", {}).values():
        for patterns in by_plural_form.values():
            for magnitude, pattern in patterns.items():
                text = pattern.pattern.partition(";")[0].lower()
                words = _WORD.findall(text)
                if len(words) == 1 and "0" in text:
                    exponent = len(magnitude) - text.count("0")
                    yield words[0], Meaning(language, not text.startswith("0"), exponent, "")


def _units(language: str, locale: Mapping[str, Any]) -> Iterator[tuple[str, Meaning]]:
    """Reads patterns such as "{0} feet". The word "in" is left out, since it is seldom an inch."""
    for kind, units in UNIT_SIZES.items():
        for unit in units:
            for patterns in locale.get("unit_patterns", {}).get(f"{kind}-{unit}", {}).values():
                if not isinstance(patterns, Mapping):
                    continue
                for form, pattern in patterns.items():
                    words = _WORD.findall(pattern.lower())
                    if form != "per" and len(words) == 1 and words != ["in"]:
                        yield words[0], Meaning(language, pattern.endswith("{0}"), 0, unit)


def _currencies(language: str, locale: Mapping[str, Any]) -> Iterator[tuple[str, Meaning]]:
    """Reads names such as "US dollars", of which each word but a country's initials counts."""
    for code, unit in _CURRENCIES.items():
        names = [locale.get("currency_names", {}).get(code, "")]
        names += locale.get("currency_names_plural", {}).get(code, {}).values()
        for name in names:
            words = _WORD.findall(name.lower())
            for word in words:
                if len(words) == 1 or len(word) > 3 or not word.isascii():
                    yield word, Meaning(language, False, 0, unit)
        yield code.lower(), Meaning(language, False, 0, unit)
