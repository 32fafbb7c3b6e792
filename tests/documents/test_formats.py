"""Whatever the translator returns, only a document's prose changes."""

import functools
import gettext
import io
import re
import subprocess
import sys

import pytest
import yaml

from tests.documents import truth
from tests.helpers import ROOT
from transformer import documents
from transformer.errors import InputError

MARKDOWN = """\
# 1. A *small* guide #

Wash with **clean water** and `soap`. Read [the guide](a_b.html "Title") or [the notes],
see <https://x.org>, https://y.org/a_b and ![a map](m.png) first.[^n]\\
It costs $5, or $x_1^2$ &amp; ~~more~~ <kbd>Ctrl</kbd> <!-- hidden --> <b>now</b>.

> [!NOTE]
> - [x] Quoted and
>   wrapped\x20\x20
>   twice
>   1. Deeper

Second heading
---

| Name | Use `a\\|b` |
|:--|--:|
| Soap | Soap |

Left | Right
--|--
one | two

<div align="center">
  Some <i>words</i>
  in HTML
</div>

<div translate="no">

Not this

</div>

```sh
echo code
```

    indented code

[^n]: A note
    that goes on.

[the notes]: /notes  'Notes'
"""
HTML = """\
<!DOCTYPE html>
<html id=top><head><title>A &lt; B page</title><style>p > a {}</style>
<script>if (a < b) x("</p>")</script></head>
<body><nav><a href='/'>Home</a> | <a href=/b>About us</a></nav>
<P CLASS=x title="a > b">One <b>bold <a href="?a&b">linked</a></b>
sentence<br>with <code>x < y</code>, <img src=a.png alt=Map> and<!-- c --> more.
<ul><li translate=no>Brand<li>Second &copy; item</ul>
<pre>  keep <b>this</b></pre><p>Ask <span translate="no">Big <i>Co</i></span> today.</p>
</body></html>
"""
SRT = """\
1
00:00:01,000 --> 00:00:03,500 X1:10
{\\an8}<i>The police arrested</i>
<i>the man</i> at <font color="red">the door</font>.

2
00:00:04,000 --> 00:00:05,000
- Where are you going?
- To the market
near the river.

3
00:00:06,000 --> 00:00:07,000
When the rain stops,

4
00:00:07,000 --> 00:00:08,000
we will all
go home.
"""
VTT = """\
WEBVTT - A film

STYLE
::cue { color: red }

NOTE Keep this
as it is

intro
00:01.000 --> 00:03.000 line:0 align:start
<v Ann>Salt &amp; <c.loud>pepper</c>, please.
<v Bob>Here <00:02.000>you <00:02.500>are.

00:04.000 --> 00:05.000
Thank you.
"""
PO = r"""# A comment.
msgid ""
msgstr ""
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: main.c:10
msgid "Open"
msgstr "Auf"

#| msgid "Say it"
msgctxt "menu"
msgid "\nSay \"yes\" to the\nquestion.\n\n  -a   all of it\n"
msgstr ""

#, c-format
msgid "%s has %5.2f%% of it."
msgstr ""

#, python-format
msgid "%s sent <a href=\"%s\">a link</a> to %d people."
msgstr ""

#, python-brace-format
msgid "No {name} in {{this}} {folder!r}."
msgstr ""

#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#, fuzzy
#~ msgid "Old"
#~ msgstr "Alt"

msgid "Last"
msgstr ""
"""
SAMPLES = {"md": MARKDOWN, "html": HTML, "srt": SRT, "vtt": VTT, "po": PO}
HOSTILE = [functools.partial(truth.hostile, seed=seed) for seed in range(25)]


def answered(text, kind, answer):
    return truth.translate(text, kind, lambda lines: [answer] * len(lines))


@pytest.mark.parametrize("kind", ["md", "html", "srt", "vtt"])
def test_only_prose_changes(kind, caplog):
    assert truth.translate(SAMPLES[kind], kind, truth.copy) == SAMPLES[kind]
    for translator in [truth.respell, truth.reverse, *HOSTILE]:
        truth.check(SAMPLES[kind], kind, translator)
    assert not caplog.records


