"""Finds the translations for a catalogue's entries, in the user's memory or else from the model."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from transformer.data import language_codes
from transformer.data.reading import catalogue_tables, po
from transformer.data.reading.catalogues import Message, MessageContext
from transformer.data.reading.text import MalformedError
from transformer.documents import directives, review
from transformer.documents.transcript import Paragraph, ParagraphLog
from transformer.messages import plurals
from transformer.messages.accelerators import Accelerators

_ADAPTED = "adapted from the memory"  # The doubt about a match that is not approved.


class NoLanguageError(MalformedError):
    """A catalogue cannot be filled, because its target language is not known."""


class Suggestion(NamedTuple):
    """The translation of a message, or of one of its plural forms."""

    text: str  # It is empty if there can be none.
    is_recalled: bool  # Whether all of it comes from the user's memory.
    is_approved: bool  # Whether the memory has it for just this message, context and language.
    lines: tuple[str, ...] = ()  # The lines that the translator was given for it.
    doubts: tuple[str, ...] = ()  # Those that it has besides the doubts of its lines.


class Filler:
    """Translates the messages of one catalogue. `sources` are all of them."""

    def __init__(
        self, paragraph_log: ParagraphLog, language: str | None, sources: Sequence[str]
    ) -> None:
        self._log, self._language = paragraph_log, language
        self._accelerators = Accelerators(sources)
        self._source_counts = collections.Counter(sources)
        of_memory = paragraph_log.reviewer and paragraph_log.reviewer.memory_language
        of_catalogue = catalogue_tables.canonical_locale(language or "")
        self._is_other_region = bool(of_memory and of_catalogue and of_memory != of_catalogue)

    def message(
        self,
        source: str,
        context: MessageContext,
        formats: set[str],
        fits: Callable[[str], bool] = lambda translation: True,
        example: int | None = None,
    ) -> Suggestion:
        """Translates a message, in gettext's `formats`. Only a translation that `fits` counts.

        For a plural form, `example` is a number that takes it.
        """
        known, is_certain = self._memory_entry((source,), context)
        stored = known.targets[0] if known else ""

        def recall(message: str) -> str | None:
            target = stored if stored and message == source else self._log.recall(message)
            return target if target and (message != source or fits(target)) else None

        first = len(self._log.paragraphs)
        text = directives.translated(
            source,
            formats,
            self._log.with_recall(recall),
            language=self._language,
            accelerators=self._accelerators,
            example=example,
        )
        if text and not fits(text):
            text = ""
            self._log.merge(first, source, None)
        paragraphs = self._log.paragraphs[first:]
        lines = tuple(line for each in paragraphs for line in each.lines)
        doubts = tuple(doubt for each in paragraphs for doubt in each.doubts)
        is_recalled = bool(paragraphs) and not lines
        is_approved = is_certain and not lines and text.strip() == stored.strip()
        return Suggestion(text, is_recalled, is_approved, lines, doubts)

    def plural(
        self,
        singular: str,
        plural: str,
        context: MessageContext,
        formats: set[str],
        forms: po.PluralForms,
    ) -> Callable[[int], Suggestion]:
        """Returns a function that translates a plural message into the form of a given number."""
        sources = [plural] * forms.total
        is_only_for_one = forms.is_singular_only_for_one
        if forms.total > 1 and directives.fits_singular(singular, plural, formats, is_only_for_one):
            sources[forms.singular] = singular
        known, is_certain = self._memory_entry((singular, plural), context)

        def suggestion(form: int) -> Suggestion:
            source = sources[form]
            if known and (target := _same_form(known, forms, form)):
                self._log.paragraphs.append(Paragraph(source, target))
                return Suggestion(target, is_recalled=True, is_approved=is_certain)
            example = None
            if sources.count(plural) > 1:  # Only a number can tell the model which form is meant.
                numbers = {number for number, its in enumerate(forms.of_number) if its == form}
                example = plurals.example_for_plural(numbers) if source == plural else 1
            found = self.message(source, context, formats, example=example)
            # A memory's one translation is hardly right for several forms.
            return found if sources.count(source) == 1 else found._replace(is_approved=False)

        return suggestion

    def _memory_entry(
        self, sources: tuple[str, ...], context: MessageContext
    ) -> tuple[Message | None, bool]:
        """Returns the memory's closest entry for a message, and whether it needs no review.

        It needs review if it has another meaning or region, or if equally close entries disagree.
        """
        entries = self._log.reviewer.entries(sources) if self._log.reviewer else []

        def has_same_meaning(entry: Message) -> bool:
            if entry.context is None:  # A table's pair cannot tell which of several it means.
                return not context.meaning or self._source_counts[sources[0]] == 1
            return entry.context.meaning == context.meaning

        closest = [entry for entry in entries if entry.context == context]
        closest = closest or list(filter(has_same_meaning, entries))
        if not closest:
            return entries[-1] if entries else None, False
        do_agree = all(entry.targets == closest[0].targets for entry in closest)
        return closest[-1], do_agree and not self._is_other_region

    def note(
        self, suggestions: Sequence[Suggestion], texts: Iterable[str], forms: str = ""
    ) -> list[str]:
        """Returns the lines of a filled entry's note. The arguments are those of `review.note`."""
        reviewer = self._log.reviewer
        if reviewer is None:
            return []
        if all(suggestion.is_approved for suggestion in suggestions):
            return review.memory_note()
        lines = [line for suggestion in suggestions for line in suggestion.lines]
        confidence, doubts = reviewer.assess(lines)
        own_doubts = {doubt for suggestion in suggestions for doubt in suggestion.doubts}
        if any(each.is_recalled and not each.is_approved for each in suggestions):
            own_doubts.add(_ADAPTED)
        return review.note(confidence, [*doubts, *sorted(own_doubts - set(doubts))], texts, forms)


def refuse_third_language(declared: Iterable[str], source: str | None, target: str | None) -> None:
    """Rejects a catalogue that is for neither the model's target nor, as a template, its source."""
    for language in filter(None, declared) if target else ():
        if not language_codes.closest(language, [source or "en", target or ""]):
            raise MalformedError(
                f"it is for {language}, but the model writes {target}. To make it a catalogue for "
                f"{target}, give --target_language {target}."
            )


def target_language(declared: str, wanted: str | None, has_translations: bool, field: str) -> str:
    """Returns the language that a catalogue is to have. A template's may be that of its source.

    `field` is what the format calls the place where the language is `declared`.
    """
    if not (declared and wanted):
        return declared or wanted or ""
    if language_codes.matches(declared, wanted):
        is_more_exact = len(wanted) >= len(declared) and not has_translations
        return wanted if is_more_exact else declared
    if has_translations:
        raise MalformedError(
            f"it has translations, and its {field} is {declared}, but --target_language is "
            f"{wanted}, as given or as the model's own. Translate its template instead, or correct "
            f"its {field}."
        )
    return wanted


def _same_form(known: Message, forms: po.PluralForms, form: int) -> str:
    """Returns the memory's text for the numbers that take a form. Its own rule may be another."""
    if known.plurals is None:
        return ""
    pairs = zip(forms.of_number, known.plurals.of_number, strict=True)
    known_forms = {known_form for own_form, known_form in pairs if own_form == form}
    if not known_forms:  # It is for millions or fractions, which many rules treat as they do 100.
        known_forms = {form if known.plurals == forms else known.plurals.of_number[100]}
    if len(known_forms) != 1 or max(known_forms) >= len(known.targets):
        return ""
    return known.targets[known_forms.pop()]
