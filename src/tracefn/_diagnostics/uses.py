"""Finds the functions that a cell may have called, from the names in it."""

import gc
import types
from collections.abc import Iterable, Mapping, Sized

from .._objects.classify import Author, author_of_value, is_users
from .._objects.places import instance_attributes
from .._objects.walk import global_names, reachable

# Every cell pays for this search, which these keep under a millisecond.
_OBJECTS_SEARCHED = 200
_LONGEST_SEARCHED = 32


def functions_reached(names: Iterable[str], namespace: Mapping[str, object]) -> set[int]:
    """The ids of the functions behind some global names, and behind the names in the user's."""
    roots = (namespace[name] for name in dict.fromkeys(names) if name in namespace)
    found = reachable(roots, _parts, _OBJECTS_SEARCHED)
    return {id(value) for value in found if type(value) is types.FunctionType}


def _parts(value: object) -> Iterable[object]:
    kind = type(value)
    if isinstance(value, types.FunctionType):
        names = global_names(value.__code__) if is_users(value) else ()
        cells = gc.get_referents(*value.__closure__ or ())
        return [*map(value.__globals__.get, names), *cells, vars(value).get("__wrapped__")]
    if kind in (list, tuple, dict) and isinstance(value, Sized):
        return gc.get_referents(value) if len(value) <= _LONGEST_SEARCHED else ()
    if issubclass(kind, type | types.ModuleType):
        own = vars(value).values() if is_users(value) else ()
        return [*filter(callable, own), *getattr(value, "__bases__", ())]
    if author_of_value(kind) is Author.JAX:
        return [instance_attributes(value).get("__wrapped__")] if callable(value) else ()
    if not (callable(value) or is_users(kind) or kind is types.SimpleNamespace):
        return ()
    stored = instance_attributes(value)
    return [*stored.values(), kind] if stored else gc.get_referents(value)[:_LONGEST_SEARCHED]
