"""`benchmarks.accelerator`. No figure of speed is judged here."""

import argparse
import re
import subprocess
import sys

import pytest

from benchmarks import accelerator
from benchmarks.accelerator import Part
from tests.helpers import ROOT


@pytest.mark.slow
def test_the_small_form_gives_every_table(tmp_path):
    command = [sys.executable, "-m", "benchmarks.accelerator", "--small", "--output", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    logs = "".join(path.read_text()[-2000:] for path in tmp_path.glob("*.log"))
    assert done.returncode == 0, done.stdout + logs
    report = (tmp_path / "report.md").read_text()
    assert "jaxlib:" in report and "1 passed" in report
    errors = re.findall(r"\| (?:plain|with [a-z ]+) \| [\d.]+ \| (\S+) \|", report)
    assert len(errors) == 3 and max(map(float, errors)) < 1e-4
    assert re.search(r"\| PyTorch, eager \| \d+ \|", report)
    assert re.search(r"\| transformers \| [\d,]+ \|.* 100.0% \|", report)  # The same lines as ours.
    assert re.search(r"\| 8 \| [\d.]+ \| [\d.]+ \|", report)


def test_a_part_that_fails_hangs_or_lacks_a_package_loses_nothing_else(tmp_path):
    flags = argparse.Namespace(output=tmp_path, data_dir=None, small=False, minutes=0.05)
    hang = "import subprocess as s; p = s.Popen(['sleep', '60']); print('worker', p.pid); p.wait()"
    parts = {
        "a": Part("A", "-c 'print(6 * 7); 1 / 0'", ""),
        "b": Part("B", f'-c "{hang}"', ""),
        "c": Part("C", "-c pass", "", ("no_such_package",)),
        "d": Part("D", "-c 'print(7 * 8)'", ""),
    }
    assert [accelerator.run(*item, flags) for item in parts.items()] == [False, False, False, True]
    report = (tmp_path / "report.md").read_text()
    assert re.search("\n42\n.*exit code 1.*time limit.*needs no_such_package.*\n56\n", report, re.S)
    assert "ZeroDivisionError" in (tmp_path / "a.log").read_text()
    worker = re.findall(r"worker (\d+)", report)[0]
    state = subprocess.run(["ps", "-o", "stat=", "-p", worker], capture_output=True, text=True)
    assert state.stdout.strip()[:1] in ("", "Z")
