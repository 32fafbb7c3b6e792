import gc
import importlib.metadata
import os
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before JAX is imported. The tests' models are tiny, so compiling is what takes their time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
if importlib.metadata.version("jaxlib") == "0.10.2":  # An unknown flag would abort another.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share a GPU.
os.environ["HF_HUB_OFFLINE"] = "1"
_CACHE = os.environ["TRANSFORMER_CACHE"] = tempfile.mkdtemp(prefix="transformer-tests-")
# All workers and their subprocesses share compiled programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(_CACHE, "compiled")))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slow files first, so that the workers finish together."""
    slow = {"training": 0, "cli": 1, "models": 1, "pretrained": 1, "tests": 1, "release": 1}
    items.sort(key=lambda item: slow.get(item.path.parent.name, 2))


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """JAX's caches keep millions of objects alive, which each full collection would go through."""
    yield
    # Each compiled program is mapped into memory, and Linux allows a process 65,530 mappings.
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.unfreeze()
        gc.collect()
    gc.freeze()


def pytest_unconfigure():
    shutil.rmtree(_CACHE, ignore_errors=True)


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A small model of the quickstart's grammar, in float32 on any device. Read it only."""
    from transformer.runtime import devices
    from transformer.storage.runs import Run

    path = Path(__file__).parent / "fixtures" / "format_1"
    if devices.compute_dtype("auto") != "float32":
        run = Run(path := shutil.copytree(path, tmp_path_factory.mktemp("float32") / path.name))
        run.save_config(run.config().replace({"model.dtype": "float32"}))
    return path


@pytest.fixture(scope="session")
def translator(trained_run):
    import transformer

    return transformer.load(trained_run)


@pytest.fixture(scope="session")
def corpus():
    from transformer.data.corpora import synthetic

    return synthetic.generate()


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the real corpora in ../shared/data, which are not in the repository")
    return path


@pytest.fixture
def installed_kernels():
    from transformer import kernels

    with kernels.switch(True):
        kernels.install()


@pytest.fixture
def forget(tmp_path, monkeypatch):
    """Works among copies of the examples. Returns a function that removes all extensions."""
    from transformer.config import registry

    shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    import transformer.inference.searches.choice
    import transformer.variants.diagonal_attention  # noqa: F401

    tables = [pkgutil.resolve_name(table.path) for table in registry.TABLES.values()]
    before = list(map(dict, tables))

    def restore():
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)
        for path in tmp_path.glob("*.py"):
            sys.modules.pop(path.stem, None)

    yield restore
    restore()


@pytest.fixture
def cli(capfd):
    """Runs a command in this process; returns its exit code, standard output and error.

    Of several `--config.FIELD=VALUE` for one field it passes the last, so a test can override.
    """
    from transformer.cli import main

    def run(*arguments):
        capfd.readouterr()
        given = list(map(str, arguments))
        keys = [
            x.partition("=")[0] if x.startswith("--config.") else i for i, x in enumerate(given)
        ]
        code = main(list(dict(zip(keys, given, strict=True)).values()))
        return (code, *capfd.readouterr())

    return run
