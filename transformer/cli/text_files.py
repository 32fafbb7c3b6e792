"""Lets a plain text file stand among the documents of a folder."""

from collections.abc import Callable

from absl import flags

from transformer import documents
from transformer.cli import file_kinds, inputs
from transformer.documents.transcript import Paragraph


class TextFile:
    """A text file with the methods of a `DocumentFile`. Its paragraphs are its lines."""

    def __init__(self, path: str, values: flags.FlagValues) -> None:
        self._lines = list(inputs.InputReader(values).lines(path, "source"))
        file_kinds.refuse_opening(path, self._lines)

    def translated(
        self, translate: Callable[[list[str]], list[str]], *_: object, **__: object
    ) -> documents.Document:
        lines = list(filter(None, self._lines))
        targets = dict(zip(lines, translate(lines), strict=True))
        text = "".join(targets.get(line, "") + "\n" for line in self._lines)
        return documents.Document(text, [Paragraph(line, targets[line], (line,)) for line in lines])

    def encoded(self, translation: str, for_terminal: bool) -> bytes:
        return translation.encode()
