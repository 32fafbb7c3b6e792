"""Translates XLIFF 1.2 and 2.

Only targets, their states, our notes and the target language are written. They are spliced into the
file, so every other byte of it stays.
"""

import collections
import functools
import itertools
import re
from collections.abc import Iterator, Mapping

from transformer.data import language_codes
from transformer.data.reading import catalogues, xliff, xliff_codes
from transformer.data.reading.xliff import Segment
from transformer.data.reading.xliff_codes import MARK, MarkedText
from transformer.data.reading.xml_tree import Element
from transformer.documents import filling, review, xml_edits
from transformer.documents.transcript import ParagraphLog
from transformer.documents.xml_edits import Edit

_NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NEW_STATES = ("new", "needs-translation", "initial")
_DONE_STATES = ("translated", "reviewed", "final", "signed-off")


def rewrite(text: str, paragraph_log: ParagraphLog, language: str | None) -> str:
    """Returns the document with its untranslated segments filled, and our own ones redone."""
    edits = []
    for file in xliff.files(text):
        is_template = _is_in_source_language(file, language)
        open_segments = file.segments if is_template else _open_segments(file)
        target_language = _target_language(file, language, open_segments)
        if target_language != file.languages[1]:
            edits.append(
                xml_edits.retagged(file.holder, {file.language_attributes[1]: target_language})
            )
        sources = [xliff_codes.message(segment.source).text for segment in file.segments]
        filler = filling.Filler(paragraph_log, target_language or None, sources)
        notes: dict[Element, dict[Segment, list[str]]] = collections.defaultdict(dict)
        for segment in open_segments:
            if filled := _filled(_from_target(segment) if is_template else segment, filler):
                content, is_approved, notes[segment.unit][segment] = filled
                edits.extend(_target_edits(segment, content, is_approved, target_language))
            elif is_template:
                edits.extend(_reopened(segment))
        for segment in file.segments if not is_template else ():
            _count_gaps(segment, paragraph_log)
        for unit, unit_notes in notes.items():
            edits.extend(_note_edits(unit, unit_notes))
    return xml_edits.applied(edits, text.encode())


def target_languages(text: str) -> list[str]:
    """Returns the target language that each file declares, or "" in its place."""
    return [file.languages[1] for file in xliff.files(text)]


def _is_in_source_language(file: xliff.File, wanted: str | None) -> bool:
    """Returns whether the targets are in the source language, as in Symfony's messages.en.xlf."""
    source, target = file.languages
    if not (wanted and target):
        return False
    return language_codes.matches(source, target) and not language_codes.matches(wanted, target)


def _from_target(segment: Segment) -> Segment:
    """Returns a segment whose target is the text to translate, since its source may be a key."""
    if segment.target and not any(
        catalogues.is_untranslated(*pair, is_new=True) for pair in _sentences(segment)
    ):
        return segment._replace(source=segment.target)
    return segment


def _open_segments(file: xliff.File) -> list[Segment]:
    """Returns the segments that have no translation, or one of ours that still awaits review.

    Many tools fill a new target with a copy of its source.
    """
    sentences = {segment: _sentences(segment) for segment in file.segments}
    mostly_copies = catalogues.are_mostly_copies(itertools.chain(*sentences.values()))
    notes_of = functools.cache(_our_notes)

    def is_open(segment: Segment, pairs: list[tuple[str, str]]) -> bool:
        if segment.state in _DONE_STATES or segment.unit.get("approved") == "yes":
            return False
        notes = [note.text for note in notes_of(segment.unit)[segment.number]]
        if review.find(notes, [text.strip() for pair in pairs for text in pair]):
            return not segment.is_approved
        if notes or segment.state not in ("", *_NEW_STATES):
            return not any(target.strip() for _, target in pairs)
        is_new = mostly_copies or bool(segment.state)
        return all(catalogues.is_untranslated(*pair, is_new) for pair in pairs)

    return [segment for segment, pairs in sentences.items() if pairs and is_open(segment, pairs)]


def _sentences(segment: Segment) -> list[tuple[str, str]]:
    """Returns the texts of `xliff_codes.messages`."""
    return [(source.text, target.text) for source, target in xliff_codes.messages(segment)]


def _target_language(file: xliff.File, wanted: str | None, open_segments: list[Segment]) -> str:
    """Returns the code that the file is to have. A template may have that of its source."""
    declared = file.languages[1]
    if not wanted and not declared and open_segments and open_segments[0].is_version_2:
        raise filling.NoLanguageError(
            "XLIFF 2 must name its target language. Give --target_language."
        )
    finished = set(file.segments) - set(open_segments)
    has_translations = any(segment.target and segment.target.text for segment in finished)
    code = wanted and (language_codes.standard(wanted) or wanted)
    return filling.target_language(declared, code, has_translations, file.language_attributes[1])


