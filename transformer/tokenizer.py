"""Text to token ids and back."""

import abc
import dataclasses
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import sentencepiece

from transformer import files
from transformer.errors import InputError

_SPACE_MARK = "\u2581"  # SentencePiece's stand-in for a space.
_MOST_TRAINING_LINES = 1_000_000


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

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        self.contents = dict(contents)
        self.special = special

    @property
    @abc.abstractmethod
    def vocab_size(self) -> int: ...

    @abc.abstractmethod
    def encode(self, text: str, *, target: bool = False) -> list[int]:
        """Ids with no special tokens added. A few tokenizers treat the target side apart."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens."""

    @abc.abstractmethod
    def piece(self, token: int) -> str:
        """One token as the vocabulary spells it."""

    def sentence(self, text: str, *, target: bool = False) -> list[int]:
        """A whole sentence, as the encoder reads it or the decoder should write it."""
        return [*self.opening, *self.encode(text, target=target), self.special.end]

    @property
    def opening(self) -> list[int]:
        return [] if self.special.opening is None else [self.special.opening]

    def save(self, directory: Path) -> None:
        for name, content in self.contents.items():
            files.write(directory / name, content)
        description = {"kind": self.kind, **dataclasses.asdict(self.special)}
        files.write_json(directory / "special_tokens.json", description)


class SentencePieceTokenizer(Tokenizer):
    """Our own models' tokenizer. `decode(encode(text)) == text` for any text."""

    kind = "sentencepiece"
    file_names = ("sentencepiece.model",)

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        super().__init__(contents, special)
        proto = contents["sentencepiece.model"]
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
        self._mark_bytes = [self._pieces.piece_to_id(f"<0x{b:02X}>") for b in _SPACE_MARK.encode()]

    @classmethod
    def train(
        cls, lines: Sequence[str], vocab_size: int, algorithm: str = "bpe"
    ) -> "SentencePieceTokenizer":
        """Learns at most `vocab_size` pieces. Rare and unseen characters are spelled in bytes."""
        if len(lines) > _MOST_TRAINING_LINES:
            sample = np.random.default_rng(0).choice(len(lines), _MOST_TRAINING_LINES, False)
            lines = [lines[i] for i in sample]
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_writer=model,
                model_type=algorithm,
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                pad_id=0,
                eos_id=1,
                unk_id=2,
                bos_id=-1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise InputError(
                    f"data.vocab_size ({vocab_size}) is too small: the 256 bytes and this "
                    f"corpus's characters alone need {needed[1]}."
                ) from None
            raise InputError(f"Cannot learn a vocabulary from this corpus: {error}") from None
        # The decoder starts from <pad>, as in T5 and Marian.
        return cls({"sentencepiece.model": model.getvalue()}, SpecialTokens(start=0, end=1))

    @property
    def vocab_size(self) -> int:
        return int(self._pieces.get_piece_size())

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        # SentencePiece would turn a literal space mark into a space, so it goes in as bytes.
        first, *rest = text.split(_SPACE_MARK)
        ids: list[int] = self._pieces.encode(first)
        for part in rest:
            # A newline is in no piece, so it parts the text from the space that is put before it.
            ids += self._mark_bytes + self._pieces.encode("\n" + part)[2:]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        unknown, size = self._pieces.unk_id(), self.vocab_size
        return str(self._pieces.decode([int(i) for i in ids if i != unknown and i < size]))

    def piece(self, token: int) -> str:
        return str(self._pieces.id_to_piece(token))


KINDS: dict[str, type[Tokenizer]] = {kind.kind: kind for kind in (SentencePieceTokenizer,)}


def read(kind: str, directory: Path, special: SpecialTokens) -> Tokenizer:
    """A tokenizer of this kind from its files in `directory`."""
    names = KINDS[kind].file_names
    try:
        return KINDS[kind]({name: (directory / name).read_bytes() for name in names}, special)
    except OSError as error:
        raise InputError(f"Cannot read the tokenizer {error.filename}: {error.strerror}.") from None
    except Exception as error:  # The libraries raise no narrower type.
        raise InputError(f"{', '.join(names)} in {directory} is damaged: {error}") from None


def load(directory: Path) -> Tokenizer:
    """What `Tokenizer.save` wrote."""
    description: dict[str, Any] = files.read_json(directory / "special_tokens.json")
    return read(description.pop("kind"), directory, SpecialTokens(**description))
