"""Opens the glossaries and translation memories that a caller gives to a translator.

Both are applications, so they are imported only when one is used.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformer.errors import InputError
from transformer.storage.runs import Trained
from transformer.translation import model_task, options
from transformer.translation.requests import Requester

if TYPE_CHECKING:
    from transformer.translation.glossary.source_terms import Glossary
    from transformer.translation.glossary.target_terms import TermEncoder
    from transformer.translation.memory.store import Memory


class Resources:
    """Reads glossaries and memories for one model, and keeps what later calls can use again."""

    def __init__(self, trained: Trained, encoding: str | None) -> None:
        self._trained, self._encoding = trained, encoding

    def glossary(self, given: object, prefix: str) -> "Glossary | None":
        """Returns the glossary for a file or a dictionary, or None if none is given."""
        if given is None:
            return None
        from transformer.translation.glossary.source_terms import Glossary

        if isinstance(given, Glossary):
            return given
        if isinstance(given, str | Path):
            return self.read_glossary(given, prefix)
        if isinstance(given, Mapping):
            return Glossary(given)
        raise TypeError("glossary must be a file, or a dictionary of source and target terms.")

    def read_glossary(self, path: str | Path, prefix: str, **table_options: Any) -> "Glossary":
        """Reads a table as a glossary, with the columns of the task that `prefix` names."""
        from transformer.translation.glossary import table

        layout = table.Layout(encoding=self._encoding, **table_options)
        return table.read(path, layout, model_task.columns(self._trained, prefix.strip()))

    @functools.cached_property
    def term_encoder(self) -> "TermEncoder":
        from transformer.translation.glossary.target_terms import TermEncoder

        return TermEncoder(self._trained.tokenizer)

    def read_memory(self, path: str | Path, prefix: str, **table_options: Any) -> "Memory":
        """Reads a table as a memory, with the columns of the task that `prefix` names."""
        from transformer.translation.memory import store

        layout = store.Layout(encoding=self._encoding, **table_options)
        return store.Memory.read(path, layout, model_task.columns(self._trained, prefix.strip()))

    def memory(self, given: Any, prefix: str | None, tag: str | None = None) -> "Memory":
        """Returns the memory for a file or for pairs."""
        from transformer.translation.memory.store import Memory

        if isinstance(given, str | Path):
            return self.read_memory(given, self._trained.prefix(tag, prefix))
        return given if isinstance(given, Memory) else Memory(given)

    def memories(self, given: Any, requester: Requester, target_prefix: str) -> "list[Memory]":
        """Returns the caller's memory, and then the run's own if the task is that of training."""
        config, trained = requester.config, self._trained
        obstacle = options.obstacle_to_memory(config, trained.config, target_prefix)
        if given is not None and obstacle:
            raise InputError(f"A memory cannot be used with {obstacle}.")
        memories = [] if given is None else [self.memory(given, requester.prefix)]
        if obstacle or config.raw or not (config.own_memory and trained.memory):
            return memories
        is_trained_language = config.target_language in (None, trained.config.data.target_language)
        if requester.prefix == trained.prefix() and is_trained_language:
            memories.append(self._run_memory)
        return memories

    @functools.cached_property
    def _run_memory(self) -> "Memory":
        from transformer.translation.memory.store import Memory

        assert self._trained.memory
        return Memory.of_run(self._trained.memory)
