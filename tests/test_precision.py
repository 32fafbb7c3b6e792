"""`decode.dtype`, and the weights that are prepared for it."""

import gc
import importlib
import math
import re
import shutil
import weakref
from unittest.mock import Mock

import jax
import numpy as np
import pytest

import transformer
from tests.helpers import TINY, random_params
from transformer import InputError, Translator, kernels, models
from transformer.inference import device_weights, precision
from transformer.inference.pool import Request, task_for
from transformer.kernels import hints, prepared
from transformer.kernels.native import library
from transformer.runtime import devices, processor
from transformer.storage.runs import Run


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_low_precision_gives_the_same_text_with_slightly_other_scores(translator, corpus, dtype):
    lines = corpus.test.sources[:4]
    exact, rounded = (translator.search(lines, dtype=name) for name in ("float32", dtype))
    assert [outputs[0].text for outputs in rounded] == [outputs[0].text for outputs in exact]
    assert 0 < max(abs(a[0].score - b[0].score) for a, b in zip(exact, rounded, strict=True)) < 0.02


@pytest.mark.skipif(not library.panel_width(), reason="needs the native kernels of a CPU")
def test_in_int8_a_line_has_the_same_score_in_any_batch(translator, corpus):
    lines = corpus.test.sources[:24]
    together, alone = (translator.search(lines, dtype="int8", batch_size=n) for n in (None, 1))
    for (batched,), (single,) in zip(
        together, alone, strict=True
    ):  # Only the last softmax may differ.
        assert (batched.tokens, batched.score) == (
            single.tokens,
            pytest.approx(single.score, abs=1e-6),
        )


@pytest.mark.skipif(not library.panel_width(), reason="needs the native kernels of a CPU")
def test_in_int8_the_model_of_auto_has_the_same_logits_in_any_batch():
    model = TINY.replace(encoder_layers=1, decoder_layers=1, positions="rotary", lexicon=True)
    model = model.replace(width=32, cross_attention="diagonal")
    params, rng = random_params(model), np.random.default_rng(0)
    params = device_weights.DeviceWeights(params).form("int8")
    requests = [Request(rng.integers(2, 11, 20).tolist(), [0], 4, 1) for _ in range(40)]

    @jax.jit
    def logits(params, prompt):
        with prepared.using(params) as params, hints.given(decoding=True):
            bound = models.build(model).bind({"params": params})
            context, state = bound.start(prompt, 1)
            return bound.step(context, bound.grow(state, 1), prompt.target.ids)[0]

    alone = [logits(params, task_for([request], (24, 1)).prompt)[0] for request in requests]
    np.testing.assert_array_equal(logits(params, task_for(requests, (64, 1)).prompt), alone)


def step_program(model, dtype, run=False):
    """Returns one decoding step as a lowered program, or with `run` its logits."""
    params = jax.device_get(random_params(model))
    prompt = task_for([Request([2, 1], [0], 4, 1)]).prompt
    form = precision.form_for(model, dtype)
    if form != device_weights.PLAIN:
        params = device_weights.DeviceWeights(params).form(form)

    def step(params):
        with precision.exact([model], dtype), prepared.using(params) as params:
            bound = models.build(model).bind({"params": params})
            context, state = bound.start(prompt, 1)
            return bound.step(context, bound.grow(state, 1), prompt.target.ids)[0]

    return (jax.jit(step) if run else jax.jit(step).lower)(params)


@pytest.mark.skipif(not devices.on_cpu(), reason="reads a CPU's program")
@pytest.mark.parametrize("is_native", [True, False])
def test_every_matrix_is_int8_and_none_is_converted_back_to_float32(is_native, monkeypatch):
    if not is_native:
        monkeypatch.setattr(library, "panel_width", lambda: 0)
    product = "custom_call @transformer_product" if library.panel_width() else "dot_general"
    model = TINY.replace(encoder_layers=1, decoder_layers=1, gated=True, tie_embeddings=False)
    lowered = step_program(model.replace(width=32), "int8")  # No input has as many rows.
    assert len(re.findall(rf"{product}.*xi8>", lowered.as_text())) == 7 + 11 + 1
    assert not re.search(r"tensor<(24x32|32x24|32x11)xf32>", lowered.as_text())


def bytes_on_devices():
    gc.collect()
    return sum(x.nbytes for x in jax.live_arrays())


