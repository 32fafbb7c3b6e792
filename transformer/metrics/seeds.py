"""Compares systems that were each trained with several seeds.

Resampling test sentences asks whether two models differ, and two seeds of one system often do. A
paper asks whether two ways of training differ, so here each seed's score is one observation.
"""

import math
import statistics
from collections.abc import Sequence


def summary(scores: Sequence[float], baseline: Sequence[float] | None) -> dict[str, float | None]:
    """Their mean and standard deviation, and how they differ from `baseline`."""
    mean = statistics.fmean(scores)
    return {
        "mean": mean,
        "sd": statistics.stdev(scores) if len(scores) > 1 else None,
        "difference": mean - statistics.fmean(baseline) if baseline else None,
        "p": welch(scores, baseline) if baseline else None,
    }


def welch(first: Sequence[float], second: Sequence[float]) -> float | None:
    """The two-sided p-value of Welch's t-test, or None if the scores show no spread to go by."""
    from scipy.special import stdtr

    if min(len(first), len(second)) < 2:
        return None
    a, b = (statistics.variance(scores) / len(scores) for scores in (first, second))
    if not a + b:
        return None
    t = abs(statistics.fmean(first) - statistics.fmean(second)) / math.sqrt(a + b)
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return float(2 * stdtr(freedom, -t))
