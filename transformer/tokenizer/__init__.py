"""Text to token ids and back."""

from pathlib import Path
from typing import Any

from transformer import files
from transformer.errors import InputError
from transformer.tokenizer.base import SpecialTokens, Tokenizer
from transformer.tokenizer.published import JsonTokenizer, MarianTokenizer
from transformer.tokenizer.trained import SentencePieceTokenizer

__all__ = [
    "JsonTokenizer",
    "MarianTokenizer",
    "SentencePieceTokenizer",
    "SpecialTokens",
    "Tokenizer",
    "load",
    "read",
]

KINDS: dict[str, type[Tokenizer]] = {
    kind.kind: kind for kind in (SentencePieceTokenizer, JsonTokenizer, MarianTokenizer)
}


def read(kind: str, directory: Path, special: SpecialTokens) -> Tokenizer:
    """A tokenizer of this kind from its files in `directory`."""
    optional = [name for name in KINDS[kind].optional_file_names if (directory / name).exists()]
    names = [*KINDS[kind].file_names, *optional]
    try:
        return KINDS[kind]({name: (directory / name).read_bytes() for name in names}, special)
    except OSError as error:
        raise InputError(f"Cannot read the tokenizer {error.filename}: {error.strerror}.") from None
    except Exception as error:  # The libraries raise no narrower type.
        raise InputError(f"Cannot read {', '.join(names)} in {directory}: {error}") from None


def load(directory: Path) -> Tokenizer:
    """What `Tokenizer.save` wrote."""
    description: dict[str, Any] = files.read_json(directory / "special_tokens.json")
    return read(description.pop("kind"), directory, SpecialTokens(**description))
