"""Reductions over many scores: top-k selection, and the normaliser of a softmax."""

import jax


def top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Returns the k largest values of the last axis, best first, and their indices."""
    values, indices = jax.lax.top_k(x, min(k, x.shape[-1]))
    return values, indices


def logsumexp(logits: jax.Array) -> jax.Array:
    """Returns log(sum(exp(logits))) over the last axis."""
    return jax.nn.logsumexp(logits, axis=-1)
