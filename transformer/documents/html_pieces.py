"""Turns the tokens of HTML into pieces. It decides which text is prose, and where sentences end."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import regex

from transformer.documents import html_attributes, html_elements, html_text, html_tokens, inline
from transformer.documents.html_tokens import Attribute, Token
from transformer.documents.inline import MalformedError, Piece
from transformer.documents.transcript import ParagraphLog

# With such an attribute of Vue, Alpine, Angular or Thymeleaf, an element is a template's branch.
# With `slot`, it is shown somewhere else than its neighbours.
_SETS_APART = re.compile(r"(?:[vx]-|\*?ng-?|th:)(?:if|else|show|hide|unless|switch|case)|slot$")
# The label of a link that is a hashtag, a mention or an address.
_NAME_OR_ADDRESS = re.compile(r"[#＃@]\S+|\w++://\S+|(?a:[\w@-]++(?:\.[\w-]{2,}+)++)(?:[/?…]\S*)?")
_SPACE_IN_CHINESE = regex.compile(rf"(?<={inline.HAN_OR_KANA})\s+|^\s+(?={inline.HAN_OR_KANA})")

Direction = tuple[str | None, str | None]  # The source and the target language, where known.


class Element(NamedTuple):
    """An element whose end has not come yet. The defaults describe the document around all."""

    name: str = ""
    is_declined: bool = False  # Whether it has or inherits translate="no".
    is_code: bool = False  # Whether it is, or lies in, an element such as <code> or <script>.
    languages: frozenset[str] = frozenset()  # The model's source language, and the page's own.
    is_foreign: bool = False  # Whether it has or inherits a `lang` that is none of those.
    is_apart: bool = False  # Whether no sentence runs into it, although it may be inline.
    start: int | None = None  # Where its pieces begin, if they are still in the collector.
    tag: Token | None = None

    @property
    def is_hidden(self) -> bool:
        """Whether its text is kept from the translator."""
        return self.is_declined or self.is_code or self.is_foreign

    @property
    def is_inline(self) -> bool:
        return html_elements.is_inline(self.name) and not self.is_apart

    @property
    def is_one_word(self) -> bool:
        """Whether the sentence around it has a placeholder for all of it."""
        return self.is_inline and (self.is_hidden or self.name in html_elements.EMBEDDED)


def is_directive(token: Token) -> bool:
    """Returns whether a token is a comment that may begin or end a branch, as <!--[if IE]> does."""
    return token.kind == "comment" and token.source.startswith(("<?", "<![", "<!--[", "<!--#"))


class PieceCollector:
    """Collects the pieces of a document's HTML, and translates the attributes of its tags."""

    def __init__(
        self,
        paragraph_log: ParagraphLog,
        direction: Direction = (None, None),
        is_markdown: bool = False,
    ) -> None:
        self.paragraph_log, self._is_markdown = paragraph_log, is_markdown
        source, self._target = direction
        languages = [html_attributes.base_language(source)] if source else []
        self._document = Element(languages=frozenset(languages))
        self.opened: list[Element] = []
        self.pieces: list[Piece] = []

    @property
    def parent(self) -> Element:
        """The innermost open element."""
        return self.opened[-1] if self.opened else self._document

    def is_between_paragraphs(self) -> bool:
        """Returns whether nothing that follows can change the pieces so far."""
        is_after_boundary = bool(self.pieces) and self.pieces[-1].role == "boundary"
        return is_after_boundary and not any(
            element.is_one_word or element.name == "option" for element in self.opened
        )

    def take(self) -> list[Piece]:
        """Returns the pieces so far and forgets them. Their elements stay open."""
        for element in reversed(self.opened):
            self._keep_submitted_value(element)
        self.opened = [element._replace(start=None) for element in self.opened]
        pieces, self.pieces = self.pieces, []
        return pieces

    def add(self, piece: Piece) -> None:
        """Adds a piece, which is mere markup inside a hidden element."""
        parent = self.parent
        is_shown = parent.name in html_elements.SHOWN_UNTRANSLATED or not parent.is_code
        if parent.is_hidden and is_shown and not parent.is_declined and piece.role == "text":
            piece = piece._replace(labels=(piece.text.strip(),))
        if parent.is_hidden:
            piece = piece._replace(role="boundary", has_prose=False)
        if piece.source:
            self.pieces.append(piece)

    def read(self, token: Token, markdown_tokens: tuple[object, ...] = ()) -> None:
        """Adds the pieces of the next token."""
        piece = Piece("boundary", token.source, name=token.name, tokens=markdown_tokens)
        if token.kind == "text":
            self._read_text(token.source)
        elif token.kind == "unfinished" or is_directive(token):
            self.add(piece)
        elif token.kind == "comment":
            self.add(piece._replace(role="standalone"))
        elif token.kind == "end":
            self._close(piece)
        else:
            self._open(piece, token)

    def _read_text(self, source: str) -> None:
        keeps_lines = not self.parent.is_hidden and "pre" in self._names()
        for index, part in enumerate(re.split(r"(\n)", source) if keeps_lines else [source]):
            for piece in [Piece("boundary", part)] if index % 2 else html_text.pieces(part):
                self.add(piece)

    def _names(self) -> list[str]:
        return [element.name for element in self.opened]

    def _open(self, piece: Piece, tag: Token) -> None:
        """Adds a start tag, after closing the elements whose end it implies."""
        name = tag.name
        self._close_down_to(html_elements.depth_after_implied_ends(self._names(), name))
        attributes = html_tokens.attributes(tag)
        is_component = self._is_markdown and html_tokens.is_component(tag.source)
        if is_component:  # Its `lang` may be that of a program.
            attributes.pop("lang", None)
        element = _child(self.parent, name, attributes)
        if not (element.is_declined or element.is_foreign):
            tag = html_attributes.translated(tag, self.paragraph_log)
        if not (element.is_hidden or is_component):
            tag = html_attributes.with_language(tag, self._target)
        piece = piece._replace(source=tag.source, control=_kind_of_control(name, attributes))
        # Only XML and the components of frameworks can be closed by their start tag.
        is_xml = not {"svg", "math"}.isdisjoint([name, *self._names()])
        may_be_empty = is_xml or "-" in name or self._is_markdown
        if name in html_elements.VOID or (tag.kind == "empty" and may_be_empty):
            if html_elements.is_inline(name):
                is_word = name not in ("br", "wbr")
                piece = piece._replace(role="placeholder" if is_word else "standalone")
            self.add(piece)
            return
        is_pair = element.is_inline and not element.is_one_word
        self.add(piece._replace(role="open") if is_pair else piece)
        self.opened.append(element._replace(start=len(self.pieces) - 1, tag=tag))
        if len(self.opened) > inline.MAX_DEPTH:
            raise MalformedError(inline.TOO_DEEP, tag.line)

    def _close(self, end_tag: Piece) -> None:
        """Adds an end tag, and closes its element and those inside it."""
        depths = [depth for depth, name in enumerate(self._names()) if name == end_tag.name]
        if not depths:
            self.add(end_tag._replace(role="close") if Element(end_tag.name).is_inline else end_tag)
            return
        self._close_down_to(depths[-1] + 1)
        element = self.opened.pop()
        self._keep_submitted_value(element)
        is_pair = element.is_inline and not element.is_one_word
        self.add(end_tag._replace(role="close") if is_pair else end_tag)
        self._merge(element)

    def _close_down_to(self, depth: int) -> None:
        """Closes the elements from `depth` on, whose end tags were left out."""
        while len(self.opened) > depth:
            element = self.opened.pop()
            self._keep_submitted_value(element)
            if element.name in html_elements.RUBY_ANNOTATIONS:
                self._merge(element)

    def _merge(self, element: Element) -> None:
        """Makes one piece of a closed inline element, if the translator is not to see its parts."""
        if element.start is None or not element.is_inline or self.parent.is_hidden:
            return
        parts, name = self.pieces[element.start :], element.name
        text = "".join(part.text for part in parts)
        if name in html_elements.RUBY_ANNOTATIONS and "ruby" in self._names():
            whole = inline.merged(parts, "text")  # It reads as nothing, and a translation drops it.
        elif element.is_one_word:
            if any(part.role == "text" for part in parts):
                if parts[0].tokens:  # Only Markdown can write its own text.
                    return
                parts = [self._translated(parts)]
            whole = inline.merged(parts, "placeholder")
        elif name in ("ruby", "rb") and all(_is_ruby_text(part) for part in parts):
            whole = inline.merged(parts, "text")._replace(text=_SPACE_IN_CHINESE.sub("", text))
        elif name in ("sup", "sub") and not re.search(r"[^\W\d]{4}", text):
            whole = inline.merged(parts, "standalone")  # An exponent, or a footnote's sign.
        elif name == "a" and (_NAME_OR_ADDRESS.fullmatch(text.strip()) or _is_tag_link(element)):
            whole = inline.merged(parts, "placeholder")
        else:
            return
        self.pieces[element.start :] = [whole]

    def _keep_submitted_value(self, element: Element) -> None:
        """Gives an <option> that submits its text a `value`, if that text is translated."""
        if element.name != "option" or element.start is None or element.tag is None:
            return
        attributes = html_tokens.attributes(element.tag)
        if element.is_hidden or html_attributes.sets(attributes, "value"):
            return
        tag, *content = self.pieces[element.start :]
        text, whole = "".join(part.text for part in content), inline.merged(content, "boundary")
        is_computed = any(part.role in ("placeholder", "boundary") for part in content)
        if is_computed or tag.tokens:
            whole = whole._replace(labels=(text.strip(),))
        elif (translation := self._translated(content)).source != whole.source:
            tag = tag._replace(source=html_attributes.with_value(element.tag, text).source)
            whole = translation
        self.pieces[element.start :] = [tag, whole]

    def _translated(self, pieces: list[Piece]) -> Piece:
        """Translates some pieces ahead of the sentence around them, and returns them as markup."""
        return Piece("boundary", html_text.written(inline.translated(pieces, self.paragraph_log)))


