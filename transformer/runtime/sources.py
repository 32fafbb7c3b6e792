"""A digest of what a function says, which comments, layout and Python's version do not change."""

import ast
import functools
import hashlib
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

PACKAGE = Path(__file__).parents[1]
# As they are now, since a file may be saved again while its old code goes on running.
_AT_START = {str(path): path.read_bytes() for path in PACKAGE.rglob("*.py")}
_SAYS_NOTHING = ("annotation", "returns", "type_comment", "kind", "ctx")


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@functools.cache
def of_code(code: CodeType) -> str:
    """From the text that compiles to `code`. Where there is none, it holds for this Python only."""
    if found := _functions(_AT_START.get(code.co_filename, "")).get(code):
        return digest(_meaning(found))
    linecache.checkcache(code.co_filename)  # It also has the cells of a notebook.
    found = _functions("".join(linecache.getlines(code.co_filename))).get(code)
    return digest(_meaning(found) if found else _instructions(code))


def of_package() -> str:
    """Of all its Python files as they are now, for this Python. It takes a third of a second."""
    paths = sorted(PACKAGE.rglob("*.py"))
    compiled = (compile(path.read_bytes(), path, "exec", optimize=2) for path in paths)
    return digest(list(map(_instructions, compiled)))


def within(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of each function, class and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from within(constant)


@functools.lru_cache(maxsize=64)
def _functions(source: str | bytes) -> dict[CodeType, list[ast.AST]]:
    """Each function's code with its syntax tree, or with those of all lambdas in its line."""
    try:
        tree = ast.parse(source)
        compiled = compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:  # It is being edited.
        return {}
    nodes: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            nodes[node.name, min([x.lineno for x in node.decorator_list] or [node.lineno])] = [node]
        elif isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
    return {code: nodes.get((code.co_name, code.co_firstlineno), []) for code in within(compiled)}


def _meaning(node: object) -> object:
    """A syntax tree without its docstrings, its annotations and the names of its twins."""
    if isinstance(node, list):
        return [_meaning(one) for one in node if not _is_remark(one)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((k, _meaning(v)) for k, v in ast.iter_fields(node) if k not in _SAYS_NOTHING)
    # A newer Python has further fields, which are empty in code that the older one can run.
    return type(node).__name__, [(k, v) for k, v in fields if v is not None and v != []]


def _is_remark(node: object) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "twin"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _instructions(code: object) -> object:
    if isinstance(code, CodeType):
        names = (code.co_names, code.co_varnames, code.co_argcount, code.co_kwonlyargcount)
        return code.co_code, code.co_exceptiontable, names, list(map(_instructions, code.co_consts))
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code
