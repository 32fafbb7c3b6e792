"""Reads the approved translations in a PO or XLIFF file, with the languages that it names."""

import contextlib
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from transformer.data import protected_items
from transformer.data.reading import po, text, xliff, xliff_codes

SUFFIXES = ("po", "xlf", "xliff")
MAX_CHARACTERS = 100_000_000
_MAX_COPIED_WORDS = 3  # "OK" may be its own translation, but a sentence is not.
_LOCALE = r"([a-z]{2,3})(?:[-_][A-Z][a-z]{3})?(?:[-_](?:[A-Z]{2}|\d{3}))?(?:@\w+)?"


class MessageContext(NamedTuple):
    """What tells an entry from others with the same source."""

    meaning: str = ""  # A PO entry's msgctxt, or the meaning that Angular notes in XLIFF.
    name: str = ""  # An XLIFF unit's name. Units of one meaning have different names too.


class Message(NamedTuple):
    """An entry as its catalogue has it, with its line breaks, and with marks for inline codes."""

    sources: tuple[str, ...]  # The message, followed by its plural if it has one.
    targets: tuple[str, ...]  # The translation, or that of each plural form.
    context: MessageContext | None  # It is None for a pair of a plain table, which cannot tell.
    plurals: po.PluralForms | None = None


class MessagePair(NamedTuple):
    """A row of the table, and the entry that it comes from."""

    source: str
    target: str
    message: Message

    @classmethod
    def of(cls, source: str, target: str, context: MessageContext | None) -> "MessagePair":
        return cls(source, target, Message((source,), (target,), context))


class Catalogue(NamedTuple):
    """A PO file, or a <file> of XLIFF. A language that it does not name is empty."""

    path: str
    source_language: str
    target_language: str
    pairs: Callable[[], list[MessagePair]]  # A PO file is parsed only when its language is wanted.


def read(
    path: str, encoding: str | None, *, is_po: bool, with_drafts: bool = False
) -> list[Catalogue]:
    """Returns the catalogues in a file. `with_drafts` keeps unapproved entries and copies."""
    content = text.whole(path, encoding or text.declared_encoding(path), MAX_CHARACTERS)
    content = re.sub(r"\r\n?", "\n", content.removeprefix("\ufeff"))

    def catalogue(
        source: str, target: str, pairs: Callable[[str, bool], Iterator[MessagePair]]
    ) -> Catalogue:
        language = _target_language(path, target)

        def translated_pairs() -> list[MessagePair]:
            with text.naming_faults(path):
                found = list(pairs(language, with_drafts))
            return found if with_drafts else _without_untranslated(found)

        return Catalogue(path, source, language, functools.cache(translated_pairs))

    if is_po:
        header = po.header(content)
        source, target = po.field(header, "X-Source-Language"), po.field(header, "Language")
        return [catalogue(source, target, functools.partial(_po_pairs, content))]
    with text.naming_faults(path):
        files = xliff.files(content)
    return [catalogue(*file.languages, functools.partial(_xliff_pairs, file)) for file in files]


def folder_language(path: str) -> str:
    """Returns the language by which gettext finds a file, such as de for de/LC_MESSAGES/app.po."""
    match = re.search(rf"(?:^|/)({_LOCALE})/LC_MESSAGES/[^/]+$", path)
    return match[1] if match else ""


def _target_language(path: str, declared: str) -> str:
    """Returns a file's language: that of gettext's folder, or else the one that it declares.

    Otherwise it may be in the file's name, as in messages.de.xlf, or in its folder's.
    """
    if language := folder_language(path):
        return language
    if declared and declared not in ("LANGUAGE", "und"):
        return declared
    folder, _, name = path.removesuffix(".gz").rpartition("/")
    stem = name.rpartition(".")[0]
    endings = [stem[separator.end() :] for separator in re.finditer(r"^|[._-]", stem)]
    for candidate in (*endings, folder.rpartition("/")[2]):
        match = re.fullmatch(_LOCALE, candidate)
        # Too many words have three letters, and "in" is only a former code of Indonesian.
        if match and len(match[1]) == 2 and match[1] != "in" and po.locale(match[1]):
            return candidate
    return ""


