"""What some functions and classes are made of right now, and which of that has been edited.

It looks at the objects that would run, so an edit counts alike whether it was made in a file, in a
script or in a notebook. `formulas.json` has the digest of each formula as it was tested.
"""

import dataclasses
import functools
import inspect
import itertools
import json
import operator
import sys
import sysconfig
import types
import typing
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal

from transformer.runtime import sources

PROVEN = sources.PACKAGE / "formulas.json"
# These parts of the package hold no formulas, and are not looked into, as libraries are not.
_PLUMBING = ("config", "errors", "interface", "kernels", "runtime")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", *sys.stdlib_module_names)
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_PLAIN = (bool, int, float, complex, str, bytes, types.NoneType)
_ADDED_BY_FLAX = ("name", "parent", "scope")

Owner = Literal["package", "library", "user"]


@dataclasses.dataclass(frozen=True)
class _Opaque:
    """What is not looked into. Another process can tell it only by its name."""

    name: str
    identity: int
    thing: Any = dataclasses.field(compare=False)  # While it lives, no other has its identity.


class Definitions:
    """All that the `roots` use, directly or not: functions, classes, methods and constants.

    Those of the package are listed by name, such as `layers.attention.masked_softmax`. A user's own
    count as parts of whatever uses them.
    """

    def __init__(self, *roots: Any) -> None:
        self._listed: dict[tuple[str, int], Hashable] = {}
        self._unlisted: dict[int, _Opaque] = {}  # What was taken from libraries.
        self._spaces: dict[int, tuple[Mapping[str, Any], tuple[Any, ...]]] = {}
        self._functions: dict[types.FunctionType, tuple[Any, ...]] = {}
        self._has_users = False
        self._roots = tuple(self._use(None, "", root, set()) for root in roots)

    @functools.cached_property
    def version(self) -> Hashable:
        """A key for what was compiled from them in this process. A frozen set keeps its hash."""
        return frozenset([(self._roots, *self._listed.values(), *self._unlisted.values())])

    def is_unchanged(self) -> bool:
        """A check that is far quicker than looking again. A user's code may change in more ways."""
        now = [(tuple(space.values()), then) for space, then in self._spaces.values()]
        now += [(_state(function), then) for function, then in self._functions.items()]
        return not self._has_users and all(
            len(a) == len(b) and all(map(operator.is_, a, b)) for a, b in now
        )

    def digest(self) -> str:
        """A key that is the same in any process with the same definitions."""
        return sources.digest([_lasting(self._roots), self.digests()])

    def digests(self) -> dict[str, str]:
        """A name has two definitions if one has replaced the other, and still uses it."""
        found = sorted((name, repr(_lasting(own))) for (name, _), own in self._listed.items())
        groups = itertools.groupby(dict.fromkeys(found), lambda pair: pair[0])
        return {name: sources.digest([own for _, own in group]) for name, group in groups}

    def edits(self) -> dict[str, str]:
        """The digests of those that are not as they were tested."""
        return {name: own for name, own in self.digests().items() if proven().get(name) != own}

    def _use(self, module: str | None, name: str, thing: Any, seen: set[int]) -> Hashable:
        """Follows a module's name for a thing. It returns the parts, unless it lists them."""
        if id(thing) in self._unlisted and module and _owner_of(module) == "library":
            return None
        if isinstance(thing, types.ModuleType) and module is None:
            return tuple(self._attributes(vars(thing), _public(vars(thing)), seen))
        inner, holder = _unwrapped(thing), "user" if module is None else _owner_of(module)
        if owner(inner) == "package" and name in ("", inner.__name__) and _is_named(inner):
            return self._list(f"{_home(inner)}.{inner.__qualname__}", thing)
        if holder == "user":
            return self._parts(thing, seen)
        if holder == "package" or owner(inner) == "user":  # The user's may replace a library's.
            return self._list(f"{module}.{name}", thing)
        self._unlisted[id(thing)] = _Opaque("", id(thing), thing)
        return None

    def _list(self, name: str, thing: Any) -> str:
        if (key := (name.removeprefix("transformer."), id(thing))) not in self._listed:
            self._listed[key] = None  # It may use itself.
            self._listed[key] = self._parts(thing, set())
        return key[0]

    def _read(self, space: Mapping[str, Any]) -> Mapping[str, Any]:
        if id(space) not in self._spaces:
            self._spaces[id(space)] = space, tuple(space.values())
        return space

    def _parts(self, thing: Any, seen: set[int]) -> Hashable:
        if isinstance(thing, _PLAIN):
            return repr(thing)
        if id(thing := _unwrapped(thing)) in seen:
            return "again"
        seen, inner = seen | {id(thing)}, list[Any]()
        self._has_users |= owner(thing) == "user"
        if owner(thing) != "library" and inspect.isclass(thing):
            return tuple(self._members(thing, seen))
        if owner(thing) != "library":
            return tuple(self._function(thing, seen))
        if isinstance(thing, dict):
            inner = [x for pair in self._read(thing).items() for x in pair]
        elif isinstance(thing, tuple | list | set | frozenset):
            inner = sorted(thing, key=repr) if isinstance(thing, set | frozenset) else list(thing)
        elif isinstance(thing, functools.partial):
            inner = [thing.func, *thing.args, thing.keywords]
        elif inspect.ismethod(thing):
            inner = [thing.__func__, thing.__self__]
        elif owner(type(thing)) != "library" or isinstance(thing, types.SimpleNamespace):
            inner = [type(thing), getattr(thing, "__dict__", None)]
        elif hasattr(type(thing), "tobytes"):
            return sources.digest((getattr(thing, "shape", None), thing.tobytes()))
        elif inspect.isclass(thing) or owner(wrapped := inspect.unwrap(thing)) == "library":
            is_named = callable(thing) and not typing.get_origin(thing)
            return _Opaque(getattr(thing, "__name__", "") * is_named, id(thing), thing)
        else:  # A transformation, such as `jax.vmap`, of a function that we look into.
            inner = [wrapped]
        return tuple(self._use(None, "", x, seen) for x in inner)

    def _function(self, function: types.FunctionType, seen: set[int]) -> Iterator[Hashable]:
        self._functions[function] = _state(function)
        yield function.__code__
        cells = [x.cell_contents for x in function.__closure__ or () if x != types.CellType()]
        for value in (*(function.__defaults__ or ()), function.__kwdefaults__, *cells):
            yield self._use(None, "", value, seen)
        names = _names(function.__code__)
        for module in (x for x in cells if isinstance(x, types.ModuleType)):
            yield from self._attributes(vars(module), names, seen)
        used = list(self._attributes(function.__globals__, names, seen))
        yield from used if owner(function) == "user" else ()

    def _attributes(
        self, namespace: dict[str, Any], names: list[str], seen: set[int]
    ) -> Iterator[Hashable]:
        """Those that a function may read: its globals, and what the modules among them hold."""
        spaces = [namespace]
        for space in spaces:
            for name in filter(self._read(space).__contains__, names):
                if not isinstance(value := space[name], types.ModuleType):
                    yield from filter(
                        None, [self._use(space.get("__name__", ""), name, value, seen)]
                    )
                elif all(vars(value) is not other for other in spaces):
                    spaces.append(vars(value))

    def _members(self, kind: type, seen: set[int]) -> Iterator[Hashable]:
        yield from (self._use(None, "", base, seen) for base in kind.__bases__)
        fields = getattr(kind, "_fields", ())  # Of a named tuple.
        yield fields, self._parts(getattr(kind, "_field_defaults", None), seen)
        for name, value in sorted(self._read(vars(kind)).items()):
            is_public = not name.startswith("_") and name not in (*_ADDED_BY_FLAX, *fields)
            is_written = not name.startswith("__") and owner(_unwrapped(value)) != "library"
            if not (is_public or is_written or name == "__call__"):
                continue
            if owner(kind) == "package":
                yield self._list(f"{kind.__module__}.{kind.__qualname__}.{name}", value)
            else:
                yield name, self._use(None, "", value, seen)


