"""A model's tokenizer as the files that transformers' AutoTokenizer opens."""

import json

from transformer.storage.runs import Trained
from transformer.tokenizer import JsonTokenizer, SentencePieceTokenizer
from transformer.tokenizer.published import SETTINGS
from transformer.tokenizer.trained import SPACE_MARK


def tokenizer_files(trained: Trained) -> dict[str, bytes]:
    """A published tokenizer's own files, or ours rewritten as a tokenizer.json."""
    tokenizer, config = trained.tokenizer, trained.config
    if isinstance(tokenizer, JsonTokenizer):
        return _published(tokenizer, config.model.has_encoder)
    if not isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.contents
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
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


def _published(tokenizer: JsonTokenizer, has_encoder: bool) -> dict[str, bytes]:
    """Its files, with what we do besides: composing accents, and a start token after training."""
    import tokenizers

    result = tokenizers.Tokenizer.from_buffer(tokenizer.contents["tokenizer.json"])
    if result.normalizer is not None:  # As T5's, which composes them itself.
        return tokenizer.contents
    result.normalizer = tokenizers.normalizers.NFC()
    start, end = map(tokenizer.piece, (tokenizer.special.start, tokenizer.special.end))
    if not (has_encoder or tokenizer.special.bare_prompts):
        result.post_processor = tokenizers.processors.TemplateProcessing(
            single=[start, "$A"], special_tokens=[(start, tokenizer.special.start)]
        )
    # transformers would rebuild a tokenizer of a named class, without these steps.
    settings = json.loads(tokenizer.contents.get(SETTINGS, b"{}")) | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
    }
    pad = end if result.token_to_id("<pad>") is None else "<pad>"
    for name, token in (("bos_token", start), ("eos_token", end), ("pad_token", pad)):
        settings[name] = settings.get(name) or token
    settings.pop("add_bos_token", None)
    settings.setdefault("padding_side", "right" if has_encoder else "left")
    return {
        "tokenizer.json": result.to_str().encode(),
        SETTINGS: json.dumps(settings, indent=2).encode(),
    }


def _as_json(tokenizer: SentencePieceTokenizer, algorithm: str, has_encoder: bool) -> str:
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

    pieces = tokenizer.scored_pieces()
    ids = {piece: token for token, (piece, _) in enumerate(pieces)}
    if algorithm == "bpe":
        # SentencePiece joins any two neighbours that spell a piece, the earliest piece first.
        splits = ((piece[:i], piece[i:]) for piece in ids for i in range(1, len(piece)))
        merges = [(left, right) for left, right in splits if left in ids and right in ids]
        result = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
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
    result.post_processor = processors.TemplateProcessing(
        single="$A </s>" if has_encoder else "<pad> $A",
        special_tokens=[(name, ids[name]) for name in ("<pad>", "</s>")],
    )
    result.decoder = decoders.Sequence(
        [
            decoders.Replace(SPACE_MARK, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return str(result.to_str())
