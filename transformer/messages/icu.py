"""Translates the plurals and selects of ICU's MessageFormat, one whole sentence at a time.

The text around a choice first moves into its branches, as ICU's manual advises. So
"I see {n, plural, one {a dog} other {# dogs}}." has the sentences "I see a dog." and
"I see # dogs.". A plural then gets a branch for each category of the target language.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from transformer.messages import plurals
from transformer.messages.plurals import Translate

CHOICE = re.compile(r"\{\s*+([\w.-]++)\s*+,\s*+(plural|selectordinal|select)\s*+,")
MAX_SENTENCES, MAX_CHARACTERS, MAX_DEPTH = 100, 20_000, 10  # Of a message with all its branches.
_OFFSET = re.compile(r"\s*+offset:\s*+(\d{1,9})")
_SELECTOR = re.compile(r"\s*+(?:(?P<key>=?[\w.-]++)\s*+\{|\})")
_ARGUMENT = re.compile(r"\{\s*+(?P<name>[\w.-]++)\s*+(?:,(?P<style>[^{}]*+))?\}")
# An apostrophe begins a quotation only before a sign that has a meaning in that place.
_QUOTED = r"'(?P<quoted>[{}%s](?:[^']|'')*+)'?|'(?P<quoted_apostrophe>')|[^{}'#]++|['#]"
_TEXT = {False: re.compile(_QUOTED % ""), True: re.compile(_QUOTED % "#")}  # By "in a plural".
_PLACEHOLDER = re.compile(r"(\{v\d+\})")


class _UntranslatableError(Exception):
    """The message is malformed or too large, or one of its sentences has no translation."""


class _Argument(NamedTuple):
    """A value that the program fills in, such as {name}, or the # of a plural."""

    spelling: str
    name: str = ""  # It is empty if the value is formatted as something other than a number.
    offset: int = 0  # The number that is subtracted from it.


class _Choice(NamedTuple):
    """A plural or a select."""

    name: str
    kind: str
    offset: int
    branches: Mapping[str, Sequence["_Node"]]


_Node = str | _Argument | _Choice


def translated(message: str, language: str | None, translate: Translate) -> str | None:
    """Returns the translation of an ICU message, or None if there can be none."""
    body = message.strip()
    try:
        nodes, end = _parse(body, 0, None, 0)
        if end < len(body):
            return None
        # A dry run finds out whether the message is too large, before any of it is translated.
        _Writer(language, lambda sentence: sentence).written(nodes)
        return message.replace(body, _Writer(language, translate).written(nodes))
    except _UntranslatableError:
        return None


def _parse(
    text: str, position: int, number: _Argument | None, depth: int
) -> tuple[list[_Node], int]:
    """Returns the nodes up to a closing brace, and its position. A # stands for `number`."""
    nodes: list[_Node] = []
    while position < len(text) and text[position] != "}":
        if number and text[position] == "#":
            nodes.append(number)
            position += 1
        elif match := CHOICE.match(text, position):
            choice, position = _parse_choice(match, number, depth + 1)
            nodes.append(choice)
        elif match := _ARGUMENT.match(text, position):
            is_number = (match["style"] or "number").strip() == "number"
            nodes.append(_Argument(match[0], match["name"] if is_number else ""))
            position = match.end()
        elif match := _TEXT[bool(number)].match(text, position):
            nodes.append((match["quoted"] or match[0]).replace("''", "'"))
            position = match.end()
        else:
            raise _UntranslatableError
    return nodes, position


def _parse_choice(head: re.Match[str], number: _Argument | None, depth: int) -> tuple[_Choice, int]:
    """Returns the choice that begins with `head`, and the position after it."""
    text, position, (name, kind) = head.string, head.end(), head.groups()
    offset, branches = 0, dict[str, list[_Node]]()
    if kind != "select":
        if match := _OFFSET.match(text, position):
            offset, position = int(match[1]), match.end()
        number = _Argument("#", name, offset)
    while depth <= MAX_DEPTH and (selector := _SELECTOR.match(text, position)):
        if not selector["key"]:
            if "other" not in branches:
                break
            return _Choice(name, kind, offset, branches), selector.end()
        nodes, end = _parse(text, selector.end(), number, depth)
        branches.setdefault(selector["key"], nodes)
        position = end + 1
    raise _UntranslatableError


