"""The stage that puts the spans and the capitals of a part back into its translations."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import regex

from transformer.data import items
from transformer.data.items import Place
from transformer.errors import InputError
from transformer.translation import alignment, casing, standins
from transformer.translation.job import Job
from transformer.translation.placing import Placer
from transformer.translation.results import Hypothesis, Line, Part, parts_of, with_parts
from transformer.translation.spans import Span
from transformer.translation.standins import Found, Slot

_LETTERS = rf"[[\w\u200c\u200d]--[{items.UNSPACED}]]+"
_UNIT = regex.compile(
    rf"(?V1)(?=\d)(?:{items.NUMBER.pattern})(?![\w-])|{_LETTERS}(?:['’.,:/-]{_LETTERS})*|(?=\S)\X"
)
_JOINED = regex.compile("[a-zA-Z0-9]")
_UNNUMBERED = regex.compile(r"%[-+#0]?\d*(?:\.\d+)?[hlz]*[a-zA-Z@]|\{(?::[^{}]*)?\}")

Edit = tuple[Place, str]


def restore(lines: list[Line], job: Job) -> list[Line]:
    def find(part: Part, one: Hypothesis) -> Found:
        return standins.find(part.shown, one.text, "numbers" in part.rules)

    parts = [part._replace(written=part.hypotheses) for part in parts_of(lines)]
    cases = [(part, one) for part in parts if part.request for one in part.hypotheses]
    findings = [find(*case) for case in cases]
    needs = [_needs_attention(part, own) for (part, _), own in zip(cases, findings, strict=True)]
    weights: Iterator[np.ndarray | None] = itertools.repeat(None)
    with contextlib.suppress(InputError):  # The model has no attention to go by.
        weights = iter(alignment.attention(list(itertools.compress(cases, needs)), job))
    restored = (
        _restored(part, one, found, next(weights) if needed else None, job)
        for (part, one), found, needed in zip(cases, findings, needs, strict=True)
    )
    return with_parts(
        lines,
        (
            x._replace(hypotheses=[next(restored) for _ in x.hypotheses]) if x.request else x
            for x in parts
        ),
    )


def _needs_attention(part: Part, found: Found) -> bool:
    size = len("".join(part.shown.text.split()))
    return any(0 < slot.at < size for slot in _lifted(part, found))


def _lifted(part: Part, found: Found) -> list[Slot]:
    """With the spans whose stand-in this output lacks, and the numbers that it lacks."""
    slots, text = [x for x in part.shown.slots if not found.places.get(x.mark)], part.shown.text
    for number in found.lost_numbers:
        at = len("".join(items.with_ascii_digits(text).rpartition(number)[0].split()))
        slots.append(Slot("", Span(number, "word"), "", at, (True, True)))
    return sorted(slots, key=lambda slot: slot.at)


def _restored(
    part: Part, one: Hypothesis, found: Found, weights: np.ndarray | None, job: Job
) -> Hypothesis:
    if not (part.shown.slots or part.capitals or found.losses or found.mended):
        return one
    text, lifted = one.text, _lifted(part, found)
    given = len(job.target_prefix.strip()) if part.request and part.request.is_begun else 0
    edits = _replacements(part.shown.slots, found, text)
    if lifted:
        source, target = (list(_UNIT.finditer(x)) for x in (part.shown.text, text))
        if weights is not None:
            weights = alignment.between(job.requester, part, one, source, target, weights)
        placer = Placer([unit[0] for unit in source], [unit[0] for unit in target], weights)
        cuts = placer.cuts(lifted, sum(unit.start() < given for unit in target))
        for cut, own in itertools.groupby(cuts, lambda pair: pair[0]):
            start = target[cut - 1].end() if cut else 0
            end = target[cut].start() if cut < len(target) else len(text)
            edits.append(((start, end), _gap([slot for _, slot in own], text, start, end)))

    result, done = text[:given], given
    recase = casing.capitals if part.capitals else str
    for (start, end), new in sorted(edits, key=lambda edit: edit[0]):
        result, done = result + recase(text[done:start]) + new, max(end, done)
    result = (result + recase(text[done:])).rstrip()
    ordered = _in_order(result, part.shown.slots)
    is_repaired = ordered != result or found.mended or any(x.span.kind == "word" for x in lifted)
    doubts = one.doubts + ["repaired"] * bool(is_repaired)
    return dataclasses.replace(one, text=ordered, doubts=doubts)


def _replacements(slots: Sequence[Slot], found: Found, text: str) -> list[Edit]:
    """Each span for its stand-in, and nothing for any repeat of that."""
    edits: list[Edit] = list(found.mended.items())
    for slot in (slot for slot in slots if found.places.get(slot.mark)):
        (start, end), *repeats = found.places[slot.mark]
        # A letter that the model has joined on would become a part of a link.
        before = " " * (slot.is_spaced[0] and bool(_JOINED.match(text[:start][-1:])))
        after = " " * (slot.is_spaced[1] and bool(_JOINED.match(text, end)))
        edits.append(((start, end), before + slot.span.text + after))
        edits += [((a - text[a - 1].isspace(), b), "") for a, b in repeats]
    return edits


def _in_order(text: str, slots: Sequence[Slot]) -> str:
    """A program fills placeholders such as %s in the order in which they stand."""
    wanted = [
        x.span.text for x in slots if x.span.kind == "word" and _UNNUMBERED.match(x.span.text)
    ]
    if len(set(wanted)) < 2:
        return text
    pattern = "|".join(map(regex.escape, sorted(wanted, key=len, reverse=True)))
    rest = iter(wanted)
    return regex.sub(pattern, lambda found: next(rest, found[0]), text)


def _gap(slots: list[Slot], text: str, start: int, end: int) -> str:
    """The slots that stand between two units, with the spaces that they need."""
    had_space, is_punctuation = start < end, start == end and not text[end : end + 1].isalnum()
    pairs = list(itertools.pairwise([None, *slots, None]))
    places = [
        i
        for i, (left, right) in enumerate(pairs)
        if (left or start)
        and (right or end < len(text))
        and not (left and left.span.kind == "opening" and not left.is_spaced[1])
        and not (right and right.span.kind == "closing" and not right.is_spaced[0])
    ]

    def wants_space(left: Slot | None, right: Slot | None) -> bool:
        if left and right and left.at == right.at:
            return left.is_spaced[1]
        alone = [x for x in (left, right) if x and not x.span.name]
        if not alone or (is_punctuation and not right):
            return had_space
        sides = (left and left.is_spaced[1], right and right.is_spaced[0])
        return any(sides) or any(slot.span.kind == "word" for slot in alone)

    spaced = [i for i in places if wants_space(*pairs[i])] or places[:1] * had_space

    def pieces() -> Iterator[str]:
        for i, (_, right) in enumerate(pairs):
            yield " " * (i in spaced) + (right.span.text if right else "")

    return "".join(pieces())
