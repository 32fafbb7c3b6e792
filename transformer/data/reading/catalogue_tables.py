"""Reads a PO or XLIFF file, or a folder of them, as a table that has a column for each language."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from transformer.config import DataConfig
from transformer.data import language_codes
from transformer.data.reading import catalogues, headings
from transformer.data.reading.catalogues import Catalogue, MessageContext, MessagePair
from transformer.errors import InputError
from transformer.runtime import files

_ROLES = dict.fromkeys(("source", "msgid", "1"), "source")
_ROLES |= dict.fromkeys(("target", "msgstr", "2"), "target")
_MAX_LISTED = 30


class Selection(NamedTuple):
    """The pairs of two languages. One that no file names is called "source" or "target"."""

    source_language: str
    target_language: str
    pairs: list[MessagePair]


def paths(path: str) -> list[str]:
    """Returns the catalogues at any depth of a folder, unless they are hidden, or else the path."""
    folder = files.locate(path)
    if not folder.is_dir():
        return [path]
    found = (
        file
        for file in folder.rglob("*")
        if file.name.lower().removesuffix(".gz").rpartition(".")[2] in catalogues.SUFFIXES
        and not re.search(r"(^|/)(\.|node_modules/)", str(file).removeprefix(f"{folder}/"))
    )
    return sorted(str(file) for file in found if file.is_file())


def read(
    path: str, config: DataConfig, known: Mapping[str, str], with_drafts: bool = False
) -> Selection:
    """Returns the pairs of the languages that `config` names, or else that a model is `known` for.

    Where neither names a side, the catalogues must leave no choice.
    """
    found = _catalogues(path, config, with_drafts)
    wanted = {}
    for side in ("source", "target"):
        given = getattr(config, f"{side}_column") or getattr(config, f"{side}_language")
        wanted[side] = given or canonical_locale(known.get(side, ""))
    sources = sorted({each.source_language for each in found})
    targets = sorted({each.target_language for each in found} - set(sources)) or sources

    def language(side: str, other: str | None = None) -> str:
        role = _ROLES.get(wanted[side].lower()) if wanted[side] else side
        if role is None:
            choices = _closest(wanted[side], {*sources, *targets} - {other})
            unnamed = {side} & {*sources, *targets}
            choices = choices or sorted(unnamed)
        else:
            is_reversed = not wanted[side] and other in targets and side == "target"
            choices = sources if role == "source" or is_reversed else targets
            choices = [choice for choice in choices if choice != other] or choices
        if len(choices) != 1:
            raise _choice_error(path, sources, targets, wanted[side], f"{config.path}{side}_column")
        return choices[0]

    source = language("source")
    target = language("target", source)
    pairs = _pairs(found, source, target)
    if not pairs:
        direction = "" if target == "target" else f" from {source} to {target}"
        raise InputError(
            f"{path} has no approved translation{direction}. Entries that are empty, fuzzy, "
            "obsolete or unapproved, or that copy their source, are left out."
        )
    return Selection(source, target, pairs)


def answers(path: str, config: DataConfig, reference: Selection) -> list[str | None]:
    """Returns a catalogue's translation, approved or not, for each pair of a reference, or None."""
    known = {"source": reference.source_language, "target": reference.target_language}
    by_key: dict[tuple[tuple[str, ...], MessageContext | None], MessagePair] = {}
    for pair in read(path, config, known, with_drafts=True).pairs:
        sources, _, context, _ = pair.message
        by_key[sources, context] = by_key[sources, None] = pair

    def answer(wanted: MessagePair) -> str | None:
        sources, targets, context, _ = wanted.message
        pair = by_key.get((sources, context)) or by_key.get((sources, None))
        if pair is None or len(sources) == 1:
            return pair.target if pair else None
        forms = pair.message.targets
        return forms[min(targets.index(wanted.target), len(forms) - 1)]

    return list(map(answer, reference.pairs))