class _Writer:
    """Writes the nodes of one message in the target language."""

    def __init__(self, language: str | None, translate: Translate) -> None:
        self._language, self._translate = language, translate
        self._sentences = self._characters = 0

    def written(
        self,
        nodes: Sequence[_Node],
        around: Sequence[_Choice] = (),
        examples: Mapping[_Argument, int] = {},
    ) -> str:
        """Returns the spelling of nodes that lie inside the choices `around`.

        `examples` has a typical value for the number of each plural among those.
        """
        if len(around) > MAX_DEPTH:
            raise _UntranslatableError
        choices = [(index, node) for index, node in enumerate(nodes) if isinstance(node, _Choice)]
        if not choices:
            return _spelled(self._sentence(nodes, examples), around[-1] if around else None)
        # A # with an offset has no other spelling, so its plural has to be the innermost.
        index, choice = min(choices, key=lambda entry: bool(entry[1].offset))
        number, written = _Argument("#", choice.name, choice.offset), []
        for key, branch, example in _branches(choice, self._language):
            sentence = [*nodes[:index], *branch, *nodes[index + 1 :]]
            known = examples if example is None else {**examples, number: example}
            written.append(f"{key} {{{self.written(sentence, [*around, choice], known)}}}")
        offset = f"offset:{choice.offset} " if choice.offset else ""
        return f"{{{choice.name}, {choice.kind}, {offset}{' '.join(written)}}}"

    def _sentence(self, nodes: Sequence[_Node], examples: Mapping[_Argument, int]) -> list[_Node]:
        """Translates nodes without a choice. Each of their arguments must come back once."""
        source, originals, numbers = "", dict[str, _Node](), dict[str, int]()
        for node in _with_braces_apart(nodes):
            if isinstance(node, str) and node not in ("{", "}"):
                source += node
                continue
            placeholder = f"{{v{len(originals) + 1}}}"
            source, originals[placeholder] = source + placeholder, node
            if isinstance(node, _Argument) and (number := node._replace(spelling="#")) in examples:
                numbers[placeholder] = examples[number]
        self._sentences += 1
        self._characters += len(source)
        if self._sentences > MAX_SENTENCES or self._characters > MAX_CHARACTERS:
            raise _UntranslatableError
        source = re.sub(" +", " ", source)  # An empty branch leaves two spaces side by side.
        if not any(map(str.isalpha, _PLACEHOLDER.sub("", source))):
            return list(nodes)
        # Both are asked for, since a caller may be collecting the sentences for one search.
        inflected = plurals.translated_with_examples(source, numbers, self._translate)
        for output in (inflected, self._translate(source)):
            if output and sorted(_PLACEHOLDER.findall(output)) == sorted(originals):
                return [originals.get(part, part) for part in _PLACEHOLDER.split(output)]
        raise _UntranslatableError


def _with_braces_apart(nodes: Sequence[_Node]) -> Iterator[_Node]:
    for node in nodes:
        yield from re.split("([{}])", node) if isinstance(node, str) else [node]


def _branches(
    choice: _Choice, language: str | None
) -> Iterator[tuple[str, Sequence[_Node], int | None]]:
    """Yields each key of the translation, the source's branch for it, and a typical number."""
    is_ordinal, branches = choice.kind == "selectordinal", dict(choice.branches)
    categories = plurals.categories(language, is_ordinal) if choice.kind != "select" else None
    if not categories:
        yield from ((key, branch, None) for key, branch in branches.items())
        return
    # "One dog" will not do where 21 or 0 takes the same form, or where all numbers do.
    is_shared = not is_ordinal and "one" in branches and categories.get("one") != (1,)
    if is_shared and not _shows_number(branches["one"], choice.name):
        branches.setdefault(f"={1 + choice.offset}", branches.pop("one"))
    exact = {key: branch for key, branch in branches.items() if key.startswith("=")}
    for key, branch in exact.items():
        is_whole = key[1:].isdecimal() and len(key) < 9 and int(key[1:]) >= choice.offset
        yield key, branch, int(key[1:]) - choice.offset if is_whole else None
    for category, numbers in categories.items():
        example = next((n for n in numbers if f"={n + choice.offset}" not in exact), None)
        key = category
        if example is not None and (is_ordinal or branches.keys() - exact <= {"one", "other"}):
            key = plurals.english_category(example, is_ordinal)
        yield category, branches.get(key, branches["other"]), example


def _shows_number(nodes: Sequence[_Node], name: str) -> bool:
    """Returns whether the nodes show the argument `name`, whichever of their branches is taken."""
    return any(
        all(_shows_number(branch, name) for branch in node.branches.values())
        if isinstance(node, _Choice)
        else isinstance(node, _Argument) and node.name == name
        for node in nodes
    )


def _spelled(nodes: Sequence[_Node], innermost: _Choice | None) -> str:
    """Returns the spelling of text and arguments directly inside a choice."""
    in_plural = innermost is not None and innermost.kind != "select"
    signs = "{}#" if in_plural else "{}"
    parts = []
    for is_text, group in itertools.groupby(nodes, lambda node: isinstance(node, str)):
        if is_text:
            text = re.sub(r"'(?=[{}#|<>']|\Z)|(?<=[{}#'])'", "''", "".join(map(str, group)))
            parts.append(re.sub(f"[{signs}](?:[{signs}']*[{signs}])?", r"'\g<0>'", text))
            continue
        for node in group:
            assert isinstance(node, _Argument)
            is_own = in_plural and innermost and (innermost.name, innermost.offset) == node[1:]
            if node.spelling == "#" and not is_own and node.offset:
                raise _UntranslatableError
            is_displaced = node.spelling == "#" and not is_own
            parts.append(f"{{{node.name}, number}}" if is_displaced else node.spelling)
    return "".join(parts)
