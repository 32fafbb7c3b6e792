"""Reads the components of MDX, such as <Tabs>, whose content is Markdown.

CommonMark reads everything from a tag to the next blank line as HTML, and an indented line as code.
In MDX a tag takes only its own lines, and indentation makes no code. That holds throughout an .mdx
file, and in other files from a capitalised tag to its end tag.
"""

import collections
import functools
import re
from typing import Any

import regex
from markdown_it import rules_block

from transformer.documents import html_elements, html_tokens, templates

# Lines that have only tags and expressions in braces, each of which may run over several lines.
_ONLY_MARKUP = regex.compile(
    r"""
    (?: (?: </? (?: [a-zA-Z][\w.-]*+
                    (?: \s (?: (?&braces) | "[^"]*+" | '[^']*+' | [^<>{"'] )*+ | / )?
                )? >
          | (?P<expression> (?&braces) )
        ) [ \t]*+
    )++ $
    (?(DEFINE) (?P<braces> \{ (?: [^{}]++ | (?&braces) )*+ \} ) )
    """,
    regex.VERBOSE | regex.MULTILINE,
)
_WHOLE_ELEMENT = re.compile(r"<([\w.-]++)[\s>].*</\1>[ \t]*+")
_MAX_MARKUP = 20_000  # In characters.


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
    """A block rule for markdown-it. It reads lines of markup, or one that is a whole element."""
    first = state.bMarks[start] + state.tShift[start]
    line = state.src[first : state.eMarks[start]].rstrip()
    opening = re.match(r"</?([\w.-]*+)|\{", line)
    if not opening or not (state.is_mdx(start) or html_tokens.is_component(line)):
        return False
    name = (opening[1] or "").lower()
    is_verbatim = name in (*html_tokens.RAW, "pre") and not line.endswith("/>")
    if is_verbatim or state.is_code_block(start):
        return False
    limit = min(first + _MAX_MARKUP, state.eMarks[end - 1])
    markup = _ONLY_MARKUP.match(state.src, first, limit)
    if not markup and (">" not in line or line.count("{") > line.count("}")):
        state.steps += (limit - first) // 100  # The pattern may have looked that far.
    # A value such as {count} on a line of its own may be a word of a wrapped sentence.
    if markup and not name and re.fullmatch(r"\{.*", markup[0]):
        return False
    if silent:
        return bool(markup)
    state.mdx_end = max(state.mdx_end, state.end_tags.get(first, -1))
    if markup:
        stop = start + 1 + markup[0].count("\n")
        # The parser of HTML would read into a template literal, or into a long expression.
        is_code = bool(re.search(r"\{[^{}]*`", markup[0])) or any(
            "\n" in expression for expression in markup.captures("expression")
        )
        token = _push(state, "dialect" if is_code else "html_block", start, stop)
        if is_code and not templates.piece(markup[0]).has_prose:
            token.content = ""  # Otherwise it is counted as prose that is left.
    elif _WHOLE_ELEMENT.fullmatch(line) and not html_elements.is_inline(name):
        _push(state, "inline", start, start + 1).meta["tail"] = ""
    else:
        return False
    return True


def _push(state: Any, token_type: str, start: int, stop: int) -> Any:
    """Adds a token for the rows from `start` to `stop`, and moves on past them."""
    token = state.push(token_type, "", 0)
    token.map, state.line = [start, stop], stop
    token.content = state.getLines(start, stop, state.blkIndent, False).strip()
    return token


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
