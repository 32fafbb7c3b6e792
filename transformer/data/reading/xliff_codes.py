"""Spells the content of an XLIFF source or target as a message, with marks for its inline codes.

`<g1>words</g1>` is a pair of codes, `{x2}` is a placeholder or protected text, and `<x3/>` is a
code that is no word, such as a line break or half of a pair.
"""

import collections
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from transformer.data.reading.xliff import Segment
from transformer.data.reading.xml_tree import Element

MARK = re.compile(r"(</?g\d+>|\{x\d+\}|<x\d+/>)")
_OPENERS = {"bpt": "ept", "bx": "ex", "sc": "ec", "sm": "em"}
# Angular writes each tag as a placeholder, with a name such as START_BOLD_TEXT or CLOSE_TAG_SPAN.
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(.+?)(?:_\d+)?")
_INDENTED_LINE = re.compile(r"(?<=\S)[ \t]*\n[ \t]+(?=\S)")  # It is only the layout of the XML.
_BREAK = re.compile(r"(?i)(?:xlf:|x-)?(?:lb|pb|cb|br|line_break(?:_\d+)?)")


class Code(NamedTuple):
    """An inline code, or one of the two tags of a pair."""

    role: str  # "open", "close", "placeholder" or "standalone".
    spelling: str  # Its XML.
    identity: str  # What a source and its target have in common for it.
    pair: str = ""  # What an opening and a closing code have in common.
    plain: str = ""  # What it stands for in plain text, such as "%s", if that is known.


class MarkedText(NamedTuple):
    """The content of a source or a target."""

    text: str  # With marks.
    codes: dict[str, Code]  # By their marks.

    @property
    def plain(self) -> str:
        """The text as in a table: with its placeholders and breaks, and without formatting."""

        def shown(mark: re.Match[str]) -> str:
            code = self.codes.get(mark[0])
            if code is None:
                return mark[0]
            return code.plain or (mark[0] if code.role == "placeholder" else "")

        return MARK.sub(shown, self.text)


def messages(segment: Segment) -> Iterator[tuple[MarkedText, MarkedText]]:
    """Yields each source of a segment that is not blank, with its target, which may be empty."""
    for source_element, target_element in segment.sentences():
        source = message(source_element)
        if source.text.strip():
            yield source, message(target_element, source) if target_element else MarkedText("", {})


def message(element: Element, source: MarkedText | None = None) -> MarkedText:
    """Returns an element's content. In a target, each code gets its mark from `source`."""
    parts = _paired(list(_parts(element)))
    known = collections.defaultdict(list)
    for mark, code in source.codes.items() if source else ():
        known[code.role, code.identity].append(mark)
    # Text that looks like a mark must not be taken for one.
    taken = set(re.findall(r"[gx](\d+)", element.text + (source.text if source else "")))
    numbers = (number for number in map(str, itertools.count(1)) if number not in taken)
    texts, codes, closing_marks = [], {}, list[str]()
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            continue
        if part.role == "close":
            mark = closing_marks.pop()
        elif same := known[part.role, part.identity]:
            mark = same.pop(0)
        else:
            shape = {"open": "<g%s>", "standalone": "<x%s/>"}.get(part.role, "{x%s}")
            mark = shape % next(numbers)
        if part.role == "open":
            closing_marks.append(mark.replace("<", "</"))
        codes[mark] = part
        texts.append(mark)
    text = "".join(texts)
    return MarkedText(text if element.keeps_space else _INDENTED_LINE.sub(" ", text), codes)


def _parts(element: Element) -> Iterator[str | Code]:
    """Yields the texts and the codes inside an element."""
    nodes = iter(element.content)
    for node in nodes:
        if isinstance(node, str):
            yield node
            continue
        identity = node.get("id") or node.get("mid") or node.get("startRef")
        is_protected = node.get("translate") == "no" or node.get("mtype") == "protected"
        if is_protected:
            yield _protected(node, identity, nodes, element.content_end)
        elif node.name in ("g", "pc", "mrk") and node.content:
            yield Code("open", node.start_tag, identity, pair=str(node.start))
            yield from _parts(node)
            yield Code("close", node.end_tag, identity, pair=str(node.start))
        else:
            yield _code(node, identity)


def _protected(
    first: Element, identity: str, following: Iterator[str | Element], limit: int
) -> Code:
    """Returns protected text as one placeholder. After an <sm>, it takes all up to the <em>."""
    end, plain = first.end, first.text
    if first.name == "sm":
        end = limit  # The <em> may be in a later segment.
        for node in following:
            if isinstance(node, Element) and node.get("startRef") == identity:
                end = node.end
                break
            plain += node if isinstance(node, str) else node.text
    return Code("placeholder", first.spelling(first.start, end), identity, plain=plain)


def _code(node: Element, identity: str) -> Code:
    """Returns the code for an element that has no text to translate."""
    spelling, name = node.spelling(node.start, node.end), node.name
    if name in _OPENERS or name in _OPENERS.values():
        pair = _OPENERS.get(name, name) + (node.get("rid") or identity)
        return Code("open" if name in _OPENERS else "close", spelling, identity, pair)
    if tag := _ANGULAR_TAG.fullmatch(identity):
        return Code("open" if tag[1] == "START" else "close", spelling, identity, tag[2])
    if any(_BREAK.fullmatch(node.get(key)) for key in ("ctype", "subType", "equiv", "id")):
        return Code("standalone", spelling, identity, plain="\n")
    if name not in ("x", "ph"):
        return Code("standalone", spelling, identity)
    plain = node.text or node.get("equiv-text") or node.get("disp") or node.get("equiv")
    return Code("placeholder", spelling, identity, plain=plain)


def _paired(parts: list[str | Code]) -> list[str | Code]:
    """Makes standalone codes of those that have no partner, or that cross another pair."""
    open_codes: dict[str, list[int]] = collections.defaultdict(list)  # By their pairs.
    nesting: dict[int, str] = {}  # The same codes, in the order of the text.
    paired = set()
    for index, part in enumerate(parts):
        if isinstance(part, str):
            continue
        if part.role == "open":
            open_codes[part.pair].append(index)
            nesting[index] = part.pair
        elif part.role == "close" and open_codes[part.pair]:
            opening = open_codes[part.pair][-1]
            paired |= {opening, index}
            while opening in nesting:
                open_codes[nesting.popitem()[1]].pop()
    return [
        part._replace(role="standalone")
        if isinstance(part, Code) and part.pair and index not in paired
        else part
        for index, part in enumerate(parts)
    ]
