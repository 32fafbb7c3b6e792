import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import reference
from tests.helpers import START, TINY, random_params
from transformer import models
from transformer.config import presets
from transformer.data.rows import teacher_forcing

PAIRS = [([3, 4, 5, 1], [6, 7, 1]), ([8, 1], [9, 10, 2, 3, 1])]


@pytest.mark.parametrize("norm_position", ["post", "pre"])
@pytest.mark.parametrize(("shared", "lexicon"), [(True, False), (False, False), (False, True)])
def test_a_whole_pass_agrees_with_numpy(norm_position, shared, lexicon):
    config = TINY.replace(
        norm_position=norm_position, share_embeddings=shared, tie_embeddings=shared, lexicon=lexicon
    )
    params = random_params(config)
    assert ("lexicon" in params) == lexicon
    batch = teacher_forcing([PAIRS], (9, 10), START)  # Packed into one row, and padded.
    logits = jax.jit(models.build(config).apply)({"params": params}, batch)[0]
    expected = [
        reference.transformer(params, s, [START, *t[:-1]], config.heads, norm_position == "pre")
        for s, t in PAIRS
    ]
    np.testing.assert_allclose(logits[:8], np.concatenate(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_row_of_padding_gives_no_nan(dtype):
    model = models.build(TINY.replace(dtype=dtype))
    batch = teacher_forcing([PAIRS, []], (9, 10), START)
    value, gradients = jax.jit(
        jax.value_and_grad(lambda params: model.apply({"params": params}, batch).sum())
    )(random_params(TINY))
    assert all(
        jnp.isfinite(x).all() and x.dtype == "f4" for x in [value, *jax.tree.leaves(gradients)]
    )


@pytest.mark.parametrize("field", ["dropout", "attention_dropout", "activation_dropout"])
def test_dropout_acts_only_with_a_key(field):
    plain = TINY.replace(dropout=0.0, encoder_layers=1, decoder_layers=1)
    variables, batch = {"params": random_params(plain)}, teacher_forcing([PAIRS], (6, 8), START)
    apply = jax.jit(models.build(plain.replace({field: 0.5})).apply)
    expected = jax.jit(models.build(plain).apply)(variables, batch)
    np.testing.assert_array_equal(apply(variables, batch), expected)
    assert not np.allclose(apply(variables, batch, rngs={"dropout": jax.random.key(0)}), expected)


@pytest.mark.parametrize(("preset", "millions"), [("base", 65), ("big", 213)])
def test_the_papers_presets_have_about_the_papers_size(preset, millions):
    config = presets.load_config(preset).model.replace(vocab_size=37_000)
    assert models.param_count(models.param_shapes(config)) / 1e6 == pytest.approx(
        millions, rel=0.04
    )
