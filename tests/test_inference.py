import dataclasses

import pytest

from transformer import Translator
from transformer.runs import Run


@pytest.fixture(scope="module")
def lines(corpus):
    return ["a", *corpus.test.sources[:7], "", ".", "안", "</s>"]


def tokens(results):
    return [[hypothesis.tokens for hypothesis in found] for found in results]


def test_an_output_depends_on_neither_batch_size_nor_neighbours(translator, lines):
    together = tokens(translator.search(lines, n_best=4))
    assert tokens(translator.search(lines[::-1], n_best=4, batch_size=1))[::-1] == together


def test_the_best_is_the_same_whatever_n_best(translator, lines):
    best = tokens(translator.search(lines))
    assert [found[:1] for found in tokens(translator.search(lines, n_best=4))] == best


def test_each_line_has_a_length_limit_of_its_own(translator):
    lines, options = ["a", "The old dog sleeps."], {"banned_tokens": (1,), "length_margin": 20}
    for line, (found,) in zip(lines, translator.search(lines, **options), strict=True):
        assert len(found.tokens) == 2 * len(translator.tokenizer.sentence(line)) + 20
        assert found.cut_off


def test_search_and_scoring_give_the_same_log_probability(translator, corpus):
    sources = corpus.test.sources[:7]
    found = [one for (one,) in translator.search(sources)]
    for one, score in zip(
        found, translator.score(sources, [one.text for one in found]), strict=True
    ):
        assert one.score * len(one.tokens) == pytest.approx(score.score, abs=1e-4)


def test_a_target_prefix_opens_the_output(translator):
    (text,) = translator.translate(["The dog sees a cat."], target_prefix="Ein Hund")
    assert text == "Ein Hund sieht eine Katze."


def test_a_source_beyond_the_models_limit_is_reported(trained_run, caplog):
    trained = Run(trained_run).load()
    short = dataclasses.replace(trained, config=trained.config.replace({"model.max_length": 12}))
    outputs = Translator(short).translate(["The dog sleeps.", "dog " * 30])
    assert outputs[0] == "Der Hund schläft." and "Line 2 has" in caplog.text


def test_one_string_is_not_taken_for_a_list_of_characters(translator):
    with pytest.raises(TypeError, match="list of strings"):
        translator.translate("The dog sleeps.")
