"""Reads a file that the user has named, whether it is on this host or in an object store."""

import hashlib
import io
from pathlib import Path
from typing import cast

from transformer.errors import InputError
from transformer.runtime import disk_cache, files
from transformer.runtime.remote import Url

_copies: dict[object, Path] = {}


def readable(name: files.Name) -> Path:
    """A local path to read from. A store's file, or a folder's files, are copied to the cache."""
    if not isinstance(url := cast(object, files.locate(name)), Url):
        return files.locate(name)
    try:
        is_folder = url.is_dir()
        objects = [one for one in url.glob("*") if not one.is_dir()] if is_folder else [url]
        key = tuple((str(one), one.version()) for one in objects)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None

    def download(folder: Path) -> None:
        for one in objects:
            try:
                one.download(folder / one.name)
            except OSError as error:
                raise InputError(f"Cannot copy {one} to {folder}: {error.strerror}.") from None

    if key not in _copies or not _copies[key].exists():  # The cache would hash it at each use.
        _copies[key] = disk_cache.entry("downloads", key, download)
    return _copies[key] if is_folder else _copies[key] / url.name


def opened(name: files.Name) -> io.FileIO:
    """A user's file, to read, without a buffer."""
    try:
        return readable(name).open("rb", buffering=0)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def digest(name: files.Name) -> str:
    with io.BufferedReader(opened(name)) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
