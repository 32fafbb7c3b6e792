import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pytest

from tests.helpers import TINY, random_params
from transformer import Translator
from transformer.config import Config
from transformer.plots import saving
from transformer.storage.runs import Trained
from transformer.translation import introspection
from transformer.translation.introspection import AttentionMap, attention_maps, beam_trace, spell

DOG = "The dog sees a cat."


@pytest.fixture
def labels(cli, tmp_path):
    """Draws an SVG; returns the texts in it, and the messages."""

    def draw(*arguments):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            code, _, err = cli("plot", *arguments, "--output", tmp_path / "out.svg")
        assert code == 0, err
        return {node.text for node in ET.parse(tmp_path / "out.svg").iterfind(".//{*}text")}, err

    return draw


def test_attention_maps_are_distributions_over_what_is_visible(translator):
    maps = attention_maps(translator, DOG)
    assert [(kind, len(one.weights)) for kind, one in maps.items()] == [
        ("encoder", 1),
        ("decoder", 2),
        ("cross", 2),
    ]
    for weights, queries, keys in maps.values():
        assert weights.shape[1:] == (2, len(queries), len(keys))
        np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    assert not np.triu(maps["decoder"].weights, 1).any()
    assert "".join(maps["cross"].queries) == "▁Der▁Hund▁sieht▁eine▁Katze.</s>"


def test_characters_outside_the_vocabulary_are_shown(translator):
    labels = spell(translator.tokenizer, translator.tokenizer.sentence("The dog 개$<"))
    assert labels == ["▁The", "▁dog", "▁", "<0xEA>", "<0xB0>", "개", "$", "<", "</s>"]


def test_an_lstm_has_one_alignment(translator):
    model = TINY.replace(family="lstm", vocab_size=translator.tokenizer.vocab_size)
    lstm = Translator(Trained(Config(model=model), translator.tokenizer, random_params(model)))
    ((kind, (weights, queries, keys)),) = attention_maps(lstm, DOG, "Der Hund").items()
    assert kind == "cross" and weights.shape == (1, 1, len(queries), len(keys))


def test_the_traced_beam_is_the_one_that_decodes(translator):
    live, finished = beam_trace(translator, DOG, beam_size=3)
    found = translator.search([DOG], beam_size=3, n_best=3)[0]
    assert [p for p, _ in finished] == [
        tuple(map(translator.tokenizer.piece, h.tokens)) for h in found
    ]
    assert {pieces[:-1] for pieces, _ in live + finished} <= {(), *(pieces for pieces, _ in live)}


def test_each_picture_has_its_labels(labels, trained_run):
    sentence = ["--model", trained_run, "--text", DOG]
    drawn, _ = labels("attention", *sentence, "--layer=2", "--head=1")
    assert {"cross, layer 2, head 1", "decoder, layer 2, head 1", "▁Hund", "</s>"} <= drawn
    assert "cross, layer 1, mean of heads" in labels("attention", *sentence, "--head=mean")[0]
    assert {"start", "▁Hund"} <= labels("beam", *sentence, "--beam_size=2")[0]
    assert "look-ahead" in labels("masks")[0]
    assert "sinusoidal positions" in labels("positions")[0]


def test_labels_stay_text_and_a_missing_font_is_named(labels, trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(saving.font_manager, "findSystemFonts", list)
    names = [str(tmp_path / name) for name in ("$a_1$ <b>", "한국어")]
    for name in names:
        (tmp_path / name).symlink_to(trained_run)
    drawn, err = labels("curves", *names)
    assert {*names, "validation BLEU"} <= drawn and "fonts-noto-cjk" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["heat"], "Name a picture"),
        (["masks", "--layer=1"], "--layer does not apply"),
        (["masks", "--output=x.doc"], "must end in .png"),
        (["attention"], "needs --model and --text"),
        (["curves", "nowhere"], "nowhere has no rows"),
        (["attention", "--model={run}", "--text=a", "--target=b", "--head=3"], "this model has 2"),
        (["attention", "--model={run}", "--text=" + "dog " * 600], "at most 128 can be drawn"),
        (["attention", "--model={run}", "--text=a", "--target=" + "Hund " * 200], "--target has"),
        (["beam", "--model={run}", "--text=" + "dog " * 600], "--text has 602 tokens"),
        (["beam", "--model={run}", "--text=a", "--beam_size=33"], "may be at most 32"),
    ],
)
def test_bad_input_gets_one_message(cli, trained_run, tmp_path, arguments, message):
    arguments = [argument.format(run=trained_run) for argument in arguments]
    output = [] if "--output=x.doc" in arguments else ["--output", tmp_path / "out.png"]
    code, _, err = cli("plot", *output, *arguments)
    assert code == 2 and message in err and not list(tmp_path.iterdir())


def test_a_picture_with_too_many_labels_is_not_drawn(cli, trained_run, tmp_path, monkeypatch):
    wide = AttentionMap(np.zeros((6, 8, 50, 50)), ["a"] * 50, ["b"] * 50)
    monkeypatch.setattr(introspection, "attention_maps", lambda *_: {"cross": wide})
    flags = ["--model", trained_run, "--text=a", "--output", tmp_path / "out.png"]
    code, _, err = cli("plot", "attention", *flags)
    assert code == 2 and "48 panels with 4,800 labels" in err


def test_an_escape_code_in_a_runs_name_stays_text(labels, trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "red\x1b[31m").symlink_to(trained_run)
    assert "red\\x1b[31m" in labels("curves", "red\x1b[31m")[0]
