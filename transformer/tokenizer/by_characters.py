"""A vocabulary for words and short strings: single characters, and symbols such as phonemes."""

import itertools
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformer.metrics import strings
from transformer.tokenizer.trained import SPACE_MARK, SentencePieceTokenizer

_HANGUL = range(0xAC00, 0xD7A4)


def train(sides: Sequence[Sequence[str]], vocab_size: int) -> SentencePieceTokenizer:
    """On a side that is spelled in symbols, each is one token with the space before it."""
    lines = list(itertools.chain(*sides))
    symbols = sorted({SPACE_MARK + symbol for side in sides for symbol in strings.symbols(side)})
    settings: dict[str, Any] = {"character_coverage": 1.0, "user_defined_symbols": symbols}
    with tempfile.TemporaryDirectory() as folder:
        if _has_only_whole_syllables(set("".join(lines))):
            settings |= _hangul_in_letters(Path(folder))
        return SentencePieceTokenizer.train(lines, vocab_size, "char", **settings)


def _has_only_whole_syllables(characters: set[str]) -> bool:
    """Loose letters would come back joined."""
    has_letters = any("\u1100" <= c <= "\u11ff" for c in characters)
    return any(ord(c) in _HANGUL for c in characters) and not has_letters


def _hangul_in_letters(folder: Path) -> dict[str, str]:
    """The rules that read each of Korean's 11,172 syllables as its letters, and write it whole."""
    rows = [
        (f"{code:X}", " ".join(f"{ord(c):X}" for c in unicodedata.normalize("NFD", chr(code))))
        for code in _HANGUL
    ]
    files = {}
    for name, order in (("normalization_rule_tsv", 1), ("denormalization_rule_tsv", -1)):
        (folder / name).write_text("".join("\t".join(row[::order]) + "\n" for row in rows))
        files[name] = str(folder / name)
    return files
