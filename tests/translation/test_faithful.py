"""What comes through a translation, whatever the model writes."""

import dataclasses
import json
import random
import re
import xml.etree.ElementTree as xml

import pytest

import transformer
from tests.helpers import write_lines
from transformer import Translator
from transformer.data.preparation import augmentation, task_detection
from transformer.inference import generation
from transformer.inference.loading import open_model
from transformer.translation import doubts, model_task
from transformer.translation.text import sentences

DOG, HUND = "The old dog sees the cat.", "Der alte Hund sieht die Katze."
WORDS = [
    *("https://example.org/a_(b)?x=1&Y=2#z", "www.example.co.uk/Path", "Anna.Berg+x@example.org"),
    *("{name}", "{{ user.name }}", "${HOME}", "$USER", "%s", "%1$5.2f", "%(n)d", "[NAME]", "{}"),
    *("{n, number, percent}", "@anna_b", "Report.Final.pdf", "/etc/my.conf"),
    *("Łódź", "北京", "6668853222", "1,999,942"),
    *("src/main.rs", "--max-length", "a94a8fe5", "max_length", "$x", "1½", "&amp;", "₹500"),
    *("10²", "m²", "H₂O", "10⁻³", "2<sup>8</sup>", "1945<sup><a href='#n'>2</a></sup>"),
]
POINTS = [
    "😀",
    "👩‍🔬",
    "👍🏽",
    "🇰🇪",
    "❤️",
    "1️⃣",
    "™",
    "&nbsp;",
    "<br>",
    "<img src='a.png'/>",
    "\U000f0001",
]


@pytest.fixture
def writes(translator, monkeypatch):
    """Has the model write what a function makes of the text that it reads."""

    def set_up(function):
        def generate(members, config, end, requests, **_):
            texts = (function(translator.tokenizer.decode(x.source)) for x in requests)
            tokens = (translator.tokenizer.sentence(text, target=True) for text in texts)
            return [[generation.Output(ids, -0.1)] for ids in tokens]

        monkeypatch.setattr(generation, "generate", generate)

    return set_up


def test_each_item_comes_through_a_model_that_has_met_none(translator):
    lines = [f"The old dog {item} sees the cat." for item in WORDS + POINTS]
    for item, output in zip(WORDS + POINTS, translator.translate(lines), strict=True):
        assert output.count(item) == 1 and "Hund" in output and "Katze" in output, output


def test_an_item_takes_the_place_of_its_placeholder(translator, writes):
    writes(lambda text: " ".join(reversed(text.rstrip(".").split())) + ".")
    outputs = translator.translate([f"See {item} now." for item in WORDS])
    assert outputs == [f"now {item} See." for item in WORDS]


@pytest.mark.parametrize(
    ("line", "read"),
    [
        *((f"See {item}. Do not go.", ["See X1.", "Do not go."]) for item in WORDS[:18]),
        ("Milk<br>Eggs\tBread", ["Milk", "Eggs", "Bread"]),
        ("The old<br>dog,\tAnna", ["The old dog,", "Anna"]),
        ("<b>Price</b><b>Free</b>", ["Price", "Free"]),
        ("See <b>19</b><i>99</i> dogs", ["See 19 99 dogs"]),
        ("See the dog<sup>2</sup> now", ["See the dog now"]),
    ],
)
def test_what_the_model_reads_at_once(translator, writes, line, read):
    seen = []
    writes(lambda text: seen.append(text) or text)
    translator.translate([line])
    assert seen == read


def test_a_documents_breaks_and_exponents_stay_where_they_are(translator, writes):
    writes(lambda text: text.replace("dog", "Hund"))
    page = "<p>A dog<br>The dog has 2<sup>8</sup> H<sub>2</sub>O.<br>Old dog<sup>[1]</sup> here</p>"
    for kind in ("html", "md"):
        assert translator.translate_document(page, kind) == page.replace("dog", "Hund")
    assert translator.translate([r"A dog.\nThe dog."]) == [r"A Hund.\nThe Hund."]


def test_a_term_counts_in_any_heading_and_as_a_span(translator):
    lines = ["The Old Dog Sees The Cat.", DOG.upper(), "The dog sees example.com."]
    outputs = translator.translate(
        lines, glossary={"Old Dog": "Pferd", "example.com": "example.de"}
    )
    assert "Pferd" in outputs[0] and "PFERD" in outputs[1] and "example.de" in outputs[2]


