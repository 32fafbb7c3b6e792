"""Numbered Orbax checkpoints in one directory."""

import json
import logging
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from transformer.errors import InputError
from transformer.interface import Tree
from transformer.runtime import files, hosts

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    step: int
    trees: dict[str, Tree]
    notes: dict[str, Any]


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

    def unfinished(self) -> list[Path]:
        return list(self.directory.glob("*.orbax-checkpoint-tmp*"))

    def save(
        self, step: int, trees: Mapping[str, Tree], notes: Mapping[str, Any], *, keep: int
    ) -> None:
        """All hosts call it together. Older checkpoints go only once this one is whole."""
        import orbax.checkpoint as ocp

        trees, path = jax.device_get(_without_keys(dict(trees))), self.directory / str(step)
        items = {name: ocp.args.StandardSave(tree) for name, tree in _filled(trees)}
        checksums = {name: _checksum(tree) for name, tree in trees.items()}
        signed = {**notes, "checksums": checksums | {"notes": _notes_checksum(notes)}}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as writer:
                arguments = ocp.args.Composite(notes=ocp.args.JsonSave(signed), **items)
                writer.save(path.resolve(), args=arguments)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._remove_unfinished()
            raise OSError(
                f"Cannot save {path}: {_cause(error)}. Earlier checkpoints are whole, and the "
                "same command resumes from the newest."
            ) from error
        if hosts.is_leader():
            for old in self.steps()[:-keep]:
                files.remove_directory(self.directory / str(old))

    def newest(self, shapes: Mapping[str, Tree]) -> Restored:
        """The trees named in `shapes`, from the newest checkpoint that is not damaged."""
        failures: dict[int, InputError] = {}
        # Listed anew each time, since a trainer may replace a checkpoint while it is being read.
        while untried := [step for step in self.steps() if step not in failures]:
            try:
                restored = self._restore(untried[-1], shapes)
            except InputError as error:
                failures[untried[-1]] = error
                continue
            for step in failures.keys() & self.steps():
                log.warning("%s Falling back to step %d.", failures[step], restored.step)
            return restored
        raise next(iter(failures.values()), InputError(f"{self.directory} has no checkpoint yet."))

    def rewind(self, step: int, label: str) -> None:
        """Renames the checkpoints after `step` to STEP.`label`, and removes unfinished ones."""
        self._remove_unfinished()
        for path in (self.directory / str(later) for later in self.steps() if later > step):
            files.remove_directory(aside := path.with_suffix(f".{label}"))
            path.rename(aside)

    def _restore(self, step: int, shapes: Mapping[str, Tree]) -> Restored:
        import orbax.checkpoint as ocp

        def on_host(shape: jax.ShapeDtypeStruct) -> np.ndarray:
            return np.broadcast_to(np.zeros((), shape.dtype), shape.shape)

        wanted, shapes = dict(shapes), _without_keys(dict(shapes))
        items = {n: ocp.args.StandardRestore(jax.tree.map(on_host, t)) for n, t in _filled(shapes)}
        path = self.directory / str(step)
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
                arguments = ocp.args.Composite(notes=ocp.args.JsonRestore(), **items)
                restored = reader.restore(path.resolve(), args=arguments)
            trees, notes = (
                {**shapes, **{name: restored[name] for name in items}},
                dict(restored["notes"]),
            )
            expected = notes.pop("checksums")
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore raise no narrower type.
            raise InputError(f"The checkpoint {path} cannot be read: {_cause(error)}.") from error
        if jax.tree.map(np.shape, trees) != jax.tree.map(np.shape, dict(shapes)):
            raise InputError(f"The checkpoint {path} does not fit the model in its config.json.")
        # Orbax checks its own tables, but not the arrays.
        found = {name: _checksum(tree) for name, tree in trees.items()}
        if not (found | {"notes": _notes_checksum(notes)}).items() <= expected.items():
            raise InputError(f"The checkpoint {path} is damaged: a checksum is wrong.")
        return Restored(step, jax.tree.map(_as_wanted, trees, wanted), notes)

    def _remove_unfinished(self) -> None:
        for path in (*self.unfinished(), *self.directory.glob(f"*{files.PARTIAL}")):
            shutil.rmtree(path, ignore_errors=True)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(tree: Tree) -> Tree:
    """An optimiser that adds noise keeps a random key, which is stored as its integers."""

    def integers(key: Any) -> Any:
        is_shape = isinstance(key, jax.ShapeDtypeStruct)
        return jax.eval_shape(jax.random.key_data, key) if is_shape else jax.random.key_data(key)

    return jax.tree.map(lambda leaf: integers(leaf) if _is_key(leaf) else leaf, tree)


def _as_wanted(leaf: Any, shape: Any) -> Any:
    if not _is_key(shape):
        return leaf
    return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(jnp.zeros((), shape.dtype)))


def _filled(trees: Mapping[str, Tree]) -> list[tuple[str, Tree]]:
    """Orbax refuses a tree without arrays, such as the state of plain gradient descent."""
    return [(name, tree) for name, tree in trees.items() if jax.tree.leaves(tree)]


def _checksum(tree: Tree) -> int:
    return zlib.crc32(
        np.array([zlib.crc32(np.ravel(leaf).data) for leaf in jax.tree.leaves(tree)], "<u4").data
    )


def _notes_checksum(notes: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(notes, sort_keys=True).encode())


def _cause(error: Exception) -> str:
    if "No space left" in str(error):
        return "the disk is full"
    if "tree structures do not match" in str(error):
        return "its weights have other names than the model's, as when an extension has been edited"
    return str(error).partition("\n")[0][:200].rstrip(".")
