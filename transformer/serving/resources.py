"""Gives each served direction its own part of a memory or a glossary, as the files are now."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from transformer.data import language_codes
from transformer.data.reading import headings
from transformer.errors import InputError
from transformer.serving import watching
from transformer.translation.glossary import table as glossary_table
from transformer.translation.glossary.source_terms import Glossary
from transformer.translation.job import Job
from transformer.translation.memory import store

log = logging.getLogger(__name__)

Codes = tuple[str, str]  # The source and the target language of a direction.
Contents = store.Memory | Glossary

# A job is made with these entries, so that its searches are compiled for a memory or a glossary
# whatever the files hold. `Resource.applied` replaces them.
PLACEHOLDER = {"placeholder": "placeholder"}


class Resource:
    """A table or a folder of catalogues that serves some directions as a memory or a glossary."""

    def __init__(self, kind: str, path: str, layout: Any, directions: Sequence[Codes]) -> None:
        """Reads the "memory" or "glossary" at `path`, and refuses one that fits no direction."""
        self._kind, self._path, self._layout, self._directions = kind, path, layout, directions
        self._contents: dict[Codes, Contents] = {}
        self._watcher = watching.Watcher(path, self._read)

    def applied(self, job: Job, direction: Codes) -> Job:
        """Returns a job that has a direction's current entries in place of `PLACEHOLDER`."""
        self._watcher.refresh()
        contents: Any = self._contents.get(direction)
        if self._kind == "glossary":
            return dataclasses.replace(job, glossary=contents)
        given = [] if contents is None else [contents]
        return dataclasses.replace(job, memories=[*given, *job.memories[1:]])

    def _read(self) -> watching.Commit:
        contents, errors = {}, {}
        for direction in self._directions:
            try:
                contents[direction] = self._read_direction(direction)
            except InputError as error:
                errors[direction] = error
        if not contents:
            raise errors[next(iter(self._contents), self._directions[0])]
        return functools.partial(self._commit, contents, errors)

    def _commit(self, contents: dict[Codes, Contents], errors: Mapping[Codes, InputError]) -> None:
        """Puts new contents to use. A direction that could not be read keeps its earlier ones."""
        for direction in self._directions:
            name = f"The {self._kind} for {' to '.join(direction)}"
            earlier = len(self._contents.get(direction, ()))
            if direction in errors:
                state = "keeps its earlier entries" if earlier else "is empty"
                log.warning("%s %s. %s", name, state, errors[direction])
            elif (size := len(contents[direction])) < earlier:
                log.warning("%s has shrunk from %d entries to %d.", name, earlier, size)
            else:
                log.info("%s has %d %s.", name, size, "entry" if size == 1 else "entries")
        self._contents = self._contents | contents

    def _read_direction(self, direction: Codes) -> Contents:
        columns = dict(zip(("source", "target"), direction, strict=True))
        read = glossary_table.read if self._kind == "glossary" else store.Memory.read
        contents: Contents = read(self._path, self._layout, columns)
        for index, (side, code) in enumerate(columns.items()):
            served = {codes[index] for codes in self._directions}
            self._check_language(side, contents.column_names.get(side, ""), code, served)
        if isinstance(contents, store.Memory):
            contents.nearest("a")  # This builds its index, for which no request should wait.
        return contents

    def _check_language(self, side: str, column: str, code: str, served: set[str]) -> None:
        """Refuses a column unless it is sure to be in the language `code`, among those `served`."""
        is_only_language = len(served) == 1
        if is_only_language and getattr(self._layout, f"{side}_column"):
            return
        language = column if column in served else headings.language(column)
        if language and code not in language_codes.closest(language, served):
            raise InputError(f"The {side} language of {self._path} is {language}, and not {code}.")
        if not (language or is_only_language):
            raise InputError(
                f"{self._path} does not name its {side} language, which could be "
                f"{' or '.join(sorted(served))}. Head its columns with language codes, or give "
                f'--{self._kind} once for each --model, with "" for none.'
            )
