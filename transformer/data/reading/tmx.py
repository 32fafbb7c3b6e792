"""Reads the translation units of a TMX (Translation Memory eXchange) file."""

import collections
import re
from collections.abc import Collection
from xml.etree import ElementTree

from transformer.data import language_codes
from transformer.data.reading import text
from transformer.data.reading.formats import NumberedRecords
from transformer.errors import InputError
from transformer.runtime import user_files

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_INLINE_CODE_TAGS = ("bpt", "ept", "it", "ph", "ut")  # They hold the original format's markup.
_BREAK = re.compile(r"(?i)\s+$|&nbsp;|</?(\w+:)?(br|p|div|li|td|tab)\b|\{?\\(par|line|tab|n)\b")


def units(path: str, named: Collection[str]) -> NumberedRecords:
    """Yields each unit as a mapping from language to text, with the source language first.

    `en` stands for en-US and en-GB alike, unless one of these is among the `named` columns or a
    unit has both.
    """
    source_language, number, body = "", 0, None
    with text.unpacked(user_files.opened(path), path) as stream:
        try:
            for event, node in ElementTree.iterparse(stream, ("start", "end")):
                node.tag = node.tag.rpartition("}")[2]
                if node.tag == "xliff":
                    raise InputError(f"{path} is XLIFF, so name it *.xlf.")
                if event == "start" and node.tag == "header":
                    source_language = node.get("srclang", "").lower()
                elif event == "start" and node.tag == "body":
                    body = node
                elif event == "end" and node.tag == "tu" and body is not None:
                    number += 1
                    yield number, _segments_by_language(node, source_language, named)
                    body.clear()  # This frees the units that have been read.
        except InputError:
            raise
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
            raise InputError(f"Cannot read {path} as TMX: {error}.") from None
    if body is None:
        raise InputError(f"{path} is XML, but not TMX: it has no <body> of translation units.")


def _segments_by_language(
    node: ElementTree.Element, source_language: str, named: Collection[str]
) -> dict[str, str]:
    """Returns the texts of one <tu>. A language that the unit lacks reads as an empty string."""
    segments = [
        ((variant.get(_XML_LANG) or variant.get("lang", "")).lower(), _segment_text(segment))
        for variant in node.iter("tuv")
        for segment in variant.iter("seg")
    ]

    def source_first(segment: tuple[str, str]) -> tuple[bool, bool]:
        code, _ = segment
        return code != source_language, _base_language(code) != _base_language(source_language)

    segments.sort(key=source_first)
    languages = [_base_language(code) for code in dict(segments)]
    unit: dict[str, str] = collections.defaultdict(str)
    for code, content in segments:
        language = _base_language(code)
        keeps_region = code in named or (languages.count(language) > 1 and language not in named)
        unit.setdefault(code if keeps_region else language, re.sub(r"\s*\n\s*", " ", content))
    return unit


def _base_language(code: str) -> str:
    """Returns the `en` of `en-us`. A code that implies another script, as `zh-tw`, is kept."""
    base = re.split("[-_]", code)[0]
    is_other_script = (
        base != code and language_codes.standard(code) and not language_codes.matches(base, code)
    )
    return code if is_other_script else base


def _segment_text(node: ElementTree.Element) -> str:
    """Returns the text of a segment, with its breaks and placeholders but no formatting."""
    content = (node.text or "") + "".join(
        _segment_text(child) + (child.tail or "") for child in node
    )
    if node.tag not in _INLINE_CODE_TAGS:
        return content
    if node.get("type") in ("lb", "pb", "cb") or _BREAK.match(content):
        return "\n"
    if node.tag != "ph":
        return ""
    return content or (f"{{{node.get('x')}}}" if node.get("x") else "\n")
