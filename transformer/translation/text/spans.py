"""Protects the spans of a line that must come through exactly, such as links, tags and emoji.

Each span is replaced by a mark, which is one private-use character, so that no later stage can
split or recase it. A text with such marks is called `marked`.
"""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import regex

from transformer.data import protected_items
from transformer.errors import InputError
from transformer.messages import markup
from transformer.tokenizer import Tokenizer
from transformer.translation import invisible
from transformer.translation.text import numbers

MARK = re.compile("[\U000f0000-\U0010ffff]")
_FIRST_MARK, _MOST_SPANS = 0xF0000, 10_000

_UNSPACED = f"[{protected_items.UNSPACED}]"
LIST_MARKER = "list marker"
_BULLET_OR_NUMBER = (
    r"(?:[-+*•‣◦▪·–—>]|#{1,6}|\(?(?:\d{1,3}(?:\.\d{1,2}){0,5}|[a-z]|[ivx]{2,4})[.)]|\(?[A-Z]\)"
    r"|\[[ xX]\])"
)
_LIST_MARKERS = regex.compile(rf"({_BULLET_OR_NUMBER}(?:\s++{_BULLET_OR_NUMBER}){{0,9}})\s++(?=\S)")
_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+|{protected_items.GRAPHEME}")
_LINK = regex.compile(r"(?i)[\w.-]+(?::/)?/|www\.|mailto:")
_POSITIONAL_SPECIFIER = regex.compile(
    r"(?<!%)%[-+#0]?\d*+(?:\.\d+)?[hlz]*[a-zA-Z@]|(?<!\{)\{(?::[^{}]*)?\}"
)
_DOLLAR_ARGUMENT = regex.compile(r"(?<![\w$])\$[1-9](?!\w)")
# A fraction, or %1, which is Qt's format specifier and a percentage in Turkish.
_MAY_BE_NUMBER = regex.compile(r"%\d|\d*[¼-¾⅐-⅞]")
_AMOUNT = regex.compile(
    r"(?P<sign>\p{Sc}) ?\d++(?:[.,]\d++)*+|(?<![\d.,])\d++(?:[.,]\d++)*+ ?(?P<sign>\p{Sc})"
)
# A document passes on its subscripts and superscripts as tags such as <x1/>.
_SUB_OR_SUPERSCRIPT = regex.compile(r"<su[bp]|<x\d+/>|[²³¹⁰-₎]")
_SELECTED = "\0"  # It stands for the marks that the next two patterns look for.
_BASE_WITH_SCRIPTS = regex.compile(
    rf"(?V1)(?<![[\w.,]--{_UNSPACED}])(?:(?:\d[\d.,]{{0,20}})?[a-zA-Z\p{{Greek}}]{{0,2}}(?<=\w)"
    r"\x00++){1,20}(?:[a-zA-Z\d]{1,2}\b)?"
)
_ROW_OF_WORDS = regex.compile(r"\x00(?:[ /:_.-]?\x00)+")
# Two labels meet in <a>Price</a><a>Free</a>.
_ADJACENT_LABELS = regex.compile(rf"(?<=\p{{Ll}}){MARK.pattern}{{2,}}\p{{Lu}}")
_ASCII_PUNCTUATION = {"…": "..."} | dict.fromkeys("‘’‚", "'") | dict.fromkeys("“”„«»", '"')
_ASCII_PUNCTUATION |= dict.fromkeys("–—‐‑−", "-")
# The backticks of "don`t" and of "`quoted'".
_BACKTICK_AS_QUOTE = regex.compile(r"(?<=\p{L})`(?=\p{L})|`(?=`?[^`'\s][^`']{0,200}+')")