def test_markdown_keeps_its_bytes():
    new = truth.translate(MARKDOWN, "md", truth.upper)
    for part in (
        "# 1. A *SMALL* GUIDE #\n",
        '`soap`. READ [THE GUIDE](a_b.html "TITLE") OR [THE NOTES][the notes], SEE <https://x.org>',
        "https://y.org/a_b AND ![A MAP](m.png) FIRST.[^n]\\\nIT COSTS $5, OR $x_1^2$ & ~~MORE~~",
        "> [!NOTE]\n> - [x] QUOTED AND WRAPPED  \n>   TWICE\n>   1. DEEPER\n",
        "| NAME | USE `a\\|b` |\n|:--|--:|\n| SOAP | SOAP |\n",
        '<div align="center">\n  SOME <i>WORDS</i> IN HTML\n</div>\n',
        "\nNot this\n",
        "[^n]: A NOTE THAT GOES ON.\n\n[the notes]: /notes  'Notes'\n",
    ):
        assert part in new


def test_the_translator_gets_whole_sentences_with_marks():
    assert truth.lines_of(HTML, "html") == [
        *("A < B page", "Home", "About us", "a > b", "Map"),
        "One <g1>bold <g2>linked</g2></g1> sentence <x3/> with {x4}, {x5} and<x6/> more.",
        *("Second © item", "Ask {x1} today."),
    ]
    assert truth.lines_of(SRT, "srt") == [
        "<g1>The police arrested the man</g1> at <g2>the door</g2>.",
        *("Where are you going?", "To the market near the river."),
        "When the rain stops, we will all go home.",
    ]


def test_prose_that_looks_like_a_mark_stays_prose():
    page = "<p>use &lt;g1&gt; or {x2} <b>here</b></p>"
    expected = "<p>USE &lt;g1&gt; OR {x2} <b>HERE</b></p>"
    assert truth.translate(page, "html", truth.upper) == expected


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        ("A **b** c", "<g1> x </g1>y", "**x** y"),
        ("A **b** c", "x<g1>「y」</g1>z", "x<strong>「y」</strong>z"),
        ("A `b` c", "1. x", "1\\. x`b`"),
        ("A b", "[a](http://x)", "\\[a\\](http\\://x)"),
        ("`a` or `b`", "{x1}{x2} x", "`a` `b` x"),
        ("A b", " \n", "A b"),
        ("See [[Page]] {{ a_b }}", "[[S]] {x1} {x2}", r"\[\[S\]\] [[Page]] {{ a_b }}"),
        (":::tip\nA b\n:::", "x", ":::tip\nx\n:::"),
        ("!!! note\n    A\n    b", "x", "!!! note\n    x"),
        ("# Title {#top}", "Titel", "# Titel {#top}"),
        ("See http://x.org now", "見る{x1}今", "見る<http://x.org>今"),
        ("A b\n---", "a | b", "a &#124; b\n---"),
        ("See www.x.org now", "見る{x1}今", "見る[www\\.x.org](<http://www.x.org>)今"),
    ],
)
def test_markdown_is_written_as_plainly_as_is_safe(source, answer, expected):
    assert answered(source, "md", answer) == expected


def test_front_matter():
    head = "title: A page # c\nslug: a-page\nsummary: >\n  Two\n  lines\nx:\n  title: Inner\n"
    for answer in ("Eine Seite", 'a: "b" #\n---', "null", "[1]"):
        front = answered(f"---\n{head}---\nText\n", "md", answer).split("\n---\n")[0]
        found, words = yaml.safe_load(front), " ".join(answer.split())
        assert found == {**yaml.safe_load(head), "title": words, "summary": words + "\n"}


def test_a_declared_charset_becomes_utf8():
    page = '<meta charset="latin1"><meta content="text/html; charset=x" http-equiv=Content-Type>'
    expected = page.replace("latin1", "utf-8").replace("=x", "=utf-8")
    assert truth.translate(page, "html", truth.upper) == expected


@pytest.mark.parametrize("answer", ["雨が止んだら帰ります。", "Ja"])
def test_no_cue_of_a_sentence_is_left_empty(answer):
    cues = answered(SRT, "srt", answer).strip().split("\n\n")[2:]
    first, second = (cue.split("\n")[2] for cue in cues)
    assert first and second and (first + second).strip("…") == answer


def test_a_sentence_does_not_run_over_a_long_pause():
    late = SRT.replace("00:00:07,000 --> 00:00:08,000", "00:01:07,000 --> 00:01:08,000")
    assert truth.lines_of(late, "srt")[-2:] == ["When the rain stops,", "we will all go home."]


