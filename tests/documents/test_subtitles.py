"""Sentences that run over cues, the breaks of their translations, and lines that roll on."""

import re

import pytest

from tests.documents import truth


def cues(*texts, pause=0):
    """Returns a WebVTT file whose cues last a second."""
    starts = (index * (1 + pause) for index in range(len(texts)))
    return "WEBVTT\n" + "".join(
        f"\n00:{start:02}.000 --> 00:{start + 1:02}.000\n{text}\n"
        for start, text in zip(starts, texts, strict=True)
    )


def texts_of(subtitles):
    return [cue.partition("\n")[2] for cue in subtitles.strip().split("\n\n")[1:]]


@pytest.mark.parametrize(
    ("parts", "space"),
    [
        (["قرأت البنت", "كتابا جديدا."], " "),
        (["猫が庭で、", "静かに", "寝ています。"], ""),
        (["मेरी बहन ने", "किताब पढ़ी।"], " "),
        (["Wir sahen einen", "Hund und eine", "Katze und eine", "Maus und einen", "Igel."], " "),
    ],
)
def test_a_sentence_is_joined_in_any_script(parts, space):
    assert truth.lines_of(cues(*parts, "Ja."), "vtt") == [space.join(parts), "Ja."]


@pytest.mark.parametrize(
    ("parts", "pause"),
    [
        (["The river is wide", "My boat is small"], 0),
        (["我回来了", "饭做好了"], 0),
        (["PARIS, 1920", "It was cold."], 0),
        (["Part One", "It was cold."], 3),
        (["I wanted to", "ANN: Stop it."], 0),
    ],
)
def test_other_cues_stay_apart(parts, pause):
    assert truth.lines_of(cues(*parts, pause=pause), "vtt") == parts


@pytest.mark.parametrize(
    "answer", ["Il a dit : « Où ? » et puis 50 % ; non !", "彼は「はい」と、言った。「え？」"]
)
def test_punctuation_stays_with_its_word(answer):
    for length in range(1, 40):
        source = cues("a" * length + "\nb", "c" * (40 - length) + "\nd.")
        new = texts_of(truth.translate(source, "vtt", lambda _: [answer]))
        assert "".join("".join(new).split()) == "".join(answer.split())
        assert not re.search(r"(?m)^[?!:;%»」、。？]|[«「]$", "\n".join(new))


def test_a_line_that_rolls_on_is_translated_once():
    first, second = "we<00:00.300><c> feed</c><00:00.600><c> the</c>", "old<00:02.500><c> cat</c>"
    source = cues(f" \n{first}", "we feed the\n ", f"we feed the\n{second}", "old cat\nat noon")
    assert truth.lines_of(source, "vtt") == ["we feed the old cat at noon"]
    assert texts_of(truth.translate(source, "vtt", lambda _: ["aa bb cc dd ee ff gg"])) == [
        " \naa<00:00.300> bb<00:00.600> cc",
        "aa bb cc\n ",
        "aa bb cc\ndd<00:02.500> ee",
        "dd ee\nff gg",
    ]
    assert truth.translate(source, "vtt", truth.copy) == source


def test_the_model_reads_the_base_text_of_ruby():
    assert truth.lines_of(cues("<ruby>猫<rt>ねこ</rt></ruby>です。"), "vtt") == ["猫です。"]


def test_marks_of_direction_hide_neither_a_speaker_nor_an_unfinished_sentence():
    texts = ("\u202bראיתי היום\u202c", "\u202bכלב גדול.\u202c", "\u200f- איפה?\n\u200f- בגן.")
    lines = [re.sub("[\u202b\u202c]", "", line) for line in truth.lines_of(cues(*texts), "vtt")]
    assert lines == ["ראיתי היום כלב גדול.", "איפה?", "בגן."]


def test_a_speaker_may_be_named_in_any_script_with_capitals():
    assert truth.lines_of(cues("ΑΝΝΑ: Ναι.\nŁUCJA: Tak."), "vtt") == ["ΑΝΝΑ: Ναι.", "ŁUCJA: Tak."]
