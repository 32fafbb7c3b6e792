"""A message keeps its syntax and loses no prose, in a catalogue and as a plain line."""

import random
import re
import types

import babel
import polib
import pyicumessageformat
import pytest

import transformer
from benchmarks import scripted
from benchmarks.messages import restructured
from tests.documents import truth
from transformer import documents
from transformer.documents import directives
from transformer.documents.transcript import ParagraphLog
from transformer.errors import InputError
from transformer.messages import markup
from transformer.messages.accelerators import Accelerators
from transformer.translation import alignment
from transformer.translation.text import spans


@pytest.fixture(autouse=True)
def no_attention(monkeypatch):
    def refuse(*_):
        raise InputError("This spares compiling it.")

    monkeypatch.setattr(alignment, "attention", refuse)


def as_entry(message, translator=truth.upper, flag="", memory=None, **context):
    """Returns the translation of a catalogue's message, which is "" if it stays empty."""
    formats, recall = {flag} - {""}, memory and memory.get
    log = ParagraphLog({}, recall)
    directives.translated(message, formats, log, **context)
    log = ParagraphLog(dict(zip(log.lines(), translator(log.lines()), strict=True)), recall)
    translation = directives.translated(message, formats, log, **context)
    assert [paragraph.is_left for paragraph in log.paragraphs] in ([], [not translation])
    return translation


def as_line(message, script=str.upper, **options):
    return scripted.translator(lambda text, _: script(text)).translate([message], **options)[0]


def by_table(table):
    return lambda lines: [table[line] for line in lines]


@pytest.mark.parametrize(
    ("source", "plain", "answer", "expected"),
    [
        ("Q&uit now", "Quit now", "Jetzt aufhören", "Jetzt a&ufhören"),
        ("Show &margins", "Show margins", "Immer mit Rand", "Immer &mit Rand"),
        ("&View", "View", "Übersicht", "Ü&bersicht"),
        ("Paste _Special…", "Paste Special…", "Вставить…", "_Вставить…"),
        ("&View...", "View...", "表示...", "表示(&V)..."),
        ("表示(&V)", "表示", "Overview", "O&verview"),
        ("&Cut && paste", "Cut & paste", "Couper & coller", "&Couper && coller"),
        ("&Undo\tCtrl+Z", "Undo", "Zurück", "Z&urück\tCtrl+Z"),
        ("Percent &gain", "Percent gain", "%-ändern", "%-ä&ndern"),
        ("Try it. ::", "Try it.", "Probier es.", "Probier es. ::"),
        ("Try this::", "Try this:", "Essayez ceci :", "Essayez ceci::"),
    ],
)
def test_the_model_reads_a_label_without_its_mark(source, plain, answer, expected):
    assert as_entry(source, by_table({plain: answer})) == expected
    assert as_line(source, {plain: answer}.__getitem__) == expected


def test_a_mark_goes_into_the_prose():
    assert as_entry("&Send <b>%s</b>", by_table({"Send <g1>{x2}</g1>": "<g1>{x2}</g1> weg"})) == (
        "<b>%s</b> &weg"
    )


def test_a_label_finds_the_plain_text_in_a_memory():
    memory = {"Clear": "Leeren"}
    assert as_entry("C&lear", lambda lines: [], memory=memory) == "&Leeren"
    assert as_line("_Clear", pytest.fail, memory=memory) == "_Leeren"


@pytest.mark.parametrize(
    "text",
    [
        *("Ask R&D", "Call AT&T", "Salt & oil", "Barnes&Noble", "Use drag&drop", "See&nbsp;it"),
        *("Bad user_id", "Set line_width", "Open a.org/?a=1&bc=2", "Run `a &b`", "Use __init__"),
        *("Hi %(a_bc)s", "Hi {my_one}", "Be _very_ calm", "Help_-_Tools"),
    ],
)
def test_other_marks_are_no_accelerators(text):
    catalogue = Accelerators(["&File", "_Edit", "Drag a line and drop it", text])
    assert Accelerators().removed(text).text == catalogue.removed(text).text == text


@pytest.mark.parametrize(
    "label", ["Pre_ferences", "Close the win_dow", "Inter&rupt", "Go _back", "Go U&p", "Over_draw"]
)
def test_a_doubtful_mark_counts_in_a_catalogue_that_has_clear_ones(label):
    assert Accelerators([label, "&File", "_Edit", "Draw over it, and up"]).removed(
        label
    ).text == re.sub("[&_]", "", label)
    assert Accelerators([label, "File"]).removed(label).text == label


