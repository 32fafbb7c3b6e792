"""The training objective on one micro-batch: the loss, plus the terms that modules sow."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax.core import DenyList
from flax.traverse_util import flatten_dict

from transformer import losses, models
from transformer.config import Config, registry
from transformer.errors import InputError
from transformer.interface import Batch, Tokens, Tree
from transformer.kernels import hints
from transformer.models import buffers
from transformer.training.steps import guided_alignment, sampled_softmax, schedules, sown_losses
from transformer.training.steps.schedules import Schedule
from transformer.variants import r_drop, transforms
from transformer.variants.aligned_embeddings import LINKS


class Sums(NamedTuple):
    """Sums over target tokens, so that those of micro-batches and devices simply add up."""

    loss: jax.Array
    tokens: jax.Array
    further: dict[str, jax.Array]  # The loss's own metrics and the sown terms, by name.
    buffer_changes: Tree  # What the model has added to its buffers, times the tokens.


# The arguments are the weights as training holds them, a micro-batch, a random key, the schedule,
# and the ratio of target tokens to source tokens in the whole batch.
SummedLoss = Callable[[Tree, Batch, jax.Array, Schedule, jax.Array], tuple[jax.Array, Sums]]


def summed_loss(config: Config) -> SummedLoss:
    """Returns a function that gives the value to differentiate, and the sums to log."""
    return functools.partial(_summed_loss, config)


def _summed_loss(
    config: Config,
    params: Tree,
    batch: Batch,
    key: jax.Array,
    schedule: Schedule,
    targets_per_source: jax.Array,
) -> tuple[jax.Array, Sums]:
    if config.train.teacher_forcing < 1:
        batch = _with_own_inputs(config, params, batch, key, schedule.gold_share)
    # A module's mean over nothing but padding would be NaN, so such a micro-batch gets one token.
    # Its results then count as 0.
    is_empty = ~batch.target.segments.any()
    source = batch.source and _with_a_token(batch.source, is_empty)
    loss_mask = None if batch.loss_mask is None else batch.loss_mask | is_empty
    batch = Batch(source, _with_a_token(batch.target, is_empty), batch.labels, loss_mask)
    is_token = batch.counted

    forward = functools.partial(_forward, config, params, key, schedule.step)
    result, variables = forward(batch)
    loss, metrics = _checked(result, is_token, may_be_sum=not registry.extensions(config.train))
    terms = {}
    if sown := sown_losses.collect(variables):
        longer = sown_losses.collect(
            jax.eval_shape(forward, sown_losses.with_longer_source(batch))[1]
        )
        terms = sown_losses.terms(sown, longer, batch, targets_per_source)
    sown_losses.check_names([*metrics, *terms])
    tokens = is_token.sum(dtype=jnp.float32)
    changes = jax.tree.map(lambda change: change * tokens, _buffer_changes(params, variables))
    sums = Sums(loss + sum(terms.values()), tokens, metrics | terms, changes)

    total = sums.loss
    if config.train.guided_attention:  # The log leaves it out, so that its loss can be compared.
        weights = guided_alignment.weights(variables["intermediates"], config.model)[
            : len(is_token)
        ]
        total += schedule.guidance * guided_alignment.loss(weights, batch, params[LINKS])
    return jax.tree.map(lambda x: jnp.where(is_empty, 0, x), (total, sums))


def _forward(
    config: Config, params: Tree, key: jax.Array, step: int, batch: Batch
) -> tuple[Tree, Tree]:
    """Returns what the loss function returns, and all that the model's modules sow or write."""
    train = config.train
    loss = r_drop.loss if train.consistency else train.lookup("loss", losses.LOSSES)
    mutable = DenyList("params" if train.guided_attention else ("params", "intermediates"))
    with (
        transforms.tracing(params, config) as weights,
        schedules.dropout_warmup(train, step),
        hints.given(fused_attention=config.model.fused_attention),
    ):
        model = models.build(config.model)
        model = model.bind(models.variables(weights), rngs={"dropout": key}, mutable=mutable)
        if train.sampled_softmax:
            sampling_key, links = jax.random.fold_in(key, 2), params.get(LINKS)
            result = loss(
                *sampled_softmax.restrict_vocabulary(model, batch, config, sampling_key, links),
                config,
            )
        else:
            result = loss(model, batch, config)
    return result, {name: values for name, values in model.variables.items() if name != "params"}


def _buffer_changes(params: Tree, variables: Tree) -> Tree:
    """Returns how a pass has changed the buffers, and rejects what training could not keep."""
    _, old = buffers.split(params)
    shapes = flatten_dict(jax.tree.map(jnp.shape, old))
    for path, value in flatten_dict(variables).items():
        if path[0] in buffers.OTHER_COLLECTIONS:
            continue
        name = ".".join(path[1:])
        if path not in shapes:
            raise InputError(
                f'A module writes {name} to the collection "{path[0]}", which training would drop. '
                'Sow under "losses" to train on a value, or under "intermediates" to look at it. '
                "To keep an array, make it with `self.variable` in every pass."
            )
        if jnp.shape(value) != shapes[path]:
            raise InputError(
                f"The buffer {name} has the shape {shapes[path]} at first, and {jnp.shape(value)} "
                "after a batch. Its shape must stay the same."
            )
    return buffers.changes(old, buffers.among(variables))


def _with_own_inputs(
    config: Config, params: Tree, batch: Batch, key: jax.Array, gold_share: float
) -> Batch:
    """Scheduled sampling: replaces some of the decoder's inputs by the model's own choices."""
    is_gold = jax.random.bernoulli(jax.random.fold_in(key, 1), gold_share, batch.labels.shape)
    if batch.loss_mask is not None:  # The tokens of a prompt are given, and so are never replaced.
        is_gold |= ~jnp.roll(batch.loss_mask, 1, axis=1)
    weights = jax.lax.stop_gradient(transforms.for_model(params, config))
    ids = models.build(config.model).bind(models.variables(weights)).own_inputs(batch, is_gold)
    return batch._replace(target=batch.target._replace(ids=ids))


def _with_a_token(side: Tokens, is_empty: jax.Array) -> Tokens:
    """Marks the first position as a token if the micro-batch is empty."""
    return side._replace(segments=side.segments.at[0, 0].max(is_empty))


def _checked(result: Tree, is_token: jax.Array, may_be_sum: bool) -> tuple[jax.Array, Tree]:
    """Checks the shapes that a loss function has returned, and sums its loss and its metrics."""
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    loss, metrics = result if is_pair else (result, {})
    is_sum = is_pair and may_be_sum and not jnp.shape(loss)
    fits = is_pair and (is_sum or jnp.shape(loss) == is_token.shape)
    if not fits or any(jnp.shape(x) not in (is_token.shape, ()) for x in metrics.values()):
        raise InputError(
            "train.loss must return the loss of every token, [batch, length], and a dictionary of "
            "further metrics. Each of those has that shape too, or is a single number."
        )
    further = {name: sown_losses.total(x, is_token) for name, x in metrics.items()}
    return loss if is_sum else sown_losses.total(loss, is_token), further
