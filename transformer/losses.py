"""Label-smoothed cross-entropy, computed without ever holding all the logits."""

import functools

import jax
import jax.numpy as jnp

from transformer.layers.embeddings import Projection
from transformer.layers.linear import transposed
from transformer.runtime import devices

# Tokens whose logits are held at once: on a CPU few enough to stay in its cache.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 256, 4096


def label_log_probs(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """log p(label). [..., vocab] and [...] -> [...]."""
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return chosen - jax.nn.logsumexp(logits, axis=-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def cross_entropy(
    features: jax.Array,  # [..., width]
    projection: Projection,
    labels: jax.Array,  # [...]
    counted: jax.Array,  # [...], False on padding.
    smoothing: float,
) -> jax.Array:
    """The sum over tokens of -sum_v q(v) log p(v), with p = softmax(logits) and
    q = (1 - smoothing) onehot(label) + smoothing / vocab.

    The gradient by the logits is p - q, so each chunk of tokens gives its share of the gradients
    at once, and its logits are dropped.
    """
    return _forward(features, projection, labels, counted, smoothing)[0]


def _forward(
    features: jax.Array,
    projection: Projection,
    labels: jax.Array,
    counted: jax.Array,
    smoothing: float,
) -> tuple[jax.Array, tuple[jax.Array, Projection]]:
    vocab, width = projection.table.shape
    most = _CPU_CHUNK if devices.on_cpu() else _ACCELERATOR_CHUNK
    chunks = -(-labels.size // most)

    def chunked(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(chunks, -1, *x.shape[1:])

    table = projection.table.astype(features.dtype)
    mean = jax.tree.map(lambda x: x.mean(0, keepdims=True), projection)  # Gives the mean logit.

    def add_chunk(
        total: Projection, chunk: tuple[jax.Array, ...]
    ) -> tuple[Projection, tuple[jax.Array, jax.Array]]:
        x, label, weight = chunk
        logits = projection.logits(x)
        top = logits.max(-1, keepdims=True)
        unnormalised = jnp.exp(logits - top)
        if devices.on_cpu():  # It stores them faster than it computes them twice.
            unnormalised = jax.lax.optimization_barrier(unnormalised)
        z = unnormalised.sum(-1, keepdims=True)
        chosen = jnp.take_along_axis(logits, label[:, None], axis=-1)[:, 0]
        mean_logit = mean.logits(x)[:, 0]
        loss = (top + jnp.log(z))[:, 0] - (1 - smoothing) * chosen - smoothing * mean_logit

        q = (1 - smoothing) * jax.nn.one_hot(label, vocab) + smoothing / vocab
        d_logits = ((unnormalised * (1 / z) - q) * weight[:, None]).astype(x.dtype)
        d_table = jnp.dot(transposed(x), d_logits, preferred_element_type=jnp.float32)
        d_bias = None if total.bias is None else total.bias + d_logits.sum(0, jnp.float32)
        return Projection(total.table + d_table, d_bias), (loss @ weight, d_logits @ table)

    rows = (features.reshape(-1, width), labels.ravel(), counted.ravel().astype(jnp.float32))
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x.T), projection)
    total, by_chunk = jax.lax.scan(add_chunk, zeros, tuple(map(chunked, rows)))
    losses, d_features = by_chunk
    d_projection = jax.tree.map(jnp.transpose, total)
    d_features = d_features.reshape(-1, width)[: labels.size].reshape(features.shape)
    return losses.sum(), (d_features, d_projection)


def _backward(
    smoothing: float, gradients: tuple[jax.Array, Projection], d_loss: jax.Array
) -> tuple[jax.Array, Projection, None, None]:
    d_features, d_projection = jax.tree.map(lambda g: (g * d_loss).astype(g.dtype), gradients)
    return d_features, d_projection, None, None


cross_entropy.defvjp(_forward, _backward)
