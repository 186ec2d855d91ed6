"""The one mapping that every cache of limited size is built on."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Bounded(OrderedDict[_Key, _Value]):
    """A mapping that forgets its oldest entries. Limits are settings, so each use names its own."""

    def put(self, key: _Key, value: _Value, limit: int) -> list[tuple[_Key, _Value]]:
        """Adds an entry, and gives those that had to go."""
        self[key] = value
        return self.trim(limit)

    def trim(
        self, limit: int, choose: Callable[[], _Key] | None = None
    ) -> list[tuple[_Key, _Value]]:
        """Removes and gives the entries beyond `limit`: the oldest, or what `choose` picks."""
        evicted = []
        while len(self) > limit:
            key = choose() if choose else next(iter(self))
            evicted.append((key, self.pop(key)))
        return evicted


def per_class(compute: Callable[[type], _Value]) -> Callable[[type], _Value]:
    """Remembers what `compute` gives for the classes that it was last asked about."""
    return functools.lru_cache(maxsize=512)(compute)
