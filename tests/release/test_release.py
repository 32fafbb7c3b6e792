"""What a release promised still holds. Each release has a folder here, named for its commit."""

import functools
import importlib
import json
import operator
import shutil
from pathlib import Path

import pytest

import transformer
from tests.helpers import read_rows, run_page
from tests.release import surface
from tests.release.half_trained import RUNS, STOP
from transformer import presets
from transformer.config import Config

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/surface.json"))]
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@functools.cache
def promised(release):
    return json.loads((release / "surface.json").read_text(encoding="utf-8"))


def accepts_the_same_calls(old, new):
    """The old parameters keep their order and defaults, and any new one is optional."""

    def split(parameters):
        own = [p for p in parameters if p not in ('parent="..."', "name=null")]  # Flax's, last.
        star = next((i for i, p in enumerate(own) if p.startswith("*")), len(own))
        return own[:star], set(own[star:]) - {"*"}

    def same(before, now):
        return before in (now, now.partition("=")[0])

    (placed, named), (now_placed, now_named) = split(old), split(new)
    added = [*now_placed[len(placed) :], *now_named]
    return (
        len(now_placed) >= len(placed)
        and all(map(same, placed, now_placed))
        and named <= set(added)
        and all("=" in p or p.startswith("*") or p in named for p in added)
    )


def test_every_name_is_there_and_takes_its_arguments(release):
    for module, names in promised(release)["names"].items():
        for name, old in names.items():
            thing = operator.attrgetter(name)(importlib.import_module(module))
            if old is not None:
                assert accepts_the_same_calls(old, surface.parameters(thing)), f"{module}.{name}"
    assert not accepts_the_same_calls(["a", "b=1"], ["a", "c=0", "b=1"])
    assert not accepts_the_same_calls(["a", "*", "b=1"], ["a", "*", "b=2"])


def test_every_flag_is_there(release):
    for command, flags in promised(release)["flags"].items():
        assert set(flags) <= set(surface.flags(command)), command


def test_fields_keep_their_defaults_and_choices_and_presets_their_values(release):
    old = promised(release)
    assert old["defaults"].items() <= surface.plain(Config().values()).items()
    for name, choices in old["choices"].items():
        assert [Config.parse(name, choice) for choice in choices] == choices
        assert set(choices) <= set(surface.choices().get(name, choices))
    for name, changes in old["presets"].items():
        assert presets.load_config(name) == Config().replace(changes), name


@pytest.mark.slow
def test_its_forking_guide_runs(release, tmp_path):
    run_page(release / "forking.md", tmp_path)
    assert (tmp_path / "runs" / "cosine" / "metrics.jsonl").exists()


@pytest.mark.parametrize("name", RUNS)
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
