"""Products with weights that were laid out for decoding, once, and perhaps in a narrow type.

The formulas go on passing their plain weights. Within `using`, the twin of a product multiplies by
the prepared matrix instead.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from transformer.kernels import hints, narrow
from transformer.runtime import devices

# A CPU copies the right factor of a product into blocks first. For so few rows that takes longer
# than the arithmetic, so then the weight goes on the left, in the layout that it is stored in.
FEW_ROWS = 64
_LARGEST = 127
_BLOCK = 16  # Rows that are normalised together.
_FEWEST_ROWS = {"int8": 4, "bfloat16": narrow.THINNEST}  # XLA has no fast kernel for fewer.


class Matrix(NamedTuple):
    """One or more weights that multiply the same input, side by side."""

    columns: jax.Array  # [inputs, outputs]
    scales: jax.Array | None = None  # [outputs]: what a unit of each column is worth, in int8.
    sums: jax.Array | None = None  # [outputs]: the sum of each column, in int8.

    @classmethod
    def of(cls, weights: Sequence[jax.Array], dtype: str) -> "Matrix":
        """From weights of the shape [outputs, inputs]."""
        rows = jnp.concatenate(weights)
        if dtype != "int8":
            return cls(rows.astype(dtype).T)
        scales = jnp.maximum(jnp.abs(rows).max(axis=1), 1e-30) / _LARGEST
        units = jnp.round(rows / scales[:, None])
        return cls(units.astype(jnp.int8).T, scales, units.sum(axis=1))

    def times(self, x: jax.Array) -> jax.Array:
        """[rows, inputs] -> float32 [rows, outputs]."""
        dtype, rows = self.columns.dtype, len(x)
        if dtype == x.dtype:
            return jnp.dot(x, self.columns, preferred_element_type=jnp.float32)
        x = jnp.pad(x, [(0, max(_FEWEST_ROWS[dtype.name] - rows, 0)), (0, 0)])
        if self.scales is None or self.sums is None:
            return narrow.dot(x, self.columns)[:rows]
        x = _settled(x)
        # Each row's own range is used, which after a ReLU is twice as fine as a symmetric one.
        low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        middle, unit = (high + low) / 2, jnp.maximum(high - low, 1e-30) / (2 * _LARGEST)
        whole = _whole_product(jnp.round((x - middle) * (1 / unit)), self.columns, self.sums)
        y = _settled(whole * unit) + _settled(middle * self.sums)
        return _settled(y * self.scales)[:rows]


def _settled(x: jax.Array) -> jax.Array:
    """Rounds the last bit away, so that a product cannot be fused with the sum that follows it.

    XLA fuses them for some numbers of rows only. Rounding to int8 can make a whole unit of the bit
    that this changes, and a line's output would then depend on its batch.
    """
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=22)


def _whole_product(units: jax.Array, columns: jax.Array, sums: jax.Array) -> jax.Array:
    """The exact product of whole numbers that fit in int8.

    VNNI multiplies unsigned bytes by signed ones, and on jax 0.10 XLA uses it for no other pair.
    Naming an algorithm keeps JAX from widening two unlike factors to int32 first.
    """
    if not devices.cpu_multiplies_unsigned_bytes():
        return jnp.dot(units.astype(jnp.int8), columns, preferred_element_type=jnp.int32)
    raised, as_given = (units + 128).astype(jnp.uint8), jax.lax.DotAlgorithmPreset.DEFAULT
    whole = jax.lax.dot(raised, columns, precision=as_given, preferred_element_type=jnp.int32)
    return whole - 128 * sums.astype(jnp.int32)


def using(groups: Sequence[Sequence[jax.Array]], matrices: Sequence[Matrix]) -> Any:
    """Within this context, each matrix stands in for the group of weights that it was made of."""
    found = {}
    for weights, matrix in zip(groups, matrices, strict=True):
        for w, end in zip(weights, itertools.accumulate(map(len, weights)), strict=True):
            found[id(w)] = matrix, slice(end - len(w), end)
    return hints.given(prepared=found)


def product(x: jax.Array, w: jax.Array) -> jax.Array | None:
    """x W^T in float32, or None if W is not prepared, or is faster as it is for so few rows.

    Each weight of a group asks for the whole group's product, which the compiler computes once.
    """
    if id(w) not in (found := hints.now().prepared):
        return None
    (matrix, own), rows = found[id(w)], x.reshape(-1, x.shape[-1])
    if not rows.size or (matrix.columns.dtype == jnp.float32 and len(rows) <= FEW_ROWS):
        return None
    return matrix.times(rows)[:, own].reshape(*x.shape[:-1], len(w))


def in_int8() -> bool:
    return any(one.scales is not None for one, _ in hints.now().prepared.values())


def normalise(plain: Callable[..., jax.Array], x: jax.Array, *rest: Any) -> jax.Array:
    """Before products in int8, it takes the rows in blocks of one shape.

    XLA sums in another order for another number of rows, which matters as in `_settled`.
    """
    if not x.size or not in_int8():
        return plain(x, *rest)
    rows = _settled(x).reshape(-1, x.shape[-1])
    count = max(-(-len(rows) // _BLOCK), 2)  # A loop of one turn would be compiled as no loop.
    blocks = jnp.pad(rows, [(0, count * _BLOCK - len(rows)), (0, 0)]).reshape(count, _BLOCK, -1)
    with hints.given(prepared={}):  # A norm within this one is in the loop already.
        y = jax.lax.map(lambda block: _settled(plain(block, *rest)), blocks)
    return y.reshape(-1, x.shape[-1])[: len(rows)].reshape(x.shape)
