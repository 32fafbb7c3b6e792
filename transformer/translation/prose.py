"""Translates the paragraphs that `transformer.documents` extracts, and collects their doubts."""

import contextlib
import itertools
import textwrap
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Protocol

from transformer import documents
from transformer.data import language_codes
from transformer.data.reading import headings, po, text
from transformer.data.reading.catalogues import Message
from transformer.documents.transcript import Paragraph
from transformer.errors import InputError
from transformer.runtime import devices
from transformer.storage.runs import Trained
from transformer.tokenizer import Tokenizer
from transformer.translation import model_task
from transformer.translation.doubts import NOT_TRANSLATED, Tally
from transformer.translation.memory.store import Memory
from transformer.translation.results import Hypothesis

_LINE_OPTIONS = ("raw", "target_prefix", "alignments", "keep_special_tokens", "n_best")


class LineTranslator(Protocol):
    """What this module needs of a `Translator`, which imports it."""

    tokenizer: Tokenizer
    trained: Trained

    def rules(self, *, prefix: str | None = None, **options: Any) -> set[str]: ...

    def as_memory(self, given: Any, *, prefix: str | None, tag: str | None) -> Memory: ...

    def search_windows(
        self, windows: Iterable[Sequence[str]], **options: Any
    ) -> Generator[list[list[Hypothesis]], None, None]: ...


class Prose:
    """A translator that is set up for the lines of a document."""

    def __init__(self, translator: LineTranslator, **options: Any) -> None:
        """Takes the options of `Translator.search`, and rejects those that only suit lines."""
        advice = "To have the file read as plain lines, give --format text."
        given = options | {"n_best": options.get("n_best", 1) > 1}
        for name in _LINE_OPTIONS:
            if given.get(name):
                raise InputError(f"{name} is for lines, and not for a document. {advice}")
        self._language = options.get("target_language")
        source, target = map(_known_code, languages(translator.trained, options))
        self._direction = (source, target if target != source else None)
        self.target_language = self._language or self._direction[1]
        if not translator.tokenizer.languages:  # Then it only tells the document's language.
            options.pop("target_language", None)
        task = {name: options.get(name) for name in ("prefix", "tag")}
        if "items" not in translator.rules(**task):
            raise InputError(
                "A document needs a translator, and this model is not known to be one. T5 needs a "
                f'prefix such as "translate English to German: ". {advice}'
            )
        if options.get("memory") is not None:
            options["memory"] = translator.as_memory(options["memory"], **task)
        self._translator, self._options = translator, options

    def document_options(self, best: Mapping[str, Hypothesis]) -> dict[str, Any]:
        """Returns the options for `documents.rewrite`. `best` is to get each line's hypothesis."""
        reviewer = EntryReviewer(best, self._options.get("memory"))
        return {
            "language": self._language,
            "direction": self._direction,
            "recall": reviewer.recall,
            "reviewer": reviewer,
        }

    def search(self, lines: Iterable[str]) -> list[Hypothesis]:
        """Returns the best hypothesis of each line."""
        windows = text.windows(lines, devices.lines_at_once())
        return list(itertools.chain(*self.search_windows(windows)))

    def search_windows(
        self, windows: Iterable[Sequence[str]], **more: Any
    ) -> Generator[list[Hypothesis], None, None]:
        """Yields the best hypotheses of each window, as `Translator.search_windows` yields all."""
        results = self._translator.search_windows(windows, **self._options, **more)
        with contextlib.closing(results):
            for n_bests in results:
                yield [hypotheses[0] for hypotheses in n_bests]


class EntryReviewer:
    """Judges a catalogue's entries by the `best` hypotheses of their lines, and by a memory."""

    def __init__(self, best: Mapping[str, Hypothesis], memory: Memory | None) -> None:
        self._best, self._memory = best, memory
        self.memory_language = memory.catalogue_language if memory else ""

    def recall(self, message: str) -> str | None:
        """Returns the target that the memory has for this whole message, if any."""
        match = self._memory.exact(message) if self._memory else None
        return match.target if match else None

    def entries(self, sources: tuple[str, ...]) -> list[Message]:
        return self._memory.entries(sources) if self._memory else []

    def assess(self, lines: Iterable[str]) -> tuple[float, list[str]]:
        # The pass that collects the lines has no hypotheses yet, and its text is not used.
        translated = tuple(line for line in lines if line in self._best)
        hypothesis = judged(Paragraph("", "", translated), self._best)
        return hypothesis.confidence, hypothesis.doubts


def languages(trained: Trained, options: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """Returns the names of the source and the target language, where they are known."""
    prefix = trained.prefix(options.get("tag"), options.get("prefix"))
    columns, data = model_task.columns(trained, prefix), trained.config.data
    return (
        options.get("source_language") or data.source_language or columns.get("source"),
        options.get("target_language") or data.target_language or columns.get("target"),
    )


def _known_code(name: str | None) -> str | None:
    """Returns a language's code, unless the name is one only by accident, as the suffix txt is."""
    code = name and (headings.language(name) or language_codes.standard(name))
    return language_codes.standard(code) if code and po.locale(code) else None


def translate_document(
    translator: LineTranslator, content: str, kind: str, **options: Any
) -> tuple[str, Tally]:
    """Returns the translation of a document, and the tally of its doubtful paragraphs."""
    prose = Prose(translator, **options)
    best: dict[str, Hypothesis] = {}

    def translate(lines: list[str]) -> list[str]:
        best.update(zip(lines, prose.search(lines), strict=True))
        return [best[line].text for line in lines]

    translation, paragraphs = documents.rewrite(
        content, kind, translate, name="The document", **prose.document_options(best)
    )
    return documents.with_charset(translation, kind), tally(paragraphs, best)


def judged(paragraph: Paragraph, best: Mapping[str, Hypothesis]) -> Hypothesis:
    """Returns a paragraph's translation, with the confidence and doubts of its lines' `best`."""
    parts = [best[line] for line in paragraph.lines]
    doubts = [*(doubt for part in parts for doubt in part.doubts), *paragraph.doubts]
    confidence = min((part.confidence for part in parts), default=1.0)
    matches = [match for part in parts for match in part.matches or ()]
    if paragraph.is_left:
        doubts, confidence = [NOT_TRANSLATED, *doubts], 0.0
    elif not parts:  # A memory had the whole message.
        matches = [{"source": paragraph.source, "target": paragraph.translation, "similarity": 1.0}]
    return Hypothesis(
        paragraph.translation,
        score=0.0,
        tokens=[],
        cut_off=any(part.cut_off for part in parts),
        confidence=confidence,
        doubts=list(dict.fromkeys(doubts)),
        matches=matches or None,
    )


def tally(paragraphs: Iterable[Paragraph], best: Mapping[str, Hypothesis]) -> Tally:
    """Counts the doubtful paragraphs, each under its first words."""
    counts = Tally("paragraph")
    for paragraph in paragraphs:
        name = textwrap.shorten(paragraph.source[:99], 30, placeholder="...")
        counts.add([(name, judged(paragraph, best))])
    return counts
