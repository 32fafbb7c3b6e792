"""The whole LSTM encoder-decoder, on a packed row, against torch.nn.LSTM one pair at a time."""

import jax
import numpy as np
import pytest

from tests.helpers import START, TINY, random_params
from transformer import models
from transformer.data.rows import teacher_forcing

PAIRS = [([4, 7, 2, 9, 1], [5, 5, 8, 1]), ([3, 6, 1], [10, 2, 7, 4, 3, 1])]


def torch_lstm(params, stacks, x, initial=None):
    """Runs [length, width] through our layers of these names, one name for each direction."""
    import torch

    size = len(params[f"{stacks[0]}_0"]["kernel"])
    lstm = torch.nn.LSTM(16, size, num_layers=2, bidirectional=len(stacks) == 2)
    weights = {}
    for stack, suffix in zip(stacks, ("", "_reverse"), strict=False):
        for depth in range(2):
            ours, end = params[f"{stack}_{depth}"], f"l{depth}{suffix}"
            weights[f"weight_ih_{end}"] = ours["input"]["kernel"].T
            weights[f"weight_hh_{end}"] = ours["kernel"].T
            weights[f"bias_ih_{end}"] = ours["input"]["bias"]
            weights[f"bias_hh_{end}"] = np.zeros(4 * size)
    lstm.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    with torch.no_grad():
        outputs, finals = lstm(torch.tensor(x), initial)
    return outputs.numpy(), tuple(state.reshape(2, 16) for state in finals)


def expected_logits(config, params, source, target):
    table = params["embeddings"]["target"]
    encoders = ["encoder", "backward_encoder"][: 1 + config.bidirectional]
    source = source[::-1] if config.reverse_source else source
    states, finals = torch_lstm(params, encoders, 4 * table[source])
    h, _ = torch_lstm(params, ["decoder"], 4 * table[[START, *target[:-1]]], finals)

    w = {name: value["kernel"] for name, value in params.get("cross_attention", {}).items()}
    score = {
        "dot": lambda h, s: h @ s,
        "general": lambda h, s: h @ w["key"].T @ s,
        "concat": lambda h, s: np.tanh(np.r_[h, s] @ np.r_[w["query"], w["key"]]) @ w["v"][:, 0],
    }.get(config.lstm_attention)
    if score:
        weights = np.exp([[score(query, state) for state in states] for query in h])
        h = np.c_[weights / weights.sum(1, keepdims=True) @ states, h]
    return np.tanh(h @ params["combine"]["kernel"] + params["combine"]["bias"]) @ table.T


@pytest.mark.parametrize(
    "options",
    [
        {"lstm_attention": "none"},
        {"lstm_attention": "dot", "reverse_source": True},
        {"lstm_attention": "general", "bidirectional": True},
        {"lstm_attention": "concat"},
    ],
    ids=str,
)
def test_the_lstm_is_pytorchs_with_luongs_attention(options):
    config = TINY.replace(family="lstm", **options)
    params = random_params(config)
    batch = teacher_forcing([PAIRS], (10, 12), START)
    logits = jax.jit(models.build(config).apply)({"params": params}, batch)
    expected = np.concatenate([expected_logits(config, params, *pair) for pair in PAIRS])
    np.testing.assert_allclose(logits[0, :10], expected, atol=1e-5)
