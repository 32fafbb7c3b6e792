"""Paths in an object store, such as gs://bucket/runs/a, through the client of `etils.epath`.

A store has no folders, no appending, no locks and no renaming. It writes each object whole.

`epath.Path` itself is not used, because it commits an interrupted upload, and its `is_dir` returns
False when access is denied.
"""

import contextlib
import dataclasses
import errno
import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

SCHEMES = ("gs", "s3", "az")


@dataclasses.dataclass(frozen=True, order=True)
class Url:
    """The part of `pathlib.Path` that runs and corpora need. Every failure is an OSError."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: object) -> "Url":
        return Url(f"{self.text}/{name}")

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0]) if self.text.count("/") > 2 else self

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_fifo(self) -> bool:
        return False

    def version(self) -> tuple[int, int]:
        """Returns the object's size, and a number that changes whenever it is written."""
        with self._store() as store:
            return store.size(self.text), store.checksum(self.text)

    def glob(self, pattern: str) -> list["Url"]:
        """Returns the direct children whose names match `pattern`."""
        with contextlib.suppress(FileNotFoundError), self._store() as store:
            paths = {path.rstrip("/") for path in store.ls(self.text, detail=False)}
            # A console or a mount makes a folder as an empty object, which is listed in itself.
            names = [x.rpartition("/")[2] for x in paths - {self._key()}]
            return [self / name for name in sorted(fnmatch.filter(names, pattern))]
        return []

    def rglob(self, pattern: str) -> list["Url"]:
        """Returns the objects at any depth whose names match `pattern`, from one listing."""
        with self._store() as store:
            prefix_length, paths = len(self._key()), store.find(self.text)
        matching = (x for x in paths if fnmatch.fnmatchcase(x.rpartition("/")[2], pattern))
        return [Url(self.text + path[prefix_length:]) for path in matching]

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Does nothing, since a folder exists as soon as it has an object."""

    def read_bytes(self) -> bytes:
        with self._store() as store:
            return bytes(store.cat_file(self.text))

    def write_bytes(self, content: bytes) -> None:
        with self._store() as store:
            store.pipe_file(self.text, content)

    def download(self, to: Path) -> None:
        with self._store() as store:
            store.get_file(self.text, str(to))

    def upload(self, local: Path) -> None:
        with self._store() as store:
            store.put_file(str(local), self.text)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with self._store() as store:
                store.rm_file(self.text)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def rmtree(self) -> None:
        with self._store() as store:
            for path in store.find(self.text):  # `rm` would take a name such as a[1] for a pattern.
                with contextlib.suppress(FileNotFoundError):
                    store.rm_file(path)

    def _key(self) -> str:
        """Returns this path as the store lists it, without the scheme."""
        from fsspec.core import strip_protocol

        return str(strip_protocol(self.text))

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._store() as store:
            return str(store.info(self.text)["type"])
        return None

    @contextlib.contextmanager
    def _store(self) -> Iterator[Any]:
        """Yields the store's fsspec file system, and turns its errors into OSError."""
        import fsspec.config
        from etils.epath import backend

        # A cached listing would never show what another process writes.
        for protocol in ("gs", "gcs", "s3", "az", "abfs"):
            fsspec.config.conf.setdefault(protocol, {}).setdefault("use_listings_cache", False)
        try:
            yield backend.fsspec_backend.fs(self.text)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.text) from None
        except Exception as error:  # Each store's client has types of its own.
            cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
            raise OSError(errno.EIO, cause or type(error).__name__, self.text) from error