def test_a_term_in_the_place_of_another_word_is_doubted(translator, writes):
    writes(lambda text: "Der alte Hund sieht die Katze.")
    right, wrong = (translator.search([DOG], glossary={"dog": x}) for x in ("Hund", "Katze"))
    assert (right[0][0].doubts, wrong[0][0].doubts) == ([], ["misplaced term"])


def test_a_letter_that_the_model_cannot_write_is_avoided(translator, monkeypatch):
    ((usual,),) = translator.search([DOG])
    monkeypatch.setattr(translator.tokenizer, "unknown_token", usual.tokens[2])
    ((result,),), ((raw,),) = (translator.search([DOG], raw=raw) for raw in (False, True))
    assert usual.tokens[2] not in result.tokens and raw.tokens == usual.tokens


def test_format_specifiers_without_numbers_keep_their_order(translator, writes):
    writes(lambda text: " ".join(reversed(text.split())))
    plain, numbered = translator.search(["%s has %d dogs", "%1$s has %2$d dogs"])
    assert (plain[0].text, plain[0].doubts) == ("dogs %s has %d", ["repaired"])
    assert (numbered[0].text, numbered[0].doubts) == ("dogs %2$d has %1$s", [])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("The old <b>dog</b> sees the cat.", "Der alte <b>Hund</b> sieht die Katze."),
        ("<i>The <b>old</b> dog</i> sees the cat.", "<i>Der <b>alte</b> Hund</i> sieht die Katze."),
        ("Today the dog <b>sees</b> the cat.", "Heute <b>sieht</b> der Hund die Katze."),
        (f'<p a="B. C">{DOG} {DOG}</p> 🎉', f'<p a="B. C">{HUND} {HUND}</p> 🎉'),
        (f"{DOG} 😀 <b>{DOG}</b>", f"{HUND} 😀 <b>{HUND}</b>"),
        ("The old dog sees the cat 😀.", "Der alte Hund sieht die Katze 😀."),
        (DOG.upper(), HUND.upper()),
        (f"<a href='/x'>{DOG.upper()}</a>", f"<a href='/x'>{HUND.upper()}</a>"),
        (DOG.title(), HUND),
        ("\u200eThe o\xadld dog\u200b sees the\u2060 cat.", HUND),
        *((f"{marker} {DOG}", f"{marker} {HUND}") for marker in ("1.", "  -", "(b)", "> * [x]")),
        *((line, line) for line in ("|", "19.99", "00:01:12,500 --> 00:01:15,000", "{name}: %s")),
    ],
)
def test_a_line_and_its_translation(translator, line, expected):
    assert translator.translate([line]) == [expected]


def test_tags_stay_nested_and_items_stay_single_whatever_is_written(translator, writes):
    rng, words = (
        random.Random(0),
        ["Hund", "X1", "X2", "25", "18", "sieht,", "die", ".", "(", "ab-cd"],
    )
    writes(lambda text: " ".join(rng.choices(words, k=rng.randrange(9))))

    def prose(names):
        parts = []
        while names and rng.random() < 0.85:
            name = names.pop()
            kinds = ["dog", "The cat.", "sees", f"{{{name}}}", f"<{name}/>"]
            parts.append(
                rng.choice(kinds) if rng.random() < 0.6 else f"<{name}>{prose(names)}</{name}>"
            )
        return "".join(part + rng.choice(("", " ", " ")) for part in parts)

    def shape(line):
        root = xml.fromstring(f"<r>{line}</r>")
        return sorted(x.tag for x in root.iter()), sorted(re.findall(r"\{\w\}", line))

    lines = [prose(list("abcdefghij")) for _ in range(300)]
    for line, output in zip(lines, translator.translate(lines), strict=True):
        assert shape(output) == shape(line)


def test_a_plain_line_is_decoded_as_raw_and_raw_changes_nothing(translator, corpus, writes):
    lines = corpus.test.sources[:8]
    assert translator.search(lines, n_best=2) == translator.search(lines, n_best=2, raw=True)
    read = []
    writes(lambda text: read.append(text) or "Hund")
    lines = ["1. THE DOG. The {cat}\xad 😀", "19.99"]
    assert translator.translate(lines, raw=True) == ["Hund"] * 2 and read == lines


