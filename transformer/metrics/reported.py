"""The scores that we report. They come from sacreBLEU, so that others can compare with them."""

import logging
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from transformer.metrics import strings
from transformer.metrics.strings import are_strings, is_unspaced

log = logging.getLogger(__name__)

TOKENIZERS = ("13a", "none", "intl", "zh", "char")
_SAMPLE = 500


class Reported(NamedTuple):
    score: float
    summary: str  # With the score's parts, and the signature that says how it was computed.


def bleu_metric(tokenize: str = "13a") -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(tokenize=tokenize, force=True)  # Or it logs advice about an option that we lack.


def bleu(hypotheses: Sequence[str], references: Sequence[str], tokenize: str = "13a") -> Reported:
    metric = bleu_metric(tokenize)
    result = metric.corpus_score(list(hypotheses), [list(references)])
    return Reported(result.score, result.format(width=2, signature=str(metric.get_signature())))


def chrf(hypotheses: Sequence[str], references: Sequence[str]) -> Reported:
    from sacrebleu.metrics import CHRF

    metric = CHRF()
    result = metric.corpus_score(list(hypotheses), [list(references)])
    return Reported(result.score, result.format(width=2, signature=str(metric.get_signature())))


def scores(
    hypotheses: Sequence[str], references: Sequence[str], tokenize: str | None
) -> dict[str, float]:
    """BLEU and chrF. Without a tokenizer, the scores of strings take the place of BLEU."""
    if tokenize:
        first = {"bleu": bleu(hypotheses, references, tokenize).score}
    else:
        first = strings.scores(hypotheses, [references])
    return first | {"chrf": chrf(hypotheses, references).score}


def chrf_of_each(hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
    from sacrebleu.metrics import CHRF

    score = CHRF().sentence_score
    return [score(x, [y]).score for x, y in zip(hypotheses, references, strict=True)]


def fitting_tokenizer(references: Sequence[str], tokenize: str) -> str:
    """`tokenize`, unless it takes whole phrases of an unspaced script for words."""
    sample = references[:: len(references) // _SAMPLE + 1]
    text = "".join(sample).replace(" ", "")
    unspaced = list(filter(is_unspaced, text))
    if 4 * len(unspaced) <= len(text):
        return tokenize
    han = sum(unicodedata.name(c).startswith("CJK") for c in unspaced) / len(unspaced)
    tokenizer = bleu_metric(tokenize).tokenizer
    words = [
        word for line in sample for word in tokenizer(line).split() if any(map(is_unspaced, word))
    ]
    # Text that was split into words has about two Han characters in each, or five others.
    if len(unspaced) / len(words) <= (3 if han > 0.2 else 6):
        return tokenize
    return "zh" if han > 0.95 else "char"


def has_bleu(references: Sequence[str], tokenize: str) -> bool:
    """BLEU is 0 without a match of four words, so at least one reference in 20 must have four.

    Nor does it say how many words are right if it counts their letters or phonemes.
    """
    filled, tokenizer = list(filter(None, references)), bleu_metric(tokenize).tokenizer
    sample = filled[:: len(filled) // _SAMPLE + 1]
    are_long = 20 * sum(len(tokenizer(line).split()) >= 4 for line in sample) >= len(sample)
    return are_long and not are_strings(sample)


def announced_tokenizer(references: Sequence[str], tokenize: str) -> str | None:
    """The tokenizer with which BLEU means something, or None if there is none. It says why."""
    fitting = fitting_tokenizer(references, tokenize)
    if not has_bleu(references, fitting):
        log.info("The references are words or short strings, on which BLEU means nothing.")
        return None
    if fitting != tokenize:
        log.info(
            "The references have no spaces between their words, so BLEU uses the tokenizer %s, "
            "and not %s.",
            *(fitting, tokenize),
        )
    return fitting
