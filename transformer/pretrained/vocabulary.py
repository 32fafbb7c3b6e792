"""A model's tokenizer as the files that transformers' AutoTokenizer opens."""

import json
from typing import Any

from transformer.errors import InputError
from transformer.storage.runs import Trained
from transformer.tokenizer import JsonTokenizer, SentencePieceTokenizer, Tokenizer, languages
from transformer.tokenizer.added import SETTINGS
from transformer.tokenizer.pieces import merges
from transformer.tokenizer.published import CHAT_TEMPLATE, M2M_FILES, UNLISTED
from transformer.tokenizer.trained import SPACE_MARK


def tokenizer_files(trained: Trained) -> dict[str, bytes]:
    """A published tokenizer's own files, or ours rewritten as a tokenizer.json."""
    tokenizer, config = trained.tokenizer, trained.config
    if isinstance(tokenizer, JsonTokenizer) and tokenizer.layout:
        return _multilingual(trained)
    if isinstance(tokenizer, JsonTokenizer):
        return _published(tokenizer, config.model.has_encoder)
    if not isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.contents
    settings = {
        "tokenizer_class": languages.GENERIC,
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "split_special_tokens": True,  # "</s>" in a text stays text.
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": config.model.max_length,
        "padding_side": "right" if config.model.has_encoder else "left",
    }
    converted = _as_json(tokenizer, config.data.subwords, config.model.has_encoder)
    return {
        **tokenizer.contents,
        "tokenizer.json": converted.encode(),
        SETTINGS: json.dumps(settings, indent=2).encode(),
    }


def _multilingual(trained: Trained) -> dict[str, bytes]:
    """Its files, set to the languages of training, if these were one pair."""
    import tokenizers

    tokenizer, data = trained.tokenizer, trained.config.data
    settings = dict(tokenizer.settings)
    contents, is_generic = dict(tokenizer.contents), languages.FAMILY in settings
    if data.source_language and data.target_language:
        settings |= {"src_lang": data.source_language, "tgt_lang": data.target_language}
        tokenizer = tokenizer.between(data.source_language, data.target_language)
    elif is_generic:
        raise InputError(
            "With new tokens, this model's tokenizer has no src_lang in transformers, so it must "
            "be exported for one pair. Give --source_language and --target_language. The export's "
            "README.md will show how to use it for the others."
        )
    if is_generic:  # It knows nothing of languages, so the file must frame a source.
        result = tokenizers.Tokenizer.from_buffer(contents["tokenizer.json"])
        result.post_processor = _framing(tokenizer, *tokenizer.source_frame)
        contents["tokenizer.json"] = result.to_str().encode()
        settings |= {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
        settings["model_input_names"] = ["input_ids", "attention_mask"]
    settings.pop(UNLISTED, None)
    unread = M2M_FILES if is_generic else ["tokenizer.json"] * (M2M_FILES[0] in contents)
    contents[SETTINGS] = json.dumps(settings, indent=2).encode()
    return {name: content for name, content in contents.items() if name not in unread}


def _published(tokenizer: JsonTokenizer, has_encoder: bool) -> dict[str, bytes]:
    """Its files, with what we do besides: composing accents, and a start token after training."""
    import tokenizers

    result = tokenizers.Tokenizer.from_buffer(tokenizer.contents["tokenizer.json"])
    settings = dict(tokenizer.settings)
    if result.normalizer is None:
        result.normalizer = tokenizers.normalizers.NFC()
    elif languages.family(settings) == "T5Tokenizer":  # It composes them itself.
        return tokenizer.contents
    start, end = map(tokenizer.piece, (tokenizer.special.start, tokenizer.special.end))
    if not (has_encoder or tokenizer.special.bare_prompts):
        result.post_processor = _framing(tokenizer, [tokenizer.special.start], [])
    elif has_encoder and not tokenizer.frame():
        result.post_processor = _framing(tokenizer, *tokenizer.source_frame)
    # transformers would rebuild a tokenizer of a named class, without these steps.
    settings |= {
        "tokenizer_class": languages.GENERIC,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    pad = end if result.token_to_id("<pad>") is None else "<pad>"
    for name, token in (("bos_token", start), ("eos_token", end), ("pad_token", pad)):
        settings[name] = settings.get(name) or token
    settings.pop("add_bos_token", None)
    settings.setdefault("padding_side", "right" if has_encoder else "left")
    return {
        **{name: content for name, content in tokenizer.contents.items() if name == CHAT_TEMPLATE},
        "tokenizer.json": result.to_str().encode(),
        SETTINGS: json.dumps(settings, indent=2).encode(),
    }


def _framing(tokenizer: Tokenizer, before: list[int], after: list[int]) -> Any:
    """The step of a tokenizer.json that puts these tokens around a text."""
    from tokenizers import processors

    return processors.TemplateProcessing(
        single=[*map(tokenizer.piece, before), "$A", *map(tokenizer.piece, after)],
        special_tokens=[(tokenizer.piece(token), token) for token in before + after],
    )


def _as_json(tokenizer: SentencePieceTokenizer, algorithm: str, has_encoder: bool) -> str:
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers

    if tokenizer.decode(tokenizer.encode("\u1100\u1161")) == "가":
        raise InputError("transformers cannot join the letters of Hangul, as this tokenizer does.")
    pieces = tokenizer.scored_pieces()
    ids = {piece: token for token, (piece, _) in enumerate(pieces)}
    if algorithm == "bpe":
        result = tokenizers.Tokenizer(models.BPE(ids, merges(list(ids)), byte_fallback=True))
    else:
        result = tokenizers.Tokenizer(models.Unigram(pieces, ids["<unk>"], byte_fallback=True))
        # Or it would take the spelling of a reserved piece, in a text, for that piece.
        reserved = tokenizers.Regex("<(?=(pad|/s|unk|0x..)>)")
        result.pre_tokenizer = pre_tokenizers.Split(reserved, "merged_with_previous")
    result.add_special_tokens(["<pad>", "</s>", "<unk>"])
    # A tag is not special there, since special tokens in a text are to stay text.
    result.add_tokens(
        [tokenizers.AddedToken(t, rstrip=True, normalized=False) for t in tokenizer.tags]
    )
    result.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Prepend(SPACE_MARK), normalizers.Replace(" ", SPACE_MARK)]
    )
    frame = tokenizer.source_frame if has_encoder else ([tokenizer.special.start], [])
    result.post_processor = _framing(tokenizer, *frame)
    result.decoder = decoders.Sequence(
        [
            decoders.Replace(SPACE_MARK, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return str(result.to_str())
