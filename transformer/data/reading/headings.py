"""What the name of a column says about it."""

import functools
import re
from typing import NamedTuple

from transformer.data.reading import text

ROLES = {
    "source": {"source", "src", "input", "original", "원문"},
    "target": {"target", "tgt", "trg", "output", "translation", "reference", "ref", "번역문"},
    "system": {"system", "output", "hypothesis", "hyp", "prediction", "pred"},
}
_GENERIC = {"text", "sentence", "sent", "segment", "line", "term", "id"}
# What the columns of other tasks are often called. A list of words may begin with them too.
_OF_TASKS = {
    *("word", "lemma", "form", "ipa", "pronunciation", "phonemes", "graphemes", "spelling"),
    *("question", "answer", "prompt", "response", "completion", "instruction", "query"),
    *("article", "document", "summary", "title", "label", "before", "after", "wrong", "correct"),
}


class Heading(NamedTuple):
    """A name that is made of roles, languages and words such as "text", and of nothing else."""

    meaning: frozenset[str]  # Its words, with each language as its code.
    has_language: bool
    is_sure: bool  # Some codes are words too, such as "tea", "yes" and "Hi".


def normal(name: str) -> str:
    return text.clean(name).strip(" :").casefold()


def words(name: str) -> set[str]:
    return set(re.split(r"[ _.()-]+", normal(name).rstrip(")")))


def heading(name: str) -> Heading | None:
    """Such as `source_text`, `en`, `hau`, `eng_Latn`, `Upper Sorbian` or `Sentence (Deutsch)`."""
    known = words(name) & _GENERIC.union(*ROLES.values())
    rest = [word for word in re.split(r"[ _.():-]+", name) if word and normal(word) not in known]
    if not rest:
        return Heading(frozenset(known), False, True) if known else None
    code = _language(*rest) if len(rest) <= 3 and not name.rstrip().endswith(".") else None
    if code is None:
        return None
    is_word = len(name.strip()) == 2 and name.istitle()
    is_sure = len(code.partition("-")[0]) == 2 and not is_word
    return Heading(frozenset({code, *known}), True, is_sure)


def possible_heading(name: str) -> Heading | None:
    """A `heading`, or else such as `word` or `question_text`, which is never sure to be one."""
    if words(name) & _OF_TASKS and words(name) <= _OF_TASKS | _GENERIC:
        return Heading(frozenset(words(name)), False, False)
    return heading(name)


def language(name: str) -> str | None:
    """The code of the language that a name such as `swa`, `eng_Latn` or `text_de` stands for."""
    others = _GENERIC.union(*ROLES.values(), _OF_TASKS) - {"id"}  # That is Indonesian too.
    rest = [word for word in re.split(r"[ _.():-]+", name) if word and normal(word) not in others]
    return _language(*rest) if rest else None


@functools.lru_cache(maxsize=256)
def _language(*parts: str) -> str | None:
    import langcodes

    tag, name = "-".join(parts), " ".join(parts)
    is_word = len(parts[0]) > 2 and parts[0].istitle()
    if tag.isascii() and langcodes.tag_is_valid(tag):
        language = langcodes.Language.get(tag)
        if language.language and (len(language.language) == 2 or not is_word):
            return str(language)
    try:
        language = langcodes.find(name)
    except LookupError:
        return None
    try:  # It also finds a name that only begins the text, as in "English is hard".
        return None if langcodes.find(name[:-1]) == language and " " in name else str(language)
    except LookupError:
        return str(language)
