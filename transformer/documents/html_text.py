"""Reads and writes the text of HTML, between tags or as the value of an attribute."""

import html

from transformer.documents import escapes, inline, templates
from transformer.documents.inline import Piece

_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\xa0": "&nbsp;"}
_QUOTES = {'"': "&quot;", "'": "&#39;"}


def pieces(source: str) -> list[Piece]:
    """Splits a text without tags into its prose and its template syntax."""

    def prose(part: str) -> Piece:
        return Piece("text", part, html.unescape(part), escapes=escapes.in_html(part))

    return [piece for piece in templates.split(source, prose) if piece.source]


def written(pieces: list[Piece], quote: str = "") -> str:
    """Returns the HTML of the pieces, in which a translation opens neither tag nor template.

    For the value of an attribute, `quote` is the quotation mark that would end it.
    """
    references = {**_ESCAPES, quote: _QUOTES[quote]} if quote else _ESCAPES
    parts = []
    for index, piece in enumerate(pieces):
        if piece.role != "translated":
            parts.append(piece.source)
            continue
        spellings = inline.required_escapes(pieces, index)
        for position, character in enumerate(piece.text):
            parts.append(spellings.get(position) or references.get(character, character))
    return "".join(parts)
