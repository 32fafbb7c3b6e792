"""Text to token ids and back."""

from collections.abc import Mapping
from pathlib import Path

from transformer.errors import InputError
from transformer.runtime import files
from transformer.tokenizer.base import SpecialTokens, Tokenizer
from transformer.tokenizer.published import JsonTokenizer, MarianTokenizer
from transformer.tokenizer.raw_bytes import ByteTokenizer
from transformer.tokenizer.trained import SentencePieceTokenizer

__all__ = [
    "ByteTokenizer",
    "JsonTokenizer",
    "MarianTokenizer",
    "SentencePieceTokenizer",
    "SpecialTokens",
    "Tokenizer",
    "load",
    "read",
]

KINDS: dict[str, type[Tokenizer]] = {
    kind.kind: kind
    for kind in (SentencePieceTokenizer, JsonTokenizer, MarianTokenizer, ByteTokenizer)
}


def read(
    kind: str, directory: Path, special: SpecialTokens, made: Mapping[str, bytes] | None = None
) -> Tokenizer:
    """A tokenizer of this kind from its files in `directory`, but for those that are `made`."""
    optional = [name for name in KINDS[kind].optional_file_names if (directory / name).exists()]
    names, made = [*KINDS[kind].file_names, *optional], dict(made or {})
    try:
        contents = {name: (directory / name).read_bytes() for name in names if name not in made}
        contents |= made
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
