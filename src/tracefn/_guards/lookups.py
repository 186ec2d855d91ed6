"""Follows one attribute or key as Python would, leaving guards on what it passes."""

import collections
import gc
import types
from collections.abc import Iterator, Mapping
from typing import Any

from .._objects.keys import is_array, is_literal, strict_key
from .._objects.ownership import is_users
from .._objects.places import ABSENT, contents_of, instance_attributes, stored_on_class
from .body_writes import Aspect
from .reads import Origin, Reads, Skipped

CONTAINERS = (list, dict, set, collections.deque, bytearray, types.MappingProxyType)


class Opaque:
    """In place of a value that only running code would give. Its holder is searched instead."""


class Guarded:
    """One of tracefn's own callables, which says what a trace that calls it depends on."""

    __slots__ = ()

    def _guarded_attributes(self) -> Iterator[tuple[object, str]]:
        raise NotImplementedError


class Lookups:
    """Follows attributes and keys for one body, whose own `package` counts as the user's."""

    def __init__(self, reads: Reads, package: str | None) -> None:
        self.reads = reads
        self._package = package

    def is_users(self, definition: object) -> bool:
        return is_users(definition, self._package)

    def class_attribute(self, origin: Origin, kind: type, name: str) -> object:
        """An attribute as a class or one of its bases stores it."""
        for base in kind.__mro__:
            value = vars(base).get(name, ABSENT)
            if self.is_users(base):
                value = self.reads.guard_item(origin._replace(weak=False), vars_of(base), name)
            if value is not ABSENT:
                return value
        return ABSENT

    def attribute(self, origin: Origin, holder: object, name: str) -> Any:
        """`holder.name`, where `origin` already ends in that name."""
        reads = self.reads
        if isinstance(holder, types.ModuleType):
            if self.is_users(holder):
                return reads.guard_item(origin, vars(holder), name)
            return vars(holder).get(name, Skipped)
        if isinstance(holder, type):
            if not self.is_users(holder):
                return _try(getattr, holder, name)
            stored = self.class_attribute(origin, holder, name)
            return Opaque if _is_descriptor(stored) or stored is ABSENT else stored
        if is_array(holder) and name in ("shape", "ndim", "size", "dtype"):
            return self._computed(origin, getattr, holder, name)
        if name not in instance_attributes(holder) and (
            isinstance(holder, CONTAINERS) or is_array(holder) or is_literal(holder)
        ):
            return Opaque
        stored = stored_on_class(type(holder), name)
        if isinstance(holder, tuple):
            return getattr(holder, name) if name in getattr(holder, "_fields", ()) else Opaque
        own = name in instance_attributes(holder) and not hasattr(type(stored), "__set__")
        if own or isinstance(stored, types.MemberDescriptorType):
            return reads.guard_attribute(origin, holder, name)
        if not _is_descriptor(stored):
            if stored is not ABSENT or stored_on_class(type(holder), "__getattr__") is ABSENT:
                return reads.guard_attribute(origin, holder, name)
            stored = stored_on_class(type(holder), "__getattr__")
        elif not hasattr(type(stored), "__set__"):
            return Opaque  # A method.
        code = stored.fget if isinstance(stored, property) else stored
        if isinstance(code, types.FunctionType) and self.is_users(code):
            return Opaque
        return self._computed(origin, getattr, holder, name)

    def item(self, origin: Origin, holder: Any, key: object) -> object:
        """`holder[key]`, where `origin` already ends in that key."""
        kind = type(holder)
        if isinstance(holder, tuple):
            return _try(tuple.__getitem__, holder, key)
        if isinstance(holder, dict) and kind.__getitem__ is dict.__getitem__:
            value = self.reads.guard_item(origin, holder, key)
            return Opaque if value is ABSENT and kind is not dict else value
        if kind is list and isinstance(key, int) and -len(holder) <= key < len(holder):
            value = holder[key]
            test = "{0}[{1}] is {2}", holder, key, origin.hold(value)
            self.reads.note_held(origin, contents_of, holder, key, value)
            return value if self.reads.guard(origin, (holder, key), value, *test) else Skipped
        if hasattr(kind, "keys") and isinstance(key, str) and not self.is_users(kind):
            return self._computed(origin, kind.__getitem__, holder, key)
        return Opaque

    def length(self, origin: Origin, container: object) -> Any:
        """Guards only the length, so that `len(dataset)` costs nothing per item."""
        size = _try(lambda holder, _: len(holder), container, None)
        self.reads.note_held(origin, contents_of, container, Aspect.LENGTH, size)
        test = "len({0}) == {1}", origin.hold(container), size
        return (
            size if self.reads.guard(origin, (container, Aspect.LENGTH), size, *test) else Skipped
        )

    def _computed(self, origin: Origin, get: object, holder: object, key: object) -> object:
        """A value that a library works out on request, as a config class or `os.environ` does."""
        value = _try(get, holder, key)
        if value is Opaque:
            return Opaque
        if is_literal(value) or (type(value) is tuple and all(map(is_literal, value))):
            test = "{0}({1}({2}, {3})) == {4}"
            operands = strict_key, get, origin.hold(holder), key, strict_key(value)
        elif value is _try(get, holder, key):
            test = "{1}({2}, {3}) is {4}"
            operands = strict_key, get, origin.hold(holder), key, origin.hold(value)
        else:
            return Opaque
        return value if self.reads.guard(origin, (holder, key), value, test, *operands) else Skipped


def vars_of(kind: type) -> Mapping[str, object]:
    """A class's own attributes, as one object that stays the same from survey to survey."""
    return gc.get_referents(vars(kind))[0]


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")


def _try(get: Any, holder: object, key: object) -> object:
    try:
        return get(holder, key)
    except Exception:
        return Opaque