def test_the_ban_on_repeats_spares_what_the_source_repeats(translator):
    line = "The old dog sees the old dog."
    (free,), (banned,) = (translator.translate([line], no_repeat_ngram=n) for n in (0, 1))
    assert banned == free != translator.translate([line], no_repeat_ngram=1, raw=True)[0]


def test_alignments_count_the_words_as_given_and_as_written(translator):
    ((result,),) = translator.search([f"1. 😀 {DOG.upper()}"], alignments=True)
    assert result.alignments == " ".join(f"{i}-{i}" for i in range(8))


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("en", "Well . . . take 2 tsp. of it to Mt. Kenya (is it far?) at 7 p.m. ET on Jan. 5."),
        ("en", "Berg et al. (2019) and J. K. Lang said so... and then left Yahoo! for good."),
        (None, "Karl V. kam am 14. März in den 3. Stock."),
        ("German", "Er kauft z. B. Brot und ca. 40 Eier."),
    ],
)
def test_one_sentence_stays_one(language, line):
    assert sentences.split(f"{line} Then he left.", language) == [line, "Then he left."]


def test_a_corpus_tells_which_rules_hold(corpus):
    pairs = list(corpus.train)[:600]
    assert (
        task_detection.rules_of(pairs)
        == task_detection.rules_of(pairs[:5])
        == list(task_detection.RULES)
    )
    cyrillic = str.maketrans("abcdefghiklmnoprstuvw", "абцдефгхиклмнопрстувш")
    threes = [pairs[i : i + 3] for i in range(0, 600, 3)]
    others = {
        "transliteration": [(x, x.translate(cyrillic)) for x, _ in pairs],
        "correction": [(x.replace("ee", "e"), x) for x, _ in pairs],
        "summaries": [(" ".join(x for x, _ in group), group[0][1]) for group in threes],
        "answers": [(x, y) for (x, _), (_, y) in zip(pairs, pairs[1:], strict=False)],
        "spelling out": [(x.split()[1], " ".join(x.split()[1])) for x, _ in pairs],
        "language": [(y,) for _, y in pairs],
    }
    assert {
        name: task_detection.rules_of(group) for name, group in others.items()
    } == dict.fromkeys(others, [])
    paragraphs = [tuple(map(" ".join, zip(*group, strict=True))) for group in threes]
    assert "sentences" not in task_detection.rules_of(paragraphs)
    spelled = [(f"{x} 250", f"{y} zweihundert") for x, y in pairs]
    assert set(task_detection.RULES) - set(task_detection.rules_of(spelled)) == {"numbers"}


def test_a_published_model_is_a_translator_by_its_prefix(trained_run):
    trained = open_model(trained_run)
    published, config = dataclasses.replace(trained, rules={}), trained.config.decode
    prefixes = ("", "summarize: ", "translate German to English: ")
    assert [bool(model_task.rules(published, config, x)) for x in prefixes] == [False, False, True]
    assert model_task.language(published, config, prefixes[2]) == "German"
    assert model_task.rules(trained, config, "") and not model_task.rules(
        trained, config, "summarize: "
    )
    other = Translator(dataclasses.replace(trained, rules={"": []}))
    assert other.translate([DOG.upper()]) == other.translate([DOG.upper()], raw=True)


@pytest.mark.parametrize(
    ("line", "output", "reason"),
    [
        (DOG, "Der alte Hund " * 3, "loop"),
        (f"{DOG[:-1]} and the old horse sees the small children.", "Der Hund.", "too short"),
        ("See {a} {b}", "X1", "too short"),
        ("The dog.", f"{HUND[:-1]} und das kleine Pferd hilft den Kindern.", "too long"),
        ("Tok qinz vurg blofs ywap.", HUND, "unlike the training text"),
    ],
)
def test_a_doubtful_line_says_why_and_is_less_sure(
    trained_run, corpus, writes, line, output, reason
):
    trained = open_model(trained_run)
    text = doubts.profile(list(corpus.train)[:300], trained.tokenizer, False)
    translator = Translator(dataclasses.replace(trained, training_text=text))
    writes(lambda text: HUND if text == "The old cat sees the dog." else output)
    (good,), (bad,) = translator.search(["The old cat sees the dog.", line])
    assert not good.doubts and reason in bad.doubts
    assert 0 <= bad.confidence < 0.7 * good.confidence <= 0.7


