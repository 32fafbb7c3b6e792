import json
import math

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from tests.helpers import write_lines


@pytest.fixture
def texts(corpus, tmp_path):
    reference = corpus.test.targets[:60]
    good = [line.replace("die", "der") for line in reference]
    lines = {
        "reference": reference,
        "good": good,
        "near": ["x " + good[0], reference[1], *good[2:]],
        "poor": [" ".join(line.split()[1:]) for line in good],
    }
    return lines, {name: write_lines(tmp_path / name, text) for name, text in lines.items()}


def test_scores_are_sacrebleus_and_only_a_real_difference_is_significant(cli, texts):
    lines, paths = texts
    names = ["good", "near", "poor", "good"]
    command = ["evaluate", "--reference", paths["reference"], *(paths[name] for name in names)]
    rows = json.loads(cli(*command, "--format", "json")[1])
    for name, row in zip(names, rows, strict=True):
        assert row["bleu"] == sacrebleu.corpus_bleu(lines[name], [lines["reference"]]).score
        assert row["chrf"] == sacrebleu.corpus_chrf(lines[name], [lines["reference"]]).score
        assert sum(band["sentences"] for band in row["by_length"]) == 60
    short = [i for i, line in enumerate(lines["reference"]) if len(line.split()) <= 10]
    poor, reference = ([lines[name][i] for i in short] for name in ("poor", "reference"))
    assert rows[2]["by_length"][0]["bleu"] == sacrebleu.corpus_bleu(poor, [reference]).score
    first, near, poor, same = (row["bleu_p_value"] for row in rows)
    assert first is None and near > 0.05 and poor < 0.01 and same == 1

    table = cli(*command, "--plain_ratio")[1].splitlines()
    assert "plain-ratio BLEU" in table[0] and table[3].split()[1] == f"{rows[2]['bleu']:.2f}"


def test_a_second_reference_counts(cli, texts, tmp_path):
    lines, paths = texts
    second = write_lines(tmp_path / "second", lines["good"])
    references = ["--reference", paths["reference"], "--reference", second]
    (row,) = json.loads(cli("evaluate", *references, "--format=json", paths["good"])[1])
    assert row["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("order", [1, -1])
def test_a_blank_line_is_no_reference(cli, tmp_path, order):
    whole = ["a b c d e f g h i j k l", "m n o p q r s t u v w x"]
    paths = [write_lines(tmp_path / "whole", whole), write_lines(tmp_path / "part", ["", whole[1]])]
    flags = [f"--reference={path}" for path in paths[::order]]
    output = write_lines(tmp_path / "output", ["a b c d", "m n o p"])
    (row,) = json.loads(cli("evaluate", *flags, "--format=json", output)[1])
    assert row["bleu"] == pytest.approx(100 * math.exp(1 - 24 / 8))
    assert row["word_recall"] == pytest.approx(100 / 3) and "nrefs:var" in row["bleu_signature"]


def test_short_references_get_no_bleu(cli, tmp_path):
    paths = [write_lines(tmp_path / name, ["ein Hund", "die Katze"] * 5) for name in "abc"]
    _, out, err = cli("evaluate", "--reference", *paths)
    assert "BLEU" not in out and "100.00" in out and "BLEU means nothing" in err
    row, _ = json.loads(cli("evaluate", "--format=json", "--reference", *paths)[1])
    assert (row["bleu"], row["chrf"]) == (None, 100)


def test_numbered_outputs_are_not_taken_for_n_best_lists(cli, texts, tmp_path):
    lines, paths = texts
    numbered = write_lines(tmp_path / "out", (f"{i}\t{x}" for i, x in enumerate(lines["good"])))
    code, _, err = cli("evaluate", "--reference", paths["reference"], numbered)
    assert code == 2 and "--system_column" in err


def test_files_of_different_line_counts_are_refused(cli, texts, tmp_path):
    short = write_lines(tmp_path / "short", ["a"])
    code, out, err = cli("evaluate", "--reference", texts[1]["reference"], short)
    assert (code, out) == (2, "") and "short has 1 lines but" in err and "has 60" in err


def test_the_p_values_are_those_of_sacrebleus_paired_bootstrap(cli, texts):
    lines, paths = texts
    command = ["evaluate", "--reference", paths["reference"], paths["good"], paths["near"]]
    _, row = json.loads(cli(*command, "--format=json")[1])
    systems = [(name, lines[name]) for name in ("good", "near")]
    metrics = {"BLEU": sacrebleu.BLEU(), "chrF": sacrebleu.CHRF()}
    _, peer = PairedTest(systems, metrics, [lines["reference"]], "bs", 1000)()
    assert row["bleu_p_value"] == pytest.approx(peer["BLEU"][1].p_value)
    assert row["chrf_p_value"] == pytest.approx(peer["chrF2"][1].p_value)


def test_a_reference_in_a_table_is_its_column(cli, texts, corpus, tmp_path):
    lines, paths = texts
    rows = [
        {"en": s, "de": t} for s, t in zip(corpus.test.sources, lines["reference"], strict=False)
    ]
    table = write_lines(tmp_path / "test.json", [json.dumps(rows, indent=1)])
    code, _, err = cli("evaluate", "--reference", table, paths["good"])
    assert code == 2 and "--target_column" in err
    expected = cli("evaluate", "--reference", paths["reference"], paths["good"])
    assert cli("evaluate", "--reference", table, "--target_column=de", paths["good"]) == expected


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("今天早上我们一起去公园散步。", "zh"),
        ("きのう友だちと映画を見ました。", "char"),
        ("วันนี้อากาศดีมากจริงๆ", "char"),
    ],
)
def test_a_script_without_spaces_gets_its_tokenizer(cli, tmp_path, line, tokenizer):
    reference = write_lines(tmp_path / "reference", [line])
    command = ["evaluate", "--reference", reference, write_lines(tmp_path / "output", [line[1:]])]
    _, out, err = cli(*command, "--format=json")
    assert json.loads(out)[0]["bleu"] > 80 and f"BLEU uses the tokenizer {tokenizer}" in err
    assert cli(*command, f"--bleu_tokenize={tokenizer}", "--format=json") == (0, out, "")


def test_a_table_of_results_is_never_scored_against_itself(cli, texts, tmp_path):
    lines, paths = texts

    def scores(*arguments):
        return [row["bleu"] for row in json.loads(cli("evaluate", "--format=json", *arguments)[1])]

    def table(name):
        rows = zip(lines["poor"], lines["reference"], lines["good"], strict=True)
        records = (dict(zip(("source", "reference", name), row, strict=True)) for row in rows)
        return write_lines(tmp_path / "results.jsonl", map(json.dumps, records))

    expected = scores("--reference", paths["reference"], paths["good"])
    assert scores("--reference", table("prediction"), table("prediction")) == expected
    assert "--system_column" in cli("evaluate", "--reference", table("mine"), table("mine"))[2]
    code, _, err = cli("evaluate", "--reference", paths["good"], paths["good"])
    assert code == 2 and "scored against itself" in err
    mixed = ["--system_column=mine", table("mine"), paths["good"]]
    assert scores("--reference", paths["reference"], *mixed) == expected * 2