def version(*roots: Hashable) -> Hashable:
    """`Definitions.version`, at little cost while nothing changes."""
    if not _remembered(*roots).is_unchanged():
        _remembered.cache_clear()
    return _remembered(*roots).version


_remembered = functools.lru_cache(maxsize=64)(Definitions)


@functools.cache
def proven() -> dict[str, str]:
    return dict(json.loads(PROVEN.read_bytes()))


def owner(thing: Any) -> Owner:
    """Who wrote a function or a class. Anything else counts as a library's."""
    return "library" if (home := _home(thing)) is None else _owner_of(home)


def _state(function: types.FunctionType) -> tuple[Any, ...]:
    """A notebook's autoreload changes these in place."""
    return function.__code__, function.__defaults__, function.__kwdefaults__


def _is_named(thing: Any) -> bool:
    """A lambda, or a function within another, is a part of what holds it."""
    return "<" not in thing.__qualname__


def _home(thing: Any) -> str | None:
    if isinstance(thing, types.FunctionType):  # Its `__module__` may be that of what it wraps.
        return str(thing.__globals__.get("__name__", ""))
    return str(thing.__module__) if isinstance(thing, type) else None


@functools.cache
def _owner_of(module: str) -> Owner:
    package, part, *_ = f"{module}.".split(".")
    if package == "transformer":
        return "library" if part in _PLUMBING else "package"
    is_installed = str(getattr(sys.modules.get(package), "__file__", "")).startswith(_INSTALLED)
    return (
        "library" if package != "__main__" and (package in _LIBRARIES or is_installed) else "user"
    )


def _unwrapped(thing: Any) -> Any:
    """Without the wrappers that change no result: Flax's, `jax.jit`, a cache and a twin."""
    if isinstance(thing, property):
        return thing.fget
    is_ours = _home(thing) in ("flax.linen.module", "transformer.kernels")
    is_compiled = hasattr(type(thing), "lower") or hasattr(type(thing), "cache_clear")
    is_neutral = is_ours or is_compiled or isinstance(thing, staticmethod | classmethod)
    if is_neutral and hasattr(thing, "__wrapped__") and owner(inspect.unwrap(thing)) != "library":
        return _unwrapped(thing.__wrapped__)
    return thing


@functools.cache
def _names(code: types.CodeType) -> list[str]:
    return _public({name for one in sources.within(code) for name in one.co_names})


def _public(names: Iterable[str]) -> list[str]:
    """Without Python's own, such as `__file__`."""
    return sorted(name for name in names if not name.startswith("__"))


def _lasting(parts: Any) -> Any:
    if isinstance(parts, tuple):
        return list(map(_lasting, parts))
    if isinstance(parts, types.CodeType):
        return sources.of_code(parts)
    return parts.name if isinstance(parts, _Opaque) else parts
