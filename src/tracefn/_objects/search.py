"""Finds what an object holds at any depth, without running any of its code."""

import collections
import gc
import types
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from .._base.jax_types import is_symbolic
from .containers import StateLeaf
from .keys import is_literal

GAVE_UP = object()
"""The last thing that a search gives, if it has met its limit."""


def referents(value: object) -> Iterable[object]:
    """What an object holds directly. Classes, modules and a function's globals lead everywhere."""
    kind = type(value)
    if isinstance(value, types.FunctionType):
        return (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype.hasobject else ()
    ends_here = issubclass(kind, type | types.ModuleType) or (
        kind is not slice and is_literal(value)
    )
    return () if ends_here else gc.get_referents(value)


def reachable(
    roots: Iterable[object],
    parts: Callable[[object], Iterable[object]] = referents,
    limit: int = 20_000,
) -> Iterator[object]:
    """The roots, their `parts` and so on, nearest first, each once. Plain values are skipped."""
    pending = collections.deque(roots)
    seen: dict[int, object] = {}
    while pending:
        value = pending.popleft()
        if id(value) in seen or value is None or type(value) in (bool, int, float, str):
            continue
        if len(seen) >= limit:
            yield GAVE_UP
            return
        seen[id(value)] = value
        yield value
        pending += parts(value)


def contains(root: object, wanted: Callable[[object], bool]) -> bool:
    """Whether a `wanted` value is found in `root`. Arrays, sizes and Variables are not entered."""

    def parts(value: object) -> Iterable[object]:
        closed = isinstance(value, jax.Array | StateLeaf) or is_symbolic(value)
        return () if closed else referents(value)

    return any(map(wanted, reachable([root], parts, limit=5000)))


def holds_traced_value(value: object) -> bool:
    return contains(value, lambda part: isinstance(part, jax.core.Tracer))


def holds_jax_array(value: object) -> bool:
    """Whether `value` is a JAX array, traced or not, or a pytree with one among its leaves."""
    try:
        leaves = jax.tree.leaves(value, is_leaf=lambda part: isinstance(part, StateLeaf))
    except Exception:  # Such as keys that cannot be sorted.
        return holds_traced_value(value)
    return any(isinstance(leaf, jax.Array) and not isinstance(leaf, StateLeaf) for leaf in leaves)
