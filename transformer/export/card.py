"""The README of a model for CTranslate2. It names no file, and quotes no training text."""

import re
from typing import NamedTuple

from transformer import __version__, models
from transformer.config import DecodeConfig
from transformer.storage.runs import Trained
from transformer.tokenizer import Tokenizer


class Reader(NamedTuple):
    """The code that uses one kind of tokenizer."""

    library: str
    opening: str
    encoding: str = "pieces.encode({}, out_type=str)"
    decoding: str = "pieces.decode(result.hypotheses[0])"


_PIECES = 'sentencepiece.SentencePieceProcessor(folder + "/{}")'
READERS = {
    "sentencepiece": Reader("sentencepiece", _PIECES.format("sentencepiece.model")),
    "marian": Reader(
        "sentencepiece",
        _PIECES.format("source.spm"),
        decoding=_PIECES.format("target.spm") + ".decode(result.hypotheses[0])",
    ),
    "json": Reader(
        "tokenizers",
        'tokenizers.Tokenizer.from_file(folder + "/tokenizer.json")',
        "pieces.encode({}, add_special_tokens=False).tokens",
        "pieces.decode([pieces.token_to_id(x) for x in result.hypotheses[0]])",
    ),
}
_MARIAN_TAG = re.compile(">>[^<]+<<")
# Settings that CTranslate2 has no counterpart of.
_LACKING = ("rule", "forced_last_token", "other_end_tokens", "renormalize")


def text(trained: Trained, tokenizer: Tokenizer, dtype: str) -> str:
    """`tokenizer` is set to any languages. As Python literals, a user's words stay in the code."""
    model, decode, reader = trained.config.model, trained.config.decode, READERS[tokenizer.kind]
    tags = [tag for tag in trained.tags if tag]
    tag = decode.tag or (tags[0] if tags and "" not in trained.tags else None)
    trained.prefix(tag)  # It refuses a tag that the model lacks.
    prefix = trained.config.data.source_prefix
    if tokenizer.kind == "marian" and not tags:  # A multilingual one has tags of its own.
        tags = list(
            filter(_MARIAN_TAG.fullmatch, map(tokenizer.piece, range(tokenizer.vocab_size)))
        )
        if own := _MARIAN_TAG.match(prefix):
            tag, prefix = own[0], prefix[own.end() :]
    before, after = (list(map(tokenizer.piece, ids)) for ids in tokenizer.source_frame)
    before += [tag] if tag else []
    tokens = reader.encoding.format(f"{prefix!r} + " * bool(prefix) + "line")
    tokens = f"{before!r} + " * bool(before) + tokens + f" + {after!r}" * bool(after[1:])
    need = "may" if "" in trained.tags else "must"
    unit = "word" if trained.config.data.subwords == "characters" else "sentence"
    about_tags = (
        f"\nA source {need} begin with one of these tags. Put it "
        f"into `tokens` as it is, before the pieces:\n\n    {tags!r}\n"
    )
    rounded = ["Rounding to int8 changes the wording of many lines."] * (dtype == "int8")
    differences = "".join(f"- {one}\n" for one in rounded + _differences(decode))
    return f"""---
library_name: ctranslate2
pipeline_tag: translation
---

# A translator for CTranslate2

A Transformer with {model.encoder_layers} encoder and {model.decoder_layers} decoder layers of \
width {model.width}, {models.param_count(trained.params):,} parameters in {dtype} and a vocabulary \
of {model.vocab_size:,} tokens, exported by `transformer` {__version__}.
It needs only `pip install ctranslate2 {reader.library}`.

```python
import ctranslate2, {reader.library}
folder, line = ".", "Your text."
model, pieces = ctranslate2.Translator(folder), {reader.opening}
(result,) = model.translate_batch([tokens := {tokens}], {_options(trained, tokenizer, after)})
print({reader.decoding})
```
{about_tags * bool(tags)}
## What it does not do

This is the model alone, as with `decode.py --raw`. Give it one {unit} at a time, in Unicode's \
form NFC and with plain spaces.

- It does not protect placeholders, links, tags, numbers or emoji, and may change or drop them.
- It does not split a line into sentences, and it does not recase text in capitals.
- It has no memory of its training pairs and no glossary, and gives no confidence or doubts.
{differences}
Before you publish it, add its languages, its training data, its scores and its licence.
"""


def _options(trained: Trained, tokenizer: Tokenizer, after: list[str]) -> str:
    """The run's search, as far as CTranslate2 has it."""
    decode, longest = trained.config.decode, trained.config.model.max_length
    beams = 1 if decode.search in ("greedy", "sample") else decode.beam_size
    length = "len(tokens)" if after[1:] else "(len(tokens) + 1)"
    limit = f"int({decode.length_ratio:g} * {length}) + {decode.length_margin}"
    limit = f"max({limit}, {decode.min_length + 1})" if decode.min_length else limit
    first = (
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
        "target_prefix": None if first is None else [[tokenizer.piece(first)]],
        "min_decoding_length": decode.min_length,
        "max_decoding_length": min(decode.max_length or 0, longest) or f"min({limit}, {longest})",
        "max_input_length": None if longest == 1024 else longest,
    }
    return ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)


def _differences(decode: DecodeConfig) -> list[str]:
    own = [name for name in _LACKING if getattr(decode, name) != getattr(DecodeConfig, name)]
    own += ["search"] * (decode.search not in ("beam", "greedy"))
    own += ["length_form"] * (decode.search == "beam" and decode.length_form == "gnmt")
    return [f"It lacks the run's setting of `decode.{name}`, so lines may differ." for name in own]
