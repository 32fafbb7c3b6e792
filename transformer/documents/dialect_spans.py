"""Recognises what dialects add to a paragraph of Markdown, so that it is copied.

Dialects are many, but they build their syntax from signs that a sentence does not use in that way.
So a word with such a sign, as in `:smile:`, `H~2~O` or `@doe99`, is a placeholder. Brackets and
doubled signs, as in `==marked words==`, are a pair around prose. Braces that touch other markup,
as in `[a link](b){.class}`, are a part of it.
"""

import re
from collections.abc import Iterator

import regex

from transformer.documents import inline, templates
from transformer.documents.inline import Piece

# These may have any text inside, so they are found before CommonMark's own syntax.
ENCLOSED = re.compile(
    rf"{templates.TAG}|{templates.BRACES}"  # The tag of a template, or attributes.
    r"|!?\[\[[^][\n*`<]{1,200}\]\](?![(\[:])"  # A wiki's link.
    r"|\\\((?=\w\\\)|[^()\n]{0,200}[=+^_{]|\\\w).{1,200}?\\\)"  # A formula.
    r"|%%(?s:.){1,2000}?%%"  # A comment.
)
# CommonMark would cut a word at a subscript or a command of TeX.
PART_OF_WORD = re.compile(r"(?<=[^\W_])~[^\W_]{1,9}~(?!~)|\\(?=[a-zA-Z])")
# A tag with an expression, as in <Tabs values={[1, 2]}>, is no HTML to CommonMark.
JSX_TAG = re.compile(
    rf"""<[a-zA-Z][\w.]*+\s(?=[^<>{{]*+\{{)(?:{templates.GROUP}|"[^"]*+"|'[^']*+'|[^<>{{"'])*+>"""
)

_LETTER = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d_]"
_SIGN = r"(?:[~=+|\\@\#]|\^(?!\[)|::)"
_DOUBLED = r"(?:==|\^\^|\|\|)"
_SYNTAX = regex.compile(
    rf"""
    (?P<opening> (?:\^|(?<!\w):++\w[\w-]*+)?\[ (?!(?:[^][]*[\s;-])?@|[A-Z_]{{2,}}+\]|[!\#%:^]) )
    | (?P<closing> \] )
    | (?P<doubled> (?<=\S){_DOUBLED}|{_DOUBLED}(?=\S)|^{_DOUBLED}|{_DOUBLED}$ )
    | \[ [^][]*+ \]                             # A citation or a command, as in [TOC]
    | (?<![\w+]) \+\+ [^\s+] .{{0,80}}? \+\+     # Keys
    | (?<![a-zA-Z\d]) (?: :[a-z\d_+-]++: )++ (?![a-zA-Z\d])  # An emoji or an icon
    | (?<![\w&]) [\#@] \w++ (?:[-/:.]\w++)*+     # A tag, a mention or the key of a citation
    | (?<!{_LETTER}) {_LETTER}*+ (?!{_DOUBLED}) {_SIGN}  # Any other word with a sign
      (?: [-.]?{_LETTER} | (?!{_DOUBLED}){_SIGN} )*+ (?<=\S\S)
    """,
    regex.VERBOSE,
)
# What begins a definition, a line of verse, or an item of one of Pandoc's lists.
_LINE_MARKER = re.compile(
    r"(?:[:~|]|\(@[\w-]*+\)|\(?(?:[#a-z]|[ivx]{2,4}|[IVX]{2,4})[.)]|\(?[A-Z](?:\)|\. )) ++"
)
_BLOCK_ID = re.compile(r"\^[\w-]++")  # Obsidian's, which must stay at the end of its paragraph.


def enclosed(source: str) -> Piece:
    """Returns the piece for a match of `ENCLOSED`."""
    if source[0] in "${}<":
        return templates.piece(source)
    if source.startswith("%%"):
        return Piece("standalone", source, is_fixed=True)
    if source.startswith("[[") and ("|" in source or templates.is_prose(source)):
        return Piece("placeholder", source, labels=(source[2:-2].rpartition("|")[2],))
    return Piece("placeholder", source)


def split(text: str, begins_line: bool, open_signs: set[str]) -> Iterator[Piece]:
    """Splits what CommonMark takes for text into prose and syntax.

    `open_signs` has the doubled signs of the paragraph that await their partner, and is updated.
    """
    copied_to = 0
    if begins_line and (marker := _LINE_MARKER.match(text)):
        yield Piece("boundary", marker[0])
        copied_to = marker.end()
    for match in _SYNTAX.finditer(text, copied_to):
        yield inline.plain(text[copied_to : match.start()])
        source, copied_to = match[0], match.end()
        if match["doubled"]:
            open_signs ^= {source}
            yield Piece("open" if source in open_signs else "close", source, name=source)
        elif match["opening"] or match["closing"]:
            yield _bracket(match, begins_line)
        elif _BLOCK_ID.fullmatch(source) and copied_to == len(text):
            yield Piece("standalone", source)
        else:
            has_prose = source.startswith("++") and templates.is_prose(source)
            yield Piece("placeholder", source, has_prose=has_prose)
    yield inline.plain(text[copied_to:])


def _bracket(match: regex.Match[str], begins_line: bool) -> Piece:
    """Returns a bracket as half of a pair, unless a space parts it from what it encloses."""
    text, (start, stop) = match.string, match.span()
    inside = text[stop : stop + 1] if match["opening"] else text[max(start - 1, 0) : start]
    if inside.isspace() or (match["closing"] and begins_line and start == 0):
        return Piece("standalone", match[0], is_fixed=True)
    return Piece("open" if match["opening"] else "close", match[0], name="[")


def with_braces_attached(pieces: list[Piece]) -> list[Piece]:
    """Joins attributes to the markup before them, and a role such as {ref} to the code after it."""
    result: list[Piece] = []
    for piece in pieces:
        previous = result[-1] if result else inline.plain("")
        is_markup = previous.role in ("close", "placeholder") and previous.source[-1] != "}"
        are_attributes = is_markup and re.match(r"\{(?![{%])", piece.source)
        is_role = previous.role == "placeholder" and previous.source[-1] + piece.source[0] == "}`"
        if piece.role in ("placeholder", "standalone") and (are_attributes or is_role):
            whole = inline.merged([previous, piece], previous.role)
            name = previous.name if previous.role == "close" else ""
            has_prose = previous.has_prose or piece.has_prose
            result[-1] = whole._replace(name=name, has_prose=has_prose)
        else:
            result.append(piece)
    return result