class Span(NamedTuple):
    """A stretch of a line that must come through exactly."""

    text: str
    kind: markup.Kind
    name: str = ""  # The name of a pair, or `LIST_MARKER`.
    is_number: bool = False  # Such as ₹500, which the output may also have as "500 rupees".
    placeholder: str = ""  # The number that the model reads for it, if it is not to read a mask.
    is_hidden: bool = False  # Whether the model reads nothing in its place.

    @property
    def is_positional(self) -> bool:
        """Whether it has a format specifier that a program fills by its position, such as %s."""
        is_link = self.kind == "word" and _LINK.match(self.text)  # Its %d0 is an escaped byte.
        return not is_link and bool(_POSITIONAL_SPECIFIER.search(self.text))


Spans = Mapping[str, Span]  # The keys are marks.
Protect = Callable[[Span], str]  # It records a span, and returns its mark.


def extract(line: str, tokenizer: Tokenizer, line_number: int) -> tuple[str, Spans]:
    """Returns a line with a mark in the place of each span, and the spans by their marks."""
    spans: dict[str, Span] = {}

    def protect(span: Span) -> str:
        if len(spans) == _MOST_SPANS:
            raise InputError(
                f"Line {line_number} has over {_MOST_SPANS:,} links, tags or the like. Split it."
            )
        mark = next_mark(spans)
        spans[mark] = span if span.kind == "word" else span._replace(is_hidden=True)
        return mark

    line = invisible.removed(line)
    line = _protect_tokens(line, protect)
    line = _protect_dollar_arguments(line, protect)
    markers = _LIST_MARKERS.match(line)
    if markers and not numbers.begins_with_date(line):
        line = protect(Span(markers[1], "point", LIST_MARKER)) + line[markers.end(1) :]
    line = _protect_unknown_characters(line, tokenizer, protect)
    if spans:
        line = _merge_neighbours(line, spans, protect)
    return line, spans


def _protect_tokens(line: str, protect: Protect) -> str:
    """Protects the items of a line, and the delimiters of its inline markup."""
    pieces, end = [], 0
    for token in markup.tokens(line):
        text = line[token.start : token.end]
        span = Span(text, token.kind, token.name, is_number=bool(_MAY_BE_NUMBER.fullmatch(text)))
        pieces += [line[end : token.start], protect(span)]
        end = token.end
    return "".join(pieces) + line[end:]


def _protect_dollar_arguments(line: str, protect: Protect) -> str:
    """Protects $1, $2 and so on. They are taken for prices unless the line has a bare $1."""
    if "$1" not in line:
        return line
    # Where the $ of an argument may be. That of "$1 million" or "$1.50" is not among these.
    starts = {number.start - 1 for number in numbers.find(line) if 0 < (number.integer or 0) < 10}
    arguments = [match[0] for match in _DOLLAR_ARGUMENT.finditer(line) if match.start() in starts]
    if "$1" not in arguments:
        return line

    def replace(match: regex.Match[str]) -> str:
        if match.start() not in starts:
            return match[0]
        return protect(Span(match[0], "word", is_number=True))

    return _DOLLAR_ARGUMENT.sub(replace, line)


def _protect_unknown_characters(line: str, tokenizer: Tokenizer, protect: Protect) -> str:
    """Protects what the vocabulary lacks. A word with such a letter is taken for a name."""
    unknown = set(tokenizer.unlearned_characters(MARK.sub(" ", line)))
    if not unknown:
        return line
    if "`" in unknown:
        line = _BACKTICK_AS_QUOTE.sub("'", line)

    def replace_amount(amount: regex.Match[str]) -> str:
        if amount["sign"] not in unknown:
            return amount[0]
        return protect(Span(amount[0], "word", is_number=True))

    def replace_word(match: regex.Match[str]) -> str:
        word = match[0]
        if unknown.isdisjoint(word) or MARK.match(word):
            return word
        if word in _ASCII_PUNCTUATION:
            return _ASCII_PUNCTUATION[word]
        return protect(Span(word, "word" if word[0].isalpha() else "point"))

    return _WORD.sub(replace_word, _AMOUNT.sub(replace_amount, line))