@pytest.mark.parametrize(
    "markup",
    [
        *('<a href="{{ url }}" {% if a > b %}id=c{% endif %}></a>', "{% if a<b %}"),
        *("<?php echo $a->b; ?>", "<![if x]>", "<![what]>", "<!-->", "<!-- a -- > b --!>", "</>"),
        *("<b><p></p></b>", '<svg viewBox="1"><title/></svg>', "<textarea>a <!-- b</textarea>"),
    ],
)
def test_html_that_a_parser_might_spoil(markup):
    assert truth.translate(f"one {markup} two&", "html", truth.upper) == f"ONE {markup} TWO&amp;"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("x <G1> y </G1> {X3} z", "x <b>y <img></b> <img id=2> z"),
        ("x <g1>y {x2}{x3}</g1> z", "x <b>y <img></b><img id=2> z"),
        ("{x3}{x3}</g1>x <g9>y <g1>z</g1>", "<img id=2> x y <b>z<img></b>"),
        ("<g1>x {x3} y</g1>{x2}", "<b>x <img></b><img id=2> y"),
        ("x", "x<b><img></b><img id=2>"),
    ],
)
def test_spoiled_marks_are_mended(answer, expected):
    assert answered("a <b>b <img></b> <img id=2> c", "html", answer) == expected


def test_po_comments_stay():
    head = '#. First\n#tight\n#: a.c:1\n#: b.c:2\nmsgid "a"\n'
    tail = '\n#. Why\n#~| msgid "Older"\n#~ msgid "Old"\n#~ msgstr "Alt"\n# The end.\n'
    new = truth.translate(head + 'msgstr ""\n' + tail, "po", truth.upper)
    assert new.endswith(head.replace("msgid", "#, fuzzy\nmsgid") + 'msgstr "A"\n' + tail)


@pytest.mark.skipif(not truth.MSGFMT, reason="gettext's msgfmt is not installed")
def test_po_escapes_keep_their_meaning():
    sources = (r"\033[1mbold\033[0m\a", r"c:\\033 \"d\"", "one\u2028two\vthree")
    text = "".join(f'msgid "{source}"\nmsgstr ""\n' for source in sources)
    new = truth.translate(text + 'msgid "old"\nmsgstr "\\x1b."', "po", truth.upper)
    command = [truth.MSGFMT, "--use-fuzzy", "--output-file=-", "-"]
    compiled = subprocess.check_output(command, input=new.encode())
    read = gettext.GNUTranslations(io.BytesIO(compiled)).gettext
    assert read("\033[1mbold\033[0m\a") == "\033[1mBOLD\033[0m\a"
    assert read('c:\\033 "d"') == 'C:\\033 "D"'
    assert read("one\u2028two\vthree") == "ONE\u2028TWO\vTHREE"
    assert read("old") == "\x1b."


def test_po_entries():
    truth.check(PO, "po", truth.respell)
    found = truth.messages(truth.translate(PO, "po", truth.upper))
    assert found[1].string == '\nSAY "YES" TO THE\nQUESTION.\n\n  -A   ALL OF IT\n'
    assert found[4].string == "NO {name} IN {{THIS}} {folder!r}."
    assert truth.messages(truth.translate(PO, "po", truth.reverse))[2].string == (
        "it. of %%%2$5.2f has %1$s"
    )


@pytest.mark.parametrize(
    ("language", "forms"),
    [("de", ["ONE FILE", "%d FILES"]), ("ru", ["%d FILES"] * 3), ("ja", ["%d FILES"])],
)
def test_plural_forms_follow_the_language(language, forms):
    named = PO.replace('"Content', f'"Language: {language}\\n"\n"Content')
    for text, option in ((PO, language), (named, None)):
        new = truth.translate(text, "pot", truth.upper, option)
        assert re.findall(r'msgstr\[\d\] "(.*)"', new) == forms


