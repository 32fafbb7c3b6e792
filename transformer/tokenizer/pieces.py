"""Adds pieces to a SentencePiece model."""

from collections.abc import Iterable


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
