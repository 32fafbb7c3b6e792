"""Recognises the blocks that dialects add to Markdown, so that they are copied.

CommonMark would run such a block into a paragraph. Dialects are many, but they mark their blocks
alike: with a line that begins as no sentence does, such as `:::`, `!!!` or `%%`. This is called a
directive here. Its title and its indented body are prose, and the rest of it is copied.
"""

import re
from collections.abc import Callable
from typing import Any

from transformer.documents import templates

_DIRECTIVE = re.compile(
    r"""
    ([!%+/:;<=?@^|])\1\1 | --8<--       # A box, a tab, a fence or an included snippet
    | ::\w | [@!](?:import|include)\b | @\[\w*+\]
    | \*\[[^][]++\]: | \[![\w-]++\](?![(\[])  # An abbreviation, or the callout of a quotation
    | \([^\s()]++\)=$ | [\w-]++::\s     # A target of MyST, or a field of Dataview
    | \\[a-z]++(?:[\[{].*[\]}])?$       # A command of TeX
    """,
    re.VERBOSE,
)
_BOX = re.compile(r"([!?=:])\1\1")
_TITLE = re.compile(
    r"""
    [!?=]{3} [^"]*+ " (.+) "$            # !!! tip "Title"
    | :{3,}+ [\w-]++ \[ ([^][]+) \] (?:\{.*\})?$  # :::tip[Title]
    | (?: :{3,}+ \ *+ [\w-]++            # ::: tip Title
        | \[! [\w-]++ \] [-+]?           # [!tip] Title
        | /{3,}+ \ *+ (?!html|\S*caption) [^|]*+ \|  # /// tip | Title
      ) \ ++ ([^\s:{].*)
    """,
    re.VERBOSE,
)
# The name of a directive. All words after `!!!` are names, unless they are quoted.
_NAME = re.compile(r"^(?:[!?]{3}.*|\W*+[\w-]++\W*+(?<=[ :]))")
_OPTION = re.compile(r":[\w-]++:(?: |$)")  # Such lines follow a directive of MyST.
# How a block without prose begins, and what its last line has. `\1` is the opening's group.
_CODE = (
    (re.compile(r"%%(?!.*%%)()"), r"%%"),  # A comment of Obsidian.
    (re.compile(r"\\begin(\{[\w*]++\})"), r"\\end\1"),
    (re.compile(r"\\\[()$"), r"\\\]"),
    (re.compile(r"\{::(?:comment|nomarkdown)()[^/}]*+\}"), r"\{:/"),  # kramdown
    (re.compile(r"(:{3,}+) *+\{(?:code|math|raw|eval-rst|toctree|mermaid|literal)"), r"^\1$"),
)
_MAX_CODE_LINES = 500
_MODULE_STATEMENT = re.compile(  # MDX
    r"""import\s++(?:["'{*]|(?:type\s++)?[\w$]++(?:\s*+,\s*+[{*]|\s++from\s*+["']))"""
    r"|export\s++(?:[{*]|(?:const|let|var)\s++[\w${\[]|(?:default|async|function|class)\b.*[({;=])"
)
# A rule in one of Pandoc's tables, whose cells must stay in their columns.
_TABLE_RULE = re.compile(r"\+(?:[-=:]{2,}+\+)++$|-{3,}+(?: ++-{3,}+)++$")
_LISTING = re.compile(  # The code blocks of Jekyll, Hugo and mkdocstrings.
    r"(?m)^ *\{(?:%-?|\{<) *highlight\b.*(?:\n(?! *(?:```|~~~)|.*\{[{%].? *highlight).*)*?"
    r"\n *\{(?:%-? *end|\{< */ *)highlight\b.*"
    r"|^::: \w++(?:(?:\.\w++)++|(?=\n ++(?:options|handler):))(?:\n  .*)+"
)


def without_listings(source: str) -> str:
    """Returns the source with blank lines for the listings that are cut out before any parsing."""
    return _LISTING.sub(lambda block: "\n" * block[0].count("\n"), source)


def rule(state: Any, start: int, end: int, silent: bool) -> bool:
    """A block rule for markdown-it. It makes a token `dialect` of the lines that are copied."""

    def line(row: int) -> str:
        state.steps += 1
        return state.src[state.bMarks[row] + state.tShift[row] : state.eMarks[row]].rstrip()

    if state.is_code_block(start):
        return False
    header, title, prose = line(start), None, ""
    stop = _end_of_code(line, start, end)
    if not stop and _DIRECTIVE.match(header):
        stop, title = start + 1, _TITLE.match(header)
        while (
            header.startswith(":::") and "{" in header and stop < end and _OPTION.match(line(stop))
        ):
            stop += 1
        prose = "" if title else _NAME.sub("", header, count=1)
    if silent:  # The blocks below cannot interrupt a paragraph.
        return bool(stop)
    if not stop and state.level == 0 and _MODULE_STATEMENT.match(header):
        stop = _end_of_statements(line, start, end)
    if not stop and header.startswith("% "):  # A comment of MyST, or Pandoc's title.
        stop, prose = start + 1, header
    if not stop and any(_TABLE_RULE.match(line(row)) for row in range(start, min(start + 2, end))):
        stop = _end_of_table(line, start, end)
        prose = "\n".join(map(line, range(start, stop))) if stop else ""
    if not stop:
        return False

    token = state.push("dialect", "", 0)
    token.map, state.line = [start, stop], stop
    token.content = prose if templates.is_prose(prose) else ""
    if title:
        token = state.push("inline", "", 0)
        token.map, token.content = [start, start + 1], title[title.lastindex or 0].strip()
        token.meta["tail"] = header[title.end(title.lastindex or 0) :]
    if _BOX.match(header):
        _read_body(state, state.sCount[start], end)
    return True


def _end_of_code(line: Callable[[int], str], start: int, end: int) -> int | None:
    """Returns the row after a block of `_CODE` that begins at `start`, if one does and it ends."""
    header = line(start)
    for opening, closing in _CODE:
        if match := opening.match(header):
            ending = re.compile(closing.replace(r"\1", re.escape(match[1])))
            for row in range(start, min(start + _MAX_CODE_LINES, end)):
                if ending.search(line(row), match.end() if row == start else 0):
                    return row + 1
    return None


def _end_of_statements(line: Callable[[int], str], start: int, end: int) -> int:
    """Returns the first blank row outside of all brackets, or else the first blank row."""
    depth, blank_rows = 0, []
    for row in range(start, end):
        text = line(row)
        depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
        if not text:
            if depth <= 0:
                return row
            blank_rows.append(row)
    return blank_rows[0] if blank_rows and depth > 0 else end


def _end_of_table(line: Callable[[int], str], start: int, end: int) -> int | None:
    """Returns the first blank row, unless the rule has no row below it and so is no table's."""
    stop = next((row for row in range(start, end) if not line(row)), end)
    return stop if stop - start > 2 else None


def _read_body(state: Any, header_indent: int, end: int) -> None:
    """Parses the indented lines below a box's header as blocks, where CommonMark would see code."""
    first = stop = state.skipEmptyLines(state.line)
    while stop < end and (state.isEmpty(stop) or state.sCount[stop] > header_indent):
        stop += 1
    if stop == first:
        return
    outer = state.blkIndent, state.lineMax
    state.blkIndent, state.lineMax = min(state.sCount[first], header_indent + 4), stop
    state.push("box_open", "", 1)
    state.md.block.tokenize(state, first, stop)
    state.push("box_close", "", -1)
    state.blkIndent, state.lineMax = outer
