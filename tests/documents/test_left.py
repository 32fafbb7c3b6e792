"""Prose that stays in the source language is unchanged, and reported."""

import pytest

from tests.documents import truth
from transformer import documents

PLURAL = "{n, plural, one {a pear} other {{n} pears}}"


def left(text, kind, translator=truth.upper):
    document = documents.rewrite(text, kind, translator, name="it", language="de")
    return document.text, [each.source for each in document.paragraphs if each.is_left]


@pytest.mark.parametrize(
    ("box", "prose"),
    [
        (
            '!!! tip "Be quick"\n\n    Run now.\n\n    Or walk.',
            ["Be quick", "Run now.", "Or walk."],
        ),
        ("???+ note\n    Type this:\n    ```sh\n    make it\n    ```", ["Type this:"]),
        ('=== "Bus"\n    Pay here.\n=== "Tram"\n\n    - Sit', ["Bus", "Pay here.", "Tram", "Sit"]),
        ("!!! note\n\n    !!! tip\n\n        Look up.", ["Look up."]),
        ("> !!! note\n>\n>     Look up.", ["Look up."]),
        ("!!! note\n\n    ```\n    only code\n    ```", []),
        ("```\n!!! note\n\n    An example\n```", []),
    ],
)
def test_a_box_is_copied_and_its_prose_is_counted(box, prose):
    assert left(f"one\n\n{box}\n\ntwo\n", "md") == (f"ONE\n\n{box}\n\nTWO\n", prose)


@pytest.mark.parametrize(
    "header", ['!!! tip "More"', '??? tip "More"', '=== "More"', ":::tip More"]
)
def test_a_header_stays_above_its_one_paragraph(header):
    assert left(f"{header}\n    ask\n    me\n", "md") == (f"{header}\n    ASK ME\n", ["More"])


@pytest.mark.parametrize(
    ("kind", "markup", "prose"),
    [
        ("html", '<img alt="Salt &amp; oil"><input type=submit value=Go>', ["Salt & oil", "Go"]),
        ("html", '<meta name=description content="A shop"><input value=id>', ["A shop"]),
        ("html", '<img alt="{{ label }}"><p translate=no><img alt=Brand></p>', []),
        ("html", "<svg><text>North</text><style>a {}</style></svg>", ["North"]),
        ("md", '![A map](m.png "Our town") ![](n.png)', ["A map", "Our town"]),
        ("html", "{1. Mind the gap.}", ["{1. Mind the gap.}"]),
        ("html", "{{ a if b else c }}", []),
        ("md", '+++\ntitle = "A page"\nslug = "page"\n+++\n', ["A page"]),
        *[(kind, PLURAL, [PLURAL]) for kind in ("html", "md")],
    ],
)
def test_prose_in_markup_is_counted(kind, markup, prose):
    assert left(markup, kind) == (markup, prose)


def test_a_sentence_around_a_plural_is_counted():
    assert left(f"<p>eat {PLURAL}", "html") == (f"<p>EAT {PLURAL}", [f"eat {PLURAL}"])


@pytest.mark.parametrize("kind", ["md", "html"])
def test_a_paragraph_without_an_answer_is_counted(kind):
    assert left("Go home.", kind, lambda lines: [" "]) == ("Go home.", ["Go home."])


@pytest.mark.parametrize(
    ("comment", "message", "prose"),
    [
        ("", "{n, plural, one {a pear}}", "{n, plural, one {a pear}}"),
        ("#, java-format\n", "{0,choice,0#no key|1#a key}", "{0,choice,0#no key|1#a key}"),
        ("#, lisp-format\n", "~D keys", "~D keys"),
    ],
)
def test_an_entry_that_cannot_be_translated_stays_empty(comment, message, prose):
    entry = f'{comment}msgid "{message}"\nmsgstr ""\n'
    text, found = left(entry, "po", pytest.fail)
    assert text.endswith(entry) and found == [prose]
