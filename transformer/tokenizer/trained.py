"""The tokenizer that a run learns from its corpus."""

import functools
import io
import itertools
import re
import string
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import sentencepiece

from transformer.errors import InputError
from transformer.tokenizer.base import SpecialTokens, Tokenizer
from transformer.tokenizer.pieces import with_pieces

SPACE_MARK = "\u2581"  # SentencePiece's stand-in for a space.
_OTHER_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")  # No-break, thin or wide.
_LONGEST_LINE = 4192  # In bytes. SentencePiece's trainer skips longer ones without a word.


class SentencePieceTokenizer(Tokenizer):
    """Our own models' tokenizer. `decode(encode(text)) == text` for any text."""

    kind = "sentencepiece"
    file_names = ("sentencepiece.model",)

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        super().__init__(contents, special)
        proto = contents["sentencepiece.model"]
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
        self._mark_bytes = [self._pieces.piece_to_id(f"<0x{b:02X}>") for b in SPACE_MARK.encode()]
        # Tags are the reserved pieces at the vocabulary's end.
        last = itertools.takewhile(self._pieces.is_control, range(self.vocab_size - 1, 2, -1))
        self.tags = {self.piece(token): token for token in last}

    @classmethod
    def train(
        cls, lines: Iterable[str], vocab_size: int, algorithm: str = "bpe", **settings: Any
    ) -> "SentencePieceTokenizer":
        """Learns at most `vocab_size` pieces. Rare and unseen characters are spelled in bytes."""
        model = io.BytesIO()
        usual: dict[str, Any] = {
            "character_coverage": 0.9999,
            "normalization_rule_name": "identity",
        }
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter([part for line in lines for part in _parts(line)]),
                model_writer=model,
                model_type=algorithm,
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                remove_extra_whitespaces=False,
                pad_id=0,
                eos_id=1,
                unk_id=2,
                bos_id=-1,
                minloglevel=2,
                **usual | settings,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise InputError(
                    f"data.vocab_size ({vocab_size}) is too small: the 256 bytes and this "
                    f"corpus's characters alone need {needed[1]}."
                ) from None
            raise InputError(f"Cannot learn a vocabulary from this corpus: {error}") from None
        # The decoder starts from <pad>, as in T5 and Marian.
        return cls({"sentencepiece.model": model.getvalue()}, SpecialTokens(start=0, end=1))

    @property
    def vocab_size(self) -> int:
        return int(self._pieces.get_piece_size())

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        """It lacks no character, since it can spell any in bytes."""
        model = with_pieces(self.contents["sentencepiece.model"], tags, reserved=True)
        return type(self)({"sentencepiece.model": model}, self.special)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        tag, text = self._untagged(text, target)
        # SentencePiece would turn a literal space mark into a space, so it goes in as bytes.
        first, *rest = text.split(SPACE_MARK)
        ids: list[int] = self._pieces.encode(first)
        for part in rest:
            # A newline is in no piece, so it parts the text from the space that is put before it.
            ids += self._mark_bytes + self._pieces.encode("\n" + part)[2:]
        return tag + ids

    def sentences(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        """On all cores."""
        parts = [self._untagged(text, target) for text in texts]
        encoded = self._pieces.encode([rest for _, rest in parts], add_eos=True) if texts else []
        return [
            self.sentence(text, target=target) if SPACE_MARK in text else tag + ids
            for text, (tag, _), ids in zip(texts, parts, encoded, strict=True)
        ]

    def with_known_spaces(self, source: str) -> str:
        """A character that has no piece was all but absent from the training text."""
        pieces = self._pieces
        return _OTHER_SPACE.sub(
            lambda space: " " if pieces.piece_to_id(space[0]) == pieces.unk_id() else space[0],
            source,
        )

    def unlearned_characters(self, source: str) -> str:
        """Those that it spells in bytes, but for digits and letters that it has in another case."""
        return "".join(c for c in set(source) - self._characters if not c.isspace())

    @functools.cached_property
    def _characters(self) -> set[str]:
        own = "".join(x for x in map(self.piece, range(self.vocab_size)) if len(x) == 1)
        latin = string.ascii_letters * ("e" in own)
        return set(own + own.upper() + own.lower() + latin + string.digits)

    def _untagged(self, text: str, target: bool) -> tuple[list[int], str]:
        """The tag that a source begins with, if any, and the rest of it."""
        if target or not self.tags:
            return [], text
        first, _, rest = text.partition(" ")
        return ([self.tags[first]], rest) if first in self.tags else ([], text)

    def decode(self, ids: Sequence[int]) -> str:
        unknown, size = self._pieces.unk_id(), self.vocab_size
        return str(self._pieces.decode([int(i) for i in ids if i != unknown and i < size]))

    def piece(self, token: int) -> str:
        return str(self._pieces.id_to_piece(token))

    def scored_pieces(self) -> list[tuple[str, float]]:
        """The vocabulary in order, with each piece's log-probability or merge priority."""
        return [(self.piece(i), self._pieces.get_score(i)) for i in range(self.vocab_size)]


def _parts(line: str) -> list[str]:
    """Its own limit cannot just be raised: it aborts on a very long run without spaces."""
    if len(line.encode()) <= _LONGEST_LINE:
        return [line]
    return textwrap.wrap(line, _LONGEST_LINE // 4, expand_tabs=False, break_on_hyphens=False)
