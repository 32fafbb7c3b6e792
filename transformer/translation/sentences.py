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

_QUOTE = re.compile(r"[\"“”„«»「」『』]|(?<!\w)['‘’‚]|['‘’](?!\w)")


def split(line: str, language: str | None = None) -> list[str]:
    """The sentences of a line, by the rules and abbreviations of `language`, or of English."""
    import langcodes
    import sentencex

    first = re.split("[-_]", language or "en")[0]  # As in deu_Latn, or in mBART's en_XX.
    if not re.fullmatch("[A-Za-z]{2,3}", first):
        raise InputError(f"source_language must be a code such as de, not {language!r}.")
    code = langcodes.Language.get(first).prefer_macrolanguage().language or "en"
    # The library would keep a quotation whole, however many sentences it has. So it sees no quotes.
    bare = _QUOTE.sub("", line)
    places = [i for i, c in enumerate(line) if not c.isspace() and not _QUOTE.match(line, i)]
    sizes = [len("".join(part.split())) for part in sentencex.segment(code, bare)]
    ends = dict.fromkeys(n for n in itertools.accumulate(sizes) if 0 < n < len(places))
    cuts = filter(None, (_cut(line, places[n - 1] + 1, places[n]) for n in ends))
    return [line[a:b].strip() for a, b in itertools.pairwise([0, *cuts, len(line)])]


def _cut(line: str, end: int, start: int) -> int | None:
    """Where to part the quotes and spaces between one sentence's `end` and the next's `start`."""
    between = line[end:start]
    if between.strip() and line[start].islower() and not line.islower():  # "Why?" he asked.
        return None
    if re.search(r"\bMs\.$", line[max(end - 4, 0) : end]):  # The library lacks this title.
        return None
    closing = re.match(r"(?:\s*[»”’](?=\s)|[」』”’])*", between)
    after = end + (closing.end() if closing else 0)
    if space := re.search(r"\s", line[after:start]):
        return after + space.start()
    is_within_word = line[end - 1].isascii() and line[start].isascii()  # As in O.K.
    return None if is_within_word else after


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
