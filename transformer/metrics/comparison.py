"""Several systems' outputs side by side: scores, scores by length, and significance.

sacreBLEU's scores are functions of counts that add up over lines. Only those counts are kept, where
sacreBLEU itself would hold every reference's n-grams, and every resample, at once.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from transformer.metrics import bleu as readable
from transformer.metrics import strings
from transformer.metrics.reported import bleu_metric, has_bleu

Lines = Sequence[str]

_LENGTH_BANDS = ((0, 10), (11, 15), (16, 20), (21, 30), (31, 50), (51, None))
_FEWEST_TO_TEST = 10  # Resamples of fewer lines are too alike to say anything.
_CHUNK = 500
_RESAMPLES, _SEED = 1000, 12345  # sacreBLEU's.


def compare(
    systems: Sequence[tuple[str, Lines]],
    references: Sequence[Lines],
    tokenize: str = "13a",
    plain_ratio: bool = False,
) -> list[dict[str, Any]]:
    """A row for each named system. `references` holds one whole set of lines per reference.

    A blank line among several references is none. The p-values test each system against the first,
    by paired bootstrap resampling.
    """
    from sacrebleu.metrics import CHRF

    metrics = {"bleu": bleu_metric(tokenize), "chrf": CHRF()}
    counts = [
        {k: line_counts(m, lines, references) for k, m in metrics.items()} for _, lines in systems
    ]
    leading = first_references(references)
    rows: list[dict[str, Any]] = []
    for (name, lines), own in zip(systems, counts, strict=True):
        result = score_of(metrics["bleu"], own["bleu"].sum(0))
        # Its counts begin with both lengths and the matched words, which with one reference are
        # those of the word measures.
        first = (
            own["bleu"]
            if len(references) == 1
            else line_counts(bleu_metric(tokenize), lines, [leading])
        )
        written, wanted, right = first.sum(0)[:3].tolist()
        row = {
            "system": name,
            "bleu": result.score,
            "chrf": score_of(metrics["chrf"], own["chrf"].sum(0)).score,
            **strings.scores(lines, references),
            "precisions": result.precisions,
            "brevity_penalty": result.bp,
            "hypothesis_length": result.sys_len,
            "reference_length": result.ref_len,
            "word_precision": 100 * right / max(written, 1),
            "word_recall": 100 * right / max(wanted, 1),
            "word_f_measure": 200 * right / max(written + wanted, 1),
            "by_length": _by_length(own["bleu"], leading, tokenize),
            **{f"{key}_signature": str(one.get_signature()) for key, one in metrics.items()},
        }
        is_tested = bool(rows) and len(lines) >= _FEWEST_TO_TEST
        for key, metric in metrics.items():
            row[f"{key}_p_value"] = (
                _p_value(metric, counts[0][key], own[key]) if is_tested else None
            )
        if plain_ratio:
            penalty = readable.brevity_penalty(result.sys_len, result.ref_len, "ratio")
            row["bleu_plain_ratio"] = penalty * np.prod(result.precisions).item() ** 0.25
        rows.append(row)
    return rows


def first_references(references: Sequence[Lines]) -> list[str]:
    """For each line, the first of its references that is not blank."""
    return [next(filter(str.strip, own), "") for own in zip(*references, strict=True)]


def line_counts(metric: Any, lines: Lines, references: Sequence[Lines]) -> np.ndarray:
    """What a sacreBLEU metric counts in each line. [lines, counts]."""
    # sacreBLEU takes "" for a reference of no words, which lifts the brevity penalty.
    rows = [list(filter(str.strip, own)) or [""] for own in zip(*references, strict=True)]
    chunks = (slice(first, first + _CHUNK) for first in range(0, len(lines), _CHUNK))
    parts = (
        metric._extract_corpus_statistics(lines[c], list(itertools.zip_longest(*rows[c])))
        for c in chunks
    )
    counts, numbers = np.concatenate(list(map(np.array, parts))), set(map(len, rows))
    metric.num_refs = numbers.pop() if len(numbers) == 1 else -1  # For its signature.
    return counts


def score_of(metric: Any, totals: np.ndarray) -> Any:
    """sacreBLEU's result for a sum of `line_counts`."""
    return metric._compute_score_from_stats(totals.astype(int).tolist())


def bleu_by_length(
    lines: Lines, references: Sequence[Lines], tokenize: str = "13a"
) -> list[dict[str, Any]]:
    """BLEU within bands of the first reference's length, in words, or characters if unspaced."""
    counts = line_counts(bleu_metric(tokenize), lines, references)
    return _by_length(counts, first_references(references), tokenize)


def _by_length(counts: np.ndarray, reference: Lines, tokenize: str) -> list[dict[str, Any]]:
    metric, bands = bleu_metric(tokenize), []
    spaced = metric.tokenizer if tokenize in ("zh", "char") else str
    lengths = np.array([len(spaced(line).split()) for line in reference])
    for low, high in _LENGTH_BANDS:
        within = (low <= lengths) & (lengths <= (high or np.inf))
        if within.any() and has_bleu(list(itertools.compress(reference, within)), tokenize):
            chosen = counts[within]
            label = f"{low}-{high}" if high else f"{low}+"
            score = score_of(metric, chosen.sum(0)).score
            bands.append({"words": label, "sentences": len(chosen), "bleu": score})
    return bands


def _p_value(metric: Any, first: np.ndarray, second: np.ndarray) -> float:
    """How often a resample's difference, less the mean one, exceeds the real one (Koehn, 2004)."""
    both, rng = np.stack([first, second]).astype(float), np.random.default_rng(_SEED)

    def difference(times_drawn: np.ndarray) -> float:
        one, other = (score_of(metric, totals).score for totals in times_drawn @ both)
        return abs(one - other)

    size = len(first)
    if not (real := difference(np.ones(size))):
        return 1.0  # sacreBLEU counts strictly larger differences, so it calls a tie significant.
    drawn = np.array(
        [difference(np.bincount(rng.choice(size, size), minlength=size)) for _ in range(_RESAMPLES)]
    )
    return (int((drawn - drawn.mean() > real).sum()) + 1) / (_RESAMPLES + 1)
