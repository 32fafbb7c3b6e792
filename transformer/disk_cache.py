"""Results that are slow to make and safe to lose, each under a hash of what it was made from."""

import contextlib
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from transformer import files
from transformer.errors import InputError

_MANIFEST = "manifest.json"
_CACHE_VERSION = 1  # Raise it when the same key would give other content.
_ABANDONED_SECONDS = 24 * 3600


def directory() -> Path:
    """Holds corpora, downloaded and tokenised, and compiled programs. It is safe to delete."""
    if chosen := os.environ.get("TRANSFORMER_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "transformer"


def entry(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The cache's directory for `key`, which `build` fills unless it is there and whole."""
    name = hashlib.sha256(repr((_CACHE_VERSION, key)).encode()).hexdigest()[:32]
    folder = _writable_cache() / kind / name
    if _is_whole(folder):
        return folder
    if folder.exists() and not _is_whole(folder):
        files.remove_directory(folder)
    for left in folder.parent.glob(f"*{files.PARTIAL}"):  # By a process that was killed.
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                files.remove_directory(left)
    try:
        with files.new_directory(folder) as partial:
            build(partial)
            files.write_json(partial / _MANIFEST, _sizes(partial))
    except OSError as error:
        if not _is_whole(folder):  # Else another process was quicker.
            raise InputError(
                f"Cannot write to the cache {folder.parent}: {error.strerror}. "
                "Set TRANSFORMER_CACHE to another directory."
            ) from None
    return folder


def _is_whole(folder: Path) -> bool:
    try:
        return files.read_json(folder / _MANIFEST) == _sizes(folder)
    except (InputError, OSError):
        return False


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name != _MANIFEST}


def _writable_cache() -> Path:
    with contextlib.suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
    return directory() if os.access(directory(), os.W_OK) else Path(_scratch().name)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="transformer-")
