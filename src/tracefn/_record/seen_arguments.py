"""Keeps the argument types of the first few calls of the user's plain, unjitted functions.

`%tracefn fix f` traces `f` on these before it jits it. `stale.runs` reports the calls. An array is
kept as its shape and dtype, and any other object by a weak reference, so nothing is kept alive.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np

from .._objects.children import global_names
from .._objects.classify import Author, author_of_value, intercepts_lookups, is_user_function
from .._objects.keys import PLAIN_TYPES, Identity, is_array
from .._objects.reach import behind, is_jit_wrapper

CALLS_KEPT = 3
_PARTS_KEPT = 1000

_calls = weakref.WeakKeyDictionary[FunctionType, list[dict[str, object]]]()
_called_without_jax = weakref.WeakSet[FunctionType]()
"""The functions that have had a call with a NumPy array, or with no array at all."""


class _ObjectArgument(NamedTuple):
    """An argument that is not an array, a plain value or a built-in container."""

    identity: Identity
    kind: type


def note_call(function: FunctionType, variables: Mapping[str, object]) -> None:
    """Keeps the types of a call's arguments. `variables` are its frame's locals as it starts."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    arguments = {name: variables.get(name) for name in names}
    arrays = [x for x in arguments.values() if not intercepts_lookups(x) and is_array(x)]
    if not arrays or any(issubclass(type(x), np.ndarray | np.generic) for x in arrays):
        _called_without_jax.add(function)
    budget = iter(range(_PARTS_KEPT))
    abstracted = {name: _abstracted(value, budget) for name, value in arguments.items()}
    _calls.setdefault(function, []).append(abstracted)


def calls_seen(function: FunctionType) -> int:
    return len(_calls.get(function, ()))


def calls_of(function: FunctionType, candidates: Iterable[object]) -> list[dict[str, object]]:
    """The arguments of the first calls of `function`, with specs in place of arrays.

    An object that has gone is replaced by one of `candidates` with the same type. If there is none,
    this raises `LookupError`.
    """
    by_kind = {type(value): value for value in candidates}

    def restored(value: object) -> object:
        if type(value) is not _ObjectArgument:
            return _map_items(restored, value)
        found = value.identity.get()
        return by_kind[value.kind] if found is None else found

    return [_map_items(restored, call) for call in _calls.get(function, ())]


def objection_to_jit(function: FunctionType) -> str | None:
    """Why jitting a function would change what it does, as far as that shows without a trace."""
    reached = list(behind([function], stops_at=is_jit_wrapper))
    if any("print" in global_names(x.__code__) for x in reached if is_user_function(x)):
        return "it prints, which would happen only while it is traced"
    names_jax = any(author_of_value(value) in (Author.JAX, Author.LIBRARY) for value in reached)
    if not names_jax and function in _called_without_jax:
        return "its arithmetic may be NumPy's or Python's, which would lose precision"
    return None


def _abstracted(value: Any, budget: Iterator[int]) -> object:
    """A copy of `value` that holds no array or object. Each part uses up an item of `budget`."""
    if type(value) in PLAIN_TYPES:
        return value
    if next(budget, None) is not None and not intercepts_lookups(value):
        if is_array(value):
            dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
            return jax.ShapeDtypeStruct(value.shape, dtype)
        if _is_container(value) and len(value) <= _PARTS_KEPT:
            return _map_items(lambda part: _abstracted(part, budget), value)
    return _ObjectArgument(Identity(value, may_keep=False), type(value))


def _is_container(value: object) -> bool:
    """Whether `value` is a list, a tuple, a named tuple or a small dict with plain keys."""
    kind = type(value)
    if type(value) is dict:  # A copy would hash any other key, and keep it alive.
        parts = (x for key in value for x in (key if type(key) is tuple else [key]))
        return len(value) <= _PARTS_KEPT and all(type(part) in PLAIN_TYPES for part in parts)
    return kind in (list, tuple) or (kind.__bases__ == (tuple,) and "_make" in vars(kind))


def _map_items(convert: Callable[[object], object], value: Any) -> Any:
    """A container with `convert` applied to its items. Any other value is returned as it is.

    `jax.tree.map` would run the user's own code to flatten a registered class.
    """
    kind = type(value)
    if kind is dict:
        return {key: convert(item) for key, item in value.items()}
    if kind is list:
        return list(map(convert, value))
    return tuple.__new__(kind, map(convert, value)) if _is_container(value) else value
