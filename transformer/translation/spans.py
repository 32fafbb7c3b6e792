"""Takes out of a line what must come through exactly, and leaves a mark for each such span.

A mark is one character for private use, so that no later stage can split or recase the span.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import regex

from transformer.data import items
from transformer.data.reading import text
from transformer.errors import InputError
from transformer.tokenizer import Tokenizer

MARK = regex.compile("[\U000f0000-\U0010ffff]")
_FIRST_MARK, _MOST = 0xF0000, 10_000

_UNSPACED = f"[{items.UNSPACED}]"
_INVISIBLE = regex.compile(
    r"[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    # A joiner belongs to the spelling of Persian or Hindi, and Khmer parts its words by U+200B.
    rf"|(?<=^|[\s\p{{Latin}}\p{{Cyrillic}}\p{{P}}])[\u200c\u200d]|(?<!{_UNSPACED})\u200b"
)
_LIST_MARKER = regex.compile(
    r"\s*(?:(?:[-+*•‣◦▪·–—>]|#{1,6}|\(?(?:\d{1,3}(?:\.\d{1,2})*|[a-z]|[ivx]{2,4})[.)]|\(?[A-Z]\)"
    r"|\[[ xX]\])\s+)+(?=\S)"
)
_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+|\X")
_SMALL_PRINT = regex.compile(r"<su[bp]|<x\d+/>|[²³¹⁰-₎]")  # A document's comes as the second.
_WITH_SCRIPTS = (
    rf"(?V1)(?<![[\w.,]--{_UNSPACED}])(?:(?:\d[\d.,]{{0,20}})?[a-zA-Z\p{{Greek}}]{{0,2}}(?<=\w)"
    r"[SCRIPTS]+){1,20}(?:[a-zA-Z\d]{1,2}\b)?"
)
_TWO_LABELS = regex.compile(
    rf"(?<=\p{{Ll}}){MARK.pattern}{{2,}}\p{{Lu}}"
)  # <a>Price</a><a>Free</a>
_PLAINER = {"…": "..."} | dict.fromkeys("‘’‚", "'") | dict.fromkeys("“”„«»", '"')
_PLAINER |= dict.fromkeys("–—‐‑−", "-")

Kind = Literal["word", "point", "opening", "closing"]


class Span(NamedTuple):
    text: str
    kind: Kind  # A word has a part in the sentence. A point, such as an emoji, has none.
    name: str = ""  # Of a tag.
    failures: int = 0  # How many kinds of stand-in the model has lost.


Spans = Mapping[str, Span]  # By their marks.


def visible(line: str) -> str:
    """Without the characters that neither show nor mean anything, such as soft hyphens."""
    return line if line.isprintable() else text.clean(_INVISIBLE.sub("", line))


def take_out(line: str, tokenizer: Tokenizer, number: int) -> tuple[str, Spans]:
    spans: dict[str, Span] = {}

    def marked(span: Span) -> str:
        if len(spans) == _MOST:
            raise InputError(f"Line {number} has over {_MOST:,} links, tags or the like. Split it.")
        spans[mark := next_mark(spans)] = span
        return mark

    def item(found: regex.Match[str]) -> str:
        if found["tag"] and not found[0].endswith("/>"):
            kind: Kind = "closing" if found["closing"] else "opening"
            return marked(Span(found[0], kind, found["name"].lower()))
        return marked(Span(found[0], "word" if found["word"] else "point"))

    line = visible(line)
    line = items.ITEM.sub(item, line) if items.MAY_HAVE_ITEM.search(line) else line
    if marker := _LIST_MARKER.match(line):
        line = marked(Span(marker[0].rstrip(), "point")) + " " + line[marker.end() :]
    line = _without_unknown(line, tokenizer, marked)

    def merged(found: regex.Match[str]) -> str:
        """Such as %d/%d, which a model would not copy as two stand-ins."""
        return marked(Span(spelled(found[0], spans), "word"))

    small = (x for x, own in spans.items() if own.kind == "point" and _SMALL_PRINT.match(own.text))
    if scripts := "".join(small):  # As in 10², m² or H₂O.
        line = regex.sub(_WITH_SCRIPTS.replace("SCRIPTS", scripts), merged, line)
    if len(words := "".join(mark for mark in spans if spans[mark].kind == "word")) > 1:
        line = regex.sub(rf"[{words}](?:(?: |[/:_.-]?)[{words}])+", merged, line)
    return line, spans


def _without_unknown(line: str, tokenizer: Tokenizer, marked: Callable[[Span], str]) -> str:
    """A word with a letter that the vocabulary lacks is taken for a name."""
    if not (lacking := set(tokenizer.unlearned_characters(MARK.sub(" ", line)))):
        return line

    def held(found: regex.Match[str]) -> str:
        if lacking.isdisjoint(found[0]) or MARK.match(found[0]):
            return found[0]
        if plainer := _PLAINER.get(found[0]):
            return plainer
        return marked(Span(found[0], "word" if found[0][0].isalpha() else "point"))

    return _WORD.sub(held, line)


def next_mark(spans: Spans) -> str:
    return chr(_FIRST_MARK + len(spans))


def spelled(marked: str, spans: Spans) -> str:
    """The text with its spans in the place of their marks."""
    return MARK.sub(lambda mark: spans[mark[0]].text, marked) if spans else marked


def split(marked: str, spans: Spans, into_sentences: Callable[[str], list[str]]) -> list[str]:
    """The sentences of a marked text. An opening tag goes with what follows, and others back."""
    if not spans:
        return into_sentences(marked)

    def seen(index: int, span: Span) -> str:
        """A word that no language takes for an abbreviation, or a tab for a break."""
        meets_next = span.kind == "closing" and _TWO_LABELS.match(marked, index)
        is_break = span.text.lower().startswith(("<br", "\\")) or meets_next
        return "Maria" if span.kind == "word" else "\t" if is_break else ""

    shown = [seen(i, spans[c]) if c in spans else c for i, c in enumerate(marked)]
    places = [i for i, own in enumerate(shown) for c in own if not c.isspace()]
    sizes = (len("".join(one.split())) for one in into_sentences("".join(shown).strip())[:-1])
    cuts = []
    for size in itertools.accumulate(sizes):
        between = range(places[size - 1] + 1, places[size])
        opening = (i for i in between if marked[i] in spans and spans[marked[i]].kind == "opening")
        cuts.append(next(opening, between.stop))
    return [marked[a:b].strip() for a, b in itertools.pairwise([0, *cuts, len(marked)])]
