"""A model that has read only sentences rambles on after it has translated a lone word."""

import dataclasses

import regex

from transformer.data.items import UNSPACED
from transformer.translation.job import Job
from transformer.translation.results import Hypothesis, Line, Part, parts_of, with_parts

_LONE = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{UNSPACED}\p{{Hangul}}]]{{1,16}}\W{{0,3}}")
_PHRASE = 3  # The most words that are kept of a doubtful output.


def shorten(lines: list[Line], job: Job) -> list[Line]:
    """The stage that cuts such an output before its first repeat."""

    def shortened(part: Part) -> Part:
        is_lone = part.rules and _LONE.fullmatch(part.shown.text)
        if not is_lone or (job.glossary and job.glossary.targets(part.shown.text)):
            return part
        return part._replace(hypotheses=[_short(one, job) for one in part.hypotheses])

    if job.target_prefix or job.config.min_length:
        return lines
    return with_parts(lines, map(shortened, parts_of(lines)))


def _short(one: Hypothesis, job: Job) -> Hypothesis:
    words = one.text.split()
    repeats = (n for n, word in enumerate(words) if word.lower() in map(str.lower, words[:n]))
    # In some languages, one word says as much as a sentence.
    end = min(next(repeats, len(words)), _PHRASE if one.doubts else len(words))
    if end == len(words) or (len(words) == 2 and not one.doubts):  # As in "so so".
        return one
    text = " ".join(words[:end]).rstrip(",")
    tokens = job.requester.tokenizer.sentence(text, target=True)
    return dataclasses.replace(one, text=text, tokens=tokens, doubts=[*one.doubts, "repaired"])
