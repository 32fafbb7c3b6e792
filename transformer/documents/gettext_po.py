"""Translates gettext's PO files and templates.

polib reads them, and writes the entries that change. The other entries and the comments are copied,
since polib drops some comments, such as those of an obsolete entry.
"""

import re
from typing import Any

from transformer.data.reading import po
from transformer.data.reading.text import MalformedError
from transformer.documents import directives
from transformer.documents.transcript import ParagraphLog

_DEFAULT = re.compile(r'#\.\s*Default: "([^"]+)')  # As Zope's and Plone's tools write it.


def rewrite(text: str, paragraph_log: ParagraphLog, language: str | None) -> str:
    """Returns the file with its empty entries translated, and with its header completed."""
    entries = po.entries(text)
    active = [entry for entry, _ in entries if not entry.obsolete]
    header = next((entry for entry in active if not entry.msgid and entry.msgctxt is None), None)
    if not active:
        return text
    if header is None:
        return rewrite('msgid ""\nmsgstr ""\n\n' + text, paragraph_log, language)
    messages = (entry for entry in active if entry is not header)
    has_translations = any(entry.msgstr or any(entry.msgstr_plural.values()) for entry in messages)
    new_header = _completed_header(header.msgstr, language, has_translations)
    plurals = _plural_forms(new_header) if any(entry.msgid_plural for entry in active) else (1, [])
    result = []
    for entry, entry_lines in entries:
        if entry is header:
            is_changed = entry.msgstr != new_header
            entry.msgstr = new_header
        else:
            is_changed = not entry.obsolete and _fill(entry, entry_lines, *plurals, paragraph_log)
        result += _written(entry, entry_lines) if is_changed else entry_lines
    return "\n".join(result)


def _written(entry: Any, old: list[str]) -> list[str]:
    """Returns the entry's lines as polib writes them, between the comments of its `old` lines."""
    stop = max(row for row, line in enumerate(old, 1) if re.match(r"\s*[^#\s]", line))
    comments = [line for line in old[:stop] if re.match(r"\s*#(?![,|])", line)]
    entry.tcomment = ""
    return [*comments, str(entry).rstrip("\n").replace("\0", "\\"), *old[stop:]]


def _fill(
    entry: Any,
    lines: list[str],
    form_count: int,
    form_of_number: list[int],
    paragraph_log: ParagraphLog,
) -> bool:
    """Translates the entry's empty forms, and returns whether the entry has changed."""
    if entry.msgstr or (entry.msgid_plural and all(entry.msgstr_plural.values())):
        return False
    default = next(filter(None, map(_DEFAULT.match, lines)), None)
    if default and default[1] != entry.msgid and " " not in entry.msgid:  # The msgid is a key.
        paragraph_log.leave(default[1])
        return False
    flags = " ".join(entry.flags)
    formats = set(re.findall(r"(?<![\w-])(?!no-)(?:possible-)?([\w-]+)-format", flags))
    sources = [entry.msgid_plural] * form_count if entry.msgid_plural else [entry.msgid]
    if entry.msgid_plural and form_count > 1:
        is_only_for_one = form_of_number.count(form_of_number[1]) == 1
        if directives.fits_singular(entry.msgid, entry.msgid_plural, formats, is_only_for_one):
            sources[form_of_number[1]] = entry.msgid
    translations = {
        source: directives.translated(source, formats, paragraph_log)
        for source in dict.fromkeys(sources)
    }
    forms = [translations[source] for source in sources]
    if not all(forms):
        if not entry.msgid_plural or len(entry.msgstr_plural) == form_count:
            return False
        entry.msgstr_plural = {
            index: entry.msgstr_plural.get(index, "") for index in range(form_count)
        }
        return True
    if entry.msgid_plural:
        entry.msgstr_plural = {
            index: entry.msgstr_plural.get(index) or forms[index] for index in range(form_count)
        }
    else:
        entry.msgstr = forms[0]
    if not entry.fuzzy:
        entry.flags.insert(0, "fuzzy")
    return True


def _completed_header(header: str, language: str | None, has_translations: bool) -> str:
    """Returns the header with UTF-8 as its charset, and the target's language and plural forms.

    A template's header may be that of the source language, as Django's are. The header of a file
    that `has_translations` describes those, so only its blanks are filled.
    """
    changes = {}
    if not re.search(r"(?i)charset=utf-8\b", header):
        changes["Content-Type"] = "text/plain; charset=UTF-8"
    language_field = re.search(r"(?im)^Language: *(\S+)", header)
    declared = language_field[1] if language_field else ""
    is_other_language = bool(
        language and declared and _without_region(language) != _without_region(declared)
    )
    if is_other_language and has_translations:
        raise MalformedError(
            f"it has translations, and its Language is {declared}, but --target_language is "
            f"{language}. Translate its template instead, or correct its Language."
        )
    if language and not (declared and has_translations):
        changes["Language"] = re.sub(r"[^\w@]", "_", language)
    rule = po.plural_rule(language or declared)
    is_blank_template = rule and not (declared or has_translations)
    if is_other_language or is_blank_template or not re.search(r"nplurals\s*=\s*\d", header):
        changes["Plural-Forms"] = rule
    changes = {
        key: value for key, value in changes.items() if f"{key}: {value}" not in header.splitlines()
    }
    lines = [line for line in header.splitlines() if line.split(":")[0].title() not in changes]
    lines += [f"{key}: {value}" for key, value in changes.items() if value]
    return header if lines == header.splitlines() else "".join(line + "\n" for line in lines)


def _without_region(language: str) -> str:
    code = re.split("[-_@.]", language)[0].lower()
    locale = po.locale(code)
    return locale.language if locale else code


def _plural_forms(header: str) -> tuple[int, list[int]]:
    """Returns how many plural forms there are, and which one each number below 200 takes."""
    if "nplurals" not in header:
        raise MalformedError(
            "it has plurals, but no Plural-Forms and no language that tells them. Name the "
            "language with --target_language, such as de or pt_BR, or give the header that "
            "Language and its Plural-Forms."
        )
    if forms := po.PluralForms.parse(header):
        return forms
    raise MalformedError("its Plural-Forms is not valid. Remove it, and give --target_language.")
