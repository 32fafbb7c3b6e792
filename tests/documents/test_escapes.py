"""Text stays text: for a browser, for Python-Markdown and for a template engine."""

import random
import re

import lxml.html
import pytest

from tests.documents import truth

LIVE = re.compile(r"\{[{%#]|[$#]\{|<[%?]")
REWRITING = [truth.respell, truth.upper, truth.reverse]


def shown(text, kind):
    return truth.parsed(truth.rendered(text) if kind == "md" else text).text_content().split()


@pytest.mark.parametrize(
    ("kind", "escaped"),
    [
        *[(kind, "&#123;&#123; user.key &#125;&#125;") for kind in ("html", "md")],
        *[(kind, "&#x7B;% load it %&rbrace; or &lbrace;# this #&#125;") for kind in ("html", "md")],
        *[(kind, "$&#123;price&#125; or &lt;%= it %&gt; or &lt;?php") for kind in ("html", "md")],
        ("html", "{<!-- -->{ user }} or &#123;{ user }}"),
        ("md", r"\{\{ user \}\} or \{\% it \%\} or \<b\>"),
    ],
)
def test_escaped_template_syntax_stays_escaped(kind, escaped):
    source = f"Write {escaped} to see it."
    for translator in REWRITING:
        new = truth.translate(source, kind, translator)
        assert not LIVE.search(new) and "<b" not in new.lower()
    assert shown(truth.translate(source, kind, truth.respell), kind) == shown(source, kind)


@pytest.mark.parametrize(
    ("kind", "sign"),
    [("html", "&#64;"), ("html", "&#91;"), ("html", "&quot;"), ("md", r"\@"), ("md", "&#36;")],
)
def test_an_escaped_sign_keeps_its_spelling(kind, sign):
    assert truth.translate(f"ask {sign}ann", kind, truth.upper) == f"ASK {sign}ANN"


@pytest.mark.parametrize(
    ("kind", "escaped", "live"),
    [
        *[("md", r"\:a", ":smile:"), ("md", "a&#64;b.com", "@bob"), ("md", r"\[a\]", "[TOC]")],
        *[("html", "a&#64;b.com", "@bob"), ("html", "&#35;1", "#news"), ("md", r"\@ann", "@bob")],
        *[("html", "&amp;&#x5B;a]", "[gallery]"), ("html", "&#64ann", "@bob")],
    ],
)
def test_an_escape_does_not_spread_to_live_syntax(kind, escaped, live):
    source = f"{live} or {escaped} now"
    assert truth.translate(source, kind, truth.respell) == source
    assert truth.translate(source, kind, truth.reverse) == f"now {escaped} or {live}"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("@bob und @Katze", "@bob und &#64;Katze"),
        ("@Robert und @cat", "@Robert und &#64;cat"),
        ("@Robert und @Katze", "&#64;Robert und &#64;Katze"),  # Either may be the escaped one.
    ],
)
def test_an_escaped_sign_stays_escaped_when_its_word_changes(output, expected):
    assert truth.translate("&#64;cat and @bob", "html", lambda _: [output]) == expected


@pytest.mark.parametrize("kind", ["html", "md"])
@pytest.mark.parametrize(
    "live",
    ["{{ a }}", "{name}", "${price}", "{% if a % 2 %}", "{{ f({a: 1}) }}", "{# a b #}", "{{\nb }}"],
)
def test_live_syntax_stays_live_beside_its_escaped_copy(kind, live):
    escaped = live.replace("{", "&#123;").replace("}", "&#125;")
    new = truth.translate(f"use {live} or {escaped} here", kind, truth.upper)
    assert new.startswith(f"USE {live} OR ") and new.count("{") == live.count("{")


@pytest.mark.parametrize("kind", ["html", "md"])
def test_a_model_cannot_write_template_syntax(kind):
    source, rng = "one {name} two {x or <b>three</b> four", random.Random(0)
    parts = ["{", "}", "{{", "%", "#", "$", "<", "?", "a", " ", "{x1}", "<g1>", "</g1>", "\\"]
    for _ in range(300):
        answer = "".join(rng.choices(parts, k=6))
        new = truth.translate(source, kind, lambda lines, answer=answer: [answer] * len(lines))
        assert not LIVE.search(new) and new.count("{") == 2 and "{name}" in new, answer


def test_a_model_cannot_write_a_tag_into_front_matter():
    source = "---\ntitle: A page\n---\n"
    for answer in ("{{ secret }}", "<script>"):
        assert truth.translate(source, "md", lambda _, answer=answer: [answer]) == source


@pytest.mark.parametrize(
    ("page", "encoding", "option"),
    [
        ("<!doctype html><html><head><title>a</title></head><p>caf&eacute;", "ascii", None),
        ("<!DOCTYPE html>\n<!-- <meta charset=x> --><title>a</title><p>café", "utf-8", None),
        ("<html lang=en><body><p>café", "cp1252", "cp1252"),
        ("<html><head></head><p>café", "utf-8-sig", None),
        ("<body><p>caf&#233;", "ascii", None),
        *[("<p>café", "utf-8-sig", None), ("<p>café", "utf-16", None)],
        *[("<p>caf&eacute;", "ascii", None), ("<p>café", "cp1252", "cp1252")],
    ],
)
def test_a_page_keeps_a_sign_of_its_encoding(tmp_path, page, encoding, option):
    (tmp_path / "a.html").write_text(page, encoding)
    truth.translate_file(str(tmp_path / "a.html"), str(tmp_path / "b.html"), option, truth.upper)
    written = (tmp_path / "b.html").read_bytes()
    # Like a browser, lxml reads a page that gives no sign in a legacy encoding.
    assert lxml.html.document_fromstring(written).findtext(".//p").strip() == "CAFÉ"
    assert written.lower().startswith(b"<!doctype") == page.lower().startswith("<!doctype")