@pytest.mark.parametrize(("dtype", "each"), [("float32", 4), ("bfloat16", 2), ("int8", 1)])
def test_each_weight_is_held_once(trained_run, dtype, each, monkeypatch):
    # Native products pad a matrix's outputs to whole panels, which AVX-512 makes wider than it is.
    panel = library.panel_width() if dtype != "bfloat16" and library.panel_width() else 1
    count = sum(
        math.ceil(len(x) / panel) * panel * x.shape[1] if x.ndim == 2 else x.size
        for x in jax.tree.leaves(Run(trained_run).load().params)
    )
    before = bytes_on_devices()
    real_load, on_host = Run.load, []

    def load(*args):
        trained = real_load(*args)
        on_host.extend(weakref.ref(x) for x in jax.tree.leaves(trained.params) if x.ndim == 2)
        return trained

    monkeypatch.setattr(Run, "load", load)
    model = transformer.load(trained_run, dtype=dtype)
    model.translate([])
    assert each <= (bytes_on_devices() - before) / count < each + 0.4  # With scales and biases.
    # A CPU device may use an array's memory as it is, which is no second copy.
    in_use = {x.addressable_data(0).unsafe_buffer_pointer() for x in jax.live_arrays()}
    alive = [reference() for reference in on_host if reference() is not None]
    assert on_host and all(array.ctypes.data in in_use for array in alive)


def test_float32_weights_that_were_let_go_come_back_unless_they_have_changed(
    trained_run, translator, tmp_path
):
    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    first, second = (transformer.load(run.directory, dtype="int8") for _ in range(2))
    first.translate([]), second.translate([])
    pair = ["The dog sleeps."], ["Der Hund schläft."]
    assert first.score(*pair) == translator.score(*pair)
    run.best.save(901, {"params": jax.tree.map(lambda x: 2 * x, run.load().params)}, {}, keep=1)
    with pytest.raises(InputError, match="changed since it was loaded"):
        second.score(*pair)


def test_float32_is_exact_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    model = TINY.replace(encoder_layers=1, decoder_layers=1, dtype="auto")
    with jax.default_matmul_precision("default"):
        usual, exact = (
            re.findall("dot_general.*", step_program(precision.model_for(model, x), x).as_text())
            for x in ("auto", "float32")
        )
    assert all("bf16" in line and "HIGHEST" not in line for line in usual)
    assert exact and all("HIGHEST" in line and "bf16" not in line for line in exact)


@pytest.mark.skipif(devices.on_cpu(), reason="a CPU never rounds the factors of a product")
def test_float32_on_this_accelerator_gives_the_logits_of_a_cpu():
    model = TINY.replace(width=128, dtype="float32")
    with jax.default_device(jax.devices("cpu")[0]):
        expected = np.array(step_program(model, "float32", run=True))
    with jax.default_matmul_precision("default"):
        np.testing.assert_allclose(step_program(model, "float32", run=True), expected, atol=2e-5)


@pytest.mark.parametrize(("capability", "dtype"), [("7.5", "float32"), ("8.0", "bfloat16")])
def test_a_card_without_bfloat16_computes_in_float32(monkeypatch, capability, dtype):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "local_devices", lambda: [Mock(compute_capability=capability)])
    assert devices.compute_dtype("auto") == dtype


def test_the_plain_weights_come_back_exactly_and_may_be_changed_in_place(trained_run):
    trained = Run(trained_run).load()
    translator = Translator(trained)
    first = translator.search(["The dog sleeps."])[0][0]
    params = translator.params
    jax.tree.map(np.testing.assert_array_equal, params, trained.params)
    params["embeddings"]["target"] *= 0
    assert translator.search(["The dog sleeps."], raw=True)[0][0].score < first.score - 3


def test_new_weights_are_prepared_anew(trained_run):
    trained = Run(trained_run).load()
    translator = Translator(trained)
    first = translator.search(["The dog sleeps."] * 4, dtype="int8")[0][0]
    translator.params = devices.replicate(jax.tree.map(np.zeros_like, trained.params))
    assert translator.search(["The dog sleeps."] * 4, dtype="int8")[0][0].score < first.score - 3


@pytest.mark.skipif(not devices.on_cpu(), reason="is about a CPU")
def test_a_type_without_instructions_gets_a_warning(translator, monkeypatch, caplog):
    importlib.reload(precision)  # It warns once in a process.
    library.available()  # It is built for the real processor.
    monkeypatch.setattr(processor, "features", lambda: frozenset({"avx2", "avx_vnni"}))
    for dtype in ("int8", "bfloat16"):
        translator.translate([], dtype=dtype)
    assert "no instructions for bfloat16" in caplog.text and "int8" not in caplog.text
    with kernels.switch(False), pytest.raises(InputError, match="switched off"):
        translator.translate([], dtype="int8")
