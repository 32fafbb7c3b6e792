"""Tokens that were added to a vocabulary, for the tokenizers that have no tokenizer.json."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

SETTINGS, ADDED = "tokenizer_config.json", "added_tokens.json"
LISTING = "added_tokens_decoder"  # The key in the settings that describes each added token.


class AddedTokens:
    """Those of added_tokens.json. Each is cut out of a text whole, before the rest is encoded."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        settings = json.loads(contents.get(SETTINGS, b"{}"))
        self.ids: dict[str, int] = json.loads(contents.get(ADDED, b"{}"))
        self.pieces = {token: piece for piece, token in self.ids.items()}
        listed = {piece: settings[LISTING][str(token)] for piece, token in self.ids.items()}
        self.special = {self.ids[piece] for piece, flags in listed.items() if flags.get("special")}
        whole = [] if settings.get("split_special_tokens") else sorted(listed, key=len)[::-1]
        self._pattern = re.compile("|".join(_pattern(listed[piece]) for piece in whole) or "(?!)")

    def encode(self, text: str, plain: Callable[[str], list[int]]) -> list[int]:
        """`plain` encodes the text between them."""
        ids, start = [], 0
        for found in self._pattern.finditer(text):
            ids += [*plain(text[start : found.start()]), self.ids[found[found.lastindex or 0]]]
            start = found.end()
        return ids + plain(text[start:])


def _pattern(flags: Mapping[str, Any]) -> str:
    token = f"({re.escape(flags['content'])})"
    token = f"(?<![^ ]){token}(?![^ ])" if flags.get("single_word") else token
    return r"\s*" * bool(flags.get("lstrip")) + token + r"\s*" * bool(flags.get("rstrip"))
