"""The stages around a model never damage a right answer."""

import gzip
import random
import re

import babel
import pytest

from benchmarks import scripted
from transformer.translation.text import number_comparison, number_words

LANGUAGES = ("ar", "de", "fr", "hi", "ja", "ko", "th", "zh")


def answer(line, output, **options):
    """What becomes of an output that the model gives whatever it reads."""
    return scripted.translator(lambda *_: output).search([line], **options)[0][0]


def translate(script, line, **options):
    return scripted.translator(lambda text, _: script(text)).search([line], **options)[0][0]


def news(folder, language):
    (path,) = (folder / "ntrex").glob(f"news.{language}*")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().splitlines()


def test_a_perfect_translator_keeps_its_numbers_and_is_seldom_doubted(shared_data):
    english, changed, doubted, count = news(shared_data, "en"), [], 0, 0
    for language in LANGUAGES:
        other = news(shared_data, language)
        for source_language, sides in ((language, (other, english)), ("en", (english, other))):
            pairs = [
                (x, y) for x, y in zip(*sides, strict=True) if re.search(r"\d", x) and "<" not in x
            ]
            translator = scripted.translator(lambda _, line, pairs=pairs: pairs[line - 1][1])
            result = translator.search(
                [source for source, _ in pairs], sentences=False, source_language=source_language
            )
            for (_, reference), (output,) in zip(pairs, result, strict=True):
                if re.findall(r"\d+", output.text) != re.findall(r"\d+", reference):
                    changed.append((reference, output.text))
                doubted += bool({"changed number", "repaired"} & set(output.doubts))
            count += len(pairs)
    assert changed == []
    assert count > 7000 and doubted <= 0.03 * count


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("1,999,942 or 19.99", "1 999 942 oder 19,99"),
        ("1,250.5 on 12/03/2019", "1.250,5 am 12.03.2019"),
        ("on 03/24/2025", "am 24. März 2025"),
        ("3 dogs at 9 p.m. in 2019", "drei Hunde um 21 Uhr im Jahr ٢٠١٩"),
        ("at 14:00 or 6:30", "saa 8 au 6.30"),
        ("at 5.30pm", "um 17.30 Uhr"),
        ("a 5-year-old and 2 in all", "ein Fünfjähriger und zwei"),
        ("1.5 million", "150만"),
        ("1億2千500万人", "125 million people"),
        ("يعيش هنا 250 ألف شخص", "250,000 people live here"),
        ("watu milioni 4", "4,000,000 people"),
        ("£7m", "7 Millionen Pfund"),
        ("7 млн человек", "7 miljoonaa ihmistä"),
        ("25 people", "二十五人"),
        ("from 1961-64", "von 1961 bis 1964"),
        ("ในปี 2560", "in 2017"),
        ("2 to 4 inches", "5 bis 10 Zentimeter"),
        ("it is −7 degrees", "es sind -7 Grad"),
        ("pages 10-15", "Seiten 10 bis 15"),
        ("$80", "80 Dollar"),
        ("the 19th century", "le XIXe siècle"),
        ("call 0612345678", "appelez le 06 12 34 56 78"),
        ("3 billion", "3 mil millones"),
        ("1,234,567", "1 milyon 234 bin 567"),
    ],
)
def test_the_same_numbers_in_another_form(source, output):
    assert number_comparison.compare(source, output).count == 0


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("um 18 Uhr", "w 184"),
        ("um 18 Uhr", "w 17"),
        ("1,999,942", "999 942"),
        ("19.99", "1,999"),
        ("53 and 53", "53 und 531"),
        ("3 dogs", "8 Hunde"),
        ("3 dogs", "15 Hunde"),
        ("a score of 3-1", "ein Ergebnis von drei"),
        ("it costs $2", "es kostet viel"),
        ("on 03/04/2025", "am 03/2025"),
        ("it fell to -15", "es fiel auf 15"),
        ("有420万人", "420 million people"),
        ("有420万人", "420 people"),
        ("8 million people", "8 Menschen"),
        ("8 billion people", "8 Billionen Menschen"),
        ("60 feet", "60 Meter"),
        ("60 feet", "30 Meter"),
        ("$80", "80 Euro"),
        ("80 kg", "80 pounds"),
        ("5 mg", "5 g"),
        ("70 °F", "70 °C"),
        ("it is 15 degrees", "es sind -15 Grad"),
        ("at 14:00", "um 20:00"),
        ("30 million dollars", "30 millones de euros"),
        ("50 dollars", "50 рублей"),
        ("1,500 cars", "1,5 Autos"),
        ("he was 19", "2019"),
    ],
)
def test_another_number_is_doubted_and_the_words_stay(source, output):
    language = "en" if source.isascii() else ""
    result = answer(f"See {source}", f"Siehe {output}", source_language=language)
    assert result.text == f"Siehe {output}" and "changed number" in result.doubts


