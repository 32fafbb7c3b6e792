"""Writes the model card of a CTranslate2 export. It names no file, and quotes no training text."""

import re
from typing import NamedTuple

from transformer import __version__, models
from transformer.config import DecodeConfig
from transformer.storage.runs import Trained
from transformer.tokenizer import Tokenizer


class TokenizerCode(NamedTuple):
    """The snippets of the card's example that load and call one kind of tokenizer."""

    library: str
    opening: str
    encoding: str = "pieces.encode({}, out_type=str)"
    decoding: str = "pieces.decode(result.hypotheses[0])"


_SENTENCEPIECE = 'sentencepiece.SentencePieceProcessor(folder + "/{}")'
TOKENIZER_CODE = {
    "sentencepiece": TokenizerCode("sentencepiece", _SENTENCEPIECE.format("sentencepiece.model")),
    "marian": TokenizerCode(
        "sentencepiece",
        _SENTENCEPIECE.format("source.spm"),
        decoding=_SENTENCEPIECE.format("target.spm") + ".decode(result.hypotheses[0])",
    ),
    "json": TokenizerCode(
        "tokenizers",
        'tokenizers.Tokenizer.from_file(folder + "/tokenizer.json")',
        "pieces.encode({}, add_special_tokens=False).tokens",
        "pieces.decode([pieces.token_to_id(x) for x in result.hypotheses[0]])",
    ),
}
_MARIAN_TAG = re.compile(">>[^<]+<<")
# Settings that CTranslate2 has no counterpart of.
_UNSUPPORTED = ("rule", "forced_last_token", "other_end_tokens", "renormalize")


def text(trained: Trained, tokenizer: Tokenizer, dtype: str) -> str:
    """Returns the card in Markdown. A multilingual `tokenizer` must have its languages set.

    A user's tags and prefix are written as Python literals, so they cannot break out of the code.
    """
    model, decode, code = (
        trained.config.model,
        trained.config.decode,
        TOKENIZER_CODE[tokenizer.kind],
    )
    tags, tag, prefix = _tags_and_prefix(trained, tokenizer)
    before, after = (list(map(tokenizer.piece, ids)) for ids in tokenizer.source_frame)
    if tag:
        before.append(tag)
    tokens = code.encoding.format(f"{prefix!r} + line" if prefix else "line")
    if before:
        tokens = f"{before!r} + {tokens}"
    if len(after) > 1:  # CTranslate2 itself adds a lone end token.
        tokens = f"{tokens} + {after!r}"
    need = "may" if "" in trained.tags else "must"
    unit = "word" if trained.config.data.subwords == "characters" else "sentence"
    about_tags = (
        f"\nA source {need} begin with one of these tags. Put it "
        f"into `tokens` as it is, before the pieces:\n\n    {tags!r}\n"
    )
    differences = "".join(f"- {sentence}\n" for sentence in _differences(decode, dtype))
    return f"""---
library_name: ctranslate2
pipeline_tag: translation
---

# A translator for CTranslate2

A Transformer with {model.encoder_layers} encoder and {model.decoder_layers} decoder layers of \
width {model.width}, {models.param_count(trained.params):,} parameters in {dtype} and a vocabulary \
of {model.vocab_size:,} tokens, exported by `transformer` {__version__}.
It needs only `pip install ctranslate2 {code.library}`.

```python
import ctranslate2, {code.library}
folder, line = ".", "Your text."
model, pieces = ctranslate2.Translator(folder), {code.opening}
(result,) = model.translate_batch([tokens := {tokens}], {_options(trained, tokenizer, after)})
print({code.decoding})
```
{about_tags if tags else ""}
## What it does not do

This is the model alone, as with `decode.py --raw`. Give it one {unit} at a time, in Unicode's \
form NFC and with plain spaces.

- It does not protect placeholders, links, tags, numbers or emoji, and may change or drop them.
- It does not split a line into sentences, and it does not recase text in capitals.
- It has no memory of its training pairs and no glossary, and gives no confidence or doubts.
{differences}
Before you publish it, add its languages, its training data, its scores and its licence.
"""


def marian_tags(tokenizer: Tokenizer) -> list[str]:
    """Returns the tags of a multilingual Marian model, such as >>deu<<, and none for any other."""
    pieces = map(tokenizer.piece, range(tokenizer.vocab_size))
    return list(filter(_MARIAN_TAG.fullmatch, pieces)) if tokenizer.kind == "marian" else []


def _tags_and_prefix(trained: Trained, tokenizer: Tokenizer) -> tuple[list[str], str | None, str]:
    """Returns all tags of the model, and the tag and the prefix that the example uses."""
    tags = [tag for tag in trained.tags if tag]
    tag = trained.config.decode.tag or (tags[0] if tags and "" not in trained.tags else None)
    trained.prefix(tag)  # This rejects a tag that the model lacks.
    prefix = trained.config.data.source_prefix
    if not tags and (tags := marian_tags(tokenizer)) and (match := _MARIAN_TAG.match(prefix)):
        tag, prefix = match[0], prefix[match.end() :]
    return tags, tag, prefix


def _options(trained: Trained, tokenizer: Tokenizer, after: list[str]) -> str:
    """Returns the keyword arguments of `translate_batch` that come closest to the run's search."""
    decode, max_length = trained.config.decode, trained.config.model.max_length
    beams = 1 if decode.search in ("greedy", "sample") else decode.beam_size
    length = "len(tokens)" if after[1:] else "(len(tokens) + 1)"
    limit = f"int({decode.length_ratio:g} * {length}) + {decode.length_margin}"
    limit = f"max({limit}, {decode.min_length + 1})" if decode.min_length else limit
    first_token = (
        decode.forced_first_token
        if tokenizer.special.opening is None
        else tokenizer.special.opening
    )
    options = {
        "beam_size": beams,
        "patience": None if beams == 1 or decode.stop == "full" else 2,
        "length_penalty": decode.length_penalty if beams > 1 else None,
        "no_repeat_ngram_size": decode.no_repeat_ngram or None,
        "repetition_penalty": None if decode.repetition_penalty == 1 else decode.repetition_penalty,
        "suppress_sequences": [[tokenizer.piece(x)] for x in decode.banned_tokens] or None,
        "target_prefix": None if first_token is None else [[tokenizer.piece(first_token)]],
        "min_decoding_length": decode.min_length,
        "max_decoding_length": min(decode.max_length or 0, max_length)
        or f"min({limit}, {max_length})",
        "max_input_length": None if max_length == 1024 else max_length,
    }
    return ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)


def _differences(decode: DecodeConfig, dtype: str) -> list[str]:
    """Returns a sentence for each reason why the exported model's output may differ."""
    lost = [name for name in _UNSUPPORTED if getattr(decode, name) != getattr(DecodeConfig, name)]
    if decode.search not in ("beam", "greedy"):
        lost.append("search")
    if decode.search == "beam" and decode.length_form == "gnmt":
        lost.append("length_form")
    sentences = [
        f"It lacks the run's setting of `decode.{name}`, so lines may differ." for name in lost
    ]
    if dtype == "int8":
        sentences.insert(0, "Rounding to int8 changes the wording of many lines.")
    return sentences
