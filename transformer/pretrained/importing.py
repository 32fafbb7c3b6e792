"""Opens a published checkpoint. Nothing in it is unpickled or executed."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from transformer import tokenizer
from transformer.config import Config, DataConfig
from transformer.errors import InputError
from transformer.pretrained import hub, settings, weights
from transformer.pretrained.architectures import ARCHITECTURES
from transformer.runtime import files
from transformer.storage.runs import Trained
from transformer.tokenizer import JsonTokenizer, MarianTokenizer, SpecialTokens, Tokenizer

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = ("*config.json", "tokenizer.json", "vocab.json", "*.spm", _INDEX)


def load(name: str | Path) -> Trained:
    """A local folder, or else a model on the Hub."""
    is_local = Path(name).expanduser().is_dir()
    folder = Path(name).expanduser() if is_local else hub.fetch(str(name), _SMALL_FILES)
    try:
        return _load(str(name), folder, is_local)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _load(name: str, folder: Path, is_local: bool) -> Trained:
    theirs = files.read_json(folder / "config.json")
    if {"model", "train"} <= theirs.keys():
        raise InputError("It looks like one of our runs, but its run.json is missing.")
    if str(theirs.get("model_type")) not in ARCHITECTURES:
        raise InputError(
            f"Its model_type, {theirs.get('model_type')!r}, is not supported. "
            f"These are: {', '.join(ARCHITECTURES)}."
        )
    architecture = ARCHITECTURES[theirs["model_type"]]
    model = architecture.read(theirs)
    generation_file = folder / "generation_config.json"
    has_own_file = generation_file.exists()
    generation = files.read_json(generation_file) if has_own_file else settings.among(theirs)
    decode = settings.read(generation, model)

    shards = [_SINGLE]
    if (folder / _INDEX).exists():
        shards = (
            sorted(set(files.read_json(folder / _INDEX).get("weight_map", {}).values())) or shards
        )
    if not is_local:  # Only now, so that an unsupported model costs no large download.
        hub.fetch(name, shards)
    if not any((folder / shard).exists() for shard in shards):
        if is_local and not any(folder.glob("*model*.bin")):
            raise InputError(f"It has no weights: {shards[0]} is missing.")
        raise InputError(
            f"It has no {_SINGLE}, and other formats are pickles, which can run code when they "
            f"are read. If you trust it, convert it. {_conversion(name, architecture.class_name)}"
        )
    tensors = {key: value for shard in shards for key, value in _tensors(folder / shard).items()}
    tied = theirs.get("tie_word_embeddings", True)
    model, params = weights.read(architecture, model, tensors, tied=tied)

    ids = {**theirs, **{key: value for key, value in generation.items() if value is not None}}
    vocabulary = _tokenizer(folder, ids, model.has_encoder)
    if vocabulary is None:
        raise InputError(
            "It has neither a tokenizer.json nor Marian's source.spm. If it has an older kind of "
            f"tokenizer, convert it. {_conversion(name, architecture.class_name)}"
        )
    tags = tuple(map(str, theirs.get("source_tags") or ()))
    data = DataConfig(source_prefix=theirs.get("source_prefix") or "")
    return Trained(Config(model=model, data=data, decode=decode), vocabulary, params, tags=tags)


def _tensors(path: Path) -> dict[str, np.ndarray]:
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as stored:
            return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise InputError(f"Cannot read {path.name}: {error}") from None


def _tokenizer(folder: Path, ids: Mapping[str, Any], has_encoder: bool) -> Tokenizer | None:
    starts = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    start = next((ids[key] for key in starts if ids.get(key) is not None), None)
    if start is None or ids.get("eos_token_id") in (None, []):
        raise InputError("config.json must give eos_token_id and decoder_start_token_id.")
    special = SpecialTokens(start, settings.first(ids["eos_token_id"]))
    if (folder / "source.spm").exists():
        return tokenizer.read(MarianTokenizer.kind, folder, special)
    if not (folder / "tokenizer.json").exists():
        return None
    result = tokenizer.read(JsonTokenizer.kind, folder, special)
    assert isinstance(result, JsonTokenizer)
    frame = result.frame()
    opening = frame[0] if has_encoder and len(frame) > 1 else None
    result.special = dataclasses.replace(special, opening=opening, bare_prompts=not frame)
    return result


def _conversion(name: str, class_name: str) -> str:
    return (
        "With torch and transformers installed, run\n"
        f'  python -c "import transformers as t; [c.from_pretrained({name!r})'
        f".save_pretrained('converted') for c in (t.{class_name}, t.AutoTokenizer)]\"\n"
        "and then use the folder `converted`."
    )
