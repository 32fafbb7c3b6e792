"""Turns a paragraph with markup into one line for the translator, and its answer back again.

In the line, `<g1>words</g1>` is a pair of tags, `{x2}` stands for a word such as a code span, and
`<x3/>` for what is no word, such as a line break. Whatever the answer is, each piece of markup
comes back once and inside the same pair, and all the rest of the answer is text.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self

MAX_DEPTH = 100
TOO_DEEP = f"the markup is nested more than {MAX_DEPTH} levels deep."
TEMPLATE = r"\{\{[^{}\n]*+\}\}|\{%[^%\n]*+%\}"  # The tags of Jinja, Liquid and Hugo.

_MARK = re.compile(r"(</?g\d+>|\{x\d+\}|<x\d+/>)", re.IGNORECASE)
_SPACE = re.compile(r"[ \0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")

Say = Callable[[str], str]


class Malformed(Exception):
    """What is wrong with a document, and in which line if that is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    @classmethod
    def at(cls, text: str, offset: int, message: str) -> Self:
        return cls(message, text.count("\n", 0, offset) + 1)


class Piece(NamedTuple):
    """A stretch of a document. No sentence runs across a "wall". The translator wrote a "new"."""

    role: Literal["text", "new", "open", "close", "word", "gap", "wall"]
    source: str  # As the document spells it.
    text: str = ""  # What it reads as, if it is text.
    name: str = ""  # Tags pair by name. A link is "a", and a line break "br".
    is_fixed: bool = False  # If one piece is, the paragraph's markup keeps its order.
    tokens: tuple[Any, ...] = ()  # What a parser made of it.


def plain(text: str) -> Piece:
    return Piece("text", text, text)


def written(pieces: Iterable[Piece], escape: Callable[[str], str]) -> str:
    return "".join(escape(one.text) if one.role == "new" else one.source for one in pieces)


def translated(pieces: Iterable[Piece], say: Say) -> list[Piece]:
    """The pieces, with "new" ones in place of the text that `say` changes."""
    result: list[Piece] = []
    for is_wall, group in itertools.groupby(pieces, lambda one: one.role == "wall"):
        own = list(group)
        result += own if is_wall else _passage(own, say)
    return result


def _passage(pieces: list[Piece], say: Say) -> list[Piece]:
    """The translator is spared the markup at the edges, and gets a menu's links one by one."""
    if not _has_letters(pieces):
        return pieces
    pieces, ends = _paired(pieces)
    outer, start = [], 0
    while start < len(pieces):
        outer.append(pieces[start : ends.get(start, start) + 1])
        start += len(outer[-1])
    worded = [part for part in outer if _has_letters(part)]
    is_menu = all(part[0].name == "a" for part in worded)
    if worded[0][0].role == "open" and (len(worded) == 1 or is_menu):
        inside = ([x[0], *_passage(x[1:-1], say), x[-1]] if x[1:] else x for x in outer)
        return [one for part in inside for one in part]
    kept = [i for i, x in enumerate(pieces) if x.role not in ("gap", "text") or x.text.strip()]
    middle = pieces[kept[0] : kept[-1] + 1]
    if (new := _sentence(middle, say)) is None:
        return pieces
    first, last = middle[0].source, middle[-1].source
    before, after = first.removesuffix(first.lstrip(" \t\n")), last[len(last.rstrip(" \t\n")) :]
    return [*pieces[: kept[0]], plain(before), *new, plain(after), *pieces[kept[-1] + 1 :]]


def _has_letters(pieces: list[Piece]) -> bool:
    return any(character.isalpha() for one in pieces for character in one.text)


def _paired(pieces: list[Piece]) -> tuple[list[Piece], dict[int, int]]:
    """The pieces, with a fixed gap for each tag that has no partner, and where each pair ends."""
    ends, opened = {}, []
    for index, one in enumerate(pieces):
        if one.role == "open":
            opened.append(index)
            if len(opened) > MAX_DEPTH:
                raise Malformed(TOO_DEEP)
        elif one.role == "close" and one.name in (pieces[i].name for i in opened):
            while pieces[start := opened.pop()].name != one.name:
                pass
            ends[start] = index
    lone = {i for i, x in enumerate(pieces) if x.role in ("open", "close")} - {
        *ends,
        *ends.values(),
    }
    gaps = {i: pieces[i]._replace(role="gap", is_fixed=True) for i in lone}
    return [gaps.get(i, one) for i, one in enumerate(pieces)], ends


