"""The kernels in C, against NumPy in float64 and against the core's formulas."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import END, ROOT, START, normal
from transformer import kernels
from transformer.config import DecodeConfig
from transformer.inference.pool import Request, task_for
from transformer.kernels import hints, installation, prepared
from transformer.kernels.native import library
from transformer.kernels.native.products import Arena, Panels
from transformer.layers import attention, basic, embeddings, linear
from transformer.runtime import process, processor
from transformer.search import beam, loop, ranking, rules

pytestmark = [
    pytest.mark.usefixtures("installed_kernels"),
    pytest.mark.skipif(
        sys.platform != "linux"
        or jax.default_backend() != "cpu"
        or not shutil.which("cc")
        or not all(map(installation.is_valid, installation.KERNELS)),
        reason="needs a CPU, Linux, a C compiler and unedited formulas",
    ),
]
needs_avx2 = pytest.mark.skipif("avx2" not in processor.features(), reason="needs AVX2")


def natively(name, function, *inputs):
    """Returns the result of `function` in decoding, which must call the C function `name`."""
    compiled = jax.jit(hints.given(decoding=True)(function))
    assert f"transformer_{name}" in compiled.lower(*inputs).as_text()
    return compiled(*inputs)


def on_grid(x, low, high):
    """Rounds to the nearest of 255 evenly spaced values."""
    step, middle = np.maximum(high - low, np.float32(1e-30)) / 254, (low + high) / 2
    return np.round((x - middle) * (1 / step)).astype(float) * step + middle


@needs_avx2
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("shape", [(1, 4, 1), (23, 36, 70), (300, 2048, 130)])
def test_the_product_for_any_number_of_needed_rows(dtype, shape):
    rows, inputs, outputs = shape
    x, bias = normal(rows, inputs) + 1, normal(outputs)
    weight = np.random.default_rng(0).integers(-127, 128, (outputs, inputs)).astype(np.float32)
    weight[0], weight[:, 0] = 127, -127  # Thus int8 holds it exactly, and some sums are large.
    weight /= 1024
    x[1:2] = 0
    factor = x
    if dtype == "int8":
        factor = on_grid(x, x.min(1, keepdims=True), x.max(1, keepdims=True))
    expected = factor @ weight.T.astype(float) + bias

    panels, affine = Panels.of(weight, dtype, Arena()), jax.jit(Panels.affine)
    all_rows = np.asarray(affine(panels, x, bias, np.ones(rows, bool)))
    np.testing.assert_allclose(all_rows, expected, atol=3e-5, rtol=3e-5)
    for count in range(min(rows, 14)):  # Each height of a tile gives the same bits.
        needed = np.random.default_rng(count).permutation(rows) < count
        np.testing.assert_array_equal(affine(panels, x, bias, needed), all_rows * needed[:, None])


@needs_avx2
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_formulas_use_the_panels_unless_the_weight_is_changed(dtype):
    x, weight, ids = normal(2, 3, 8), normal(21, 8), np.array([[20, 0], [-1, 17]])

    def everything(x, panels):
        with prepared.using(panels) as w:
            return linear.affine(x, w, None), linear.affine(x, 2 * w, None), embeddings.rows(w, ids)

    product, doubled, rows = natively("product", everything, x, Panels.of(weight, dtype, Arena()))
    if dtype == "int8":
        largest = abs(weight).max(1, keepdims=True)
        weight = on_grid(weight, -largest, largest)
    np.testing.assert_allclose(rows, weight[ids], atol=1e-6)
    np.testing.assert_allclose(doubled, x @ (2 * weight).T, atol=1e-5)
    np.testing.assert_allclose(product, x @ weight.T, atol=0.1 if dtype == "int8" else 1e-5)


@needs_avx2
def test_a_prepared_weight_meets_other_shapes_as_a_plain_one_does():
    x, weight = normal(3, 8), normal(21, 8)
    panels = Panels.of(weight, "float32", Arena())

    @jax.jit
    def affine(x, panels, bias):
        with prepared.using(panels) as w:
            return linear.affine(x, w, bias)

    np.testing.assert_allclose(affine(x, panels, normal(1)), x @ weight.T + normal(1), atol=1e-5)
    with pytest.raises((TypeError, ValueError)):
        affine(normal(3, 12), panels, None)


@needs_avx2
def test_int8_does_not_hide_a_nan():
    x = normal(20, 20)
    np.fill_diagonal(x, np.nan)
    panels = Panels.of(normal(3, 20), "int8", Arena())
    assert np.isnan(jax.jit(Panels.affine)(panels, x, None, None)).all()


@needs_avx2
def test_threads_that_share_a_product_change_no_bit(monkeypatch):
    panels, x = Panels.of(normal(1000, 512), "float32", Arena()), normal(9, 512)
    multiply = jax.jit(lambda panels, x: panels.affine(x, None, None))
    results = []
    for cores in (1, 7, process.cores()):
        monkeypatch.setattr(process, "cores", lambda cores=cores: cores)
        with library.sharing_cores(), ThreadPoolExecutor(3) as threads:
            results += threads.map(lambda _: np.asarray(multiply(panels, x)), range(20))
    np.testing.assert_allclose(results[0], x @ normal(1000, 512).T, atol=2e-4)
    assert all((result == results[0]).all() for result in results)


@pytest.mark.parametrize(("depth", "seen_by"), [(8, 1), (32, 3), (48, 3), (64, 1), (256, 3)])
def test_attention(depth, seen_by):
    q, (k, v), bias = normal(4, 2, 3, depth), normal(2, 4, 2, 27, depth), normal(1, 2, 3, 27)
    mask = normal(4, seen_by, 27) > 0.5
    mask[0], mask[1, :, :16], mask[2] = False, False, True
    for options in ({}, {"bias": 90 * bias, "scale": False}):
        attend = partial(attention.dot_product_attention, **options)
        fast = natively("attention", attend, q, k, v, mask)[0]
        np.testing.assert_allclose(fast, attend(q, k, v, mask)[0], atol=5e-5, equal_nan=False)


@pytest.mark.parametrize("width", [3, 128, 133])
def test_the_norms(width):
    x, (scale, bias) = 5 + normal(2, 3, width), normal(2, width)

    def both(x):
        return basic.layer_norm(x, scale, bias, 0.01), basic.rms_norm(x, scale, 0.01)

    layer, rms = natively("norm", both, x)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.01)
    np.testing.assert_allclose(layer, standard * scale + bias, atol=1e-5)
    np.testing.assert_allclose(
        rms, x / np.sqrt((x**2).mean(-1)[..., None] + 0.01) * scale, atol=1e-5
    )


def test_the_norms_take_keywords_and_plain_numbers():
    def both(x):
        return basic.rms_norm(x, 2.0, epsilon=0.01), basic.layer_norm(x, 2.0, bias=1.0, epsilon=0.0)

    x = normal(2, 5)
    rms, layer = jax.jit(hints.given(decoding=True)(both))(x)
    np.testing.assert_allclose(rms, 2 * x / np.sqrt((x**2).mean(1)[:, None] + 0.01), atol=1e-5)
    np.testing.assert_allclose(layer.mean(1), 1, atol=1e-5)
    np.testing.assert_allclose(layer.std(1), 2, atol=1e-5)


def test_the_beams_of_a_row_may_share_one_score():
    logits, scores = normal(3, 4, 7), normal(3, 1)
    task = task_for([Request(None, [START], 5, 1)] * 3)
    ruled = rules.Rules(task, loop.empty_progress(task, jnp.zeros(4)), DecodeConfig(), END)
    choose = partial(beam.best_continuations, rules=ruled, count=6)
    best, _, _ = natively("best_continuations", choose, scores, logits)
    log_probs = (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).reshape(3, -1)
    np.testing.assert_allclose(best, scores - np.sort(-log_probs)[:, :6], atol=1e-5)


@pytest.mark.parametrize("vocab", [7, 3001])
@pytest.mark.parametrize("options", [{}, {"banned_tokens": (2, 3), "min_length": 3}])
def test_the_best_continuations(options, vocab):
    logits, scores = 5 * normal(3, 4, vocab), -abs(normal(3, 4))
    logits[0, 0, 4:6], logits[1, 0, 5] = 30, -np.inf  # A tie, and a token outside a shortlist.
    scores[1, 1:3], scores[2, 1] = -np.inf, -40
    task = task_for([Request(None, [START], 5, 1)] * 3)
    ruled = rules.Rules(task, loop.empty_progress(task, jnp.zeros(4)), DecodeConfig(**options), END)

    def choose(scores, logits):
        return beam.best_continuations(scores, logits, ruled, 6)

    fast = natively("best_continuations", choose, scores, logits)
    with kernels.switch(False):
        for native, plain in zip(fast, jax.jit(choose)(scores, logits), strict=True):
            np.testing.assert_allclose(native, plain, atol=1e-5)


@pytest.mark.parametrize("vocab", [7, 3001])
def test_the_greedy_choice_and_its_normaliser(vocab):
    logits = 5 * normal(2, 3, vocab)
    logits[0, 0, 4:6], logits[0, 1, -1], logits[1, 0, :6] = 30, 30, -np.inf
    values, indices = natively("argmax", lambda x: ranking.top_k(x, 1), logits)
    np.testing.assert_array_equal(indices[..., 0], logits.argmax(-1))
    np.testing.assert_array_equal(values[..., 0], logits.max(-1))
    expected = np.log(np.exp(logits.astype(float)).sum(-1))
    np.testing.assert_allclose(
        natively("logsumexp", ranking.logsumexp, logits), expected, rtol=1e-6
    )


# Stands in for an instruction of VNNI, by its definition in Intel's manual.
VNNI = """
#define BY_FOURS(sums, x, w) ({ Ints s_ = sums, x_ = x, w_ = w; \\
  for (int b_ = 0; b_ < 32; b_ += 8) s_ += (x_ >> b_ & 255) * (w_ << (24 - b_) >> 24); s_; })
"""


@needs_avx2
@pytest.mark.skipif("TRANSFORMER_TEST_VARIANT" in os.environ, reason="is the outer test")
def test_the_code_for_another_processor(tmp_path):
    """Runs this file with AVX-512's layout and VNNI's arithmetic, or on such a CPU with AVX2's."""
    (tmp_path / "vnni.h").write_text(VNNI)
    flags = f"-DLANES=16 -include {tmp_path / 'vnni.h'}"
    if "avx512f" in processor.features():
        flags = "-mno-avx512f"
    # The flags come last, to override those of the library. Intel's compiler starts from fast math.
    (tmp_path / "cc").write_text(f'#!/bin/sh\nexec cc -ffast-math "$@" {flags} -O1\n')
    (tmp_path / "cc").chmod(0o755)
    environment = os.environ | {"CC": str(tmp_path / "cc"), "TRANSFORMER_TEST_VARIANT": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
