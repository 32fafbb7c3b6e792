"""The formats that gettext flags, such as c-format: their directives, escapes and numbering."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from transformer.data import protected_items

# With a flag, "% d" and the "%d" of "5%d" are directives, which a line would take for prose.
_PRINTF = protected_items.printf(flags="-+#0' I", conversion="[a-zA-Z@]")
_JAVA_PRINTF = protected_items.printf(flags="-+#0 ,(<", conversion="[tT]?[a-zA-Z]")
_PERCENT, _BRACES = {"%": "%%"}, {"{": "{{", "}": "}}"}


class Format(NamedTuple):
    """The syntax of one format."""

    directive: str
    spellings: Mapping[str, str]  # How it writes the characters that would begin a directive.
    # A pattern that divides a directive where its argument's number goes, and that number's form.
    numbering: tuple[str, str] | None = None
    first_number: int = 1
    allows_mixing: bool = False  # Whether named directives may stand beside those that we number.
    without_argument: str = ""  # A directive that takes no argument, and so gets no number.


_DOLLAR = (r"(%)([^$*<({]*[^}]|<PRI\w+>)", "{}$")  # It makes %2$s of %s.
_IN_BRACES = (r"(\{)((?::[^$*]*)?\})", "{}")  # It makes {1:?} of {:?}.
FORMATS = {
    **dict.fromkeys(("python", "javascript", "lua"), Format(_PRINTF, _PERCENT)),
    **dict.fromkeys(("php", "perl", "awk"), Format(_PRINTF, _PERCENT, _DOLLAR)),
    **dict.fromkeys(("c", "objc"), Format(_PRINTF, _PERCENT, _DOLLAR, without_argument="%m")),
    "ruby": Format(rf"%[-+#\d .]*+\{{\w+\}}|{_PRINTF}", _PERCENT, _DOLLAR),
    "java-printf": Format(_JAVA_PRINTF, _PERCENT, _DOLLAR, without_argument="%n"),
    "go": Format(_PRINTF, _PERCENT, (r"(%[^*\[]*)([a-zA-Z])", "[{}]")),
    **dict.fromkeys(("python-brace", "csharp"), Format(protected_items.BRACES, _BRACES)),
    "rust": Format(protected_items.BRACES, _BRACES, _IN_BRACES, first_number=0, allows_mixing=True),
    "java": Format(protected_items.BRACES, {"'": "''", "{": "'{'", "}": "'}'"}),
    # These have no escape, so they take a character's full-width form.
    **dict.fromkeys(("qt", "qt-plural", "kde", "kde-kuit"), Format(r"%L?(?:\d\d?|n)", {"%": "％"})),
    "sh": Format(r"\$(?:\w+|\{\w+\})", {"$": "＄"}),
    "perl-brace": Format(r"\{\w+\}", {"{": "｛"}),
}
_UNKNOWN = Format("(?!)", {"%": "％", "{": "｛", "}": "｝", "$": "＄", "~": "～"})
# Only its place tells the argument of such a directive. Java's %<s repeats the one before it.
_POSITIONAL = re.compile(r"%(?!\([^()]*\)|\d+\$|L?\d+$|(?!<PRI).*[\[{>])|\{(?:[:!].*)?\}")


class Syntax:
    """The syntax of a message with these gettext flags, such as "c" for c-format."""

    def __init__(self, names: Collection[str]) -> None:
        self._formats = [FORMATS.get(name, _UNKNOWN) for name in sorted(names)]
        self._spellings = {
            sign: spelling for each in self._formats for sign, spelling in each.spellings.items()
        }
        self.escapes = {
            spelling: sign for sign, spelling in self._spellings.items() if len(spelling) > 1
        }
        self.allows_mixing = all(each.allows_mixing for each in self._formats)
        escape = "|".join(map(re.escape, self.escapes)) or "(?!)"
        directives = [each.directive for each in self._formats]
        self._pattern = re.compile("|".join([f"(?P<escape>{escape})", *directives]))

    def can_read(self, message: str) -> bool:
        """Returns whether a message is free of anything that an unknown format might mean."""
        return _UNKNOWN not in self._formats or _UNKNOWN.spellings.keys().isdisjoint(message)

    def masked(self, message: str) -> str:
        """Returns a message of the same length, in which a line's rules find just its directives.

        Each directive becomes a field in braces, and each escape becomes a row of carets.
        """

        def mask(match: re.Match[str]) -> str:
            size = len(match[0])
            return "^" * size if match["escape"] else "{" + "0" * (size - 2) + "}"

        return self._pattern.sub(mask, message)

    def directives(self, text: str) -> Iterator[str]:
        """Yields the directives of a text that take an argument."""
        others = {*self.escapes, *(each.without_argument for each in self._formats)}
        return (match[0] for match in self._pattern.finditer(text) if match[0] not in others)

    def stray_signs(self, message: str) -> set[str]:
        """Returns the signs such as % that should have been escaped, and are not."""
        return set(self._pattern.sub("", message)) & set(self.escapes.values()) - {"'"}

    def escaped(self, text: str) -> str:
        """Returns prose in a spelling that has no directive."""
        if self._spellings.get("%") == "％" and _UNKNOWN not in self._formats:
            # Qt reads "50%" and "% of" as prose.
            others = str.maketrans({**self._spellings, "%": "%"})
            return re.sub(r"%(?=L?[\dn])", "％", text).translate(others)
        return text.translate(str.maketrans(self._spellings))

    def numbered(self, directive: str, index: int) -> str | None:
        """Returns a positional directive as it takes the argument `index`, if the format can."""
        if len(self._formats) != 1 or not (numbering := self._formats[0].numbering):
            return None
        parts = re.fullmatch(numbering[0], directive)
        number = numbering[1].format(index + self._formats[0].first_number)
        return parts[1] + number + parts[2] if parts else None


def is_positional(directive: str) -> bool:
    """Returns whether a directive has neither a name nor a number, as %s and {} have not."""
    return bool(_POSITIONAL.match(directive))
