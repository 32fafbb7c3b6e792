"""Glossaries, ensembles, mbr, alignments and the encoder's states, on a trained model."""

import dataclasses
import json
import re

import jax
import numpy as np
import pytest
import sacrebleu

import transformer
from tests.helpers import TINY, random_params, request_for, write_lines
from transformer import Translator, models
from transformer.config import Config
from transformer.data.corpora import synthetic
from transformer.inference import ensemble, passes
from transformer.inference.loading import open_model
from transformer.metrics import pairwise
from transformer.storage.runs import Trained
from transformer.tokenizer import SentencePieceTokenizer
from transformer.translation.glossary.source_terms import Glossary
from transformer.translation.text import sentences

LINES = ["The dog sleeps.", "A cat sees the book.", "", "The old dog follows a horse."]


def test_terms_are_placed_and_other_lines_are_unchanged(cli, trained_run, translator, tmp_path):
    glossary = write_lines(tmp_path / "terms", ["dog\tLehrer", "", "horse\tŻóraw", "do\tnie"])
    flags = ["--model", trained_run, "--input", write_lines(tmp_path / "in", LINES)]
    code, out, err = cli("decode", *flags, "--glossary", glossary)
    first, second, blank, last = out.splitlines()
    assert code == 0 and "not placed" not in err
    assert first == "Der Lehrer schläft."
    assert [second, blank] == translator.translate(LINES)[1:3]
    assert re.search(r"\bLehrer\b", last) and re.search(r"\bŻóraw\b", last)


def test_a_term_is_placed_as_often_as_it_occurs(translator):
    lines = ["The dog sees the dog.", "The dog sees the cat."]
    twice, once = translator.search(lines, glossary={"dog": "Lehrer"}, no_repeat_ngram=2)
    assert [n_best[0].text.count("Lehrer") for n_best in (twice, once)] == [2, 1]
    assert "Hund" not in twice[0].text and twice[0].unplaced is None


def test_a_term_is_neither_repeated_nor_put_inside_a_word(translator):
    outputs = translator.translate(LINES[:1], glossary={"dog": "Hund"}, target_prefix="Der Hund")
    assert outputs == ["Der Hund schläft."]
    assert re.search(r"C\+\+(?!\w)", translator.translate(LINES[:1], glossary={"dog": "C++"})[0])


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("en", ['He said: "It rains.', 'We stay."', '"Why?" she asked Mr. Li.', "It's O.K., no?"]),
        ("deu_Latn", ["„Es ist z. B. kalt.“", "Am 3. Mai kommt er."]),
        ("fr_XX", ["« Il pleut.", "Je reste. »", "Il part."]),
        ("zh", ["他说：“下雨了。", "我们不走。”", "「好。」"]),
        ("ns", ["One is here.", "Two is here."]),
    ],
)
def test_quotations_are_split_and_keep_their_marks(language, parts):
    line = ("" if language == "zh" else " ").join(parts)
    assert sentences.split(line, language) == parts


def test_a_term_that_does_not_fit_is_reported(translator, caplog):
    terms = {"dog": "Lehrer", "sleeps": "qxjz" * 20}
    ((result,),) = translator.search(LINES[:1], glossary=terms, max_length=20)
    assert "Lehrer" in result.text and result.unplaced == ["qxjz" * 20]
    assert "Line 1: the glossary's term 'qxjz" in caplog.text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("New  York is no York.", ["NY", "Y"]),
        ("Yorkshire and york", []),
        ("Dog, DOG's dogs", ["Hund", "Hund"]),
        ("我在北京住", ["Peking"]),
        ("서울은 C++", ["Seoul", "Cpp"]),
        ("남서울, 서 울; I don't, 1,000", []),
    ],
)
def test_where_a_source_term_occurs(line, expected):
    terms = {"New York": "NY", "York": "Y", "dog": "Hund", "北京": "Peking", "서울": "Seoul"}
    assert Glossary(terms | {"C++": "Cpp", "don": "D", "1": "eins"}).targets(line) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glossary": {"a": "b"}, "search": "greedy"}, "needs beam search"),
        ({"glossary": {"a": "b"}, "search": "mbr"}, "needs beam search"),
        ({"glossary": {"a": "b"}, "beam_size": 1}, "at least 2"),
        ({"mbr_samples": 4}, "needs search=mbr"),
        ({"search": "mbr", "beam_size": 4, "top_k": 3}, "beam_size has no use"),
        ({"search": "mbr", "mbr_samples": 2, "n_best": 3}, "cannot exceed mbr_samples"),
        ({"system_prompt": "a"}, "needs chat"),
    ],
)
def test_options_that_do_not_fit_together(translator, options, message):
    with pytest.raises(transformer.InputError, match=message):
        translator.search([], **options)


def test_an_ensemble_of_a_model_with_itself_is_that_model(trained_run, translator, corpus):
    lines = corpus.test.sources[:4]
    twice, once = (x.search(lines) for x in (transformer.load([trained_run] * 2), translator))
    assert [n_best[0].tokens for n_best in twice] == [n_best[0].tokens for n_best in once]
    assert [n_best[0].score for n_best in twice] == pytest.approx(
        [o[0].score for o in once], abs=1e-5
    )


