"""Top-k selection over a vocabulary, which sorts only the blocks with the largest maxima."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from transformer.hparams import SearchHParams
from transformer.kernels import hints
from transformer.kernels.native import library
from transformer.runtime import devices
from transformer.search.rules import Rules

_MOST_NATIVE = 128


def best_continuations(
    plain: object, scores: jax.Array, logits: jax.Array, rules: Any, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Chooses tokens by their logits and normalises only those, which saves two passes."""
    if type(rules) is not Rules or not _only_bans(rules.config):
        return top_sums(scores, rules(jax.nn.log_softmax(logits)), count)
    if not _is_native(logits, count):
        return top_sums(scores - jax.nn.logsumexp(logits, axis=-1), rules(logits), count)
    batch, beams, vocab = logits.shape
    scores = jnp.broadcast_to(scores, (batch, beams)).astype(jnp.float32)  # As top_k.c reads them.
    if (needed := hints.now().needed) is not None:
        scores = jnp.where(needed, scores, -jnp.inf)
    results = [((batch, count), jnp.float32), ((batch, count), jnp.int32)]
    best, index = library.call("best_continuations", results, scores, logits, rules(logits))
    return best, index // vocab, index % vocab


def _is_native(logits: jax.Array, count: int) -> bool:
    """Returns whether to use native/top_k.c, whose insertion sort suits only short lists."""
    fits = logits.dtype == jnp.float32 and count <= min(_MOST_NATIVE, logits.shape[-1])
    return fits and hints.now().decoding and library.available()


def _only_bans(config: SearchHParams) -> bool:
    """Returns whether the rules leave every score as it is, or else make it -inf."""
    forces = (config.forced_first_token, config.forced_last_token) != (None, None)
    moves = config.repetition_penalty != 1 or config.renormalize or config.other_end_tokens
    return not (forces or moves or config.rule)


def fast_top_k(plain: Callable[..., Any], x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Returns the k largest values of the last axis, best first, and their indices."""
    if k > 1 or not _is_native(x, k):
        return top_k(x, k)
    indices = _reduce_rows("argmax", x, jnp.int32)[..., None]
    return jnp.take_along_axis(x, indices, axis=-1), indices


def logsumexp(plain: Callable[..., jax.Array], logits: jax.Array) -> jax.Array:
    """Reads each row from memory once, where XLA goes through the whole batch twice."""
    return (
        _reduce_rows("logsumexp", logits, jnp.float32) if _is_native(logits, 1) else plain(logits)
    )


def _reduce_rows(function: str, x: jax.Array, dtype: Any) -> jax.Array:
    """Calls a function of native/top_k.c that gives one number for each needed row, and else 0."""
    needed = hints.needed_tokens(x.shape[:-1])
    if needed is None:
        needed = jnp.ones(x.shape[:-1], bool)
    rows = x.reshape(-1, x.shape[-1])
    (result,) = library.call(function, [((len(rows),), dtype)], rows, needed.ravel())
    return result.reshape(x.shape[:-1])


def top_sums(offsets: jax.Array, x: jax.Array, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the k largest of offsets[b, i] + x[b, i, j] for each b, with their i and j.

    They all lie in the k blocks of x with the largest maxima, and a maximum is cheap to find.
    """
    batch, rows, size = x.shape
    # A width that divides the size needs no padding, which would be a copy.
    width = min(size, next((w for w in range(32, 65) if size % w == 0), 32))
    padded = jnp.pad(x, [(0, 0), (0, 0), (0, -size % width)], constant_values=-jnp.inf)
    blocks, in_row = padded.reshape(batch, -1, width), padded.shape[-1] // width
    offsets = offsets.repeat(in_row, axis=1)

    best = jnp.sort(_top_k(blocks.max(-1) + offsets, k)[1])  # In order, so ties break as usual.
    candidates = jax.vmap(lambda x, offset, i: (x[i] + offset[i, None]).ravel())
    values, places = _top_k(candidates(blocks, offsets, best), min(k, rows * size))
    i, block = jnp.divmod(jnp.take_along_axis(best, places // width, axis=1), in_row)
    return values, i, jnp.minimum(block * width + places % width, size - 1)


def top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Returns the k largest values of the last axis, best first, and their indices."""
    if x.shape[-1] < 256 * k:
        return _top_k(x, k)
    rows = x.reshape(-1, 1, x.shape[-1])
    values, _, indices = top_sums(jnp.zeros((len(rows), 1), x.dtype), rows, k)
    return values.reshape(*x.shape[:-1], k), indices.reshape(*x.shape[:-1], k)


def _top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    values, indices = lax.top_k(x, min(k, x.shape[-1]))
    if not devices.on_cpu():
        return values, indices
    # Without barriers, slicing the result makes XLA's CPU backend sort the whole axis.
    # One barrier around both crashes its compiler on several devices (jax 0.10.2).
    return lax.optimization_barrier(values), lax.optimization_barrier(indices)
