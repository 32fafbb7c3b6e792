"""usage: transformer evaluate --reference FILE [--format json] SYSTEM...

Scores each system's output file, and tests whether it differs from the first by more than chance.
"""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from transformer.cli import common, inputs
from transformer.config import DataConfig
from transformer.data.reading import catalogue_tables, tables, text
from transformer.data.reading.columns import as_line
from transformer.errors import InputError
from transformer.metrics import strings
from transformer.metrics.comparison import compare, first_references
from transformer.metrics.reported import TOKENIZERS, announced_tokenizer

log = logging.getLogger(__name__)

_BLEU_KEYS = ("bleu", "precisions", "brevity_penalty", "by_length")  # Prefixes of a row's keys.
_ABOUT_P = (
    "\np: paired bootstrap against the first system, 1,000 resamples"
    "\nIt compares these outputs only. `transformer compare` allows for the luck of the seed."
)


def main(arguments: Sequence[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_multi_string("reference", None, "the reference; repeat the flag for more", values)
    flags.DEFINE_enum("format", "table", ["table", "json"], "default: table", values)
    flags.DEFINE_enum("bleu_tokenize", "13a", TOKENIZERS, "none for tokenised text", values)
    flags.DEFINE_bool("plain_ratio", False, "also BLEU with min(1, h / r) as its penalty", values)
    inputs.define(values, "target", "system")
    names = common.parse(values, arguments, __doc__, required=["reference"], positional=True)
    if not names:
        raise InputError("Name at least one system's output file.")

    reader = inputs.InputReader(values)
    named_files = [
        (name, reader.lines(name, side, among_others=len(paths) > 1))
        for side, paths in (("target", values.reference), ("system", names))
        for name in paths
    ]
    reader.refuse_unused()
    if tables.is_catalogue(values.reference[0]) and values.delimiter != "none":
        named_files[1:] = _matched_by_message(named_files, values)
    lines = list(zip(*text.side_by_side(named_files), strict=True))
    references, outputs = lines[: len(values.reference)], lines[len(values.reference) :]
    first_reference = first_references(references)
    if not any(first_reference):
        raise InputError(f"{values.reference[0]} is empty, so there is nothing to score.")
    systems = list(zip(names, outputs, strict=True))
    for name, output in systems:
        for path, reference in zip(values.reference, references, strict=True):
            if output == reference and inputs.is_same_file(name, path):
                raise InputError(
                    f"{name} would be scored against itself. If it is a table with both, give "
                    "--target_column and --system_column."
                )
    tokenize = announced_tokenizer(first_reference, values.bleu_tokenize)
    rows = compare(systems, references, tokenize or values.bleu_tokenize, values.plain_ratio)
    if tokenize is None:  # BLEU means nothing for such references.
        for row in rows:
            row.update({key: None for key in row if key.startswith(_BLEU_KEYS)})
    report = json.dumps(rows, indent=2) if values.format == "json" else _report(rows)
    sys.stdout.buffer.write(report.encode(errors="backslashreplace") + b"\n")


def _matched_by_message(
    named_files: list[tuple[str, Iterable[str]]], values: flags.FlagValues
) -> list[tuple[str, Iterable[str]]]:
    """Returns the files after the first, each catalogue with a line for each entry of the first."""
    (first, first_lines), *others = named_files
    if not any(tables.is_catalogue(name) for name, _ in others):
        return others
    next(iter(first_lines))  # This names the command's own flags in any error.
    config = DataConfig(encoding=values.encoding)
    reference = catalogue_tables.read(first, config.replace(target_column=values.target_column), {})
    for index, (name, _) in enumerate(others):
        if tables.is_catalogue(name):
            answers = catalogue_tables.answers(name, config, reference)
            if missing := sum(not answer for answer in answers):
                log.warning("%s has no translation for %d entries of %s.", name, missing, first)
            others[index] = name, [as_line(answer or "") for answer in answers]
    return others


def _report(rows: list[dict[str, Any]]) -> str:
    """Returns the tables of the systems' scores, followed by sacreBLEU's signatures."""
    has_bleu = rows[0]["bleu"] is not None
    metrics = {"BLEU": "bleu", "chrF": "chrf"} if has_bleu else {"chrF": "chrf"}

    def scores(row: dict[str, Any]) -> dict[str, str]:
        cells = {}
        if has_bleu:
            cells["BLEU"] = f"{row['bleu']:.2f}"
            cells["1/2/3/4-grams"] = "/".join(f"{p:.1f}" for p in row["precisions"])
            cells["brevity"] = f"{row['brevity_penalty']:.3f}"
        else:
            cells |= {label: f"{row[key]:.2f}" for key, label in strings.NAMES.items()}
        cells["chrF"] = f"{row['chrf']:.2f}"
        parts = ("precision", "recall", "f_measure")
        cells["word P/R/F"] = "/".join(f"{row[f'word_{p}']:.1f}" for p in parts)
        if row.get("bleu_plain_ratio") is not None:
            cells["plain-ratio BLEU"] = f"{row['bleu_plain_ratio']:.2f}"
        if len(rows) > 1:
            for label, key in metrics.items():
                p = row[f"{key}_p_value"]
                cells[f"p {label}"] = "-" if p is None else f"{p:.3f}"
        return cells

    def by_length(row: dict[str, Any]) -> dict[str, str]:
        return {
            f"{band['words']} ({band['sentences']})": f"{band['bleu']:.2f}"
            for band in row["by_length"]
        }

    # A file's name may hold a line break or an escape sequence.
    names = [row["system"] if row["system"].isprintable() else repr(row["system"]) for row in rows]
    parts = [_table(names, list(map(scores, rows)))]
    if rows[0]["by_length"]:
        bands = _table(names, list(map(by_length, rows)))
        parts.append(f"BLEU by words in the reference (sentences):\n{bands}")
    signatures = (f"{label}: {rows[0][f'{key}_signature']}" for label, key in metrics.items())
    footer = "\n".join(signatures)
    if len(rows) > 1:
        footer += _ABOUT_P
    return "\n\n".join([*parts, footer])


def _table(names: list[str], rows: list[dict[str, str]]) -> str:
    """Returns a table with the systems' names aligned left, and their figures aligned right."""
    lines = [
        ["system", *rows[0]],
        *([name, *row.values()] for name, row in zip(names, rows, strict=True)),
    ]
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])
        for name, *cells in lines
    )
