"""Copies what a body made, so that changing one call's result does not alter the next one's."""

import copy
from collections.abc import Mapping
from typing import Any

from .classify import is_users
from .containers import StateLeaf


class Memo(dict[int, Any]):
    """Has `deepcopy` leave the objects from before the body as they are, and notes which it met."""

    def __init__(self, shared: Mapping[int, object]) -> None:
        self._shared = shared
        self.met: dict[int, object] = {}

    def is_shared(self, value: object) -> bool:
        return id(value) in self._shared

    def get(self, key: int, default: Any = None) -> Any:
        if key in self._shared:
            return self.met.setdefault(key, self._shared[key])
        return super().get(key, default)


def copy_of(value: object, memo: Memo) -> object:
    """`value` itself, if it is a Variable or code, or cannot be copied."""
    if isinstance(value, StateLeaf) or (callable(value) and not is_users(type(value))):
        return value
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Such as a module, or a device.
        return value
