"""Decides which files of a folder `decode` translates, and where each translation may be written.

A file that exists is replaced only if it is a catalogue that is filled in place, or if `decode`
wrote it from the same folder and nobody has changed it since.
"""

import collections
import contextlib
import hashlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from transformer.cli import file_kinds, inputs
from transformer.data.reading import catalogues
from transformer.errors import InputError
from transformer.runtime import disk_cache, files, permissions, user_files

log = logging.getLogger(__name__)

_MOST_NAMED = 10
_NOT_PROSE = re.compile(r"(?i)(cmakelists|robots|constraints|requirements.*)\.txt")


class FolderPlan:
    """The files of an input folder, each with its place in the output folder or its reason not to.

    Attributes:
        destinations: The output's path for each file that is to be translated.
    """

    def __init__(self, input: str, output: str | None, other_inputs: Sequence[str]) -> None:
        """Looks through the folder. The `other_inputs`, such as a glossary, are left out of it."""
        if output is None:
            raise InputError(f"{input} is a folder, so it needs a folder as --output.")
        self._input, self._output = files.local(input), files.local(output)
        if not self._output.is_dir() and (
            self._output.exists() or file_kinds.is_known(file_kinds.suffix(self._output.name))
        ):
            raise InputError(f"{input} is a folder, so --output must be one, and not {output}.")
        self._is_in_place = inputs.is_same_file(input, output)
        self._other_inputs, self._written = other_inputs, _WrittenFiles(self._input)
        self._left_out: dict[str, list[str]] = collections.defaultdict(list)

        self.destinations: dict[Path, Path] = {}
        for source in self._files_in(self._input):
            destination = self._output / _translations_name(source).relative_to(self._input)
            if reason := self._obstacle(source, destination):
                self.leave_out(source, reason)
            else:
                _refuse_unwritable(destination)
                self.destinations[source] = destination
        self._versions = {path: _version(path) for path in self.destinations.values()}

    def name(self, source: Path) -> str:
        """Returns a file's path within the input folder."""
        return str(source.relative_to(self._input))

    def leave_out(self, source: Path, reason: str) -> None:
        """Takes a file out of the plan. The `reason` continues the words "Left out, since"."""
        self.destinations.pop(source, None)
        self._left_out[reason].append(self.name(source))

    def log_left_out(self) -> None:
        """Tells of the files that have been left out since the last call."""
        for reason, names in self._left_out.items():
            listed = ", ".join(names[:_MOST_NAMED])
            if len(names) > _MOST_NAMED:
                listed += f" and {len(names) - _MOST_NAMED:,} more"
            log.warning("Left out, since %s: %s", reason, listed)
        self._left_out.clear()

    def write(self, translations: dict[Path, bytes]) -> int:
        """Writes each source's translation, and returns how many files that makes."""
        try:
            for source, content in translations.items():
                destination = self.destinations[source]
                if _version(destination) != self._versions[destination]:
                    self.leave_out(source, "the output's file has changed during the work")
                    continue
                if not self._is_in_place:  # A catalogue that is filled in place is the user's.
                    self._written.add(destination, content)
                files.write(destination, content)
        finally:
            self._written.save()
        return len(self.destinations)

    def _files_in(self, folder: Path) -> Iterator[Path]:
        """Yields the regular files at any depth, other than hidden ones and earlier outputs."""
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.name == "node_modules":
                self.leave_out(path, "hidden files and installed packages are not looked at")
            elif self._written.has_place(path):
                self.leave_out(path, "it is an earlier translation of this folder")
            elif path.is_file():
                yield path
            elif path.is_symlink() or not path.is_dir():
                self.leave_out(path, "special files and links to folders are not followed")
            elif not inputs.is_same_file(str(path), str(self._output)):
                yield from self._files_in(path)

    def _obstacle(self, source: Path, destination: Path) -> str | None:
        """Returns the reason why a file is not translated to this destination, if there is one."""
        kind = file_kinds.suffix(source.name)
        if kind not in (*file_kinds.DOCUMENT_FORMATS, "txt") or _NOT_PROSE.fullmatch(source.name):
            return "only documents and .txt files of prose are translated, and nothing is copied"
        if any(inputs.is_same_file(str(source), other) for other in self._other_inputs):
            return "another flag names it"
        if kind == "pot" and _translations_name(source).exists():
            return "a .po file of the same name takes the template's place"
        relative = destination.relative_to(self._output)
        if any((self._output / part).is_symlink() for part in (relative, *relative.parents[:-1])):
            return "nothing is written through a symbolic link"
        if self._is_in_place and kind != "pot":
            return None if kind in catalogues.SUFFIXES else "only catalogues are filled in place"
        if destination.exists() and not self._written.is_unchanged(destination):
            return "the output has such a file, which may be your own work (delete it to renew it)"
        return None


class _WrittenFiles:
    """The digests of the files that were written from one folder. They are kept in the cache."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
        self._path = disk_cache.directory() / "folders" / f"{name}.json"
        self._digests: dict[str, str] = {}
        with contextlib.suppress(InputError):  # Without the record, every file is the user's.
            self._digests = files.read_json(self._path)

    def has_place(self, path: Path) -> bool:
        return _key(path) in self._digests

    def is_unchanged(self, path: Path) -> bool:
        return path.is_file() and self._digests.get(_key(path)) == user_files.digest(path)

    def add(self, path: Path, content: bytes) -> None:
        self._digests[_key(path)] = hashlib.sha256(content).hexdigest()

    def save(self) -> None:
        with contextlib.suppress(InputError, OSError):  # A cache may be read-only.
            files.write_json(self._path, self._digests, permissions.OWNER)


def _key(path: Path) -> str:
    return (path.parent.resolve() / path.name).as_uri()


def _translations_name(source: Path) -> Path:
    """Returns the path with the suffix of its translation, which for a template is .po."""
    return source.with_name(re.sub(r"(?i)\.pot(?=(\.gz)?$)", ".po", source.name))


def _version(path: Path) -> tuple[int, int] | None:
    return files.version(path) if path.exists() else None


def _refuse_unwritable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is read-only.")
