"""Compares language codes, as BCP 47, gettext, NLLB and the clients of a server spell them.

Two codes match if they name one language in one script, whatever their regions. So `pt_BR` matches
`pt` and `por_Latn`, and `zh-CN` matches `zh-Hans`, but `zh-TW` matches neither of those two.
`reading.headings.language` finds the code for a name such as "German".
"""

import functools
import re
from collections.abc import Iterable

# A POSIX locale is language[_REGION][.encoding][@modifier]. These modifiers name a script.
_LOCALE = re.compile(r"(?P<tag>[A-Za-z0-9_-]{2,40})(\.[\w-]+)?(@(?P<modifier>\w+))?")
_MODIFIER_SCRIPTS = {
    "latin": "Latn",
    "latn": "Latn",
    "ijekavianlatin": "Latn",
    "iqtelif": "Latn",
    "cyrillic": "Cyrl",
    "cyrl": "Cyrl",
    "devanagari": "Deva",
    "arabic": "Arab",
    "shaw": "Shaw",
}
_ARGOS_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's clients send them too.


@functools.lru_cache(maxsize=1024)
def standard(code: str) -> str | None:
    """Returns a code's shortest BCP 47 form, or None if it is not the code of a language.

    It gives `pt-BR` for `pt_BR.UTF-8`, `sr-Latn` for `sr@latin`, and `sw` for `swh_Latn`.
    """
    import langcodes

    locale = _LOCALE.fullmatch(_ARGOS_CODES.get(code.lower(), code))
    if not locale or not langcodes.tag_is_valid(locale["tag"]):
        return None
    language = langcodes.Language.get(locale["tag"]).prefer_macrolanguage()
    if not language.language or "-" in language.language:  # Such as und, or x-private.
        return None
    if script := _MODIFIER_SCRIPTS.get((locale["modifier"] or "").lower()):
        language = language.update_dict({"script": script})
    if (language.language, language.script) == ("ko", "Hang"):  # NLLB's name for usual Korean.
        language = language.update_dict({"script": None})
    return str(language.simplify_script())


@functools.lru_cache(maxsize=1024)
def language_and_script(code: str) -> tuple[str, str] | None:
    """Returns ("de", "Latn") for each of `de`, `deu` and `de_AT`, or None for an unknown code."""
    import langcodes

    if not (tag := standard(code)):
        return None
    language = langcodes.Language.get(tag).maximize()
    # Software that says "Norwegian" means Bokmål.
    return "nb" if language.language == "no" else str(language.language), str(language.script)


def matches(first: str, second: str) -> bool:
    """Returns whether two codes name one language in one script. Any name matches itself."""
    if _plain(first) == _plain(second):
        return True
    parsed = language_and_script(first)
    return parsed is not None and parsed == language_and_script(second)


def distance(wanted: str, code: str) -> int | None:
    """Returns how far a code is from the wanted one, or None if they do not match.

    The nearest is the same code, then another spelling of it, then a code without a region, and
    then one of another region.
    """
    if not matches(wanted, code):
        return None
    if _plain(code) == _plain(wanted):
        return 0
    if _region(code) == _region(wanted):
        return 1 if standard(code) == standard(wanted) and "@" not in code else 2
    if _region(code) is None:
        return 4 if "@" in code else 3
    return 6 if "@" in code else 5


def closest(wanted: str, available: Iterable[str]) -> list[str]:
    """Returns the available codes that match `wanted` best. There are several if they tie.

    So `pt` gets both of `pt_BR` and `pt_PT`, and the caller chooses or asks.
    """
    distances = {code: far for code in available if (far := distance(wanted, code)) is not None}
    return [code for code, far in distances.items() if far == min(distances.values())]


def _region(code: str) -> str | None:
    import langcodes

    tag = standard(code)
    return tag and langcodes.Language.get(tag).territory


def _plain(code: str) -> str:
    return code.lower().replace("_", "-")
