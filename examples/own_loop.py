"""A training loop of your own, in plain JAX: python examples/own_loop.py DIRECTORY STEPS"""

import sys

import jax
import optax

import transformer
from transformer import losses, models
from transformer.config import presets
from transformer.interface import Batch, Tree
from transformer.training import records
from transformer.training.plan import make_plan

directory, steps = sys.argv[1], int(sys.argv[2])
plan = make_plan(presets.load_config("quickstart"))  # It reads the corpus, and learns a vocabulary.
model, params, rule = models.build(plan.config.model), plan.initial_params(), optax.adam(3e-3)


def loss(params: Tree, batch: Batch, key: jax.Array) -> jax.Array:
    # This is all that is minimised. A model that sows further losses needs them added here.
    logits: Tree = model.apply({"params": params}, batch, rngs={"dropout": key})
    each = losses.smoothed_cross_entropy(logits, batch.labels, smoothing=0.1)
    return each.mean(where=batch.target.segments > 0)


@jax.jit
def train_step(params: Tree, state: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Tree]:
    updates, state = rule.update(jax.grad(loss)(params, batch, key), state)
    return optax.apply_updates(params, updates), state


state = rule.init(params)
for step, (batch, _) in zip(range(steps), plan.batches().forever(), strict=False):
    params, state = train_step(params, state, batch, jax.random.key(step))

records.save_model(plan, params, directory)
print(*transformer.load(directory).translate(["The dog sleeps."]))
