"""Translates gettext's PO files and templates.

polib writes the entries that change. The other entries and the comments are copied, since polib
drops some comments, such as those of an obsolete entry.
"""

import re

from transformer.data import language_codes
from transformer.data.reading import catalogues, po
from transformer.data.reading.text import MalformedError
from transformer.documents import filling, review
from transformer.documents.transcript import ParagraphLog

# Our note is a translator's comment, since msgmerge replaces all other comments and unknown flags.
_NOTE_PREFIX = f"# {review.AUTHOR}: "
_NOTE = re.compile(rf"\s*{_NOTE_PREFIX}(confidence \d|doubts: )")


def rewrite(text: str, paragraph_log: ParagraphLog, language: str | None, path: str) -> str:
    """Returns the file with its empty entries filled, our own ones redone, and its header set."""
    entries = po.entries(text)
    active = [entry for entry in entries if not entry.fields.obsolete]
    header = next((entry for entry in active if entry.is_header), None)
    if not active:
        return text
    if header is None:
        return rewrite('msgid ""\nmsgstr ""\n\n' + text, paragraph_log, language, path)
    messages = [entry for entry in active if entry is not header]
    has_translations = any(any(entry.targets) for entry in messages)
    new_header = _completed_header(header.fields.msgstr, language, has_translations, path)
    has_plurals = any(entry.fields.msgid_plural for entry in messages)
    plurals = _plural_forms(new_header) if has_plurals else None
    sources = [entry.sources[0] for entry in messages]
    filler = filling.Filler(paragraph_log, po.field(new_header, "Language") or None, sources)
    result = []
    for entry in entries:
        if entry is header and entry.fields.msgstr != new_header:
            entry.fields.msgstr = new_header
            result += _written(entry, [])
        elif entry is header or entry.fields.obsolete:
            result += entry.lines
        else:
            result += _filled(entry, plurals if entry.fields.msgid_plural else None, filler)
    return "\n".join(result)


def target_languages(text: str) -> list[str]:
    """Returns the language that the header declares, or "" in its place."""
    return [po.field(po.header(text), "Language")]


def _filled(entry: po.Entry, plurals: po.PluralForms | None, filler: filling.Filler) -> list[str]:
    """Returns the lines of an entry, with translations in the forms that are open to us."""
    fields, form_count = entry.fields, plurals.total if plurals else 1
    forms = _open_forms(entry, form_count)
    if not forms:
        return entry.lines
    flags, context = " ".join(fields.flags), catalogues.MessageContext(fields.msgctxt or "")
    formats = set(re.findall(r"(?<![\w-])(?!no-)(?:possible-)?([\w-]+)-format", flags))
    if plurals:
        in_form = filler.plural(fields.msgid, fields.msgid_plural, context, formats, plurals)
        suggestions = list(map(in_form, forms))
    else:
        suggestions = [filler.message(entry.sources[0], context, formats)]

    if not all(suggestion.text for suggestion in suggestions):
        if any(entry.targets) or len(entry.targets) == form_count:
            return entry.lines
        fields.msgstr_plural = dict.fromkeys(range(form_count), "")
        return _written(entry, [])
    has_others = len(forms) < form_count
    targets = dict(enumerate(entry.targets)) if has_others else {}
    for form, suggestion in zip(forms, suggestions, strict=True):
        targets[form] = _with_newlines_of(fields.msgid, suggestion.text)
    if plurals:
        fields.msgstr_plural = targets
    else:
        fields.msgstr = targets[0]
    if all(suggestion.is_approved for suggestion in suggestions):
        fields.flags = [flag for flag in fields.flags if flag != "fuzzy"]
    elif not fields.fuzzy:
        fields.flags.insert(0, "fuzzy")
    fields.previous_msgctxt = fields.previous_msgid = fields.previous_msgid_plural = None
    own_forms = " ".join(map(str, forms)) if has_others else ""
    return _written(entry, filler.note(suggestions, _texts(entry), own_forms))


