"""What tracefn knows of CPython's own objects beyond their documented interface.

Guards use this to look into caches, classes and iterators without running any of their code. Most
of it goes by what `gc.get_referents` lists for an object.
"""

import abc
import enum
import functools
import gc
import io
import itertools
import operator
import os
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Protocol

from .probes import probe

_NEWEST_KNOWN = (3, 14)
LRU_CACHE = type(functools.cache(id))
ABC_REGISTRIES = [type(x) for name, x in vars(abc.ABC).items() if name == "_abc_impl"]
"""The class, if there is one, of the object in which an abstract class caches subclass tests."""
# These iterators pass on the items of others that they hold, and so advance only if those do.
_ADAPTERS = (
    *(enumerate, filter, map, zip),
    *(itertools.accumulate, itertools.chain, itertools.compress, itertools.dropwhile),
    *(itertools.filterfalse, itertools.islice, itertools.pairwise, itertools.starmap),
    *(itertools.takewhile, itertools.zip_longest, types.GeneratorType),
)


class Cached(Protocol):
    """A function under `functools.lru_cache` or `functools.cache`."""

    def cache_info(self) -> "functools._CacheInfo": ...


@probe("Python", "guards cannot tell what a body reads, and it runs on each call")
def can_read_objects() -> bool:
    """Whether bytecode, and what the garbage collector lists, are as guards expect them."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_KNOWN:
        return False
    for size in (None, 2):
        cached = functools.lru_cache(size)(str)
        cached(1)
        if list(results_of(cached)) != [(1, "1")]:
            return False
    return type(own_attributes(Cached)) is dict and type(environment()) is dict


def cache_table(cached: Cached) -> dict[object, object]:
    """The dict in which an `lru_cache` looks up its keys."""
    parts = (part for part in reversed(gc.get_referents(cached)) if part is not vars(cached))
    return next((part for part in parts if type(part) is dict), {})


def results_of(cached: Cached) -> Iterable[tuple[object, object]]:
    """The keys of an `lru_cache`, each with its result."""
    table = cache_table(cached)
    if not table or cached.cache_info().maxsize is None:
        return table.items()
    # Its table holds links, and the garbage collector lists each one's key and result.
    link = type(next(iter(table.values())))
    parts = [x for x in gc.get_referents(cached) if x is not link and x is not LRU_CACHE]
    return zip(parts[: 2 * len(table) : 2], parts[1::2], strict=False)


def own_attributes(kind: type) -> dict[str, object]:
    """The dict behind `vars(kind)`, which is quicker to read than its proxy."""
    return gc.get_referents(vars(kind))[0]


def environment() -> dict[object, object]:
    """The dict behind `os.environ`."""
    return vars(os.environ).get("_data", {})


def enum_members(kind: type) -> Mapping[str, object]:
    """The members of `kind` if it is an enum. No metaclass of the user's is asked."""
    members = vars(enum.EnumType)["__members__"]
    return members.__get__(kind) if issubclass(type(kind), enum.EnumType) else {}


def is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote a function."""
    is_by_dataclasses = function.__code__.co_qualname.startswith("__create_fn__")
    return is_by_dataclasses or "_tuple_new" in function.__globals__


def is_generated_equality(code: types.CodeType) -> bool:
    """Whether `code` is the `==` that `dataclasses` wrote for a class."""
    return code.co_qualname == "__create_fn__.<locals>.__eq__"


def position_of(iterator: object, held: dict[int, object]) -> object:
    """Returns a value that changes whenever a file, or an iterator written in C, advances.

    If that cannot be told, the value is different every time. It contains ids, and the objects
    behind those are added to `held`, so that no other object can take their ids.
    """
    kind = type(iterator)
    if issubclass(kind, io.IOBase):
        return _offset_in(iterator)
    if kind is itertools.count:
        return repr(iterator)
    parts = [part for part in gc.get_referents(iterator) if type(part) is not types.FrameType]
    new = [part for part in parts if id(part) not in held]
    held.update(zip(map(id, new), new, strict=True))
    if isinstance(getattr(kind, "__length_hint__", None), types.MethodDescriptorType):
        try:
            return operator.length_hint(iterator), *map(id, parts)
        except RuntimeError:  # Its container has changed size.
            return None
    if kind not in _ADAPTERS:
        return object()
    inner = [position_of(x, held) for x in new if _is_compiled_iterator(type(x))]
    frame = iterator.gi_frame if isinstance(iterator, types.GeneratorType) else None
    return frame and frame.f_lasti, *map(id, parts), *inner


def _is_compiled_iterator(kind: type) -> bool:
    return isinstance(getattr(kind, "__next__", None), types.WrapperDescriptorType)


def _offset_in(file: object) -> object:
    """The position in a readable file, or None for any other."""
    if not isinstance(file, io.IOBase) or file.closed or not file.readable():
        return None
    try:
        return file.tell()
    except OSError:  # It is a pipe, or a loop over its lines is under way.
        return object()