def _filled(segment: Segment, filler: filling.Filler) -> tuple[str, bool, list[str]] | None:
    """Returns the XML inside the target, whether it is approved, and its note, if there is one."""
    edits, suggestions, texts = [], [], []
    context = catalogues.MessageContext(segment.meaning, segment.name)
    for element, _ in segment._replace(target=None).sentences():
        source = xliff_codes.message(element)
        if not source.text.strip():
            continue
        fits = functools.partial(_fits, source=source)
        suggestion = filler.message(source.text, context, set(), fits)
        if segment.is_rare_plural_form:  # The memory's text may be that of another form.
            suggestion = suggestion._replace(is_approved=False)
        suggestions.append(suggestion)
        texts += [source.text.strip(), suggestion.text.strip()]
        edits.append(
            Edit(element.content_start, element.content_end, _xml(suggestion.text, source))
        )
    if not suggestions or not all(suggestion.text for suggestion in suggestions):
        return None
    whole = segment.source
    content = xml_edits.applied(edits, whole.document, whole.content_start, whole.content_end)
    is_approved = all(suggestion.is_approved for suggestion in suggestions)
    return content, is_approved, filler.note(suggestions, texts)


def _reopened(segment: Segment) -> Iterator[Edit]:
    """Yields the edits that keep a target in the source language from passing for a translation."""
    if segment.target and segment.is_version_2:
        yield xml_edits.retagged(segment.element, {"state": "initial", "subState": None})
    elif segment.target:
        yield xml_edits.retagged(segment.unit, {"approved": None})
        yield xml_edits.retagged(segment.target, {"state": "needs-translation"})


def _count_gaps(segment: Segment, paragraph_log: ParagraphLog) -> None:
    """Counts the empty sentences of a target that a person has begun, since they stay empty."""
    pairs = _sentences(segment)
    if any(target.strip() for _, target in pairs):
        for source, target in pairs:
            if not target.strip():
                paragraph_log.leave(source)


def _fits(translation: str, source: MarkedText) -> bool:
    """Returns whether a translation has the source's codes, well nested, and is valid in XML."""
    marks, open_marks = MARK.findall(translation), []
    for mark in filter(source.codes.__contains__, marks):
        if mark.startswith("<g"):
            open_marks.append(mark)
        elif mark.startswith("</") and (not open_marks or open_marks.pop()[1:] != mark[2:]):
            return False
    has_same_marks = set(marks) == set(MARK.findall(source.text))
    return has_same_marks and not open_marks and not _NOT_IN_XML.search(translation)


def _xml(translation: str, source: MarkedText) -> str:
    """Returns a translation with the source's codes in place of their marks."""
    return "".join(
        source.codes[part].spelling if part in source.codes else xml_edits.escaped(part)
        for part in MARK.split(translation)
    )


def _target_edits(
    segment: Segment, content: str, is_approved: bool, language: str
) -> Iterator[Edit]:
    """Yields the edits that write a target and its state."""
    source, target = segment.source, segment.target
    attributes: dict[str, str | None] = {}
    if segment.is_version_2:  # It has no state for review, and tools take "initial" for that.
        state = "translated" if is_approved else "initial"
        yield xml_edits.retagged(segment.element, {"state": state, "subState": None})
        attributes = {"state": None}  # Weblate may have given the target one.
    elif is_approved:
        attributes = {"state": "translated", "state-qualifier": "exact-match"}
        yield xml_edits.retagged(segment.unit, {"approved": "yes"})
    else:
        attributes = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
        if segment.unit.get("approved") == "yes":
            yield xml_edits.retagged(segment.unit, {"approved": None})
    if source.get("xml:space") and not (target and target.get("xml:space")):
        attributes["xml:space"] = source.get("xml:space")
    if target and target.get("xml:lang"):
        attributes["xml:lang"] = language or None
    name = f"{(target or source).prefix}target"
    tag = xml_edits.with_attributes(target.start_tag if target else f"<{name}>", attributes)
    element = f"{tag[:-1].removesuffix('/').rstrip()}>{content}</{name}>"
    if target:
        yield Edit(target.start, target.end, element)
    else:
        yield Edit(source.end, source.end, xml_edits.indentation(source) + element)


def _note_edits(unit: Element, notes: Mapping[Segment, list[str]]) -> Iterator[Edit]:
    """Yields the edits that replace our notes on these segments of a unit."""
    is_version_2, old_notes = unit.name == "unit", _our_notes(unit)
    author, prefix = "category" if is_version_2 else "from", unit.prefix
    written = []
    for segment, lines in notes.items():
        label = f"segment {segment.number}: " if segment.number else ""
        for old in old_notes[segment.number]:
            yield Edit(old.start - len(xml_edits.indentation(old)), old.end, "")
        if lines:
            text = xml_edits.escaped(label + "; ".join(lines))
            written.append(f'<{prefix}note {author}="{review.AUTHOR}">{text}</{prefix}note>')
    if not written:
        return
    holder = unit.child("notes") if is_version_2 else unit
    siblings = list(holder.children("source", "seg-source", "target", "note")) if holder else []
    if siblings:
        last = siblings[-1]
        yield Edit(
            last.end, last.end, "".join(xml_edits.indentation(last) + note for note in written)
        )
    else:  # In XLIFF 2, the notes come before these.
        first = next(unit.children("notes", "originalData", "segment", "ignorable"))
        element = f"<{prefix}notes>{''.join(written)}</{prefix}notes>"
        if first is holder:
            yield Edit(first.start, first.end, element)
        else:
            yield Edit(first.start, first.start, element + xml_edits.indentation(first))


def _our_notes(unit: Element) -> dict[int, list[Element]]:
    """Returns our notes in a unit, by the `Segment.number` that they are about."""
    notes = collections.defaultdict(list)
    for note in xliff.notes(unit, review.AUTHOR):
        label = re.match(r"segment (\d{1,9}): ", note.text)
        notes[int(label[1]) if label else 0].append(note)
    return notes