def _merge_neighbours(line: str, spans: Spans, protect: Protect) -> str:
    """Makes one span of 10², H₂O or %d/%d, which a model would not copy in pieces."""

    def merged(marked: str, pattern: regex.Pattern[str], selected: list[str]) -> str:
        pieces, end = [], 0
        for match in pattern.finditer(
            marked.translate(dict.fromkeys(map(ord, selected), _SELECTED))
        ):
            stretch = marked[match.start() : match.end()]
            is_number = all(spans[mark].is_number for mark in MARK.findall(stretch))
            whole = Span(expanded(stretch, spans), "word", is_number=is_number)
            pieces += [marked[end : match.start()], protect(whole)]
            end = match.end()
        return "".join(pieces) + marked[end:]

    scripts = [
        mark
        for mark, span in spans.items()
        if span.kind == "point" and _SUB_OR_SUPERSCRIPT.match(span.text)
    ]
    if scripts:
        line = merged(line, _BASE_WITH_SCRIPTS, scripts)
    words = [mark for mark, span in spans.items() if span.kind == "word"]
    return merged(line, _ROW_OF_WORDS, words) if len(words) > 1 else line


def next_mark(spans: Spans) -> str:
    """Returns the first mark that none of the spans has."""
    return chr(_FIRST_MARK + len(spans))


def expanded(marked: str, spans: Spans) -> str:
    """Returns the text with its spans in the place of their marks."""
    return MARK.sub(lambda mark: spans[mark[0]].text, marked) if spans else marked


def expanded_translation(marked: str, source: str, spans: Spans) -> str:
    """Expands the translation of a marked `source`, with a space where markup needs one."""
    if not spans:
        return marked
    parts = re.split(f"({MARK.pattern})", marked)
    return markup.joined(
        ((spans[part].text, spans[part].kind) if part in spans else (part, None) for part in parts),
        expanded(source, spans),
    )


def with_numbers_expanded(marked: str, spans: Spans) -> str:
    """Returns the text with those of its spans that are numbers. The others keep their marks."""

    def replace(mark: re.Match[str]) -> str:
        span = spans.get(mark[0])
        return span.text if span and span.is_number else mark[0]

    return MARK.sub(replace, marked) if any(span.is_number for span in spans.values()) else marked


def split_sentences(marked: str, spans: Spans, splitter: Callable[[str], list[str]]) -> list[str]:
    """Returns the sentences of a marked text, by a `splitter` that knows nothing of marks.

    Between two sentences, an opening tag begins the second, and any span before it ends the first.
    """
    if not spans:
        return splitter(marked)

    def for_splitter(index: int) -> str:
        span = spans[marked[index]]
        if span.kind == "word":
            return "Maria"  # No language takes this word for an abbreviation.
        ends_label = span.kind == "closing" and _ADJACENT_LABELS.match(marked, index)
        is_line_break = span.text.lower().startswith(("<br", "\\"))
        return "\t" if ends_label or is_line_break else ""

    def is_opening_tag(index: int) -> bool:
        return marked[index] in spans and spans[marked[index]].kind == "opening"

    pieces = list(marked)
    for mark in MARK.finditer(marked):
        if mark[0] in spans:
            pieces[mark.start()] = for_splitter(mark.start())
    sentences = splitter("".join(pieces).strip())
    if len(sentences) == 1:
        return [marked.strip()]
    # The splitter may drop spaces, so only the other characters are traced back to `marked`.
    origins = [
        index
        for index, piece in enumerate(pieces)
        for character in piece
        if not character.isspace()
    ]
    sizes = [len("".join(sentence.split())) for sentence in sentences]
    cuts = []
    for end in itertools.accumulate(sizes[:-1]):
        gap = range(origins[end - 1] + 1, origins[end])
        cuts.append(next(filter(is_opening_tag, gap), gap.stop))
    return [marked[start:end].strip() for start, end in itertools.pairwise([0, *cuts, len(marked)])]
