"""Vaswani et al. (2017) in plain NumPy and float64: one sentence, one head, one query at a time.

It shares no code with the package, and has no masks: a query is only given the keys it may see.
"""

import math

import numpy as np


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def attention(q, k, v, scale=True):
    """Equation 1, for one query."""
    return softmax(k @ q / (math.sqrt(len(q)) if scale else 1)) @ v


def linear(p, x):
    return x @ p["weight"].T.astype(np.float64) + p["bias"]


def multi_head(p, x, memory, heads, causal=False):
    q, k, v = linear(p["query"], x), linear(p["key"], memory), linear(p["value"], memory)
    rows = []
    for i in range(len(x)):
        seen = slice(i + 1 if causal else None)
        parts = np.split(np.arange(q.shape[1]), heads)
        rows.append(np.concatenate([attention(q[i, h], k[seen, h], v[seen, h]) for h in parts]))
    return linear(p["output"], np.array(rows))


def layer_norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def positional_encoding(length, width):
    table = np.zeros((length, width))
    for pos in range(length):
        for i in range(width // 2):
            table[pos, 2 * i] = math.sin(pos / 10000 ** (2 * i / width))
            table[pos, 2 * i + 1] = math.cos(pos / 10000 ** (2 * i / width))
    return table


def stack(p, table, ids, heads, pre_norm, encoded=None):
    width = table.shape[1]
    x = table[ids].astype(np.float64) * math.sqrt(width) + positional_encoding(len(ids), width)
    for name in sorted(name for name in p if name.startswith("layers_")):
        layer = p[name]
        for block in (
            ("self", "feed_forward") if encoded is None else ("self", "cross", "feed_forward")
        ):
            norm = layer[f"{block}_residual"]["norm"]
            h = layer_norm(norm, x) if pre_norm else x
            if block == "self":
                x = x + multi_head(layer["self_attention"], h, h, heads, causal=encoded is not None)
            elif block == "cross":
                x = x + multi_head(layer["cross_attention"], h, encoded, heads)
            else:
                x = x + linear(layer[block]["down"], np.maximum(0, linear(layer[block]["up"], h)))
            x = x if pre_norm else layer_norm(norm, x)
    return layer_norm(p["final_norm"], x) if pre_norm else x


def lexicon(p, x, encoded, embeddings):
    keys, values = linear(p["key"], encoded), layer_norm(p["norm"], embeddings)
    words = np.array([attention(q, keys, values) for q in linear(p["query"], x)])
    copy, translate = (1 / (1 + np.exp(-linear(p["gates"], x)))).T[..., None]
    return x + copy * words + translate * linear(p["translation"], words)


def transformer(params, source, decoder_input, heads, pre_norm):
    tables = params["embeddings"]
    target = tables["target"]
    encoded = stack(params["encoder"], tables.get("source", target), source, heads, pre_norm)
    decoded = stack(params["decoder"], target, decoder_input, heads, pre_norm, encoded)
    if "lexicon" in params:
        words = tables.get("source", target)[source] * math.sqrt(target.shape[1])
        decoded = lexicon(params["lexicon"], decoded, encoded, words)
    return decoded @ tables.get("output", target).T
