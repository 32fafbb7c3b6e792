"""The kinds of HTML elements, as far as they matter to a translation."""

from transformer.documents.html_tokens import RAW

VOID = {
    *("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param"),
    *("source", "track", "wbr"),
}
# The text of these is no prose, unless the page says translate="yes".
CODE = {"code", "pre", "listing", "kbd", "samp", "var", "tt", "svg", "math"}
# The text of these could not be escaped, or is what a form submits.
NEVER_TRANSLATED = {*RAW, "plaintext"} - {"title"}
SHOWN_UNTRANSLATED = {"textarea", "text", "tspan", "textpath", "title", "desc"}  # Most are SVG's.
RUBY_ANNOTATIONS = {"rt", "rp", "rtc"}
# Each of these is one word of the sentence around it, and any text inside it stands by itself.
EMBEDDED = {"select", "textarea", "meter", "progress", "picture", "audio", "video", "canvas"}

_INLINE = {
    *("a", "abbr", "acronym", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn"),
    *("em", "font", "i", "img", "input", "ins", "kbd", "mark", "math", "nobr", "output", "q", "rb"),
    *("ruby", "s", "samp", "slot", "small", "span", "strike", "strong", "sub", "sup", "svg"),
    *("time", "tt", "u", "var", "wbr", *RUBY_ANNOTATIONS, *EMBEDDED),
}
_CLOSE_A_PARAGRAPH = (
    *("address", "article", "aside", "blockquote", "center", "details", "dialog", "dir", "div"),
    *("dl", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5"),
    *("h6", "header", "hgroup", "hr", "listing", "main", "menu", "nav", "ol", "p", "plaintext"),
    *("pre", "search", "section", "summary", "table", "ul", "xmp"),
)
_CELLS = {"td", "th", "caption", "colgroup"}
# The open elements that a start tag ends, because their end tags may be left out.
_IMPLIED_ENDS = {
    **dict.fromkeys(_CLOSE_A_PARAGRAPH, {"p"}),
    **dict.fromkeys(("dt", "dd"), {"p", "dt", "dd"}),
    **dict.fromkeys(("td", "th"), _CELLS),
    **dict.fromkeys(("thead", "tbody", "tfoot"), {*_CELLS, "tr", "thead", "tbody", "tfoot"}),
    **dict.fromkeys(("rt", "rp"), {"rb", "rt", "rp"}),
    **dict.fromkeys(("rb", "rtc"), {"rb", *RUBY_ANNOTATIONS}),
    "li": {"p", "li"},
    "tr": {*_CELLS, "tr"},
    "option": {"option"},
    "optgroup": {"option", "optgroup"},
    "body": {"head"},
}
# A start tag inside one of these ends nothing outside it.
_SCOPES = {"ul", "ol", "menu", "dl", "table", "select", "ruby", "button", "object", "template"}


def is_control(name: str) -> bool:
    """Returns whether an element is a button, a label or a custom element such as <my-chip>."""
    return name in ("button", "label") or "-" in name


def is_inline(name: str) -> bool:
    """Returns whether an element may stand inside a sentence."""
    return name in _INLINE or is_control(name)


def depth_after_implied_ends(opened: list[str], start_tag: str) -> int:
    """Returns how many of the `opened` elements stay open when this start tag comes."""
    remaining = len(opened)
    for depth in reversed(range(len(opened) if start_tag in _IMPLIED_ENDS else 0)):
        if opened[depth] in _IMPLIED_ENDS[start_tag]:
            remaining = depth
        elif opened[depth] in _SCOPES:
            break
    return remaining
