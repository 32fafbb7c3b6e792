"""Parses gettext's PO files and templates, for tables and for documents."""

import gettext
import html
import re
from typing import Any, NamedTuple

from transformer.data.reading.text import MalformedError

_INVALID = "this is no valid entry, which is a msgid and a msgstr with quoted texts."
_LINE = re.compile(r'#.*|(msg\S+\s+)?"([^"\\]|\\.)*+"|')  # polib overlooks a missing quote.
# The text of a msgid that is only a key, as the tools of Zope, Plone and Lingui write it.
_DEFAULT = re.compile(r'#\.\s*(?:Default: "(.+)"|defaultMessage is: *(.+?))\s*')
_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # polib would end a line at these.
_IN_OCTAL = {ord(end): "".join(f"\\{byte:03o}" for byte in end.encode()) for end in _BREAKS}
# polib takes this for the header, so the real header stays an entry and knows its line.
_LAST_ENTRY = 'msgctxt ""\nmsgid ""\nmsgstr "End"'


class Entry(NamedTuple):
    """An entry of a PO file."""

    # polib's entry, without its comments. polib spoils escapes such as \033, so in its texts a
    # NUL stands for the backslash of each but \n, \r, \t, \" and \\.
    fields: Any
    lines: list[str]  # Its lines in the file, with its comments and the blank lines below it.

    @property
    def is_header(self) -> bool:
        return not (self.fields.obsolete or self.fields.msgid) and self.fields.msgctxt is None

    @property
    def sources(self) -> list[str]:
        """The message, followed by its plural if it has one."""
        message, plural = self.fields.msgid, self.fields.msgid_plural
        default = next(filter(None, map(_DEFAULT.fullmatch, self.lines)), None)
        if default and not plural:
            import polib

            text = re.sub(
                r"&#\d{2,6};", lambda match: html.unescape(match[0]), default[1] or default[2]
            )
            return [polib.unescape(text)]
        return [message, plural] if plural else [message]

    @property
    def targets(self) -> list[str]:
        """The translation, or that of each plural form."""
        forms = self.fields.msgstr_plural
        return [forms[index] for index in sorted(forms)] or [self.fields.msgstr]


class PluralForms(NamedTuple):
    """A language's plural forms, which gettext numbers from 0."""

    total: int
    of_number: list[int]  # The form of each number below 200.

    @classmethod
    def parse(cls, header: str) -> "PluralForms | None":
        """Returns the forms that Plural-Forms describes, or None if it is missing or invalid."""
        try:
            total, rule = re.findall(r"nplurals\s*=\s*(\d+)\s*;\s*plural\s*=([^;\n]*)", header)[0]
            of_number = list(map(gettext.c2py(rule.strip()), range(200)))
            is_valid = 0 <= min(of_number) <= max(of_number) < int(total) <= 10
        except (IndexError, ValueError, ZeroDivisionError, SyntaxError):
            return None
        return cls(int(total), of_number) if is_valid else None

    @property
    def singular(self) -> int:
        """The form for 1."""
        return self.of_number[1]

    @property
    def is_singular_only_for_one(self) -> bool:
        """Whether no other number takes the form for 1, as 21 does in Russian."""
        return self.of_number.count(self.singular) == 1


def entries(text: str) -> list[Entry]:
    """Returns all entries of a file, including its header and those that are obsolete."""
    import polib

    lines, masked_lines = text.split("\n"), []
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if not _LINE.fullmatch(line):
            raise MalformedError(_INVALID, number)
        line = re.sub(r"^#(?![,|~]).*", "#", line).translate(_IN_OCTAL)
        masked_lines.append(re.sub(r'(\\[\\"nrt])|\\', lambda match: match[1] or "\0", line))
    try:
        parsed = polib.pofile("\n".join([*masked_lines, _LAST_ENTRY]), encoding="utf-8")
    except OSError as error:
        number = int(re.findall(r"line (\d+)", str(error))[0])
        raise MalformedError(_INVALID, min(number, len(lines))) from None
    seen = set()
    for fields in parsed:
        if fields.obsolete:
            continue
        if bool(fields.msgid_plural) != bool(fields.msgstr_plural):
            raise MalformedError("msgid_plural and msgstr[0] go together.", fields.linenum or 1)
        if (fields.msgctxt, fields.msgid) in seen:
            raise MalformedError("an earlier entry has the same msgid.", fields.linenum)
        seen.add((fields.msgctxt, fields.msgid))
    starts = [0, *(fields.linenum - 1 for fields in parsed[1:]), len(lines)]
    return [Entry(fields, lines[starts[i] : starts[i + 1]]) for i, fields in enumerate(parsed)]


def header(text: str) -> str:
    """Returns the fields of a file's header, and parses no more of the file than that."""
    match = re.search(r'(?m)^msgid\s+""\s*msgstr(?:\s*".*")+', text)
    try:
        return entries(match[0])[0].fields.msgstr if match else ""
    except MalformedError:  # Parsing the whole file will tell the line.
        return ""


def field(header: str, name: str) -> str:
    """Returns the value of a header's field, or "" if it has none."""
    match = re.search(rf"(?im)^{name}:(.*)", header)
    return match[1].strip() if match else ""


def locale(language: str) -> Any:
    """Returns Babel's locale for a code such as pt-BR, sr@latin or deu_Latn, if it has one."""
    import babel

    try:
        return babel.Locale.parse(language.replace("-", "_"))
    except (ValueError, babel.UnknownLocaleError):
        return None


def plural_rule(language: str) -> str:
    """Returns the Plural-Forms of a language, or "" if Babel does not know the language."""
    import babel.messages.plurals
    import babel.plural

    known = locale(language)
    if not known:
        return ""
    if known.language in babel.messages.plurals.PLURALS:
        return babel.messages.plurals.get_plural(known).plural_forms
    return babel.plural.to_gettext(known.plural_form)
