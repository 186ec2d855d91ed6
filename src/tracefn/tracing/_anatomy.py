"""Where Python keeps the parts of classes, descriptors and library wrappers."""

import functools
import gc
import types
from collections.abc import Iterable
from typing import Any

from ..signatures._keys import is_dataclass_instance
from ._lookups import CONTAINERS, Guarded, instance_attributes


def library_parts(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):
        return [*(value.__closure__ or ()), *(value.__defaults__ or ()), *vars(value).values()]
    if isinstance(value, (*CONTAINERS, tuple, types.CellType, types.MethodType, functools.partial)):
        return gc.get_referents(value)
    if callable(value) or is_dataclass_instance(value):
        return list(instance_attributes(value).values())
    return ()


def members(kind: type) -> list[tuple[str, bool]]:
    return [
        (name, not name.startswith("__"))
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def functions_in(stored: Any) -> list[Any]:
    """The callables behind a class's attribute."""
    if isinstance(stored, property):
        return [stored.fget] if stored.fget else []
    if isinstance(stored, classmethod | staticmethod):
        return [stored.__func__]
    if isinstance(stored, functools.cached_property | functools.partialmethod):
        return [stored.func]
    if hasattr(type(stored), "__get__") and not isinstance(stored, types.FunctionType | Guarded):
        return [part for part in _descriptor_parts(stored) if callable(part)]
    return [stored] if isinstance(stored, types.FunctionType | Guarded) else []


def _descriptor_parts(descriptor: Any) -> list[Any]:
    slots = [getattr(descriptor, name, None) for name, _ in members(type(descriptor))]
    parts = [*instance_attributes(descriptor).values(), *slots]
    return [part for part in parts if not isinstance(part, type)]


def is_frozen(kind: Any) -> bool:
    return bool(kind.__dataclass_params__.frozen)
