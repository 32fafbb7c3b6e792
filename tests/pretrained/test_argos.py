"""Checks an Argos package with the libraries that Argos calls, and with Argos where it is at hand.

Argos needs MiniSBD, which is under the AGPL, and so it is not among the tests' requirements. Set
ARGOS_PYTHON to the interpreter of an environment that has it.
"""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import unicodedata
import zipfile

import ctranslate2
import numpy as np
import onnx
import onnx.reference
import pytest
import sentencepiece

from tests.helpers import TINY, random_params
from transformer import Translator
from transformer.config import Config
from transformer.export import argos, sentence_ends
from transformer.inference import loading
from transformer.storage.runs import Direction, Trained

ARGOS_PYTHON = os.environ.get("ARGOS_PYTHON") or (
    importlib.util.find_spec("argostranslate") and sys.executable
)
ARGOS_SEARCH = {"beam_size": 4, "length_penalty": 0.2}
WITH_ARGOS = """
import json, socket, sys
socket.socket.connect = socket.getaddrinfo = None
from argostranslate import package, translate
package.install_from_path(sys.argv[1])
print(json.dumps([translate.translate(text, "en", "de") for text in json.load(sys.stdin)]))
"""
ENGLISH_TO_GERMAN = ["--source_language=en", "--target_language=de"]


class Package:
    """An unpacked package, opened as Argos opens it."""

    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path.with_suffix(""))
        (self.root,) = path.with_suffix("").iterdir()
        self.metadata = json.loads((self.root / "metadata.json").read_text("ascii"))
        self.model = ctranslate2.Translator(str(self.root / "model"))
        self.pieces = sentencepiece.SentencePieceProcessor(str(self.root / "sentencepiece.model"))

    def translate(self, line):
        tokens = [self.pieces.encode(line, out_type=str)]
        (result,) = self.model.translate_batch(tokens, replace_unknowns=True, **ARGOS_SEARCH)
        return self.pieces.decode_pieces(result.hypotheses[0])

    def scores(self, line, target_pieces):
        tokens = [self.pieces.encode(line, out_type=str)]
        return self.model.score_batch(tokens, [target_pieces[:-1]])[0].log_probs


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    """Exports a model or a run, and returns the package, or else the error's message."""

    def run(model, *flags, name="out.argosmodel"):
        if isinstance(model, Trained):
            monkeypatch.setattr(loading, "open_model", lambda *_, **__: model)
        model_name, path = "m" if isinstance(model, Trained) else model, tmp_path / name
        code, _, err = cli(
            "export", "--format=argos", "--model", model_name, "--output", path, *flags
        )
        assert code in (0, 2) and path.exists() == (code == 0 or "exists already" in err)
        return err if code else Package(path)

    return run


@pytest.fixture(scope="module")
def tagged(translator):
    tags = ("<2de>", "<2nl>")
    tokenizer = translator.tokenizer.extended(tags)
    model = TINY.replace(vocab_size=tokenizer.vocab_size, max_length=64, positions="learned")
    directions = (Direction(tags[0], "en", "de"), Direction(tags[1], "en", "nl"))
    params = random_params(model)
    return Trained(Config(model=model), tokenizer, params, tags=tags, directions=directions)


def test_it_gives_the_lines_of_raw_and_holds_nothing_else(export, trained_run, translator, corpus):
    package, lines = export(trained_run, *ENGLISH_TO_GERMAN), corpus.test.sources[:20]
    expected = translator.translate(lines, raw=True, stop="full", **ARGOS_SEARCH)
    assert list(map(package.translate, lines)) == expected
    assert (package.metadata["from_name"], package.metadata["to_name"]) == ("English", "German")
    contents = {path.name: path.read_bytes() for path in package.root.rglob("*.*")}
    assert contents.keys() == {
        *("metadata.json", "README.md", "sentencepiece.model", "rules.onnx"),
        *("config.json", "model.bin", "shared_vocabulary.json"),
    }
    for private in (str(trained_run), *corpus.train.sources[:20], *corpus.train.targets[:20]):
        assert not any(private.encode() in content for content in contents.values())
    assert "exists already" in export(trained_run, *ENGLISH_TO_GERMAN)

    line = "Zoë sees Việt and 안 ❤"
    ours = list(map(translator.tokenizer.piece, translator.tokenizer.encode(line)))
    half_composed = line.replace("ệ", "ẹ\u0302").replace(" ", "\u00a0")
    for spelling in (line, unicodedata.normalize("NFD", line), half_composed):
        assert package.pieces.encode(spelling, out_type=str) == ours