def test_a_lone_line_has_an_accelerator_in_a_capitalised_word_of_the_vocabulary(trained_run):
    lines = ["Th_e dog sleeps", "The dog sleeps", "Zq_e dog sleeps", "The d_og sleeps"]
    marked, plain, unknown, lower_case = transformer.load(trained_run).translate(lines)
    assert marked.count("_") == 1 and marked.replace("_", "") == plain and "Hund" in plain
    assert "Zq_e" in unknown and "d_og" in lower_case


def formatted(message, language, **values):
    """Formats an ICU message from another parser's tree, with Babel's plural rules."""
    locale = babel.Locale.parse(language)

    def shown(node):
        if isinstance(node, str):
            return node
        value, options = values[node["name"]], node.get("options")
        if not options:
            return str(value - node.get("offset", 0)) if node.get("hash") else str(value)
        key = value
        if node["type"] != "select":
            rule = locale.plural_form if node["type"] == "plural" else locale.ordinal_form
            key = f"={value}" if f"={value}" in options else rule(value - node.get("offset", 0))
        branch = options.get(key, options["other"])
        offset = {"offset": node.get("offset", 0)}
        return "".join(
            shown(x | offset if "hash" in x and not isinstance(x, str) else x) for x in branch
        )

    return "".join(map(shown, pyicumessageformat.Parser().parse(message)))


@pytest.mark.parametrize("language", ["de", "fr", "ru", "ja", "ar"])
@pytest.mark.parametrize(
    "message",
    [
        "We saw {n, plural, one {a fox} other {# foxes}} near {who}.",
        "{n, plural, =0 {No owl} =1 {An owl} other {{n} owls}} of 24 can''t see '{' it '}' #1",
        "{who, select, ann {She has} other {They have}} {n, plural, one {a key} other {# keys}}",
        "{n, plural, one {A cat} other {# cats}} and {m, plural, one {a hen} other {# hens}}",
        "{n, plural, offset:1 =0 {Nobody} =1 {{who}} one {{who} and a pal} other {# more}} came",
    ],
)
def test_a_plural_reads_as_its_source_does_for_every_number(message, language):
    translation = as_entry(message, language=language)
    assert as_line(message).upper() == as_entry(message).upper()
    for n in (0, 1, 2, 3, 11, 21, 24, 101):
        for values in ({"n": n, "m": 1, "who": "ann"}, {"n": n, "m": 21, "who": "BO"}):
            expected = formatted(message, "en", **values).upper()
            assert formatted(translation, language, **values).replace("ann", "ANN") == expected


def test_each_category_is_translated_as_a_sentence_with_one_of_its_numbers():
    polish = {"I own 1 cat.": "Mam 1 kota.", "I own 24 cats.": "Mam 24 koty."}
    polish |= {"I own 25 cats.": "Mam wiele kotów."}  # The number is lost, so this cannot count.

    def translator(lines):
        return [polish.get(line, "Mam {x1} kotów.") for line in lines]

    assert as_entry(
        "I own {n, plural, one {# cat} other {# cats}}.", translator, language="pl"
    ) == (
        "{n, plural, one {Mam # kota.} few {Mam # koty.} many {Mam # kotów.} other {Mam # kotów.}}"
    )


def test_ordinals_get_the_categories_of_the_language():
    french = {"1st lap": "1er tour", "25th lap": "25e tour"}
    message = "{n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}} lap"
    translation = as_entry(message, lambda lines: map(french.get, lines, lines), language="fr")
    assert translation == "{n, selectordinal, one {#er tour} other {#e tour}}"


def test_a_line_gets_the_categories_of_the_language_in_its_prefix():
    line = "{n, plural, one {# cat} other {# cats}}"
    prefix = "translate English to Romanian: "
    translation = as_line(line, lambda text: text.removeprefix(prefix).upper(), prefix=prefix)
    assert translation == "{n, plural, one {# CAT} few {# CATS} other {# CATS}}"


def test_the_models_signs_stay_text_in_a_branch():
    rng = random.Random(0)
    for _ in range(200):
        before, after = ("".join(rng.choices("a'{}#", k=4)) for _ in range(2))
        message = as_entry("{n, plural, other {a {b}}}", lambda _: [f"{before}{{x1}}{after}"])  # noqa: B023
        assert formatted(message, "en", n=2, b="B") == f"{before}B{after}"