def _open_forms(entry: po.Entry, form_count: int) -> list[int]:
    """Returns the forms that are empty, or that we have filled and nobody has touched since."""
    targets = entry.targets
    if not any(targets):
        return list(range(form_count))
    if not entry.fields.fuzzy:
        has_gap = not all(targets)
        return [form for form in range(form_count) if has_gap and not any(targets[form : form + 1])]
    note = review.find(filter(_NOTE.match, entry.lines), _texts(entry))
    if not note:
        return []
    return [form for form in range(form_count) if not note["forms"] or str(form) in note["forms"]]


def _texts(entry: po.Entry) -> list[str]:
    fields = entry.fields
    return [fields.msgctxt or "", fields.msgid, fields.msgid_plural, *entry.targets]


def _with_newlines_of(msgid: str, translation: str) -> str:
    """Returns a translation with a newline at either end just where msgfmt wants one."""
    if msgid.startswith("\n") != translation.startswith("\n"):
        translation = "\n" + translation if msgid.startswith("\n") else translation.lstrip("\n")
    if msgid.endswith("\n") != translation.endswith("\n"):
        translation = translation + "\n" if msgid.endswith("\n") else translation.rstrip("\n")
    return translation


def _written(entry: po.Entry, note: list[str]) -> list[str]:
    """Returns the entry's lines as polib writes them, with its comments and with a new note."""
    old = entry.lines
    stop = max(row for row, line in enumerate(old, 1) if re.match(r"\s*[^#\s]", line))
    comments = [line for line in old[:stop] if re.match(r"\s*#(?![,|])", line)]
    comments = [line for line in comments if not _NOTE.match(line)]
    # gettext's tools put the translators' comments first.
    place = sum(bool(re.match(r"\s*#(\s|$)", line)) for line in comments)
    comments[place:place] = [_NOTE_PREFIX + line for line in note]
    entry.fields.tcomment = ""
    return [*comments, str(entry.fields).rstrip("\n").replace("\0", "\\"), *old[stop:]]


def _completed_header(header: str, language: str | None, has_translations: bool, path: str) -> str:
    """Returns the header with UTF-8 as its charset, and the target's language and plural forms.

    A template's header may be that of the source language, as Django's are. The header of a file
    that `has_translations` describes those, so only its blanks are filled.
    """
    changes = {}
    if not re.search(r"(?i)charset=utf-8\b", header):
        changes["Content-Type"] = "text/plain; charset=UTF-8"
    declared = po.field(header, "Language")
    wanted = language and re.sub(r"[^\w@]", "_", language)
    if wanted and not declared:  # Then only its folder tells which language it is in.
        folder = catalogues.folder_language(path)
        wanted = filling.target_language(folder, wanted, has_translations, "folder")
    language = filling.target_language(declared, wanted, has_translations, "Language")
    if language:
        changes["Language"] = language
    rule = po.plural_rule(language)
    is_other_language = declared and not language_codes.matches(language, declared)
    is_blank_template = rule and not (declared or has_translations)
    if is_other_language or is_blank_template or not re.search(r"nplurals\s*=\s*\d", header):
        changes["Plural-Forms"] = rule
    changes = {
        key: value for key, value in changes.items() if f"{key}: {value}" not in header.splitlines()
    }
    lines = [line for line in header.splitlines() if line.split(":")[0].title() not in changes]
    lines += [f"{key}: {value}" for key, value in changes.items() if value]
    return header if lines == header.splitlines() else "".join(line + "\n" for line in lines)


def _plural_forms(header: str) -> po.PluralForms:
    if "nplurals" not in header:
        raise filling.NoLanguageError(
            "it has plurals, but no Plural-Forms and no language that tells them. Name the "
            "language with --target_language, such as de or pt_BR, or give the header that "
            "Language and its Plural-Forms."
        )
    if forms := po.PluralForms.parse(header):
        return forms
    raise MalformedError("its Plural-Forms is not valid. Remove it, and give --target_language.")
