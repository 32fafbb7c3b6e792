"""What every tokenizer offers."""

import abc
import copy
import dataclasses
import hashlib
import json
import types
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from transformer.runtime import files
from transformer.tokenizer.added import SETTINGS
from transformer.tokenizer.languages import Layout, token_of


@dataclasses.dataclass(frozen=True)
class SpecialTokens:
    start: int  # What the decoder reads first.
    end: int
    opening: int | None = None  # Begins every source and target, as BART's <s> does.
    bare_prompts: bool = False  # A language model's prompt has no start token, as in GPT-2.


class Tokenizer(abc.ABC):
    """A vocabulary, made from files that it keeps in order to save them again."""

    kind: ClassVar[str]
    file_names: ClassVar[tuple[str, ...]]
    optional_file_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        self.contents = dict(contents)
        self.settings: Mapping[str, Any] = json.loads(contents.get(SETTINGS, b"{}"))
        self.special = special
        self.unknown_token: int | None = None  # None if the vocabulary can spell any text.
        self._is_unknown: dict[tuple[str, bool], bool] = {}

    # Of a model such as NLLB: the token of each language's code, and where it stands.
    languages: Mapping[str, int] = types.MappingProxyType({})
    layout: Layout | None = None
    _source_language: int | None = None  # Set by `between`.

    @property
    @abc.abstractmethod
    def vocab_size(self) -> int: ...

    @abc.abstractmethod
    def encode(self, text: str, *, target: bool = False) -> list[int]:
        """Ids with no special tokens added. A few tokenizers treat the target side apart."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens."""

    def decode_all(self, ids: Sequence[int]) -> str:
        """The text of `ids`, with special tokens spelled out."""
        return self.decode(ids)

    @abc.abstractmethod
    def piece(self, token: int) -> str:
        """One token as the vocabulary spells it."""

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        """A copy with a new token, after the old ones, for each tag and character that it lacks.

        A tag is one token at the start of a source. No normaliser changes the characters any more.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot take new tokens.")

    def with_known_spaces(self, source: str) -> str:
        """`source`, with a plain space for any other kind that the model has not learned."""
        return source

    def unknown_characters(self, text: str, *, target: bool = False) -> str:
        """Those characters of `text` that the vocabulary cannot spell, each once."""
        if self.unknown_token is None:
            return ""
        for character in set(text):
            if (character, target) not in self._is_unknown:
                ids = self.encode(character, target=target)
                self._is_unknown[character, target] = self.unknown_token in ids
        lacking = {character for character in text if self._is_unknown[character, target]}
        # A token such as <extra_id_0> may hold a character that has no token of its own.
        words = (word for word in text.split() if not lacking.isdisjoint(word))
        lost = "".join(w for w in words if self.unknown_token in self.encode(w, target=target))
        return "".join(character for character in dict.fromkeys(lost) if character in lacking)

    def unlearned_characters(self, source: str) -> str:
        """Those of a source that the model has all but never read."""
        return self.unknown_characters(source)

    def lost_characters(self, word: str) -> str:
        """Those of a target's word that do not come back when it is encoded and decoded."""
        ids = [token for token in self.encode(word, target=True) if token != self.unknown_token]
        back = self.decode_all(ids)
        return "" if back == word else "".join(Counter(word) - Counter(back))

    def untidied(self) -> Self:
        """A copy that writes a space before punctuation, where its settings would remove that."""
        if not self.settings.get("clean_up_tokenization_spaces"):
            return self
        changed = json.dumps({**self.settings, "clean_up_tokenization_spaces": False}, indent=2)
        return type(self)(self.contents | {SETTINGS: changed.encode()}, self.special)

    def sentence(self, text: str, *, target: bool = False) -> list[int]:
        """A whole sentence, as the encoder reads it or the decoder should write it."""
        before, after = (self.opening, [self.special.end]) if target else self.source_frame
        return [*before, *self.encode(text, target=target), *after]

    def sentences(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        return [self.sentence(text, target=target) for text in texts]

    def between(self, source: str | None, target: str | None, section: str = "") -> Self:
        """A copy whose sentences are marked with these of its `languages`.

        `section` is that of the config fields that a message is to name.
        """
        assert self.layout is not None
        result = copy.copy(self)
        result._source_language = token_of(source, self.languages, f"{section}source_language")
        token = token_of(target, self.languages, f"{section}target_language")
        if self.layout.target_starts:
            result.special = dataclasses.replace(self.special, start=token)
        else:
            result.special = dataclasses.replace(self.special, opening=token)
        return result

    @property
    def source_frame(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a source."""
        end, language = self.special.end, self._source_language
        if language is None or self.layout is None:
            return self.opening, [end]
        return ([], [end, language]) if self.layout.after_source else ([language], [end])

    def as_trained(self) -> Self:
        """For weights that we trained, which read a start token before every line and prompt."""
        trained = copy.copy(self)
        trained.special = dataclasses.replace(self.special, bare_prompts=False)
        return trained

    @property
    def fingerprint(self) -> str:
        """Changes with any of its files."""
        digest = hashlib.sha256(json.dumps(dataclasses.astuple(self.special)).encode())
        if self._source_language is not None:
            digest.update(str(self._source_language).encode())
        for name in sorted(self.contents):
            digest.update(self.contents[name])
        return digest.hexdigest()

    @property
    def opening(self) -> list[int]:
        return [] if self.special.opening is None else [self.special.opening]

    def plain_files(self) -> dict[str, bytes]:
        """Those from which its library alone tokenises as we do."""
        return {name: self.contents[name] for name in self.file_names}

    def save(self, directory: Path) -> None:
        for name, content in self.contents.items():
            files.write(directory / name, content)
        description = {"kind": self.kind, **dataclasses.asdict(self.special)}
        files.write_json(directory / "special_tokens.json", description)
