"""The translation units of a TMX file."""

import collections
import functools
import re
from collections.abc import Collection
from xml.etree import ElementTree

from transformer.data.reading import text
from transformer.data.reading.formats import Numbered
from transformer.errors import InputError
from transformer.runtime import user_files

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("bpt", "ept", "it", "ph", "ut")  # These hold the codes of the original's format.
_BREAK = re.compile(r"(?i)\s+$|&nbsp;|</?(\w+:)?(br|p|div|li|td|tab)\b|\{?\\(par|line|tab|n)\b")


def units(path: str, named: Collection[str]) -> Numbered:
    """Each unit by language, the file's source language first.

    `en` stands for en-US and en-GB alike, unless one of these is `named` or a unit has both.
    """
    source, number, parent = "", 0, None
    with text.unpacked(user_files.opened(path), path) as stream:
        try:
            for event, node in ElementTree.iterparse(stream, ("start", "end")):
                node.tag = node.tag.rpartition("}")[2]
                if node.tag == "xliff":
                    raise InputError(f"{path} is XLIFF, which is not read. Export it as TMX.")
                if event == "start":
                    source = node.get("srclang", "").lower() if node.tag == "header" else source
                    parent = node if node.tag == "body" else parent
                elif node.tag == "tu" and parent is not None:
                    yield (number := number + 1), _unit(node, source, named)
                    parent.clear()
        except InputError:
            raise
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
            raise InputError(f"Cannot read {path} as TMX: {error}.") from None
    if parent is None:
        raise InputError(f"{path} is XML, but not TMX: it has no <body> of translation units.")


def _unit(node: ElementTree.Element, source: str, named: Collection[str]) -> dict[str, str]:
    found = [
        ((one.get(_XML_LANG) or one.get("lang", "")).lower(), _content(segment))
        for one in node.iter("tuv")
        for segment in one.iter("seg")
    ]
    found.sort(key=lambda one: (one[0] != source, _language(one[0]) != _language(source)))
    languages = list(map(_language, dict(found)))
    unit: dict[str, str] = collections.defaultdict(str)  # It may lack a language.
    for code, segment in found:
        language = _language(code)
        is_apart = code in named or (languages.count(language) > 1 and language not in named)
        unit.setdefault(code if is_apart else language, re.sub(r"\s*\n\s*", " ", segment))
    return unit


@functools.lru_cache(maxsize=256)
def _language(code: str) -> str:
    """The `en` of `en-us`. A code that implies another script, as `zh-tw` does, stays whole."""
    import langcodes

    base = re.split("[-_]", code)[0]
    if base == code or not langcodes.tag_is_valid(code):
        return base
    scripts = {langcodes.get(one).maximize().script for one in (base, code)}
    return base if len(scripts) == 1 else code


def _content(node: ElementTree.Element) -> str:
    """Its text, with breaks and placeholders, and without formatting."""
    own = (node.text or "") + "".join(_content(inner) + (inner.tail or "") for inner in node)
    if node.tag not in _CODES:
        return own
    if node.get("type") in ("lb", "pb", "cb") or _BREAK.match(own):
        return "\n"
    if node.tag != "ph":
        return ""
    return own or (f"{{{node.get('x')}}}" if node.get("x") else "\n")
