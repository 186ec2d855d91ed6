"""The pieces of a guard: tests that are cheap enough to run on every call."""

import functools
import hashlib
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .._base.config import config
from .._objects.keys import Identity, is_literal, strict_key

_SAMPLED_ELEMENTS = 256


class Condition(NamedTuple):
    """A Python expression with `{0}`, `{1}` and so on for its operands."""

    template: str
    operands: tuple[Any, ...]


class Weak(NamedTuple):
    """An operand that the condition must not keep alive."""

    get: Callable[[], Any]


def weakly(value: object) -> object:
    try:
        return Weak(weakref.ref(value))
    except TypeError:
        return value


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> CodeType:
    source = f"def hold():\n try:\n  return {expression}\n except Exception:\n  return False"
    return compile(source, "<tracefn guards>", "exec")


def conjunction(conditions: Sequence[Condition]) -> Callable[[], bool]:
    """One function that tests them all, at about 20 ns apiece."""
    namespace: dict[str, Any] = {"dead": _dead}
    tests = []
    for template, operands in conditions:
        names = []
        for operand in operands:
            name = f"v{len(namespace)}"
            weak = isinstance(operand, Weak)
            namespace[name] = operand.get if weak else operand
            names.append(f"(t if (t := {name}()) is not None else dead())" if weak else name)
        tests.append(template.format(*names))
    exec(_compiled(" and ".join(tests) or "True"), namespace)
    return namespace.pop("hold")


def _dead() -> None:
    raise ReferenceError


def same_items(container: Any, items: tuple[object, ...]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


def fingerprint(value: object) -> Hashable:
    """Tells `value` from what may later take its place, without keeping it alive."""
    if is_literal(value):
        return strict_key(value)
    if isinstance(value, tuple):
        return tuple(map(fingerprint, value))
    return identity_of(value)


def identity_of(value: object) -> Hashable:
    return Identity(value) if type(value).__weakrefoffset__ else id(value)


class ArraySnapshot:
    """The contents of a NumPy array, which can change in place."""

    generation = 0
    """Advanced whenever large arrays are due to be compared whole: before each notebook cell."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.is_partial = array.nbytes > config.full_guard_bytes
        self._generation = self.generation
        self._layout = array.shape, array.dtype
        self._sample = self._take_sample()
        self.digest = self._layout, self._take_digest()

    def _take_sample(self) -> bytes:
        if not self.is_partial:
            return self.array.tobytes()
        return self.array.flat[:: max(1, self.array.size // _SAMPLED_ELEMENTS)].tobytes()

    def _take_digest(self) -> bytes:
        contents = np.ascontiguousarray(self.array)
        raw: Any = (
            contents.tobytes() if contents.dtype.hasobject else contents.reshape(-1).view("u1")
        )
        return hashlib.sha256(raw).digest()

    def holds(self) -> bool:
        array = self.array
        if (array.shape, array.dtype) != self._layout or self._take_sample() != self._sample:
            return False
        if self.is_partial and self._generation != self.generation:
            if self._take_digest() != self.digest[1]:
                return False
            self._generation = self.generation
        return True


def recheck_large_arrays() -> None:
    """Has the next call of each Function compare its large NumPy captures whole."""
    ArraySnapshot.generation += 1
