"""Text to token ids and back."""

from pathlib import Path

from transformer.errors import InputError
from transformer.runtime import files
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
        contents = {name: (directory / name).read_bytes() for name in names}
        if not all(contents.values()):
            raise ValueError("a file is empty.")
        return KINDS[kind](contents, special)
    except OSError as error:
        raise InputError(f"Cannot read the tokenizer {error.filename}: {error.strerror}.") from None
    except Exception as error:  # The libraries raise no narrower type.
        raise InputError(f"Cannot read {', '.join(names)} in {directory}: {error}") from None


def load(directory: Path) -> Tokenizer:
    """What `Tokenizer.save` wrote."""
    path = directory / "special_tokens.json"
    description = files.read_json(path)
    try:
        kind, special = KINDS[description.pop("kind")].kind, SpecialTokens(**description)
    except (KeyError, TypeError):
        raise InputError(f"{path} must give a kind ({', '.join(KINDS)}), start and end.") from None
    return read(kind, directory, special)
