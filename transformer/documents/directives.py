"""Translates a catalogue's message, and keeps its directives, such as %s or {name}, valid."""

import functools
import itertools
import re
from collections.abc import Iterator

from transformer.documents import inline, templates
from transformer.documents.inline import Piece
from transformer.documents.transcript import Paragraph, ParagraphLog
from transformer.messages import icu, markup, plurals, structure
from transformer.messages.accelerators import Accelerators
from transformer.messages.formats import Syntax, is_positional

# A sentence ends at a tab, a column of spaces, or a newline that does not merely wrap it. A bar
# divides the plural forms of Symfony and Laravel, and may be followed by the range of a form.
_BOUNDARY = (
    r"^\n+|\|(?:[\[\]][-\d,*Inf ]{3,20}[\[\]])?|(?:[\t\r]|  |(?<![\w,])\n|\n(?![a-z]))[\n\r\t ]*"
)
_ESCAPE = r"\0(?:[0-7]{1,3}(?:\[[\d;]*m)?|x[\da-fA-F]+|.)"  # A NUL stands for the backslash.
# Lines keep the entities for quotes as text, because the models of tokenised corpora know them.
_PROSE = rf"(?P<boundary>{_BOUNDARY}|{_ESCAPE})|(?P<br>\n)|(?P<quote>&(?:quot|apos);)|\w+|."
_BLOCK_TAG = re.compile(  # Those of HTML, and then those of Qt and KDE.
    r"(?i)</?(?:br|hr|p|div|pre|[uo]l|li|h[1-6]|table|t[rdh]|qt|nl|para|list|item|title)[\s/>]"
)
_KINDS: dict[str, markup.Kind] = {"placeholder": "word", "open": "opening", "close": "closing"}
_COUNT = re.compile(r"^%.*(?:[diun]|<PRI\w+>)$|[({](?:count|counter|n|num|number)[):}]")
_ICU_FLAGS = {"icu", "icu-message"}  # gettext has no such flag, but Weblate has.


def translated(
    source: str,
    formats: set[str],
    paragraph_log: ParagraphLog,
    *,
    language: str | None = None,
    accelerators: Accelerators | None = None,
    example: int | None = None,
) -> str:
    """Returns the memory's translation or else the model's, or "" if there can be none.

    Args:
        formats: The message's gettext flags without their ending, such as "c" for c-format.
        language: The target language, whose categories an ICU plural gets.
        accelerators: Those of the message's catalogue. Without them, only clear marks count.
        example: For one form of a plural message, a number that takes that form.
    """
    first, is_recalled = len(paragraph_log.paragraphs), False
    is_icu, formats = bool(formats & _ICU_FLAGS), formats - _ICU_FLAGS

    def recalled(text: str) -> str | None:
        nonlocal is_recalled
        target = _from_memory(text, formats, paragraph_log)
        is_recalled |= bool(target)
        return target

    def plain(text: str) -> str | None:
        return recalled(text) or _inflected(text, formats, paragraph_log, example)

    translation = recalled(source)
    if not translation and icu.CHOICE.search(source) and formats:
        translation = ""  # Its directives would be repeated in each branch.
    elif not translation and is_icu and not icu.CHOICE.search(source):
        translation = icu.translated(source, language, plain)
    elif not translation:
        translation = structure.translated(source, plain, language, accelerators or Accelerators())
    paragraphs = paragraph_log.paragraphs[first:]
    if not translation or any(paragraph.is_left for paragraph in paragraphs):
        translation = ""
    if is_recalled or not translation or paragraphs:  # Otherwise the message has no prose.
        readable = translation.replace("\0", "\\")
        paragraph_log.merge(first, source.replace("\0", "\\"), readable or None)
    return translation


def _from_memory(source: str, formats: set[str], paragraph_log: ParagraphLog) -> str | None:
    """Returns the memory's translation of the whole message, unless its directives differ."""
    target = (paragraph_log.recall(source) or "").strip()
    if not target or "\0" in source + target:
        return None
    is_checked = formats and not templates.BRANCHES.search(source)
    if is_checked and _arguments(source, formats) != _arguments(target, formats):
        return None
    return source.removesuffix(source.lstrip()) + target + source.removeprefix(source.rstrip())


def _arguments(message: str, formats: set[str]) -> set[str]:
    """Returns a message's directives, each with its number or name, and any stray % or brace."""
    syntax, position = Syntax(formats), itertools.count()
    arguments = syntax.stray_signs(message)
    for directive in _directives(message, formats):
        if is_positional(directive):
            index = next(position)
            directive = syntax.numbered(directive, index) or f"{directive} at {index}"
        arguments.add(directive)
    return arguments


def _directives(text: str, formats: set[str]) -> list[str]:
    """Returns the directives that take an argument, also those in a tag such as <a href="%s">."""
    return list(Syntax(formats or {"python", "python-brace"}).directives(text))


def _inflected(
    source: str, formats: set[str], paragraph_log: ParagraphLog, example: int | None
) -> str | None:
    """Returns the model's translation, which reads the `example` for the count if that works."""
    translate = functools.partial(_from_model, formats=formats, paragraph_log=paragraph_log)
    if example is None or not (count := _count_directive(source, formats)):
        return translate(source)
    # Both are asked for, since the first pass over a catalogue collects its lines.
    inflected = plurals.translated_with_examples(source, {count: example}, translate)
    plain = translate(source)
    is_valid = inflected and _arguments(inflected, formats) == _arguments(source, formats)
    return inflected if is_valid else plain


