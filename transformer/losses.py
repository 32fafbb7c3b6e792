"""Label-smoothed cross-entropy (Szegedy et al., 2016), and the losses that training may use."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from transformer.config import Config
from transformer.interface import Batch, Tree
from transformer.kernels import loss as chunked
from transformer.kernels import twin
from transformer.layers.embeddings import Projection


def label_log_probs(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """log p(label). [..., vocab] and [...] -> [...]."""
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return chosen - jax.nn.logsumexp(logits, axis=-1)


def smoothed_cross_entropy(logits: jax.Array, labels: jax.Array, smoothing: float) -> jax.Array:
    """Each token's -sum_v q(v) log p(v). [..., vocab] and [...] -> [...].

    Here p = softmax(logits), and q = (1 - smoothing) onehot(label) + smoothing / vocab.
    """
    vocab = logits.shape[-1]
    q = (1 - smoothing) * jax.nn.one_hot(labels, vocab) + smoothing / vocab
    return -jnp.sum(q * jax.nn.log_softmax(logits), axis=-1)


@twin(chunked.cross_entropy)
def cross_entropy(
    features: jax.Array,  # [..., width]
    projection: Projection,
    labels: jax.Array,  # [...]
    counted: jax.Array,  # [...]: False on padding, or a weight for each token.
    smoothing: float,
) -> jax.Array:
    """The sum of the tokens' losses."""
    return jnp.sum(counted * smoothed_cross_entropy(projection.logits(features), labels, smoothing))


def _teacher_forced(model: Tree, batch: Batch, config: Config) -> tuple[jax.Array, dict]:
    features, projection = model.features(batch)
    counted, smoothing = batch.target.segments > 0, config.train.label_smoothing
    return cross_entropy(features, projection, batch.labels, counted, smoothing), {}


def symmetric_divergence(first: jax.Array, second: jax.Array) -> jax.Array:
    """(KL(p || q) + KL(q || p)) / 2 of two sets of logits. [..., vocab] -> [...]."""
    p, q = jax.nn.softmax(first), jax.nn.softmax(second)
    return jnp.sum((p - q) * (first - second), axis=-1) / 2  # The normalisers of log p/q cancel.


def r_drop(model: Tree, batch: Batch, config: Config) -> tuple[jax.Array, dict]:
    """The mean loss of two passes with dropout, plus their divergence (Liang et al., 2021)."""
    twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), batch)
    features, projection = model.features(twice)
    first, second = map(projection.logits, jnp.split(features, 2))
    smoothing, divergence = config.train.label_smoothing, symmetric_divergence(first, second)
    loss = sum(smoothed_cross_entropy(one, batch.labels, smoothing) for one in (first, second)) / 2
    return loss + config.train.consistency * divergence, {"divergence": divergence}


# What `train.loss` may name. A loss gets the model with its weights bound, a batch and the config.
# It returns each token's loss, [batch, length]; only ours may return the sum instead. It also
# returns further metrics by name, each for every token or as one mean. See examples/z_loss.py.
LOSSES: dict[str, Callable[..., tuple[jax.Array, dict[str, jax.Array]]]] = {
    "cross_entropy": _teacher_forced
}
