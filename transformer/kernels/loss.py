"""Label-smoothed cross-entropy that never holds all the logits.

The gradient by the logits is p - q, the model's distribution minus the smoothed label. So each
chunk of tokens gives its share of the gradients at once, and its logits are dropped.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from transformer.interface import Tree
from transformer.kernels import low_precision
from transformer.kernels.products import transposed
from transformer.layers import partitioning
from transformer.layers.embeddings import Projection
from transformer.runtime import devices

# Tokens whose logits are held at once. On a CPU they are few enough to stay in its cache.
_CPU_CHUNK, ACCELERATOR_CHUNK = 256, 4096


def cross_entropy(
    plain: Callable[..., jax.Array],
    features: jax.Array,
    projection: Tree,
    labels: jax.Array,
    counted: jax.Array,
    smoothing: float,
) -> jax.Array:
    # The smoothing may be differentiated by, and a subclass may make its logits in another way.
    if isinstance(smoothing, jax.Array) or type(projection) is not Projection:
        return plain(features, projection, labels, counted, smoothing)
    weights = jnp.broadcast_to(counted, labels.shape).astype(jnp.float32)
    factors = jnp.bfloat16 if low_precision.applies_to(features) else features.dtype
    loss = functools.partial(_loss, smoothing=smoothing, factors=jnp.dtype(factors))
    return _on_each_device(loss, features, projection, labels, weights)


def _on_each_device(
    loss: Callable[..., jax.Array],
    features: jax.Array,
    projection: Tree,
    labels: jax.Array,
    weights: jax.Array,
) -> jax.Array:
    """Calls `loss`. On an explicit mesh, each device makes chunks of its own tokens.

    The table's gradient is thus summed over the devices once, and not for each chunk.
    """
    arguments = (features, projection, labels, weights)
    tokens = partitioning.sharding(partitioning.spec(features)[:-1], features)
    if tokens is None:
        return loss(*arguments)
    whole, token_axes = tokens.update(spec=PartitionSpec()), tuple(jax.tree.leaves([*tokens.spec]))
    return jax.shard_map(
        lambda *shards: jax.lax.psum(loss(*shards), token_axes),
        mesh=tokens.mesh,
        in_specs=(tokens.spec, whole.spec, tokens.spec, tokens.spec),
        out_specs=whole.spec,
        axis_names=set(tokens.mesh.explicit_axes),
    )(*jax.sharding.reshard(arguments, (tokens, whole, tokens, tokens)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def _loss(
    features: jax.Array,
    projection: Tree,
    labels: jax.Array,
    weights: jax.Array,
    smoothing: float,
    factors: jnp.dtype,
) -> jax.Array:
    return _loss_and_gradients(features, projection, labels, weights, smoothing, factors)[0]


@_loss.defjvp
def _derivative(
    smoothing: float, factors: jnp.dtype, point: tuple, change: tuple
) -> tuple[jax.Array, jax.Array]:
    (features, projection, labels, weights), (d_features, d_projection, _, d_weights) = (
        point,
        change,
    )
    loss, gradients = _loss_and_gradients(features, projection, labels, weights, smoothing, factors)
    terms = jax.tree.map(
        lambda gradient, d: jnp.sum(gradient * d, dtype=jnp.float32),
        gradients,
        (d_features, d_projection, d_weights),
    )
    return loss, sum(jax.tree.leaves(terms), jnp.zeros(()))


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.dot(a, b, preferred_element_type=jnp.float32)


def _loss_and_gradients(
    features: jax.Array,
    projection: Tree,
    labels: jax.Array,
    weights: jax.Array,
    smoothing: float,
    factors: jnp.dtype,  # The type that the factors of products have.
) -> tuple[jax.Array, Tree]:
    vocab, width = projection.table.shape
    most = _CPU_CHUNK if devices.on_cpu() else ACCELERATOR_CHUNK
    chunks = -(-labels.size // most)

    def chunked(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(chunks, -1, *x.shape[1:])

    table = projection.table.astype(factors)
    dot, flip, columns = _dot, transposed, table.T
    if factors != features.dtype:
        dot, flip, columns = (
            low_precision.dot,
            low_precision.transposed,
            low_precision.transposed(table),
        )
    mean = jax.tree.map(lambda x: x.mean(0, keepdims=True), projection)  # Gives the mean logit.

    def add_chunk(total: Tree, chunk: tuple[jax.Array, ...]) -> tuple[Tree, Tree]:
        x, label, weight = chunk
        logits = dot(x, columns)
        logits = logits if projection.bias is None else logits + projection.bias
        top = logits.max(-1, keepdims=True)
        unnormalised = jnp.exp(logits - top)
        if devices.on_cpu():  # It stores them faster than it computes them twice.
            unnormalised = jax.lax.optimization_barrier(unnormalised)
        z = unnormalised.sum(-1, keepdims=True)
        chosen = jnp.take_along_axis(logits, label[:, None], axis=-1)[:, 0]
        mean_logit = mean.logits(x)[:, 0]
        loss = (top + jnp.log(z))[:, 0] - (1 - smoothing) * chosen - smoothing * mean_logit

        q = (1 - smoothing) * jax.nn.one_hot(label, vocab) + smoothing / vocab
        d_logits = ((unnormalised * (1 / z) - q) * weight[:, None]).astype(factors)
        d_table = dot(flip(x.astype(factors)), d_logits)
        d_bias = None if total.bias is None else total.bias + d_logits.sum(0, jnp.float32)
        total = total._replace(table=total.table + d_table, bias=d_bias)
        d_x = dot(d_logits, table).astype(x.dtype)
        return total, (loss @ weight, d_x, loss)

    rows = (features.reshape(-1, width), labels.ravel(), weights.ravel())
    zeros = jax.tree.map(lambda x: jnp.zeros(x.T.shape, x.dtype), projection)
    zeros = jax.lax.pcast(zeros, partitioning.varying_axes((rows, projection)), to="varying")
    total, by_chunk = jax.lax.scan(add_chunk, zeros, tuple(map(chunked, rows)))
    losses, d_features, by_token = by_chunk
    d_projection = jax.tree.map(jnp.transpose, total)
    d_features = d_features.reshape(-1, width)[: labels.size].reshape(features.shape)
    d_weights = by_token.ravel()[: labels.size].reshape(labels.shape)
    return losses.sum(), (d_features, d_projection, d_weights)
