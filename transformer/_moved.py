"""Keeps released import paths working. An old path gives the very module of the new one."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

# Within `transformer`, from the old path to the new.
MOVED = {
    "checkpoints": "storage.checkpoints",
    "data.columns": "data.reading.columns",
    "data.delimited": "data.reading.delimited",
    "data.multi30k": "data.corpora.multi30k",
    "data.synthetic": "data.corpora.synthetic",
    "data.tables": "data.reading.tables",
    "data.text": "data.reading.text",
    "data.tfds": "data.corpora.tfds",
    "devices": "runtime.devices",
    "disk_cache": "runtime.disk_cache",
    "files": "runtime.files",
    "generation": "inference.generation",
    "hosts": "runtime.hosts",
    "introspection": "inference.introspection",
    "layers.fused": "kernels.fused",
    "layers.ragged": "kernels.ragged",
    "loading": "inference.loading",
    "optimizer": "training.optimizer",
    "pool": "inference.pool",
    "presets": "config.presets",
    "process": "runtime.process",
    "runs": "storage.runs",
    "schema": "config.schema",
    "scoring": "inference.scoring",
    "search.selection": "kernels.selection",
    "shortlist": "inference.shortlist",
}


def _new_path(old: str) -> str | None:
    package, _, rest = old.partition(".")
    return f"{package}.{MOVED[rest]}" if package == "transformer" and rest in MOVED else None


class _Finder:
    """Python asks it last, about the modules that have no file."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_path(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(str(_new_path(module.__name__)))


def attributes(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package, which finds the modules that have left it."""

    def find(name: str) -> ModuleType:
        if not _new_path(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return find


sys.meta_path.append(_Finder())
