"""Where the sentences of a line end, and how sentences are joined again."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

from transformer.errors import InputError

# After a word that is too long to be a title such as "Mr.", or after a mark that has no other use.
_LIKELY_END = re.compile(
    r"(?:(?<=[^\W\d]{5})|(?<=\b[a-zäöü]{4})|(?<=\w ))[.!?][\"'”“’»)]*\s+(?=\S+\s+\S)"
    r"|[。！？।።؟](?=\s*\w)"
)


def split(line: str, language: str | None = None) -> list[str]:
    """The sentences of a line, by the rules and abbreviations of `language`, or of English."""
    import langcodes
    import sentencex

    first = re.split("[-_]", language or "en")[0]  # As in deu_Latn, or in mBART's en_XX.
    if not langcodes.tag_is_valid(first):
        raise InputError(f"source_language must be a code such as de, not {language!r}.")
    code = langcodes.Language.get(first).prefer_macrolanguage().language or "en"
    return [part.strip() for part in sentencex.segment(code, line) if part.strip()] or [line]


def count(line: str) -> int:
    """A quick estimate that errs on the low side. It is for warnings, and needs no library."""
    return 1 + len(_LIKELY_END.findall(line))


def join(sentences: Iterable[str]) -> str:
    """With spaces between them, except in Chinese and Japanese."""
    parts = list(filter(None, sentences))
    gaps = (
        "" if _is_wide(a[-1]) and (_is_wide(b[0]) or not a[-1].isalpha()) else " "
        for a, b in itertools.pairwise(parts)
    )
    return "".join(part + gap for part, gap in zip(parts, [*gaps, ""], strict=False))


def _is_wide(character: str) -> bool:
    """Korean is as wide, but has spaces."""
    return unicodedata.name(character, "").startswith(
        ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "LEFT CORNER", "RIGHT CORNER")
    )
