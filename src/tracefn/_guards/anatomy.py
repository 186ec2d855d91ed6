"""Where Python keeps the parts of classes, descriptors and library wrappers."""

import functools
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from .._objects.classify import is_machinery, is_published
from .._objects.containers import StateLeaf
from .._objects.keys import is_literal
from .._objects.places import Attributes
from .._objects.walk import reachable, referents
from .lookups import Guarded

_LIBRARY_OBJECTS_SEARCHED = 200_000


def _library_parts(value: Any) -> Iterable[object]:
    if isinstance(value, jax.tree_util.PyTreeDef):
        return [*(value.node_data() or ()), *value.children()]
    if is_machinery(value) or is_published(value):
        return ()
    return (
        [*referents(value), vars(value)] if type(value) is types.FunctionType else referents(value)
    )


def users_parts(
    wrapper: object, is_users: Callable[[object], bool], budget: float = math.inf
) -> Iterator[Any]:
    """The user's code and objects inside a library's constant, such as a callback or a treedef."""

    def is_found(part: object) -> bool:
        definition = part if isinstance(part, types.FunctionType | type) else type(part)
        return not is_literal(part) and (isinstance(part, Guarded) or is_users(definition))

    def parts(value: object) -> Iterable[object]:
        closed = isinstance(value, StateLeaf | jax.Array)
        return () if closed or is_found(value) else _library_parts(value)

    found = reachable(_library_parts(wrapper), parts, min(budget, _LIBRARY_OBJECTS_SEARCHED))
    return (part for part in found if part is not wrapper and is_found(part))


def callables_behind(stored: object) -> list[object]:
    """The callables behind a class's attribute."""
    if isinstance(stored, property):
        return [part for part in (stored.fget, stored.fset, stored.fdel) if part]
    if isinstance(stored, classmethod | staticmethod):
        return [stored.__func__]
    if isinstance(stored, functools.cached_property):
        return [stored.func]
    if isinstance(stored, functools.partialmethod):
        return [stored.func, stored.args, stored.keywords]
    if isinstance(stored, types.FunctionType | Guarded):
        return [stored]
    if hasattr(type(stored), "__get__"):
        parts = Attributes(stored, "").read().values()
        return [part for part in parts if callable(part) and not isinstance(part, type)]
    return []
