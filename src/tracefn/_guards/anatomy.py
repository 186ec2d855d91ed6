"""Where Python keeps the parts of classes, descriptors and library wrappers."""

import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from .._objects.containers import StateLeaf
from .._objects.keys import is_dataclass_instance, is_literal
from .._objects.ownership import package_of
from .._objects.places import instance_attributes
from .._objects.search import reachable
from .lookups import CONTAINERS, Guarded

_LIBRARY_OBJECTS_SEARCHED = 2000
_MODEL_LIBRARIES = frozenset({"jax", "flax", "equinox", "optax"})


def library_parts(value: Any) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        return [*(value.__closure__ or ()), *(value.__defaults__ or ()), *vars(value).values()]
    if isinstance(value, (*CONTAINERS, tuple, types.CellType, types.MethodType, functools.partial)):
        return gc.get_referents(value)
    if type(value).__name__ == "PyTreeDef":
        return [*(value.node_data() or ()), *value.children()]
    # Other objects, such as a logger or a progress bar, can lead to the whole notebook.
    if (
        callable(value)
        or is_dataclass_instance(value)
        or package_of(type(value)) in _MODEL_LIBRARIES
    ):
        return _stored_parts(value)
    return ()


def users_parts(wrapper: object, is_users: Callable[[object], bool]) -> Iterator[Any]:
    """The user's code and objects inside a library's, such as `helper` in `jax.jit(helper)`."""

    def is_found(part: object) -> bool:
        definition = part if isinstance(part, types.FunctionType | type) else type(part)
        return not is_literal(part) and (isinstance(part, Guarded) or is_users(definition))

    def parts(value: object) -> Iterable[object]:
        closed = isinstance(value, type | types.ModuleType | StateLeaf | jax.Array)
        return () if closed or is_literal(value) or is_found(value) else library_parts(value)

    found = reachable(library_parts(wrapper), parts, _LIBRARY_OBJECTS_SEARCHED)
    return (part for part in found if part is not wrapper and is_found(part))


def members(kind: type) -> list[tuple[str, bool]]:
    return [
        (name, not name.startswith("__"))
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def callables_behind(stored: object) -> list[object]:
    """The callables behind a class's attribute."""
    if isinstance(stored, property):
        return [stored.fget] if stored.fget else []
    if isinstance(stored, classmethod | staticmethod):
        return [stored.__func__]
    if isinstance(stored, functools.cached_property | functools.partialmethod):
        return [stored.func]
    if hasattr(type(stored), "__get__") and not isinstance(stored, types.FunctionType | Guarded):
        return [
            part for part in _stored_parts(stored) if callable(part) and not isinstance(part, type)
        ]
    return [stored] if isinstance(stored, types.FunctionType | Guarded) else []


def _stored_parts(value: object) -> list[object]:
    slots = [getattr(value, name, None) for name, public in members(type(value)) if public]
    return [*instance_attributes(value).values(), *slots]
