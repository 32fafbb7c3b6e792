"""The scores that we report. They come from sacreBLEU, so that others can compare with them."""

import logging
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

TOKENIZERS = ("13a", "none", "intl", "zh", "char")
# How Unicode's names begin in the scripts that put no spaces between words.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN", "YI ")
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


def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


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


def warn_if_meaningless(references: Sequence[str], tokenize: str) -> None:
    """For the commands, whose flag for the tokenizer is --bleu_tokenize."""
    fitting, tokenizer = fitting_tokenizer(references, tokenize), bleu_metric(tokenize).tokenizer
    if fitting != tokenize:
        log.warning(
            "The reference has no spaces between its words, so BLEU with the tokenizer %s means "
            "nothing. Give --bleu_tokenize %s.",
            *(tokenize, fitting),
        )
    elif not any(len(tokenizer(line).split()) >= 4 for line in references):
        log.warning("No reference has four words, so BLEU is 0 whatever the output. Go by chrF.")
