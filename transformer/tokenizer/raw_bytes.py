"""The tokenizer of ByT5, which has no vocabulary to learn."""

from collections.abc import Sequence
from typing import Self

from transformer.errors import InputError
from transformer.tokenizer.base import Tokenizer
from transformer.tokenizer.published import SETTINGS

_RESERVED = ("<pad>", "</s>", "<unk>")
_BYTES = range(len(_RESERVED), len(_RESERVED) + 256)


class ByteTokenizer(Tokenizer):
    """Three reserved tokens, and then one for each byte of UTF-8."""

    kind = "bytes"
    file_names = (SETTINGS,)

    @property
    def vocab_size(self) -> int:
        return _BYTES.stop

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        if tags:
            raise InputError("A model that reads bytes takes no tags. Use data.source_prefix.")
        return self

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        return [_BYTES.start + byte for byte in text.encode()]

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(i - _BYTES.start for i in ids if i in _BYTES).decode(errors="ignore")

    def decode_all(self, ids: Sequence[int]) -> str:
        parts = (bytes([i - _BYTES.start]) if i in _BYTES else self.piece(i).encode() for i in ids)
        return b"".join(parts).decode(errors="ignore")

    def piece(self, token: int) -> str:
        if token >= _BYTES.stop:
            return f"<extra_id_{token - _BYTES.stop}>"
        if token < _BYTES.start:
            return _RESERVED[token]
        byte = token - _BYTES.start
        return chr(byte) if 32 < byte < 127 else f"<0x{byte:02X}>"
