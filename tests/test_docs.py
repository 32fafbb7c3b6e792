import re

from tests.helpers import ROOT, run_page

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_forking_guides_code_runs(tmp_path):
    run_page(ROOT / "docs" / "forking.md", tmp_path)
    assert (tmp_path / "runs" / "cosine" / "metrics.jsonl").exists()


def test_links_and_mentioned_pages_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    for folder in ("transformer", "configs", "studies", "benchmarks"):
        for source in (ROOT / folder).rglob("*.py"):
            for target in re.findall(r"docs/\w+\.md", source.read_text(encoding="utf-8")):
                assert (ROOT / target).exists(), f"{source.name} mentions {target}"
