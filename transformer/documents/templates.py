"""Recognises the template syntax in HTML and Markdown, so that it is copied and not translated.

A bare brace in a document may belong to Jinja, Liquid, Hugo, Vue, MDX or the like, so it is markup.
So are the tags of PHP, ERB and JSP. Markup that prints a value is a placeholder in its sentence.
Any other statement may begin or end a branch, so no sentence runs across it.
"""

import re
from collections.abc import Callable

import regex

from transformer.documents.inline import Piece

# A tag of Jinja, Liquid or Hugo, of ERB or JSP, or of PHP, whose last tag need not be closed.
TAG = (
    r"\{\{[^{}\n]*+\}\}|\{%[^%\n]*+%\}"
    r"|<%(?s:(?!<%).)*?%>|<\?\s(?s:(?!<\?).)*?\?>|<\?(?:php|=)(?s:.*?)(?:\?>|\Z)"
)
GROUP = r"\{[^{}`]*+\}"
for _ in range(4):  # Groups nest, as in {n, plural, one {a dog} other {{n} dogs}}.
    GROUP = rf"\{{(?:[^{{}}`]++|{GROUP})*+\}}"
BRACES = rf"\$?{GROUP}|[{{}}]"
_MARKUP = re.compile(f"({TAG}|{BRACES})")
# An ICU message, a choice of Java's MessageFormat, or a selector of Fluent.
BRANCHES = re.compile(r"\{\s*+[$\w.-]++\s*+(?:,\s*+(?:plural|select(?:ordinal)?|choice)\s*+,|->)")

_STATEMENT = re.compile(
    r"""
    \{% | \{\{[<%] | <[%?]                              # Jinja, Liquid, shortcodes, ERB and PHP
    | \{\{~?\s*+[#^/]                                   # Mustache and Handlebars
    | \{\{[~-]?\s*+(?:else\b | end[\s-]*+\} | (?:if|range|with|block|define)\s++[^|}])  # Go
    | \{(?:\#(?:if|each|await|key)\s | :(?:else|then|catch)\b | /\w)                    # Svelte
    | \{(?:(?:if|elseif|foreach)\s | (?:foreach)?else\})                                # Smarty
    """,
    re.VERBOSE,
)
_PRINTING_STATEMENT = re.compile(
    r"<[%?]=|<\?php\s++(?:echo|print)\b[^;]*+;?\s*+(?:\?>)?\Z"
    r"|(?:\{%-?|\{\{[<%])\s*+(?:trans|translate|t|url|static|now|echo|link|ref|relref|param)\s"
)
# A comment, or the attributes of a Markdown element, such as {#anchor} and {: .class}.
_INVISIBLE = re.compile(
    r"\{\{!|\{\{-? ?/\*|\{/\*|<%(?:#|--)|\{#(?!(?:if|each|await|key)\s)"
    r"|\{(?:: *+| ++)[.#]|\{\.[a-zA-Z]|\{-\}"
)

_WORD = r"\p{L}[\p{L}\p{M}]*+"
_PROSE = regex.compile(
    rf"\b(?!\p{{L}},?\s++\p{{L}}\b){_WORD},?\s++\p{{L}}"  # Two words, unless both are one letter.
    rf"|\b{_WORD}[.!?](?![\w(])(?<=\w\w.)"  # The end of a sentence.
    r"|(?:(?!\p{Latin})\p{L}\p{M}*+){2}"  # Another script, which may be written without spaces.
)
_STRING = re.compile(r"""(\b(?:trans|translate|gettext|_)[\s(]++)?(?:"([^"]*+)"|'([^']*+)')""")
_FORMATTED_FIELD = re.compile(r"\{[\w.]*+(?:[!:][^\s}]|, *(?:number|date|time)\b)")  # {0:MMM dd}


def split(source: str, text_piece: Callable[[str], Piece]) -> list[Piece]:
    """Splits a text at its template syntax. `text_piece` makes a piece of what lies between."""
    parts = _MARKUP.split(source)
    return [piece(part) if index % 2 else text_piece(part) for index, part in enumerate(parts)]


def piece(source: str) -> Piece:
    """Returns the piece for a template's tag, a group in braces or a lone brace."""
    if source in ("{", "}"):
        return Piece("boundary", source)
    if _INVISIBLE.match(source):
        return Piece("standalone", source, is_fixed=True)
    if _STATEMENT.match(source) and not _PRINTING_STATEMENT.match(source):
        return Piece("boundary", source, has_prose=_shows_prose(source))
    if source.startswith("{:"):
        return Piece("standalone", source, is_fixed=True)
    return Piece("placeholder", source, has_prose=_shows_prose(source))


def is_prose(text: str) -> bool:
    """Returns whether a text looks like words for a reader, and not like a name or a path."""
    return bool(_PROSE.search(text))


def _shows_prose(markup: str) -> bool:
    """Returns whether markup holds prose. In code, only a quoted string can be prose."""
    if BRANCHES.search(markup):
        return True
    for gettext_call, double_quoted, single_quoted in _STRING.findall(markup):
        string = double_quoted or single_quoted
        if (
            gettext_call
            or is_prose(string)
            or (string.isalpha() and string[1:] and string.istitle())
        ):
            return True
    is_code = markup.startswith(("{{", "{%", "$", "<", "{#", "{:", "{/"))
    return not is_code and not _FORMATTED_FIELD.match(markup) and is_prose(markup)
