"""Finds the pairs of languages that a model serves, and the codes that clients call them by."""

from collections.abc import Iterable
from typing import NamedTuple

import langcodes

from transformer.data import language_codes
from transformer.data.reading import headings
from transformer.errors import InputError
from transformer.storage.runs import Direction, Trained
from transformer.translation import model_task


class Language(NamedTuple):
    code: str  # What /languages lists.
    name: str  # Its name in English.
    spellings: frozenset[str]  # Its names that need not be codes, in lower case.


class LanguagePair(NamedTuple):
    source: Language
    target: Language
    direction: Direction  # The tag, and the languages as the model names them.


def served_pairs(
    trained: Trained, model_name: str, wanted: Direction, prefix: str | None
) -> list[LanguagePair]:
    """Returns the pairs that a model was trained for, as narrowed or renamed by `wanted`."""
    has_language_tokens = bool(trained.tokenizer.languages)
    known = [
        each for each in _trained_directions(trained, prefix) if wanted.tag in (None, each.tag)
    ]
    chosen = [each for each in known if _matches(wanted, each.source, each.target)]
    if not chosen:  # The flags give the languages other names.
        for direction in known:
            if not has_language_tokens and _matches(wanted, direction.target, direction.source):
                raise InputError(
                    f"{model_name} translates {direction.source} to {direction.target}, and not "
                    "the reverse."
                )
        chosen = known or [wanted]

    pairs = {}
    for tag, trained_source, trained_target in chosen:
        direction = Direction(tag, wanted.source or trained_source, wanted.target or trained_target)
        source = _language(direction.source, bool(wanted.source), has_language_tokens)
        target = _language(direction.target, bool(wanted.target), has_language_tokens)
        is_guess = not (wanted.source and wanted.target)
        if not (source and target) or (is_guess and source.code == target.code):
            tag_advice = ", and a --tag" if tag and not wanted.tag else ""
            raise InputError(
                f"{model_name} does not say which languages it translates. Give --source_language "
                f"and --target_language{tag_advice}."
            )
        pairs[source.code, target.code, tag] = LanguagePair(source, target, direction)
    return list(pairs.values())


def listed(language: Language) -> dict[str, str]:
    """Returns the codes under which /languages lists a language, each with its name.

    Clients look for their own code there, so `pt-BR` is also listed as `pt`, and `zh-TW` as
    `zh-Hant`.
    """
    codes = {language.code: language.name}
    standard = language_codes.standard(language.code)
    if standard and (parsed := langcodes.Language.get(standard)).territory:
        script = parsed.maximize().script
        is_implied = parsed.language != "zh" and language_codes.matches(
            standard, str(parsed.language)
        )
        general = langcodes.Language.make(parsed.language, script=None if is_implied else script)
        codes[str(general)] = general.display_name()
    return codes


def code_for(name: str, served: Iterable[Language]) -> str:
    """Returns the code of the served language that a request calls `name`, or else the name."""
    if name.lower() == "auto":
        return "auto"
    return next((each.code for each in served if name.lower() in each.spellings), name)


def _trained_directions(trained: Trained, prefix: str | None) -> list[Direction]:
    """Returns a model's directions, from a task's prefix, its record or the names of its sides."""
    data, settings = trained.config.data, trained.tokenizer.settings
    columns = model_task.columns(trained, data.source_prefix if prefix is None else prefix)
    if trained.directions and columns == trained.columns:
        return list(trained.directions)
    source = data.source_language or columns.get("source") or trained.language
    target = data.target_language or columns.get("target") or settings.get("target_lang")
    return [Direction(tag or None, source, target) for tag in trained.tags or [""]]


def _matches(wanted: Direction, source: str | None, target: str | None) -> bool:
    return _is_same_language(wanted.source, source) and _is_same_language(wanted.target, target)


def _is_same_language(given: str | None, trained: str | None) -> bool:
    """Returns whether a flag names the language of training. A flag that is not given does."""
    if not given or given == trained:
        return True
    code = _standard_code(given)
    return bool(trained and code and code == _standard_code(trained))


def _standard_code(name: str) -> str | None:
    """Returns the BCP 47 code for the name of a language, or None if the name is unknown."""
    code = language_codes.standard(name) if "@" in name else headings.language(name)
    return code and language_codes.standard(code)


def _language(name: str | None, is_given: bool, is_model_token: bool) -> Language | None:
    """Returns the language of this name, or None if the name is only a guess and is unknown.

    A bare code that `is_given` by a flag is listed as it is, and any other name as its standard
    code. So `swa` from a file's name is listed as `sw`, and so is mBART's language token `sw_KE`.
    """
    if not name:
        return None
    has_region = name[-3:-2] == "_" and name[-2:].isupper()  # In mBART's codes, it says nothing.
    code = _standard_code(name[:-3] if is_model_token and has_region else name)
    if not code:
        return (
            Language(name, name, frozenset([name.lower()])) if is_given or is_model_token else None
        )
    is_kept = is_given and not is_model_token and name.islower() and len(name) <= 3
    english = langcodes.Language.get(code).display_name()
    return Language(name if is_kept else code, english, frozenset([name.lower(), code.lower()]))
