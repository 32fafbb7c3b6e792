"""HTML is read as its standard says: attributes, `translate`, forms, ruby and implied end tags."""

import functools

import pytest

from tests.documents import truth
from transformer import documents


def upper(page):
    return truth.translate(page, "html", truth.upper)


@pytest.mark.parametrize(
    "tag",
    [
        *('<img alt="%s">', "<p title='%s'></p>", '<input placeholder="%s">', '<th abbr="%s">'),
        *('<input value="%s" type=SUBMIT>', '<input type=reset name=a value="%s">'),
        *('<meta content="%s" name=description>', '<meta property="og:title" content="%s">'),
        *('<optgroup label="%s">', '<nav aria-label="%s">', '<a download="%s.pdf"></a>'),
        *('<code title="%s">a</code>', '<img alt="%s {{ a }}" src="b c">'),
        '<div translate=no><img translate=yes alt="%s"></div>',
    ],
)
@pytest.mark.parametrize("kind", ["html", "md"])
def test_a_translatable_attribute_is_translated(tag, kind):
    assert truth.translate(tag % "old map", kind, truth.upper) == tag % "OLD MAP"


@pytest.mark.parametrize(
    "markup",
    [
        *('<input value="old map">', '<input type=submit name=do value="old map">'),
        *('<button value="old map"></button>', '<meta name=viewport content="old map">'),
        *('<img data-alt="old map" :title="old map">', '<p translate=no><img alt="old map">'),
        *(
            '<A title={"old map"} onClick={() => go("old map")} />',
            "<textarea translate>a</textarea>",
        ),
        *("<p translate=no><b translate=maybe>old", "<p translate=no><button><div>old"),
        "<ul><li translate=no><ul><li>old",
    ],
)
def test_what_programs_read_or_the_page_declines_stays(markup):
    assert upper(markup) == markup


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_what_the_model_writes_into_an_attribute_stays_text(quote):
    answer = "a\" onclick=\"b' id='c' ><script> &amp; {{ d }} `"
    new = truth.translate(f"<img alt={quote}map{quote} src=m>", "html", lambda _: [answer])
    assert truth.parsed(new).find(".//img").attrib == {"alt": answer, "src": "m"}
    assert "{{" not in new


def test_a_hostile_model_changes_only_the_prose_of_a_form():
    page = """<form title=Order><label>Show <select name=n><option>a few<option value=all>all
    </select> rows</label> <input placeholder='Name'> <button>Send <my-icon>it</my-icon></button>"""
    for seed in range(20):
        truth.check(page, "html", functools.partial(truth.hostile, seed=seed))


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            "<div translate=no>a<p translate=yes>b</p>c",
            "<div translate=no>a<p translate=yes>B</p>c",
        ),
        ("<div translate=no>a<p translate>b</p>c", "<div translate=no>a<p translate>B</p>c"),
        ("<p translate=no>a<article>b", "<p translate=no>a<article>B"),
        ("<p translate=no><i>a</i><figure>b", "<p translate=no><i>a</i><figure>B"),
        ("<li translate=no><div>a<li>b", "<li translate=no><div>a<li>B"),
        ("<pre>a <i translate=yes>b\n  c</i></pre>", "<pre>a <i translate=yes>B\n  C</i></pre>"),
        (
            "a <b translate=no>b <i translate=yes>c</i></b>",
            "A <b translate=no>b <i translate=yes>C</i></b>",
        ),
    ],
)
def test_translate_is_inherited_until_its_element_ends(page, expected):
    assert upper(page) == expected


@pytest.mark.parametrize(
    ("page", "language", "expected"),
    [
        ('<html lang="en" dir="ltr">', "arb_Arab", '<html lang="ar" dir="rtl">'),
        ("<html lang='en-GB'>", "Hebrew", "<html lang='he' dir=\"rtl\">"),
        (
            "<html lang=ar dir=rtl><p dir=auto>",
            "pt_BR",
            '<html lang="pt-BR" dir="ltr"><p dir=auto>',
        ),
        ("<html><p dir=ltr><b dir=ltr>", "fa", '<html dir="rtl"><p dir="rtl"><b dir=ltr>'),
        ('<html xml:lang="en" lang="en">', "fr_XX", '<html xml:lang="fr" lang="fr">'),
        ('<html lang="en" dir="ltr">', None, '<html lang="" dir="ltr">'),
        ('<html lang="{{ code }}"><p lang=en translate=no>', "de", None),
        ("<html lang=en><q lang=la>", "de", '<html lang="de"><q lang=la>'),
    ],
)
def test_lang_and_dir_follow_the_target(page, language, expected):
    assert truth.translate(page, "html", truth.copy, language) == (expected or page)


