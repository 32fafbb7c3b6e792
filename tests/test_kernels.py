"""Each kernel gives the values and the gradients of its formula."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import lowering
from tests.helpers import END, ROOT, START, TINY, normal, random_params
from transformer import kernels, losses, masks
from transformer.config import Config, DecodeConfig
from transformer.data.rows import teacher_forcing
from transformer.inference.pool import Request, task_for
from transformer.kernels import cudnn_attention, hints, installation, low_precision, prepared
from transformer.layers import attention, basic, embeddings, linear
from transformer.layers.embeddings import Projection
from transformer.runtime import devices, processor
from transformer.search import beam, loop, ranking, rules
from transformer.training import optimizer
from transformer.training.steps.compiled_step import initial_state, make_train_step
from transformer.training.steps.schedules import Schedule

pytestmark = [
    pytest.mark.usefixtures("installed_kernels"),
    pytest.mark.skipif(
        not all(map(installation.is_valid, installation.KERNELS)),
        reason="a formula is edited, so its kernel is off",
    ),
]


def assert_kernel_equals_formula(function, *inputs, tolerance=1e-5):
    """In values, in gradients and in forward-mode derivatives, from two different programs."""

    @jax.jit
    def everything(*inputs):
        output, pull_back = jax.vjp(function, *inputs)
        forward = jax.jvp(function, inputs, jax.tree.map(jnp.cos, inputs))[1]
        return output, forward, pull_back(jax.tree.map(lambda y: normal(*y.shape), output))

    results, programs = [], set()
    for on in (True, False):
        with kernels.switch(on):
            results.append(jax.tree.leaves(everything(*inputs)))
            programs.add(everything.lower(*inputs).as_text())
    assert len(programs) == 2 or not devices.on_cpu()
    for fast, plain in zip(*results, strict=True):
        np.testing.assert_allclose(fast, plain, atol=tolerance, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("rows", "outputs"), [(1, 4), (5, 8), (70, 4), (70, 8)])
def test_the_product(rows, outputs):
    x, w = normal(1, rows, 6), normal(outputs, 6)
    np.testing.assert_allclose(linear.product(x, w), x @ w.T, atol=1e-5)
    assert_kernel_equals_formula(linear.product, x, w)
    assert_kernel_equals_formula(linear.affine, x, w, normal(outputs))


@pytest.mark.parametrize("outputs", [4, 16, 32])
def test_narrow_products_are_those_of_rounded_factors(outputs):
    def rounded(x):
        return np.asarray(x.astype(jnp.bfloat16), np.float32)

    x, w, dy = normal(70, 24), normal(outputs, 24), normal(70, outputs)
    y, pull_back = jax.vjp(low_precision.product, x, w)
    expected = (rounded(x) @ rounded(w).T, rounded(dy) @ rounded(w), rounded(dy).T @ rounded(x))
    for found, wanted in zip((y, *pull_back(dy)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.skipif(not devices.on_cpu(), reason="narrow products are for a CPU")
@pytest.mark.parametrize("tokens", [3, 136, 300])
def test_a_narrow_loss_and_muon_are_close_to_the_wide_ones(tokens):
    def everything(x, table):
        loss = lambda *a: losses.cross_entropy(a[0], Projection(a[1], None), labels, True, 0.1)  # noqa: E731
        return jax.value_and_grad(loss, (0, 1))(x, table), optimizer.orthogonalize(table / 36)

    labels, inputs = np.arange(tokens) % 40, (normal(tokens, 32) / 3, normal(40, 32))
    wide = jax.tree.leaves(jax.jit(everything)(*inputs))
    close = jax.tree.leaves(jax.jit(hints.given(low_precision=True)(everything))(*inputs))
    for a, b in zip(close, wide, strict=True):
        assert 0 < np.linalg.norm(a - b) < 0.05 * np.linalg.norm(b)


def test_the_masked_softmax():
    mask = normal(3, 1, 4, 6) > 0
    mask[0, 0, 1] = False
    assert_kernel_equals_formula(
        lambda scores: attention.masked_softmax(scores, mask), 30 * normal(3, 2, 4, 6)
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_also_by_the_weights_of_its_tokens(smoothing):
    labels = np.random.default_rng(0).integers(13, size=(7, 79))

    def loss(x, projection, weights):
        return losses.cross_entropy(x, projection, labels, weights, smoothing) / 50

    inputs = (normal(7, 79, 8), Projection(normal(13, 8), normal(13)), normal(7, 79).clip(0))
    assert_kernel_equals_formula(loss, *inputs, tolerance=1e-4)
    assert (jax.grad(loss, 2)(*inputs) > 0).all()


@pytest.mark.parametrize(("seen_by", "bias_rows"), [(1, 13), (2, 1)])
def test_attention_that_skips_padded_keys(seen_by, bias_rows):
    """Its heads are too narrow for the native kernel."""
    lengths = np.array([0, 1, 32, 33, 48, 49, 64, 65, 96, 97, 128, 129, 140])
    last = np.arange(140) - lengths[:, None, None] + 1
    mask = (last == 0) | (last < 0) & (normal(13, seen_by, 140) > 0)

    def attend(queries, memory, bias):
        with hints.given(decoding=True):
            return attention.dot_product_attention(queries, *memory, mask, bias=bias)

    assert_kernel_equals_formula(
        attend, normal(13, 2, 2, 4), normal(2, 13, 2, 140, 4), normal(bias_rows, 2, 1, 140)
    )


@pytest.mark.parametrize("scale", [True, False])
def test_fused_attention(scale, monkeypatch):
    """With cuDNN where there is one; elsewhere XLA stands in for it behind the same call."""
    q, (k, v), mask = normal(2, 2, 5, 8) / 2, normal(2, 2, 2, 7, 8), normal(2, 5, 7) > 0
    mask[0, 1] = False
    has_cudnn, calls, real = (
        cudnn_attention.serves(q.astype("bfloat16"), k),
        [],
        cudnn_attention.attention,
    )
    kernel, dtype, tolerance = ("cudnn", "bfloat16", 0.1) if has_cudnn else ("xla", "float32", 1e-5)
    monkeypatch.setattr(cudnn_attention, "serves", lambda *_: True)
    monkeypatch.setattr(
        cudnn_attention, "attention", lambda *x: calls.append(x) or real(*x, kernel)
    )

    def outcome(on, **options):
        def both(*arrays):
            output, pull_back = jax.vjp(
                lambda *x: attention.dot_product_attention(*x, mask, scale=scale, **options)[0],
                *(x.astype(dtype) for x in arrays),
            )
            return output, *pull_back(normal(*q.shape).astype(dtype))

        with kernels.switch(on), hints.given(fused_attention=True):
            return [np.asarray(x, np.float32) for x in jax.jit(both)(q, k, v)]

    for fast, plain in zip(outcome(True), outcome(False), strict=True):
        np.testing.assert_allclose(fast, plain, atol=tolerance, equal_nan=False)
    outcome(True, drop=lambda weights: weights / 2)  # It cannot drop weights that it never holds.
    assert len(calls) == 1


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross", "changed"])
def test_fused_attention_needs_no_bias_for_packed_rows(kind, monkeypatch):
    targets = np.array([[1, 1, 1, 2, 3, 3, 4, 0], [1, 2, 3, 4, 5, 6, 7, 8], [0] * 8])
    sources = np.array([[1, 2, 2, 3, 4, 4, 0, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8, 8, 8], [0] * 10])
    q, (k, v) = 2 * normal(3, 2, 8, 8), normal(2, 3, 2, 10 if kind == "cross" else 8, 8)
    has_cudnn, calls, real = (
        cudnn_attention.serves(q.astype("bfloat16"), k),
        [],
        cudnn_attention.attention,
    )
    kernel, dtype, tolerance = ("cudnn", "bfloat16", 0.2) if has_cudnn else ("xla", "float32", 1e-5)
    monkeypatch.setattr(cudnn_attention, "serves", lambda *_: True)
    monkeypatch.setattr(cudnn_attention, "attention", lambda *x: real(*x, kernel))
    theirs = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *x, **o: calls.append(o) or theirs(*x, **o)
    )

    def attend(*arrays):
        mask = masks.segment_mask(targets, sources if kind == "cross" else targets)
        mask = masks.decoder_mask(targets) if kind == "decoder" else mask
        mask = mask & (np.arange(8) != 1) if kind == "changed" else mask
        return attention.dot_product_attention(*(x.astype(dtype) for x in arrays), mask)[0]

    def outcome(on):
        with kernels.switch(on), hints.given(fused_attention=True):
            output, pull_back = jax.vjp(jax.jit(attend), q, k, v)
            found = output, *pull_back(normal(*q.shape).astype(dtype))
            return [np.asarray(x, np.float32) for x in found]

    for fast, plain in zip(outcome(True), outcome(False), strict=True):
        np.testing.assert_allclose(fast, plain, atol=tolerance, equal_nan=False)
    assert ("mask" in calls[-1]) == (kind == "changed")


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_prepared_products_are_those_of_rounded_factors(dtype, rows):
    x, weight, b = normal(rows, 32).clip(0), normal(24, 32), normal(24)
    x[1:2], weight[0] = 0, 0

    def on_grid(x, low, high):
        unit = np.maximum(high - low, 1e-30) / 254
        return np.round((x - (low + high) / 2) / unit) * unit + (low + high) / 2

    if dtype == "int8":
        top = abs(weight).max(1, keepdims=True)
        factors = on_grid(x, 0, x.max(1, keepdims=True)), on_grid(weight, -top, top)
    else:
        factors = [np.asarray(jnp.asarray(one, dtype), np.float32) for one in (x, weight)]

    @jax.jit
    def both(x, matrix):
        with prepared.using(matrix) as w:
            return linear.affine(x, w, b), linear.affine(x, 2 * w, b), embeddings.rows(w, ids)

    ids = np.array([[3, 0], [7, 3]])
    found, changed, looked_up = both(x, prepared.Matrix.of(weight, dtype))
    np.testing.assert_allclose(looked_up, factors[1][ids], atol=2e-6)
    np.testing.assert_allclose(found, factors[0] @ factors[1].T + b, atol=2e-5)
    np.testing.assert_allclose(changed, x @ (2 * factors[1]).T + b, atol=2e-5)


@pytest.mark.skipif(not devices.on_cpu(), reason="is about a CPU")
@pytest.mark.parametrize(("feature", "factor"), [("avx2", "i8"), ("avx512_vnni", "ui8")])
@pytest.mark.parametrize("shape", [(1, 2, 1), (5, 33, 7), (70, 2048, 65)])
def test_int8_products_are_exact_with_either_kind_of_byte(monkeypatch, feature, factor, shape):
    monkeypatch.setattr(processor, "features", lambda: frozenset({feature}))
    random = np.random.default_rng(0)
    x, w = (random.integers(-127, 128, (n, shape[1])).astype(np.float32) for n in shape[::2])
    x[0], w[0] = 127, 127  # The largest sums, which must not saturate.
    x[:, 0], x[:, 1], w[:, 0] = -127, 127, 127  # Thus every unit is 1.
    matrix, times = (
        prepared.Matrix.of(w, "int8"),
        jax.jit(lambda matrix, x: matrix.affine(x, None, None)),
    )
    assert re.search(rf"dot_general.*x{factor}>, tensor<\w+xi8>", times.lower(matrix, x).as_text())
    np.testing.assert_allclose(times(matrix, x), x.astype(np.int64) @ w.T, rtol=3e-7)


@pytest.mark.parametrize(
    "options", [{}, {"banned_tokens": (2, 3), "min_length": 3}, {"renormalize": True}]
)
def test_the_choice_of_continuations(options):
    task, logits = task_for([Request(None, [START], 5, 1)] * 2), jnp.array(normal(2, 3, 3001))
    progress = loop.empty_progress(task, jnp.zeros(3))
    ruled = rules.Rules(task, progress, DecodeConfig(**options), END)

    def choices(on):
        with kernels.switch(on):
            return *beam.best_continuations(normal(2, 3), logits, ruled, 6), *ranking.top_k(
                logits, 4
            )

    for fast, plain in zip(choices(True), choices(False), strict=True):
        np.testing.assert_allclose(fast, plain, atol=1e-5)


@pytest.mark.parametrize("on", [True, False])
def test_dropout_has_its_rate_and_no_pattern(on):
    keys, ones = jax.random.split(jax.random.key(0)), np.ones((512, 512), np.float32)
    with kernels.switch(on):
        first, second = (np.asarray(basic.dropout(ones, 0.3, key)) for key in keys)
    assert set(np.unique(first)) == {0, np.float32(1 / 0.7)}
    assert first.mean() == pytest.approx(1, abs=0.005)
    shifts = [np.roll(first, n, axis) for n in (1, 2, 3, 128) for axis in (0, 1)]
    for other in (second, *shifts):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    for axis in (0, 1):  # As much spread among rows and columns as chance gives.
        assert (first == 0).mean(axis).std() == pytest.approx((0.21 / 512) ** 0.5, rel=0.15)


def test_a_whole_update_is_the_same_without_them():
    model = TINY.replace(encoder_layers=1, decoder_layers=1, dropout=0.0, positions="rotary")
    changes = {"optimizer.name": "muon", "optimizer.epsilon": 1e-3, "train.accumulation": 2}
    config = Config(model=model).replace(changes)
    batch = teacher_forcing([[([2, 3, 4, 1], [5, 6, 1])], [([7, 1], [8, 1])]], (4, 3), START)

    def update(on):
        with kernels.switch(on):
            state = devices.replicate(initial_state(config, random_params(model)))
            state, metrics = make_train_step(config)(state, batch, Schedule(1, 0.1))
            return jax.tree.leaves((state.params, metrics))

    for fast, plain in zip(update(True), update(False), strict=True):
        np.testing.assert_allclose(fast, plain, atol=1e-4)


def test_the_switch_reaches_the_threads_that_decode(translator, monkeypatch):
    lines = ["The dog sleeps.", "Today two old cats see a book."]
    expected, traced = translator.translate(lines), []
    with kernels.switch(False):
        monkeypatch.setattr(jax.lax, "optimization_barrier", None)
        monkeypatch.setattr(jax.lax, "top_k", lambda *x, f=jax.lax.top_k: traced.append(x) or f(*x))
        assert translator.translate(lines) == expected and traced


def test_the_environment_sets_the_switch():
    code = "from transformer import kernels; assert not kernels.enabled()"
    environment = os.environ | {"TRANSFORMER_KERNELS": "off"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True)


def test_without_them_the_search_holds_no_fast_path():
    config = Config(model=TINY.replace(encoder_layers=1, decoder_layers=1, positions="rotary"))
    found = {}
    for on in (True, False):
        with kernels.switch(on):
            text = lowering.of_search(config.replace({"model.max_length": 50 + on}))
        found[on] = [name in text for name in ("optimization_barrier", "stablehlo.while")]
    assert found == {True: [True, True], False: [False, True]}
