"""Normalisation and dropout, as a ModelConfig asks for them."""

import contextlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from transformer.config import ModelConfig
from transformer.runtime import devices


class Norm(nn.Module):
    """Layer norm: (x - mean) / sqrt(variance + epsilon) * scale + bias, over the last axis.

    RMS norm has neither mean nor bias. The statistics are always float32.
    """

    config: ModelConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.is_initializing():
            self.param("scale", nn.initializers.ones, x.shape[-1:])
            if self.config.norm == "layer":
                self.param("bias", nn.initializers.zeros, x.shape[-1:])
        scale: jax.Array = self.get_variable("params", "scale")
        bias: jax.Array | None = self.get_variable("params", "bias")
        x = _normalize(x, scale, bias, self.config.norm_epsilon)
        return x.astype(devices.compute_dtype(self.config.dtype))


@jax.jit  # So that it is traced once for each shape, and not for each layer.
def _normalize(x: jax.Array, scale: jax.Array, bias: jax.Array | None, epsilon: float) -> jax.Array:
    x = x.astype(jnp.float32)
    if bias is not None:
        x = x - x.mean(-1, keepdims=True)
    x = x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon) * scale
    return x if bias is None else x + bias


def dropout(x: jax.Array, rate: float | jax.Array, key: jax.Array) -> jax.Array:
    """Zeroes a share `rate` of the elements, and keeps the expectation.

    The noise is a keyed hash of each element's index. It fuses into the neighbouring arithmetic,
    where on a CPU `jax.random` would take thirty times as long.
    """
    words = jax.random.key_data(key)
    noise = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + words[0]
    noise = noise * np.uint32(0x9E3779B1)
    noise = (noise ^ (noise >> 16) ^ words[1]) * np.uint32(0x85EBCA6B)
    noise = (noise ^ (noise >> 13)) * np.uint32(0xC2B2AE35)
    gain = jnp.asarray(1 / (1 - rate), x.dtype)
    return jnp.where(noise >= jnp.uint32(rate * 2.0**32), x * gain, 0)


class Dropout(nn.Module):
    """Active exactly when `apply` is given a "dropout" random key, which only training does."""

    rate: float

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.rate == 0 or not self.has_rng("dropout"):
            return x
        return dropout(x, self.current_rate(), self.make_rng("dropout"))

    def current_rate(self) -> float | jax.Array:
        """`rate`, or less within `scaled_dropout`."""
        return self.rate


def scaled_dropout(share: float | jax.Array) -> contextlib.AbstractContextManager[None]:
    """Within this context, every `Dropout` has a `share` of its rate. It may be a traced value."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
        result = method(*args, **kwargs)
        is_rate = isinstance(call.module, Dropout) and call.method_name == "current_rate"
        return share * result if is_rate else result

    return nn.intercept_methods(intercept)
