import collections

import numpy as np
import pytest

from tests.helpers import END
from tests.search.markov import all_outputs, log_prob, random_chains, run
from transformer.config import DecodeConfig
from transformer.search.greedy import Sampling


def sampling(**options):
    return Sampling(DecodeConfig(search="sample", **options), END)


def test_samples_follow_the_models_distribution():
    table = random_chains(1, 3)
    rows = run(sampling(n_best=100), table.repeat(100, 0), [3] * 100)
    counts = collections.Counter(tuple(tokens) for row in rows for tokens, _ in row)
    for output in all_outputs(3, 3):
        expected = np.exp(log_prob(table[0], output))
        assert counts[tuple(output)] / 10_000 == pytest.approx(expected, abs=0.015)


def test_a_sample_depends_on_its_seed_and_line_but_not_on_the_batch():
    tables = random_chains(1, 9, end_bias=-2).repeat(6, 0)
    together = run(sampling(n_best=3), tables, [8] * 6)
    apart = run(sampling(), tables[:2], [8, 8], lines=np.array([4, 1]))
    assert apart == [together[4][:1], together[1][:1]]
    assert len({tuple(tokens) for row in together for tokens, _ in row}) > 12
    assert run(sampling(n_best=3, seed=1), tables, [8] * 6) != together
