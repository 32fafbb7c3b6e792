"""The three tiers, and imports that point one way. docs/architecture.md has the same tables."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
import tomllib

from tests.helpers import ROOT

PACKAGE = ROOT / "transformer"
CORE = [
    *("hparams.py", "interface.py", "masks.py", "losses.py", "layers", "models", "search"),
    *("data/rows.py", "training/optimizer.py", "training/step.py"),
]
CORE_LIBRARIES = {"jax", "flax", "optax", "numpy", *sys.stdlib_module_names}
LEVELS = [
    ["errors", "interface", "hparams", "__version__"],
    ["runtime", "metrics", "masks"],
    ["config", "tokenizer", "plots", "layers", "search"],
    ["models", "losses"],
    ["data", "edits"],
    ["kernels", "messages"],
    ["variants"],
    ["storage", "documents"],
    ["pretrained", "export"],
    ["inference"],
    ["translation", "testing"],
    ["training", "serving"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}


def files_of(parts):
    paths = [PACKAGE / part for part in parts]
    return [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imported(path):
    """The modules that a file imports anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_the_core_imports_only_itself_and_four_libraries():
    core = set(map(module_name, files_of(CORE)))
    for path in files_of(CORE):
        for name in imported(path):
            assert name in core or name.partition(".")[0] in CORE_LIBRARIES, f"{path}: {name}"


def test_a_copy_of_the_core_alone_trains_and_decodes(tmp_path):
    for path in files_of(CORE):
        copy = tmp_path / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (tmp_path / "transformer" / "__init__.py").touch()  # Or Python would take an installed one.
    shutil.copy(ROOT / "examples" / "core_only.py", tmp_path)
    code = "import runpy, sys; runpy.run_path('core_only.py')\n"
    code += "print(*(x.__file__ for k, x in sys.modules.items() if k.startswith('transformer')))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    *lines, files = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    ).splitlines()
    assert str(PACKAGE) not in files and str(tmp_path) in files
    pairs = [list(map(ast.literal_eval, line.split(" -> "))) for line in lines if "->" in line]
    assert len(pairs) == 8 and sum(source[::-1] == output for source, output in pairs) >= 7


def test_imports_point_down():
    core = set(map(module_name, files_of(CORE)))
    for path in MODULES.values():
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        # `transformer.kernels` itself holds only their switch, and imports none of them.
        for name in set(imported(path)) - core - {"transformer.kernels"}:
            package, other, *_ = [*name.split("."), None]
            assert package not in ("torch", "transformers"), path
            assert package != "pickle" or path.name == "programs.py", path  # Never for a run.
            if package == "transformer" and other not in (own, None):
                assert LEVEL[other] < LEVEL[own], f"{path} imports {name}"


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imported(path)) & MODULES.keys() for name, path in MODULES.items()}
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