@pytest.mark.parametrize(
    ("page", "lines"),
    [
        ("Press <button>Save</button> to go on.", ["Press <g1>Save</g1> to go on."]),
        ("Tick <label>this <input></label> now.", ["Tick <g1>this {x2}</g1> now."]),
        ("Ask <user-chip>Ann</user-chip> or <x-bot/>.", ["Ask <g1>Ann</g1> or {x2}."]),
        ("Show <select><option>ten<option>all</select> rows", ["ten", "all", "Show {x1} rows"]),
        ("<label>Name</label> <input> <button>Send</button>", ["Name", "Send"]),
        (
            "Are you sure? <button>Yes</button> <button>No, keep it</button>",
            ["Are you sure?", "Yes", "No, keep it"],
        ),
        (
            "Size: <input type=radio> small <input type=RADIO> <b>very</b> large",
            ["Size:", "small", "<g1>very</g1> large"],
        ),
        ("Tick <input type=checkbox> to agree.", ["Tick {x1} to agree."]),
        (
            "Press <button>Yes</button> or <button>No</button>.",
            ["Press <g1>Yes</g1> or <g2>No</g2>."],
        ),
        ("<x-card><b slot=head>Maps</b>Come in<p>Now</x-card>", ["Maps", "Come in", "Now"]),
        ("<html lang=en>He said <i lang=fr>bonjour</i> to us.", ["He said {x1} to us."]),
        ("<ruby>猫<rt>ねこ</rt></ruby>が\n<ruby>寝 <rp>(<rt>ね<rp>)</ruby>る。", ["猫が寝る。"]),
        (
            "<ruby><rb>東<rb>京<rt>とう<rt>きょう</ruby>へ<ruby><b>行</b><rt>い</rt></ruby>く",
            ["東京へ<g1><g2>行</g2></g1>く"],
        ),
    ],
)
def test_the_model_reads_whole_sentences(page, lines):
    assert truth.lines_of(page, "html") == lines


@pytest.mark.parametrize(
    ("page", "source", "expected"),
    [
        ("<html lang=de><p lang=EN-US>cat", "en", '<html lang="it"><p lang="it">CAT'),
        ("<p>a <i lang=fr>chat</i>", "English", "<p>A <i lang=fr>chat</i>"),
        ("<body lang=en>a <i lang=fr>chat</i>", None, '<body lang="it">A <i lang=fr>chat</i>'),
        ("<html lang=en><p>Katze", "de", '<html lang="it"><p>KATZE'),
    ],
)
def test_only_a_language_other_than_the_pages_and_the_models_is_copied(page, source, expected):
    document = documents.rewrite(page, "html", truth.upper, name="page", direction=(source, "it"))
    assert document.text == expected


def test_a_translation_has_no_readings():
    page = "<p><ruby>猫<rt>ねこ</rt></ruby>と<ruby>犬<rt>いぬ</rt></ruby></p>"
    assert truth.translate(page, "html", lambda _: ["Cats and dogs"]) == "<p>Cats and dogs</p>"
    assert truth.translate(page, "html", truth.copy) == page


def test_an_option_submits_what_it_did():
    page = (
        '<select><option> dark\n red <option selected>"salt" &amp; oil</option><option value=b>blue'
    )
    old, new = (truth.parsed(text).find(".//select") for text in (page, upper(page)))
    assert new.value_options == ["dark red", '"salt" & oil', "b"] and new.value == old.value
    assert [option.text.strip() for option in new] == ["DARK RED", '"SALT" & OIL', "BLUE"]
    assert truth.translate(page, "html", truth.copy) == page


@pytest.mark.parametrize(
    "link",
    [
        '<a href="/tags/cats">#<span>cats</span></a>',
        '<span class="h-card"><a href="/@ann">@<span>ann@m.example</span></a></span>',
        '<a href="/"><span>https://www.</span><span>m.example/old/ca</span><span>ts</span></a>',
        '<a class="hashtag-cooked" href="/c"><span><svg></svg></span><span>cats</span></a>',
    ],
)
def test_a_hashtag_a_mention_or_an_address_stays_whole(link):
    assert truth.translate(f"see {link} now", "html", truth.reverse) == f"now {link} see"
    assert upper(f"see {link} now") == f"SEE {link} NOW"
