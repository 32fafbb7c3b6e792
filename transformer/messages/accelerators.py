"""Takes the accelerator's mark out of a label such as "E&xit", and puts it into the translation.

Qt, wxWidgets and Windows mark the key with &, and GTK with _. A doubled mark is the sign itself.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import regex

from transformer.data.protected_items import UNSPACED
from transformer.messages import markup

_MARKED_WORD = re.compile(
    r"(?<![\w&$%@#\\\0])(?P<left>[^\W_]*+)(?P<mark>[&_])(?P<right>[^\W_]++)(?![\w&]|=)"
)
_APPENDED = re.compile(r" ?\((?P<mark>[&_])(?P<right>[A-Z\d])\)")  # As in Japanese: 開く(&O)
_WORD = re.compile(r"(?<![\w&])[^\W\d_]{2,}(?![\w&])")
_KEY = regex.compile(rf"(?V1)[[\p{{L}}\d]--[{UNSPACED}\p{{Hangul}}]]")  # One keystroke types it.
_DIRECTIVE_OR_ESCAPE = re.compile(r"(?:% ?|[\0\\])[!-~]*")
_LONGEST_LABEL = 8  # In words. Only a catalogue can show that a longer text has an accelerator.
_MAX_CHARACTERS = 200  # No longer text has one.
_PARTS_OF_NAMES = {"id", "is", "max", "min", "num", "dir", "key", "url", "name", "size", "type"}


class Label(NamedTuple):
    """A message without its accelerator."""

    text: str
    mark: str = ""  # It is & or _, or empty if the message has neither a key nor a doubled mark.
    key: str = ""


class Accelerators:
    """Tells accelerators from other uses of their marks, as in "R&D" or "user_id".

    A mark such as that of "_Open" or "E&xit" is unmistakable. One such as that of "fol_der" counts
    only in a catalogue that has unmistakable ones too. One such as that of "Cl_ear", in a label's
    capitalised word, also counts if `is_word` knows the whole word.
    """

    def __init__(
        self, catalogue: Iterable[str] = (), is_word: Callable[[str], bool] = lambda word: False
    ) -> None:
        """Takes all source messages of a catalogue, or none for a message that comes alone."""
        messages, self._is_word = list(catalogue), is_word
        self._marks = {
            word["mark"]
            for message in messages
            for word in _marked_words(message)
            if _is_unmistakable(word)
        }
        self._words = set(_WORD.findall(" ".join(messages).lower())) if self._marks else set()

    def removed(self, message: str) -> Label:
        """Returns a message as it is shown, with its mark and its key."""
        words = [word for word in _marked_words(message) if self._is_accelerator(word)]
        if len(words) != 1:
            is_escaped = "&" in self._marks and "&&" in _prose(message)
            return Label(_in_prose(message, "&&", "&"), "&") if is_escaped else Label(message)
        (word,) = words
        mark, plain = word["mark"], "" if word.re is _APPENDED else word["left"] + word["right"]
        text = message[: word.start()] + plain + message[word.end() :]
        return Label(_in_prose(text, mark * 2, mark), mark, word["right"][0])

    def _is_accelerator(self, word: re.Match[str]) -> bool:
        """Judges a word whose mark divides it into the halves `left` and `right`."""
        if _is_unmistakable(word):
            return True
        left, right = word["left"], word["right"]
        whole = left + right
        may_be_label = _is_label(word.string) and _PARTS_OF_NAMES.isdisjoint((left.lower(), right))
        if word["mark"] not in self._marks:
            is_capitalised = left.istitle() and right.islower() and len(whole) > 2
            return may_be_label and is_capitalised and self._is_word(whole)
        if word["mark"] == "&" and len(left) == len(right) == 1 and whole.isupper():  # "R&D"
            return False
        if not left or whole.lower() in self._words:  # The catalogue has the word unmarked too.
            return True
        if not (right.islower() and len(whole) > 2):
            return False
        # Halves that are words themselves suggest "drag&drop" or "line_width".
        is_known = [len(half) > 2 and half.lower() in self._words for half in (left, right)]
        if word["mark"] == "&":
            return not all(is_known)
        if not may_be_label:
            return False
        return left.istitle() or (not any(is_known) and min(len(left), len(right)) <= 3)


def restored(translation: str, label: Label) -> str:
    """Marks one key in a label's translation: the source's if it is there, or else an initial.

    A script that has no keys of its own gets the source's in brackets, as is the custom.
    """
    if not label.mark:
        return translation
    translation = _in_prose(translation, label.mark, label.mark * 2)
    if not label.key:
        return translation
    prose = _DIRECTIVE_OR_ESCAPE.sub(lambda match: " " * len(match[0]), _prose(translation))

    def rank(position: int) -> tuple[bool, ...]:
        letter, before = prose[position], translation[position - 1 : position]
        has_accent = unicodedata.normalize("NFD", letter) != letter
        return letter.lower() != label.key.lower(), has_accent, letter.isdigit(), before.isalnum()

    positions = [
        key.start()
        for key in _KEY.finditer(prose)
        if translation[key.start() - 1 : key.start()] != label.mark
    ]
    if positions and not regex.search(rf"[{UNSPACED}\p{{Hangul}}]", prose):
        position = min(positions, key=rank)
        return translation[:position] + label.mark + translation[position:]
    end = len(translation.rstrip(".…:： \n"))
    return f"{translation[:end]}({label.mark}{label.key.upper()}){translation[end:]}"


def _marked_words(message: str) -> list[re.Match[str]]:
    """Returns the words with one mark, other than those in a link, a tag, a literal or the like."""
    if len(message) > _MAX_CHARACTERS or ("&" not in message and "_" not in message):
        return []
    if appended := list(_APPENDED.finditer(message)):
        return appended
    names = " ".join(re.findall(r"\S*_[^\s_]+_\S*", message))  # Such as Help_-_Tools.
    words = [word for word in _MARKED_WORD.finditer(message) if word[0] not in names]
    if not words:
        return []
    # A token that is exactly the word only says that it looks like a name in a program.
    spans = {word.span() for word in words}
    prose = _covered(message, (token for token in markup.tokens(message) if token[:2] not in spans))
    return [word for word in words if prose[word.start("mark")] == word["mark"]]


def _is_unmistakable(word: re.Match[str]) -> bool:
    """Returns whether a marked word is an accelerator even without a catalogue to show it."""
    if word.re is _APPENDED:
        return True
    left, right = word["left"], word["right"]
    if not _is_label(word.string):
        return False
    if not left:
        starts_word = not word.string[word.start() - 1 : word.start()].strip(" (")
        is_word = right.istitle() or right == "OK" or (word["mark"] == "&" and right.isalpha())
        return starts_word and is_word
    is_word = (left + right).isalpha() and right.islower() and len(left + right) > 2
    return word["mark"] == "&" and is_word and min(len(left), len(right)) <= 2


def _is_label(message: str) -> bool:
    """Returns whether a message is short, and does not end as a sentence does."""
    message = message.strip()
    is_sentence = message.endswith(".") and not message.endswith("..")
    return len(message.split()) <= _LONGEST_LABEL and not is_sentence


def _prose(text: str) -> str:
    """Returns the text with spaces in the place of its tokens."""
    return _covered(text, markup.tokens(text))


def _covered(text: str, tokens: Iterable[markup.Token]) -> str:
    characters = list(text)
    for token in tokens:
        characters[token.start : token.end] = " " * (token.end - token.start)
    return "".join(characters)


def _in_prose(text: str, old: str, new: str) -> str:
    """Replaces `old` by `new` outside the text's tokens."""
    if old not in text:
        return text
    prose = _prose(text)
    return re.sub(old, lambda match: new if prose[match.start()] != " " else old, text)
