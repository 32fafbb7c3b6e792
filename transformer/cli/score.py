"""usage: transformer score --model MODEL --source FILE --target FILE [FLAGS]

Prints the log-probability (base e) of each target line, given its source line.
"""

from collections.abc import Sequence

from absl import flags

from transformer.cli import common, inputs, outputs
from transformer.config import DecodeConfig, Is
from transformer.data.parallel import Parallel
from transformer.data.reading import text

_AT_ONCE = 1024  # Lines.


def main(arguments: Sequence[str]) -> None:
    values = flags.FlagValues()
    common.define_model(values)
    common.define_ensemble(values)
    flags.DEFINE_string(
        "source", None, "the sources; for a language model, optional prompts", values
    )
    flags.DEFINE_string("target", None, "the lines to score", values)
    outputs.define(values, "jsonl adds each token's score")
    flags.DEFINE_string("prefix", None, "text put before each source line", values)
    common.define_fields(values, DecodeConfig, DecodeConfig.having(Is.OF_INPUT))
    exact = "float32 gives transformers' scores on an accelerator too"
    flags.DEFINE_enum("dtype", None, ["auto", "float32"], exact, values)
    inputs.define(values, "source", "target")
    common.parse(values, arguments, __doc__, required=["model", "target"])
    paths = {side: values[side].value for side in ("source", "target") if values[side].value}
    output = outputs.Output(values.output, values.format, list(paths.values()))
    reader = inputs.Reader(values, values.model)
    if values.source:
        sides = list(reader.both(values.source, values.target))
    else:
        sides = [reader.lines(values.target, "target")]
    reader.refuse_unused()
    named = list(zip(paths.values(), sides, strict=True))
    total = sum(1 for _ in text.side_by_side(named))  # A fault in any line shows before the work.

    with output.opened():
        options = common.given_fields(values, DecodeConfig)
        translator = common.load_model(values, options.pop("dtype", None))
        for window in text.windows(text.side_by_side(named), _AT_ONCE) if total else [[]]:
            pairs, first = Parallel.of(window), output.lines + 1
            sources = (pairs.sources or []) if values.source else None
            scores = translator.score(
                sources, pairs.targets, prefix=values.prefix, first_line=first, **options
            )
            rows = [
                {"line": line, **{k: v for k, v in vars(score).items() if v is not None}}
                for line, score in enumerate(scores, first)
            ]
            output.write(rows, ["line", "score"], ["score"])
