"""The scores that we report. They come from sacreBLEU, so that others can compare with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

TOKENIZERS = ("13a", "none", "intl", "zh", "char")


class Reported(NamedTuple):
    score: float
    summary: str  # With the score's parts, and the signature that says how it was computed.


def bleu_metric(tokenize: str = "13a") -> Any:
    from sacrebleu.metrics import BLEU

    # `force` silences the warning about tokenised text where that is what the user asked for.
    return BLEU(tokenize=tokenize, force=tokenize == "none")


def bleu(hypotheses: Sequence[str], references: Sequence[str], tokenize: str = "13a") -> Reported:
    metric = bleu_metric(tokenize)
    result = metric.corpus_score(list(hypotheses), [list(references)])
    return Reported(result.score, result.format(width=2, signature=str(metric.get_signature())))
