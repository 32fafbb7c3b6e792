"""Describes what a program can rely on: modules, names, parameters, flags, fields and presets.

To freeze a release, run this file with that release's checkout as the working directory:

    PYTHONPATH=. python PATH/TO/surface.py > PATH/TO/COMMIT.json
"""

import ast
import contextlib
import importlib
import inspect
import io
import json
import re
import typing
from pathlib import Path

import transformer
from transformer import cli, presets
from transformer.config import Config


def plain(value):
    """A value as JSON holds it; "..." for one that JSON cannot hold."""
    try:
        return json.loads(json.dumps(value))
    except TypeError:
        return "..."


def parameters(function):
    """Each as `name`, `name=default` or `*name`, with a `*` before the keyword-only ones."""
    found = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(name.startswith("*") for name in found):
            found.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = "" if one.default is one.empty else "=" + json.dumps(plain(one.default))
        found.append(stars + one.name + default)
    return found


def describe(thing):
    """The parameters of a function or a constructor, and None for anything else."""
    if inspect.isclass(thing) and (
        issubclass(thing, Exception) or typing.Protocol in thing.__bases__
    ):
        return None
    if not (inspect.isclass(thing) or hasattr(thing, "__wrapped__") or inspect.isroutine(thing)):
        return None
    return parameters(thing)


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from ((n.id, node) for n in ast.walk(target) if isinstance(n, ast.Name))


def _methods(owner):
    """Those that it inherits from the package's own classes too."""
    for base in owner.__mro__:
        if base.__module__.startswith("transformer."):
            body = ast.parse(inspect.getsource(base)).body[0].body
            for name, node in _defined(body):
                if isinstance(node, ast.FunctionDef) and (name[0] != "_" or name == "__call__"):
                    yield name


def names():
    """For each module, what it defines without a leading underscore."""
    root, found = Path(transformer.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root.parent).with_suffix("").parts
        if parts[-1] == "__main__":
            continue
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        own = [name for name, _ in _defined(ast.parse(path.read_text(encoding="utf-8")).body)]
        found[module.__name__] = entries = {}
        for name in [*own, *getattr(module, "__all__", ())]:
            if not name.startswith("_") and name not in ("log", "T"):
                entries[name] = describe(thing := getattr(module, name))
                if inspect.isclass(thing) and thing.__module__ == module.__name__:
                    entries |= {f"{name}.{m}": describe(getattr(thing, m)) for m in _methods(thing)}
    return found


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([command, "--help"])
    return re.findall(r"^  (--\w+)", text.getvalue(), re.MULTILINE)


def choices():
    kinds = Config.kinds().items()
    return {n: list(typing.get_args(k)) for n, k in kinds if typing.get_origin(k) is typing.Literal}


def preset(name):
    """The values in which it differs from the defaults."""
    defaults = Config().values()
    return plain({k: v for k, v in presets.load_config(name).values().items() if v != defaults[k]})


if __name__ == "__main__":
    sections = {
        "names": names(),
        "flags": {command: flags(command) for command in cli.COMMANDS},
        "defaults": plain(Config().values()),
        "choices": choices(),
        "presets": {name: preset(name) for name in presets.names()},
    }
    # One line for each function.
    text = json.dumps(sections, indent=1)
    print(
        re.sub(
            r"\[\n(.*?)\n *\](?=,?\n)", lambda m: f"[{' '.join(m[1].split())}]", text, flags=re.S
        )
    )