@pytest.mark.skipif(not truth.MSGFMT, reason="gettext's msgfmt is not installed")
def test_msgfmt_accepts_the_result():
    languages = ["de", "ru", "ar", "ja", "yo", "pt-BR"] * 5
    for translator, language in zip(truth.TRANSLATORS + HOSTILE, languages, strict=True):
        new = truth.translate(PO, "po", translator, language)
        assert not truth.msgfmt_errors(new) + truth.msgfmt_errors(new, "--use-fuzzy")


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("md", "a\n\n" + ">" * 500 + " deep", "it, line 3: .*100 levels"),
        ("md", "[" * 5000 + "a", "line 1: .*100 levels"),
        ("md", "*a **b " * 200 + "c** d* " * 200, "100 levels"),
        ("md", "a" * 50_001, "line 1: this paragraph is over the limit"),
        ("md", "a\0", "line 1: .* is not text"),
        ("md", "> # a\nb\n" * 2000, "too tangled"),
        ("md", "- $$a\n" * 2000, "too tangled"),
        ("md", "|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 300, "too tangled"),
        ("md", "|a|b|\n|-|-|\n" + "|a" * 30_000, "line 3: this row is over the limit"),
        ("html", "a\n&#" + "9" * 5000, "line 2: .* is not text"),
        ("html", "\n" + "<div>" * 500, "line 2: .*100 levels"),
        ("html", "<p>a\n<a href='b>c", "line 2: a tag or a comment"),
        ("html", "<script>a", "never closed"),
        ("srt", SRT.replace("04,000 -->", "04,000 ->"), "line 7: .*time stamps"),
        ("srt", SRT.replace("00:00:04,000 --> 00:00:05,000\n", ""), "line 6: .*no cue"),
        ("srt", "Just text\n", "line 1"),
        ("vtt", SRT, "line 1: .*WEBVTT"),
        ("vtt", VTT + "\nStray\n", "line 17"),
        ("po", 'msgid "a"\nmsgstr ""\n\nmsgid "b\nmsgstr ""', "line 4"),
        ("po", 'msgid "a"\nmsgstr ""\nmsgid "a"\nmsgstr ""', "line 3: .*same msgid"),
        ("po", 'msgid "a"\nmsgstr ""\n\nmsgid "b"', "line 4"),
        ("po", 'msgid "a"\nmsgstr ""\n\nmsgctxt "b"', "line 4"),
        ("po", 'msgid "a"\nmsgid_plural "b"\nmsgstr ""', "line 1: msgid_plural"),
        ("po", str(ROOT / "README.md"), "line 1: this is no valid entry"),
        ("html", '<script><!--\nw("<script></script>"); more() //--></script>', "end is unclear"),
        ("vtt", VTT.replace("04.000 -->", "04.000 ->"), "line 14: .*no cue"),
        ("vtt", VTT.replace("--> 00:05.000", "--> soon"), "line 14: .*time stamps"),
        ("po", PO, "--target_language"),
        ("po", PO.replace("INTEGER", "2"), "Plural-Forms is not valid"),
        ("docx", "a", "no kind of document"),
        ("md", "a" * (documents.MAX_CHARACTERS + 1), "over the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_malformed_document_is_refused_before_any_translation(kind, text, message):
    with pytest.raises(InputError, match=message):
        truth.translate(text, kind, pytest.fail, language=None)


def test_the_parsers_are_imported_only_when_used():
    code = """import sys, transformer.documents
assert not {"markdown_it", "babel", "yaml", "polib", "pysubs2"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "kept",
    [
        "{% highlight python %}\nif a:\n\n    print(b)\n{% endhighlight %}",
        "{{< highlight go >}}\nvar a\n{{< /highlight >}}",
        "::: package.module\n    options:\n      show: true",
        "[[Main Page]] ![[my photo.png]] \\(x + the\\)",
    ],
)
def test_the_code_of_site_generators_is_kept(kept):
    page = "One\n: Two\n\n%s\n\nThree\n"
    found = documents.translate(page % kept, "md", truth.upper, name="a")
    assert found == page.upper().replace("%S", kept)


@pytest.mark.parametrize("speakers", [("JOHN: ", "MARY: "), (">> ", ">> "), ("- ", "- ")])
def test_each_speaker_is_translated_alone(speakers):
    cue, said = "1\n00:00:01,000 --> 00:00:02,000\n{}Where to\n{}Home\n".format(*speakers), []
    documents.translate(cue, "srt", lambda lines: said.extend(lines) or lines, name="a")
    assert [line.split(": ")[-1] for line in said] == ["Where to", "Home"]
