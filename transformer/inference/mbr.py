"""Minimum Bayes risk: of many candidates, the one that is most like all (Eikema and Aziz, 2020)."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from transformer.config import DecodeConfig
from transformer.inference.results import Hypothesis
from transformer.metrics import pairwise

_EPSILON = 0.02  # That of Freitag et al. (2023). Label smoothing makes plain samples poor.


def drawing(config: DecodeConfig) -> DecodeConfig:
    """The search that finds the candidates."""
    if config.mbr_over == "beams":
        return config.replace(search="beam", n_best=config.beam_size)
    epsilon = _EPSILON if config.epsilon_cutoff is None else config.epsilon_cutoff
    return config.replace(search="sample", n_best=config.mbr_samples, epsilon_cutoff=epsilon)


def ranked(candidates: Sequence[Hypothesis]) -> list[Hypothesis]:
    """One for each different text, best first, scored by its mean chrF against all of them."""
    counts = collections.Counter(one.text for one in candidates)
    likeliest = {one.text: one for one in sorted(candidates, key=lambda one: one.score)}
    means = np.average(pairwise.chrf(list(counts)), axis=1, weights=list(counts.values()))
    scored = zip(means.tolist(), map(likeliest.__getitem__, counts), strict=True)
    order = sorted(scored, key=lambda pair: (-round(pair[0], 9), -pair[1].score))
    return [dataclasses.replace(one, score=mean) for mean, one in order]
