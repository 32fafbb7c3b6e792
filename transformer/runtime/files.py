"""Opening files, and writing them so that a failure loses nothing."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from transformer.errors import InputError

PARTIAL = ".partial"

Name = str | Path


def local(name: Name) -> Path:
    """The path that a user's name for a file means. A URL is refused, not taken for a folder."""
    path = Path(name).expanduser()  # This makes gs:/bucket of gs://bucket.
    if re.match(r"[A-Za-z][\w+.-]+:/", str(name)) and ("://" in str(name) or not path.exists()):
        raise InputError(f"{name} is a URL, and only local paths are supported. Mount or copy it.")
    return path


def opened(name: Name) -> io.FileIO:
    """A user's file, to read, without a buffer."""
    try:
        return local(name).open("rb", buffering=0)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def digest(name: Name) -> str:
    with io.BufferedReader(opened(name)) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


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
    partial = _partial(destination)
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
    except OSError as error:
        error.filename = error.filename or str(path)  # A full disk's error names no file.
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """A directory to fill, which gets the name `path` only if the block succeeds."""
    partial = _partial(path)
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_directory(path: Path) -> None:
    """Renames it first, so that no half of it is ever found under its name."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path.rename(_partial(path)))


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def append(path: Path, text: str) -> None:
    """Adds to a log, and sees that it is on the disk before whatever is written next."""
    try:
        with path.open("ab") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        error.filename = str(path)
        raise


def json_line(row: object) -> str:
    """JSON that holds none of Unicode's other line breaks, and nothing that a terminal obeys."""
    breaks = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
    return json.dumps(row, ensure_ascii=False).translate(breaks)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return value
