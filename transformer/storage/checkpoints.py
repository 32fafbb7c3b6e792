"""Numbered Orbax checkpoints in one directory.

Orbax's manager takes a second to import, and counts uncommitted folders or else misses old ones.
"""

import contextlib
import functools
import json
import logging
import shutil
import tempfile
import textwrap
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from transformer.errors import InputError
from transformer.interface import Tree
from transformer.runtime import files, hosts
from transformer.storage import arrays
from transformer.storage.writer import Writer

log = logging.getLogger(__name__)

_MARKER = ".orbax-checkpoint-tmp-in-place"
# A checkpoint is committed once it has the first of these files, which Orbax writes.
_COMMIT, _METADATA = "commit_success.txt", "_CHECKPOINT_METADATA"


class Restored(NamedTuple):
    step: int
    trees: dict[str, Tree]
    notes: dict[str, Any]


class Checkpoints:
    """Each holds named trees of plain host arrays, so it opens on any devices, and JSON notes.

    A checkpoint is renamed into place once it is complete. Where folders cannot be renamed, as in
    an object store, a marker stands beside it for as long as it is being written or removed.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def steps(self) -> list[int]:
        """The committed checkpoints, oldest first. A folder's name alone does not make one."""
        folders = {path.parent for path in self.directory.rglob(_COMMIT)}
        # Early versions of Orbax 0.12 write no such file, not for an item either.
        described = (path.parent for path in self.directory.rglob(_METADATA))
        folders |= {folder for folder in described if folder / "notes" not in folders}
        return [step for step in self._numbered() if self.directory / str(step) in folders]

    def unfinished(self) -> list[Path]:
        return list(self.directory.glob("*.orbax-checkpoint-tmp*"))

    def save(
        self,
        step: int,
        trees: Mapping[str, Tree],
        notes: Mapping[str, Any],
        *,
        keep: int,
        writer: Writer | None = None,
    ) -> None:
        """All hosts call it together, and the first one writes.

        With a `writer`, it returns once the arrays are copied from the devices.
        """
        trees = hosts.gathered(_without_keys(dict(trees)))
        if hosts.is_leader():
            task = functools.partial(self._save, step, trees, dict(notes), keep)
            writer.submit(task) if writer else task()

    def _save(self, step: int, trees: dict[str, Tree], notes: dict[str, Any], keep: int) -> None:
        """Older checkpoints go only once this one is whole."""
        path = self.directory / str(step)
        checksums = {name: _checksum(tree) for name, tree in trees.items()}
        signed = {**notes, "checksums": checksums | {"notes": _notes_checksum(notes)}}
        try:
            if self._renames:
                arrays.write(path, trees, signed)
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    arrays.write(Path(scratch, path.name), trees, signed)
                    with self._changing(step):
                        files.copy_directory(Path(scratch, path.name), path, last=_COMMIT)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            with contextlib.suppress(OSError):
                self._remove_unfinished()
            raise OSError(
                f"Cannot save {path}: {_cause(error)}. Earlier checkpoints are whole, and the "
                "same command resumes from the newest."
            ) from error
        for old in [old for old in self.steps() if old <= step][:-keep]:
            with self._changing(old):
                files.remove_directory(self.directory / str(old))

    def newest(self, shapes: Mapping[str, Tree], or_older: bool = True) -> Restored:
        """The trees named in `shapes`. With `or_older`, damaged checkpoints are passed over."""
        failures: dict[int, InputError] = {}
        # Listed anew each time, since a trainer may replace a checkpoint while it is being read.
        while untried := [step for step in self.steps() if step not in failures]:
            try:
                restored = self._restore(untried[-1], shapes)
            except InputError as error:
                if not or_older and self.steps()[-1:] == untried[-1:]:
                    earlier = " Move it away to use the one before it." * (len(untried) > 1)
                    raise InputError(f"{error}{earlier}") from None
                failures[untried[-1]] = error
                continue
            for step in failures.keys() & self.steps():
                log.warning("%s Falling back to step %d.", failures[step], restored.step)
            return restored
        raise next(iter(failures.values()), InputError(f"{self.directory} has no checkpoint yet."))

    def rewind(self, step: int, label: str) -> None:
        """Renames the checkpoints after `step` to STEP.`label`, and removes unfinished ones."""
        self._remove_unfinished()
        for later in (later for later in self._numbered() if later > step):
            path, aside = self.directory / str(later), self.directory / f"{later}.{label}"
            if files.is_empty(path):
                files.remove_directory(path)
                continue
            files.remove_directory(aside)
            if self._renames:
                path.rename(aside)
                continue
            files.copy_directory(path, aside)
            with self._changing(later):
                files.remove_directory(path)

    def _numbered(self) -> list[int]:
        """The steps that have a folder, and no marker."""
        names = {path.name for path in self.directory.glob("*")}
        return sorted(int(n) for n in names if n.isdecimal() and n + _MARKER not in names)

    @functools.cached_property
    def _renames(self) -> bool:
        return files.renames_directories(self.directory)

    @contextlib.contextmanager
    def _changing(self, step: int) -> Iterator[None]:
        """The marker stays if the block fails, since the checkpoint is then not whole."""
        marker = self.directory / f"{step}{_MARKER}"
        if not self._renames:
            files.write(marker, "The checkpoint of this step is not whole.\n")
        yield
        if not self._renames:
            marker.unlink()

    def _restore(self, step: int, shapes: Mapping[str, Tree]) -> Restored:
        wanted, shapes = dict(shapes), _without_keys(dict(shapes))
        path = self.directory / str(step)
        try:
            with _local(path, ["notes", *shapes]) as folder:
                trees, notes = arrays.read(folder, shapes)
            expected = notes.pop("checksums")
        except (MemoryError, ConnectionError):  # Neither means that the checkpoint is damaged.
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
        for marker in self.directory.glob(f"*{_MARKER}"):
            files.remove_directory(self.directory / marker.name.removesuffix(_MARKER))
            marker.unlink()
        for path in (*self.unfinished(), *self.directory.glob(f"*{files.PARTIAL}")):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def _local(path: Path, items: Iterable[str]) -> Iterator[Path]:
    """The checkpoint itself, or else a copy of these items from its store."""
    if not files.is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for item in items:
                files.copy_directory(path / item, Path(scratch, item))
            for own in (own for own in path.glob("*") if own.name in (_COMMIT, _METADATA)):
                Path(scratch, own.name).write_bytes(own.read_bytes())
        except FileNotFoundError:  # A trainer has just replaced it.
            raise
        except OSError as error:
            raise ConnectionError(f"Cannot copy {path} to {scratch}: {error.strerror}.") from error
        yield Path(scratch)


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
    return textwrap.shorten(str(error).partition("\n")[0], 200, placeholder=" [...]").rstrip(".")
