"""One update of the weights, compiled for all devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from transformer import losses, models
from transformer.config import Config
from transformer.interface import Batch, Tree
from transformer.layers.basic import scaled_dropout
from transformer.runtime import devices
from transformer.training import optimizer


class TrainState(NamedTuple):
    params: Tree
    average: Tree  # A moving average of `params`.
    optimizer: Tree


class Schedule(NamedTuple):
    """What changes from one update to the next."""

    step: int
    learning_rate: float
    gold_share: float = 1.0


class StepMetrics(NamedTuple):
    loss: jax.Array  # Summed over the tokens.
    tokens: jax.Array
    gradient_norm: jax.Array  # Before clipping.
    applied: jax.Array  # False if something was not finite, so that the state was left as it was.


def initial_state(config: Config, params: Tree) -> TrainState:
    # Compiled, so that each field gets buffers of its own, which donation needs.
    def create(params: Tree) -> TrainState:
        average = jax.tree.map(jnp.copy, params)
        return TrainState(params, average, optimizer.build(config.optimizer).init(params))

    return jax.jit(create)(params)


def make_train_step(
    config: Config,
) -> Callable[[TrainState, Batch, Schedule], tuple[TrainState, StepMetrics]]:
    """Returns `train_step(state, batch, schedule)`, which consumes its `state`.

    Losses and gradients are summed over slices and devices, and only then divided by the number
    of tokens, so the update does not depend on how the batch was split.
    """
    model, rule, train = models.build(config.model), optimizer.build(config.optimizer), config.train

    def with_own_inputs(params: Tree, batch: Batch, key: jax.Array, gold_share: float) -> Batch:
        gold = jax.random.bernoulli(jax.random.fold_in(key, 1), gold_share, batch.labels.shape)
        ids = model.bind({"params": params}).own_inputs(batch, gold)
        return batch._replace(target=batch.target._replace(ids=ids))

    def summed_loss(params: Tree, batch: Batch, key: jax.Array) -> jax.Array:
        features, projection = model.bind({"params": params}, rngs={"dropout": key}).features(batch)
        counted = batch.target.segments > 0
        return losses.cross_entropy(
            features, projection, batch.labels, counted, train.label_smoothing
        )

    def accumulate(
        params: Tree, slices: Batch, key: jax.Array, gold_share: float
    ) -> tuple[jax.Array, Tree]:
        def add_slice(_: int, carry: Tree) -> Tree:
            total, queue = carry
            batch, key = jax.tree.map(lambda x: x[0], queue)
            if train.teacher_forcing < 1:
                batch = with_own_inputs(params, batch, key, gold_share)
            new = jax.value_and_grad(summed_loss)(params, batch, key)
            # The queue moves, since a moving index would keep a CPU's masks from using vectors.
            queue = jax.tree.map(lambda x: jnp.concatenate([x[1:], x[:1]]), queue)
            return jax.tree.map(jnp.add, total, new), queue

        zeros = (jnp.zeros(()), jax.tree.map(jnp.zeros_like, params))
        queue = (slices, jax.random.split(key, train.accumulation))
        return jax.lax.fori_loop(0, train.accumulation, add_slice, (zeros, queue))[0]

    def update(
        state: TrainState, slices: Batch, schedule: Schedule, seed: int
    ) -> tuple[TrainState, StepMetrics]:
        step, learning_rate, gold_share = schedule
        key = jax.random.key(seed, impl="unsafe_rbg")
        key = jax.random.fold_in(jax.random.fold_in(key, step), devices.index())
        # In the first passes over a corpus there is no overfitting for dropout to prevent.
        warmup = train.dropout_warmup_steps
        with scaled_dropout(jnp.minimum(step / warmup, 1.0) if warmup else 1.0):
            loss, gradients = devices.total(accumulate(state.params, slices, key, gold_share))
        tokens = devices.total(jnp.sum(slices.target.segments > 0))
        gradients = jax.tree.map(lambda g: g / tokens, gradients)

        direction, rule_state = rule.update(gradients, state.optimizer, state.params)
        params = jax.tree.map(lambda p, d: p - learning_rate * d, state.params, direction)
        # The average spans a tenth of the run at most, so that it forgets the random start.
        decay = jnp.minimum(train.average_decay, step / (step + 9))
        average = optax.incremental_update(params, state.average, 1 - decay)
        norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(loss + norm + optax.tree.norm(params))
        state = optax.tree.where(finite, TrainState(params, average, rule_state), state)
        return state, StepMetrics(loss, tokens, norm, finite)

    compiled = devices.parallel(
        update, split=(False, True, False, False), together=True, donate=(0,)
    )

    def train_step(
        state: TrainState, batch: Batch, schedule: Schedule
    ) -> tuple[TrainState, StepMetrics]:
        # The seed is an argument, so that runs of other seeds share the compiled program.
        return compiled(state, devices.shard(batch, train.accumulation), schedule, train.seed)

    return train_step
