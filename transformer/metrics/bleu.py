"""BLEU (Papineni et al., 2002), written to be read. It takes sentences as lists of words.

On the same words it equals sacreBLEU, from which the scores that we report come.
"""

import collections
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

Words = Sequence[str]


class WordMatch(NamedTuple):
    precision: float
    recall: float
    f_measure: float


class Bleu(NamedTuple):
    score: float  # From 0 to 100.
    precisions: list[float]  # Of unigrams, bigrams, ..., from 0 to 100.
    brevity_penalty: float
    hypothesis_length: int
    reference_length: int


def ngrams(words: Words, n: int) -> collections.Counter[tuple[str, ...]]:
    return collections.Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def clipped_matches(hypothesis: Words, references: Sequence[Words], n: int) -> int:
    """Counts each n-gram of the hypothesis at most as often as any one reference has it."""
    allowed: collections.Counter[tuple[str, ...]] = collections.Counter()
    for reference in references:
        allowed |= ngrams(reference, n)
    return (ngrams(hypothesis, n) & allowed).total()


def word_match(hypotheses: Sequence[Words], references: Sequence[Words]) -> WordMatch:
    """The share of words that are right, the share that are found, and their harmonic mean."""
    pairs = zip(hypotheses, references, strict=True)
    right = sum(clipped_matches(hypothesis, [reference], 1) for hypothesis, reference in pairs)
    if right == 0:
        return WordMatch(0.0, 0.0, 0.0)
    precision, recall = right / sum(map(len, hypotheses)), right / sum(map(len, references))
    return WordMatch(precision, recall, 2 * precision * recall / (precision + recall))


def closest_length(hypothesis: Words, references: Sequence[Words]) -> int:
    """The reference length nearest to the hypothesis's; the shorter of two as near."""
    return min(map(len, references), key=lambda length: (abs(length - len(hypothesis)), length))


def brevity_penalty(
    hypothesis_length: int, reference_length: int, kind: Literal["standard", "ratio"] = "standard"
) -> float:
    """min(1, exp(1 - r / h)); or the plain ratio min(1, h / r) that some courses teach."""
    if hypothesis_length >= reference_length:
        return 1.0
    if kind == "ratio" or hypothesis_length == 0:
        return hypothesis_length / reference_length
    return math.exp(1 - reference_length / hypothesis_length)


def corpus_bleu(
    hypotheses: Sequence[Words],
    references: Sequence[Sequence[Words]],
    *,
    max_order: int = 4,
    brevity: Literal["standard", "ratio"] = "standard",
    smooth: bool = True,
) -> Bleu:
    """BLEU = brevity penalty * (p_1 * ... * p_N)^(1 / N), with counts summed over the corpus.

    `references[i]` holds the references of `hypotheses[i]`. One order without a match would
    make BLEU 0; with `smooth`, the kth such order counts as 1 / 2^k of a match instead.
    """
    pairs = list(zip(hypotheses, references, strict=True))
    orders = range(1, max_order + 1)
    matches = [sum(clipped_matches(h, own, n) for h, own in pairs) for n in orders]
    totals = [sum(ngrams(h, n).total() for h in hypotheses) for n in orders]

    precisions, stand_in = [], 1.0 if smooth and any(matches) else 0.0
    for matched, total in zip(matches, totals, strict=True):
        if not matched:
            stand_in /= 2
        precisions.append(100 * (matched or stand_in) / total if total else 0.0)

    lengths = totals[0], sum(closest_length(h, own) for h, own in pairs)
    penalty = brevity_penalty(*lengths, brevity)
    return Bleu(penalty * math.prod(precisions) ** (1 / max_order), precisions, penalty, *lengths)