def test_an_empty_output_is_doubted(translator, writes):
    writes(lambda text: "")
    assert "too short" in translator.search(["a"])[0][0].doubts


def test_a_model_of_words_doubts_an_output_that_has_lost_letters(trained_run, writes):
    trained, words = open_model(trained_run), ["dog", "horse", "children", "sleeps"]
    text = doubts.profile([(x, x) for x in words], trained.tokenizer, True)
    config = trained.config.replace({"data.subwords": "characters"})
    trained = dataclasses.replace(trained, config=config, training_text=text, rules={"": []})
    writes(lambda text: text[:5])
    (whole,), (part,) = Translator(trained).search(["horse", "the horse"])
    assert not whole.doubts and part.doubts == ["too short"] and part.confidence < whole.confidence


def test_a_lone_word_gives_a_short_phrase(translator, writes):
    writes(lambda text: "Brot Brot Brot Brot nimm Brot")
    ((result,),) = translator.search(["dog"])
    assert result.text == "Brot" and "repaired" in result.doubts


def test_calibration_is_the_line_of_least_squares():
    qualities = [0.2, 0.4, 0.6, 0.9]
    fitted = doubts.calibration(qualities, [10 + 50 * quality for quality in qualities])
    assert fitted == pytest.approx({"offset": 0.1, "slope": 0.5}, abs=1e-3)


def test_the_command_counts_doubtful_lines_and_says_what_it_scored(cli, trained_run, tmp_path):
    source = write_lines(tmp_path / "in", [DOG, "Tok qinz vurg blofs ywap.", "", "Собака спит."])
    flags = ["decode", "--model", trained_run, "--input", source, "--reference", source]
    _, out, err = cli(*flags, "--format=jsonl")
    rows = list(map(json.loads, out.splitlines()))
    assert [bool(row["doubts"]) for row in rows] == [False, True, False, True]
    assert rows[0]["confidence"] > rows[1]["confidence"] > rows[3]["confidence"] == 0
    assert re.search(r"2 of 4 lines are doubtful .* lines 2, 4\.$", err.splitlines()[-1])
    assert "without --raw" in err and "raw output" in cli(*flags, "--raw")[2]


def test_a_line_with_too_many_items_is_refused(translator):
    with pytest.raises(transformer.InputError, match="Line 2 has over 10,000"):
        translator.translate([DOG, "a {b} " * 10_001])


def test_augmentation_replaces_words_that_translate_each_other():
    rng, letters = random.Random(0), "abcdefghijklmnop"
    words = {a + b + "s": (b + a + "t") for a in letters for b in letters}
    sources = [rng.sample(list(words), 5) for _ in range(1500)]
    pairs = [
        (" ".join(source_words), " ".join(words[x] for x in reversed(source_words)))
        for source_words in sources
    ]
    made = augmentation.make(pairs)
    assert made == augmentation.make(pairs)
    for source, target in made:
        expected = [words.get(x, x) for x in reversed(source.lower().split())]
        assert target.lower().split() == expected
    kinds = (r"\bX1\b", r"\b\d{6,}\b", r"^\w+$")
    assert all(sum(bool(re.search(kind, x)) for x, _ in made) > 20 for kind in kinds)


def test_documents_from_the_command_and_from_python(cli, trained_run, translator, tmp_path):
    page = f"# {DOG}\n\nThe old **dog** sees\nthe cat. {DOG}\n\n```\n{DOG}\n```\n"
    (source := tmp_path / "page.md").write_text(page)
    flags = ["decode", "--model", trained_run, "--input", source]
    code, _, err = cli(*flags, "--output", tmp_path / "page.de.md")
    written = (tmp_path / "page.de.md").read_text()
    assert code == 0 and "0 of 2 paragraphs are doubtful" in err
    expected = f"# {HUND} Der alte **Hund** sieht die Katze. {HUND} ``` {DOG} ```"
    assert written.split() == expected.split()
    assert translator.translate_document(page, "md") == written == cli(*flags)[1]
    assert "scores lines" in cli(*flags, "--reference", source)[2]
    assert "raw is for lines" in cli(*flags, "--raw")[2]
    assert "needs a translator" in cli(*flags, "--prefix", "summarize: ")[2]
    assert cli(*flags, "--format=text")[1].count("\n") == page.count("\n")
