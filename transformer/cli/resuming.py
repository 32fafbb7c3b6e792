"""Keeps the finished portions of a long document, so that a second try goes on from there.

They are in the cache, for their owner alone, until the document is written.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from transformer.data.reading import text
from transformer.errors import InputError
from transformer.runtime import devices, disk_cache, files
from transformer.translation.results import Hypothesis

if TYPE_CHECKING:
    from transformer.translation.prose import Prose

log = logging.getLogger(__name__)

_CACHE_KIND, _FILE = "documents", "portion.json"
_PORTIONS_IN_A_WINDOW = 8  # A CPU takes minutes for a whole window, which is too much to lose.


class ResumableTranslation:
    """Translates a document's lines in portions, and saves each finished portion in the cache."""

    def __init__(self) -> None:
        self.best: dict[str, Hypothesis] = {}  # The best hypothesis of each finished line.
        self._folders: list[Path] = []
        self._kept_lines = self._total_lines = 0

    def translate(
        self, lines: list[str], prose: "Prose", settings: Callable[[], object]
    ) -> list[str]:
        """Returns the translations of the lines, of which an earlier try may have saved some.

        `settings` returns all else that decides the translations, or None if that is unknown.
        """
        self._total_lines = len(lines)
        size = max(devices.lines_at_once() // _PORTIONS_IN_A_WINDOW, 1)
        portions = list(text.windows(lines, size))
        digest = None  # Without it, nothing is saved or restored.
        if len(portions) > 1 and (known_settings := settings()):
            digest = hashlib.sha256(repr((known_settings, size, lines)).encode()).hexdigest()
            self._restore(digest, portions)
        with tqdm(
            total=len(lines),
            initial=self._kept_lines,
            unit=" paragraphs",
            leave=False,
            disable=None,
        ) as bar:
            # The cache may have lost any portion, so several runs of them may be left to do.
            runs = itertools.groupby(range(len(portions)), lambda i: portions[i][0] in self.best)
            for indices in [list(run) for is_kept, run in runs if not is_kept]:
                results = prose.search_windows(
                    [portions[index] for index in indices],
                    first_line=indices[0] * size + 1,
                    on_progress=bar.update,
                )
                with contextlib.closing(results):
                    for index, hypotheses in zip(indices, results, strict=True):
                        self.best.update(zip(portions[index], hypotheses, strict=True))
                        if digest:
                            self._save((digest, index), hypotheses)
        return [self.best[line].text for line in lines]

    @contextlib.contextmanager
    def until_written(self) -> Iterator[None]:
        """Removes what was kept if the block succeeds, and otherwise tells the user of it."""
        try:
            yield
        except BaseException as error:
            if self._kept_lines:
                log.warning(
                    "The work was stopped before its end. The translations of %s "
                    "paragraphs are kept in %s, and the same command goes on from there.",
                    self._kept_of_total(),
                    self._folders[0].parent,
                )
            elif not isinstance(error, Exception):  # An error has a message of its own.
                log.warning("The work was stopped before its end, and none of it is kept.")
            raise
        for folder in self._folders:
            with contextlib.suppress(OSError):  # A cache may be read-only.
                files.remove_directory(folder)

    def _restore(self, digest: str, portions: list[list[str]]) -> None:
        for index, portion in enumerate(portions):
            if folder := disk_cache.find(_CACHE_KIND, (digest, index)):
                saved = files.read_json(folder / _FILE)["best"]
                hypotheses = [Hypothesis(**fields) for fields in saved]
                self.best.update(zip(portion, hypotheses, strict=True))
                self._count_kept(folder, len(portion))
        if self._kept_lines:
            log.info("Resuming: an earlier try translated %s paragraphs.", self._kept_of_total())

    def _save(self, key: object, hypotheses: list[Hypothesis]) -> None:
        def build(folder: Path) -> None:
            files.write_json(folder / _FILE, {"best": list(map(dataclasses.asdict, hypotheses))})

        with contextlib.suppress(InputError):  # A full cache is no reason to stop translating.
            self._count_kept(disk_cache.entry(_CACHE_KIND, key, build), len(hypotheses))

    def _count_kept(self, folder: Path, count: int) -> None:
        self._folders.append(folder)
        self._kept_lines += count

    def _kept_of_total(self) -> str:
        return f"{self._kept_lines:,} of {self._total_lines:,}"
