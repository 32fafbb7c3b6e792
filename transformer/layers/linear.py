"""x W^T + b, arranged so that each of its products takes XLA's fast path."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from transformer.config import ModelConfig
from transformer.runtime import devices

_FEW_ROWS = 64


def transposed(x: jax.Array) -> jax.Array:
    """x^T as a factor of a product.

    On a CPU it is laid out anew: folded into the product, it selects a kernel half as fast.
    """
    return lax.optimization_barrier(x.T) if devices.on_cpu() else x.T


def product(x: jax.Array, w: jax.Array, dtype: jnp.dtype | None = None) -> jax.Array:
    """x W^T, for x [rows, inputs] and W [outputs, inputs].

    A CPU copies the right factor into blocks first. For few rows that takes longer than the
    arithmetic, so then W goes on the left.
    """
    if devices.on_cpu() and 1 < len(x) <= _FEW_ROWS:
        return lax.optimization_barrier(jnp.dot(w, transposed(x), preferred_element_type=dtype)).T
    return jnp.dot(x, w.T, preferred_element_type=dtype)


@jax.custom_vjp
def _differentiable_product(x: jax.Array, w: jax.Array) -> jax.Array:
    return product(x, w)


def _gradients(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A CPU transposes the narrower factor; x in a tie, since queries, keys and values share it."""
    x, w = saved
    if not devices.on_cpu():
        return dy @ w, dy.T @ x
    # Without the barriers, what made a factor would be computed again inside its transposition.
    if dy.shape[1] < x.shape[1]:
        return dy @ w, transposed(lax.optimization_barrier(dy)) @ x
    return dy @ w, lax.optimization_barrier(transposed(lax.optimization_barrier(x)) @ dy).T


_differentiable_product.defvjp(lambda x, w: (product(x, w), (x, w)), _gradients)


class Linear(nn.Module):
    """Its weight is [outputs, inputs], as in PyTorch."""

    config: ModelConfig
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[..., inputs] -> [..., features]."""
        if self.is_initializing():
            draw = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
            self.param("weight", lambda key: draw(key, (x.shape[-1], self.features)).T)
            if self.config.bias:
                self.param("bias", nn.initializers.zeros, (self.features,))
        # Read directly: `param` would trace the initializer again, at every call.
        weight: jax.Array = self.get_variable("params", "weight")
        bias: jax.Array | None = self.get_variable("params", "bias")
        dtype = devices.compute_dtype(self.config.dtype)
        rows = x.reshape(-1, x.shape[-1]).astype(dtype)
        y = _differentiable_product(rows, jnp.asarray(weight, dtype))
        if bias is not None:
            y += bias.astype(dtype)
        return y.reshape(*x.shape[:-1], self.features)