def test_a_multiplier_of_another_language_is_no_multiplier():
    assert number_comparison.compare("26 miles", "26 milles", "en", "fr").count == 0


def test_a_conversion_that_we_cannot_check_stays():
    result = answer("彼は昭和25年に生まれた。", "He was born in 1950.")
    assert (result.text, result.doubts) == ("He was born in 1950.", ["changed number"])


def test_a_second_search_that_does_not_translate_is_not_taken():
    known = {"Il fait 30 degrés dehors.": "It is 86 degrees outside."}
    assert translate(lambda x: known.get(x, x), *known).text == "It is 86 degrees outside."


@pytest.mark.parametrize(
    ("number", "slip", "doubts"),
    [
        ("347", "374", ["repaired"]),
        ("-15", "15", ["repaired"]),
        ("03/04/2025", "03/2025", ["repaired"]),
        ("19.99", "", ["repaired"]),
        ("1,999,942", "942", []),
    ],
)
def test_a_slip_is_mended_by_searching_again(number, slip, doubts):
    result = translate(
        lambda x: x.replace(number, slip).replace("See", "Sieh"), f"See {number} now"
    )
    assert (result.text, result.doubts) == (f"Sieh {number} now", doubts)


def test_a_long_number_comes_through_a_model_that_writes_no_digits():
    result = answer("Call 4915123456789", "Ruf an")
    assert (result.text, result.doubts) == ("Ruf an 4915123456789", ["repaired"])


def test_an_item_that_the_model_writes_out_is_not_put_in_again():
    output = "- Schreib 🎉 an a@example.org, für 5 %."
    assert answer("- Write to a@example.org for %5 🎉", output).text == output


WORDS = ("dog", "The dog", "sees", "index", "box", "x", "X", "Annex", "DOG", "北京", "end.", "so,")
DIGITS = ("1", "2", "25", "18", "-15", "3.5", "1,000", "03/04/2025", "$2", "$1", "12345678")
LOOK_ALIKES = ("X1", "x1", "X 1", "x 2", "X2", "X12", "index 1")
PLACEHOLDERS = ("%s", "%d", "{name}", "{}", "%1$s", ":count", "%L3", "https://a.org/%d0", "a.co.ng")
TAGS = ("<b>", "</b>", "<br>", "<a href='%s'>", "</a>", "<i/>", "😀")


def random_lines(pieces, spaces):
    rng = random.Random(0)
    for _ in range(600):
        chosen = rng.choices(pieces, k=rng.randrange(1, 12))
        yield "".join(rng.choice(spaces) + piece for piece in chosen)


def test_a_copying_model_gives_the_line_back():
    pieces = WORDS + DIGITS + LOOK_ALIKES + PLACEHOLDERS + TAGS
    lines = list(random_lines(pieces, (" ", " ", " ", "", "  ", "\t")))
    assert scripted.translator(lambda text, _: text).translate(lines) == lines


def test_a_model_that_changes_one_word_changes_nothing_else():
    pieces = ("dog", "sees", "index", "box", "x", "so,") + DIGITS + LOOK_ALIKES + PLACEHOLDERS
    lines = [f"dog{line}" for line in random_lines(pieces, (" ", " ", " ", "\t"))]
    result = scripted.translator(lambda text, _: text.replace("dog", "hund")).translate(lines)
    assert result == [line.replace("dog", "hund") for line in lines]


