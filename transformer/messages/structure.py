"""Translates a message through the plain sentences that it is made of.

This is for the syntax that no placeholder can stand for: the branches of an ICU message, an
accelerator's mark, a menu item's shortcut, and the `::` that announces a block of code.
"""

import re

from transformer.messages import accelerators, icu
from transformer.messages.accelerators import Accelerators
from transformer.messages.plurals import Translate

MAY_HAVE_STRUCTURE = re.compile(r"[&_{\t]|::")
# These endings are copied: a shortcut, and the :: that is not shown as a colon.
_ENDING = re.compile(r"(?i)(?:\t(?:(?:(?:Raw)?Ctrl|Alt|Shift|Cmd)[+-]\S+|F\d\d?)|(?<=\S) ::)\Z")
_BEFORE_CODE = re.compile(r"(?<=[^\s:])::\Z")


def translated(
    message: str, translate: Translate, language: str | None, marks: Accelerators
) -> str | None:
    """Returns the translation of a message, or None if there can be none.

    `translate` gets each plain sentence, or the message itself if it has no such syntax.
    """

    def translate_label(text: str) -> str | None:
        ending = _ENDING.search(text)
        cut = ending.start() if ending else len(text)
        translation = _translated_label(text[:cut], translate, marks)
        return translation and translation + text[cut:]

    if icu.CHOICE.search(message):
        return icu.translated(message, language, translate_label)
    return translate_label(message)


def _translated_label(text: str, translate: Translate, marks: Accelerators) -> str | None:
    """Translates a text without a choice, and keeps its accelerator or its closing `::`."""
    if _BEFORE_CODE.search(text):
        translation = translate(text[:-1])
        return translation and translation.rstrip(" \xa0\u202f.:：。") + "::"
    label = marks.removed(text)
    translation = translate(label.text)
    if translation == label.text:
        return text
    if not translation or (label.key and not any(map(str.isalnum, translation))):
        return None
    return accelerators.restored(translation, label)
