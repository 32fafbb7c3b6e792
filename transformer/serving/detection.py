"""Identifies the language of a text, for /detect and for source=auto.

py3langid gives the probabilities of about 140 languages. They are weighted towards the server's own
languages, which decides for short texts. A served language that py3langid lacks is recognised by
its script, by py3langid's uncertainty, and by how well the model's vocabulary fits the text.
"""

import collections
import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex
from py3langid import langid

from transformer.data import language_codes, protected_items
from transformer.serving.routes import Route
from transformer.translation.job import Job

_SAMPLE = 2000  # This many characters of a text are examined.
# How much likelier than any other language a served one is taken to be, and an expected one.
_SERVED_WEIGHT, _EXPECTED_WEIGHT = 10.0, 40.0
_UNDETERMINED = {"und": 0.003}  # This score wins for a text in the script of no known language.
_SECOND_SCRIPTS = ("zh-Hant", "sr-Latn")  # py3langid has one label for both scripts of these.
_CHINESE_CHARSETS = {"Hans": "gb2312", "Hant": "big5"}  # Unicode has one script for both.
_MIXED_SCRIPTS = {"Jpan": ("Hani", "Hira", "Kana"), "Kore": ("Hang", "Hani")}


class Detection(NamedTuple):
    language: str  # A served language has the code that /languages lists.
    confidence: float  # It is in percent, and 0 for a text without words.


class Detector:
    """Tells the languages of some routes from each other and from all others."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._identifier = _identifier()
        # A job for each served language. A source comes first, since a run has statistics of it.
        self._served: dict[str, Job] = {}
        sides = [(route.source, route.job) for route in routes]
        for side, job in sides + [(route.target, route.job) for route in routes]:
            if not language_codes.closest(side.code, self._served):
                self._served[side.code] = job
        others = [
            code
            for label in (*self._identifier.labels, *_SECOND_SCRIPTS)
            if label != "zxx" and (code := language_codes.standard(label))  # zxx is no language.
            if not language_codes.closest(code, self._served)
        ]
        # The codes that each of py3langid's labels may stand for, with the served ones first.
        by_language = collections.defaultdict(list)
        for code in (*self._served, *others):
            by_language[_language(code)].append(code)
        self._codes = {label: by_language[_language(label)] for label in self._identifier.labels}
        known = {code for codes in self._codes.values() for code in codes}
        self._unknown = [code for code in self._served if code not in known]

    def ranked(self, text: str, expected: Sequence[str]) -> list[Detection]:
        """Returns the languages that a text may be in, the likeliest first.

        The `expected` languages win where the text is too short to tell.
        """
        prose = " ".join(protected_items.replaced(text, lambda _: " ").split())[:_SAMPLE]
        letters = "".join(filter(str.isalpha, prose))
        if not letters:
            return [Detection(expected[0], 0.0)]
        share_in = functools.cache(lambda script: _share_in_script(letters, script))

        def share(code: str) -> float:
            return share_in(_script(code))

        probabilities = self._identifier.rank(prose)
        scores: dict[str, float] = collections.defaultdict(float)
        for label, probability in probabilities:
            if codes := self._codes[label]:
                scores[max(codes, key=share)] += probability
        # A language that py3langid lacks is likely where py3langid half believes in one that is not
        # served. Even certainty leaves it a chance, since Upper Sorbian can pass for Polish.
        highest = probabilities[0][1]
        not_served = max(1 - sum(scores.get(code, 0) for code in self._served), 0)
        chance = 2 * highest * (1.04 - highest) * not_served
        for code in self._unknown:
            scores[code] = chance * _vocabulary_fit(prose, self._served[code])
        for code in scores:
            scores[code] *= self._weight(code, expected) * share(code)
        scores |= _UNDETERMINED
        total = sum(scores.values())
        best_first = sorted(scores, key=lambda code: -scores[code])
        return [Detection(code, round(100 * scores[code] / total, 1)) for code in best_first]

    def _weight(self, code: str, expected: Collection[str]) -> float:
        if any(language_codes.matches(code, other) for other in expected):
            return _EXPECTED_WEIGHT
        return _SERVED_WEIGHT if code in self._served else 1.0


@functools.cache
def _identifier() -> langid.LanguageIdentifier:
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


def _vocabulary_fit(prose: str, job: Job) -> float:
    """Returns about 1 for a text that needs no more tokens than the model's training text did.

    Another language needs half as many again, or more, and then the result is near 0.
    """
    usual = job.expectations.tokens_per_character * len(prose)
    if math.isinf(usual):  # A published model has no statistics of its training text.
        return 0.15
    ratio = len(job.requester.tokenizer.encode(prose)) / usual
    return 0.005 + 1 / (1 + math.exp(min(12 * (ratio - 1.3), 50)))


def _share_in_script(letters: str, script: str) -> float:
    """Returns the share of letters that are in a script, which is given by its ISO 15924 code."""
    if charset := _CHINESE_CHARSETS.get(script):
        characters = "".join(regex.findall(r"\p{Han}", letters))
        return len(characters.encode(charset, "ignore").decode(charset)) / len(letters)
    return len(_letter_pattern(script).findall(letters)) / len(letters)


@functools.cache
def _letter_pattern(script: str) -> regex.Pattern[str]:
    parts = _MIXED_SCRIPTS.get(script, [script])
    try:
        return regex.compile("|".join(rf"\p{{scx={part}}}" for part in parts))
    except regex.error:  # Unicode does not have the script, so any letter may be in it.
        return regex.compile(".")


def _language(code: str) -> str:
    return (language_codes.language_and_script(code) or (code, "?"))[0]


def _script(code: str) -> str:
    return (language_codes.language_and_script(code) or (code, "?"))[1]
