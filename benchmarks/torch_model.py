"""The PyTorch baseline of `benchmarks.train`: the same model, as one would write it there."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from transformer.config import ModelConfig
from transformer.layers.positions import sinusoids


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, cross: bool) -> None:
        super().__init__()
        width, self.heads, self.rate = config.width, config.heads, config.attention_dropout
        self.own = nn.Linear(width, width if cross else 3 * width)
        self.other = nn.Linear(width, 2 * width) if cross else None
        self.output = nn.Linear(width, width)

    def forward(
        self, x: Tensor, mask: Tensor | None, turns: Tensor | None, memory: Tensor | None = None
    ) -> Tensor:
        parts = (
            [self.own(x), *self.other(memory).chunk(2, -1)]
            if self.other
            else self.own(x).chunk(3, -1)
        )
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if turns is not None:
            q, k = (_rotate(part, turns[: x.shape[1]]) for part in (q, k))
        x = functional.scaled_dot_product_attention(
            q, k, v, mask, self.rate, is_causal=mask is None
        )
        return self.output(x.transpose(1, 2).flatten(2))


def _rotate(x: Tensor, waves: Tensor) -> Tensor:
    (sin, cos), (first, second) = waves.to(x.dtype).chunk(2, -1), x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Layer(nn.Module):
    def __init__(self, config: ModelConfig, decoder: bool) -> None:
        super().__init__()
        width, inner = config.width, config.feed_forward_width
        self.attention = Attention(config, cross=False)
        self.cross = Attention(config, cross=True) if decoder else None
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + decoder))
        self.dropout, self.pre = nn.Dropout(config.dropout), config.norm_position == "pre"

    def forward(
        self, x: Tensor, mask: Tensor, turns: Tensor | None, memory: Tensor | None
    ) -> Tensor:
        blocks = [
            lambda h: self.attention(h, None if self.cross else mask, turns),
            self.feed_forward,
        ]
        if cross := self.cross:
            blocks.insert(1, lambda h: cross(h, mask, None, memory))
        for block, norm in zip(blocks, self.norms, strict=True):
            x = x + self.dropout(block(norm(x))) if self.pre else norm(x + self.dropout(block(x)))
        return x


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, smoothing: float) -> None:
        super().__init__()
        self.config, self.smoothing, width = config, smoothing, config.width
        self.table = nn.Embedding(config.vocab_size, width)
        nn.init.normal_(self.table.weight, std=width**-0.5)
        self.stacks = nn.ModuleList(
            nn.ModuleList(Layer(config, decoder) for _ in range(size))
            for decoder, size in ((False, config.encoder_layers), (True, config.decoder_layers))
        )
        is_pre, self.rotary = config.norm_position == "pre", config.positions == "rotary"
        self.norms = nn.ModuleList(nn.LayerNorm(width) if is_pre else nn.Identity() for _ in "ed")
        waves = torch.from_numpy(
            sinusoids(config.max_length, config.depth if self.rotary else width)
        )
        self.register_buffer("waves", torch.cat([waves[:, 0::2], waves[:, 1::2]], -1))

    def forward(self, source: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        """The mean loss. Token 0 is padding."""
        config, mask, memory = self.config, (source != 0)[:, None, None], None
        for ids, stack, norm in zip((source, inputs), self.stacks, self.norms, strict=True):
            scale = torch.full((*ids.shape, 1), math.sqrt(config.width), device=ids.device)
            x = self.table(ids) * functional.dropout(scale, config.token_dropout)
            x = functional.dropout(
                x if self.rotary else x + self.waves[: x.shape[1]], config.dropout
            )
            for layer in stack:
                x = layer(x, mask, self.waves if self.rotary else None, memory)
            memory = norm(x)
        logits = functional.linear(memory, self.table.weight).flatten(0, 1)
        return functional.cross_entropy(
            logits, labels.flatten(), ignore_index=0, label_smoothing=self.smoothing
        )
