"""The toolkit loads no application unless a feature asks for it. test_layout.py guards the core.

Training with `auto`, raw decoding and the report on an accelerator also need only a few packages,
because GPU hosts are often offline.
"""

import ast
import importlib.metadata
import json
import pkgutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks import accelerator
from tests.helpers import ROOT, TINY_FLAGS, own_files, write_lines
from transformer.translation import stages

APPLICATIONS = [
    f"transformer.{name}"
    for name in (
        *("documents", "messages", "serving", "export", "plots"),
        *("translation.text", "translation.memory", "translation.glossary", "translation.prose"),
        # The command line imports these only for a plot or a document.
        *("cli.plot", "cli.decode_document", "cli.document_files"),
        *("cli.decode_folder", "cli.folders", "cli.text_files"),
    )
]

ESSENTIAL_PACKAGES = [
    *("jax", "flax", "optax", "orbax-checkpoint", "absl-py", "etils"),
    *("regex", "sentencepiece", "sacrebleu", "tqdm"),
]

# Runs a command, and writes the names of all modules that it has loaded to a file.
RECORD_MODULES = """
import json, pathlib, sys
from transformer.cli import main
code = main(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(json.dumps(list(sys.modules)))
sys.exit(code)
"""


def applications_among(modules):
    """Returns the applications to which any of the dotted names belongs."""
    modules = list(modules)
    return {
        application
        for application in APPLICATIONS
        if any(f"{module}.".startswith(f"{application}.") for module in modules)
    }


def imports_on_loading(statements):
    """Yields the dotted names that these statements import outside functions and type checking."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from imports_on_loading(node.orelse)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from imports_on_loading(ast.iter_child_nodes(node))


@pytest.fixture(scope="module")
def only_essentials():
    """Returns code that hides all packages but the essential ones and those that they require."""
    visited, pending = set(), [(name, "") for name in ESSENTIAL_PACKAGES]
    while pending:
        name, extra = pending.pop()
        if (name, extra) in visited:
            continue
        visited.add((name, extra))
        for requirement in map(Requirement, importlib.metadata.requires(name) or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                pending += [(requirement.name, wanted) for wanted in ("", *requirement.extras)]
    allowed = {"transformer", *(canonicalize_name(name) for name, _ in visited)}
    hidden = [
        module
        for module, packages in importlib.metadata.packages_distributions().items()
        if allowed.isdisjoint(map(canonicalize_name, packages))
        and not module.startswith(("_", "jax", "nvidia", "libtpu"))  # JAX's plugins stay.
        and not (ROOT / module).exists()
    ]
    assert {"pytest", "rapidfuzz", "langcodes", "tokenizers"} <= set(hidden)
    return f"import sys; sys.modules.update(dict.fromkeys({hidden}))\n"


@pytest.fixture
def applications_loaded_by(tmp_path):
    """Runs a command in a new process, and returns the applications that it has loaded."""

    def run(*arguments, prelude=""):
        record = tmp_path / "modules.json"
        command = [sys.executable, "-c", prelude + RECORD_MODULES, record, *arguments]
        subprocess.run(command, cwd=ROOT, check=True)
        return applications_among(json.loads(record.read_text()))

    return run


def test_no_toolkit_module_imports_an_application_on_loading():
    offenders = {}
    for path in (ROOT / "transformer").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        imported = imports_on_loading(ast.parse(path.read_text(encoding="utf-8")).body)
        if not applications_among([module]) and (applications := applications_among(imported)):
            offenders[module] = applications
    assert offenders == {}


def test_each_lazy_stage_names_a_function_of_an_application():
    lazy_stages = [stage for stage in stages.STAGES if isinstance(stage, stages.LazyStage)]
    assert lazy_stages
    for stage in lazy_stages:
        function = pkgutil.resolve_name(f"transformer.translation.{stage.name}")
        assert applications_among([function.__module__])


def test_training_with_auto_needs_no_application_and_only_the_essential_packages(
    applications_loaded_by, only_essentials, corpus, tmp_path
):
    flags = ["--config=auto", *own_files(tmp_path, corpus), *TINY_FLAGS, "--config.train.steps=2"]
    flags += ["--config.train.metric=exact", "--workdir", tmp_path / "run"]  # It adds CER to BLEU.
    assert applications_loaded_by("train", *flags, prelude=only_essentials) == set()


def test_the_short_report_imports_only_the_essential_packages(only_essentials):
    modules = [part.arguments.split()[1] for part in accelerator.SHORT_FORM.values()]
    code = f"{only_essentials}import benchmarks.trainers, {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--raw"], set()), ([], {"transformer.translation.text", "transformer.messages"})],
)
def test_decoding_loads_the_stages_for_real_text_unless_it_is_raw(
    applications_loaded_by, only_essentials, trained_run, tmp_path, options, expected
):
    source = write_lines(tmp_path / "in.txt", ["The dog sleeps.", "", "See <b>{name}</b> 😀"])
    output = tmp_path / "out.txt"
    flags = ["--model", trained_run, "--input", source, "--output", output, *options]
    prelude = only_essentials if "--raw" in options else ""
    assert applications_loaded_by("decode", *flags, prelude=prelude) == expected
    assert output.read_text(encoding="utf-8").startswith("Der Hund schläft.\n\n")
