"""The stage that puts the protected spans and the capitals of a part back into its translations."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import regex

from transformer.data import protected_items
from transformer.data.protected_items import Place
from transformer.errors import InputError
from transformer.translation import alignment, doubts
from transformer.translation.job import Job
from transformer.translation.lines import Line, Part, parts_where, with_some_parts
from transformer.translation.results import Hypothesis
from transformer.translation.text import casing, number_comparison, numbers, placeholders, spans
from transformer.translation.text.placeholders import Slot, SpanLocations
from transformer.translation.text.placing import Placer

_LETTERS = rf"[[\w\u200c\u200d]--[{protected_items.UNSPACED}]]+"
# No span is inserted into one of these: a number, a word, or any other visible character.
_UNIT = regex.compile(
    rf"(?V1)(?=\d)(?:{numbers.DIGITS.pattern})(?![\w-])"
    rf"|{_LETTERS}(?:['’.,:/-]{_LETTERS})*|(?=\S){protected_items.GRAPHEME}"
)
_ASCII_ALPHANUMERIC = regex.compile("[a-zA-Z0-9]")
_WORD_BEFORE, _WORD_AFTER = regex.compile(r"(?r)\w{1,30}"), regex.compile(r"\w{1,30}")

Edit = tuple[Place, str]  # A stretch of a text, and what replaces it.


@dataclasses.dataclass
class _Draft:
    """One hypothesis as the model wrote it, with all that is needed to restore it."""

    part: Part
    hypothesis: Hypothesis
    locations: SpanLocations
    attention: np.ndarray | None = None  # [target tokens, source tokens]

    @property
    def is_copy(self) -> bool:
        """Whether the model has left the text as it is, as it may a name or a command."""
        return _is_copy(self.hypothesis, self.part)

    @property
    def needs_attention(self) -> bool:
        """Whether a span has to be inserted somewhere other than at an end of the output."""
        if not self.locations.absent or self.is_copy:
            return False
        size = len("".join(self.part.model_input.split()))
        return any(0 < slot.offset < size for slot in self.locations.absent)


def restore(lines: list[Line], job: Job) -> list[Line]:
    """Turns the model's outputs into the final text of each part."""
    parts = parts_where(_needs_restoring, lines)
    drafts = [
        _Draft(part, hypothesis, placeholders.locate(part.slots, part.model_input, hypothesis.text))
        for part in parts.values()
        for hypothesis in part.hypotheses
    ]
    to_align = [draft for draft in drafts if draft.needs_attention]
    with contextlib.suppress(InputError):  # The model has no cross-attention.
        weights = alignment.attention([(draft.part, draft.hypothesis) for draft in to_align], job)
        for draft, attention in zip(to_align, weights, strict=True):
            draft.attention = attention
    restored = (_restored(draft, job) for draft in drafts)
    for position, part in parts.items():
        final = [next(restored) for _ in part.hypotheses]
        parts[position] = part._replace(hypotheses=final, unrestored=part.hypotheses)
    return with_some_parts(lines, parts)


def _needs_restoring(part: Part) -> bool:
    """Returns whether the model's outputs for a part may need any change or check."""
    if not (part.request and part.rules):
        return False
    if part.spans or part.is_upper_case or numbers.has_digit(part.text):
        return True
    for hypothesis in part.hypotheses:
        if _is_copy(hypothesis, part) or not hypothesis.text.isprintable():  # No mark is printable.
            return True
    return False


def _is_copy(hypothesis: Hypothesis, part: Part) -> bool:
    output, source = hypothesis.text.lstrip(), part.model_input.lstrip()
    return output[:1] == source[:1] and output.split() == source.split()


def _restored(draft: _Draft, job: Job) -> Hypothesis:
    """Returns a hypothesis with its final text, and with doubts about its spans and numbers."""
    part = draft.part
    if draft.is_copy and not job.target_prefix:
        text = casing.upper(part.text) if part.is_upper_case else part.text
        return _with_text(draft, part.before_recasing or text, is_repaired=False)

    marked = _marked_output(draft, job)
    ordered = _with_positional_in_order(marked, part.slots)
    has_inserted_word = any(slot.span.kind == "word" for slot in draft.locations.absent)
    hypothesis = _with_text(draft, ordered, is_repaired=ordered != marked or has_inserted_word)
    if _positional_marks(ordered, part) != _positional_marks(part.text, part):
        hypothesis = doubts.added(hypothesis, "other items")
    if "numbers" in part.rules:
        source = spans.with_numbers_expanded(part.text, part.spans)
        output = spans.with_numbers_expanded(ordered, part.spans)
        if number_comparison.compare(source, output, job.language, job.target_language).count:
            hypothesis = doubts.added(hypothesis, "changed number")
    return hypothesis


def _with_text(draft: _Draft, marked: str, is_repaired: bool) -> Hypothesis:
    """Returns the draft's hypothesis with a new text, whose marks are expanded."""
    hypothesis = draft.hypothesis
    text = spans.expanded_translation(marked, draft.part.text, draft.part.spans)
    if text != hypothesis.text:
        hypothesis = hypothesis.replace(text=text)
    if is_repaired or draft.part.has_forced_numbers:
        return doubts.added(hypothesis, "repaired")
    return hypothesis


