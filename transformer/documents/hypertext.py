"""Translates a page or a fragment of HTML, and keeps its declared encoding true."""

import re

from transformer.documents import html_text, html_tokens, inline
from transformer.documents.html_pieces import Direction, PieceCollector
from transformer.documents.html_tokens import RAW
from transformer.documents.inline import MalformedError
from transformer.documents.transcript import ParagraphLog

_DECLARATION = re.compile(r"(?is)<\?xml\s|<meta\b.*?(?:[\s/]charset\s*=|content-type)")
_CHARSET = re.compile(r"""(?i)(\b(?:charset|encoding)\s*=\s*["']?)(?!utf-8\b)[\w:.-]+""")


def rewrite(text: str, paragraph_log: ParagraphLog, direction: Direction) -> str:
    """Returns the HTML with its prose translated, and with UTF-8 as its charset."""
    collector, pieces = PieceCollector(paragraph_log, direction), []
    for token in html_tokens.tokens(text):
        names = [element.name for element in collector.opened]
        if token.kind == "unfinished" and (unclosed := set(names) & set(RAW)):
            raise MalformedError(f"<{min(unclosed)}> is never closed.", token.line)
        if token.kind == "unfinished" and token.source[1:]:
            raise MalformedError("a tag or a comment begins here, and never ends.", token.line)
        if "script" in names and re.search(r"(?i)<script[\s/>]", _open_comment(token.source)):
            raise MalformedError(
                r"this script's end is unclear. In it, write <\/script>.", token.line
            )
        if token.kind != "text" and _DECLARATION.match(token.source):
            token = token._replace(source=_CHARSET.sub(r"\1utf-8", token.source))
        collector.read(token)
        if collector.is_between_paragraphs():  # This logs attributes beside their paragraph.
            pieces += inline.translated(collector.take(), paragraph_log)
    return html_text.written(pieces + inline.translated(collector.take(), paragraph_log))


def declares_encoding(page: str) -> bool:
    """Returns whether a page has a byte-order mark, or a <meta> that names its charset."""
    tags = (token.source for token in html_tokens.tokens(page) if token.name == "meta")
    return page.startswith("\ufeff") or any(map(_DECLARATION.match, tags))


def with_charset(page: str) -> str:
    """Adds a <meta> to a whole page that a browser would misread in UTF-8. A fragment gets none."""
    if page.isascii() or declares_encoding(page):
        return page
    offset, place = 0, None
    for token in html_tokens.tokens(page):
        if token.name == "body" and place is None:
            place = offset
        offset += len(token.source)
        is_opening = token.kind == "start" and token.name in ("html", "head")
        if is_opening or token.source[:9].lower() == "<!doctype":
            place = offset
        elif token.name:
            break
    return page if place is None else f'{page[:place]}<meta charset="utf-8">{page[place:]}'


def _open_comment(script: str) -> str:
    """Returns what follows an unclosed `<!--`. After a <script> there, </script> ends nothing."""
    return script.rpartition("-->")[2].partition("<!--")[2]
