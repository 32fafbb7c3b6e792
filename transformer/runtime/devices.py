"""Data parallelism: the one place that knows how many devices there are."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from transformer.interface import Tree
from transformer.runtime import process, processor

log = logging.getLogger(__name__)

AXIS = "devices"
_DEVICE_FILES = Path("/dev")
_MOST_CONCURRENT = 4  # Each batch has a cache of its own.


def count() -> int:
    return jax.local_device_count()


def decoders() -> list[Any]:
    """The devices that decode. A CPU that was split for training decodes as one device.

    Its programs are thus those of a later process that only decodes.
    """
    own = jax.local_devices()
    return own[:1] if on_cpu() and process.has_split_cpu() else own


def describe() -> str:
    hosts = f" in {jax.process_count()} processes" * (jax.process_count() > 1)
    return f"{jax.device_count()} x {jax.local_devices()[0].device_kind}{hosts}"


def warn_of_unused_gpu() -> None:
    asked_for_cpu = jax.config.values["jax_platforms"] == "cpu"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if on_cpu() and not asked_for_cpu and not hidden and any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        log.warning(
            'An NVIDIA GPU is visible, but JAX runs on the CPU. Install the "cuda" extra: '
            'pip install ".[cuda]" in the clone. JAX_PLATFORMS=cpu silences this.'
        )


def memory() -> int:
    """The bytes that one device can use: an accelerator's own, or else all of the host's."""
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(own or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def free_memory() -> int:
    """What this process has not taken of an accelerator's `memory`."""
    return memory() - int((jax.local_devices()[0].memory_stats() or {}).get("bytes_in_use", 0))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cpu_multiplies_bfloat16() -> bool:
    """Whether JAX runs on a CPU that has instructions for it. Others are slower in that type."""
    return on_cpu() and "avx512_bf16" in processor.features()


def cpu_multiplies_unsigned_bytes() -> bool:
    """Whether JAX runs on a CPU for which XLA has a fast product of uint8 and int8."""
    return on_cpu() and "avx512_vnni" in processor.features()


def concurrent_batches() -> int:
    """How many searches to run at once, each from a thread.

    A decoding step's operations are too small for a CPU's cores to share, but batches are not.
    """
    if not on_cpu():
        return 1
    return min(max(process.cores() // len(decoders()), 1), _MOST_CONCURRENT)


def decoding_rows(numbers: int) -> int:
    """How many lines of so many `numbers` a step needs for its products to run at full speed."""
    most_rows, most_numbers = (128, 2**16) if on_cpu() else (512, 2**20)
    return min(most_rows, max(1, most_numbers // numbers))


def lines_at_once() -> int:
    """How many lines to read and sort together, so that every device's pool is refilled often."""
    return max(1024, 4 * decoding_rows(1) * len(decoders()))


def compute_dtype(name: str) -> Any:
    """The dtype that `model.dtype` means on this machine."""
    if name == "auto":
        # NVIDIA's cards before Ampere, such as the T4, have no units for bfloat16.
        card = "" if on_cpu() else str(getattr(jax.local_devices()[0], "compute_capability", ""))
        name = "float32" if on_cpu() or card.startswith(("6.", "7.")) else "bfloat16"
    return jnp.dtype(name)


def parallel(
    function: Callable[..., Any],
    *,
    split: Sequence[bool],
    together: bool = False,
    donate: Sequence[int] = (),
    static: Sequence[int] = (),
    on: Sequence[Any] = (),
) -> Callable[..., Any]:
    """Compiles `function` to run on all of this host's devices, or `on` some.

    An argument marked in `split` has a leading device axis (see `shard`). The others, such as
    weights, are the same everywhere and have none, so they never need to be unreplicated.

    With `together`, all hosts call it at once, and the result is the same on every device.
    """
    return jax.pmap(
        function,
        axis_name=AXIS,
        in_axes=tuple(0 if is_split else None for is_split in split),
        out_axes=None if together else 0,
        devices=None if together else on or jax.local_devices(),
        donate_argnums=tuple(donate),
        static_broadcasted_argnums=tuple(static),
    )


def total(tree: Tree) -> Tree:
    """Inside `parallel`: the sum over devices."""
    if not on_cpu() or jax.lax.axis_size(AXIS) == 1:
        return jax.lax.psum(tree, AXIS)
    flat, unflatten = ravel_pytree(tree)  # CPU devices wait for each other at every array.
    return unflatten(jax.lax.psum(flat, AXIS))


def share_out(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """`function(items)`. Inside `parallel`, each device computes some of its rows."""
    try:
        size = jax.lax.axis_size(AXIS)
    except NameError:  # JAX's word for an axis that nothing maps over.
        return function(items)
    padded = jnp.pad(items, [(0, -len(items) % size)] + [(0, 0)] * (items.ndim - 1))
    own = padded.reshape(size, -1, *items.shape[1:])[index()]
    return jax.lax.all_gather(function(own), AXIS, tiled=True)[: len(items)]


def index() -> jax.Array:
    """Inside `parallel`: which device this is."""
    return jax.lax.axis_index(AXIS)


def replicate(tree: Tree, on: Sequence[Any] = ()) -> Tree:
    """Puts a copy on every device once, so that calls to `parallel` need not."""
    mesh = jax.sharding.Mesh(np.array(on or jax.local_devices()), (AXIS,))
    return jax.device_put(tree, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def shard(tree: Tree, slices: int | None = None, on: Sequence[Any] = ()) -> Tree:
    """[batch, ...] -> [devices, rows, ...], or [devices, slices, rows, ...].

    Rows of zeros, which are padding, make up an uneven batch.
    """
    leading = (len(on) or count(), *([] if slices is None else [slices]))

    def split(array: np.ndarray) -> np.ndarray:
        if missing := -len(array) % math.prod(leading):
            array = np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))
        return array.reshape(*leading, -1, *array.shape[1:])

    return jax.tree.map(split, tree)


def unshard(tree: Tree) -> Tree:
    """[devices, rows, ...] -> [batch, ...], on the host."""
    return jax.tree.map(np.concatenate, jax.device_get(tree))


def fetch(tree: Tree) -> Tree:
    """Copies arrays to the host in one round trip. Views would keep them from being donated."""
    for array in () if on_cpu() else jax.tree.leaves(tree):
        array.copy_to_host_async()
    return jax.tree.map(np.array, tree)
