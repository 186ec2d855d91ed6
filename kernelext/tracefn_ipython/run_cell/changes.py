"""Refuses a run cell that changes the notebook's objects.

Such a change would happen once, while tracing, and not on later runs. It is undone, and raises.
"""

import collections
import contextlib
import functools
import io
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracefn._objects.ownership import calling_line

from .reach import attributes, global_names, objects_in

# A larger array is made read-only, which costs less than a copy but gives NumPy's own message.
_NUMPY_BYTES_COPIED = 1 << 20
ABSENT = object()


class _Watched(NamedTuple):
    name: str
    has_changed: Callable[[], bool]
    undo: Callable[[], object]


class ChangeWatch:
    def __init__(self, roots: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        self._watched: list[_Watched] = []
        self._locked: list[np.ndarray] = []
        self.bindings: dict[str, Any] = {}
        """The globals that helpers use, and could rebind."""
        self._namespace = namespace
        self.objects = list(objects_in(roots, namespace))
        for name, value in self.objects:
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                raise ValueError(
                    f"The cell reads `{name}`, which is or holds an iterator. A traced cell would "
                    "advance it only once: take the next item in another cell."
                )

    def start(self) -> None:
        for name, value in self.objects:
            if isinstance(value, np.ndarray):
                self._watch_array(name, value)
            elif isinstance(value, list | set | dict | collections.deque | bytearray):
                self._watch_container(name, value)
            elif isinstance(value, types.FunctionType) and value.__globals__ is self._namespace:
                names = global_names(value.__code__)
                self.bindings |= {name: self._namespace.get(name, ABSENT) for name in names}
            elif isinstance(value, types.CellType):
                self._watch_variable(name, value)
            self._watch_attributes(name, value)

    def stop(self) -> None:
        for array in sorted(self._locked, key=lambda array: array.base is not None):
            array.flags.writeable = True

    def _watch_array(self, name: str, array: np.ndarray) -> None:
        if array.nbytes <= _NUMPY_BYTES_COPIED:
            copy = array.copy()
            undo = functools.partial(np.copyto, array, copy)
            self._watched.append(_Watched(name, lambda: array.tobytes() != copy.tobytes(), undo))
        elif array.flags.writeable and (array.flags.owndata or isinstance(array.base, np.ndarray)):
            array.flags.writeable = False
            self._locked.append(array)

    def _watch_container(self, name: str, container: Any) -> None:
        before = dict(container) if isinstance(container, dict) else list(container)

        def undo() -> None:
            container.clear()
            (container.extend if hasattr(container, "extend") else container.update)(before)

        self._watched.append(_Watched(name, lambda: _differs(container, before), undo))

    def _watch_attributes(self, name: str, owner: Any) -> None:
        if not (before := attributes(owner)) and not hasattr(owner, "__dict__"):
            return

        def changed() -> list[str]:
            now = attributes(owner)
            # A `cached_property` stores its value under its own name.
            new = [key for key in now if key not in before and not _is_computed(owner, key)]
            return new + [key for key in before if now.get(key, ABSENT) is not before[key]]

        def undo() -> None:
            kind = type if isinstance(owner, type) else object
            for key in changed():
                with contextlib.suppress(TypeError, AttributeError):
                    if key in before:
                        kind.__setattr__(owner, key, before[key])
                    else:
                        kind.__delattr__(owner, key)

        self._watched.append(_Watched(name, lambda: bool(changed()), undo))

    def _watch_variable(self, name: str, cell: types.CellType) -> None:
        with contextlib.suppress(ValueError):  # It has no value yet.
            before = cell.cell_contents
            undo = functools.partial(setattr, cell, "cell_contents", before)
            self._watched.append(_Watched(name, lambda: cell.cell_contents is not before, undo))

    def bind(self, name: str, value: Any) -> None:
        """Rebinds a global of the notebook without that counting as a change."""
        self.bindings[name] = value
        if value is ABSENT:
            self._namespace.pop(name, None)
        else:
            self._namespace[name] = value

    def binding(self, name: str) -> Any:
        return self._namespace.get(name, ABSENT)

    def refuse_changes(self) -> None:
        changed = [watched for watched in self._watched if watched.has_changed()]
        rebound = [name for name, value in self.bindings.items() if self.binding(name) is not value]
        for watched in changed:
            watched.undo()
        for name in rebound:
            self.bind(name, self.bindings[name])
        for name in [*(watched.name for watched in changed), *sorted(rebound)]:
            raise ValueError(
                f"The cell changes the notebook's `{name}` in place at {calling_line()}, which a "
                f"traced cell cannot repeat. Assign a new value to `{name}`, or do this in another "
                "cell."
            )


def _is_computed(owner: Any, key: str) -> bool:
    return "cached" in type(getattr(type(owner), key, None)).__name__.lower()


def _differs(now: Any, before: Any) -> bool:
    if len(now) != len(before) or not all(map(operator.is_, now, before)):
        return True
    return isinstance(now, dict) and not all(map(operator.is_, now.values(), before.values()))
