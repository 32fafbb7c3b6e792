"""Writing files so that a failure loses nothing, and where caches go."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from transformer.errors import InputError

PARTIAL = ".partial"


def cache_dir() -> Path:
    """Holds downloaded corpora and compiled programs. It is safe to delete."""
    if chosen := os.environ.get("TRANSFORMER_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "transformer"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory.")
    is_descriptor = str(path.absolute().parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    if path.exists() and (is_descriptor or not path.is_file()):  # These must not be replaced.
        with path.open("ab") as stream:
            yield stream
        return
    destination = path.resolve()
    partial = destination.with_name(f"{destination.name}.{os.getpid()}{PARTIAL}")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        stream = partial.open("wb")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if destination.exists():
            shutil.copymode(destination, partial)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return value