def _marked_output(draft: _Draft, job: Job) -> str:
    """Returns the output with each span's mark in its place, and in capitals if the source was."""
    part = draft.part
    # A model that writes bytes could make up a mark.
    text = spans.MARK.sub("\ufffd", draft.hypothesis.text)
    if not (part.slots or part.is_upper_case):
        return text
    # The caller's target prefix stays as it was given.
    prefix_end = len(job.target_prefix.strip()) if part.request and part.request.is_begun else 0
    edits = _replacements(draft, text) + _insertions(draft, text, prefix_end, job)
    edited, position = "", prefix_end
    for (start, end), replacement in sorted(edits, key=lambda edit: edit[0]):
        edited += text[position:start] + replacement
        position = max(end, position)
    edited += text[position:]
    if part.is_upper_case:
        edited = casing.upper(edited)
    return (text[:prefix_end] + edited).rstrip()


def _replacements(draft: _Draft, text: str) -> list[Edit]:
    """Returns the edits that replace each placeholder by its mark, and remove any repeat of it."""
    edits: list[Edit] = []
    for slot in draft.part.slots:
        if slot.mark not in draft.locations.places:
            continue
        (start, end), *repeats = draft.locations.places[slot.mark]
        replacement = slot.mark
        if text[start:end] != slot.span.text:
            # A letter that the model has joined on would become a part of a link.
            if slot.has_space_before and _ASCII_ALPHANUMERIC.match(text[:start][-1:]):
                replacement = " " + replacement
            if slot.has_space_after and _ASCII_ALPHANUMERIC.match(text, end):
                replacement += " "
            start, end = _with_added_spaces(draft.part.text, slot.mark, text, (start, end))
        edits.append(((start, end), replacement))
        for start, end in repeats:
            edits.append(((start - 1 if text[:start].endswith(" ") else start, end), ""))
    return edits


def _with_added_spaces(source: str, mark: str, text: str, place: Place) -> Place:
    """Widens a placeholder's place by the spaces that were added around it for the model.

    The model reads v{n} as "v X1". If it keeps that neighbour, the space must go again.
    """
    (start, end), position = place, source.index(mark)
    left, right = _WORD_BEFORE.match(source, 0, position), _WORD_AFTER.match(source, position + 1)
    if left and regex.search(rf"(?<!\w){left[0]} $", text[:start]):
        start -= 1
    if right and regex.match(rf" {right[0]}(?!\w)", text[end:]):
        end += 1
    return start, end


def _insertions(draft: _Draft, text: str, prefix_end: int, job: Job) -> list[Edit]:
    """Returns the edits that insert the marks of the absent spans, after the target prefix."""
    if not draft.locations.absent:
        return []
    part, hypothesis, attention = draft.part, draft.hypothesis, draft.attention
    source, target = list(_UNIT.finditer(part.model_input)), list(_UNIT.finditer(hypothesis.text))
    if attention is not None:
        attention = alignment.unit_attention(
            job.requester, part, hypothesis, source, target, attention
        )
    placer = Placer([unit[0] for unit in source], [unit[0] for unit in target], attention)
    first_cut = sum(unit.start() < prefix_end for unit in target)
    placed = placer.cuts(draft.locations.absent, first_cut)
    edits = []
    for cut, group in itertools.groupby(placed, lambda cut_and_slot: cut_and_slot[0]):
        start = target[cut - 1].end() if cut else 0
        end = target[cut].start() if cut < len(target) else len(text)
        edits.append(((start, end), _filled_gap([slot for _, slot in group], text, start, end)))
    return edits


def _filled_gap(slots: list[Slot], text: str, start: int, end: int) -> str:
    """Returns the marks that go into the gap between two units, with the spaces that they need."""
    had_space = start < end
    precedes_punctuation = start == end and not text[end : end + 1].isalnum()

    # A space may go between any two neighbours. None stands for the text outside the gap.
    def allows_space(left: Slot | None, right: Slot | None) -> bool:
        if (left is None and start == 0) or (right is None and end == len(text)):
            return False
        if left and left.span.kind == "opening" and not left.has_space_after:
            return False
        return not (right and right.span.kind == "closing" and not right.has_space_before)

    def wants_space(left: Slot | None, right: Slot | None) -> bool:
        if left and right and left.offset == right.offset:
            return left.has_space_after
        if left and not right and end == left.offset == 0:  # As in "<Enter> ends it".
            return left.has_space_after
        kinds = {slot.span.kind for slot in (left, right) if slot}
        if kinds <= {"opening", "closing"} or (precedes_punctuation and not right):
            return had_space
        was_spaced = (left and left.has_space_after) or (right and right.has_space_before)
        return bool(was_spaced) or "word" in kinds

    neighbours = list(itertools.pairwise([None, *slots, None]))
    allowed = [index for index, pair in enumerate(neighbours) if allows_space(*pair)]
    spaced = {index for index in allowed if wants_space(*neighbours[index])}
    if had_space and not spaced:
        spaced = set(allowed[:1])
    pieces = []
    for index, (_, right) in enumerate(neighbours):
        if index in spaced:
            pieces.append(" ")
        if right:
            pieces.append(right.mark)
    return "".join(pieces)


def _with_positional_in_order(marked: str, slots: Sequence[Slot]) -> str:
    """Puts specifiers such as %s into the source's order, in which a program will fill them."""
    marks = [slot.mark for slot in slots if slot.span.is_positional and slot.span.kind == "word"]
    if not marks:
        return marked
    in_order, movable = iter(marks), set(marks)
    return spans.MARK.sub(lambda mark: next(in_order) if mark[0] in movable else mark[0], marked)


def _positional_marks(marked: str, part: Part) -> list[str]:
    """Returns the marks of the spans that a program fills in order, such as <a href="%s">."""
    marks = spans.MARK.findall(marked) if part.spans else []
    return [mark for mark in marks if part.spans[mark].is_positional]
