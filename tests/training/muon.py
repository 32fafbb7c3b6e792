"""Three updates of our Muon and of optax's. test_devices.py also runs it on several devices."""

import jax
import numpy as np
import optax

from transformer.config import OptimizerConfig
from transformer.runtime import devices
from transformer.training import optimizer

SHAPES = {"a": (6, 9), "b": (6, 9), "c": (6, 9), "d": (12, 5), "e": (7, 7)}


def tree(seed):
    rng = np.random.default_rng(seed)
    return {
        name: {
            "weight": rng.normal(size=shape).astype("f4"),
            "bias": rng.normal(size=3).astype("f4"),
        }
        for name, shape in SHAPES.items()
    }


def trained(rule, compile):
    def step(params, state, gradients, _):
        updates, state = rule.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params, state, step = tree(0), rule.init(tree(0)), compile(step)
    for seed in (1, 2, 3):
        params, state = step(params, state, tree(seed), np.zeros(devices.count()))
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(params)])


def assert_ours_is_optaxs(compile):
    config = OptimizerConfig(name="muon", clip_norm=None, weight_decay=0.1, epsilon=1e-8)
    theirs = optax.contrib.muon(0.1, beta=0.9, adam_b2=0.98, weight_decay=0.1, consistent_rms=0.2)
    # Theirs gives the Adam of the other weights Nesterov's momentum too, and ours does not.
    labels = {name: {"weight": "muon", "bias": "adam"} for name in SHAPES}
    theirs = optax.partition({"muon": theirs, "adam": optax.adam(0.1, b2=0.98)}, labels)
    ours = trained(optimizer.update_rule(config, 0.1), compile)
    np.testing.assert_allclose(ours, trained(theirs, jax.jit), atol=1e-5)


def on_all_devices(step):
    return devices.parallel(step, split=(False, False, False, True), together=True)
