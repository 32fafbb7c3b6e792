"""The sentence splitter: the library sentencex, with corrections for quotes and abbreviations."""

import contextlib
import functools
import itertools
import re

import regex

from transformer.translation.text import thai

_POSSIBLE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W{0,40}\w")
_ASCII_END = re.compile(r"[.!?]\W{0,40}\w")  # It finds the same in ASCII, and sooner.
# These end no sentence, even if the library says so: a known abbreviation, a word without a vowel,
# an initial, a Thai abbreviation, and anything inside an open bracket.
_NO_END = regex.compile(
    r"(?i:\b(?:approx|al|e\.g|i\.e))\.$|(?<!\w)[b-df-hj-np-tv-xzčřšžB-DF-HJ-NP-TV-XZ]+(?<!\p{Lu}{2})\.$"
    r"|(?<!\S)(?!I\.)(?:\p{Lu}\.)+$|(?:[ก-ฮ]|(?<!\p{Thai}))[ก-ฮ]\.$|\([^()]*$"
)
# Many languages write "3." for "3rd". A longer number or a date is one after a German article.
_ORDINAL = re.compile(
    r"(?:(?<!\S)|\.[-–/])\d\d?\.$"
    r"|(?i:\b(?:d(?:er|ie|as|e[mns])|[ai]m|vom|zu[mr]|beim"
    r"|(?:[dms]?ein|ihr|unser|eue?r|jed)(?:e[mnrs]?)?))"
    r" (?:\d{3,4}|\d\d?\.\d\d?|[IVX]+)\.$"
)
# These German words have a capital only at the start of a sentence.
_GERMAN_OPENING = re.compile(r"(?:D(?:er|ie|as|ann|anach|ort|och)|Eine?|E[rs]|Wir|Ich|Aber)\s")
# A tab ends a sentence, unless it follows a comma or precedes a small letter.
_BREAK = regex.compile(r"(?<![,\s]) *+\t\s*+(?!\p{Ll})")
_QUOTE = re.compile(r"[\"“”„«»「」『』]|(?<!\w)['‘’‚]|['‘’](?!\w)")


def split(line: str, language: str | None = None) -> list[str]:
    """Returns the sentences of a line, by the rules of `language`, or else of English."""
    if "\t" in line:
        cells = [cell for cell in _BREAK.split(line) if cell.strip()]
        if len(cells) > 1:
            return [sentence for cell in cells for sentence in split(cell, language)]
    sentences = _split_at_punctuation(line, language)
    if thai.PRESENT.search(line):
        return [part for sentence in sentences for part in thai.split(sentence)]
    return sentences


def _split_at_punctuation(line: str, language: str | None) -> list[str]:
    if not (_ASCII_END if line.isascii() else _POSSIBLE_END).search(line):
        return [line.strip()]
    import sentencex

    code = language_code(language) if language else None
    # The library would keep a quotation whole, however many sentences it has, so it sees no quotes.
    segments = sentencex.segment(code or "en", _QUOTE.sub("", line))
    if len(segments) == 1:
        return [line.strip()]
    # The segments are traced back to the line by their characters other than spaces.
    quotes = {quote.start() for quote in _QUOTE.finditer(line)}
    origins = [
        index
        for index, character in enumerate(line)
        if not character.isspace() and index not in quotes
    ]
    sizes = [len("".join(segment.split())) for segment in segments]
    cuts = []
    for count in dict.fromkeys(itertools.accumulate(sizes)):
        if not 0 < count < len(origins):
            continue
        end, start = origins[count - 1] + 1, origins[count]
        if not _continues(line, end, start, code) and (cut := _cut_between(line, end, start)):
            cuts.append(cut)
    return [line[start:end].strip() for start, end in itertools.pairwise([0, *cuts, len(line)])]


@functools.lru_cache(maxsize=16)
def language_code(language: str) -> str | None:
    """Returns `de` for NLLB's `deu_Latn`, mBART's `de_DE` or `German`, or None if it is unknown."""
    import langcodes

    name = re.split("[-_]", language)[0]
    with contextlib.suppress(LookupError, ValueError):
        parsed = langcodes.Language.get(name) if len(name) <= 3 else langcodes.find(name)
        return parsed.prefer_macrolanguage().language
    return None


def _continues(line: str, end: int, start: int, code: str | None) -> bool:
    """Returns whether a sentence goes on at `start`, although the library has ended it at `end`."""
    before, between, after = line[max(end - 80, 0) : end], line[end:start], line[start : start + 80]
    first = line[start]
    is_small_letter = first.islower() and first.title() != first  # Georgian has only one case.
    if is_small_letter and not line.islower():  # As in: "Why?" he asked.
        return True
    if first in ",;:)" or _NO_END.search(before):
        return True
    if re.search(r"(?<!\S)\w{1,4}\.$", before) and first.isdigit():  # As in: no. 12
        return True
    if re.search(r"[ap]\.m\.$", before) and re.match(r"[A-Z]{2,4}\b|\w+ time", after):
        return True  # A time zone follows.
    if between.strip() and before[-1] in "?!" and re.fullmatch(r"\w+ \w+\.", after):
        return True  # As in: "Why?" Al asked.
    if before.endswith(".") and not between and thai.PRESENT.match(first):
        return True  # It is the middle of an abbreviation.
    if first == "(" and re.search(r"\d\.\d\d?\.$", before):  # As in: 4.11. (Monday)
        return True
    return code != "en" and bool(_ORDINAL.search(before)) and not _GERMAN_OPENING.match(after)


def _cut_between(line: str, end: int, start: int) -> int | None:
    """Returns where to cut the quotes and spaces between one sentence and the next."""
    closing_quotes = re.match(r"(?:\s*[»”’](?=\s)|[」』”’])*", line[end:start])
    after_quotes = end + (closing_quotes.end() if closing_quotes else 0)
    if space := re.search(r"\s", line[after_quotes:start]):
        return after_quotes + space.start()
    is_within_word = line[end - 1].isascii() and line[start].isascii()  # As in O.K.
    return None if is_within_word else after_quotes
