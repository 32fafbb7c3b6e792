"""Imports point one way. docs/architecture.md has the same table."""

import ast
import graphlib
import subprocess
import sys
import tomllib

from tests.helpers import ROOT

LEVELS = [
    ["errors", "interface", "__version__"],
    ["runtime", "metrics"],
    ["config", "tokenizer", "plots", "kernels"],
    ["masks"],
    ["layers", "search", "data"],
    ["models", "losses"],
    ["storage", "documents"],
    ["pretrained", "export"],
    ["inference"],
    ["translation", "testing"],
    ["training", "serving"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}
PACKAGE = ROOT / "transformer"


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported(path):
            package, other, *_ = [*name.split("."), None]
            assert package not in ("torch", "transformers"), path
            assert package != "pickle" or path.name == "programs.py", path  # Never for a run.
            if package == "transformer" and other not in (own, None):
                assert LEVEL[other] < LEVEL[own], f"{path} imports {name}"


def test_no_modules_import_each_other_in_a_circle():
    paths = {".".join(x.relative_to(ROOT).with_suffix("").parts): x for x in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {
        name: {x if x in paths else x.rpartition(".")[0] for x in imported(path)} & paths.keys()
        for name, path in paths.items()
    }
    graphlib.TopologicalSorter(graph | {"transformer": ()}).prepare()  # Its imports are lazy.


def test_search_needs_no_flax_and_the_commands_no_optional_library():
    code = """import sys, transformer.search.beam, transformer.search.greedy
assert "flax" not in sys.modules
import transformer.training.loop, transformer.cli.decode
assert not {"huggingface_hub", "tensorflow_datasets", "matplotlib", "torch"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(p.parent.relative_to(ROOT).parts) for p in PACKAGE.rglob("__init__.py")}
    assert set(listed) == found | {"transformer.configs"}