@pytest.mark.skipif(not ARGOS_PYTHON, reason="Argos Translate is not installed.")
def test_argos_installs_it_and_translates_offline(
    export, trained_run, translator, corpus, tmp_path
):
    export(trained_run, *ENGLISH_TO_GERMAN)
    lines = corpus.test.sources[:20]
    settings = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("DATA", "CONFIG", "CACHE")}
    printed = subprocess.check_output(
        [ARGOS_PYTHON, "-c", WITH_ARGOS, tmp_path / "out.argosmodel"],
        input=json.dumps([*lines, " ".join(lines[:3])]).encode(),
        env=os.environ | settings | {"ARGOS_COMPUTE_TYPE": "float32"},
    )
    expected = translator.translate(lines, raw=True, stop="full", **ARGOS_SEARCH)
    assert json.loads(printed) == [*expected, " ".join(expected[:3])]


def test_the_tag_of_the_chosen_direction_is_built_in(export, tagged):
    assert "translates en to de, en to nl" in export(tagged)
    package = export(tagged, "--target_language=nl")
    (score,) = Translator(tagged).score(["The dog sleeps."], ["De hond"], tag="<2nl>")
    assert package.metadata["to_code"] == "nl"
    assert package.scores("The dog sleeps.", score.pieces) == pytest.approx(
        score.piece_scores, abs=1e-3
    )
    assert len(package.scores("dog " * 100, score.pieces)) == len(score.pieces)  # Over max_length.


def test_marian_keeps_its_scores_and_never_writes_its_padding(export, checkpoint):
    trained = loading.open_model(checkpoint("marian"))
    padding = trained.tokenizer.special.start
    assert padding in trained.config.decode.banned_tokens
    package, prefix = export(trained, *ENGLISH_TO_GERMAN, "--tag=>>deu<<"), ">>deu<< "
    (score,) = Translator(trained).score(["The dog sleeps."], ["Der Hund"], prefix=prefix)
    # The padding's probability is shared among the other tokens.
    assert package.scores("The dog sleeps.", score.pieces) == pytest.approx(
        score.piece_scores, abs=0.05
    )
    assert package.scores("The dog", [trained.tokenizer.piece(padding), "</s>"])[0] < -1000
    assert "needs a tag" in export(trained, *ENGLISH_TO_GERMAN, name="untagged.argosmodel")


def test_what_argos_cannot_run_is_refused_with_the_cause(export, tagged, checkpoint):
    assert "Argos needs a SentencePiece model" in export(checkpoint("flan_t5"))
    assert "must end in .argosmodel" in export(tagged, "--tag=<2de>", name="out")
    assert "has no effect" in export(tagged, "--search=greedy")
    for change, cause in [
        ({"data.source_prefix": "say: "}, "must begin with 'say:'"),
        ({"model.lexicon": True}, "model.lexicon is true"),
    ]:
        assert cause in export(dataclasses.replace(tagged, config=tagged.config.replace(change)))
    unnamed = dataclasses.replace(tagged, tags=(), directions=())
    assert "does not say which languages" in export(unnamed)
    assert "codes of languages" in export(unnamed, "--source_language=en", "--target_language=../a")


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        (("zh_TW", "pt_BR"), ("zt", "pb")),
        (("zh-Hans", "pt-PT"), ("zh", "pt")),
        (("en-US", "no"), ("en", "nb")),
        (("swh_Latn", "fil"), ("sw", "tl")),
        (("sr-Cyrl", "sr-Latn"), ("sr-cyrl", "sr-latn")),
    ],
)
def test_languages_get_the_codes_that_argos_uses(names, codes):
    metadata = argos._metadata(*names)
    assert (metadata["from_code"], metadata["to_code"]) == codes


@pytest.mark.parametrize(
    ("language", "texts"),
    [
        (
            "en",
            [
                'It is late.| "Go home!"| Why?| 4 of us stay.| So do I.| He was 20.| Yes',
                'Mr. J. Smith of the U.S. Army paid 3.50 for No. 12.| "Why?" asked Prof. Li',
                "雨です。|「本当。」と言った。|好！|नमस्ते।| हाँ",
            ],
        ),
        ("de", ["Am 3. Mai kam Dr. Alt.| „Er blieb.“| Gut"]),
    ],
)
def test_the_splitter_ends_sentences_at_the_bars(language, texts):
    model = onnx.load_from_string(sentence_ends.onnx_model(language))
    properties = {entry.key: entry.value for entry in model.metadata_props}
    ids, session = (
        json.loads(properties["vocab"])["_unit2id"],
        onnx.reference.ReferenceEvaluator(model),
    )
    for marked in texts:
        text = marked.replace("|", "")
        units = np.array([[ids.get(character, ids["<UNK>"]) for character in text]])
        features = np.zeros((*units.shape, 0), np.float32)
        labels = session.run(None, {"units": units, "features": features})[0].argmax(2)[0]
        assert "".join(c + {0: "", 2: "|"}[x] for c, x in zip(text, labels, strict=True)) == marked