def test_an_ensemble_of_two_families_has_their_mean_probability(translator):
    small = TINY.replace(vocab_size=translator.tokenizer.vocab_size, encoder_layers=1)
    members = [
        Trained(Config(model=model), translator.tokenizer, random_params(model))
        for model in (small.replace(decoder_layers=1), small.replace(family="lstm"))
    ]
    both = Translator(members[0], others=members[1:])
    (n_best,) = both.search(LINES[:1], beam_size=3, n_best=3, max_length=4, length_penalty=0)
    source = request_for(both, LINES[0]).source
    pairs = [passes.TokenPair(source, [0], hypothesis.tokens) for hypothesis in n_best]
    each = [passes.log_probs(x.config.model, x.params, pairs, 4) for x in members]
    expected = np.log(np.exp(each).mean(axis=0)).sum(axis=1)
    assert [hypothesis.score for hypothesis in n_best] == pytest.approx(expected, abs=1e-4)
    assert sum(ensemble.mean_of_scores([log_probs[0] for log_probs in each])) == pytest.approx(
        expected[0]
    )


def test_models_with_different_vocabularies_are_refused(trained_run, corpus):
    first = open_model(trained_run)
    for size, message in ((330, "one has"), (first.tokenizer.vocab_size, r"token \d+ is")):
        other = SentencePieceTokenizer.train(corpus.train.targets[:900] + corpus.test.sources, size)
        with pytest.raises(transformer.InputError, match=f"a and b .* differ, as {message}"):
            ensemble.check([first, dataclasses.replace(first, tokenizer=other)], "ab")


def test_pairwise_chrf_is_sacrebleus(corpus):
    texts = [*corpus.test.targets[:5], "", "Der", "aaaa aaaa", "aaa", "x"]
    expected = [[sacrebleu.sentence_chrf(a, [b]).score for b in texts] for a in texts]
    np.testing.assert_allclose(pairwise.chrf(texts), expected, atol=1e-9)


def test_mbr_chooses_the_candidate_that_is_most_like_all(translator):
    options = {"temperature": 3.0, "epsilon_cutoff": 0.01}
    (drawn,) = translator.search(LINES[3:], n_best=6, **options)
    texts = [hypothesis.text for hypothesis in drawn]
    means = {a: np.mean([sacrebleu.sentence_chrf(a, [b]).score for b in texts]) for a in texts}
    ((best,),) = translator.search(LINES[3:], search="mbr", mbr_samples=6, **options)
    assert len(means) > 2 and best.text == max(means, key=means.get)
    assert best.score == pytest.approx(means[best.text])
    beams = translator.search(LINES, n_best=4, beam_size=4)[0]
    assert translator.translate(LINES, search="mbr", beam_size=4)[0] in [x.text for x in beams]


def links_of(text):
    return {tuple(map(int, link.split("-"))) for link in text.split()}


def test_alignments_are_near_the_grammars_true_links(translator):
    truth = synthetic.with_links(16, seed=5)
    results = translator.search([english for english, _, _ in truth], alignments=True)
    same = [
        (n_best[0], links)
        for n_best, (_, german, links) in zip(results, truth, strict=True)
        if n_best[0].text == german
    ]
    right = sum(len(links_of(hypothesis.alignments) & links) for hypothesis, links in same)
    assert len(same) >= 8 and right > 0.7 * sum(len(links) for _, links in same)


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u3000"])
def test_a_space_that_the_model_has_not_learned_is_read_as_a_plain_one(translator, space):
    line = "The old dog helps the children."
    plain, copied = translator.search([line, line.replace(" ", space)], alignments=True)
    assert (copied[0].tokens, copied[0].alignments) == (plain[0].tokens, plain[0].alignments)


def test_a_space_that_was_common_in_training_is_kept():
    french = SentencePieceTokenizer.train(["Qui\u00a0? Lui\u00a0!"] * 20, 300)
    assert french.with_known_spaces("Qui\u00a0?\u2009Lui") == "Qui\u00a0? Lui"


def test_the_alignments_of_sentences_count_the_words_of_their_line(cli, trained_run, tmp_path):
    lines = write_lines(tmp_path / "in", [*LINES[:3], "  ".join(LINES[:2])])
    flags = ["decode", "--model", trained_run, "--input", lines, "--alignments", "--sentences"]
    assert "needs --format jsonl" in cli(*flags)[2]
    rows = map(json.loads, cli(*flags, "--format=jsonl")[1].splitlines())
    first, second, blank, both = (links_of(row["alignments"]) for row in rows)
    assert both == first | {(i + 3, j + 3) for i, j in second} and not blank


def test_the_encoders_states_are_those_of_the_pure_function(translator):
    states, mask = translator.encode(LINES)
    assert mask.sum(axis=1).tolist() == [len(translator.tokenizer.sentence(x)) for x in LINES]
    pure = jax.jit(lambda params, x: models.encode(translator.config.model, params, x))
    expected = pure(translator.params, translator.source_tokens(LINES))
    np.testing.assert_allclose(states, expected * mask[..., None], atol=1e-5)
