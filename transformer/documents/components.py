"""Reads the components of MDX, such as <Tabs>, whose content is Markdown.

CommonMark reads everything from a tag to the next blank line as HTML, and an indented line as code.
In MDX a tag takes only its own lines, and indentation makes no code. That holds throughout an .mdx
file, and in other files from a capitalised tag to its end tag.
"""

import collections
import functools
import re
from typing import Any

from markdown_it import rules_block

from transformer.documents import html_elements, html_tokens, templates

_TAG = rf"""</?([a-zA-Z][\w.-]*+)(?:\s(?:{templates.GROUP}|"[^"]*+"|'[^']*+'|[^<>{{"'])*+|/)?>"""
_ONLY_TAGS = re.compile(rf"(?:{_TAG}[ \t]*+)++$", re.MULTILINE)
_WHOLE_ELEMENT = re.compile(r"<([\w.-]++)[\s>].*</\1>[ \t]*+")
_MAX_TAG = 5000  # In characters.


class State(rules_block.StateBlock):
    """The state of markdown-it's block parser, which knows where the document is MDX."""

    mdx_end = -1  # The offset at which the components that have begun so far end.

    def is_mdx(self, row: int) -> bool:
        return bool(self.env.get("is_mdx")) or self.bMarks[row] <= self.mdx_end

    def is_code_block(self, line: int) -> bool:
        return not self.is_mdx(line) and super().is_code_block(line)

    @functools.cached_property
    def end_tags(self) -> dict[int, int]:
        """Maps the offset of each component's start tag to that of its end tag, if it has one."""
        ends, starts = {}, collections.defaultdict[str, list[int]](list)
        for tag in re.finditer(r"<(/?)([A-Z][\w.]*+)", self.src):
            if not tag[1]:
                starts[tag[2]].append(tag.start())
            elif starts[tag[2]]:
                ends[starts[tag[2]].pop()] = tag.start()
        return ends


def tag_rule(state: Any, start: int, end: int, silent: bool) -> bool:
    """A block rule for markdown-it. It reads a line of tags, or one that is a whole element."""
    first = state.bMarks[start] + state.tShift[start]
    line = state.src[first : state.eMarks[start]]
    opening = re.match(r"</?([\w.-]++)", line)
    if not opening or not (state.is_mdx(start) or html_tokens.is_component(line)):
        return False
    name = opening[1].lower()
    is_verbatim = name in (*html_tokens.RAW, "pre") and not line.rstrip().endswith("/>")
    if is_verbatim or state.is_code_block(start):
        return False
    tags = _ONLY_TAGS.match(state.src, first, min(first + _MAX_TAG, state.eMarks[end - 1]))
    if silent:
        return bool(tags)
    state.mdx_end = max(state.mdx_end, state.end_tags.get(first, -1))
    if not tags and (html_elements.is_inline(name) or not _WHOLE_ELEMENT.fullmatch(line)):
        return False
    state.line = start + 1 + (tags[0].count("\n") if tags else 0)
    token = state.push("html_block" if tags else "inline", "", 0)
    token.map = [start, state.line]
    token.content = state.getLines(start, state.line, state.blkIndent, False).strip()
    if not tags:
        token.meta["tail"] = ""
    return True


def paragraph_rule(state: Any, start: int, end: int, silent: bool) -> bool:
    """A block rule that lets a list, a fence or a tag end an indented paragraph of MDX."""
    if not state.is_mdx(start):
        return False
    outer = state.blkIndent, state.listIndent
    state.blkIndent, state.listIndent = state.sCount[start], -1
    if not rules_block.lheading(state, start, end, silent):
        rules_block.paragraph(state, start, end, silent)
    state.blkIndent, state.listIndent = outer
    return True
