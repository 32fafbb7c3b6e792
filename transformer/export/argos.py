"""Exports one direction of a translator as a package for Argos Translate and LibreTranslate.

A package is a zip archive of a CTranslate2 model, a SentencePiece model and a sentence splitter.
"""

import dataclasses
import json
import re
import sys
import tempfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import sentencepiece

from transformer import __version__
from transformer.data import language_codes
from transformer.errors import InputError
from transformer.export import card, folder, sentence_ends
from transformer.runtime import files
from transformer.storage.runs import Trained
from transformer.tokenizer import Tokenizer

SUFFIX = ".argosmodel"
# Argos decodes with this file too, and passes through the pieces that only the target side has.
_VOCABULARY_FILES = {"sentencepiece": "sentencepiece.model", "marian": "source.spm"}
# LibreTranslate replaces a package by the public one of its languages if that has a higher version.
_PACKAGE_VERSION = "100.0"
_LONGEST_SOURCE = 1024  # Argos cuts a sentence off after this many tokens.
_BANNED = -1e4


def export(trained: Trained, path: str | Path, source: str, target: str, dtype: str) -> None:
    """Writes a new package for the codes `source` and `target`, completely or not at all."""
    destination = files.locate(path)
    if destination.suffix != SUFFIX:
        raise InputError(f"--output {path} must end in {SUFFIX}, as Argos's packages do.")
    if destination.exists():
        raise InputError(f"{path} exists already. Choose another --output.")
    if cause := obstacle(trained):
        raise InputError(f"Argos cannot run this model, since {cause}.")
    folder.require("argos", "ctranslate2", "onnx")
    tag, metadata = _tag(trained), _metadata(source, target)
    spec = folder.specification_of(_with_banned_tokens(trained), trained.tokenizer)
    if tag:  # Argos puts nothing before a source, but CTranslate2 can put one token there.
        spec.config.bos_token, spec.config.add_source_bos = tag, True
    for stack in (spec.encoder, spec.decoder):  # A sentence must not outgrow the positions.
        table = getattr(getattr(stack, "position_encodings", None), "encodings", None)
        if isinstance(table, np.ndarray):
            missing = max(_LONGEST_SOURCE - len(table), 0)
            stack.position_encodings.encodings = np.pad(table, ((0, missing), (0, 0)), "edge")

    codes = metadata["from_code"], metadata["to_code"]
    contents: dict[str, str | bytes] = {
        "metadata.json": json.dumps(metadata, indent=2),  # Argos reads it in the locale's encoding.
        "README.md": _readme(*codes),
        "sentencepiece.model": _vocabulary(trained.tokenizer),
        "minisbd/rules.onnx": sentence_ends.onnx_model(codes[0]),
    }
    root = "transformer-{}_{}".format(*codes)
    with (
        tempfile.TemporaryDirectory() as scratch,
        files.replacing(destination) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        folder.save(spec, Path(scratch), dtype)
        for file in sorted(Path(scratch).iterdir()):
            archive.write(file, f"{root}/model/{file.name}")
        for name, content in contents.items():
            archive.writestr(f"{root}/{name}", content)


def obstacle(trained: Trained) -> str | None:
    """Returns the reason why Argos cannot run this model, or None if it can."""
    if cause := folder.obstacle(trained):
        return cause
    if trained.tokenizer.kind not in _VOCABULARY_FILES:
        return "its tokenizer is a tokenizer.json, and Argos needs a SentencePiece model"
    prefix = trained.config.data.source_prefix.strip()
    if prefix and (any(trained.tags) or prefix not in card.marian_tags(trained.tokenizer)):
        return f"each source must begin with {prefix!r}, and Argos cannot put text there"
    return None


def _tag(trained: Trained) -> str:
    """Returns the token that must begin each source, or "" if there is none."""
    tag = trained.config.decode.tag
    published_tags = [] if any(trained.tags) else card.marian_tags(trained.tokenizer)
    if tag not in published_tags:
        tag = trained.prefix(tag).strip()
    if published_tags and not tag:
        raise InputError(f"This model needs a tag (--tag), one of: {' '.join(published_tags)}")
    return tag or ""


def _metadata(source: str, target: str) -> dict[str, str]:
    """Returns a package's description, with the codes by which Argos knows the languages."""
    import langcodes

    codes = [_argos_code(source), _argos_code(target)]
    if codes[0] == codes[1]:  # Then only the regions or the scripts tell them apart.
        codes = [name.lower().replace("_", "-") for name in (source, target)]
    if codes[0] == codes[1] or not all(re.fullmatch(r"[a-z0-9-]+", code) for code in codes):
        raise InputError(
            f"Argos needs two different codes of languages, and not {source} and {target}. Give "
            "--source_language and --target_language."
        )
    metadata = {"package_version": _PACKAGE_VERSION, "argos_version": "1.11.0"}
    for side, code in zip(("from", "to"), codes, strict=True):
        tag = language_codes.standard(code)
        name = langcodes.Language.get(tag).display_name() if tag else code
        metadata |= {f"{side}_code": code, f"{side}_name": name}
    return metadata


def _argos_code(name: str) -> str:
    """Returns a language's code without its region or script, or Argos's own code for it."""
    parsed = language_codes.language_and_script(name)
    if parsed is None:
        return name.lower()
    if parsed == ("zh", "Hant"):
        return "zt"
    if language_codes.standard(name) == "pt-BR":
        return "pb"
    return "tl" if parsed[0] == "fil" else parsed[0]


def _with_banned_tokens(trained: Trained) -> Trained:
    """Returns the model with an output bias against its banned tokens, as Argos can ban none."""
    banned, embeddings = list(trained.config.decode.banned_tokens), trained.params["embeddings"]
    if not banned:
        return trained
    bias = np.array(embeddings.get("output_bias", np.zeros(trained.config.model.vocab_size, "f")))
    bias[banned] = _BANNED
    params = {**trained.params, "embeddings": {**embeddings, "output_bias": bias}}
    config = trained.config.replace({"model.output_bias": True})
    return dataclasses.replace(trained, config=config, params=params)


def _vocabulary(tokenizer: Tokenizer) -> bytes:
    """Returns the SentencePiece model. One without rules learns to clean a line as `decode` does.

    The rules compose accents, as Unicode's form NFC does, and replace spaces that the model lacks.
    """
    from sentencepiece import sentencepiece_model_pb2 as messages

    model = messages.ModelProto.FromString(tokenizer.contents[_VOCABULARY_FILES[tokenizer.kind]])  # type: ignore[attr-defined]
    if not model.normalizer_spec.precompiled_charsmap:
        rules: dict[str, str] = {}
        for character in map(chr, range(sys.maxunicode + 1)):
            if not unicodedata.is_normalized("NFD", character) or character.isspace():
                letters = unicodedata.normalize("NFD", character)
                # A Vietnamese keyboard leaves only the last accent loose.
                half_composed = unicodedata.normalize("NFC", letters[:-1]) + letters[-1]
                clean = tokenizer.with_known_spaces(unicodedata.normalize("NFC", character))
                rules |= {x: clean for x in (character, letters, half_composed) if x != clean}
        sentencepiece.set_min_log_level(2)
        normalizer = sentencepiece.SentencePieceNormalizer(norm_map=list(rules.items()))
        compiled = type(model.normalizer_spec).FromString(normalizer.serialized_normalizer_spec())
        model.normalizer_spec.precompiled_charsmap = compiled.precompiled_charsmap
    return bytes(model.SerializeToString())


def _readme(source: str, target: str) -> str:
    return f"""# A translator from {source} to {target} for Argos Translate

It was exported by `transformer` {__version__}, and needs Argos Translate 1.11 or later.

This is the model alone. It may change or drop placeholders, links and numbers, and it has no
translation memory and no glossary.
"""
