"""Opens a checkpoint's tokenizer. One that has only a SentencePiece file gets a tokenizer.json."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformer import tokenizer
from transformer.errors import InputError
from transformer.pretrained import settings
from transformer.runtime import files
from transformer.tokenizer import JsonTokenizer, SpecialTokens, Tokenizer, languages
from transformer.tokenizer.pieces import merges
from transformer.tokenizer.published import M2M_FILES, SETTINGS

# The classes that transformers takes where a checkpoint names none.
_USUAL = {"mt5": "T5Tokenizer", "mbart": "MBartTokenizer", "m2m_100": "M2M100Tokenizer"}
# These lists are in no file of a checkpoint. Their tokens follow the vocabulary in this order.
_MBART_25 = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN
"""
_MBART_50 = f"""{_MBART_25}
af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX
sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
_M2M = {
    "m2m100": """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns
oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo
zh zu
""",
    "wmt21": "en ha is ja cs ru zh de",
}


def read(folder: Path, ids: Mapping[str, Any], has_encoder: bool) -> Tokenizer | None:
    """`ids` is the checkpoint's config with its generation settings. None if there is none."""
    own = files.read_json(folder / SETTINGS) if (folder / SETTINGS).exists() else {}
    named = own.get("tokenizer_class") or ids.get("tokenizer_class")
    complete = own | {"tokenizer_class": named or _USUAL.get(ids["model_type"], "T5Tokenizer")}
    made, family = {SETTINGS: json.dumps(complete, indent=2).encode()}, languages.family(complete)
    special = _special(ids, family == "MBartTokenizer")
    if (folder / "source.spm").exists():
        return tokenizer.read("marian", folder, special)
    if family == "ByT5Tokenizer":
        return tokenizer.read("bytes", folder, special, made)
    if not (folder / "tokenizer.json").exists():
        if not (converted := _converted(folder, complete)):
            return None
        made["tokenizer.json"] = converted.encode()
    elif ids["model_type"] not in _USUAL:
        made = {}
    result = tokenizer.read("json", folder, special, made)
    assert isinstance(result, JsonTokenizer)
    if result.layout and not result.languages:
        raise InputError(f"Its tokenizer is a {family}, but has no language codes.")
    frame = [] if result.layout else result.frame()
    opening = frame[0] if has_encoder and len(frame) > 1 else None
    result.special = dataclasses.replace(special, opening=opening, bare_prompts=not frame)
    if isinstance(ends := ids["eos_token_id"], list) and ids["model_type"] == "llama":
        spelled = own.get("eos_token")  # Of several, this is the one that ends a turn of a chat.
        spelled = spelled.get("content") if isinstance(spelled, dict) else spelled
        end = next((token for token in ends if result.piece(token) == spelled), special.end)
        result.special = dataclasses.replace(result.special, end=end)
    return result


def own_languages(vocabulary: Tokenizer, ids: Mapping[str, Any]) -> dict[str, str | None]:
    """Those of a checkpoint that is set up for one pair. A source alone is only a default."""
    if not (layout := vocabulary.layout):
        return {}
    own = json.loads(vocabulary.contents[SETTINGS])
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


def _converted(folder: Path, own: Mapping[str, Any]) -> str | None:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    family = languages.family(own)
    path = folder / ("spiece.model" if family == "T5Tokenizer" else M2M_FILES[0])
    if family not in ("T5Tokenizer", *languages.LAYOUTS) or family == "NllbTokenizer":
        return None
    if not path.exists():
        return None
    try:
        proto = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise InputError(f"Cannot read {path.name}: {error}") from None
    scores = {one.piece: one.score for one in proto.pieces}
    if family == "T5Tokenizer":
        extra = [f"<extra_id_{i}>" for i in reversed(range(own.get("extra_ids", 100)))]
        pieces = list(scores)
    elif family == "M2M100Tokenizer":
        table = files.read_json(folder / M2M_FILES[1])
        extra = [f"__{code}__" for code in _M2M[own.get("language_codes", "m2m100")].split()]
        pieces = sorted(table, key=table.__getitem__)
    else:  # fairseq has four reserved tokens in the place of SentencePiece's three.
        extra = [*(_MBART_25 if family == "MBartTokenizer" else _MBART_50).split(), "<mask>"]
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *list(scores)[3:]]
    return _as_json(proto, {piece: scores.get(piece, 0.0) for piece in pieces + extra}, extra)


def _as_json(proto: Any, scores: Mapping[str, float], extra: list[str]) -> str:
    """`scores` has all the pieces, in the order of their tokens."""
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers

    ids, fallback = {piece: i for i, piece in enumerate(scores)}, proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        ranked = merges(sorted(ids, key=lambda piece: -scores[piece]))
        model: Any = models.BPE(
            ids, ranked, unk_token="<unk>", fuse_unk=True, byte_fallback=fallback
        )
    else:
        model = models.Unigram(list(scores.items()), ids["<unk>"], byte_fallback=fallback)
    result = tokenizers.Tokenizer(model)
    result.add_special_tokens([p for p in ("<s>", "<pad>", "</s>", "<unk>", *extra) if p in ids])
    charsmap = proto.normalizer_spec.precompiled_charsmap
    result.normalizer = normalizers.Precompiled(charsmap) if charsmap else normalizers.NFC()
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    result.pre_tokenizer = pre_tokenizers.Sequence(steps)
    result.decoder = decoders.Sequence(
        [decoders.ByteFallback()] * fallback + [decoders.Metaspace()]
    )
    return str(result.to_str())
