"""Follows one attribute or key as Python would, leaving guards on what it passes."""

import collections
import gc
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.describe import describe
from .._objects.keys import is_array, is_literal, strict_key
from .._objects.ownership import is_library_package, is_user_file
from .conditions import Absent
from .reads import Place, Skipped, Survey

CONTAINERS = (list, dict, set, collections.deque, bytearray, types.MappingProxyType)


class Opaque:
    """In place of a value that only running code would give. Its holder is searched instead."""


class Guarded:
    """One of tracefn's own callables, which says what a trace that calls it depends on."""

    __slots__ = ()

    def _guarded_attributes(self) -> Iterator[tuple[Any, str]]:
        raise NotImplementedError


class Lookups:
    """Knows which code is the user's. The body's own package is, even when it is installed."""

    def __init__(self, survey: Survey, package: str | None) -> None:
        self.survey = survey
        self._package = package

    def is_users(self, value: Any) -> bool:
        """Whether a function, class or module is the user's."""
        name: str | None
        if isinstance(value, types.ModuleType):
            name = value.__name__
        elif isinstance(value, types.FunctionType):
            if is_user_file(value.__code__.co_filename):
                return not _is_generated(value)
            name = value.__globals__.get("__name__")
        else:
            name = getattr(value, "__module__", None)
        package = str(name).partition(".")[0]
        if package in ("__main__", self._package):
            return True
        module = value if isinstance(value, types.ModuleType) else sys.modules.get(str(name))
        filename = getattr(module, "__dict__", {}).get("__file__")
        return is_user_file(filename) if filename else not is_library_package(name)

    def class_attribute(self, place: Place, kind: type, name: str) -> Any:
        """An attribute as a class or one of its bases stores it."""
        for base in kind.__mro__:
            value = vars(base).get(name, Absent)
            if self.is_users(base):
                value = self.survey.guard_item(place._replace(weak=False), vars_of(base), name)
            if value is not Absent:
                return value
        return Absent

    def attribute(self, place: Place, holder: Any, name: str) -> Any:
        """`holder.name`, where `place` already ends in that name."""
        survey = self.survey
        if isinstance(holder, types.ModuleType):
            if self.is_users(holder):
                return survey.guard_item(place, vars(holder), name)
            return vars(holder).get(name, Skipped)
        if isinstance(holder, type):
            if not self.is_users(holder):
                return _try(getattr, holder, name)
            stored = self.class_attribute(place, holder, name)
            return Opaque if _is_descriptor(stored) or stored is Absent else stored
        if is_array(holder) and name in ("shape", "ndim", "size", "dtype"):
            return self._computed(place, getattr, holder, name)
        if name not in instance_attributes(holder) and (
            isinstance(holder, CONTAINERS) or is_array(holder) or is_literal(holder)
        ):
            return Opaque
        stored = _stored_on_class(type(holder), name)
        if isinstance(holder, tuple):
            return getattr(holder, name) if name in getattr(holder, "_fields", ()) else Opaque
        own = name in instance_attributes(holder) and not hasattr(type(stored), "__set__")
        if own or isinstance(stored, types.MemberDescriptorType):
            return survey.guard_attribute(place, holder, name)
        if not _is_descriptor(stored):
            if stored is not Absent or _stored_on_class(type(holder), "__getattr__") is Absent:
                return survey.guard_attribute(place, holder, name)
            stored = _stored_on_class(type(holder), "__getattr__")
        elif not hasattr(type(stored), "__set__"):
            return Opaque  # A method.
        code = stored.fget if isinstance(stored, property) else stored
        if isinstance(code, types.FunctionType) and self.is_users(code):
            return Opaque
        return self._computed(place, getattr, holder, name)

    def item(self, place: Place, holder: Any, key: Any) -> Any:
        """`holder[key]`, where `place` already ends in that key."""
        kind = type(holder)
        if isinstance(holder, tuple):
            return _try(tuple.__getitem__, holder, key)
        if isinstance(holder, dict) and kind.__getitem__ is dict.__getitem__:
            value = self.survey.guard_item(place, holder, key)
            return Opaque if value is Absent and kind is not dict else value
        if kind is list and isinstance(key, int) and -len(holder) <= key < len(holder):
            value = holder[key]
            test = "{0}[{1}] is {2}", holder, key, place.hold(value)
            self.survey.note_slot(place, "item", holder, key, value)
            return value if self.survey.guard(place, (holder, key), value, *test) else Skipped
        if hasattr(kind, "keys") and isinstance(key, str) and not self.is_users(kind):
            return self._computed(place, kind.__getitem__, holder, key)
        return Opaque

    def length(self, place: Place, container: Any) -> Any:
        """Guards only the length, so that `len(dataset)` costs nothing per item."""
        size = _try(lambda holder, _: len(holder), container, None)
        self.survey.note_slot(place, "length", container, "len", size)
        test = "len({0}) == {1}", place.hold(container), size
        return size if self.survey.guard(place, (container, "len"), size, *test) else Skipped

    def _computed(self, place: Place, get: Any, holder: Any, key: Any) -> Any:
        """A value that a library works out on request, as a config class or `os.environ` does."""
        value = _try(get, holder, key)
        if value is Opaque:
            return Opaque
        if is_literal(value) or (type(value) is tuple and all(map(is_literal, value))):
            test = "{0}({1}({2}, {3})) == {4}"
            operands = strict_key, get, place.hold(holder), key, strict_key(value)
        elif value is _try(get, holder, key):
            test = "{1}({2}, {3}) is {4}"
            operands = strict_key, get, place.hold(holder), key, place.hold(value)
        else:
            return Opaque
        return value if self.survey.guard(place, (holder, key), value, test, *operands) else Skipped


def vars_of(kind: type) -> Mapping[str, Any]:
    """A class's own attributes, as one object that stays the same from survey to survey."""
    return gc.get_referents(vars(kind))[0]  # type: ignore[no-any-return]


def instance_attributes(value: Any) -> Mapping[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def key_step(key: Any) -> str:
    return f"[{describe(key)}]"


def _is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote it."""
    qualified = function.__code__.co_qualname
    return qualified.startswith("__create_fn__") or "_tuple_new" in function.__globals__


def _stored_on_class(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), Absent)


def _is_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__get__")


def _try(get: Any, holder: Any, key: Any) -> Any:
    try:
        return get(holder, key)
    except Exception:
        return Opaque