def _kind_of_control(name: str, attributes: Mapping[str, Attribute]) -> inline.Control:
    if name == "input" and "type" in attributes:
        return "choice" if attributes["type"].source.lower() in ("radio", "checkbox") else None
    return "labelled" if html_elements.is_control(name) else None


def _is_tag_link(link: Element) -> bool:
    """Returns whether a link's class says that it is a hashtag or a mention, whatever it shows."""
    classes = html_tokens.attributes(link.tag).get("class") if link.tag else None
    return bool(classes and re.search(r"(?<!\S)(?:hashtag|mention)\b", classes.source))


def _is_ruby_text(piece: Piece) -> bool:
    return piece.role == "text" or piece.name in ("ruby", "rb")


def _child(parent: Element, name: str, attributes: Mapping[str, Attribute]) -> Element:
    """Returns a new element, with what it inherits from its parent and what its tag says."""
    values = {key: attribute.source.lower() for key, attribute in attributes.items()}
    is_asked_for = values.get("translate") in ("yes", "")
    is_declined = (
        values.get("translate") == "no" or "notranslate" in values.get("class", "").split()
    )
    is_code = parent.is_code or name in html_elements.CODE
    is_never_prose = name in html_elements.NEVER_TRANSLATED | html_elements.RUBY_ANNOTATIONS
    languages, is_foreign = parent.languages, parent.is_foreign
    if html_attributes.is_language_tag(attributes.get("lang")):
        language = html_attributes.base_language(values["lang"])
        if name in ("html", "body", "main"):
            languages |= {language}
        is_foreign = bool(languages) and language not in languages
    return Element(
        name,
        is_declined=(is_declined or parent.is_declined) and not is_asked_for,
        is_code=is_never_prose or (is_code and not is_asked_for),
        languages=languages,
        is_foreign=is_foreign and not is_asked_for,
        is_apart=any(map(_SETS_APART.match, attributes)),
    )
