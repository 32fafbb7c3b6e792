"""Opens a checkpoint's tokenizer, with what transformers makes of its files written into them."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformer import tokenizer
from transformer.errors import InputError
from transformer.pretrained import added_tokens, converting, settings
from transformer.runtime import files
from transformer.tokenizer import JsonTokenizer, SpecialTokens, Tokenizer, languages, raw_bytes
from transformer.tokenizer.added import SETTINGS
from transformer.tokenizer.trained import SPACE_MARK

# The classes that transformers takes where a checkpoint names none.
_USUAL = {
    **dict.fromkeys(("t5", "mt5"), "T5Tokenizer"),
    **dict.fromkeys(("gpt2", "starcoder2"), "GPT2Tokenizer"),
    "mbart": "MBartTokenizer",
    "m2m_100": "M2M100Tokenizer",
    "marian": "MarianTokenizer",
}


def read(folder: Path, ids: Mapping[str, Any], has_encoder: bool) -> Tokenizer | None:
    """`ids` is the checkpoint's config with its generation settings. None if there is none."""
    usual = ids.get("tokenizer_class") or _USUAL.get(ids["model_type"])
    own, listing = added_tokens.read(folder, usual)
    family, named = languages.family(own), added_tokens.special_tokens(own)
    special = _special(ids, family == "MBartTokenizer")
    if (folder / "source.spm").exists():
        table = files.read_json(folder / "vocab.json")
        listing = added_tokens.completed(listing, named, table, len(table))
        return tokenizer.read("marian", folder, special, added_tokens.as_files(own, listing))
    if family == "ByT5Tokenizer":
        return tokenizer.read("bytes", folder, special, _of_bytes(own, listing))
    made = {}
    if not (folder / "tokenizer.json").exists():
        if not (family in converting.FILES and (folder / converting.FILES[family]).exists()):
            return None
        converted, own = converting.converted(folder, own, listing)
        made["tokenizer.json"] = converted.to_str().encode()
    elif family == "LlamaTokenizer":
        made["tokenizer.json"] = _with_llama_spaces(files.read_json(folder / "tokenizer.json"), own)
    made[SETTINGS] = json.dumps(own, indent=2).encode()
    result = tokenizer.read("json", folder, special, made)
    assert isinstance(result, JsonTokenizer)
    result = result.with_added(added_tokens.in_order(listing, named))
    if result.layout and not result.languages:
        raise InputError(f"Its tokenizer is a {family}, but has no language codes.")
    frame = [] if result.layout else result.frame()
    opening = frame[0] if has_encoder and len(frame) > 1 else None
    result.special = dataclasses.replace(special, opening=opening, bare_prompts=not frame)
    if isinstance(ends := ids["eos_token_id"], list) and ids["model_type"] == "llama":
        spelled = added_tokens.content_of(own.get("eos_token"))  # This one ends a turn of a chat.
        end = next((token for token in ends if result.piece(token) == spelled), special.end)
        result.special = dataclasses.replace(result.special, end=end)
    return result


def own_languages(vocabulary: Tokenizer, ids: Mapping[str, Any]) -> dict[str, str | None]:
    """Those of a checkpoint that is set up for one pair. A source alone is only a default."""
    if not (layout := vocabulary.layout):
        return {}
    own = vocabulary.settings
    codes = {token: code for code, token in vocabulary.languages.items()}
    forced = ids.get("decoder_start_token_id" if layout.target_starts else "forced_bos_token_id")
    target = codes.get(forced or -1) or own.get("tgt_lang")
    return {"source_language": own.get("src_lang") if target else None, "target_language": target}


def _special(ids: Mapping[str, Any], starts_with_language: bool) -> SpecialTokens:
    starts = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    start = next((ids[key] for key in starts if ids.get(key) is not None), None)
    if start is None or ids.get("eos_token_id") in (None, []):
        raise InputError("config.json must give eos_token_id and decoder_start_token_id.")
    end = settings.first(ids["eos_token_id"])
    return SpecialTokens(end if starts_with_language else start, end)


def _of_bytes(own: Mapping[str, Any], listing: added_tokens.Listing) -> dict[str, bytes]:
    """ByT5's reserved tokens take the spaces around them, and its sentinels follow the bytes."""
    reserved = {
        token: {"content": piece, "lstrip": True, "rstrip": True}
        for token, piece in enumerate(raw_bytes.RESERVED)
    }
    sentinels = [f"<extra_id_{i}>" for i in range(own.get("extra_ids", 125))]
    ids = {piece: token for token, piece in enumerate(sentinels, raw_bytes.BYTES.stop)}
    named = list(dict.fromkeys([*sentinels, *added_tokens.special_tokens(own)]))
    listing = added_tokens.completed(reserved | listing, named, ids, raw_bytes.BYTES.stop)
    return added_tokens.as_files(own, listing)


def _with_llama_spaces(document: dict[str, Any], own: Mapping[str, Any]) -> bytes:
    """The settings, and not the file, say if a space is put before a text and after a `</s>`."""
    scheme = "always" if own.get("legacy") else "first"
    scheme = "never" if own.get("add_prefix_space") is False else scheme
    marking = {"replacement": SPACE_MARK, "prepend_scheme": scheme, "split": False}
    steps = [
        {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(scheme != "never"), "stop": 0},
    ]
    if "ByteLevel" not in str(document.get("pre_tokenizer")):  # That has no marks for spaces.
        document["normalizer"], document["pre_tokenizer"] = None, {"type": "Metaspace", **marking}
        document["decoder"] = {"type": "Sequence", "decoders": steps}
    return json.dumps(document).encode()
