"""Checks everything that many containers and objects hold, in a few calls of C code."""

import collections
import ctypes
import gc
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .dict_versions import has_version, version_reader

# From here on, comparing addresses as bytes repays the cost of getting at them.
_MANY = 60
_MOST_COPIED = 1000
_MANY_DICTS = 16
_SEQUENCES = (list, set, collections.deque)


def _addresses(items: Sequence[object]) -> bytes:
    """The array of pointers inside a tuple. Asking for each `id` takes five times as long."""
    packed = tuple(items)
    return ctypes.string_at(id(packed) + tuple.__basicsize__, len(packed) * tuple.__itemsize__)


def ids_of(items: Sequence[object]) -> list[int]:
    return memoryview(_addresses(items)).cast("P").tolist() if items else []


def bulk_check(holders: Sequence[object]) -> Callable[[], bool]:
    """A test that `holders` still hold the very same things. It runs none of their code."""
    are_versioned = list(map(has_version, holders)) if len(holders) >= _MANY_DICTS else []
    if sum(are_versioned) < _MANY_DICTS:
        return _comparison(holders)
    dicts = list(itertools.compress(holders, are_versioned))
    versions = version_reader(dicts)
    checked, dicts_hold = [versions()], _comparison(dicts)
    others = list(itertools.compress(holders, map(operator.not_, are_versioned)))
    others_hold = _comparison(others) if others else None

    def holds() -> bool:
        if (now := versions()) != checked[0]:
            if not dicts_hold():
                return False
            checked[0] = now
        return others_hold is None or others_hold()

    return holds


def _comparison(holders: Sequence[object]) -> Callable[[], bool]:
    """One that looks at everything that is held.

    The garbage collector lists what an object holds, but not a dict's string keys, nor where one
    container ends and the next begins, nor the values of a dict that shares an object's memory.
    """
    holders = tuple(holders)
    dicts = [holder for holder in holders if isinstance(holder, dict)]
    listed = map(len, map(gc.get_referents, dicts))
    is_unlisted = map(operator.lt, listed, map(dict.__len__, dicts))
    unlisted = list(map(dict.values, itertools.compress(dicts, is_unlisted)))
    held = [*gc.get_referents(*holders), *itertools.chain(*unlisted)]
    # Where its values are distinct and unmoved, `==` settles a dict's keys and their order too.
    quick = [
        d
        for d in dicts[:_MOST_COPIED]
        if type(d) is dict and len(set(ids_of([*d.values()]))) == len(d)
    ]
    copies, is_quick = list(map(dict.copy, quick)), set(map(id, quick))
    others = [*(d for d in dicts[:_MOST_COPIED] if id(d) not in is_quick), *dicts[_MOST_COPIED:]]
    views = list(map(dict.keys, others))
    keys = list(itertools.chain(*views))
    sized: list[Any] = [*views, *(h for h in holders if type(h) in _SEQUENCES)]
    lengths = list(map(len, sized))
    addresses = _addresses(held) if len(held) >= _MANY else None

    def holds() -> bool:
        now = gc.get_referents(*holders)
        if unlisted:
            now += itertools.chain(*unlisted)
        if len(now) != len(held):
            return False
        if not (_addresses(now) == addresses if addresses else all(map(operator.is_, now, held))):
            return False
        if sized and (list(map(len, sized)) != lengths or list(itertools.chain(*views)) != keys):
            return False
        return quick == copies

    return holds
