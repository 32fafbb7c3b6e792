"""What the model reads in the place of spans, and whether its output has them.

A span that is a word gets a stand-in: first a mask, and if the model loses that, a number. If it
loses that too, the span is lifted out, as tags and emoji are from the start.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import regex

from transformer.data import items
from transformer.data.items import Place
from transformer.translation import spans
from transformer.translation.spans import Span, Spans

_COMMON_NUMBERS = ("25", "18", "24", "16", "35", "21", "45", "14")


class Slot(NamedTuple):
    mark: str
    span: Span
    stand_in: str  # It is empty for a span that is lifted out.
    at: int  # How many characters, other than spaces, the model reads before it.
    is_spaced: tuple[bool, bool]  # Whether the source has a space before it, and after it.


class Shown(NamedTuple):
    text: str = ""
    slots: tuple[Slot, ...] = ()


class Found(NamedTuple):
    """Where an output has the stand-ins and the numbers of its source."""

    places: dict[str, list[Place]]  # By mark. It is empty for a stand-in that is lost.
    mended: dict[Place, str]  # Numbers that the model has changed, with what they should be.
    lost_numbers: list[str]

    @property
    def losses(self) -> int:
        return sum(not own for own in self.places.values()) + len(self.lost_numbers)


def show(marked: str, known: Spans) -> Shown:
    if not known:
        return Shown(marked)
    masks, numbers = _unused(marked)
    slots: list[Slot] = []
    text, size, end = "", 0, 0
    for found in spans.MARK.finditer(marked):
        piece, span, end = marked[end : found.start()], known[found[0]], found.end()
        text, size = _added(text, piece, slots), size + len("".join(piece.split()))
        is_lifted = span.kind != "word" or span.failures > 1
        stand_in = "" if is_lifted else next(numbers if span.failures else masks)
        sides = marked[max(end - 2, 0) : end - 1].isspace(), marked[end : end + 1].isspace()
        slots.append(Slot(found[0], span, stand_in, size, sides))
        text += " " * bool(stand_in and text[-1:].isalnum()) + stand_in
        size += len(stand_in)
    return Shown(_added(text, marked[end:], slots).strip(), tuple(slots))


def _added(text: str, piece: str, slots: list[Slot]) -> str:
    """Closes the gap that the last slot has left, and keeps words apart that it parted."""
    if not slots:
        return piece
    if text[-1:].isspace() and regex.match(r"\s|[,.!?:;)]", piece):
        return text.rstrip() + piece
    parts_words = slots[-1].span.kind in ("word", "point") or slots[-1].span.name == "br"
    parts_words |= text[-1:].isdigit() and piece[:1].isdigit()
    return text + " " * (parts_words and text[-1:].isalnum() and piece[:1].isalnum()) + piece


def _unused(text: str) -> Iterator[Iterator[str]]:
    """The masks, and the numbers, that do not occur in the text."""
    further = (str(n) for n in itertools.count(51))
    for own in (map(items.mask, itertools.count()), itertools.chain(_COMMON_NUMBERS, further)):
        yield (one for one in own if one not in text)


def find(shown: Shown, output: str, with_numbers: bool) -> Found:
    places = {
        slot.mark: [x.span() for x in regex.finditer(_pattern(slot.stand_in), output)]
        for slot in shown.slots
        if slot.stand_in
    }
    if not (places or (with_numbers and items.NUMBER.search(shown.text))):
        return Found({}, {}, [])
    source = shown.text
    for slot in (slot for slot in shown.slots if slot.stand_in):
        source = regex.sub(_pattern(slot.stand_in), lambda x: "_" * len(x[0]), source)
    for start, end in itertools.chain(*places.values()):
        output = output[:start] + "_" * (end - start) + output[end:]
    lost, stray = items.compare_numbers(source, output)
    numbers = [source[start:end] for start, end in lost if with_numbers]
    marks = [x.mark for x in shown.slots if x.span.failures == 1 and not places[x.mark]]
    # Where the model has only written other digits, they can be put right where they stand.
    if marks and not lost and len(marks) == len(stray):
        return Found(places | {mark: [x] for mark, x in zip(marks, stray, strict=True)}, {}, [])
    is_simple = all(len(number) <= 4 and not items.is_small(number) for number in numbers)
    if is_simple and len(numbers) == len(stray) and not marks:
        return Found(places, dict(zip(stray, numbers, strict=True)), [])
    return Found(places, {}, numbers)


def _pattern(stand_in: str) -> str:
    if stand_in.isdecimal():
        return rf"(?<![\dX]|\d[.,]){stand_in}(?![.,]?\d)"
    return rf"(?i){stand_in[0]} ?{stand_in[1:]}(?!\d)"


def after_losses(marked: str, known: Spans, found: Found) -> tuple[str, Spans]:
    """The text and its spans for the next attempt, in which each lost number is a span too."""
    again = dict(known)
    for mark in (mark for mark, places in found.places.items() if not places):
        again[mark] = again[mark]._replace(failures=again[mark].failures + 1)
    lost = {items.with_ascii_digits(number) for number in found.lost_numbers}

    def held(number: regex.Match[str]) -> str:
        if items.with_ascii_digits(number[0]) not in lost:
            return number[0]
        again[mark := spans.next_mark(again)] = Span(number[0], "word", failures=1)
        return mark

    return items.NUMBER.sub(held, marked), again
