"""Saves the state that lives in C memory: a NumPy array's, a random generator's or an iterator's.

Such state has no variables or items to look at. It can be compared, and perhaps restored, only as
a whole.
"""

import functools
import random
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from ..._compat.cpython import position_of
from ..keys import strict_key
from .holders import Contents, Holder

MAX_COPIED_BYTES = 1 << 30
"""Noticing an edit to an array takes a copy of it, so callers save none that is larger."""


class HiddenState(Protocol):
    """The saved state of one object."""

    def holds(self) -> bool:
        """Whether the object is still in this state."""

    def restore(self) -> None:
        """Puts the object back in this state, if that can be done."""


class _ArrayCopy:
    """A copy of an array's bytes. All snapshots of the array share it until the array changes."""

    def __init__(self, array: np.ndarray) -> None:
        self.layout = (array.shape, array.dtype)
        self.data = _bytes_of(array)

    def equals(self, array: np.ndarray) -> bool:
        if (array.shape, array.dtype) != self.layout:
            return False
        if array.nbytes > 4096 and array.flags.c_contiguous and not array.dtype.hasobject:
            # The lengths are equal, and unlike `==` this copies nothing.
            return self.data.startswith(array.reshape(-1).view("u1").data)
        return _bytes_of(array) == self.data


def _bytes_of(array: np.ndarray) -> bytes:
    # A `StringDType` array keeps its longer strings outside its own memory.
    return repr(array.tolist()).encode() if array.dtype.kind == "T" else array.tobytes()


_copies: weakref.WeakValueDictionary[int, _ArrayCopy] = weakref.WeakValueDictionary()


class ArrayState:
    """The saved elements of a NumPy array."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.asarray(array)
        known = _copies.get(id(array))
        self._copy = known if known and known.equals(self.array) else _ArrayCopy(self.array)
        _copies[id(array)] = self._copy
        self._objects = self.array.copy() if array.dtype.hasobject else None
        self.holds = functools.partial(self._copy.equals, self.array)

    @property
    def digest(self) -> tuple[object, int]:
        """A small key that is equal for arrays with the same type and elements."""
        return self._copy.layout, hash(self._copy.data)

    def restore(self) -> None:
        layout = self._copy.layout
        data = self._copy.data
        if self.array.flags.writeable and (self.array.shape, self.array.dtype) == layout:
            saved = np.ndarray(*layout, data) if self._objects is None else self._objects
            np.copyto(self.array, saved)


def can_change(array: np.ndarray) -> bool:
    """False if the array's memory belongs to something immutable, such as a JAX array."""
    base: object = array
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    if isinstance(base, memoryview):
        base = base.obj
    return not isinstance(base, bytes | jax.Array)


class PolledState:
    """Saved state that is compared by calling `read` again."""

    def __init__(
        self, read: Callable[[], object], restore: Callable[[], object] = lambda: None
    ) -> None:
        self._read = read
        self._saved = read()
        self._restore = restore

    def holds(self) -> bool:
        return self._read() == self._saved

    def restore(self) -> None:
        self._restore()


def generator_state(value: object) -> PolledState | None:
    """The state of a random generator of Python's or NumPy's, or None for anything else."""
    if issubclass(type(value), random.Random) and not isinstance(value, random.SystemRandom):
        state = functools.partial(random.Random.getstate, value)  # type: ignore[arg-type]
        return PolledState(state, functools.partial(random.Random.setstate, value, state()))  # type: ignore[arg-type]
    if "numpy.random" not in sys.modules:
        return None
    if isinstance(value, np.random.RandomState):
        legacy = functools.partial(value.get_state, legacy=False)
        restore = functools.partial(value.set_state, legacy())
        return PolledState(lambda: strict_key(legacy(), arrays=True), restore)
    bits = value.bit_generator if isinstance(value, np.random.Generator) else value
    if not isinstance(bits, np.random.BitGenerator):
        return None

    def read() -> object:
        return strict_key(bits.state, arrays=True), getattr(bits.seed_seq, "n_children_spawned", 0)

    return PolledState(read, functools.partial(setattr, bits, "state", bits.state))


def global_generators() -> dict[str, object]:
    """The generators behind the functions of `random` and `numpy.random`, by module."""
    modules = {name: sys.modules.get(name) for name in ("random", "numpy.random")}
    return {name: module.random.__self__ for name, module in modules.items() if module}


def iterator_state(iterator: object) -> PolledState:
    """How far an iterator or a file has been read."""
    held: dict[int, object] = {}  # While these live, nothing new can take their ids.

    def read() -> object:
        parts: dict[int, object] = {}
        position = position_of(iterator, parts)
        held.update(parts)
        return position

    return PolledState(read)


class HiddenHolder(Holder):
    """Hidden state as a `Holder`, the view of keys and values that a `Snapshot` works with.

    Its contents are one `HiddenState`, which `save` makes, under the key None. It has no places
    that could be written one by one.
    """

    has_places = False

    def __init__(
        self, owner: object, label: str, save: Callable[[Any], HiddenState | None]
    ) -> None:
        super().__init__(owner, label)
        self._save = save

    def read(self) -> Contents:
        return {None: self._save(self.owner)}

    def differs(self, before: dict[None, Any]) -> bool:
        return not before[None].holds()

    def restore(self, before: dict[None, Any]) -> None:
        before[None].restore()


class ArrayElements(HiddenHolder):
    """The elements of a NumPy array."""

    def __init__(self, array: np.ndarray, label: str) -> None:
        super().__init__(array, label, ArrayState)
