"""x W + b, arranged so that each of its products takes XLA's fast path."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from transformer import devices
from transformer.config import ModelConfig


def transposed(x: jax.Array) -> jax.Array:
    """x^T as the left factor of a product.

    On a CPU it is laid out anew: folded into the product, it selects a kernel half as fast.
    """
    return lax.optimization_barrier(x.T) if devices.on_cpu() else x.T


@jax.custom_vjp
def matmul(x: jax.Array, w: jax.Array) -> jax.Array:
    """[rows, inputs] @ [inputs, outputs]."""
    return x @ w


def _gradients(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, w = saved
    return dy @ w.T, transposed(x) @ dy


matmul.defvjp(lambda x, w: (x @ w, (x, w)), _gradients)


class Linear(nn.Module):
    config: ModelConfig
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[..., inputs] -> [..., features]."""
        if self.is_initializing():
            initializer = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
            self.param("kernel", initializer, (x.shape[-1], self.features))
            if self.config.bias:
                self.param("bias", nn.initializers.zeros, (self.features,))
        # Read directly: `param` would trace the initializer again, at every call.
        kernel, bias = (self.get_variable("params", name) for name in ("kernel", "bias"))
        dtype = devices.compute_dtype(self.config.dtype)
        y = matmul(x.reshape(-1, x.shape[-1]).astype(dtype), jnp.asarray(kernel, dtype))
        if bias is not None:
            y += bias.astype(dtype)
        return y.reshape(*x.shape[:-1], self.features)
