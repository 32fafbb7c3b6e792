"""Encodes a paragraph with markup as one line for the translator, and decodes its translation.

In the line, marks stand for the markup, as in XLIFF: `<g1>words</g1>` is a pair of tags, `{x2}` is
a placeholder for a word such as a code span, and `<x3/>` is standalone markup such as a line break.
Whatever the model writes, each piece of markup comes back once and inside the same pair, and all
the rest of the translation is text.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import regex

from transformer.data.reading.text import MalformedError
from transformer.documents import escapes
from transformer.documents.escapes import Escapes
from transformer.documents.transcript import Paragraph, ParagraphLog

MAX_DEPTH = 100
TOO_DEEP = f"the markup is nested more than {MAX_DEPTH} levels deep."
# Chinese and Japanese, with their punctuation. A line break between two of these is no space.
HAN_OR_KANA = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}！-？]"
_UNSPACED_BREAK = regex.compile(rf"(?<={HAN_OR_KANA})[ \t]*+\n[ \t]*+(?={HAN_OR_KANA})")
_MARK = re.compile(r"(</?g\d+>|\{x\d+\}|<x\d+/>)", re.IGNORECASE)
_OUTERMOST = re.compile(r"(<(g\d+)>)(.*?)</\2>|(\{x\d+\}|<x\d+/>)")
_SPACE = re.compile(r"[ \0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")

Role = Literal["text", "translated", "open", "close", "placeholder", "standalone", "boundary"]
# A button or the like has its label inside it, and a radio button or a checkbox has it beside it.
Control = Literal["labelled", "choice"] | None


class Piece(NamedTuple):
    """A stretch of a document, which has one of these roles.

    text: Prose of the source.
    translated: Prose that the model wrote, which must be escaped when it is written.
    open, close: The tags of an inline pair, such as <b> and </b>.
    placeholder: Markup that is a word of its sentence, such as a code span or {name}.
    standalone: Markup inside a sentence that is no word, such as a line break or a comment.
    boundary: Markup that no sentence runs across, such as <p> or {% else %}.
    """

    role: Role
    source: str  # How the document spells it.
    text: str = ""  # The unescaped prose, for the roles "text" and "translated".
    name: str = ""  # Tags pair by name. A link is "a", and a line break "br".
    is_fixed: bool = False  # If any piece is fixed, the sentence's markup keeps its order.
    tokens: tuple[Any, ...] = ()  # The Markdown parser's tokens for it.
    has_prose: bool = False  # Whether the markup holds prose, as an ICU plural does.
    labels: tuple[str, ...] = ()  # Untranslated prose that markup shows, such as a wiki link's.
    control: Control = None  # The kind of form control that it opens, if it opens one.
    escapes: Escapes = {}  # The characters of `text` that are spelled as escapes.


def plain(text: str) -> Piece:
    """Returns a piece of text that is spelled as it reads."""
    return Piece("text", text, text)


def merged(pieces: list[Piece], role: Role) -> Piece:
    """Returns one piece, without any text, that is spelled as all of these are."""
    tokens = tuple(token for piece in pieces for token in piece.tokens)
    labels = tuple(label for piece in pieces for label in piece.labels)
    return Piece(role, written(pieces, str), tokens=tokens, labels=labels)


def written(pieces: Iterable[Piece], escape: Callable[[str], str]) -> str:
    """Joins the pieces. Translated text goes through `escape`, and the rest is copied."""
    return "".join(
        escape(piece.text) if piece.role == "translated" else piece.source for piece in pieces
    )


def required_escapes(pieces: list[Piece], index: int) -> Escapes:
    """Returns the escapes that keep a translated piece from becoming template syntax.

    A brace of the document is markup, so a brace in a translation is text and is always escaped.
    """
    text = pieces[index].text
    positions = [position for position, character in enumerate(text) if character in "{}"]
    # A sign beside one of the document's braces would make another tag of it, as in `{%`.
    neighbours = pieces[max(index - 2, 0) : index + 3]
    if any("{" in (piece.source[:1], piece.source[-1:]) for piece in neighbours):
        positions += [edge for edge in (0, len(text) - 1) if text[edge] in "#$%"]
    references = {position: f"&#{ord(text[position])};" for position in positions}
    return {**pieces[index].escapes, **references}


def translated(pieces: Iterable[Piece], paragraph_log: ParagraphLog) -> list[Piece]:
    """Returns the pieces with their text translated, one passage between boundaries at a time."""
    result: list[Piece] = []
    all_pieces = _with_line_boundaries(list(pieces))
    for is_boundary, group in itertools.groupby(all_pieces, lambda piece: piece.role == "boundary"):
        passage = list(group)
        result += passage if is_boundary else _translate_passage(passage, paragraph_log)
        for piece in passage:
            if is_boundary and piece.has_prose:
                paragraph_log.leave(piece.source)
            for label in piece.labels:
                paragraph_log.leave(label)
    return result


def _with_line_boundaries(pieces: list[Piece]) -> Iterator[Piece]:
    """Makes a boundary of each line break, unless a comma or lower case continues the sentence."""
    for index, piece in enumerate(pieces):
        if piece.name == "br" and not piece.is_fixed:
            before = _text(pieces[max(index - 3, 0) : index]).strip()
            after = _text(pieces[index : index + 5]).strip()
            if not (before.endswith(",") or after[:1].islower()):
                piece = piece._replace(role="boundary")
        yield piece


def _text(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _translate_passage(pieces: list[Piece], paragraph_log: ParagraphLog) -> list[Piece]:
    """Translates the pieces between two boundaries.

    A pair of tags around the whole passage is kept from the model. The links of a menu and the
    labels of a form are translated one by one, so that no word can move to another's label.
    """
    pieces, pair_ends = _paired(pieces)
    has_letters = (any(map(str.isalpha, piece.text)) for piece in pieces)
    prose_before = [0, *itertools.accumulate(has_letters)]  # A count of pieces, for each index.

    def has_text(start: int, stop: int) -> bool:
        return prose_before[start] < prose_before[stop]

    def translate_range(start: int, stop: int) -> list[Piece]:
        if not has_text(start, stop):
            if any(piece.has_prose for piece in pieces[start:stop]):
                paragraph_log.leave(_readable(pieces[start:stop]))
            return pieces[start:stop]
        cuts = [start]
        while cuts[-1] < stop:
            cuts.append(pair_ends.get(cuts[-1], cuts[-1]) + 1)
        parts = list(itertools.pairwise(cuts))  # Each is one piece, or an outermost pair.
        openers = [pieces[first] for first, end in parts if has_text(first, end)]
        is_menu = all(piece.name == "a" for piece in openers)
        is_form = any(piece.control for piece in openers)
        has_only_pairs = all(piece.role == "open" for piece in openers)
        result = []
        if not (has_only_pairs and (len(openers) == 1 or is_menu or is_form)):
            apart = _controls_apart(pieces, parts, has_text)
            if not apart:
                return _translate_inside_edges(pieces[start:stop], paragraph_log)
            for first, end in itertools.pairwise(sorted({start, *itertools.chain(*apart), stop})):
                result += translate_range(first, end)
            return result
        for first, end in parts:
            if first in pair_ends:
                result += [pieces[first], *translate_range(first + 1, end - 1), pieces[end - 1]]
            else:
                result += translate_range(first, end)
        return result

    return translate_range(0, len(pieces))


def _controls_apart(
    pieces: list[Piece], parts: list[tuple[int, int]], has_text: Callable[[int, int], bool]
) -> list[tuple[int, int]]:
    """Returns those of a passage's parts that are controls, and no words of a sentence.

    These are buttons or labels with no prose between them, and radio buttons or checkboxes if
    there are several.
    """
    choices = [part for part in parts if pieces[part[0]].control == "choice"]
    apart = choices if len(choices) > 1 else []
    labelled = [part for part in parts if pieces[part[0]].control and has_text(*part)]
    for left, right in itertools.pairwise(labelled):
        if not any(piece.text.strip() for piece in pieces[left[1] : right[0]]):
            apart += [left, right]
    return apart


def _translate_inside_edges(pieces: list[Piece], paragraph_log: ParagraphLog) -> list[Piece]:
    """Translates the pieces as one line, without the spaces and standalone markup at its edges."""
    content = [
        index
        for index, piece in enumerate(pieces)
        if piece.role not in ("standalone", "text") or piece.text.strip()
    ]
    start, stop = content[0], content[-1] + 1
    if translation := _translate_line(pieces[start:stop], paragraph_log):
        first, last = pieces[start].source, pieces[stop - 1].source
        before = first.removesuffix(first.lstrip(" \t\n"))
        after = last.removeprefix(last.rstrip(" \t\n"))
        pieces[start:stop] = [plain(before), *translation, plain(after)]
    return pieces


def _paired(pieces: list[Piece]) -> tuple[list[Piece], dict[int, int]]:
    """Returns the pieces, and a map from the index of each opening tag to that of its closing tag.

    A tag without a partner becomes fixed standalone markup.
    """
    ends: dict[int, int] = {}
    starts, names = list[int](), list[str]()  # Of the pairs that are open.
    for index, piece in enumerate(pieces):
        if piece.role == "open":
            starts.append(index)
            names.append(piece.name)
        elif piece.role == "close" and piece.name in names:
            while names.pop() != piece.name:
                starts.pop()
            ends[starts.pop()] = index
        if len(starts) > MAX_DEPTH:
            raise MalformedError(TOO_DEEP)
    paired = {*ends, *ends.values()}
    return [
        piece._replace(role="standalone", is_fixed=True)
        if piece.role in ("open", "close") and index not in paired
        else piece
        for index, piece in enumerate(pieces)
    ], ends


def _readable(pieces: list[Piece]) -> str:
    """Returns the pieces for a person to read: the text unescaped, and the markup as it is."""
    parts = (piece.text if piece.role == "text" else piece.text or piece.source for piece in pieces)
    return _one_line("".join(parts))


def _one_line(text: str) -> str:
    if "\n" in text:
        text = _UNSPACED_BREAK.sub("", text)
    return _SPACE.sub(" ", text).strip(" ")


def _translate_line(pieces: list[Piece], paragraph_log: ParagraphLog) -> list[Piece]:
    """Returns the translated pieces, or none if the model copied the line or wrote no text."""
    line, marks = _encoded(pieces)
    output = paragraph_log.translation(line)
    cleaned = _MARK.sub(lambda mark: mark[0].lower(), _SPACE.sub(" ", output))
    is_empty = not _MARK.sub("", cleaned).strip()
    translation = []
    if output != line and not is_empty:
        translation = _decoded(_with_source_marks(cleaned, line), marks, pieces)
    is_left = is_empty or any(piece.has_prose for piece in pieces)
    paragraph = Paragraph(_readable(pieces), _readable(translation or pieces), (line,), is_left)
    paragraph_log.paragraphs.append(paragraph)
    return translation


def _decoded(output: str, marks: dict[str, Piece], source: list[Piece]) -> list[Piece]:
    """Returns the pieces of a model's output, which must have each of the `marks` once."""
    if any(piece.is_fixed for piece in source):
        source_order = iter(marks)
        output = _MARK.sub(lambda _: next(source_order), output)
    # Spaces go outside of a pair, since `** bold**` is not bold in Markdown.
    output = re.sub(r"(?: |<g\d+>)++", functools.partial(_with_space_outside, before=True), output)
    output = re.sub(
        r"(?: |</g\d+>)++", functools.partial(_with_space_outside, before=False), output
    )
    output = re.sub(" +", " ", output).strip(" ")
    output = re.sub(  # A line break needs no spaces around it.
        r" ?(<x\d+/>) ?", lambda match: match[1 if marks[match[1]].name == "br" else 0], output
    )
    parts = [part for part in _MARK.split(output) if part]
    part_escapes = escapes.carried_over(
        [(piece.text, piece.escapes) for piece in source],
        ["" if part in marks else part for part in parts],
    )
    return [
        marks.get(part) or Piece("translated", "", part, escapes=spellings)
        for part, spellings in zip(parts, part_escapes, strict=True)
    ]


