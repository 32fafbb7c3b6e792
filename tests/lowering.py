"""The text of the real training step and the real search, as JAX would hand it to a compiler."""

from unittest import mock

import jax
import numpy as np

from tests.helpers import END, START, random_params
from transformer.data.rows import teacher_forcing
from transformer.inference import generation, pool
from transformer.runtime import devices
from transformer.search import constrained
from transformer.training import objective, step


def of_step(config, platform="cpu"):
    """Its rows have odd lengths."""
    batch = teacher_forcing([[([2, 3, 4, 1], [5, 6, 1])], [([7, 1], [8, 1])]], (5, 3), START)
    state = jax.eval_shape(lambda p: step.initial_state(config, p), random_params(config.model))
    train_step = step.make_train_step(config)
    return _text(
        lambda state: train_step(state, batch, objective.Schedule(1, 0.1)), state, platform
    )


def of_search(config, platform="cpu", terms=False):
    """Of all that a pool does to take a line in and to search."""
    texts = []

    def search(self, params, requests, shape, amend):
        keys = np.zeros(devices.count() * shape.rows, int)
        task = devices.shard(amend(pool.task_for([requests[0]] * len(keys), shape.lengths), keys))

        def whole(params):
            searches = self._empty(params, task, shape.steps)
            new = self._begin(params, task, searches.context)
            searches = self._place(params, searches, new, devices.shard(keys))
            return self._run(params, task, *searches, np.ones(devices.count(), int))

        texts.append(_text(whole, params, platform))
        return []

    letters = constrained.Letters(*np.zeros((2, config.model.vocab_size), bool))
    constraints = generation.Constraints([[[[4, 5]]]], letters) if terms else None
    params, requests = random_params(config.model), [pool.Request([2, 3, END], [START], 5, 1)]
    with mock.patch.object(pool.Pool, "search", search):
        generation.generate(
            [generation.Member(config.model, params)],
            config.decode,
            END,
            requests,
            constraints=constraints,
        )
    return texts[0]


def _text(function, argument, platform):
    return jax.jit(function).trace(argument).lower(lowering_platforms=(platform,)).as_text()