def _po_pairs(content: str, language: str, with_drafts: bool) -> Iterator[MessagePair]:
    plurals = po.PluralForms.parse(po.header(content))
    for entry in po.entries(content):
        # Weblate exports the translations that a glossary forbids with such a flag.
        is_rejected = entry.fields.fuzzy or "forbidden" in entry.fields.flags
        if entry.is_header or entry.fields.obsolete or (is_rejected and not with_drafts):
            continue
        sources, targets = (tuple(map(_unescaped, side)) for side in (entry.sources, entry.targets))
        context = MessageContext(entry.fields.msgctxt or "")
        if len(sources) == 1:
            yield MessagePair.of(sources[0], targets[0], context)
        else:
            yield from _plural_pairs(
                Message(sources, targets, context, plurals or _plurals_of(language))
            )


def _unescaped(message: str) -> str:
    """Resolves the escapes for whose backslash `po.entries` has put a NUL."""
    if "\0" not in message:
        return message
    with contextlib.suppress(UnicodeError):
        escaped = message.replace("\\", "\\\\").replace("\0", "\\").encode()
        return escaped.decode("unicode_escape").encode("latin-1").decode().replace("\0", "")
    return ""


def _xliff_pairs(file: xliff.File, language: str, with_drafts: bool) -> Iterator[MessagePair]:
    for group, grouped in itertools.groupby(file.segments, lambda each: each.gettext_plural):
        segments = list(grouped)
        if not group:
            for segment in segments:
                yield from _segment_pairs(segment, with_drafts)
            continue
        forms = [next(_segment_pairs(segment, with_drafts), None) for segment in segments]
        sources = tuple(xliff_codes.message(segments[index].source).plain for index in (0, -1))
        targets = tuple(form.target if form else "" for form in forms)
        yield from _plural_pairs(Message(sources, targets, MessageContext(), _plurals_of(language)))


def _segment_pairs(segment: xliff.Segment, with_drafts: bool) -> Iterator[MessagePair]:
    for source, target in (
        xliff_codes.messages(segment) if with_drafts or segment.is_approved else ()
    ):
        message = Message(
            (source.text,), (target.text,), MessageContext(segment.meaning, segment.name)
        )
        yield MessagePair(source.plain, target.plain, message)


@functools.cache
def _plurals_of(language: str) -> po.PluralForms | None:
    return po.PluralForms.parse(po.plural_rule(language))


def _plural_pairs(message: Message) -> Iterator[MessagePair]:
    """Pairs the singular with the form for 1, and the plural with the other forms.

    The form that most numbers take comes last. Any other must have its source's placeholders,
    unlike Arabic's "two files", or Russian's "%d file" for "One file", which also serves 21.
    """
    (singular, plural), targets, _, plurals = message
    if plurals is None or plurals.total != len(targets):  # Then only two forms explain themselves.
        if len(targets) == 2:
            yield from (
                MessagePair(singular, targets[0], message),
                MessagePair(plural, targets[1], message),
            )
        if plurals is None or len(targets) <= 2:
            return
    general = statistics.mode(plurals.of_number)
    for form, target in enumerate(targets):
        if form == plurals.singular:
            if plurals.is_singular_only_for_one or _items(singular) == _items(target):
                yield MessagePair(singular, target, message)
        elif form != general and _items(plural) == _items(target):
            yield MessagePair(plural, target, message)
    if general < len(targets):
        yield MessagePair(plural, targets[general], message)


def _items(message: str) -> set[str]:
    return {item[0] for item in protected_items.find(message)}


def _without_untranslated(pairs: list[MessagePair]) -> list[MessagePair]:
    mostly_copies = are_mostly_copies(pair[:2] for pair in pairs)
    return [
        pair
        for pair in pairs
        if pair.source.strip() and not is_untranslated(pair.source, pair.target, mostly_copies)
    ]


def are_mostly_copies(pairs: Iterable[tuple[str, str]]) -> bool:
    """Returns whether most of the targets that are not empty copy their sources."""
    are_copies = [source.split() == target.split() for source, target in pairs if target.strip()]
    return 2 * sum(are_copies) > len(are_copies)


def is_untranslated(source: str, target: str, is_new: bool) -> bool:
    """Returns whether a target is empty or a copy. A short copy counts only if it `is_new`."""
    if not target.strip() or target == f"__{source}":  # Symfony writes this for a new message.
        return True
    words = source.split()
    return words == target.split() and (is_new or len(words) > _MAX_COPIED_WORDS)
