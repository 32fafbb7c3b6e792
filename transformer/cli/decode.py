"""usage: transformer decode --model MODEL [--input FILE|FOLDER] [--output FILE|FOLDER] [FLAGS]

Translates each line, or continues it with a language model. Output line N answers input line N.
A Markdown, HTML, SRT, WebVTT, PO or XLIFF file is translated as a document, or with --format jsonl,
csv or tsv into a row for each paragraph. A folder of documents gives a folder. Search flags default
to the model's own settings.
"""

import contextlib
import itertools
import logging
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags
from tqdm import tqdm

from transformer.cli import common, file_kinds, inputs, outputs, table_flags
from transformer.config import DecodeConfig, Is
from transformer.data.reading import catalogues, tables, text
from transformer.errors import InputError
from transformer.metrics import reported, strings
from transformer.runtime import files

if TYPE_CHECKING:
    from transformer.translation.results import Hypothesis
    from transformer.translation.translator import Translator

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    values = _flags()
    rare = DecodeConfig.kinds().keys() - DecodeConfig.having(Is.COMMON)
    rare |= table_flags.NAMES
    common.parse(values, arguments, __doc__, required=["model"], rare=rare)
    try:
        _decode(values)
    except text.NotText as error:
        raise InputError(f"{error} {file_kinds.SUPPORTED}") from None


def _decode(values: flags.FlagValues) -> None:
    """Checks the flags, and translates the input as a folder, as a document or as lines."""
    options = common.given_fields(values, DecodeConfig)
    wants_lines = values.format == "text" or values.delimiter == "none"
    # A catalogue that is scored is a table, whose approved entries are the lines.
    wants_lines |= bool(values.reference) and tables.is_catalogue(values.input)
    if values.bleu_tokenize and not values.reference:
        raise InputError("--bleu_tokenize has no effect without --reference.")
    table_flags.refuse_unused(values)
    options |= {"prefix": values.prefix, "target_prefix": values.target_prefix}
    options |= {"glossary": None, "alignments": values.alignments}

    if not wants_lines and values.input and files.locate(values.input).is_dir():
        common.set_up_decoding(values)
        from transformer.cli import decode_folder

        decode_folder.run(values, options, lambda: _load_model(values, options))
    else:
        _decode_file(values, options, wants_lines)


def _decode_file(values: flags.FlagValues, options: dict[str, Any], wants_lines: bool) -> None:
    """Translates one file or standard input, as a document or as lines."""
    is_layout_given = wants_lines or values.source_column is not None
    file_kinds.refuse_file(
        values.input, values.output, values.encoding, is_layout_given=is_layout_given
    )
    kind = None if wants_lines else file_kinds.document_kind(values.input, values.output)
    is_in_place = bool(
        kind in catalogues.SUFFIXES
        and values.format is None
        and values.output
        and inputs.is_same_file(values.input, values.output)
    )
    read_only = [*filter(None, (values.reference, values.glossary, options.get("shortlist")))]
    if not is_in_place:  # A catalogue may be filled in place, even while it is the memory.
        read_only += [values.input, *filter(None, [values.memory])]
    output = outputs.OutputWriter(values.output, values.format, read_only, is_in_place=is_in_place)
    if values.alignments and output.format == "text":
        raise InputError("--alignments needs --format jsonl, csv or tsv.")

    common.set_up_decoding(values)
    if kind:
        from transformer.cli import decode_document

        decode_document.run(values, options, kind, output, lambda: _load_model(values, options))
    else:
        _decode_lines(values, options, output, is_layout_given)


def _decode_lines(
    values: flags.FlagValues,
    options: dict[str, Any],
    output: outputs.OutputWriter,
    is_layout_given: bool,
) -> None:
    """Translates the input a window of lines at a time, and writes each window when it is done."""
    from transformer.translation.doubts import Tally

    windows, total, references = _read_input(values)
    if not is_layout_given:
        windows = _refusing_structured(windows, values.input, is_ready=total is not None)

    best_texts, tally = [], Tally()
    with output.opened():
        translator = _load_model(values, options)
        fields = {name: options[name] for name in options.keys() & DecodeConfig.kinds()}
        config = translator.decode_config(**fields)
        refuse_unused(fields, config, output.format, options["glossary"] is not None)
        table_columns, text_columns = _columns(config.n_best, values.alignments)
        translator.search([], **options)  # This rejects bad options before any input is awaited.
        is_interactive = values.input is None and total is None and sys.stdin.isatty()
        if is_interactive:
            log.info(
                "Type a line and press Enter; Ctrl-D ends. A new range of lengths compiles first."
            )
        bar = tqdm(total=total, unit=" lines", leave=False, disable=is_interactive or None)
        results = translator.search_windows(windows, on_progress=bar.update, **options)
        with bar, contextlib.closing(results):
            for n_bests in results:
                first_line = output.rows_written + 1
                bar.clear()
                rows = [
                    _row(line, hypotheses, config.n_best)
                    for line, hypotheses in enumerate(n_bests, first_line)
                ]
                output.write(rows, table_columns, text_columns)
                best = [hypotheses[0] for hypotheses in n_bests]
                tally.add(enumerate(best, first_line))
                if references:
                    best_texts += [hypothesis.text for hypothesis in best]
        if not output.rows_written:  # A table still has its header, and gzip its frame.
            output.write([], table_columns, text_columns)

    if references:
        tokenize = values.bleu_tokenize or translator.config.data.bleu_tokenize
        _log_scores(best_texts[: len(references)], references, tokenize, config.raw)
    tally.log(values.memory is not None)


