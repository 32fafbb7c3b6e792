"""Makes a tokenizer.json for a checkpoint that has only a SentencePiece file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformer.errors import InputError
from transformer.pretrained import added_tokens
from transformer.runtime import files
from transformer.tokenizer import languages
from transformer.tokenizer.added import LISTING
from transformer.tokenizer.pieces import merges
from transformer.tokenizer.published import M2M_FILES, UNLISTED

FILES = {
    "T5Tokenizer": "spiece.model",
    **dict.fromkeys(("M2M100Tokenizer", "MBartTokenizer", "MBart50Tokenizer"), M2M_FILES[0]),
}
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


def converted(
    folder: Path, own: Mapping[str, Any], listing: added_tokens.Listing
) -> tuple[Any, dict[str, Any]]:
    """A tokenizer of the `tokenizers` library, and the settings that go with it."""
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    family = languages.family(own)
    try:
        proto = ModelProto.FromString((folder / FILES[family]).read_bytes())
    except DecodeError as error:
        raise InputError(f"Cannot read {FILES[family]}: {error}") from None
    pieces = [one.piece for one in proto.pieces]
    if family == "M2M100Tokenizer":
        return _m2m(proto, files.read_json(folder / M2M_FILES[1]), own, listing)
    if family == "T5Tokenizer":
        extra = [f"<extra_id_{i}>" for i in reversed(range(own.get("extra_ids", 100)))]
    else:  # fairseq has four reserved tokens in the place of SentencePiece's three.
        extra = [*(_MBART_25 if family == "MBartTokenizer" else _MBART_50).split(), "<mask>"]
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:]]
    result = _tokenizer(proto, pieces + extra, keeps_spaces=family == "MBart50Tokenizer")
    result.add_special_tokens([p for p in ("<s>", "<pad>", "</s>", "<unk>") if p in pieces] + extra)
    return result, dict(own)


def _m2m(
    proto: Any, table: Mapping[str, int], own: Mapping[str, Any], listing: added_tokens.Listing
) -> tuple[Any, dict[str, Any]]:
    """Its `table` numbers the pieces, and lacks some. Those come last, since merges pass them."""
    import tokenizers

    codes = [f"__{code}__" for code in _M2M[own.get("language_codes", "m2m100")].split()]
    ids = {**table, **{code: token for token, code in enumerate(codes, len(table))}}
    special = [*added_tokens.special_tokens(own), *codes]
    listing = added_tokens.completed(listing, special, ids, len(ids))
    pieces = {token: piece for piece, token in ids.items()}
    pieces |= {token: flags["content"] for token, flags in listing.items()}
    listed = [pieces.get(token, f"<unused_{token}>") for token in range(max(pieces) + 1)]
    known = set(listed)
    unlisted = [one.piece for one in proto.pieces if one.piece not in known]
    result = _tokenizer(proto, listed + unlisted)
    result.add_tokens([tokenizers.AddedToken(**flags) for flags in listing.values()])
    return result, {**own, LISTING: listing, UNLISTED: len(unlisted)}


def _tokenizer(proto: Any, pieces: Sequence[str], *, keeps_spaces: bool = False) -> Any:
    """`pieces` are in the order of their tokens. `keeps_spaces` is for those before added ones."""
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers

    scores = {one.piece: one.score for one in proto.pieces}
    ids = {piece: token for token, piece in enumerate(dict.fromkeys(pieces))}
    fallback = proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        ranked = merges(sorted(filter(ids.__contains__, scores), key=lambda p: -scores[p]))
        model: Any = models.BPE(
            ids, ranked, unk_token="<unk>", fuse_unk=True, byte_fallback=fallback
        )
    else:
        scored = [(piece, scores.get(piece, 0.0)) for piece in ids]
        model = models.Unigram(scored, ids["<unk>"], byte_fallback=fallback)
    result = tokenizers.Tokenizer(model)
    charsmap = proto.normalizer_spec.precompiled_charsmap
    rules = normalizers.Precompiled(charsmap) if charsmap else normalizers.NFC()
    if keeps_spaces:
        runs = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
        result.normalizer = normalizers.Sequence([rules, normalizers.Strip(left=False), runs])
        result.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        result.normalizer, result.pre_tokenizer = rules, pre_tokenizers.Sequence(steps)
    result.decoder = decoders.Sequence(
        [decoders.ByteFallback()] * fallback + [decoders.Metaspace()]
    )
    return result
