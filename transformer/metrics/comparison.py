"""Several systems' outputs side by side: scores, scores by length, and significance."""

from collections.abc import Sequence
from typing import Any

from transformer.metrics import bleu as readable
from transformer.metrics.reported import bleu_metric

Lines = Sequence[str]

_LENGTH_BANDS = ((0, 10), (11, 15), (16, 20), (21, 30), (31, 50), (51, None))
_FEWEST_TO_TEST = 10  # Resamples of fewer lines are too alike to say anything.


def compare(
    systems: Sequence[tuple[str, Lines]],
    references: Sequence[Lines],
    tokenize: str = "13a",
    plain_ratio: bool = False,
) -> list[dict[str, Any]]:
    """A row for each named system. `references` holds one whole set of lines per reference.

    The p-values test each system against the first, by paired bootstrap resampling.
    """
    from sacrebleu.metrics import CHRF

    metrics = {"bleu": bleu_metric(tokenize), "chrf": CHRF()}

    def words(lines: Lines) -> list[list[str]]:
        return [metrics["bleu"].tokenizer(line.rstrip()).split() for line in lines]

    rows, reference_words = [], [words(lines) for lines in references]
    for name, lines in systems:
        result = metrics["bleu"].corpus_score(lines, references)
        match = readable.word_match(words(lines), reference_words[0])
        row = {
            "system": name,
            "bleu": result.score,
            "chrf": metrics["chrf"].corpus_score(lines, references).score,
            "precisions": result.precisions,
            "brevity_penalty": result.bp,
            "hypothesis_length": result.sys_len,
            "reference_length": result.ref_len,
            **{f"word_{part}": 100 * value for part, value in match._asdict().items()},
            "by_length": bleu_by_length(lines, references, tokenize),
            **{f"{key}_signature": str(one.get_signature()) for key, one in metrics.items()},
            **{f"{key}_p_value": None for key in metrics},
        }
        if plain_ratio:
            own = list(zip(*reference_words, strict=True))
            row["bleu_plain_ratio"] = readable.corpus_bleu(words(lines), own, brevity="ratio").score
        rows.append(row)
    if len(systems) > 1 and len(references[0]) >= _FEWEST_TO_TEST:
        _add_p_values(rows, systems, references, metrics)
    return rows


def bleu_by_length(
    lines: Lines, references: Sequence[Lines], tokenize: str = "13a"
) -> list[dict[str, Any]]:
    """BLEU within bands of the first reference's length, in words, or characters if unspaced."""
    metric, bands = bleu_metric(tokenize), []
    spaced = metric.tokenizer if tokenize in ("zh", "char") else str
    lengths = [len(spaced(line).split()) for line in references[0]]
    for low, high in _LENGTH_BANDS:
        if chosen := [i for i, n in enumerate(lengths) if low <= n <= (high or n)]:
            own, *theirs = ([side[i] for i in chosen] for side in (lines, *references))
            label = f"{low}-{high}" if high else f"{low}+"
            score = metric.corpus_score(own, theirs).score
            bands.append({"words": label, "sentences": len(chosen), "bleu": score})
    return bands


def _add_p_values(
    rows: list[dict[str, Any]],
    systems: Sequence[tuple[str, Lines]],
    references: Sequence[Lines],
    metrics: dict[str, Any],
) -> None:
    from sacrebleu.significance import PairedTest

    _, results = PairedTest(list(systems), metrics, references, test_type="bs")()
    columns: list[Any] = [column for name, column in results.items() if name != "System"]
    for key, column in zip(metrics, columns, strict=True):
        for row, result in zip(rows[1:], column[1:], strict=True):
            # sacreBLEU counts strictly larger differences, so it calls a tie significant.
            row[f"{key}_p_value"] = 1.0 if row[key] == rows[0][key] else result.p_value
