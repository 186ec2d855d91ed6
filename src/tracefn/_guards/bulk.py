"""Checks everything that many containers and objects hold, in a few calls of C code."""

import ctypes
import gc
import itertools
import operator
from collections.abc import Callable, Sequence, Sized
from typing import Any

# From here on, comparing addresses as bytes repays the cost of getting at them.
_MANY = 60


def _addresses(items: Sequence[object]) -> bytes:
    """The array of pointers inside a tuple. Asking for each `id` takes five times as long."""
    packed = tuple(items)
    return ctypes.string_at(id(packed) + tuple.__basicsize__, len(packed) * tuple.__itemsize__)


def bulk_check(holders: Sequence[Any]) -> tuple[Callable[[], bool], list[dict[Any, Any]]]:
    """A test that `holders` still hold the very same things. It runs none of their code.

    The garbage collector lists what an object holds, but not a dict's string keys, nor where one
    container ends and the next begins. Also gives the dicts whose values it does not list at all.
    """
    holders = tuple(holders)
    held = gc.get_referents(*holders)
    dicts = [holder for holder in holders if isinstance(holder, dict)]
    unlisted = [d for d in dicts if len(gc.get_referents(d)) < dict.__len__(d)]
    # Where its values are distinct and unmoved, `==` settles a dict's keys and their order too.
    quick = [d for d in dicts if type(d) is dict and len(set(map(id, d.values()))) == len(d)]
    copies, is_quick = list(map(dict.copy, quick)), set(map(id, quick))
    views = [dict.keys(d) for d in dicts if id(d) not in is_quick]
    keys = list(itertools.chain(*views))
    sized: list[Sized] = [*views, *(h for h in holders if _is_builtin_sequence(h))]
    lengths = list(map(len, sized))
    addresses = _addresses(held) if len(held) >= _MANY else None

    def holds() -> bool:
        now = gc.get_referents(*holders)
        if len(now) != len(held):
            return False
        if not (_addresses(now) == addresses if addresses else all(map(operator.is_, now, held))):
            return False
        if sized and (list(map(len, sized)) != lengths or list(itertools.chain(*views)) != keys):
            return False
        return quick == copies

    return holds, unlisted


def _is_builtin_sequence(holder: object) -> bool:
    kind = type(holder)
    return kind.__module__ in ("builtins", "collections") and (
        kind.__name__ in ("list", "set", "deque")
    )
