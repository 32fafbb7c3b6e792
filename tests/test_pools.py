"""How pools are sized and refilled on eight devices, with a model that only counts."""

import contextlib
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import ROOT
from transformer.config import DecodeConfig
from transformer.inference import generation
from transformer.inference.pool import Pool, Request
from transformer.runtime import devices
from transformer.search.greedy import GreedySearch


@pytest.mark.parametrize(("lines", "rows"), [(1, 1), (1024, 128), (3000, 512), (16_384, 512)])
def test_an_accelerators_pool_is_as_large_as_the_input_needs(monkeypatch, lines, rows):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "count", lambda: 8)
    requests, most = [Request([2] * 20, [0], 50, 1)] * lines, devices.decoding_rows(512 * 4)
    ((_, shape),) = generation._shares(requests, (), most)
    assert shape.rows == rows and devices.lines_at_once() == 4 * 8 * most


def test_eight_devices_stay_full_with_few_round_trips():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    command = [sys.executable, "-m", "tests.test_pools"]
    figures = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    trips_for_a_line, fullness, smallest = map(float, figures.split())
    assert trips_for_a_line < 1 / 300 and fullness > 0.8 and smallest == 8


class Counter:
    """It writes one token for ever. Its state counts the steps that each row has taken."""

    def start(self, prompt, beams):
        return (), jnp.zeros(len(prompt.target.ids), jnp.int32)

    def step(self, context, state, tokens):
        return jnp.broadcast_to(jnp.arange(3.0), (*tokens.shape, 3)), state + 1

    def grow(self, state, steps):
        return state


if __name__ == "__main__":  # Prints round trips for each line, the share of busy rows, and more.
    devices.on_cpu = lambda: False
    lengths = np.random.default_rng(0).gamma(4, 7, devices.lines_at_once()).astype(int) + 2
    requests = [Request([2] * n, [0], n, 1) for n in lengths.clip(max=128).tolist()]
    ((order, shape),) = generation._shares(requests, (), devices.decoding_rows(512 * 4))
    greedy, rounds = GreedySearch(DecodeConfig(), 0), []
    pool = Pool(lambda _: Counter(), lambda _: greedy, contextlib.nullcontext, "counter")
    run = pool._run

    def counted(params, task, context, decoding, until_done):
        before = np.array(decoding.state)
        after = run(params, task, context, decoding, until_done)
        rounds.append((before.shape[1], (np.array(after.state) - before).max()))
        return after

    pool._run = counted
    done = [x for some in pool.search((), {i: requests[i] for i in order}, shape) for x in some]
    assert all((found.tokens >= 0).sum() == requests[i].limit for i, found in done)
    assert sorted(i for i, _ in done) == list(range(len(requests)))
    busy = sum(request.limit for request in requests) / sum(8 * rows * n for rows, n in rounds)
    print(len(rounds) / len(requests), busy, min(rounds)[0])
