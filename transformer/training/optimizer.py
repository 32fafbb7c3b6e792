"""The update rule and the schedules of the learning rate and of teacher forcing."""

import math

import jax
import jax.numpy as jnp
import optax

from transformer.config import OptimizerConfig, TrainConfig
from transformer.interface import Tree
from transformer.runtime import devices


def learning_rate(config: OptimizerConfig, step: int, progress: float) -> float:
    """The rate of update `step`, counted from 1, when a share `progress` of the budget is spent.

    The host computes it, because a compiled step cannot read the clock of a time budget.
    With a peak of (width * warmup)^-0.5, "inverse_sqrt" is equation 3 of the paper:
    width^-0.5 * min(step^-0.5, step * warmup^-1.5).
    """
    warmup = step / config.warmup_steps
    if config.schedule == "inverse_sqrt":
        return config.learning_rate * min(warmup, 1 / math.sqrt(warmup))
    return config.learning_rate * min(warmup, 1.0) * max(1 - progress, 0.0)


def gold_share(config: TrainConfig, progress: float) -> float:
    """The chance that a decoder input is the gold token (Bengio et al., 2015)."""
    progress = min(progress, 1.0)
    fallen = {
        "constant": 1.0,
        "linear": progress,
        "sigmoid": 0.5 + math.tanh(5 * progress - 2.5) / (2 * math.tanh(2.5)),
    }
    return 1 - (1 - config.teacher_forcing) * fallen[config.teacher_forcing_schedule]


def build(config: OptimizerConfig) -> optax.GradientTransformation:
    """Gradients to a direction; the step subtracts it, times the learning rate."""
    direction = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
    if config.name == "muon":
        direction = optax.partition({"matrix": _muon(config), "rest": direction}, _muon_labels)
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        direction,
        optax.add_decayed_weights(
            config.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        ),
    )


def orthogonalize(x: jax.Array) -> jax.Array:
    """Brings the singular values of matrices [count, rows, columns] from below 1 to about 1.

    Five Newton-Schulz steps, with the coefficients of Jordan et al. (2024).
    """
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


def _muon(config: OptimizerConfig) -> optax.GradientTransformation:
    """Runs inside `devices.parallel`. Matrices of one shape are stacked, and shared out."""

    def orthogonal_updates(momenta: Tree, _: object) -> Tree:
        matrices, structure = jax.tree.flatten(momenta)
        for shape in sorted({matrix.shape for matrix in matrices}):
            chosen = [i for i, matrix in enumerate(matrices) if matrix.shape == shape]
            stack = devices.share_out(orthogonalize, jnp.stack([matrices[i] for i in chosen]))
            # An orthogonal matrix has an RMS of max(shape)^-0.5. Brought to Adam's usual 0.2,
            # both rules can share a learning rate (Liu et al., 2025).
            for i, update in zip(chosen, stack * 0.2 * math.sqrt(max(shape)), strict=True):
                matrices[i] = update
        return jax.tree.unflatten(structure, matrices)

    def as_matrices(updates: Tree) -> Tree:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), updates)

    # With no steps of its own, optax gives Nesterov momenta of norm 1.
    momentum = optax.contrib.scale_by_muon(
        ns_steps=0, beta=config.beta1, weight_dimension_numbers=as_matrices
    )
    return optax.chain(momentum, optax.stateless(orthogonal_updates))


def _muon_labels(params: Tree) -> Tree:
    return jax.tree.map_with_path(
        lambda path, _: "matrix" if path[-1].key in ("weight", "kernel") else "rest", params
    )
