"""Edits formulas in the copy of the package that lies in the working directory.

For each group of names it prints those whose edit reaches a program of training, and of decoding.
"""

import ast
import importlib
import json
import sys
from pathlib import Path

# It changes the first array of a result where that equals a number which nothing else uses.
_EDIT = """
def _edited(result, number):
    import jax
    (x, *others), structure = jax.tree.flatten(result)
    x = jax.numpy.where(x.astype("float32") == number, jax.numpy.zeros_like(x), x)
    return jax.tree.unflatten(structure, [x, *others])
"""


def edit(name, number):
    module = ".".join(name.split(".")[: -2 if name.split(".")[-2].istitle() else -1])
    path = Path("transformer", *module.split(".")).with_suffix(".py")
    tree = ast.parse(path.read_text() + _EDIT)
    last = name.rpartition(".")[2]
    (function,) = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and x.name == last)
    for node in (node for node in ast.walk(function) if isinstance(node, ast.Return)):
        node.value = ast.Call(ast.Name("_edited"), [node.value, ast.Constant(float(number))], [])
    path.write_text(ast.unparse(tree))


def reached(names):
    originals = {path: path.read_bytes() for path in Path("transformer").rglob("*.py")}
    numbers = {name: 7001 + i for i, name in enumerate(names)}
    for name, number in numbers.items():
        edit(name, number)
    for name in [name for name in sys.modules if name.startswith(("transformer", "tests."))]:
        del sys.modules[name]
    lowering, helpers = map(importlib.import_module, ("tests.lowering", "tests.helpers"))
    model = helpers.TINY.replace(encoder_layers=1, decoder_layers=1, positions="rotary")
    config = importlib.import_module("transformer.config").Config(model=model)
    config = config.replace({"optimizer.name": "muon", "decode.beam_size": 40})
    texts = lowering.of_step(config), lowering.of_search(config, terms=True)
    for path, content in originals.items():
        path.write_bytes(content)
    return [[name for name in names if f"<{numbers[name]:e}>" in text] for text in texts]


if __name__ == "__main__":
    print(json.dumps(list(map(reached, json.loads(sys.argv[1])))))
