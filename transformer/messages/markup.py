"""Finds what is no prose in a line or a message: protected items, and inline markup around prose.

The markup is that of reStructuredText and of Markdown. No flag says which of them a message is in,
so both are read at once.
"""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import regex

from transformer.data import protected_items

# A "word", such as a link, plays a part in the sentence. A "point", such as an emoji, stands
# between words. The other two are the halves of a pair.
Kind = Literal["word", "point", "opening", "closing"]

_CODE_ROLES = (
    "attr|class|code|const|data|envvar|exc|file|func|literal|math|meth|mod|obj|option|samp"
)
_WEBLATE = r"\[X\d++X\]"
_LABEL = r"(?P<label>[^`<\s][^`<]{0,300}?)"
# A stretch of emphasis, in which no delimiter of a literal or a format field counts. It
# cannot run past the start of another with the same sign.
_EMPHASISED = (
    r"(?![\s*_.,;:)/])"
    r"(?P<label>(?>``[^`]++``|`[^`]++`|\{[^{}]*+\}|\\.|(?![\s\[](?P=sign)[^\W_]).){1,500}?)"
)
_PAIRS = (
    # A cross-reference or a link, as in :ref:`label <target>`. A label of one word is a name in a
    # program if its role is for code, or if it has a dot, an underscore or a bracket.
    rf"(?:{protected_items.ROLE}|\{{[a-z:-]{{2,30}}\}})"
    rf"(?:(?<!:(?:{_CODE_ROLES}):)`(?![^`<\s]*[._(])|`(?=[\p{{L}}-]++ \p{{L}}))"
    rf"{_LABEL}\s*+<[^`<>]++>`",
    rf"(?<![\w`])`{_LABEL}\s++<[^`<>]++>`__?(?!\w)",
    rf"(?<!\w):(?:dfn|emphasis|strong):`{_LABEL}`",
    # Markdown's links and images. Weblate's placeholders, as in [X0X][X5X], are neither.
    r"(?<![a-zA-Z\d_\]\\])!?\[(?!X\d+X\])(?P<label>(?:[^\[\]]|\[[^\[\]]{0,300}+\]){1,300}+)\]"
    r"(?:\((?:[^()\s]|\([^()\s]*+\)){1,999}+(?: \"[^\"]*+\")?\)|\[(?!X\d+X)[\w .-]{1,99}+\])",
    # Weblate sends <b>new</b> as [X0X]new[X6X], and other placeholders seldom touch words so.
    rf"(?<![\w\]]){_WEBLATE}(?P<label>\p{{L}}{{2}}(?:[^\[]|(?<= ){_WEBLATE}){{0,500}}+)"
    rf"(?<=[\p{{L}}.!?:\]]){_WEBLATE}(?!\w)",
    # Emphasis.
    rf"(?<![a-zA-Z\d*\\/.])(?P<sign>\*{{1,3}}+|~~){_EMPHASISED}(?<![\s\\])(?P=sign)(?![a-zA-Z\d*])",
    rf"(?<![^\s(\[\"'“„«*])(?!__\w+__)(?P<sign>_{{1,2}}+){_EMPHASISED}(?<![\s\\`\]>|])(?P=sign)(?!\w)",
)
_MAY_HAVE_PAIR = re.compile(r"[*`]|\][(\[]|X\]\w|~~|(?<!\w)_")
# reStructuredText reads markup only between spaces, these signs and other scripts' punctuation.
_MAY_PRECEDE, _MAY_FOLLOW = "-/'\"<([{", "-.,:;!?\\/'\")]}>"
_MARKUP_START = re.compile(r"[`*]|_(?!\w)|\|\w|:[\w:+.-]+:`|\[[^\]]+\]_|[\w.-]+_$")
_OPEN_END = re.compile(r"(?:[$:]\w+|%L?\d+|://\S+)$")  # A letter or a digit would prolong these.


class Token(NamedTuple):
    """A stretch of a text that a translation must copy."""

    start: int
    end: int
    kind: Kind
    name: str = ""  # The halves of a pair have the same name: a tag's, or else the opening half.


def tokens(text: str) -> Iterator[Token]:
    """Yields the protected items of a text and the halves of its pairs, in their order."""
    if not _MAY_HAVE_PAIR.search(text):
        yield from map(_item_token, protected_items.find(text))
        return
    for match in _pair_or_item().finditer(text):
        if match["label"] is None:
            yield _item_token(match)
            continue
        start, end = match.span("label")
        name = text[match.start() : start]
        yield Token(match.start(), start, "opening", name)
        for token in tokens(match["label"]):
            yield token._replace(start=start + token.start, end=start + token.end)
        yield Token(end, match.end(), "closing", name)


@functools.cache
def _pair_or_item() -> regex.Pattern[str]:
    return regex.compile("|".join(["(?V1)" + _PAIRS[0], *_PAIRS[1:], protected_items.PATTERN]))


def _item_token(item: regex.Match[str]) -> Token:
    if item["tag"] and not item[0].endswith("/>"):
        return Token(
            item.start(),
            item.end(),
            "closing" if item["closing"] else "opening",
            item["name"].lower(),
        )
    return Token(item.start(), item.end(), "word" if item["word"] else "point")


def signs(text: str) -> collections.Counter[str]:
    """Counts the backticks, asterisks and brackets that are read as markup in a text."""
    spelled = "".join(text[token.start : token.end] for token in tokens(text))
    return collections.Counter(re.findall(r"[`*\[\]]", spelled))


def joined(parts: Iterable[tuple[str, Kind | None]], source: str) -> str:
    """Joins the tokens and the prose of a translation of `source`. Prose has no kind.

    A space goes between a token and a neighbour that would spoil it, as a letter spoils a literal
    of reStructuredText or prolongs $name, unless a word has that neighbour in the source too.
    """
    texts, left, left_kind = [], " ", None
    for right, right_kind in parts:
        if not right:
            continue
        spoils_right = (
            right_kind in ("word", "opening")
            and _MARKUP_START.match(right)
            and not _delimits(left[-1], _MAY_PRECEDE)
            and (right_kind == "opening" or left[-1] + right not in source)
        )
        spoils_left = (
            left_kind in ("word", "closing")
            and _spoils_end(left, right[0])
            and (left_kind == "closing" or left + right[0] not in source)
        )
        is_at_edge_of_pair = left_kind == "opening" or right_kind == "closing"
        needs_space = (spoils_left or spoils_right) and not is_at_edge_of_pair
        texts.append(" " + right if needs_space else right)
        left, left_kind = right, right_kind
    return "".join(texts)


def _spoils_end(token: str, neighbour: str) -> bool:
    if token[-1] in "`*_|":
        return not _delimits(neighbour, _MAY_FOLLOW)
    return neighbour.isascii() and neighbour.isalnum() and bool(_OPEN_END.search(token[-200:]))


def _delimits(character: str, allowed: str) -> bool:
    if not character.strip() or character in allowed:
        return True
    return not character.isascii() and unicodedata.category(character).startswith("P")
