"""Guards all that a library's object holds, knowing nothing of the library.

Its methods can read any of it, so every attribute, closure variable and item is guarded, down to
machinery, caches and the user's own objects.
"""

import contextlib
import contextvars
import functools
import gc
import io
import os
import threading
import types
import weakref
from collections.abc import Callable, MappingView
from typing import Any

import jax

from .._base.compat import is_tree_node
from .._objects.keys import is_literal
from .._objects.kinds import (
    has_hidden_state,
    is_cache_name,
    is_compiled_function,
    is_constant_type,
    is_machinery,
)
from .._objects.ownership import package_of
from .._objects.places import ABSENT, Attributes, instance_attributes
from .anatomy import users_parts
from .conditions import fingerprint
from .contents import guard_attributes, guard_container
from .origins import Aspect, Origin
from .reads import Skipped
from .survey import Survey

_LRU_CACHE: Any = type(functools.cache(id))
# Written in C, with nothing in them but what the garbage collector lists.
_TRANSPARENT = (types.MappingProxyType, MappingView, property, staticmethod, classmethod)
_TRANSPARENT_MODULES = ("operator", "_operator", "collections", "_collections")
_PROXIES = (weakref.ProxyType, weakref.CallableProxyType)


def visit_library_object(survey: Survey, origin: Origin, value: Any) -> None:
    kind = type(value)
    if kind is types.FunctionType:
        _visit_closure(survey, origin, value)
    elif issubclass(kind, functools.partial):
        survey.add(origin, value.func)
        # The user's own function says which of its arguments' attributes it reads.
        if survey.lookups.is_users(value.func):
            origin = origin._replace(in_library=False)
        survey.add(origin.then(".args"), value.args)
        survey.add(origin.then(".keywords"), value.keywords)
    elif kind is not _LRU_CACHE and is_compiled_function(value):
        owner = getattr(value, "__self__", None)
        if not isinstance(owner, types.ModuleType | None):
            survey.add(receiver(origin, value), owner)
        survey.add(origin._replace(in_library=True), getattr(value, "__wrapped__", Skipped))
    elif value is os.environ:
        secrets = guard_container(survey.reads, origin, getattr(value, "_data", {}), secret=True)
        for part in secrets:
            survey.add(*part)
    elif kind is _LRU_CACHE:
        _visit_cache(survey, origin, value)
    elif issubclass(kind, weakref.ref):
        if not origin.in_library:  # A library's are its way back to those who hold it.
            _guard_reading(survey, origin._replace(weak=True).then("()"), value, value)
    elif kind is contextvars.ContextVar:
        _guard_reading(survey, origin.then(".get()"), value, functools.partial(value.get, ABSENT))
    elif package_of(kind) in ("jax", "jaxlib") and not is_tree_node(kind):
        _visit_jax_object(survey, origin, value)
    else:
        visit_hidden_state(survey, origin, value)
        visit_attributes(survey, origin, value)


def receiver(origin: Origin, method: Any) -> Origin:
    """The origin of the object that a method is bound to."""
    owner, dot, name = origin.path.rpartition(".")
    if dot and name == getattr(method, "__name__", None):
        return origin._replace(path=owner)
    is_users = isinstance(method, types.MethodType) and not origin.in_library
    return origin._replace(path="self") if is_users else origin.then(".__self__")


def visit_attributes(survey: Survey, origin: Origin, value: object) -> None:
    """Guards every attribute of an object, but for caches."""
    holder = Attributes(value, origin.path)
    names = [
        name
        for name in holder.read()
        if not (is_cache_name(name) or holder.is_cache(name) or name in _COPIED_BY_WRAPS)
    ]
    for part in guard_attributes(survey.reads, origin._replace(in_library=True), value, names):
        survey.add(*part)


_COPIED_BY_WRAPS = frozenset({*functools.WRAPPER_ASSIGNMENTS, "__signature__"})


def visit_hidden_state(survey: Survey, origin: Origin, value: Any) -> None:
    """Guards what an object keeps outside its attributes, or notes that it cannot be followed."""
    kind, frozen = type(value), survey.reads.frozen
    if kind in _PROXIES:
        with contextlib.suppress(ReferenceError):
            survey.add(origin._replace(weak=True), value.__reduce_ex__.__self__)
    elif frozen.is_generator(value):
        frozen.consider(value, origin)
    elif issubclass(kind, io.IOBase):
        frozen.note_file(origin, value)
    elif not has_hidden_state(kind) and not issubclass(kind, _TRANSPARENT):
        return
    elif hasattr(kind, "__next__"):
        frozen.note_iterator(origin, value)
    elif _is_buffer(value):
        guard_bytes(survey, origin, value)
    elif not is_constant_type(kind) and not issubclass(kind, _KNOWN_BASES):
        is_transparent = issubclass(kind, _TRANSPARENT) or kind.__module__ in _TRANSPARENT_MODULES
        if not is_transparent:
            frozen.note_unknown(origin, value)
        _visit_referents(
            survey, origin._replace(in_library=origin.in_library or not is_transparent), value
        )


