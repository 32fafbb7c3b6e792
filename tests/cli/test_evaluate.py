import json

import pytest
import sacrebleu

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


def test_a_second_reference_counts(cli, texts):
    _, paths = texts
    references = ["--reference", paths["reference"], "--reference", paths["good"]]
    (row,) = json.loads(cli("evaluate", *references, "--format=json", paths["good"])[1])
    assert row["bleu"] == pytest.approx(100)


def test_files_of_different_line_counts_are_refused(cli, texts, tmp_path):
    short = write_lines(tmp_path / "short", ["a"])
    code, out, err = cli("evaluate", "--reference", texts[1]["reference"], short)
    assert (code, out) == (2, "") and "short has 1 lines but" in err and "has 60" in err