def _with_space_outside(run: re.Match[str], before: bool) -> str:
    """Returns a run of tags and spaces with at most one space, `before` the tags or after them."""
    tags = run[0].replace(" ", "")
    if tags == run[0]:
        return tags
    return " " + tags if before else tags + " "


def _with_source_marks(output: str, line: str) -> str:
    """Returns the model's output with exactly the marks of the source `line`, nested as they were.

    An invented or repeated mark is dropped, and a lost one is added at the end of its pair.
    """
    missing = {match[1] or match[4]: match for match in _OUTERMOST.finditer(line)}
    spans = [mark.span() for mark in _MARK.finditer(output) if mark[0] in missing]
    cuts = [0, *itertools.chain(*spans), len(output)]
    first, *parts = (output[start:stop] for start, stop in itertools.pairwise(cuts))
    result = _MARK.sub(" ", first)  # Without a space, two texts could join into a mark.
    for mark, rest in zip(parts[::2], parts[1::2], strict=True):
        original = missing.pop(mark, None)
        result += mark if original else " "
        if original and original[1]:
            inside, _, rest = rest.partition(end := f"</{original[2]}>")
            result += _with_source_marks(inside, original[3]) + end
        result += _MARK.sub(" ", rest)
    return result + "".join(mark for lost in missing.values() for mark in _MARK.findall(lost[0]))


def _encoded(pieces: list[Piece]) -> tuple[str, dict[str, Piece]]:
    """Returns the line for the translator, and the piece that each of its marks stands for."""
    line, marks, closing_marks, numbers = [], {}, list[str](), itertools.count(1)
    for piece in _with_joined_texts(pieces):
        if piece.role == "text":
            line.append(piece.text)
            continue
        shape = {"open": "<g%d>", "standalone": "<x%d/>"}.get(piece.role, "{x%d}")
        mark = closing_marks.pop() if piece.role == "close" else shape % next(numbers)
        if piece.role == "open":
            closing_marks.append(mark.replace("<", "</"))
        marks[mark] = piece
        line.append(f" {mark} " if piece.name == "br" else mark)
    return _one_line("".join(line)), marks


def _with_joined_texts(pieces: list[Piece]) -> Iterator[Piece]:
    """Joins neighbouring texts. Prose that looks like a mark gets a mark that stands for it."""
    for is_text, group in itertools.groupby(pieces, lambda piece: piece.role == "text"):
        if not is_text:
            yield from group
            continue
        for index, part in enumerate(_MARK.split("".join(piece.text for piece in group))):
            yield Piece("translated", "", part) if index % 2 else plain(part)