def _catalogues(path: str, config: DataConfig, with_drafts: bool) -> list[Catalogue]:
    """Returns the catalogues under a path, with standard codes for their languages."""
    found = [
        catalogue
        for file in paths(path)
        for catalogue in catalogues.read(
            file,
            config.encoding,
            is_po=bool(re.search(r"(?i)\.po(\.gz)?$", file)),
            with_drafts=with_drafts,
        )
    ]
    if not found:
        raise InputError(f"{path} has no catalogue. A folder is read for its PO and XLIFF files.")
    if any(each.target_language for each in found):
        for each in found:
            if not each.target_language and any(pair.target for pair in each.pairs()):
                raise InputError(
                    f"{each.path} does not name its language, as other catalogues of {path} do. "
                    "Give it a Language in its header, or in XLIFF a target language."
                )
        found = [each for each in found if each.target_language]
    targets = {canonical_locale(each.target_language) for each in found}
    # gettext's sources are in English, unless the user or a file's own language says otherwise.
    named = canonical_locale(config.source_language or config.source_column or "")
    usual = named if named and not _closest(named, targets) else "en"
    if usual == "en" and targets == {"en"}:
        usual = "source"
    return [
        each._replace(
            source_language=canonical_locale(each.source_language) or usual,
            target_language=canonical_locale(each.target_language)
            or each.target_language
            or "target",
        )
        for each in found
    ]


def _pairs(found: Sequence[Catalogue], source: str, target: str) -> list[MessagePair]:
    """Returns the pairs of two languages, each of which may be the catalogues' source or a target.

    Where a catalogue translates into the source language, as when the messages are only keys, its
    translation stands for the message.
    """
    if source == target:
        return [pair for each in found if each.target_language == target for pair in each.pairs()]
    in_source = {
        (_domain(each), pair.message.context, pair.source): pair
        for each in found
        if each.target_language == source
        for pair in each.pairs()
    }
    pairs = []
    for each in found:
        if each.target_language == target:
            domain = _domain(each)
            for pair in each.pairs():
                if other := in_source.get((domain, pair.message.context, pair.source)):
                    pairs.append(MessagePair.of(other.target, pair.target, pair.message.context))
                elif each.source_language == source:
                    pairs.append(pair)
    return pairs or [
        MessagePair.of(pair.target, pair.source, pair.message.context)
        for each in found
        if (each.source_language, each.target_language) == (target, source)
        for pair in each.pairs()
    ]


def _domain(catalogue: Catalogue) -> tuple[str, ...]:
    """Returns what a catalogue's path has in common with those of its other languages."""
    language = catalogue.target_language.partition("-")[0]
    locale = rf"(?<![a-zA-Z]){re.escape(language)}(?:[-_@](?:[A-Z]\w{{1,3}}|latin))*(?![a-zA-Z])"
    return tuple(re.findall(r"[^\W_]+", re.sub(locale, "", catalogue.path)))


def canonical_locale(name: str) -> str:
    """Returns one code for all spellings of a locale, such as de and de_DE, or "" if it is none."""
    import langcodes

    code = language_codes.standard(name) or headings.language(name)
    if not code or name.lower() in _ROLES:
        return ""
    given = langcodes.Language.get(code)
    language, script = given.language or code, given.maximize().script
    usual_region = langcodes.Language.make(language, script=script).maximize().territory
    if language == "pt":  # To gettext, Portuguese without a region is that of Portugal.
        usual_region = "PT"
    parts = [language]
    if script and script != langcodes.Language.make(language).maximize().script:
        parts.append(script)
    if given.territory and given.territory != usual_region:
        parts.append(given.territory)
    variant = "" if given.script else "".join(name.partition("@")[1:])  # As in ca@valencia.
    return "-".join(parts) + variant


def _closest(wanted: str, codes: Iterable[str]) -> list[str]:
    return language_codes.closest(canonical_locale(wanted) or wanted, sorted(codes))


def _choice_error(
    path: str, sources: list[str], targets: list[str], wanted: str, option: str
) -> InputError:
    listed = ", ".join(targets[:_MAX_LISTED])
    if len(targets) > _MAX_LISTED:
        listed += f" and {len(targets) - _MAX_LISTED} more"
    problem = f"It is not clear which is {wanted}." if wanted else "Which is meant?"
    if wanted and not _closest(wanted, [*sources, *targets]):
        problem = f"None of them is {wanted}."
    example = (sources if "source" in option.rpartition(".")[2] else targets)[0]
    return InputError(
        f"{path} translates {', '.join(sources)} into {listed}. {problem} Name the language, as "
        f"in {option}={example}."
    )
