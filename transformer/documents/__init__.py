"""Translates the prose of a document, and leaves the rest of it as it is.

Each format has a function `rewrite`, which copies a document and takes its translations from a
`ParagraphLog`. It runs twice: once to collect the lines, and once to put their translations in.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from transformer.data.reading.catalogues import folder_language
from transformer.data.reading.text import MalformedError, check_size, naming_faults
from transformer.documents import (
    filling,
    gettext_po,
    hypertext,
    markdown,
    subtitles,
    xliff_files,
)
from transformer.documents.transcript import MemoryLookup, Paragraph, ParagraphLog, Reviewer
from transformer.errors import InputError

# Suffixes of the same format have the same value.
SUFFIXES = {kind: kind for kind in ("md", "mdx", "html", "srt", "vtt", "po", "xlf")}
SUFFIXES |= {"markdown": "md", "htm": "html", "pot": "po", "xliff": "xlf"}
_CATALOGUES = {"po": gettext_po, "xlf": xliff_files}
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
    direction: tuple[str | None, str | None] = (None, None),
    recall: MemoryLookup | None = None,
    reviewer: Reviewer | None = None,
) -> Document:
    """Translates the prose of the document `text`. A malformed one is refused before any call.

    Args:
        kind: One of `SUFFIXES`.
        translate: Called once with all distinct paragraphs, each as one line, if there are any.
            `inline` describes the marks in them.
        name: What messages call the document. A catalogue's path may also tell its language.
        language: The target language, which a page or a catalogue then declares.
        direction: The codes of the model's source and target, where they are known. The target
            stands in for `language`, but does not overrule a catalogue of a third language.
        recall: Returns the memory's translation of a catalogue's whole message, if there is one.
        reviewer: With it, each entry that is filled in a catalogue gets a note, and one that the
            user's memory approves is not marked for review.
    """
    format = _checked_format(text, kind, name)
    first_line_end = re.search(r"\r\n?|\n", text)
    line_end = first_line_end[0] if first_line_end else "\n"
    # A page keeps its byte-order mark, which tells a browser its encoding.
    mark = "\ufeff" if format == "html" and text.startswith("\ufeff") else ""
    with naming_faults(name):
        text = _normalised(text)
        if format in _CATALOGUES and not language:
            declared = [*_CATALOGUES[format].target_languages(text), folder_language(name)]
            filling.refuse_third_language(declared, *direction)
        rewrite_format = _rewriter(format, name, direction[0], language or direction[1])
        paragraph_log = ParagraphLog({})
        result = rewrite_format(text, paragraph_log)
    if format in _CATALOGUES and (recall or reviewer):
        # Another pass leaves out the messages that the memory has.
        recall = recall and functools.cache(recall)
        paragraph_log = ParagraphLog({}, recall, reviewer)
        result = rewrite_format(text, paragraph_log)
    if lines := paragraph_log.lines():
        translations = dict(zip(lines, translate(lines), strict=True))
        paragraph_log = ParagraphLog(translations, recall, reviewer)
        result = rewrite_format(text, paragraph_log)
    return Document(mark + result.replace("\n", line_end), paragraph_log.paragraphs)


def check(text: str, kind: str, name: str) -> None:
    """Rejects a malformed document, as far as that can be told before the language is known."""
    format = _checked_format(text, kind, name)
    with naming_faults(name), contextlib.suppress(filling.NoLanguageError):
        _rewriter(format, name, None, None)(_normalised(text), ParagraphLog({}))


def _checked_format(text: str, kind: str, name: str) -> str:
    format = _format_of(kind)
    if format is None:
        raise InputError(f"{name}: {kind!r} is no kind of document. Use {', '.join(SUFFIXES)}.")
    check_size(len(text), MAX_CHARACTERS, name)
    return format


def _normalised(text: str) -> str:
    """Returns a document with plain line ends and no byte-order mark, unless it is not text."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    if match := _NOT_TEXT.search(text):
        row = text.count("\n", 0, match.start())
        raise MalformedError(f"{match[0][:12]!a} is not text.", row + 1)
    return text


def _rewriter(
    format: str, name: str, source: str | None, target: str | None
) -> Callable[[str, ParagraphLog], str]:
    rewriters: dict[str, Callable[[str, ParagraphLog], str]] = {
        "md": functools.partial(markdown.rewrite, direction=(source, target)),
        "mdx": functools.partial(markdown.rewrite, direction=(source, target), is_mdx=True),
        "html": functools.partial(hypertext.rewrite, direction=(source, target)),
        "srt": functools.partial(subtitles.rewrite, kind="srt"),
        "vtt": functools.partial(subtitles.rewrite, kind="vtt"),
        "po": functools.partial(gettext_po.rewrite, language=target, path=name),
        "xlf": functools.partial(xliff_files.rewrite, language=target),
    }
    return rewriters[format]


def with_charset(text: str, kind: str) -> str:
    """Returns the document as it is to be saved in UTF-8, which a page may need to declare."""
    return hypertext.with_charset(text) if _format_of(kind) == "html" else text


def _format_of(kind: str) -> str | None:
    return SUFFIXES.get(kind.lower().removeprefix("."))
