"""The stages that search again where an output has lost its words, a span or a number.

The model's words are never patched around other digits. It translates the sentence anew with an
easier number, and only where it copies that does the real one take its place.
"""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence

from transformer.errors import InputError
from transformer.translation import searching, tokenising
from transformer.translation.job import Job
from transformer.translation.lines import Line, Part, Position, parts_where, with_some_parts
from transformer.translation.results import Hypothesis
from transformer.translation.text import number_comparison, numbers, placeholders, repeats, spans

# Returns a part as the model is to read it in a new attempt, or None if it needs none.
Rewrite = Callable[[Part, Job], Part | None]
_NO_DIFFERENCES = number_comparison.Differences()
_FINAL_PUNCTUATION = re.compile(r"(?<=\w)[ .…:!?]+\Z")


def retry_without_punctuation(lines: list[Line], job: Job) -> list[Line]:
    """Searches again where a label such as "Open..." has come out as nothing but its ending."""
    parts = parts_where(_has_lost_all_words, lines)
    attempts = _attempts(parts, _without_final_punctuation, job)
    (retried,) = searching.retry_unknown_tokens([Line(0, "", list(attempts.values()))], job)
    mended = {}
    for position, attempt in zip(attempts, retried.parts, strict=True):
        if not _has_lost_all_words(attempt):
            ending = parts[position].text.removeprefix(attempt.text)
            hypotheses = [_with_ending(each, ending, job) for each in attempt.hypotheses]
            mended[position] = parts[position].with_hypotheses(hypotheses)
    return with_some_parts(lines, mended)


def retry_spans(lines: list[Line], job: Job) -> list[Line]:
    """Searches again for the parts that have lost a span or a long number.

    These must come through, so the second retry hides them from the model and always counts.
    """
    attempts = parts_where(_may_lose_something, lines)
    for _ in range(2):
        attempts = _attempts(attempts, _with_other_placeholders, job)
        lines = with_some_parts(lines, attempts)
    return lines


def retry_numbers(lines: list[Line], job: Job) -> list[Line]:
    """Searches again for the parts that have lost any other number.

    The model may have converted that number rightly, so only a better attempt counts.
    """
    parts = parts_where(_may_lose_something, lines)
    better = {
        position: attempt._replace(has_forced_numbers=True)
        for position, attempt in _attempts(parts, _with_easier_numbers, job).items()
        if _is_better(attempt, parts[position], job)
    }
    return with_some_parts(lines, better)


def _has_lost_all_words(part: Part) -> bool:
    return bool(part.rules and part.request and not any(map(str.isalnum, part.hypotheses[0].text)))


def _without_final_punctuation(part: Part, job: Job) -> Part | None:
    text = _FINAL_PUNCTUATION.sub("", part.text)
    return part._replace(text=text) if text != part.text else None


def _with_ending(hypothesis: Hypothesis, ending: str, job: Job) -> Hypothesis:
    text = _FINAL_PUNCTUATION.sub("", hypothesis.text) + ending
    tokens = job.requester.tokenizer.sentence(text, target=True)
    return hypothesis.replace(text=text, tokens=tokens)


def _may_lose_something(part: Part) -> bool:
    return bool(part.rules and (part.spans or numbers.has_digit(part.text)))


def _attempts(parts: Mapping[Position, Part], rewrite: Rewrite, job: Job) -> dict[Position, Part]:
    """Searches for the parts that `rewrite` changes, and returns them by their positions."""
    job = job.for_retries()
    attempts = {}
    for position, part in parts.items():
        if part.request and (rewritten := rewrite(part, job)):
            target_prefix = job.target_prefix if part.request.is_begun else ""
            with contextlib.suppress(InputError):  # With its new placeholders, it may be too long.
                attempt = tokenising.with_request(rewritten, target_prefix, part.request.line, job)
                attempts[position] = repeats.with_allowance(attempt, job)
    return dict(zip(attempts, searching.search_parts(list(attempts.values()), job), strict=True))


def _with_other_placeholders(part: Part, job: Job) -> Part | None:
    """Changes the placeholders that the output has lost, and protects its lost long numbers."""
    lost_slots = _locate_spans(part).lost if part.slots else []
    lost_numbers = _lost_long_numbers(_differences(part, job))
    if not (lost_slots or lost_numbers):
        return None
    output = part.hypotheses[0].text
    next_spans = placeholders.for_next_attempt(part.text, part.spans, lost_slots, output)
    return _with_numbers_protected(part._replace(spans=next_spans), lost_numbers, job)


def _lost_long_numbers(differences: number_comparison.Differences) -> list[numbers.Number]:
    """Returns the missing long numbers, unless the output may have rounded or converted them."""
    if not differences.missing:
        return []
    if any(number.is_scaled for number in differences.extra):  # As in "1.2 million".
        return []
    long_numbers = [number for number in differences.missing if number.is_long]
    if any(len(number.digits) > 4 for number in differences.extra):
        # A quantity such as 1,234,567 may have been converted, but a bare row of digits is a code.
        return [number for number in long_numbers if number.digits.isdecimal()]
    return long_numbers


def _with_easier_numbers(part: Part, job: Job) -> Part | None:
    """Protects the missing numbers. Copying the digits would not mend one with a multiplier."""
    missing = [number for number in _differences(part, job).missing if not number.is_scaled]
    return _with_numbers_protected(part, missing, job) if missing else None


def _with_numbers_protected(part: Part, missing: Sequence[numbers.Number], job: Job) -> Part:
    """Returns the part with a span for each number that has the digits of a missing one."""
    digits = {number.digits for number in missing}
    places = [
        (number.start, number.end)
        for number in numbers.find(part.text, job.language)
        if number.digits in digits
    ]
    text, all_spans = placeholders.protect_numbers(
        part.text, part.spans, places, part.hypotheses[0].text
    )
    return part._replace(text=text, spans=all_spans)


def _is_better(attempt: Part, first: Part, job: Job) -> bool:
    """Returns whether an attempt is a translation with all placeholders and more of the numbers."""
    if _locate_spans(attempt).lost or (_is_untranslated(attempt) and not _is_untranslated(first)):
        return False
    return _differences(attempt, job).count < _differences(first, job).count


def _is_untranslated(part: Part) -> bool:
    source, output = part.model_input, part.hypotheses[0].text
    return list(filter(str.isalpha, source)) == list(filter(str.isalpha, output))


def _locate_spans(part: Part) -> placeholders.SpanLocations:
    return placeholders.locate(part.slots, part.model_input, part.hypotheses[0].text)


def _differences(part: Part, job: Job) -> number_comparison.Differences:
    """Compares the numbers of a part with those of its best output."""
    source, output = spans.with_numbers_expanded(part.text, part.spans), part.hypotheses[0].text
    if "numbers" not in part.rules or not numbers.has_digit(source):
        return _NO_DIFFERENCES
    if part.spans:
        locations = _locate_spans(part)
        marked = placeholders.replace_by_marks(output, locations)
        # The absent spans will be put back, so their numbers are not missing.
        marked = " ".join([marked, *(slot.mark for slot in locations.absent)])
        output = spans.with_numbers_expanded(marked, part.spans)
    return number_comparison.compare(source, output, job.language, job.target_language)
