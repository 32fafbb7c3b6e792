"""Weights that are prepared once for decoding: rounded to a low precision, laid out anew, or both.

The formulas go on passing plain weights. Within `using`, those are computed from the prepared ones,
and the compiler drops that work wherever a kernel uses the prepared weight instead.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from transformer.interface import Tree
from transformer.kernels import hints, low_precision
from transformer.kernels.native.products import LARGEST_LEVEL, Panels
from transformer.runtime import devices

_FEWEST_ROWS = {"int8": 4, "bfloat16": low_precision.THINNEST}  # XLA has no fast kernel for fewer.


class Matrix(NamedTuple):
    """A weight in bfloat16 or int8, for XLA's products. `Panels` is for the native ones."""

    columns: jax.Array  # [inputs, outputs]
    scales: jax.Array | None = None  # [outputs]: what a level of each column is worth, in int8.
    sums: jax.Array | None = None  # [outputs]: the sum of each column's levels, in int8.

    @classmethod
    def of(cls, weight: jax.Array, dtype: str) -> "Matrix":
        """Rounds a weight of the shape [outputs, inputs]."""
        if dtype != "int8":
            return cls(weight.astype(dtype).T)
        scales = jnp.maximum(jnp.abs(weight).max(axis=1), 1e-30) / LARGEST_LEVEL
        levels = jnp.round(weight / scales[:, None])
        return cls(levels.astype(jnp.int8).T, scales, levels.sum(axis=1))

    def rows(self, ids: Any = slice(None)) -> jax.Array:
        """Returns the weight's rows in float32, as they were rounded. By default it returns all."""
        rows = jnp.moveaxis(self.columns[:, ids], 0, -1).astype(jnp.float32)
        return rows if self.scales is None else rows * self.scales[ids][..., None]

    def affine(self, x: jax.Array, bias: jax.Array | None, needed: jax.Array | None) -> jax.Array:
        """Returns x W^T + b in float32, for x [rows, inputs]. It computes unneeded rows too."""
        return self._times(x) if bias is None else self._times(x) + bias

    def _times(self, x: jax.Array) -> jax.Array:
        dtype, rows = self.columns.dtype, len(x)
        if dtype == x.dtype:
            return jnp.dot(x, self.columns, preferred_element_type=jnp.float32)
        x = jnp.pad(x, [(0, max(_FEWEST_ROWS[dtype.name] - rows, 0)), (0, 0)])
        if self.scales is None or self.sums is None:
            if devices.on_cpu():
                return low_precision.dot(x, self.columns)[:rows]
            return jnp.dot(x.astype(dtype), self.columns, preferred_element_type=jnp.float32)[:rows]
        x = x.astype(jnp.float32)
        # Each row's own range is used, which after a ReLU is twice as fine as a symmetric one.
        low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        middle, step = (high + low) / 2, jnp.maximum(high - low, 1e-30) / (2 * LARGEST_LEVEL)
        whole = _whole_product(jnp.round((x - middle) * (1 / step)), self.columns, self.sums)
        return ((whole * step + middle * self.sums) * self.scales)[:rows]


def _whole_product(levels: jax.Array, columns: jax.Array, sums: jax.Array) -> jax.Array:
    """Returns the exact product of whole numbers that fit in int8.

    VNNI multiplies unsigned bytes by signed ones, and on jax 0.10 XLA uses it for no other pair.
    Naming an algorithm keeps JAX from widening two unlike factors to int32 first.
    """
    if not devices.cpu_multiplies_unsigned_bytes():
        return jnp.dot(levels.astype(jnp.int8), columns, preferred_element_type=jnp.int32)
    raised, as_given = (levels + 128).astype(jnp.uint8), jax.lax.DotAlgorithmPreset.DEFAULT
    whole = jax.lax.dot(raised, columns, precision=as_given, preferred_element_type=jnp.int32)
    return whole - 128 * sums.astype(jnp.int32)


def is_prepared(weight: object) -> bool:
    return isinstance(weight, Matrix | Panels)


@contextlib.contextmanager
def using(weights: Tree) -> Iterator[Tree]:
    """Opens a context to trace in, and yields `weights` with a plain array for each matrix."""
    matrices = {}

    def plain(weight: Any) -> Any:
        if not is_prepared(weight):
            return weight
        array = weight.rows()
        matrices[id(array)] = weight
        return array

    weights = jax.tree.map(plain, weights, is_leaf=is_prepared)
    with hints.given(prepared=matrices):
        yield weights


def affine(x: jax.Array, w: jax.Array, b: jax.Array | None) -> jax.Array | None:
    """Returns x W^T + b in float32, or None if W is not prepared or the shapes are unusual."""
    matrix, needed = hints.now().prepared.get(id(w)), hints.needed_tokens(x.shape[:-1])
    if matrix is None or not x.size:
        return None
    # The C code checks no shape. The formula broadcasts a bias, and rejects a wrong width.
    if x.shape[-1] != w.shape[1] or (b is not None and jnp.shape(b) != w.shape[:1]):
        return None
    needed = None if needed is None else needed.ravel()
    return matrix.affine(x.reshape(-1, x.shape[-1]), b, needed).reshape(*x.shape[:-1], len(w))


def in_native_int8() -> bool:
    """Returns whether the weights of the model that is being traced are `Panels` in int8."""
    matrices = hints.now().prepared.values()
    return any(isinstance(matrix, Panels) and matrix.scales is not None for matrix in matrices)
