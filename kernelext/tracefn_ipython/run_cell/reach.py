"""What a run cell can get at, starting from the notebook's names that it reads."""

import collections
import contextlib
import dis
import functools
import gc
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

import tracefn
from tracefn._objects.containers import is_flax_variable
from tracefn._objects.keys import is_literal
from tracefn._objects.ownership import is_user_file

_OBJECTS_WATCHED = 5000
_OBJECTS_SEARCHED = 20_000
_CONTAINERS = (list, tuple, set, collections.deque)
_OPAQUE = (types.ModuleType, jax.Array, tracefn.Variable, tracefn.ConcreteFunction)


def is_user_class(kind: type) -> bool:
    filename = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or bool(filename and is_user_file(filename))


@functools.lru_cache(maxsize=1024)
def global_names(code: types.CodeType) -> frozenset[str]:
    names = {i.argval for i in dis.get_instructions(code) if i.opname.endswith("_GLOBAL")}
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(names.union(*map(global_names, inner)))


def functions_in(roots: Iterable[Any], namespace: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """The Python functions that `roots` hold, however wrapped, and then None if it gave up.

    Given the notebook's `namespace`, it also follows the globals that those functions read.
    """
    pending = collections.deque(roots)
    seen: set[int] = set()
    while pending:
        value = pending.popleft()
        kind = type(value)
        if id(value) in seen or is_literal(value) or issubclass(kind, _OPAQUE):
            continue
        if len(seen) >= _OBJECTS_SEARCHED:
            yield None
            return
        seen.add(id(value))
        if kind is types.FunctionType:
            yield value
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            if namespace is not None and value.__globals__ is namespace:
                pending += map(namespace.get, global_names(value.__code__))
        elif issubclass(kind, tracefn.Function):
            pending.append(value.python_function)
        elif issubclass(kind, type):
            pending += [*vars(value).values(), *value.__bases__] * is_user_class(value)
        elif not (kind is dict and "__builtins__" in value):  # A module's globals.
            pending += gc.get_referents(value)


def read_by_helpers(names: Iterable[str], namespace: Mapping[str, Any]) -> set[str] | None:
    """The globals that the notebook's functions behind `names` read, or None if it cannot tell."""
    found: set[str] = set()
    for function in functions_in(map(namespace.get, names), namespace):
        if function is None:
            return None
        if function.__globals__ is namespace:
            found |= global_names(function.__code__)
    return found


def attributes(value: Any) -> dict[str, Any]:
    """An object's own attributes, slots included."""
    kind: Any = type(value)
    opaque = issubclass(kind, (*_OPAQUE, tracefn.Function)) or is_flax_variable(kind)
    if opaque or (issubclass(kind, type) and not is_user_class(value)):
        return {}
    found = {}
    with contextlib.suppress(Exception):  # A proxy may raise anything.
        found = dict(vars(value))
    if is_user_class(kind):
        slots = (m for base in kind.__mro__ for m in vars(base).values())
        for slot in slots:
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[slot.__name__] = slot.__get__(value)
    return {name: item for name, item in found.items() if not str(name).startswith("__")}


def objects_in(roots: Mapping[str, Any], namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The objects that plain code could change, each with the notebook's name that leads to it.

    A Function's or a jitted function's own side effects are its own affair.
    """
    pending = collections.deque(roots.items())
    seen: set[int] = set()
    while pending and len(seen) < _OBJECTS_WATCHED:
        name, value = pending.popleft()
        if id(value) in seen or is_literal(value):
            continue
        seen.add(id(value))
        yield name, value
        if isinstance(value, types.FunctionType) and value.__globals__ is namespace:
            names = sorted(global_names(value.__code__) & namespace.keys())
            pending += [(inner, namespace[inner]) for inner in names]
        pending += [(name, child) for child in _children(value, namespace)]


def _children(value: Any, namespace: Mapping[str, Any]) -> Iterator[Any]:
    kind = type(value)
    if isinstance(value, dict):
        yield from value.values() if "__builtins__" not in value else ()
    elif isinstance(value, _CONTAINERS):
        yield from value
    elif isinstance(value, types.FunctionType):
        if value.__globals__ is namespace:
            yield from (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, types.CellType | types.MethodType | functools.partial):
        yield from gc.get_referents(value)
    elif isinstance(value, types.BuiltinMethodType):
        yield value.__self__
    if is_user_class(kind):
        yield kind
    if not isinstance(value, np.ndarray):
        # A library's private attributes hold its caches.
        is_own = is_user_class(value if issubclass(kind, type) else kind)
        yield from (item for key, item in attributes(value).items() if is_own or key[:1] != "_")
