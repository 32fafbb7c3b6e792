"""Translates the paragraphs that `transformer.documents` takes out of a file."""

import textwrap
from collections.abc import Iterable
from typing import Any, Protocol

from transformer.data.reading import text
from transformer.documents import inline
from transformer.errors import InputError
from transformer.runtime import devices
from transformer.tokenizer import Tokenizer
from transformer.translation.doubts import Tally
from transformer.translation.results import Hypothesis

_FOR_LINES = ("raw", "target_prefix", "alignments", "keep_special_tokens", "n_best")


class Model(Protocol):
    """What this needs of a `Translator`."""

    tokenizer: Tokenizer

    def rules(self, *, prefix: str | None = None, **options: Any) -> set[str]: ...

    def search(self, lines: Iterable[str], **options: Any) -> list[list[Hypothesis]]: ...


def translate(model: Model, paragraphs: list[str], **options: Any) -> tuple[list[str], Tally]:
    """It takes the options of `Translator.search`."""
    as_lines = "To have the file read as plain lines, give --format text."
    given = options | {"n_best": options.get("n_best", 1) > 1}
    for name in filter(given.get, _FOR_LINES):
        raise InputError(f"{name} is for lines, and not for a document. {as_lines}")
    if not model.tokenizer.languages:  # Then it only tells the plural forms of a PO file.
        options.pop("target_language", None)
    if "items" not in model.rules(prefix=options.get("prefix"), tag=options.get("tag")):
        raise InputError(
            "A document needs a translator, and this model is not known to be one. T5 needs a "
            f'prefix such as "translate English to German: ". {as_lines}'
        )
    outputs, tally = list[str](), Tally("paragraph")
    for window in text.windows(paragraphs, devices.lines_at_once()):
        best = [own[0] for own in model.search(window, first_line=len(outputs) + 1, **options)]
        starts = (textwrap.shorten(inline.bare(x)[:99], 30, placeholder="...") for x in window)
        tally.add(zip(starts, best, strict=True))
        outputs += [one.text for one in best]
    return outputs, tally
