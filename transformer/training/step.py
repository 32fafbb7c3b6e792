"""One update of the weights, compiled for all devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from transformer import devices, losses, models, optimizer
from transformer.config import Config
from transformer.interface import Batch, Tree


class TrainState(NamedTuple):
    params: Tree
    average: Tree  # A moving average of `params`.
    optimizer: Tree


class StepMetrics(NamedTuple):
    loss: jax.Array  # Summed over the tokens.
    tokens: jax.Array
    gradient_norm: jax.Array  # Before clipping.


def initial_state(config: Config, params: Tree) -> TrainState:
    # Compiled, so that each field gets buffers of its own, which donation needs.
    def create(params: Tree) -> TrainState:
        average = jax.tree.map(jnp.copy, params)
        return TrainState(params, average, optimizer.build(config.optimizer).init(params))

    return jax.jit(create)(params)


def make_train_step(
    config: Config,
) -> Callable[[TrainState, Batch, int, float], tuple[TrainState, StepMetrics]]:
    """Returns `train_step(state, batch, step, learning_rate)`, which consumes its `state`.

    Losses and gradients are summed over slices and devices, and only then divided by the number
    of tokens, so the update does not depend on how the batch was split.
    """
    model, rule, train = models.build(config.model), optimizer.build(config.optimizer), config.train

    def summed_loss(params: Tree, batch: Batch, key: jax.Array) -> jax.Array:
        features, projection = model.bind({"params": params}, rngs={"dropout": key}).features(batch)
        counted = batch.target.segments > 0
        return losses.cross_entropy(
            features, projection, batch.labels, counted, train.label_smoothing
        )

    def accumulate(params: Tree, slices: Batch, key: jax.Array) -> tuple[jax.Array, Tree]:
        def add_slice(total: Tree, inputs: tuple[Batch, jax.Array]) -> tuple[Tree, None]:
            new = jax.value_and_grad(summed_loss)(params, *inputs)
            return jax.tree.map(jnp.add, total, new), None

        zeros = (jnp.zeros(()), jax.tree.map(jnp.zeros_like, params))
        return jax.lax.scan(add_slice, zeros, (slices, jax.random.split(key, train.accumulation)))[
            0
        ]

    def update(
        state: TrainState, slices: Batch, step: jax.Array, learning_rate: jax.Array
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.key(train.seed, impl="unsafe_rbg")
        key = jax.random.fold_in(jax.random.fold_in(key, step), devices.index())
        loss, gradients = devices.total(accumulate(state.params, slices, key))
        tokens = devices.total(jnp.sum(slices.target.segments > 0))
        gradients = jax.tree.map(lambda g: g / tokens, gradients)

        direction, rule_state = rule.update(gradients, state.optimizer, state.params)
        params = jax.tree.map(lambda p, d: p - learning_rate * d, state.params, direction)
        # The average spans a tenth of the run at most, so that it forgets the random start.
        decay = jnp.minimum(train.average_decay, step / (step + 9))
        average = optax.incremental_update(params, state.average, 1 - decay)
        metrics = StepMetrics(loss, tokens, optax.tree.norm(gradients))
        return TrainState(params, average, rule_state), metrics

    compiled = devices.parallel(
        update, split=(False, True, False, False), replicated_result=True, donate=(0,)
    )

    def train_step(
        state: TrainState, batch: Batch, step: int, learning_rate: float
    ) -> tuple[TrainState, StepMetrics]:
        return compiled(state, devices.shard(batch, train.accumulation), step, learning_rate)

    return train_step
