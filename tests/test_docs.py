import os
import re
import subprocess
import sys

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_forking_guides_code_runs(tmp_path):
    page = (ROOT / "docs" / "forking.md").read_text(encoding="utf-8")
    script = ""
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        else:
            script += block
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "runs" / "cosine" / "metrics.jsonl").exists()


def test_links_and_mentioned_pages_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    for folder in ("transformer", "configs", "studies", "benchmarks"):
        for source in (ROOT / folder).rglob("*.py"):
            for target in re.findall(r"docs/\w+\.md", source.read_text(encoding="utf-8")):
                assert (ROOT / target).exists(), f"{source.name} mentions {target}"
