"""The part of `decode` that translates a document, into a document or a table of its paragraphs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from absl import flags

from transformer import documents
from transformer.cli import inputs, outputs
from transformer.cli.document_files import DocumentFile
from transformer.cli.resuming import ResumableTranslation
from transformer.cli.text_files import TextFile
from transformer.errors import InputError
from transformer.runtime import checksums, files, user_files
from transformer.translation import prose
from transformer.translation.results import Hypothesis
from transformer.translation.translator import Translator

_COLUMNS = ("paragraph", "source", "text", "confidence", "doubts")

Source = DocumentFile | TextFile


def run(
    values: flags.FlagValues,
    options: dict[str, Any],
    kind: str,
    output: outputs.OutputWriter,
    load_model: Callable[[], Translator],
) -> None:
    """Translates the document. `load_model` is called only if it is valid."""
    if values.reference:
        raise InputError("--reference scores lines, and not a document. Give --format text.")
    inputs.InputReader(values).refuse_unused()
    source = DocumentFile(values.input, kind, values.encoding)
    model = DocumentModel(load_model, options, has_imports=bool(values["import"].value))
    progress = model.progress
    with progress.until_written(), output.opened():
        source.check()  # This rejects a malformed document before the model is loaded.
        if values.output and inputs.is_same_file(values.input, values.output):
            source.refuse_overwriting(model.target_language())
        document = model.rewrite(source, model.translate)
        if output.format == "text":
            output.write_bytes(source.encoded(document.text, output.is_terminal()))
        else:
            rows = [
                _row(number, paragraph.source, prose.judged(paragraph, progress.best))
                for number, paragraph in enumerate(document.paragraphs, 1)
            ]
            output.write(rows, _COLUMNS, ["text"])
    prose.tally(document.paragraphs, progress.best).log(values.memory is not None)


class DocumentModel:
    """Translates documents with a model that is loaded when it is first needed."""

    def __init__(
        self, load_model: Callable[[], Translator], options: dict[str, Any], has_imports: bool
    ) -> None:
        self.progress = ResumableTranslation()
        self._translator = functools.cache(load_model)
        self._options, self._has_imports = options, has_imports

    def translate(self, lines: list[str]) -> list[str]:
        return self.progress.translate(lines, self._prose, self._settings)

    def rewrite(
        self, source: Source, translate: Callable[[list[str]], list[str]]
    ) -> documents.Document:
        """Returns the document with the memory's messages, and `translate`'s other paragraphs."""
        return source.translated(translate, **self._prose.document_options(self.progress.best))

    def languages(self) -> tuple[str | None, str | None]:
        """Returns the names of the source and the target language, where they are known."""
        return prose.languages(self._translator().trained, self._options)

    def target_language(self) -> str | None:
        """Returns the code of the language that a document gets, if it is known."""
        return self._prose.target_language

    @functools.cached_property
    def _prose(self) -> prose.Prose:
        translator = self._translator()  # Loading it puts the memory into the options.
        return prose.Prose(translator, **self._options)

    def _settings(self) -> object:
        """Returns all that decides a translation besides the input, or None if that is unknown."""
        options, translator = self._options, self._translator()
        shortlist = options.get("shortlist") or translator.config.decode.shortlist
        if self._has_imports or (shortlist and not files.locate(shortlist).is_file()):
            return None  # Imported code may do anything, and a pipe cannot be read a second time.
        memory, glossary = options.get("memory"), options["glossary"]
        contents = {
            "memory": memory and memory.pairs,
            "glossary": glossary and vars(glossary),
            "shortlist": shortlist and user_files.digest(shortlist),
        }
        settings = sorted((options | contents).items())
        return settings, translator.fingerprint(), checksums.of_package()


def lines_of(source: Source, model: DocumentModel) -> list[str]:
    """Returns the lines that a document needs translated."""

    class LinesAreKnown(Exception):
        pass

    def collect(wanted: list[str]) -> list[str]:
        lines.extend(wanted)
        raise LinesAreKnown

    lines: list[str] = []
    with contextlib.suppress(LinesAreKnown):
        model.rewrite(source, collect)
    return lines


def _row(number: int, source: str, best: Hypothesis) -> outputs.Row:
    cells = (number, source, best.text, best.confidence, best.doubts)
    row: dict[str, object] = dict(zip(_COLUMNS, cells, strict=True))
    if best.matches:
        row["matches"] = best.matches
    return row
