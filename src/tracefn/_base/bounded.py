"""A mapping that forgets its oldest entries."""

from collections import OrderedDict
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Bounded(OrderedDict[_Key, _Value]):
    def put(self, key: _Key, value: _Value, limit: int) -> bool:
        """Adds an entry, and says whether older ones had to go to stay within `limit`."""
        self[key] = value
        overflowed = len(self) > limit
        while len(self) > limit:
            self.popitem(last=False)
        return overflowed
