"""Makes a published tokenizer's normaliser leave some characters as they are.

Most apply NFKC, which turns ² into 2, and SentencePiece also turns U+200C into a space. Its rules
are a table, which transformers reads from the tokenizer's files, so an export has the change too.
"""

import base64
import functools
import unicodedata
from typing import Any

import sentencepiece


@functools.lru_cache(maxsize=1)  # Marian has the same table for both sides.
def table_keeping(table: bytes, characters: str) -> bytes:
    """SentencePiece's compiled rules without those for `characters`. Accents are still composed."""
    from sentencepiece import sentencepiece_model_pb2 as messages

    spec, kept = messages.NormalizerSpec, set(characters)  # type: ignore[attr-defined]
    if not (table and kept):
        return table
    sentencepiece.set_min_log_level(2)
    old = sentencepiece.SentencePieceNormalizer(normalizer_spec=spec(precompiled_charsmap=table))
    if all(character in old.normalize(character) for character in kept):
        return table
    rules = [
        (before, after)
        for before, after in old.decompile()
        if kept.isdisjoint(before) or after == unicodedata.normalize("NFC", before)
    ]
    if not rules:
        return b""
    new = sentencepiece.SentencePieceNormalizer(norm_map=rules)
    return bytes(spec.FromString(new.serialized_normalizer_spec()).precompiled_charsmap)


def step_keeping(step: Any, characters: str) -> Any:
    """The same for the normalizer or the pre_tokenizer of a tokenizer.json."""
    match step:
        case {"type": "Sequence"}:
            (key,) = step.keys() - {"type"}
            return step | {key: [step_keeping(one, characters) for one in step[key]]}
        case {"type": "Precompiled", "precompiled_charsmap": str(table)}:
            table = base64.b64encode(table_keeping(base64.b64decode(table), characters)).decode()
            return step | {"precompiled_charsmap": table} if table else {"type": "NFC"}
        case {"type": "NFKC"} if not unicodedata.is_normalized("NFKC", characters):
            return step_keeping(
                {"type": "Precompiled", "precompiled_charsmap": _nfkc()}, characters
            )
        case {"type": "WhitespaceSplit"} if any(map(str.isspace, characters)):
            at_spaces = {"pattern": {"String": " "}, "behavior": "Removed", "invert": False}
            return {"type": "Split", **at_spaces}
    return step


def _nfkc() -> str:
    from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec  # type: ignore[attr-defined]

    spec = sentencepiece.SentencePieceNormalizer(rule_name="nfkc").serialized_normalizer_spec()
    return base64.b64encode(NormalizerSpec.FromString(spec).precompiled_charsmap).decode()
