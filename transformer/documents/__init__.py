"""Translates the prose of a document, and leaves the rest of it as it is.

Each format has a function `rewrite`, which copies a document and takes its translations from a
`ParagraphLog`. It runs twice: once to collect the lines, and once to put their translations in.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from transformer.data.reading.text import MalformedError, check_size
from transformer.documents import gettext_po, hypertext, inline, markdown, subtitles, xliff_files
from transformer.documents.transcript import MemoryLookup, Paragraph, ParagraphLog, Reviewer
from transformer.errors import InputError

# Suffixes of the same format have the same value.
SUFFIXES = {kind: kind for kind in ("md", "html", "srt", "vtt", "po", "xlf")}
SUFFIXES |= {"markdown": "md", "htm": "html", "pot": "po", "xliff": "xlf"}
MAX_CHARACTERS = 5_000_000
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]|&#\d{1000}")  # `html.unescape` fails at such a number.


class Document(NamedTuple):
    text: str
    paragraphs: list[Paragraph]  # All of them in order, including those left untranslated.


def translate(
    text: str,
    kind: str,
    translate: Callable[[list[str]], list[str]],
    *,
    name: str,
    language: str | None = None,
) -> str:
    """Returns only the text of the document that `rewrite` returns."""
    return rewrite(text, kind, translate, name=name, language=language).text


def rewrite(
    text: str,
    kind: str,
    translate: Callable[[list[str]], list[str]],
    *,
    name: str,
    language: str | None = None,
    recall: MemoryLookup | None = None,
    reviewer: Reviewer | None = None,
) -> Document:
    """Translates the prose of the document `text`. A malformed one is refused before any call.

    Args:
        kind: One of `SUFFIXES`.
        translate: Called once with all distinct paragraphs, each as one line, if there are any.
            `inline` describes the marks in them.
        name: What messages call the document.
        language: The target language, which a page or a catalogue then declares.
        recall: Returns the memory's translation of a catalogue's whole message, if there is one.
        reviewer: With it, each entry that is filled in a catalogue gets a note, and one that the
            user's memory approves is not marked for review.
    """
    format = _format_of(kind)
    if format is None:
        raise InputError(f"{name}: {kind!r} is no kind of document. Use {', '.join(SUFFIXES)}.")
    check_size(len(text), MAX_CHARACTERS, name)
    formats: dict[str, Callable[[str, ParagraphLog], str]] = {
        "md": markdown.rewrite,
        "html": hypertext.rewrite,
        "srt": functools.partial(subtitles.rewrite, kind="srt"),
        "vtt": functools.partial(subtitles.rewrite, kind="vtt"),
        "po": functools.partial(gettext_po.rewrite, language=language),
        "xlf": functools.partial(xliff_files.rewrite, language=language),
    }
    first_line_end = re.search(r"\r\n?|\n", text)
    line_end = first_line_end[0] if first_line_end else "\n"
    # A page keeps its byte-order mark, which tells a browser its encoding.
    mark = "\ufeff" if format == "html" and text.startswith("\ufeff") else ""
    rewrite_format = formats[format]
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        if match := _NOT_TEXT.search(text):
            row = text.count("\n", 0, match.start())
            raise inline.MalformedError(f"{match[0][:12]!a} is not text.", row + 1)
        paragraph_log = ParagraphLog({})
        result = rewrite_format(text, paragraph_log)
    except (MalformedError, inline.MalformedError) as error:
        place = f"{name}, line {error.line}" if error.line else name
        raise InputError(f"{place}: {error}") from None
    if format in ("po", "xlf") and (recall or reviewer):
        # Another pass leaves out the messages that the memory has.
        recall = recall and functools.cache(recall)
        paragraph_log = ParagraphLog({}, recall, reviewer)
        result = rewrite_format(text, paragraph_log)
    if lines := paragraph_log.lines():
        translations = dict(zip(lines, translate(lines), strict=True))
        paragraph_log = ParagraphLog(translations, recall, reviewer)
        result = rewrite_format(text, paragraph_log)
    return Document(mark + result.replace("\n", line_end), paragraph_log.paragraphs)


def with_charset(text: str, kind: str) -> str:
    """Returns the document as it is to be saved in UTF-8, which a page may need to declare."""
    return hypertext.with_charset(text) if _format_of(kind) == "html" else text


def _format_of(kind: str) -> str | None:
    return SUFFIXES.get(kind.lower().removeprefix("."))
