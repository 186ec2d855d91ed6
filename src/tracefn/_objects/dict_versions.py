"""Reads the number that CPython, up to 3.13, changes in a dict with each of its edits."""

import ctypes
import functools
import types
from collections.abc import Callable, Sequence

import numpy as np

_WORD = ctypes.sizeof(ctypes.c_uint64)
# A dict's fields after the header: its length, its version, its keys, and an object's values.
_VERSION, _SHARED_VALUES = object.__basicsize__ + _WORD, object.__basicsize__ + 3 * _WORD


def _word(holder: object, offset: int) -> int:
    return ctypes.c_uint64.from_address(id(holder) + offset).value


@functools.cache
def _dicts_have_versions() -> bool:
    if dict.__basicsize__ != _SHARED_VALUES + _WORD:
        return False
    sample = {"key": 0}
    before = _word(sample, _VERSION)
    sample["key"] = 1
    return _word(sample, _VERSION) != before


def has_version(holder: object) -> bool:
    """False for a dict that shares an object's memory, since storing an attribute passes it by."""
    return type(holder) is dict and _dicts_have_versions() and not _word(holder, _SHARED_VALUES)


def version_reader(dicts: Sequence[object]) -> Callable[[], bytes]:
    """What gives the versions of all of `dicts`, for as long as the caller keeps them alive."""
    addresses = np.array([id(holder) + _VERSION for holder in dicts], np.uint64)
    first = int(addresses.min())
    positions = ((addresses - np.uint64(first)) // np.uint64(_WORD)).astype(np.intp)
    layout = {"data": (first, True), "shape": (int(positions.max()) + 1,), "typestr": "=u8"}
    memory = np.asarray(types.SimpleNamespace(__array_interface__=layout | {"version": 3}))
    return lambda: memory.take(positions).tobytes()
