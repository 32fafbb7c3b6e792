"""Prose that stays in the source language is unchanged, and reported."""

import pytest

from tests.documents import truth
from transformer import documents

PLURAL = "{n, plural, one {a pear} other {{n} pears}}"


def left(text, kind, translator=truth.upper):
    document = documents.rewrite(text, kind, translator, name="it", language="de")
    return document.text, [each.source for each in document.paragraphs if each.is_left]


@pytest.mark.parametrize(
    ("kind", "markup", "prose"),
    [
        ("html", '<input type=submit name=do value="Salt &amp; oil">', ["Salt & oil"]),
        ("html", "<select><option>{{ n }} pears</select><input value=id>", ["pears"]),
        ("html", '<my-tab label="Old maps"></my-tab>', ["Old maps"]),
        ("html", '<img alt="{{ label }}"><p translate=no><img alt=Brand></p>', []),
        ("html", "<svg><text>North</text><style>a {}</style></svg>", ["North"]),
        ("md", '![][m]\n\n[m]: m.png "Our town"', ["Our town"]),
        ("md", "```{note}\nMind the gap.\n```", ["Mind the gap."]),
        ("md", ":::{note} Mind the gap\n:::", ["Mind the gap"]),
        ("md", "*[UN]: United Nations", ["United Nations"]),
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
