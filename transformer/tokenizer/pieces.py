"""The pieces of a SentencePiece model: adding some, and the merges that lead to them."""

from collections.abc import Container, Iterable, Sequence

from transformer.tokenizer.normalizing import table_keeping


def with_pieces(model: bytes, pieces: Iterable[str], *, reserved: bool) -> bytes:
    """`model` with those of `pieces` that it lacks. No text is ever cut into `reserved` ones."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(model)
    known, rarest = {one.piece for one in proto.pieces}, min(one.score for one in proto.pieces)
    kind = ModelProto.SentencePiece.CONTROL if reserved else ModelProto.SentencePiece.NORMAL
    for piece in dict.fromkeys(pieces):
        if piece not in known:
            proto.pieces.add(piece=piece, score=rarest, type=kind)
    return bytes(proto.SerializeToString())


def spelling(model: bytes, characters: str, tokens: Container[str]) -> bytes:
    """`model`, which keeps `characters` and joins them to no piece that is not among `tokens`."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(with_pieces(model, characters, reserved=False))
    for one in proto.pieces:
        if one.type == one.NORMAL and len(one.piece) > 1 and one.piece not in tokens:
            one.type = one.UNUSED
    rules = proto.normalizer_spec
    rules.precompiled_charsmap = table_keeping(rules.precompiled_charsmap, characters)
    return bytes(proto.SerializeToString())


def merges(pieces: Sequence[str]) -> list[tuple[str, str]]:
    """SentencePiece's BPE joins any two neighbours that spell a piece, the earliest piece first."""
    known = set(pieces)
    splits = ((piece[:i], piece[i:]) for piece in pieces for i in range(1, len(piece)))
    return [(left, right) for left, right in splits if left in known and right in known]
