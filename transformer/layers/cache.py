"""The key-value cache of a decoder's self-attention.

Each step appends one slot per beam, and nothing written is ever moved. Instead each beam has a
mask of the slots that hold its own past, and following a parent beam copies only that mask.
The beams of a row are thus queries over one shared sequence, and a prompt is stored once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from transformer.layers.attention import KeyValues


class Cache(NamedTuple):
    layers: tuple[KeyValues, ...]  # [batch, heads, slots, depth]
    positions: jax.Array  # [batch, slots]: where in its sentence each slot's token stands.
    visible: jax.Array  # [batch, beams, slots]: each beam's ancestry.
    next_position: jax.Array  # [batch, 1]
    used: jax.Array  # [batch]: how many slots are taken.

    def grow(self, steps: int) -> "Cache":
        """Adds the empty slots that `steps` more steps need."""
        extra = steps * self.visible.shape[1]

        def pad(x: jax.Array, axis: int) -> jax.Array:
            return jnp.pad(x, [(0, extra if i == axis else 0) for i in range(x.ndim)])

        return self._replace(
            layers=jax.tree.map(lambda x: pad(x, 2), self.layers),
            positions=pad(self.positions, 1),
            visible=pad(self.visible, 2),
        )

    def claim(self) -> "Cache":
        """Takes the next slot for each beam. The layers then `write` to them."""
        _, beams, slots = self.visible.shape
        own_slot = jnp.arange(slots) == self.used[:, None, None] + jnp.arange(beams)[:, None]
        return self._replace(
            positions=jnp.where(own_slot.any(1), self.next_position, self.positions),
            visible=self.visible | own_slot,
            next_position=self.next_position + 1,
            used=self.used + beams,
        )

    def reorder(self, parents: jax.Array) -> "Cache":
        """Beam k inherits the past of beam `parents[:, k]`."""
        return self._replace(visible=jnp.take_along_axis(self.visible, parents[:, :, None], 1))


def write(stored: KeyValues, new: KeyValues, slot: jax.Array) -> KeyValues:
    """One layer's keys and values, with `new` ones from each row's `slot` on."""
    write_rows = jax.vmap(lambda a, b, slot: lax.dynamic_update_slice_in_dim(a, b, slot, 1))
    return jax.tree.map(lambda a, b: write_rows(a, b, slot), stored, new)
