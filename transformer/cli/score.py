"""usage: transformer score --model MODEL --source FILE --target FILE [FLAGS]

Prints the log-probability (base e) of each target line, given its source line.
"""

import dataclasses
from collections.abc import Sequence

from absl import flags

from transformer import files
from transformer.cli import common
from transformer.data import text


def main(arguments: Sequence[str]) -> None:
    values = flags.FlagValues()
    common.define_model(values)
    flags.DEFINE_string(
        "source", None, "the sources; for a language model, optional prompts", values
    )
    flags.DEFINE_string("target", None, "the lines to score", values)
    flags.DEFINE_string("output", None, "default: standard output", values)
    flags.DEFINE_enum("format", "text", ["text", "jsonl"], "jsonl adds each token's", values)
    flags.DEFINE_string("prefix", None, "text put before each source line", values)
    common.define_encoding(values)
    common.parse(values, arguments, __doc__, required=["model", "target"])
    paths = list(filter(None, (values.source, values.target)))
    lines = text.aligned({path: text.read_lines(path, values.encoding) for path in paths})
    sources, targets = lines.get(values.source), lines[values.target]

    with common.output_stream(values.output, paths) as output:
        scores = common.load_model(values).score(sources, targets, prefix=values.prefix)
        for line, score in enumerate(scores, 1):
            row = {"line": line, **dataclasses.asdict(score)}
            printed = files.json_line(row) if values.format == "jsonl" else f"{score.score:.6f}"
            output.write(printed.encode() + b"\n")
