"""Exports a folder that `ctranslate2.Translator` opens, with the tokenizer and a model card."""

import importlib.util
from pathlib import Path
from typing import Any

from transformer.errors import InputError
from transformer.export import card, specification
from transformer.runtime import files
from transformer.storage.runs import Trained
from transformer.tokenizer import Tokenizer


def obstacle(trained: Trained) -> str | None:
    """Returns the reason why CTranslate2 cannot run this model, or None if it can."""
    if trained.edits:
        return f"it has an edit of {', '.join(trained.edits)}"
    if trained.tokenizer.kind not in card.TOKENIZER_CODE:
        return "it reads bytes"
    return specification.obstacle(trained.config.model)


def export(trained: Trained, directory: str | Path, dtype: str = "float32") -> None:
    """Writes the model to a new folder, completely or not at all."""
    if cause := obstacle(trained):
        raise InputError(f"CTranslate2 cannot hold this model, since {cause}.")
    require("ctranslate2", "ctranslate2")
    config, tokenizer = trained.config, trained.tokenizer
    if tokenizer.languages:
        source = config.decode.source_language or config.data.source_language
        target = config.decode.target_language or config.data.target_language
        tokenizer = tokenizer.between(source, target)
    with files.new_export(files.locate(directory), last="model.bin") as partial:
        save(specification_of(trained, tokenizer), partial, dtype)
        for name, content in tokenizer.plain_files().items():
            files.write(partial / name, content)
        files.write(partial / "README.md", card.text(trained, tokenizer, dtype))


def require(extra: str, *libraries: str) -> None:
    """Rejects an export whose libraries are not installed."""
    if not all(map(importlib.util.find_spec, libraries)):
        raise InputError(f'This needs the "{extra}" extra: pip install ".[{extra}]" in the clone.')


def specification_of(trained: Trained, tokenizer: Tokenizer) -> Any:
    """Returns CTranslate2's specification, with the vocabulary and `tokenizer`'s special tokens."""
    spec, pieces = specification.of(trained.config.model, trained.params), _pieces(trained)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.bos_token = spec.config.decoder_start_token = pieces[tokenizer.special.start]
    spec.config.eos_token = pieces[tokenizer.special.end]
    # CTranslate2 would add an unknown token to a vocabulary that has none.
    spec.config.unk_token = "<unk>" if "<unk>" in pieces else spec.config.eos_token
    spec.config.add_source_eos = tokenizer.source_frame[1] == [tokenizer.special.end]
    return spec


def save(spec: Any, directory: Path, dtype: str) -> None:
    """Writes a specification's files, with weights of this type."""
    spec.validate()
    spec.optimize(quantization=dtype)
    spec.save(str(directory))


def _pieces(trained: Trained) -> list[str]:
    """Returns a distinct string for each row of the embeddings, as CTranslate2 needs.

    Rows that pad the table, or that repeat a piece, get a made-up one.
    """
    tokenizer, pieces = trained.tokenizer, dict[str, None]()
    for token in range(trained.config.model.vocab_size):
        piece = tokenizer.piece(token) if token < tokenizer.vocab_size else None
        pieces[f"<spare {token}>" if piece is None or piece in pieces else piece] = None
    return list(pieces)
