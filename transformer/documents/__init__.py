"""Translates the prose of a document, and leaves the rest of it as it is.

Each format has a function `rewrite`, which copies a document and passes its prose through `say`.
It runs twice: once to collect the lines, and once to put their translations in.
"""

import functools
import re
from collections.abc import Callable

from transformer.documents import gettext_po, hypertext, inline, markdown, subtitles
from transformer.errors import InputError

# Suffixes of the same format have the same value.
SUFFIXES = {kind: kind for kind in ("md", "html", "srt", "vtt", "po")}
SUFFIXES |= {"markdown": "md", "htm": "html", "pot": "po"}
MAX_CHARACTERS = 5_000_000


def translate(
    text: str,
    kind: str,
    translate: Callable[[list[str]], list[str]],
    *,
    name: str,
    language: str | None = None,
) -> str:
    """The document `text` with its prose translated.

    Args:
        kind: One of `SUFFIXES`.
        translate: Called once with all distinct paragraphs, each as one line, if there are any.
            `inline` describes the marks in them.
        name: What messages call the document.
        language: The target language, for the plural forms of a PO template.
    """
    if (form := SUFFIXES.get(kind.lower().removeprefix("."))) is None:
        raise InputError(f"{name}: {kind!r} is no kind of document. Use {', '.join(SUFFIXES)}.")
    check_size(len(text), name)
    formats: dict[str, Callable[[str, inline.Say], str]] = {
        "md": markdown.rewrite,
        "html": hypertext.rewrite,
        "srt": functools.partial(subtitles.rewrite, kind="srt"),
        "vtt": functools.partial(subtitles.rewrite, kind="vtt"),
        "po": functools.partial(gettext_po.rewrite, language=language),
    }
    line_end = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    lines: dict[str, str] = {}
    try:
        if found := re.search("[\0\ud800-\udfff]", text):
            row = text.count("\n", 0, found.start())
            raise inline.Malformed(f"{found[0]!a} is not text.", row + 1)
        result = formats[form](text, lambda line: lines.setdefault(line, line))
    except inline.Malformed as error:
        place = f"{name}, line {error.line}" if error.line else name
        raise InputError(f"{place}: {error}") from None
    if lines:
        answers = dict(zip(lines, translate(list(lines)), strict=True))
        result = formats[form](text, answers.__getitem__)
    return result.replace("\n", line_end)


def check_size(characters: int, name: str) -> None:
    if characters > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Split it.")