def _count_directive(source: str, formats: set[str]) -> str | None:
    """Returns the directive that shows a plural message's number, if only one can be that."""
    directives = _directives(source, formats)
    counts = list(filter(_COUNT.search, directives))
    counts = counts or [each for each in directives if each + " " in source]  # A noun may follow.
    return counts[0] if len(counts) == 1 else None


def _from_model(source: str, formats: set[str], paragraph_log: ParagraphLog) -> str | None:
    """Returns the model's translation, or None if the syntax is unknown or would not survive."""
    syntax = Syntax(formats)
    if not syntax.can_read(source) or templates.BRANCHES.search(source):
        return None
    originals = list(pieces(source, formats))
    result = _translated_pieces(originals, source, formats, paragraph_log)
    translation = _written(result, originals, syntax)
    lost_markup = markup.signs(syntax.masked(source)) - markup.signs(syntax.masked(translation))
    return None if lost_markup else translation


def _translated_pieces(
    originals: list[Piece], source: str, formats: set[str], paragraph_log: ParagraphLog
) -> list[Piece]:
    """Translates the pieces of a message, so that each directive still takes its own argument.

    Directives that have moved are numbered. If they cannot be, they go back into their order.
    """
    syntax, directives = Syntax(formats), _directives(source, formats)
    # Java's %<s takes the argument before it, and Go's %s the one after that of a %[2]s.
    is_relative = ("java-printf" in formats and "%<" in source) or (
        "go" in formats and any(map(is_positional, directives))
    )
    ordered = [  # The pieces whose order decides their arguments, once for each directive.
        piece
        for piece in originals
        if piece.role != "text"
        for directive in _directives(piece.source, formats)
        if is_relative or is_positional(directive)
    ]
    numbered = {
        id(piece): syntax.numbered(piece.source, index) for index, piece in enumerate(ordered)
    }
    result = inline.translated(originals, paragraph_log)
    if [id(piece) for piece in result if id(piece) in numbered] == list(numbered):
        return result
    if all(numbered.values()) and (syntax.allows_mixing or len(numbered) == len(directives)):
        return [piece._replace(source=numbered.get(id(piece)) or piece.source) for piece in result]
    paragraph_log.paragraphs.append(Paragraph(source, source, doubts=("repaired",)))
    return inline.translated([piece._replace(is_fixed=True) for piece in originals], paragraph_log)


def _written(result: list[Piece], originals: list[Piece], syntax: Syntax) -> str:
    """Joins translated pieces, so that the model's text neither makes nor spoils any syntax."""
    source, prose = inline.written(originals, str), "".join(piece.text for piece in originals)
    invented = {ord(sign): None for sign in "*`|" if sign not in prose}
    opens_tag = r"<(?=[a-zA-Z/!?])"
    if not re.search("<[%{$]", source):  # A directive after it could complete a tag.
        opens_tag += "|<$"

    def escaped(text: str) -> str:
        return syntax.escaped(re.sub(opens_tag, "‹", text.translate(invented)))

    # msgfmt wants a newline at either end just where the source has one.
    spelled = [(text, piece) for piece in result if (text := inline.written([piece], escaped))]
    content = [index for index, (_, piece) in enumerate(spelled) if piece.name != "br"] or [0]
    spelled = spelled[content[0] : content[-1] + 1]
    return markup.joined([(text, _KINDS.get(piece.role)) for text, piece in spelled], source)


def fits_singular(singular: str, plural: str, formats: set[str], is_only_for_one: bool) -> bool:
    """Returns whether the form for 1 may be translated from the `singular` message.

    "One file" lacks the number, so it will not do in a language where 21 takes the same form.
    """
    present, needed = (
        _directives(message, formats)
        or [piece.source for piece in pieces(message, formats) if piece.role == "placeholder"]
        for message in (singular, plural)
    )
    if all(re.match(r"%\(|\{[^\W\d]", directive) for directive in needed):  # All have names.
        may_lack_some = set(present) <= set(needed)
    else:
        may_lack_some = not present and formats <= {"c", "objc"}
    return present == needed or (may_lack_some and is_only_for_one)


def pieces(source: str, formats: set[str]) -> Iterator[Piece]:
    """Splits a message into its text, directives, markup and line breaks."""
    syntax, position = Syntax(formats), 0
    prose = re.compile("|".join([*map(re.escape, syntax.escapes), _PROSE]))
    masked = re.sub(_ESCAPE, lambda escape: " " * len(escape[0]), source)
    for token in [*markup.tokens(syntax.masked(masked)), None]:
        for match in prose.finditer(source, position, token.start if token else len(source)):
            if match["boundary"]:
                yield Piece("boundary", match[0])
            elif match["br"]:
                yield Piece("standalone", match[0], name="br")
            elif match["quote"]:
                yield Piece("placeholder", match[0])
            else:
                yield Piece("text", match[0], syntax.escapes.get(match[0], match[0]))
        if token:
            yield _piece(source[token.start : token.end], token, formats)
            position = token.end


def _piece(source: str, token: markup.Token, formats: set[str]) -> Piece:
    """Returns the piece for a token with this `source`."""
    if _BLOCK_TAG.match(source) or (source == "%n" and "java-printf" in formats):
        return Piece("boundary", source)
    if token.kind in ("opening", "closing"):
        return Piece("open" if token.kind == "opening" else "close", source, name="<" + token.name)
    if token.kind == "point" and not source.startswith("&"):
        return Piece("standalone", source, is_fixed=source.startswith("<"))
    if source.startswith(("{", "<%")) and not is_positional(source):
        return templates.piece(source)
    return Piece("placeholder", source)
