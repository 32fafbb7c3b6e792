"""Translates a message through the plain sentences that it is made of.

This is for the syntax that no placeholder can stand for: the branches of an ICU message, an
accelerator's mark, a menu item's shortcut, and the `::` that announces a block of code.
"""

import re

from transformer.messages import accelerators, icu
from transformer.messages.accelerators import Accelerators

MAY_HAVE_STRUCTURE = re.compile(r"[&_{\t]|::")
# These endings are copied: a shortcut, and the :: that is not shown as a colon.
_ENDING = re.compile(r"(?i)(?:\t(?:(?:(?:Raw)?Ctrl|Alt|Shift|Cmd)[+-]\S+|F\d\d?)|(?<=\S) ::)\Z")
_BEFORE_CODE = re.compile(r"(?<=[^\s:])::\Z")


def translated(
    message: str, translate: icu.Translate, language: str | None, marks: Accelerators
) -> str | None:
    """Returns the translation of a message, or None if there can be none.

    `translate` gets each plain sentence, or the message itself if it has no such syntax.
    """

    def labelled(text: str) -> str | None:
        ending = _ENDING.search(text)
        translation = without_ending(text[: ending.start()] if ending else text)
        return translation + ending[0] if translation and ending else translation

    def without_ending(text: str) -> str | None:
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

    if icu.CHOICE.search(message):
        return icu.translated(message, language, labelled)
    return labelled(message)
