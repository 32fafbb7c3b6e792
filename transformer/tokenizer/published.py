"""The tokenizers of published checkpoints, from their own files, as transformers applies them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import sentencepiece

from transformer.errors import InputError
from transformer.tokenizer import languages
from transformer.tokenizer.added import ADDED, LISTING, SETTINGS, AddedTokens
from transformer.tokenizer.base import SpecialTokens, Tokenizer
from transformer.tokenizer.normalizing import step_keeping
from transformer.tokenizer.pieces import spelling
from transformer.tokenizer.trained import SPACE_MARK

CHAT_TEMPLATE = "chat_template.jinja"
# Our key in the settings: so many pieces at the vocabulary's end have no token, and become <unk>.
UNLISTED = "unlisted_pieces"
_NO_PIECES = (" ", SPACE_MARK, "\0")  # SentencePiece cannot have these as characters.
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
        if languages.family(self.settings) != "M2M100Tokenizer":
            self.contents = {name: v for name, v in contents.items() if name not in M2M_FILES}
        self._backend = tokenizers.Tokenizer.from_buffer(contents["tokenizer.json"])
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = self.settings.get("split_special_tokens", False)
        # T5's files differ in this, and transformers overrides them all alike.
        if self.settings.get("tokenizer_class", "").startswith("T5Tokenizer"):
            steps = [WhitespaceSplit(), Metaspace()]
            self._backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
        self._size = int(self._backend.get_vocab_size() - self.settings.get(UNLISTED, 0))
        is_bpe = isinstance(self._backend.model, tokenizers.models.BPE)
        self._tidy = self.settings.get("clean_up_tokenization_spaces") and not is_bpe
        # Only a character that no vocabulary has shows which token stands for such characters.
        unseen = self.encode("\U000e0100\U0010fffd")
        specials = self._backend.get_added_tokens_decoder()
        self.unknown_token = next((token for token in unseen if token in specials), None)
        if layout := languages.layout(self.settings):
            codes = {layout.code(added.content): token for token, added in specials.items()}
            self.layout, self.languages = layout, {c: token for c, token in codes.items() if c}

    @property
    def vocab_size(self) -> int:
        return self._size

    def with_added(self, tokens: Sequence[Mapping[str, Any]]) -> Self:
        """With those of these added tokens, each a content and its flags, that its file lacks."""
        import tokenizers

        known = {one.content for one in self._backend.get_added_tokens_decoder().values()}
        if not (new := [flags for flags in tokens if flags["content"] not in known]):
            return self
        result = tokenizers.Tokenizer.from_buffer(self.contents["tokenizer.json"])
        result.add_tokens([tokenizers.AddedToken(**flags) for flags in new])
        contents = self.contents | {"tokenizer.json": result.to_str().encode()}
        return type(self)(contents, self.special)

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        import tokenizers

        known = self._backend.token_to_id
        lacking = [tag for tag in dict.fromkeys(tags) if known(tag) is None]
        characters = "".join(c for c in dict.fromkeys(characters) if c not in _NO_PIECES)
        if not (lacking or characters):
            return self
        old = json.loads(self._backend.to_str())
        steps = {key: step_keeping(old[key], characters) for key in ("normalizer", "pre_tokenizer")}
        document = old | steps
        # A character joins the model's own pieces. As an added token it would end its word.
        if self.unknown_token is not None and (new := [c for c in characters if known(c) is None]):
            vocab = document["model"]["vocab"]
            pieces = [*map(self.piece, range(len(vocab), self.vocab_size)), *new]
            if isinstance(vocab, list):  # Unigram's, with scores.
                rarest = min(score for _, score in vocab)
                vocab += [[piece, rarest] for piece in pieces]
            else:
                vocab |= {piece: token for token, piece in enumerate(pieces, len(vocab))}
        result = tokenizers.Tokenizer.from_str(json.dumps(document))
        result.add_special_tokens([tokenizers.AddedToken(t, rstrip=True) for t in lacking])
        settings = dict(self.settings)
        settings.pop(LISTING, None)  # With this table, transformers would not look for new tokens.
        settings.pop(UNLISTED, None)  # They become tokens, since an export could not hide them.
        if self.layout:
            settings = languages.after_extension(settings, [*self.languages, *lacking])
        elif document["pre_tokenizer"] != old["pre_tokenizer"]:  # A named class would undo that.
            settings["tokenizer_class"] = languages.GENERIC
        made = {"tokenizer.json": result.to_str(), SETTINGS: json.dumps(settings, indent=2)}
        return type(self)(self.contents | {k: v.encode() for k, v in made.items()}, self.special)

    def plain_files(self) -> dict[str, bytes]:
        return {"tokenizer.json": self._backend.to_str().encode()}

    def frame(self) -> list[int]:
        """The special tokens that the file itself puts around a text."""
        return list(self._backend.encode("").ids)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        ids = self._backend.encode(text, add_special_tokens=False).ids
        unknown = self._backend.token_to_id("<unk>") or 0
        return [token if token < self._size else unknown for token in ids]

    def decode(self, ids: Sequence[int]) -> str:
        return self._decode(ids, skip_special_tokens=True)

    def decode_all(self, ids: Sequence[int]) -> str:
        return self._decode(ids, skip_special_tokens=False)

    def _decode(self, ids: Sequence[int], *, skip_special_tokens: bool) -> str:
        text = self._backend.decode([i for i in ids if i < self._size], skip_special_tokens)
        return _tidied(text) if self._tidy else str(text)

    def piece(self, token: int) -> str:
        return str(self._backend.id_to_token(token))


class MarianTokenizer(Tokenizer):
    """A SentencePiece model for each side, and one table that numbers the pieces of both."""

    kind = "marian"
    file_names = ("source.spm", "target.spm", "vocab.json")
    optional_file_names = (SETTINGS, ADDED)

    def __init__(self, contents: Mapping[str, bytes], special: SpecialTokens) -> None:
        super().__init__(contents, special)
        if self.settings.get("separate_vocabs"):
            raise ValueError("separate_vocabs is not supported.")
        self._source = sentencepiece.SentencePieceProcessor(model_proto=contents["source.spm"])
        self._target = sentencepiece.SentencePieceProcessor(model_proto=contents["target.spm"])
        self._added = AddedTokens(contents)
        self._ids: dict[str, int] = json.loads(contents["vocab.json"]) | self._added.ids
        self._pieces = {token: piece for piece, token in self._ids.items()}
        self._unknown = self.unknown_token = self._ids["<unk>"]
        self._tidy = self.settings.get("clean_up_tokenization_spaces")

    @property
    def vocab_size(self) -> int:
        return max(self._pieces) + 1

    def extended(self, tags: Sequence[str] = (), characters: str = "") -> Self:
        for tag in tags:
            if not (re.fullmatch(r">>[^<]+<<", tag) or tag in self._added.ids):
                raise InputError(f"A Marian model's tags look like >>deu<<, and {tag} does not.")
        characters = "".join(c for c in characters if c not in _NO_PIECES)
        lacking = [piece for piece in dict.fromkeys([*characters, *tags]) if piece not in self._ids]
        if not (lacking or characters):
            return self
        ids = self._ids | {piece: token for token, piece in enumerate(lacking, self.vocab_size)}
        made = {"vocab.json": json.dumps(ids).encode()}
        for name in ("source.spm", "target.spm") if characters else ():
            made[name] = spelling(self.contents[name], characters, ids)
        return type(self)(self.contents | made, self.special)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        def plain(part: str) -> list[int]:
            # A multilingual model is told the language to write by one token, such as >>deu<<.
            language = re.findall(r"^>>.*?<<", part)
            part = part.removeprefix("".join(language))
            pieces = (self._target if target else self._source).encode(part, out_type=str)
            return [self._ids.get(piece, self._unknown) for piece in language + pieces]

        return self._added.encode(text, plain)

    def decode(self, ids: Sequence[int]) -> str:
        ids = [token for token in ids if token not in self._added.special]
        return self.decode_all([i for i in ids if self.piece(i) not in ("<unk>", "</s>", "<pad>")])

    def decode_all(self, ids: Sequence[int]) -> str:
        # SentencePiece has a sign of its own for <unk>, but passes an unknown spelling through.
        pieces = [SPACE_MARK + p if p in ("<unk>", "</s>") else p for p in map(self.piece, ids)]
        text = str(self._target.decode_pieces(pieces)).replace(SPACE_MARK, " ").strip(" ")
        return _tidied(text) if self._tidy else text

    def piece(self, token: int) -> str:
        return self._pieces.get(token, "<unk>")


def _tidied(text: str) -> str:
    """What `clean_up_tokenization_spaces` asks for: no space before punctuation and clitics."""
    text = re.sub(r" ([.?!,])", r"\1", text).replace(" ' ", "'")
    return re.sub(r" (n't|'m|'s|'ve|'re)", r"\1", text)
