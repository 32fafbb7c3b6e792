"""Each shortcut on the host gives the same result as the slow way that it avoids."""

import dataclasses
import math
import random
import zlib

import pytest
from rapidfuzz.distance import Levenshtein

from benchmarks import scripted
from transformer import InputError, Translator
from transformer.data import protected_items
from transformer.data.preparation import task_detection
from transformer.data.reading import text
from transformer.inference.searcher import Output
from transformer.storage.runs import Run
from transformer.translation import alignment, stages
from transformer.translation.memory import store
from transformer.translation.memory.word_index import WordIndex

WORDS = [
    *("the", "old", "dog", "sees", "a", "cat", "today", "teacher"),
    *("The", "Dog", "Cat", "DOG", "I", "iv", "Ärger", "кот", "猫", "किताब"),
]
ODDITIES = [
    *" .,;:!?…-–'\"“”()[]/\\_@#%$&`<>{}*=\t\xa0\xad\u200b\u034f。，²½ℹ©€😀\U000f0000",
    *("--", ". ", "a) ", "1. ", "$1", "%s", "3", "٣", "2020", "1,234,567", "40 feet", "12:30"),
    *("www.", "WWW.", "mailto:", "http://", ".com", "/usr/bin", "<b>", "</b>", "[NAME]", "C:\\a"),
    *("3fa9c12", "1" * 20, "&amp;", "1\ufe0f\u20e3", "<2de>", "{n}", "\\n"),
    *("**", "``", "](", ":ref:", "[^1]", "|a|", "]_", "~~", "::", "%<a>s"),
]


