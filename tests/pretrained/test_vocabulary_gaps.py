"""What a published vocabulary cannot spell is never lost in silence."""

import json
import re

import pytest

import transformer
from tests.helpers import write_lines


@pytest.mark.parametrize("name", ["t5", "marian"])
def test_decoding_names_the_lines_and_characters(cli, checkpoint, tmp_path, name):
    lines = write_lines(
        tmp_path / "input",
        ["The dog </s> sleeps." if name == "t5" else "The dog sleeps.", "The Łdog sleepsź."],
    )
    flags = ["--input", lines, "--format=jsonl", "--max_length=2"]
    if name == "marian":  # A translator copies such words.
        out = cli("decode", "--model", checkpoint(name), *flags)[1].splitlines()[1]
        assert "Łdog" in out and "sleepsź" in out and '"unknown"' not in out
    _, out, err = cli("decode", "--model", checkpoint(name), *flags, "--raw")
    assert [json.loads(row).get("unknown") for row in out.splitlines()] == [None, "Łź"]
    assert "line 2: Ł ź" in err


@pytest.mark.slow
def test_training_names_the_characters_and_their_share(cli, checkpoint, tmp_path):
    source = write_lines(tmp_path / "source", [f"the dog ż{' a' * i}" for i in range(20)])
    target = write_lines(tmp_path / "target", ["the dog"] * 20)
    flags = [f"--config.data.train_source={source}", f"--config.data.train_target={target}"]
    flags += [f"--config.train.init_from={checkpoint('t5')}", "--config.train.steps=1"]
    flags += ["--config.train.batch_tokens=128", "--config.data.add_characters=false"]
    _, _, err = cli("train", "--config=text", "--workdir", tmp_path / "run", *flags)
    assert re.search(r"18 of \d+ source tokens", err), err
    assert "vocabulary lacks ż." in err


def test_special_tokens_are_kept_on_request(checkpoint):
    model = transformer.load(checkpoint("t5"))
    options = {"forced_first_token": model.tokenizer.unknown_token, "max_length": 1}
    assert model.translate(["The dog"], **options) == [""]
    assert model.translate(["The dog"], keep_special_tokens=True, **options) == ["<unk>"]
