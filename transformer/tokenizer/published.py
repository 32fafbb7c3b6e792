"""The tokenizers of published checkpoints, from their own files, as transformers applies them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Self

import sentencepiece

from transformer.errors import InputError
from transformer.tokenizer import languages
from transformer.tokenizer.base import SpecialTokens, Tokenizer
from transformer.tokenizer.pieces import with_pieces
from transformer.tokenizer.trained import SPACE_MARK

SETTINGS, CHAT_TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
# What transformers reads in the place of a tokenizer.json for M2M-100. They are kept for export.
M2M_FILES = ("sentencepiece.bpe.model", "vocab.json")


class JsonTokenizer(Tokenizer):
    """A `tokenizer.json`, as most published models have."""

    kind = "json"
    file_names = ("tokenizer.json",)
    optional_file_names = (SETTINGS, CHAT_TEMPLATE, *M2M_FILES)

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        import tokenizers
        from tokenizers.pre_tokenizers import Metaspace, WhitespaceSplit

        super().__init__(contents, special)
        settings = json.loads(contents.get(SETTINGS, b"{}"))
        if languages.family(settings) != "M2M100Tokenizer":
            self.contents = {name: v for name, v in contents.items() if name not in M2M_FILES}
        self._backend = tokenizers.Tokenizer.from_buffer(contents["tokenizer.json"])
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = settings.get("split_special_tokens", False)
        # T5's files differ in this, and transformers overrides them all alike.
        if settings.get("tokenizer_class", "").startswith("T5Tokenizer"):
            steps = [WhitespaceSplit(), Metaspace()]
            self._backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
        is_bpe = isinstance(self._backend.model, tokenizers.models.BPE)
        self._tidy = settings.get("clean_up_tokenization_spaces") and not is_bpe
        # Only a character that no vocabulary has shows which token stands for such characters.
        unseen = self.encode("\U000e0100\U0010fffd")
        specials = self._backend.get_added_tokens_decoder()
        self.unknown_token = next((token for token in unseen if token in specials), None)
        if layout := languages.layout(settings):
            codes = {layout.code(added.content): token for token, added in specials.items()}
            self.layout, self.languages = layout, {c: token for c, token in codes.items() if c}

    @property
    def vocab_size(self) -> int:
        return int(self._backend.get_vocab_size())

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        import tokenizers

        document = json.loads(self.contents["tokenizer.json"])
        if normalizer := self._backend.normalizer:
            characters = "".join(map(normalizer.normalize_str, characters))
        # A character joins the model's own pieces. As an added token it would end its word.
        if new := [c for c in dict.fromkeys(characters) if self.unknown_characters(c)]:
            vocab = document["model"]["vocab"]
            pieces = [*map(self.piece, range(len(vocab), self.vocab_size)), *new]
            if isinstance(vocab, list):  # Unigram's, with scores.
                rarest = min(score for _, score in vocab)
                vocab += [[piece, rarest] for piece in pieces]
            else:
                vocab |= {piece: token for token, piece in enumerate(pieces, len(vocab))}
        result = tokenizers.Tokenizer.from_str(json.dumps(document))
        lacking = [tag for tag in tags if result.token_to_id(tag) is None]
        result.add_special_tokens([tokenizers.AddedToken(t, rstrip=True) for t in lacking])
        contents = self.contents | {"tokenizer.json": result.to_str().encode()}
        if SETTINGS in contents:  # With this table, transformers would not look for new tokens.
            settings = json.loads(contents[SETTINGS])
            settings.pop("added_tokens_decoder", None)
            if self.layout and result.get_vocab_size() > self.vocab_size:
                settings = languages.after_extension(settings, [*self.languages, *lacking])
            contents[SETTINGS] = json.dumps(settings, indent=2).encode()
        return type(self)(contents, self.special)

    def frame(self) -> list[int]:
        """The special tokens that the file itself puts around a text."""
        return list(self._backend.encode("").ids)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        text = self._backend.decode(list(ids), skip_special_tokens=True)
        return _tidied(text) if self._tidy else str(text)

    def decode_all(self, ids: Sequence[int]) -> str:
        text = self._backend.decode(list(ids), skip_special_tokens=False)
        return _tidied(text) if self._tidy else str(text)

    def piece(self, token: int) -> str:
        return str(self._backend.id_to_token(token))


class MarianTokenizer(Tokenizer):
    """A SentencePiece model for each side, and one table that numbers the pieces of both."""

    kind = "marian"
    file_names = ("source.spm", "target.spm", "vocab.json")
    optional_file_names = (SETTINGS,)

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        super().__init__(contents, special)
        settings = json.loads(contents.get(SETTINGS, b"{}"))
        if settings.get("separate_vocabs"):
            raise ValueError("separate_vocabs is not supported.")
        self._source = sentencepiece.SentencePieceProcessor(model_proto=contents["source.spm"])
        self._target = sentencepiece.SentencePieceProcessor(model_proto=contents["target.spm"])
        self._ids: dict[str, int] = json.loads(contents["vocab.json"])
        self._pieces = {token: piece for piece, token in self._ids.items()}
        self._unknown = self.unknown_token = self._ids["<unk>"]
        self._tidy = settings.get("clean_up_tokenization_spaces")

    @property
    def vocab_size(self) -> int:
        return len(self._ids)

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        for tag in tags:
            if not re.fullmatch(r">>[^<]+<<", tag):
                raise InputError(f"A Marian model's tags look like >>deu<<, and {tag} does not.")
        normalized = "".join(map(self._source.normalize, characters))
        new = [c for c in dict.fromkeys(normalized) if c != SPACE_MARK]
        lacking = [piece for piece in (*new, *dict.fromkeys(tags)) if piece not in self._ids]
        ids = self._ids | {piece: token for token, piece in enumerate(lacking, len(self._ids))}
        models = {
            name: with_pieces(self.contents[name], new, reserved=False)
            for name in ("source.spm", "target.spm")
        }
        table = {"vocab.json": json.dumps(ids).encode()}
        return type(self)(self.contents | models | table, self.special)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        # A multilingual model is told the language to write by one token, such as >>deu<<.
        language = re.findall(r"^>>.*?<<", text)
        text = text.removeprefix("".join(language))
        pieces = (self._target if target else self._source).encode(text, out_type=str)
        return [self._ids.get(piece, self._unknown) for piece in language + pieces]

    def decode(self, ids: Sequence[int]) -> str:
        return self.decode_all([i for i in ids if self.piece(i) not in ("<unk>", "</s>", "<pad>")])

    def decode_all(self, ids: Sequence[int]) -> str:
        # SentencePiece has a sign of its own for <unk>, but passes an unknown spelling through.
        pieces = [SPACE_MARK + p if p in ("<unk>", "</s>") else p for p in map(self.piece, ids)]
        text = str(self._target.decode_pieces(pieces)).replace(SPACE_MARK, " ").strip()
        return _tidied(text) if self._tidy else text

    def piece(self, token: int) -> str:
        return self._pieces.get(token, "<unk>")


def _tidied(text: str) -> str:
    """What `clean_up_tokenization_spaces` asks for: no space before punctuation and clitics."""
    text = re.sub(r" ([.?!,])", r"\1", text).replace(" ' ", "'")
    return re.sub(r" (n't|'m|'s|'ve|'re)", r"\1", text)
