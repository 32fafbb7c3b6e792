"""What researchers do with a model besides training it, with the default settings."""

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.helpers import START, TINY, random_params
from transformer import kernels, losses, models
from transformer.data.rows import teacher_forcing
from transformer.layers.attention import MultiHeadAttention

CONFIG = TINY.replace(encoder_layers=1, decoder_layers=1, activation="gelu", positions="rotary")
BATCH = teacher_forcing([[([2, 3, 4, 1], [5, 6, 1])], [([7, 1], [8, 1])]], (4, 3), START)
PARAMS, DIRECTION = random_params(CONFIG), random_params(CONFIG, seed=1)


def loss(params, batch=BATCH):
    features, projection = models.build(CONFIG).bind({"params": params}).features(batch)
    return losses.cross_entropy(features, projection, batch.labels, batch.target.segments > 0, 0.1)


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def test_forward_mode_and_hessian_vector_products_match_finite_differences():
    both = jax.jit(jax.value_and_grad(loss))
    ahead, behind = (both(optax.tree.add_scale(PARAMS, h, DIRECTION)) for h in (1e-3, -1e-3))
    expected = (flat(ahead) - flat(behind)) / 2e-3
    actual = flat(jax.jit(lambda p, v: jax.jvp(both, (p,), (v,))[1])(PARAMS, DIRECTION))
    assert actual[0] == pytest.approx(expected[0], abs=0.02)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


def test_per_example_gradients_add_up_to_the_plain_gradient():
    rows = jax.tree.map(lambda x: x[:, None], BATCH)
    each = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(PARAMS, rows)
    with kernels.switch(False):
        whole = jax.jit(jax.grad(loss))(PARAMS)
    np.testing.assert_allclose(flat(jax.tree.map(lambda g: g.sum(0), each)), flat(whole), atol=1e-4)


@pytest.mark.parametrize("owner", ["self_residual/norm", "feed_forward/up"])
def test_flax_refuses_a_missing_or_misshapen_bias(owner):
    weights = flax.traverse_util.flatten_dict(PARAMS, sep="/")
    del weights[name := f"encoder/layers_0/{owner}/bias"]
    for broken, error in (
        (weights, flax.errors.ScopeParamNotFoundError),
        (weights | {name: jnp.zeros(1)}, flax.errors.ScopeParamShapeError),
    ):
        with pytest.raises(error):
            jax.eval_shape(loss, flax.traverse_util.unflatten_dict(broken, sep="/"))


def test_multi_head_attention_on_plain_arrays_is_pytorchs():
    import torch

    x, memory = (np.random.default_rng(n).normal(size=(2, n, 16)).astype("f4") for n in (3, 5))
    params, names = PARAMS["encoder"]["layers_0"]["self_attention"], ("query", "key", "value")
    peer = torch.nn.MultiheadAttention(16, 2, batch_first=True)
    weights = {f"out_proj.{kind}": value for kind, value in params["output"].items()}
    for kind in ("weight", "bias"):
        weights[f"in_proj_{kind}"] = np.concatenate([params[name][kind] for name in names])
    peer.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    expected = peer(*map(torch.tensor, (x, memory, memory)))[0].detach()
    actual = MultiHeadAttention(CONFIG).apply({"params": params}, x, memory)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
