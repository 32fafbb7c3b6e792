"""Parts of a training step: the sum over a batch's slices, and Muon's products."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from transformer.interface import Tree
from transformer.runtime import devices


def scan_slices(
    plain: object, function: Callable[[Tree, Tree], tuple[Tree, Tree]], total: Tree, slices: Tree
) -> tuple[Tree, Tree]:
    """The slices move past a fixed index. A moving one keeps a CPU's masks from using vectors."""

    def take_first(carry: Tree, _: None) -> tuple[Tree, Tree]:
        total, queue = carry
        total, output = function(total, jax.tree.map(lambda x: x[0], queue))
        return (total, jax.tree.map(lambda x: jnp.concatenate([x[1:], x[:1]]), queue)), output

    count = len(jax.tree.leaves(slices)[0])
    (total, _), outputs = jax.lax.scan(take_first, (total, slices), length=count)
    return total, outputs


def for_each_matrix(plain: object, function: Callable[[jax.Array], jax.Array], tree: Tree) -> Tree:
    """Matrices of one shape are stacked, and each device works on a share of the stack."""
    matrices, structure = jax.tree.flatten(tree)
    for shape in sorted({matrix.shape for matrix in matrices}):
        chosen = [i for i, matrix in enumerate(matrices) if matrix.shape == shape]
        stack = devices.share_out(jax.vmap(function), jnp.stack([matrices[i] for i in chosen]))
        for i, result in zip(chosen, stack, strict=True):
            matrices[i] = result
    return jax.tree.unflatten(structure, matrices)