@pytest.mark.parametrize(
    ("line", "written", "expected"),
    [
        ("List 1 is for {who}.", "Index 1 gilt für X2.", "Index 1 gilt für {who}."),
        ("Box one is for {who}.", "Box 1 gilt für X1.", "Box 1 gilt für {who}."),
        ("Get v{n} now", "Hol v X1 jetzt", "Hol v{n} jetzt"),
        ("%s has a.org/%d0 and %d", "X3 hat X2 und X1", "%s hat a.org/%d0 und %d"),
        ("A dog.\t\tA cat.", "Tier.", "Tier.\t\tTier."),
        ("   A dog.  A cat.", "Tier.", "   Tier.  Tier."),
        ("A dog. A cat.", "狗。", "狗。狗。"),
        ("狗。猫。", "Pet.", "Pet. Pet."),
        ("据BBC报道，NHS需要医生。", "The NHS needs doctors.", "The NHS needs doctors."),
        ("He won 4½-3½.", "Er gewann 4½ zu 3½.", "Er gewann 4½ zu 3½."),
        ("3. Oktober ist frei.", "October 3 is off.", "October 3 is off."),
        ("Enflasyon %8,5 oldu.", "Inflation was 8.5%.", "Inflation was 8.5%."),
        ("ᎠᏂ ᏗᏂᏲᏟ ᎠᎾᏁᎶᎲᏍᎦ.", "The children play.", "The children play."),
        ("gradually", "de plus en plus", "de plus en plus"),
        ("ok", "Das ist völlig in Ordnung", "Das ist völlig in Ordnung"),
    ],
)
def test_a_line_and_what_becomes_of_its_output(line, written, expected):
    assert answer(line, written).text == expected


def test_a_placeholder_in_a_tag_stays_in_it():
    line = "<a href='%s'>Open</a> %d files of %s"
    result = translate(lambda text: text.replace("X1 files of X2", "X2 mit X1 Dateien"), line)
    assert result.text.count("<a href='%s'>") == 1 and "repaired" in result.doubts
    assert re.findall("%.", result.text) == ["%s", "%d", "%s"]


def test_a_memorys_target_gets_capitals_except_in_its_items():
    memory = {"Send {file} to https://a.org/Up now.": "Sende {file} jetzt an https://a.org/Up."}
    result = answer("SEND {file} TO https://a.org/Up NOW.", "Nein.", memory=memory)
    assert result.text == "SENDE {file} JETZT AN https://a.org/Up."


@pytest.mark.parametrize(
    "line",
    ["{n, plural, one {A dog sleeps.}}", "See {n, select, a {it}} now."],
)
def test_prose_inside_a_placeholder_is_doubted(line):
    result = translate(lambda text: text.replace("See", "Sieh"), line)
    assert "not translated" in result.doubts and result.confidence < 0.5


def test_the_words_for_numbers_share_no_cache_with_babels_locales():
    assert babel.Locale("pl").plural_form(3) == "few"
    words = {word for word, meaning in number_words._all_meanings() if meaning[0] == "pl"}
    assert "miliony" in words and "m01" not in words
    assert babel.Locale("sw").plural_form(1) == "one"
    assert babel.Locale("ceb").months["format"]["narrow"][1]  # It is inherited.


def test_a_sentence_well_past_the_trained_lengths_is_split():
    def forgetful(text, _):
        return " ".join(text.replace("dog", "hund").split()[:20])

    translator = scripted.translator(forgetful, longest_source=60)
    usual, long = (", ".join(["a dog runs"] * count) for count in (6, 60))
    (whole,), (split,) = translator.search([usual, long])
    assert (whole.text, whole.long_line) == (usual.replace("dog", "hund"), None)
    assert (split.text, split.long_line) == (long.replace("dog", "hund"), "split")
    assert translator.search([long], raw=True)[0][0].long_line is None


@pytest.mark.parametrize(("opening", "closing"), [(2000, 2000), (0, 4000), (4000, 0)])
def test_tags_may_be_nested_to_any_depth_or_unmatched(opening, closing):
    line = "He " + "<b>" * opening + "runs" + "</b>" * closing + " home"
    output = translate(lambda text: text.replace("He", "Er"), line).text
    assert re.findall("</?b>", output) == re.findall("</?b>", line)
    assert re.sub("</?b>", "", output) == "Er runs home"
