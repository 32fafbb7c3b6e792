"""Gathers a checkpoint's special and added tokens, which transformers spreads over four files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformer.errors import InputError
from transformer.runtime import files
from transformer.tokenizer import languages
from transformer.tokenizer.added import ADDED, LISTING, SETTINGS

NAMES = "special_tokens_map.json"
_LISTS = ("extra_special_tokens", "additional_special_tokens")
_RESERVED = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
# The tokens that a class of transformers names where no file does.
_DEFAULTS = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "M2M100Tokenizer": {"bos_token": "<s>", **_RESERVED},
    "MarianTokenizer": _RESERVED,
    "ByT5Tokenizer": _RESERVED,
}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

Listing = dict[int, dict[str, Any]]  # For each id, the token's content and its flags.


def read(folder: Path, usual_class: str | None) -> tuple[dict[str, Any], Listing]:
    """The tokenizer's settings with all its special tokens named, and its added tokens."""
    own, names, added = (
        files.read_json(folder / name) if (folder / name).exists() else {}
        for name in (SETTINGS, NAMES, ADDED)
    )
    if usual_class and not own.get("tokenizer_class"):
        own["tokenizer_class"] = usual_class
    if LISTING in own:  # Then transformers reads neither of the other two files.
        names = {}
    own = _DEFAULTS.get(languages.family(own), {}) | own
    for key, value in names.items():
        is_list = key in _LISTS and isinstance(value, list)
        own[key] = list(map(content_of, value)) if is_list else content_of(value)
    try:
        special = special_tokens(own)
        listed = own.get(LISTING, {i: _described(t, t in special) for t, i in added.items()})
        listing = {int(token): _flagged(flags) for token, flags in listed.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        name = f"{LISTING} in {SETTINGS}" if LISTING in own else ADDED
        raise InputError(f"{name} must give the text and the id of each added token.") from None
    return own, dict(sorted(listing.items()))


def special_tokens(settings: Mapping[str, Any]) -> list[str]:
    """Those that the settings name, in the order in which transformers gives new ones their ids."""
    roles = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    others: Any = next(filter(None, map(settings.get, _LISTS)), [])
    others = others.values() if isinstance(others, dict) else others
    tokens = map(content_of, [*(settings.get(f"{role}_token") for role in roles), *others])
    return list(dict.fromkeys(token for token in tokens if token and isinstance(token, str)))


def completed(
    listing: Listing, special: list[str], vocabulary: Mapping[str, int], size: int
) -> Listing:
    """For Marian, M2M-100 and ByT5, in which a token is special if, and only if, it is so named.

    One that is not listed has its id in `vocabulary`, or else the next after `size` and the listed.
    """
    result, listed = dict(listing), {flags["content"] for flags in listing.values()}
    for content in (content for content in special if content not in listed):
        token = vocabulary.get(content, max([size - 1, *result]) + 1)
        result[token] = _described(content, True)
    return {
        token: flags | {"special": flags["content"] in special, "normalized": False}
        for token, flags in sorted(result.items())
    }


def as_files(settings: Mapping[str, Any], listing: Listing) -> dict[str, bytes]:
    """What `AddedTokens` reads, and transformers too."""
    ids = {flags["content"]: token for token, flags in listing.items()}
    documents = {SETTINGS: {**settings, LISTING: listing}, ADDED: ids}
    return {name: json.dumps(value, indent=2).encode() for name, value in documents.items()}


def in_order(listing: Listing, special: list[str]) -> list[dict[str, Any]]:
    """For a tokenizer.json: the listed tokens, and then those that are only named."""
    listed = {flags["content"] for flags in listing.values()}
    return [*listing.values(), *(_described(one, True) for one in special if one not in listed)]


def content_of(token: Any) -> Any:
    return token.get("content", token) if isinstance(token, dict) else token


def _described(content: str, special: bool) -> dict[str, Any]:
    return _flagged({"content": content, "special": special})


def _flagged(token: Mapping[str, Any]) -> dict[str, Any]:
    if not (token["content"] and isinstance(token["content"], str)):
        raise ValueError
    given = {"normalized": not token.get("special"), **token}
    return {"content": token["content"]} | {flag: bool(given.get(flag)) for flag in _FLAGS}