def _sentence(pieces: list[Piece], say: Say) -> list[Piece] | None:
    """The translated pieces, or None if the answer is the same line or has no text."""
    line, marks, children = _encoded(pieces)
    answer = _SPACE.sub(" ", said := say(line))
    if said == line or not _MARK.sub("", answer).strip():
        return None
    parts = list(_repaired(answer, children))
    if any(one.is_fixed for one in pieces):
        order = iter(marks)
        parts = [next(order) if part in marks else part for part in parts]
    # Spaces go outside of a pair, since `** bold**` is not bold in Markdown.
    answer = re.sub(r"(?:<g\d+> *)+", lambda x: " " * (" " in x[0]) + _tight(x[0]), "".join(parts))
    answer = re.sub(" +", " ", answer)
    answer = re.sub(r"(?: ?</g\d+>)+", lambda x: _tight(x[0]) + " " * (" " in x[0]), answer)
    answer = re.sub(" +", " ", answer).strip(" ")
    answer = re.sub(r" ?(<x\d+/>) ?", lambda x: x[1] if marks[x[1]].name == "br" else x[0], answer)
    return [marks.get(part) or Piece("new", "", part) for part in _MARK.split(answer) if part]


def _tight(tags: str) -> str:
    return tags.replace(" ", "")


def _encoded(pieces: list[Piece]) -> tuple[str, dict[str, Piece], dict[str, list[str]]]:
    """The line, the piece of each mark, and the marks directly inside each pair or inside ""."""
    line, opened, numbers = [], [""], itertools.count(1)
    marks: dict[str, Piece] = {}
    children: dict[str, list[str]] = {"": []}
    for one in _with_whole_texts(pieces):
        if one.role == "text":
            line.append(one.text)
            continue
        if one.role == "close":
            mark = opened.pop().replace("<", "</")
        else:
            shape = {"open": "<g%d>", "gap": "<x%d/>"}.get(one.role, "{x%d}")
            children[opened[-1]].append(mark := shape % next(numbers))
            if one.role == "open":
                children[mark] = []
                opened.append(mark)
        marks[mark] = one
        line.append(f" {mark} " if one.name == "br" else mark)
    return _SPACE.sub(" ", "".join(line)).strip(" "), marks, children


def _with_whole_texts(pieces: list[Piece]) -> Iterator[Piece]:
    """Joins neighbouring texts. Prose that looks like a mark gets a mark that stands for it."""
    for is_text, group in itertools.groupby(pieces, lambda one: one.role == "text"):
        if not is_text:
            yield from group
            continue
        for index, part in enumerate(_MARK.split("".join(one.text for one in group))):
            yield Piece("new", "", part) if index % 2 else plain(part)


def _repaired(answer: str, children: dict[str, list[str]]) -> Iterator[str]:
    """The answer's texts and marks. A lost mark comes at the end of the pair that it was in."""
    parents = {mark: parent for parent, own in children.items() for mark in own}
    opened = [""]

    def place(mark: str) -> Iterator[str]:
        del parents[mark]
        if mark in children:
            opened.append(mark)
        yield mark

    def close_to(depth: int) -> Iterator[str]:
        while len(opened) > depth:
            own_depth = len(opened)
            for mark in filter(parents.__contains__, children[opened[-1]]):
                yield from place(mark)
                yield from close_to(own_depth)
            yield opened.pop().replace("<", "</")

    for index, part in enumerate(_MARK.split(answer)):
        if index % 2 == 0:
            yield part
        elif (pair := part.lower().replace("</", "<")) != part.lower():
            yield from close_to(opened.index(pair)) if pair in opened else ()
        elif parents.get(part.lower()) in opened:
            yield from close_to(opened.index(parents[part.lower()]) + 1)
            yield from place(part.lower())
        else:
            yield " "  # Without a space, the texts on both sides could join into a mark.
    yield from close_to(0)
