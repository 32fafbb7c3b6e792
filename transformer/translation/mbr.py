"""Minimum Bayes risk: of many candidates, the one that is most like all (Eikema and Aziz, 2020)."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from transformer.metrics import pairwise
from transformer.translation.results import Hypothesis


def ranked(candidates: Sequence[Hypothesis]) -> list[Hypothesis]:
    """One for each different text, best first, scored by its mean chrF against all of them."""
    counts = collections.Counter(one.text for one in candidates)
    likeliest = {one.text: one for one in sorted(candidates, key=lambda one: one.score)}
    means = np.average(pairwise.chrf(list(counts)), axis=1, weights=list(counts.values()))
    scored = zip(means.tolist(), map(likeliest.__getitem__, counts), strict=True)
    order = sorted(scored, key=lambda pair: (-round(pair[0], 9), -pair[1].score))
    return [dataclasses.replace(one, score=mean) for mean, one in order]
