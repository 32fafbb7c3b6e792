"""Reads the file of a document, and encodes its translation so that it is read the same way."""

from collections.abc import Callable
from typing import Any

from transformer import documents
from transformer.data import language_codes
from transformer.data.reading import text
from transformer.documents import hypertext, xliff_files
from transformer.errors import InputError, printable

_DECLARE_ENCODING = ("html", "po", "xlf")  # These formats name their encoding in their head.


class DocumentFile:
    """A document that has been read from a file, or from standard input if `path` is None."""

    def __init__(self, path: str | None, kind: str, encoding: str | None) -> None:
        self._name, self._kind, self._encoding = path or "Standard input", kind, encoding
        if not encoding and documents.SUFFIXES[kind] in _DECLARE_ENCODING:
            encoding = text.declared_encoding(path)
        self._text = text.whole(path, encoding, documents.MAX_CHARACTERS)

    def check(self) -> None:
        """Rejects a malformed document."""
        documents.check(self._text, self._kind, self._name)

    def refuse_overwriting(self, language: str | None) -> None:
        """Rejects filling an XLIFF file in place if its targets are in another language."""
        if language and documents.SUFFIXES[self._kind] == "xlf":
            for declared in filter(None, xliff_files.target_languages(self._text)):
                if not language_codes.matches(declared, language):
                    raise InputError(
                        f"{self._name} is for {declared}, and would be replaced by a catalogue "
                        f"for {language}. Write to another file."
                    )

    def translated(
        self, translate: Callable[[list[str]], list[str]], **options: Any
    ) -> documents.Document:
        """Returns the translated document. The options are those of `documents.rewrite`."""
        return documents.rewrite(self._text, self._kind, translate, name=self._name, **options)

    def encoded(self, translation: str, for_terminal: bool) -> bytes:
        """Returns the bytes of the translated file, which are UTF-8."""
        translation = documents.with_charset(translation, self._kind)
        if for_terminal:
            translation = printable(translation.replace("\r\n", "\n"))
        if documents.SUFFIXES[self._kind] != "html" or hypertext.declares_encoding(translation):
            return translation.encode()
        # A fragment of HTML has no head for a <meta>, so it must be readable as its source was.
        if self._text.isascii():
            return translation.encode("ascii", "xmlcharrefreplace")
        return translation.encode("utf-8-sig" if self._encoding else "utf-8")
