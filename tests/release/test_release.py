"""The half-trained runs of each release, in a folder named for its commit, open and resume."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import transformer
from tests.helpers import read_rows
from tests.release.half_trained import STOP

STORED = [
    pytest.param(path.parent, name, id=f"{path.parent.name}-{name}")
    for path in sorted(Path(__file__).parent.glob("*/runs.zip"))
    for name in json.loads(zipfile.Path(path, "expected.json").read_bytes())
]


@pytest.mark.parametrize(("release", "name"), STORED)
def test_its_runs_decode_and_resume_as_they_did(release, name, cli, tmp_path, monkeypatch):
    shutil.unpack_archive(release / "runs.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    run = json.loads(Path("expected.json").read_text(encoding="utf-8"))[name]
    for weights, expected in run["decoded"].items():
        found = transformer.load(name, weights=weights).search(run["lines"])
        assert [[one.text, pytest.approx(one.score, abs=1e-4)] for one, *_ in found] == expected

    code, _, err = cli(*run["command"])
    assert code == 0 and f"Resuming from step {STOP}" in err
    rows = read_rows(Path(name, "metrics.jsonl"))
    # Rounding differs among processors, and grows from step to step.
    losses = [
        [r["step"], pytest.approx(r.get("loss") or r["valid_loss"], rel=_slack(r["step"]))]
        for r in rows
    ]
    assert losses == run["losses"]


def _slack(step):
    return 1e-3 if step <= STOP + 10 else 3e-2
