"""Each faster way gives the result of the plain one."""

import jax
import numpy as np
import pytest

from transformer.kernels import fused, ragged
from transformer.layers import basic, linear
from transformer.layers.attention import dot_product_attention


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("rows", "outputs"), [(1, 4), (5, 8), (70, 4), (70, 8)])
def test_the_product_and_its_gradients_are_numpys(rows, outputs):
    x, w, dy = normal(rows, 6), normal(outputs, 6), normal(rows, outputs)
    y, pull_back = jax.vjp(linear._differentiable_product, x, w)
    for actual, expected in zip((y, *pull_back(dy)), (x @ w.T, dy @ w, dy.T @ x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("seen_by", [1, 2])
def test_skipping_padded_keys_changes_nothing(seen_by):
    lengths = np.array([0, 1, 32, 33, 48, 49, 64, 65, 96, 97, 128, 129, 140])
    queries, memory, bias = normal(13, 2, 2, 4), normal(2, 13, 2, 140, 4), normal(13, 2, 2, 140)
    last = np.arange(140) - lengths[:, None, None] + 1
    mask = (last == 0) | (last < 0) & (normal(13, seen_by, 140) > 0)

    def attend(queries, memory, mask, bias):
        return dot_product_attention(queries, *memory, mask, bias=bias)

    actual = jax.jit(ragged.row_by_row, static_argnums=0)(
        attend, queries, tuple(memory), mask, bias
    )
    np.testing.assert_allclose(actual, attend(queries, memory, mask, bias)[0], atol=1e-5)


@pytest.mark.parametrize("scale", [True, False])
def test_fused_attention_has_the_same_values_and_gradients(scale):
    """With cuDNN where there is one; elsewhere XLA stands in for it behind the same call."""
    q, (k, v), mask = normal(2, 2, 5, 8) / 2, normal(2, 2, 2, 7, 8), normal(2, 5, 7) > 0
    mask[0, 1] = False
    has_cudnn = fused.serves(q.astype("bfloat16"), k)
    kernel, dtype, tolerance = ("cudnn", "bfloat16", 0.1) if has_cudnn else ("xla", "float32", 1e-5)

    def outcome(function):
        def both(*arrays):
            output, pull_back = jax.vjp(function, *(x.astype(dtype) for x in arrays))
            return output, *pull_back(normal(*q.shape).astype(dtype))

        return [np.asarray(x, np.float32) for x in jax.jit(both)(q, k, v)]

    expected = outcome(lambda *x: dot_product_attention(*x, mask, scale=scale)[0])
    for a, b in zip(
        outcome(lambda *x: fused.attention(*x, mask, scale, kernel)), expected, strict=True
    ):
        np.testing.assert_allclose(a, b, atol=tolerance, equal_nan=False)


def test_dropout_has_its_rate_and_no_pattern():
    keys, ones = jax.random.split(jax.random.key(0)), np.ones((512, 512), np.float32)
    first, second = (np.asarray(basic.dropout(ones, 0.3, key)) for key in keys)
    assert set(np.unique(first)) == {0, np.float32(1 / 0.7)}
    assert first.mean() == pytest.approx(1, abs=0.005)
    shifts = [np.roll(first, n, axis) for n in (1, 2, 3, 128) for axis in (0, 1)]
    for other in (second, *shifts):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    for axis in (0, 1):  # As much spread among rows and columns as chance gives.
        assert (first == 0).mean(axis).std() == pytest.approx((0.21 / 512) ** 0.5, rel=0.15)
