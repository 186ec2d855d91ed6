"""Guards an object of a library or of Python itself, whose code is never read.

Its methods can read anything that it holds, so all of that is guarded: every attribute, closure
variable and item, down to machinery, caches and the library's own globals. A class written in
Python therefore needs nothing special. One written in C may also need a rule in `hidden_state`.
"""

import functools
import gc
import os
import types
from typing import Any

import jax

from ..._base.describe import describe
from ..._compat.cpython import LRU_CACHE, environment, results_of
from ..._compat.flax import is_flax_level
from ..._compat.jax.versions import is_tree_node
from ..._objects.attributes import ABSENT, defaults_of, instance_attributes
from ..._objects.classify import (
    Author,
    author_of_value,
    has_hidden_state,
    is_compiled_function,
    is_machinery,
    is_users,
)
from ..._objects.keys import is_literal
from ..._objects.storage.holders import Attributes, ClosureVariable
from ..._objects.storage.library_objects import LibraryData
from ..._objects.storage.places import Aspect
from ..._objects.walk import found_inside
from ..conditions import Condition, fingerprint
from ..guarded import Guarded
from ..lru_caches import CacheMark
from ..observations import Observation
from ..sources import AccessMode, Source
from .builder import SKIPPED, GuardBuilder
from .contents import guard_container, guard_whole
from .hidden_state import guard_hidden_state


def guard_library_object(builder: GuardBuilder, source: Source, value: Any) -> None:
    """Guards what a library's object wraps, closes over or has as attributes."""
    kind = type(value)
    if is_flax_level(kind):
        builder.found.flax_levels.append(value)
    if kind is types.FunctionType:
        _guard_closure(builder, source, value)
    elif issubclass(kind, functools.partial):
        builder.add(source, value.func)
        # The user's own function says which of its arguments' attributes it reads.
        source = source.out_of_library() if is_users(value.func) else source
        builder.add(source.then(".args"), value.args)
        builder.add(source.then(".keywords"), value.keywords)
    elif kind is LRU_CACHE:
        _guard_lru_cache(builder, source, value)
    elif is_compiled_function(value):
        owner = getattr(value, "__self__", None)
        if not isinstance(owner, types.ModuleType | None):
            builder.add(receiver(source, value), owner)
        builder.add(source.into_library(), getattr(value, "__wrapped__", SKIPPED))
        for part in gc.get_referents(value):
            if type(part) is types.FunctionType and is_users(part):  # As in `np.frompyfunc(f)`.
                builder.add(source, part)
    elif value is os.environ:
        guard_container(builder, source, environment(), secret=True)
    elif author_of_value(kind) is Author.JAX and not is_tree_node(kind):
        _guard_jax_object(builder, source, value)
    elif guard_hidden_state(builder, source, value):
        guard_attributes(builder, source, value)


def receiver(source: Source, method: object) -> Source:
    """The source of the object that a method is bound to."""
    owner, dot, name = source.path.rpartition(".")
    if dot and name == getattr(method, "__name__", None):
        return source._replace(path=owner)
    is_self = isinstance(method, types.MethodType) and not source.in_library
    return source._replace(path="self") if is_self else source.then(".__self__")


def guard_attributes(builder: GuardBuilder, source: Source, value: object) -> None:
    """Guards all the attributes of a library's object."""
    if source.mode is AccessMode.SET_ITEM:
        # The library's own code makes the assignment, and may put the value anywhere inside.
        source = source.for_reading()
    holder = LibraryData(value, source.path, source.weak)
    guard_whole(builder, source, holder, inner=source.into_library())


def _guard_closure(builder: GuardBuilder, source: Source, function: types.FunctionType) -> None:
    """Guards a function that a library made, such as `jax.vmap(f)` or an optimiser's `update`."""
    source = source.into_library()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        holder = ClosureVariable(cell, f"{source.path}.{name}")
        part = holder.get(None)
        if part is not ABSENT and not is_machinery(part):
            builder.watch(source, holder)
            builder.require(
                (id(cell), Aspect.CONTENTS), Condition("{}.cell_contents is {}", cell, part)
            )
            builder.note_read(cell, None, fingerprint(part))
            builder.add(source if callable(part) else source.then(f".{name}"), part)
    for part in defaults_of(function).values():
        if not is_literal(part):
            builder.add(source, part)
    for part in filter(callable, vars(function).values()):
        builder.add(source, part)


def _guard_jax_object(builder: GuardBuilder, source: Source, value: Any) -> None:
    """Guards the user's code in one of JAX's objects. A mesh or a sharding cannot change."""
    if callable(value) and not has_hidden_state(type(value)):
        stored = builder.watch_whole(source, Attributes(value, source.path, source.weak))
        for part in filter(callable, stored.values()):
            builder.add(source.into_library(), part)
    elif callable(value) and "__wrapped__" in instance_attributes(value):
        builder.add(source.into_library(), value.__wrapped__)
    elif isinstance(value, jax.tree_util.PyTreeDef):
        add_users_parts(builder, source, value)


def add_users_parts(builder: GuardBuilder, source: Source, constant: object) -> None:
    """Queues the user's functions, classes and objects inside an immutable object."""

    def is_users_part(part: object) -> bool:
        definition = part if isinstance(part, types.FunctionType | type) else type(part)
        return isinstance(part, Guarded) or is_users(definition)

    for part in found_inside(constant, is_users_part, builder.walk.budget):
        builder.add(source._replace(path=part.__name__) if isinstance(part, type) else source, part)


def _guard_lru_cache(builder: GuardBuilder, source: Source, cached: Any) -> None:
    """Guards the function behind an `lru_cache`, and the results that a user's one has."""
    builder.add(source, cached.__wrapped__)
    if not is_users(cached.__wrapped__):
        return
    found = builder.found
    found.lru_caches.append(cached)
    found.is_complete = False  # Tracing may add results.
    found.has_computed_values = True
    mark = CacheMark(cached)
    builder.require((id(cached), Aspect.CONTENTS), Condition("{}()", mark.holds))
    builder.observe(source.then(".cache_info()"), mark, "its cache")
    for key, result in list(results_of(cached)):
        if not is_literal(result):
            given = ", ".join(map(describe, key if isinstance(key, tuple | list) else [key]))
            entry = source.then(f"({given})")
            found.observed.append(Observation(True, "a cached result", entry, may_be_added=True))
            builder.add(entry, result)