_KNOWN_BASES = (types.SimpleNamespace, threading.local, BaseException, functools.partial)


def _visit_referents(survey: Survey, origin: Origin, value: object) -> None:
    """For an object written in C, whose parts have no names."""
    attributes = instance_attributes(value)
    names = filter(is_cache_name, dir(type(value)))
    caches = [getattr(value, name, None) for name in names if _is_field(type(value), name)]
    skipped = set(map(id, [attributes, type(value), *attributes.values(), *caches]))
    survey.reads.require_in_bulk(value)
    for part in gc.get_referents(value):
        if id(part) not in skipped and not (is_literal(part) and origin.in_library):
            survey.add(origin, part)


def _is_field(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name), types.GetSetDescriptorType | types.MemberDescriptorType)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def guard_bytes(survey: Survey, origin: Origin, buffer: Any) -> None:
    reads = survey.reads
    if reads.is_read(origin, buffer):
        contents = memoryview(buffer).tobytes()
        test = "memoryview({0}).tobytes() == {1}", buffer, contents
        reads.require((id(buffer), Aspect.CONTENTS), *test)
        reads.note_read(buffer, Aspect.CONTENTS, contents)
        reads.observe(origin, contents, f"{len(contents)} bytes")


def _guard_reading(
    survey: Survey, origin: Origin, holder: object, read: Callable[[], object]
) -> None:
    value = read()
    survey.reads.require((id(holder), None), "{0}() is {1}", read, origin.hold(value))
    survey.reads.note_read(holder, None, fingerprint(value))
    survey.add(origin, value)


def _visit_closure(survey: Survey, origin: Origin, function: types.FunctionType) -> None:
    """A function that a library made, such as `jax.vmap(f)` or an optimiser's `update`."""
    origin = origin._replace(in_library=True)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    for name, cell in cells:
        with contextlib.suppress(ValueError):  # It is empty.
            if not is_cache_name(name) and not is_machinery(part := cell.cell_contents):
                survey.reads.require_in_bulk(cell)
                survey.reads.note_read(cell, None, fingerprint(part))
                survey.add(origin if callable(part) else origin.then(f".{name}"), part)
    for part in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
        if not is_literal(part):
            survey.add(origin, part)
    for name, part in vars(function).items():
        if callable(part) and name not in _COPIED_BY_WRAPS and not is_cache_name(name):
            survey.add(origin, part)


def _visit_jax_object(survey: Survey, origin: Origin, value: Any) -> None:
    """JAX's meshes, shardings and treedefs cannot change. Its callables hold the user's."""
    if callable(value) and not has_hidden_state(type(value)):
        holder = Attributes(value, origin.path)
        names = [n for n, part in holder.read().items() if callable(part) and not is_cache_name(n)]
        for _, part in guard_attributes(survey.reads, origin, value, names):
            survey.add(origin._replace(in_library=True), part)
    elif callable(value) and "__wrapped__" in instance_attributes(value):
        survey.add(origin._replace(in_library=True), value.__wrapped__)
    elif isinstance(value, jax.tree_util.PyTreeDef):
        add_users_parts(survey, origin, value)


def add_users_parts(survey: Survey, origin: Origin, constant: object) -> None:
    for part in users_parts(constant, survey.lookups.is_users):
        survey.add(origin._replace(path=part.__name__) if isinstance(part, type) else origin, part)


def _visit_cache(survey: Survey, origin: Origin, cached: Any) -> None:
    """The function behind an `lru_cache`, and those of its results that can be changed."""
    survey.add(origin, cached.__wrapped__)
    if not survey.lookups.is_users(cached.__wrapped__):
        return
    survey.reads.caches.append(cached)
    survey.reads.is_complete = False  # Tracing may add results.
    parts = [part for part in gc.get_referents(cached) if part is not vars(cached)]
    table = next((part for part in reversed(parts) if type(part) is dict), {})
    results = table.values() if cached.cache_parameters()["maxsize"] is None else parts
    for result in sorted(results, key=id):
        if not (result is table or callable(result) or is_literal(result)):
            survey.add(origin.then("()"), result)
