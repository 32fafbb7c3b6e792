"""Rewrites a start tag for the translated page: its translatable attributes, `lang` and `dir`."""

import functools
import html
import re
from collections.abc import Mapping

from transformer.data.reading import headings
from transformer.documents import html_elements, html_text, html_tokens, inline
from transformer.documents.html_tokens import Attribute, Token
from transformer.documents.transcript import ParagraphLog

# The translatable attributes of the HTML standard and of ARIA: those of any element, and the rest.
_GLOBAL = re.compile(r"title|aria-(?:label|(?:role)?description|placeholder|valuetext)")
_ELEMENTS_OF = {
    "abbr": ("th",),
    "alt": ("area", "img", "input"),
    "download": ("a", "area"),
    "label": ("optgroup", "option", "track"),
    "placeholder": ("input", "textarea"),
}
_PROSE_METADATA = re.compile(r"(?:og:|twitter:)?(?:description|title|keywords|image:alt)")
_RIGHT_TO_LEFT = {"Adlm", "Arab", "Aran", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}


def translated(tag: Token, paragraph_log: ParagraphLog) -> Token:
    """Returns a start tag with the prose of its attributes translated, or logged as left."""
    attributes, values = html_tokens.attributes(tag), {}
    for key, attribute in attributes.items():
        is_expression = not attribute.quote and "{" in attribute.source  # As in JSX.
        if not (attribute.source and _holds_prose(tag.name, key, attributes)) or is_expression:
            continue
        prose, extension = attribute.source, ""
        if key == "download":  # The model must not choose the type of a file.
            stem, dot, suffix = prose.rpartition(".")
            prose, extension = stem, dot + suffix
        if not (prose and _may_change(tag.name, key, attributes)):
            paragraph_log.leave(_prose_of(attribute.source))
            continue
        pieces = inline.translated(html_text.pieces(prose), paragraph_log)
        if any(piece.role == "translated" for piece in pieces):
            values[key] = html_text.written(pieces, attribute.quote or '"') + extension
    return _with_values(tag, values)


def _holds_prose(name: str, key: str, attributes: Mapping[str, Attribute]) -> bool:
    """Returns whether a reader sees the attribute `key` of the element `name`."""

    def value_of(key: str) -> str:
        return attributes[key].source.lower() if key in attributes else ""

    if key == "value":
        return name == "input" and value_of("type") in ("button", "reset", "submit")
    if key == "content":
        about = value_of("name") or value_of("property")
        return name == "meta" and bool(_PROSE_METADATA.fullmatch(about))
    return key in _ELEMENTS_OF or key == "srcdoc" or bool(_GLOBAL.fullmatch(key))


def _may_change(name: str, key: str, attributes: Mapping[str, Attribute]) -> bool:
    """Returns whether an attribute that holds prose is surely read by no program."""
    if key == "value":  # A submit button with a name sends its value to the server.
        return attributes["type"].source.lower() != "submit" or not sets(attributes, "name")
    return key != "srcdoc" and name in _ELEMENTS_OF.get(key, (name,))


def _prose_of(value: str) -> str:
    """Returns the value of an attribute without the template syntax that shows no prose."""
    pieces = html_text.pieces(value)
    return "".join(piece.source if piece.has_prose else piece.text for piece in pieces)


def sets(attributes: Mapping[str, Attribute], key: str) -> bool:
    """Returns whether a tag has an attribute, or a template binds it, as in `:value`."""
    return any(re.fullmatch(rf"(?:.*[:_]|\[(?:ng|attr\.)?)?{key}\]?", name) for name in attributes)


def with_value(option: Token, text: str) -> Token:
    """Returns the tag of an <option> with the `value` that its text has stood for so far."""
    value = html.escape(" ".join(re.findall(r"[^ \t\n\f]+", text)))
    return _with_values(option, {"value": value.replace("{", "&#123;").replace("}", "&#125;")})


def with_language(tag: Token, language: str | None) -> Token:
    """Returns a start tag whose `lang` and `dir` suit the target language, if that is known.

    Otherwise `lang` becomes empty, which is how HTML says that the language is unknown.
    """
    attributes = html_tokens.attributes(tag)
    keys = [key for key in ("lang", "xml:lang") if is_language_tag(attributes.get(key))]
    if not (keys or "dir" in attributes or tag.name == "html"):
        return tag
    code, direction = _code_and_direction(language) if language else ("", "")
    values = dict.fromkeys(keys, code)
    if "dir" not in attributes:
        is_needed = direction == "rtl" and bool(keys or tag.name == "html")
    else:  # An inline element's own direction is for something like a telephone number.
        is_of_prose = bool(keys) or not html_elements.is_inline(tag.name)
        is_needed = is_of_prose and attributes["dir"].source.lower() in ("ltr", "rtl")
    if direction and is_needed:
        values["dir"] = direction
    return _with_values(tag, values)


def base_language(name: str) -> str:
    """Returns `pt` for `pt-BR` or `Portuguese`. An unknown name is returned as it is."""
    return re.split("[-_]", _code_and_direction(name)[0] or name)[0]


def is_language_tag(attribute: Attribute | None) -> bool:
    """Returns whether an attribute names a language, and is neither empty nor a template's code."""
    return attribute is not None and bool(re.fullmatch(r"[\w-]+", attribute.source))


@functools.lru_cache(maxsize=16)
def _code_and_direction(language: str) -> tuple[str, str]:
    """Returns `("ar", "rtl")` for `Arabic` or NLLB's `arb_Arab`, and empty strings if unknown."""
    import langcodes

    code = headings.language(language.removesuffix("_XX"))  # mBART has `fr_XX`.
    if not code:
        return "", ""
    script = langcodes.Language.get(code).maximize().script
    direction = "rtl" if script in _RIGHT_TO_LEFT else "ltr"
    return langcodes.standardize_tag(code, macro=True), direction


def _with_values(tag: Token, values: Mapping[str, str]) -> Token:
    """Returns a start tag with these values, which are already escaped. New attributes go last."""
    if not values:
        return tag
    attributes = html_tokens.attributes(tag)
    end = max((attribute.stop for attribute in attributes.values()), default=len(tag.name) + 1)
    added = "".join(f' {key}="{value}"' for key, value in values.items() if key not in attributes)
    source = tag.source[:end] + added + tag.source[end:]
    for key, old in reversed(attributes.items()):
        if values.get(key, old.source) != old.source:
            quote = old.quote or '"'
            source = source[: old.start] + quote + values[key] + quote + source[old.stop :]
    return tag._replace(source=source)
