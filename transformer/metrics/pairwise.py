"""chrF (Popović, 2015) between all pairs of a few texts, as sacreBLEU gives it for a sentence."""

from collections.abc import Sequence

import numpy as np

_ORDERS, _BETA = 6, 2


def chrf(texts: Sequence[str]) -> np.ndarray:
    """[hypothesis, reference], from 0 to 100."""
    bare = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in range(1, _ORDERS + 1):
        counts = _ngram_counts(bare, n)
        matches = np.stack([np.minimum(row, counts).sum(axis=1) for row in counts])
        totals = counts.sum(axis=1)
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals, totals) > 0  # An order counts if both texts are long enough.
    weighted = (_BETA**2 * precision + recall) * orders
    return 100 * (1 + _BETA**2) * precision * recall / np.where(weighted > 0, weighted, 1)


def _ngram_counts(texts: Sequence[str], n: int) -> np.ndarray:
    """[texts, different n-grams of characters]"""
    ids: dict[str, int] = {}
    rows = [
        [ids.setdefault(text[i : i + n], len(ids)) for i in range(len(text) - n + 1)]
        for text in texts
    ]
    return np.stack([np.bincount(np.array(row, int), minlength=len(ids)) for row in rows])
