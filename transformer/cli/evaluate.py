"""usage: transformer evaluate --reference FILE [--format json] SYSTEM...

Scores each system's output file, and tests whether it differs from the first by more than chance.
"""

import json
import logging
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from transformer.cli import common, inputs
from transformer.data.reading import text
from transformer.errors import InputError
from transformer.metrics.comparison import compare
from transformer.metrics.reported import TOKENIZERS, warn_if_meaningless

log = logging.getLogger(__name__)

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

    named = [
        (name, inputs.lines(values, name, side, among_others=len(own) > 1))
        for side, own in (("target", values.reference), ("system", names))
        for name in own
    ]
    lines = list(zip(*text.side_by_side(named), strict=True))
    if not lines:
        raise InputError(f"{values.reference[0]} is empty, so there is nothing to score.")
    references, outputs = lines[: len(values.reference)], lines[len(values.reference) :]
    warn_if_meaningless(references[0], values.bleu_tokenize)
    systems = list(zip(names, outputs, strict=True))
    for name, output in systems:
        if output == references[0] and inputs.is_same_file(name, values.reference[0]):
            log.warning("%s is scored against itself. For a table, give --system_column.", name)
    rows = compare(systems, references, values.bleu_tokenize, values.plain_ratio)
    report = json.dumps(rows, indent=2) if values.format == "json" else _report(rows)
    sys.stdout.buffer.write(report.encode(errors="backslashreplace") + b"\n")


def _report(rows: list[dict[str, Any]]) -> str:
    def scores(row: dict[str, Any]) -> dict[str, str]:
        cells = {
            "BLEU": f"{row['bleu']:.2f}",
            "1/2/3/4-grams": "/".join(f"{p:.1f}" for p in row["precisions"]),
            "brevity": f"{row['brevity_penalty']:.3f}",
            "chrF": f"{row['chrf']:.2f}",
            "word P/R/F": "/".join(
                f"{row[f'word_{p}']:.1f}" for p in ("precision", "recall", "f_measure")
            ),
        }
        if "bleu_plain_ratio" in row:
            cells["plain-ratio BLEU"] = f"{row['bleu_plain_ratio']:.2f}"
        if len(rows) > 1:
            for label, p in (("p BLEU", row["bleu_p_value"]), ("p chrF", row["chrf_p_value"])):
                cells[label] = "-" if p is None else f"{p:.3f}"
        return cells

    def by_length(row: dict[str, Any]) -> dict[str, str]:
        return {f"{b['words']} ({b['sentences']})": f"{b['bleu']:.2f}" for b in row["by_length"]}

    # A file's name may hold a line break or an escape sequence.
    names = [name if name.isprintable() else repr(name) for name in (r["system"] for r in rows)]
    return "\n\n".join(
        [
            _table(names, list(map(scores, rows))),
            "BLEU by words in the reference (sentences):\n"
            + _table(names, list(map(by_length, rows))),
            f"BLEU: {rows[0]['bleu_signature']}\nchrF: {rows[0]['chrf_signature']}"
            + _ABOUT_P * (len(rows) > 1),
        ]
    )


def _table(names: list[str], rows: list[dict[str, str]]) -> str:
    lines = [["system", *rows[0]], *([n, *r.values()] for n, r in zip(names, rows, strict=True))]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
