"""Reads the approved translations in a PO or XLIFF file, with the languages that it names."""

import contextlib
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from transformer.data import protected_items
from transformer.data.reading import po, text, xliff, xliff_codes

SUFFIXES = ("po", "xlf", "xliff")
MAX_CHARACTERS = 100_000_000
_MAX_COPIED_WORDS = 3  # "OK" may be its own translation, but a sentence is not.
_LOCALE = r"([a-z]{2,3})(?:[-_][A-Z][a-z]{3})?(?:[-_](?:[A-Z]{2}|\d{3}))?(?:@\w+)?"


class Pair(NamedTuple):
    """A message and its translation, with their line breaks."""

    source: str
    target: str
    context: str = ""  # A PO entry's msgctxt, or an XLIFF unit's name.
    form: int | None = None  # The number of the plural form that the target is.
    marked: tuple[str, str] | None = None  # Both texts with marks, if they have inline codes.


class Catalogue(NamedTuple):
    """A PO file, or a <file> of XLIFF. A language that it does not name is empty."""

    path: str
    source_language: str
    target_language: str
    pairs: Callable[[], list[Pair]]  # A PO file is parsed only when its language is wanted.


def read(path: str, encoding: str | None, *, is_po: bool) -> list[Catalogue]:
    """Returns the catalogues in a file."""
    content = text.whole(path, encoding or text.declared_encoding(path), MAX_CHARACTERS)
    content = re.sub(r"\r\n?", "\n", content.removeprefix("\ufeff"))

    def catalogue(source: str, target: str, pairs: Callable[[str], Iterator[Pair]]) -> Catalogue:
        language = _target_language(path, target)

        def translated_pairs() -> list[Pair]:
            with text.naming_faults(path):
                return _without_untranslated(list(pairs(language)))

        return Catalogue(path, source, language, functools.cache(translated_pairs))

    if is_po:
        header = po.header(content)
        source, target = po.field(header, "X-Source-Language"), po.field(header, "Language")
        return [catalogue(source, target, functools.partial(_po_pairs, content))]
    with text.naming_faults(path):
        files = xliff.files(content)
    return [catalogue(*file.languages, functools.partial(_xliff_pairs, file)) for file in files]


def _target_language(path: str, declared: str) -> str:
    """Returns a file's language. gettext goes by the folder above LC_MESSAGES, if there is one.

    If a file declares none, it may be in its name, as in messages.de.xlf, or in its folder's.
    """
    *folders, name = ["", "", *path.removesuffix(".gz").split("/")]
    if folders[-1] == "LC_MESSAGES" and re.fullmatch(_LOCALE, folders[-2]):
        return folders[-2]
    if declared and declared not in ("LANGUAGE", "und"):
        return declared
    stem = name.rpartition(".")[0]
    endings = [stem[separator.end() :] for separator in re.finditer(r"^|[._-]", stem)]
    for candidate in (*endings, folders[-1]):
        match = re.fullmatch(_LOCALE, candidate)
        if match and len(match[1]) == 2 and po.locale(match[1]):  # Too many words have 3 letters.
            return candidate
    return ""


def _po_pairs(content: str, language: str) -> Iterator[Pair]:
    plurals = po.PluralForms.parse(po.header(content))
    for entry in po.entries(content):
        # Weblate exports the translations that a glossary forbids with such a flag.
        if (
            entry.is_header
            or entry.fields.obsolete
            or {"fuzzy", "forbidden"} & {*entry.fields.flags}
        ):
            continue
        sources, targets = (list(map(_unescaped, side)) for side in (entry.sources, entry.targets))
        context = entry.fields.msgctxt or ""
        if len(sources) == 1:
            yield Pair(sources[0], targets[0], context)
        else:
            plurals = plurals or _plurals_of(language)
            for source, form in _plural_pairs(sources, targets, plurals):
                yield Pair(sources[source], targets[form], context, form)


def _unescaped(message: str) -> str:
    """Resolves the escapes for whose backslash `po.entries` has put a NUL."""
    if "\0" not in message:
        return message
    with contextlib.suppress(UnicodeError):
        escaped = message.replace("\\", "\\\\").replace("\0", "\\").encode()
        return escaped.decode("unicode_escape").encode("latin-1").decode().replace("\0", "")
    return ""


def _xliff_pairs(file: xliff.File, language: str) -> Iterator[Pair]:
    def plural_group(segment: xliff.Segment) -> object:
        return segment.is_plural_form and segment.parent

    for group, grouped in itertools.groupby(file.segments, plural_group):
        segments = list(grouped)
        if not group:
            for segment in segments:
                yield from _segment_pairs(segment)
            continue
        forms = [next(_segment_pairs(segment), Pair("", "")) for segment in segments]
        sources = [xliff_codes.message(segments[index].source).plain for index in (0, -1)]
        targets = [form.target for form in forms]
        for source, form in _plural_pairs(sources, targets, _plurals_of(language)):
            yield Pair(sources[source], targets[form], form=form)


def _segment_pairs(segment: xliff.Segment) -> Iterator[Pair]:
    for source_element, target_element in segment.sentences() if segment.is_approved else ():
        if target_element is None:
            continue
        source = xliff_codes.message(source_element)
        target = xliff_codes.message(target_element, source)
        if target.text != f"__{source.text}":  # Symfony writes this for a new message.
            marked = (source.text, target.text) if source.codes or target.codes else None
            yield Pair(source.plain, target.plain, segment.context, marked=marked)


@functools.cache
def _plurals_of(language: str) -> po.PluralForms | None:
    return po.PluralForms.parse(po.plural_rule(language))


def _plural_pairs(
    sources: Sequence[str], targets: Sequence[str], plurals: po.PluralForms | None
) -> Iterator[tuple[int, int]]:
    """Yields the indices of each source, singular or plural, and of a form that translates it.

    The form for 1 translates the singular, and the others the plural. The form that most numbers
    take comes last. A rarer one must have the source's placeholders, unlike Arabic's "two files".
    """
    if plurals is None or plurals.total != len(targets):
        if len(targets) == 2:
            yield from ((0, 0), (1, 1))
        if plurals is None or len(targets) <= 2:
            return
    general = statistics.mode(plurals.of_number)
    for form, target in enumerate(targets):
        source = 0 if form == plurals.singular else 1
        is_exact = source == 0 and plurals.is_singular_only_for_one
        if (source, form) != (1, general) and (
            is_exact or _items(sources[source]) == _items(target)
        ):
            yield source, form
    if general < len(targets):
        yield 1, general


def _items(message: str) -> set[str]:
    return {item[0] for item in protected_items.find(message)}


def _without_untranslated(pairs: list[Pair]) -> list[Pair]:
    """Drops empty targets, and copies of the source unless they are short and a minority."""
    pairs = [pair for pair in pairs if pair.source.strip() and pair.target.strip()]
    are_copies = [pair.source.split() == pair.target.split() for pair in pairs]
    keeps_short_copies = 2 * sum(are_copies) <= len(pairs)
    return [
        pair
        for pair, is_copy in zip(pairs, are_copies, strict=True)
        if not is_copy or (keeps_short_copies and len(pair.source.split()) <= _MAX_COPIED_WORDS)
    ]