@pytest.mark.parametrize(
    "message",
    [
        "{n, plural, one {a cat}}",
        "{n, plural, other {a cat}",
        "{a, select, other {" * 500 + "cat" + "}}" * 500,
        "{a, select, b {cat} other {dog}} " * 500,
    ],
    ids=["no other", "open", "deep", "wide"],
)
def test_a_malformed_or_huge_choice_stays_empty(message):
    assert as_entry(message, lambda lines: [pytest.fail(line) for line in lines]) == ""


RESTRUCTURED = [
    "Set ``a *b* c`` or :py:func:`~a.b` now, and see |name|, [1]_, Site_ and `the site`_.",
    "Read :ref:`the long tale <tale-1>` or :gh:`our own code <a/b>` with *great* care::",
    "The `home page <https://a.org/b_c>`_ is **not ``None`` at all** (``x``).",
    "Write ```a <b>`_`` for a link",
    "Open :file:`a.txt`: it is new",
    "Call :meth:`a.run() <a.App.run>` with \\*args",
]


def glued(lines):
    """Reverses the words, and leaves no spaces, as a translation into Chinese may."""
    return [line.replace(" ", "") for line in truth.reverse(lines)]


@pytest.mark.parametrize("message", RESTRUCTURED)
def test_docutils_finds_the_same_markup(message):
    translations = [as_entry(message, way) for way in (truth.upper, truth.reverse, glued)]
    translations += [as_line(message), as_line(message, lambda text: text.replace(" ", "字"))]
    for translation in translations:
        assert restructured(translation) == restructured(message), translation


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("see :ref:`the tale <tale>`, *now*", "SEE :ref:`THE TALE <tale>`, *NOW*"),
        ("see `my page <a.html>`__ or :term:`hook`", "SEE `MY PAGE <a.html>`__ OR :term:`hook`"),
        ("use `rm x` to **drop _all_** of it", "USE `rm x` TO **DROP _ALL_** OF IT"),
        ('a [big `x` file](b/c "t") or ![cat](d)', 'A [BIG `x` FILE](b/c "t") OR ![CAT](d)'),
        ("a [page][ref], ~~no~~ <code>ls</code>", "A [PAGE][ref], ~~NO~~ <code>ls</code>"),
        ("files (*.py;*.md) of 2*3*4 bytes", "FILES (*.py;*.md) OF 2*3*4 BYTES"),
    ],
)
def test_labels_are_translated_and_the_rest_is_copied(message, expected):
    assert as_entry(message) == as_line(message) == expected


@pytest.mark.parametrize(
    "placeholder",
    [
        *(":name", "%[2]v", "%+v", "%<n>5.1f", "%{n}", "%1$tY", "%,d", "%L1", "%*d", "%<PRIu64>"),
        *("{n:>5}", "%lld", "%1$@", "%#@n@", "%name%", "{{ limit }}", "$name", "[X0X][X5X]"),
        "https://a.org/b%20c",
    ],
)
def test_lines_and_messages_have_the_same_placeholders(placeholder):
    message, expected = f"we see {placeholder} here", f"WE SEE {placeholder} HERE"
    assert as_entry(message) == as_line(message) == expected
    assert {token.kind for token in markup.tokens(message)} == {"word"}


def test_the_plural_forms_of_laravel_stay_apart():
    assert as_entry("{1} a cat|[2,*] :n big cats", truth.reverse) == "cat a {1}|[2,*] cats big :n"


FLAGGED = [
    ("go", "%s has %5.2f%%", "%%%5.2[2]f has %[1]s"),
    ("go", "%[1]v has % x", "%[1]v has % x"),
    ("go", "%[1]v has %[2]q", "%[2]q has %[1]v"),
    ("rust", "{} has {:?} {{", "{{ {1:?} has {0}"),
    ("rust", "{a} has {0:>5}", "{0:>5} has {a}"),
    ("ruby", "%<a>s has %{b}", "%{b} has %<a>s"),
    ("ruby", "%s has %d", "%2$d has %1$s"),
    ("rust", "{} has {a} {}", "{1} {a} has {0}"),
    ("c", "%s has %<PRIu64> bytes", "bytes %2$<PRIu64> has %1$s"),
    ("c", "%s has %m at %d", "%2$d at %m has %1$s"),
    ("php", "%s has %d", "%2$d has %1$s"),
    ("objc", "%@ has %ld", "%2$ld has %1$@"),
    ("lua", "%q has %d", "%q has %d"),
    ("java-printf", "%s has %,d%nat %tY", "%2$,d has %1$s%n%3$tY at"),
    ("java-printf", "%tY has %<tm", "%tY has %<tm"),
    ("qt", "%1 has %L2 of 50%", "50% of %L2 has %1"),
    ("qt-plural", "see %n cats", "cats %n see"),
]


