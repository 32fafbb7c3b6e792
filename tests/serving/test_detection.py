"""Identifies languages for stand-in routes. `pytest -s` prints the figures on real text."""

import collections
import gzip
from types import SimpleNamespace

import pytest

from transformer.serving.detection import Detector
from transformer.tokenizer import SentencePieceTokenizer
from transformer.translation.model_task import Expectations


def detector(source, target, tokenizer=None, tokens_per_character=float("inf")):
    """Returns a function from a text to its language, for a server with one direction."""
    expectations = Expectations(tokens_per_character=tokens_per_character)
    job = SimpleNamespace(requester=SimpleNamespace(tokenizer=tokenizer), expectations=expectations)
    sides = {"source": SimpleNamespace(code=source), "target": SimpleNamespace(code=target)}
    made = Detector([SimpleNamespace(**sides, job=job)])
    return lambda text: made.ranked(text, [source])[0].language


@pytest.mark.parametrize(
    ("direction", "text", "language"),
    [
        ("en de", "OK", "en"),
        ("en de", "Save", "en"),
        ("en de", "{0} 12 https://example.org/le/chien/dort/dans/le/jardin", "en"),
        ("en de", "Die Datei wurde nicht gefunden.", "de"),
        ("en de", "No se pudo guardar el archivo.", "es"),
        ("en de", "ᎣᏏᏲ ᏙᎯᏧ", "und"),
        ("en-US de", "The file was not found.", "en-US"),
        ("en chr", "ᎣᏏᏲ ᏙᎯᏧ", "chr"),
        ("chr en", "The file was not found.", "en"),
        ("en zh-Hant", "这个文件没有找到，请检查网络连接。", "zh"),
        ("en zh-Hant", "這個檔案沒有找到，請檢查網路連線。", "zh-Hant"),
        ("sr en", "Датотека није пронађена, покушајте поново.", "sr"),
        ("nb en", "Filen ble ikke funnet, prøv igjen senere.", "nb"),
        ("elvish en", "Elen síla lúmenn omentielvo.", "elvish"),
    ],
)
def test_a_text_gets_its_language(direction, text, language):
    assert detector(*direction.split())(text) == language


def test_a_language_that_the_library_lacks_is_known_by_the_models_vocabulary(translator, corpus):
    """The library is unsure of both made-up lines. The model's vocabulary fits only the first."""
    tokenizer, sources = translator.tokenizer, corpus.train.sources[:200]
    usual = sum(len(tokenizer.encode(line)) for line in sources) / sum(map(len, sources))
    detect = detector("hsb", "de", tokenizer, usual)
    assert detect("lamp Vogel neben garden sheep hinter ball") == "hsb"
    assert detect("Přepisujemy wšitke zapiski do noweje knihi.") != "hsb"
    assert detect(corpus.test.targets[0]) == "de"


NEWS = {code: f"ntrex/news.{code}.gz" for code in ("ar", "fr", "hi", "ja", "th", "zh")}
NEWS |= {code: f"ntrex/news.{code}" for code in ("en", "de", "ko")}
TESTS = {"hsb": "sorbian/test.hsb.gz", "chr": "cherokee/test.chr.gz", "sw": "swahili/test.swa.gz"}
TRAINING = {"hsb": "sorbian/train", "chr": "cherokee/train"}


@pytest.mark.parametrize(("source", "target"), [("en", "de"), ("hsb", "de"), ("chr", "en")])
def test_real_sentences_are_told_apart(shared_data, source, target):
    def lines(name):
        with (gzip.open if name.endswith(".gz") else open)(shared_data / name, "rb") as file:
            return file.read().decode().splitlines()

    detect = detector(source, target)
    if stem := TRAINING.get(source):
        sources, targets = (lines(f"{stem}.{code}.gz")[:5000] for code in (source, target))
        tokenizer = SentencePieceTokenizer.train(iter(sources + targets), 4000, "bpe")
        usual = sum(len(tokenizer.encode(line)) for line in sources) / sum(map(len, sources))
        detect = detector(source, target, tokenizer, usual)
    # For each group of languages and length in words, whether each text was taken for the source.
    taken = collections.defaultdict(list)
    for code, name in (NEWS | TESTS).items():
        group = {source: "source", target: "target"}.get(code, "other")
        for line in lines(name)[-(50 if group == "other" else 500) :]:
            for words in (2, None):
                taken[group, words].append(detect(" ".join(line.split()[:words])) == source)
    shares = {key: sum(values) / len(values) for key, values in taken.items()}
    print(source, target, {key: f"{share:.1%}" for key, share in shares.items()})
    assert shares["source", None] > 0.95 and shares["source", 2] > 0.9
    assert shares["target", None] < 0.02 and shares["other", None] < 0.03
