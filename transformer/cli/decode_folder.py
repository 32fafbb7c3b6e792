"""The part of `decode` that translates a folder's documents into another folder, or in place."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from transformer.cli import file_kinds, inputs, outputs
from transformer.cli.decode_document import DocumentModel, Source, lines_of
from transformer.cli.document_files import DocumentFile
from transformer.cli.folders import FolderPlan
from transformer.cli.text_files import TextFile
from transformer.data import language_codes
from transformer.data.reading import catalogues, headings
from transformer.errors import InputError
from transformer.translation import prose
from transformer.translation.doubts import Tally
from transformer.translation.translator import Translator

log = logging.getLogger(__name__)

_MOST_FAULTS = 20


def run(
    values: flags.FlagValues, options: dict[str, Any], load_model: Callable[[], Translator]
) -> None:
    """Checks all files, translates their distinct paragraphs together, and then writes them."""
    for name in ("format", "raw", "alignments"):
        if values[name].present:
            raise InputError(f"--{name} is for one file, and {values.input} is a folder.")
    inputs.InputReader(values).refuse_unused()
    other_inputs = [path for path in (values.glossary, options.get("shortlist")) if path]
    plan = FolderPlan(values.input, values.output, other_inputs)
    sources = _read_all(plan, values)
    model = DocumentModel(load_model, options, has_imports=bool(values["import"].value))
    _leave_out_other_languages(plan, model, values.encoding)
    sources = {path: sources[path] for path in plan.destinations}
    plan.log_left_out()
    if not sources:
        raise InputError(f"{values.input} has no file left to translate. {file_kinds.SUPPORTED}")

    tally, contents = Tally("paragraph"), {}
    with model.progress.until_written():
        lines = (line for source in sources.values() for line in lines_of(source, model))
        distinct_lines = list(dict.fromkeys(lines))
        translations = dict(zip(distinct_lines, model.translate(distinct_lines), strict=True))
        for path, source in sources.items():
            document = model.rewrite(source, lambda lines: [translations[line] for line in lines])
            content = source.encoded(document.text, for_terminal=False)
            contents[path] = outputs.packed(content, path.name)
            tally.add(
                (f"{plan.name(path)}: {each.source[:30]}", prose.judged(each, model.progress.best))
                for each in document.paragraphs
            )
        count = plan.write(contents)
    plan.log_left_out()
    log.info("Wrote %s %s in %s.", f"{count:,}", "file" if count == 1 else "files", values.output)
    tally.log(values.memory is not None)


def _read_all(plan: FolderPlan, values: flags.FlagValues) -> dict[Path, Source]:
    """Reads and parses the plan's files, and rejects all malformed documents in one message."""
    sources: dict[Path, Source] = {}
    faults = []
    for path in list(plan.destinations):
        kind = file_kinds.suffix(path.name)
        try:
            if kind == "txt":
                sources[path] = TextFile(str(path), values)
            else:
                sources[path] = document = DocumentFile(str(path), kind, values.encoding)
                document.check()
        except InputError as error:
            if kind == "txt":  # Data and code are often named so.
                plan.leave_out(path, "it is not read as plain text (decode it alone to see why)")
            else:
                faults.append(str(error))
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults[:_MOST_FAULTS])
        raise InputError(
            f"Nothing was written, since {len(faults):,} of the documents cannot be read:{listed}"
        )
    return sources


def _leave_out_other_languages(
    plan: FolderPlan, model: DocumentModel, encoding: str | None
) -> None:
    """Leaves out the catalogues that name another language than the model's target.

    One in the model's source language serves as a template, unless it would be filled in place.
    """
    declared: dict[Path, set[str]] = {}
    for path in plan.destinations:
        if (kind := file_kinds.suffix(path.name)) in catalogues.SUFFIXES:
            parts = catalogues.read(str(path), encoding, is_po=kind == "po")
            declared[path] = {part.target_language for part in parts} - {""}
    languages = set().union(*declared.values())
    if not languages:
        return
    source, target = (name and (headings.language(name) or name) for name in model.languages())
    templates = set(language_codes.closest(source or "en", languages))
    if target and language_codes.standard(target):
        wanted = set(language_codes.closest(target, languages))
    elif len(wanted := languages - templates) > 1:
        raise InputError(
            f"The folder has catalogues for {', '.join(sorted(wanted))}, and the model does not "
            "say which language it writes. Give --target_language."
        )
    for path, named in declared.items():
        is_in_place = inputs.is_same_file(str(path), str(plan.destinations[path]))
        if not named <= (wanted if is_in_place else wanted | templates):
            plan.leave_out(path, "the catalogue is for a language that the model does not write")