def _read_input(values: flags.FlagValues) -> tuple[Iterator[list[str]], int | None, list[str]]:
    """Returns the windows of source lines, their number of lines if known, and any references."""
    from transformer.runtime import devices

    reader, references = inputs.InputReader(values, values.model), []
    if values.reference:
        sources, targets = reader.both(values.input, values.reference)
        sides = [(values.input or "standard input", sources), (values.reference, targets)]
        references = [reference for _, reference in text.side_by_side(sides)]
        if not any(references):
            raise InputError(f"{values.reference} is empty, so there is nothing to score.")
        windows = text.windows(sources, devices.lines_at_once())
        total: int | None = sum(1 for _ in sources)
    else:
        windows, total = reader.windows(values.input, devices.lines_at_once())
    reader.refuse_unused()
    return windows, total, references


def _columns(n_best: int, has_alignments: bool) -> tuple[list[str], list[str]]:
    """Returns the fields that a table shows, and those that a line of text shows."""
    table_columns, text_columns = list(outputs.COLUMNS), ["text"]
    if has_alignments:
        table_columns.append("alignments")
    for rank in range(2, n_best + 1):
        table_columns += [f"text_{rank}", f"score_{rank}"]
        text_columns.append(f"text_{rank}")
    return [*table_columns, "confidence", "doubts"], text_columns


def _log_scores(
    hypotheses: list[str], references: list[str], wanted_tokenizer: Any, is_raw: bool
) -> None:
    """Logs BLEU, or exact matches, CER and chrF if the references are too short for BLEU."""
    scored = "the model's raw output" if is_raw else "the output as written, without --raw"
    log.info("This score is that of %s:", scored)
    if tokenize := reported.announced_tokenizer(references, wanted_tokenizer):
        log.info("%s", reported.bleu(hypotheses, references, tokenize).summary)
    else:
        log.info("exact = %(exact).2f, CER = %(cer).2f", strings.scores(hypotheses, [references]))
        log.info("%s", reported.chrf(hypotheses, references).summary)


def _refusing_structured(
    windows: Iterator[list[str]], path: str | None, is_ready: bool
) -> Iterator[list[str]]:
    """Returns the windows, and rejects the input if its first window is of a structured format.

    That window is checked at once if it `is_ready`, and otherwise when it arrives.
    """

    def checked(window: list[str]) -> list[str]:
        if tables.suffix(path) not in tables.SUFFIXES:
            file_kinds.refuse_opening(path or "Standard input", window)
        return window

    first = map(checked, itertools.islice(windows, 1))
    return itertools.chain(list(first) if is_ready else first, windows)


def _load_model(values: flags.FlagValues, options: dict[str, Any]) -> "Translator":
    """Returns the model, and reads the glossary and the memory for its languages into `options`."""
    translator = common.load_model(values, options.get("dtype"))
    readers = {"glossary": translator.read_glossary, "memory": translator.read_memory}
    languages = {name: options.get(name) for name in ("source_language", "target_language")}
    for table, read in readers.items():
        if (path := values[table].value) is not None:
            layout = table_flags.given(values, table) | languages
            options[table] = read(path, prefix=values.prefix, tag=values.tag, **layout)
    return translator


def refuse_unused(
    given: Mapping[str, Any], config: DecodeConfig, format: str, has_glossary: bool
) -> None:
    """Rejects the given flags that have no effect. A search of the user's own may use any flag."""
    from transformer.inference.searches import choice

    search, unused = config.search, {}
    if search in typing.get_args(DecodeConfig.kinds()["search"]):
        searches = {search, choice.choose(config, has_glossary).search}
        for name, facts in config.facts().items():
            if facts["searches"] and searches.isdisjoint(facts["searches"]):
                unused[name] = f"with {search} search"
        if search in ("greedy", "sample") and format == "text" and not has_glossary:
            cause = f"on the text that {search} search gives"
            unused |= dict.fromkeys(("length_penalty", "length_form"), cause)
    if config.max_length:
        cause = f"with a max_length, which is {config.max_length}. --max_length none lifts it"
        unused |= dict.fromkeys(("length_ratio", "length_margin"), cause)
    for name in given:
        if name in unused:
            raise InputError(f"--{name} has no effect {unused[name]}.")


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    common.define_model(values)
    common.define_ensemble(values)
    flags.DEFINE_string(
        "input", None, "text, a table, a document or a folder; default: standard input", values
    )
    outputs.define(values, "all but text add scores")
    flags.DEFINE_string("reference", None, "print sacreBLEU against this file", values)
    flags.DEFINE_enum(
        "bleu_tokenize", None, reported.TOKENIZERS, "default: as in validation", values
    )
    flags.DEFINE_string("prefix", None, "text put before each input line", values)
    flags.DEFINE_string("target_prefix", "", "text that each output starts with", values)
    for table, about in table_flags.TABLES.items():
        flags.DEFINE_string(table, None, about, values)
    table_flags.define(values)
    flags.DEFINE_bool("alignments", False, "add word alignments to jsonl, as 0-0 2-1", values)
    inputs.define(values, "source", "target")
    common.define_fields(values, DecodeConfig, DecodeConfig.kinds())
    return values


def _row(line: int, hypotheses: Sequence["Hypothesis"], n_best: int) -> outputs.Row:
    """Returns a line's row of output: the fields of its best hypothesis, and any n-best list."""
    fields = [outputs.fields_of(hypothesis) for hypothesis in hypotheses]
    row = {"line": line, **fields[0]}
    if n_best > 1:
        row["n_best"] = fields
    return row