@pytest.mark.parametrize(("flag", "message", "expected"), FLAGGED)
def test_reordered_directives_keep_their_arguments(flag, message, expected):
    assert as_entry(message, truth.reverse, flag) == expected


@pytest.mark.skipif(not truth.MSGFMT, reason="gettext's msgfmt is not installed")
def test_msgfmt_accepts_whatever_the_model_writes():
    catalogue = polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    ways = [truth.reverse, glued, *(lambda x, seed=n: truth.hostile(x, seed) for n in range(40))]
    for index, translator in enumerate(ways):
        for flag, message, _ in FLAGGED:
            entry = polib.POEntry(
                msgctxt=f"{flag} {index}", msgid=message, flags=[f"{flag}-format"]
            )
            entry.msgstr = as_entry(message, translator, flag)
            catalogue.append(entry)
    assert catalogue.percent_translated() > 90
    assert not truth.msgfmt_errors(str(catalogue))


def filled_plural(singular, plural, flag, translator):
    entry = polib.POEntry(msgid=singular, msgid_plural=plural, flags=[f"{flag}-format"])
    entry.msgstr_plural = {0: "", 1: ""}
    text, _ = documents.rewrite(str(entry), "po", translator, name="a.po", language="pl")
    return list(polib.pofile(text)[0].msgstr_plural.values())


def polish(lines):
    nouns = {"24 cats": "24 koty", "25 cats": "25 kotów", "cats": "kotów", "cat": "kot"}
    return [re.sub("|".join(nouns), lambda noun: nouns[noun[0]], line) for line in lines]


@pytest.mark.parametrize(
    ("flag", "message"),
    [("c", "%s: %lu cat"), ("python", "%(who)s : %(count)s cat"), ("qt", "%1: %n cat")]
    + [("python-brace", "{} cat"), ("kde", "%1 cat")],
)
def test_each_form_of_gettext_is_translated_with_one_of_its_numbers(flag, message):
    forms = filled_plural(message, message + "s", flag, polish)
    assert forms == [message.replace("cat", noun) for noun in ("kot", "koty", "kotów")]


def test_a_form_whose_number_moves_or_goes_is_translated_with_its_directive():
    forms = filled_plural("%d cat in %s", "%d cats in %s", "c", truth.reverse)
    assert forms[1:] == ["%2$s in cats %1$d"] * 2
    forms = filled_plural("%d cat", "%d cats", "c", lambda x: [y.replace("24", "few") for y in x])
    assert forms[1:] == ["%d cats"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "it`s what we can`t do",
        "cannot move `this' to `that' (`here')",
        "``come in,'' she said, ``and sit''",
        "<Esc> closes it",
    ],
)
def test_prose_that_resembles_markup_is_translated(text):
    expected = text.upper().replace("ESC", "Esc")
    assert as_entry(text) == as_line(text) == expected


def test_a_model_without_backticks_reads_them_as_quotes():
    tokenizer = types.SimpleNamespace(unlearned_characters=lambda text: "`")
    assert spans.extract("can`t move `this'", tokenizer, 1) == ("can't move 'this'", {})
    assert spans.expanded(*spans.extract("press ` now", tokenizer, 1)) == "press ` now"


def test_a_pair_of_weblates_placeholders_stays_around_its_words():
    line = "[X0X] was [X7X]not saved[X19X]."
    assert as_line(line) == line.upper()


def test_a_label_that_loses_its_words_is_translated_without_its_ending():
    assert as_line("&Browse...", {"Browse...": "...", "Browse": "Blättern."}.get) == "&Blättern..."


def test_a_line_break_of_kde_divides_sentences():
    message = "<filename>%1</filename> is gone<nl/>try again"
    assert as_entry(message, truth.reverse, "kde-kuit").endswith("<nl/>again try")


def test_directives_that_go_back_into_their_order_are_doubted():
    translator = scripted.translator(lambda text, _: " ".join(text.split()[::-1]))
    entries = [f'#, {flag}-format\nmsgid "%s {flag} %d"\nmsgstr ""\n' for flag in ("c", "python")]
    c, python = polib.pofile(translator.translate_document("\n".join(entries), "po"))
    assert (c.msgstr, "repaired" in c.tcomment) == ("%2$d c %1$s", False)
    assert (python.msgstr, "repaired" in python.tcomment) == ("%s python %d", True)
