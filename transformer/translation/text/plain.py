"""The fast path for plain lines, which skip the stages that could not change them.

A plain line is one sentence of the usual length, with only known letters, digits and ordinary
punctuation. It has no span to protect and nothing to split, so it gets its search request at once.
"""

import re
import unicodedata
from collections.abc import Callable

from transformer.data import protected_items
from transformer.errors import InputError
from transformer.tokenizer import Tokenizer
from transformer.translation import tokenising
from transformer.translation.job import Job
from transformer.translation.lines import Line, Part, parts_of
from transformer.translation.text import preprocessing

_INNER_PUNCTUATION = " ,;:/()[]-–—'\"‘’“”„«»，、"
_FINAL_PUNCTUATION = ".!?…。！？'\"‘’“”«»"
# A plain line begins with a word, which may be quoted, and which is no list marker as in "iv)".
_OPENING = re.compile(r"['\"‘“„«]?[^\W\d](?!\w{0,3}\))")


def prepare(lines: list[Line], job: Job) -> list[Line]:
    """Sets `is_plain` on each plain line, and gives its one part a search request."""
    requester = job.requester
    looks_plain = _plain_text_predicate(
        set("".join(part.text for part in parts_of(lines))), requester.tokenizer
    )
    cased = {
        index: preprocessing.truecased(Part(line.parts[0].text, job.rules), job)
        for index, line in enumerate(lines)
        if len(line.parts) == 1 and looks_plain(line.parts[0].text)
    }
    requester.encode_ahead(part.text for part in cased.values())
    # A source of the model's full length may have been cut.
    longest = min(job.expectations.longest_source, requester.model.max_length - 1)
    lines = list(lines)
    for index, part in cased.items():
        line = lines[index]
        try:
            request = tokenising.request_for(part.text, job.target_prefix, line.number, job)
        except InputError:  # It is too long, and the other stages will split or reject it.
            continue
        if len(request.source or []) <= longest:
            part = part.with_request(part.text, (), request)
            lines[index] = Line(line.number, line.text, [part], is_plain=True)
    return lines


def _plain_text_predicate(alphabet: set[str], tokenizer: Tokenizer) -> Callable[[str], bool]:
    """Returns a function that tells whether a text in this alphabet is plain but for its length."""
    known = {character for character in alphabet if not tokenizer.unlearned_characters(character)}
    inner, final = set(filter(_is_ordinary, known)), "".join(known & set(_FINAL_PUNCTUATION))

    def looks_plain(text: str) -> bool:
        sentence = text.rstrip(final)
        return bool(
            inner.issuperset(sentence)
            and _OPENING.match(sentence)
            and not text.endswith(" ")
            and not protected_items.MAY_HAVE_ITEM.search(text)
        )

    return looks_plain


def _is_ordinary(character: str) -> bool:
    """Returns whether a character may stand anywhere in a plain line."""
    is_accent = unicodedata.category(character) in ("Mn", "Mc")  # Hindi's vowels are such marks.
    return (
        is_accent or character.isalpha() or character.isdecimal() or character in _INNER_PUNCTUATION
    )
