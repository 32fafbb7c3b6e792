"""Numbered Orbax checkpoints in one directory."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from transformer.errors import InputError
from transformer.interface import Tree


class Checkpoints:
    """Each holds named trees of plain host arrays, so it opens on any devices, and JSON notes.

    Orbax renames a checkpoint into place once it is complete. It takes a second to import, which
    decoding a published model need not pay, so it is imported on use.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def steps(self) -> list[int]:
        """The complete checkpoints, oldest first."""
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def save(
        self, step: int, trees: Mapping[str, Tree], notes: Mapping[str, Any], *, keep: int
    ) -> None:
        import orbax.checkpoint as ocp

        items = {name: ocp.args.StandardSave(jax.device_get(t)) for name, t in trees.items()}
        with self._manager(max_to_keep=keep, cleanup_tmp_directories=True) as manager:
            arguments = ocp.args.Composite(notes=ocp.args.JsonSave(dict(notes)), **items)
            manager.save(step, args=arguments, force=True)

    def restore(self, step: int, shapes: Mapping[str, Tree]) -> tuple[dict[str, Tree], Any]:
        """The trees named in `shapes`, which must have those shapes, and the notes."""
        import orbax.checkpoint as ocp

        def on_host(shape: jax.ShapeDtypeStruct) -> np.ndarray:
            return np.broadcast_to(np.zeros((), shape.dtype), shape.shape)

        items = {n: ocp.args.StandardRestore(jax.tree.map(on_host, t)) for n, t in shapes.items()}
        path = self.directory / str(step)
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
                arguments = ocp.args.Composite(notes=ocp.args.JsonRestore(), **items)
                restored = reader.restore(path.resolve(), args=arguments)
        except Exception as error:  # Orbax and TensorStore raise no narrower type.
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"The checkpoint {path} cannot be read: {cause}") from error
        trees = {name: restored[name] for name in shapes}
        if jax.tree.map(np.shape, trees) != jax.tree.map(np.shape, dict(shapes)):
            raise InputError(f"The checkpoint {path} does not fit the model in its config.json.")
        return trees, restored["notes"]

    def delete_after(self, step: int) -> None:
        for later in (s for s in self.steps() if s > step):
            with self._manager() as manager:
                manager.delete(later)

    @contextlib.contextmanager
    def _manager(self, **options: Any) -> Iterator[Any]:
        import orbax.checkpoint as ocp

        settings = ocp.CheckpointManagerOptions(enable_async_checkpointing=False, **options)
        with ocp.CheckpointManager(self.directory.resolve(), options=settings) as manager:
            yield manager