def random_lines(count, seed):
    """Returns sentences, of which most have a few oddities in or between their words."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        words = rng.choices(WORDS[: rng.choice((8, 11, 18))], k=rng.choice((1, 2, 4, 6, 9, 70)))
        pieces = [piece for word in words for piece in (word, " ")]
        pieces[-1] = rng.choice(("", ".", "?", '."'))
        for _ in range(rng.choice((0, 0, 1, 1, 2, 5))):
            pieces.insert(rng.randrange(len(pieces) + 1), rng.choice(ODDITIES))
        lines.append(rng.choice((str, str, str, str.title, str.upper))("".join(pieces)))
    return lines


def erratic(source, line=None):
    """Returns a copy of the source, or a translation with one of several faults."""
    kept = "".join(character for character in source if not character.isdigit())
    outputs = (source, source[::-1], kept, f"{source} 7 \U000f0001", "ja ja ja ja", "", "Gut.")
    return outputs[zlib.crc32(source.encode()) % len(outputs)]


@pytest.fixture(params=["bytes", "sentencepiece"])
def erratic_translator(request, trained_run, monkeypatch):
    def no_attention(*_):
        raise InputError("This spares compiling it.")

    monkeypatch.setattr(alignment, "attention", no_attention)
    if request.param == "bytes":
        return scripted.translator(erratic, longest_source=60)
    trained = dataclasses.replace(Run(trained_run).load(), rules={"": task_detection.RULES})

    def generate(members, config, end, requests, **_):
        texts = [erratic(trained.tokenizer.decode(request.source)) for request in requests]
        # The score tells requests apart by their limits too.
        return [
            [Output(trained.tokenizer.sentence(text), -request.repeats / request.limit)]
            for text, request in zip(texts, requests, strict=True)
        ]

    return Translator(trained, quiet=True, generate=generate)


def plain_share_if_both_ways_agree(translator, lines, monkeypatch, **options):
    is_plain = []

    def count(lines, job):
        is_plain.extend(line.is_plain for line in lines)
        return lines

    full = [stage for stage in stages.STAGES if getattr(stage, "name", "") != "text.plain:prepare"]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "STAGES", [*stages.STAGES, count])
        short = translator.search(lines, **options)
        share = sum(is_plain[-len(lines) :]) / len(lines)
        is_plain.clear()
        patch.setattr(stages, "STAGES", [*full, count])
        expected = translator.search(lines, **options)
    assert list(zip(lines, short, strict=True)) == list(zip(lines, expected, strict=True))
    assert not any(is_plain)
    return share


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_prefix": "Also", "long_lines": "cut"},
        {"no_repeat_ngram": 2, "sentences": False},
    ],
)
def test_a_plain_line_ends_as_it_would_on_the_full_pipeline(
    erratic_translator, monkeypatch, options
):
    lines = random_lines(400, seed=len(str(options)))
    share = plain_share_if_both_ways_agree(erratic_translator, lines, monkeypatch, **options)
    assert 0.05 < share < 0.6


def test_so_do_the_lines_of_news(erratic_translator, monkeypatch, shared_data):
    files = sorted((shared_data / "ntrex").iterdir())
    lines = [line for path in files for line in text.read_lines(path)[::40]]
    assert plain_share_if_both_ways_agree(erratic_translator, lines, monkeypatch) > 0


def test_skipping_words_misses_no_protected_item():
    rng = random.Random(0)
    dense = ["".join(rng.choices([*ODDITIES, "a", "ab", "Z"], k=6)) for _ in range(3000)]
    characters = [chr(code) for code in range(0x3400)]
    for line in [*random_lines(500, seed=1), *dense, *characters]:
        expected = [item.span() for item in protected_items.ITEM.finditer(line)]
        assert [item.span() for item in protected_items.find(line)] == expected, line


def test_a_memory_finds_the_same_words_in_simple_text():
    for line in [*random_lines(300, seed=2), *(f"a{chr(code)}b" for code in range(0x2100))]:
        assert store.words(line) == store.WORD.findall(line.lower()), line


def test_the_index_ranks_sentences_as_its_formula_does():
    rng, vocabulary = random.Random(0), [str(rank) for rank in range(1, 300)]
    zipf = [1 / int(word) ** 1.3 for word in vocabulary]
    sentences = [rng.choices(vocabulary, zipf, k=rng.randrange(1, 15)) for _ in range(400)]
    frequency = {word: sum(word in sentence for sentence in sentences) for word in vocabulary}
    index = WordIndex(sentences)
    for _ in range(60):
        query = [*rng.choices(vocabulary, zipf, k=rng.randrange(1, 20)), "unseen"]
        rarest = sorted(filter(frequency.get, dict.fromkeys(query)), key=frequency.get)[:10]
        overlaps = [
            sum(math.log(1 + 400 / frequency[word]) for word in rarest if word in sentence)
            for sentence in sentences
        ]
        least = max(overlaps) / 3
        scores = {
            number: overlap / max(len(sentences[number]), len(query))
            for number, overlap in enumerate(overlaps)
            if overlap >= least
        }
        candidates = index.candidates(query)
        best_scores = sorted(scores.values(), reverse=True)[:30]
        assert [scores[number] for number in candidates] == pytest.approx(best_scores)
        similarities = [Levenshtein.normalized_similarity(query, sentences[i]) for i in candidates]
        nearest, similarity = index.nearest(query)
        assert similarity == max(similarities) == similarities[candidates.index(nearest)]


def test_a_tokenizer_decodes_many_sequences_and_prefixes_as_it_does_one(translator):
    tokenizer, rng = translator.tokenizer, random.Random(0)
    sequences = [tokenizer.encode(line) for line in ["", " The  dog", *random_lines(60, seed=3)]]
    assert tokenizer.decode_each(sequences) == list(map(tokenizer.decode, sequences))
    sequences += [rng.choices(range(tokenizer.vocab_size + 3), k=3) for _ in range(300)]
    assert tokenizer.decode_each(sequences) == list(map(tokenizer.decode, sequences))
    for ids in sequences:
        prefixes = [ids[: end + 1] for end in range(len(ids))]
        assert tokenizer.text_lengths(ids) == [len(tokenizer.decode(prefix)) for prefix in prefixes]


@pytest.mark.parametrize(("period", "copies"), [(1, 6), (3, 6), (4, 3), (29, 3), (30, 2), (300, 2)])
def test_a_loop_is_doubted_from_its_last_copy(period, copies):
    phrase = "".join(chr(0x4E00 + index) for index in range(period))
    outputs = [f"so {phrase * count}{phrase[:-1]}!" for count in (copies - 1, copies)]
    translator = scripted.translator(lambda _, line: outputs[line - 1])
    n_bests = translator.search(["Good day"] * 2, max_length=4000)
    assert ["loop" in hypothesis.doubts for (hypothesis,) in n_bests] == [False, True]
