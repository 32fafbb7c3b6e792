import jax
import numpy as np
import pytest

from tests.helpers import TINY
from transformer.layers.attention import MultiHeadAttention
from transformer.layers.positions import DisentangledPositions, rotate, sinusoids


def test_rotary_positions_multiply_by_a_complex_phase():
    x = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    phases = np.exp(1j * np.arange(50)[:, None] * 10000.0 ** (-np.arange(4) / 4))
    expected = (x.view(np.complex64) * phases).astype(np.complex64).view(np.float32)
    np.testing.assert_allclose(rotate(x, sinusoids(50, 8)), expected, atol=1e-5)


@pytest.mark.parametrize("span", [3, 16])
def test_disentangled_attention_is_debertas(span):
    import torch
    from transformers import DebertaV2Config
    from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention

    torch.manual_seed(0)
    theirs = (
        DisentangledSelfAttention(
            DebertaV2Config(
                hidden_size=16,
                num_attention_heads=2,
                relative_attention=True,
                share_att_key=True,
                pos_att_type=["c2p", "p2c"],
                max_relative_positions=span,
            )
        )
        .eval()
        .requires_grad_(False)
    )
    x, table, mask = torch.randn(2, 9, 16), torch.randn(2 * span, 16), torch.ones(2, 9, 9).bool()
    mask[1, :, 6:] = False
    output, weights = theirs(x, mask[:, None], output_attentions=True, rel_embeddings=table)

    config = TINY.replace(positions="disentangled", relative_max_distance=span)
    params = {"output": {"weight": np.eye(16, dtype="f4"), "bias": np.zeros(16, "f4")}}
    for name in ("query", "key", "value"):
        linear = getattr(theirs, f"{name}_proj")
        params[name] = {"weight": linear.weight.numpy(), "bias": linear.bias.numpy()}

    @jax.jit
    def ours(x, mask, table):
        positions = np.tile(np.arange(9), (2, 1))
        scheme = DisentangledPositions(config, causal=False).bind({"params": {"table": table}})
        hooks = scheme.hooks(positions, positions)
        return MultiHeadAttention(config).apply(
            {"params": params},
            method=lambda attention: attention(x, attention.project(x, hooks), mask, hooks),
            mutable="intermediates",
        )

    actual, sown = ours(x.numpy(), mask.numpy(), table.numpy())
    np.testing.assert_allclose(sown["intermediates"]["weights"][0], weights, atol=1e-5)
    np.testing.assert_allclose(actual, output, atol=1e-5)
