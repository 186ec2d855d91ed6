"""What the rewritten body of a run cell calls while it is traced."""

import collections
import contextlib
import copy
import dataclasses
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from IPython.core.getipython import get_ipython

import tracefn
from tracefn._modes import modes
from tracefn._user_code import calling_line
from tracefn.signatures._keys import is_literal
from tracefn.signatures._nodes import is_flax_variable
from tracefn.signatures._tree import flatten
from tracefn.tracing._results import holds_traced_value

_OBJECTS_WATCHED = 2000
_NUMPY_BYTES_WATCHED = 1 << 20
_SHARED = (type, types.ModuleType, types.FunctionType, types.MethodType, tracefn.Variable)

waiting_prints: list[Callable[[], object]] = []
_local = threading.local()


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The names that the cell assigned. Being a dataclass, it keeps Python numbers as they are."""

    values: dict[str, Any]


class Kept:
    """A Python value. Each run gets its own copy, unless the value was the notebook's already."""

    def __init__(self, value: Any) -> None:
        self._shared = {id(known): known for known in get_ipython().user_ns.values()}
        self._value = self._copy(value)
        self._shared = {key: known for key, known in self._shared.items() if _reaches(value, key)}

    def _copy(self, value: Any) -> Any:
        try:
            return value if callable(value) else copy.deepcopy(value, dict(self._shared))
        except Exception:  # Such as a module.
            return value

    def get(self) -> Any:
        return self._copy(self._value)


def _reaches(value: Any, identity: int) -> bool:
    return any(id(part) == identity for _, part in _parts({"": value}, everything=True))


class Unknown:
    """In place of a value that depends on a run-time branch, or that was deleted."""


def keep(outcome: Outcome, name: str, value: Any) -> None:
    leaves = [] if isinstance(value, tracefn.Variable) else flatten(value, name)[0]
    if any(isinstance(x, jax.Array) or jax.export.is_symbolic_dim(x) for x in leaves):
        outcome.values[name] = value
    elif holds_traced_value(value):
        raise TypeError(
            f"The cell leaves `{name}` as a {type(value).__name__} that hides a traced value. Use a "
            f"tuple, dict or dataclass, or end the cell with `del {name}`."
        )
    else:
        outcome.values[name] = Kept(value)


def lack(outcome: Outcome, name: str, error: Exception) -> None:
    # Python's own error means that no assignment ran. Any other comes from a run-time branch.
    if not isinstance(error, NameError):
        outcome.values[name] = Unknown


def print_later(show: Callable[..., object], *values: Any) -> None:
    """Has `show` called with the real values once the cell's program has run."""
    if modes.frame is None:
        show(*values)
        return
    leaves, structure = flatten(values)
    sizes = {index for index, leaf in enumerate(leaves) if jax.export.is_symbolic_dim(leaf)}
    traced = {
        index: jnp.asarray(leaf)
        for index, leaf in enumerate(leaves)
        if index in sizes or isinstance(leaf, jax.core.Tracer | tracefn.Variable)
    }
    leaves = [None if index in traced else leaf for index, leaf in enumerate(leaves)]

    def arrived(real: Mapping[int, Any]) -> None:
        known = dict(enumerate(leaves)) | {i: int(x) if i in sizes else x for i, x in real.items()}
        waiting_prints.append(lambda: show(*structure.build(known.values())[0]))

    jax.debug.callback(arrived, traced, ordered=True)


@contextlib.contextmanager
def printing_afterwards() -> Iterator[None]:
    """Prints on the cell's own thread, where its output belongs."""
    try:
        yield
    finally:
        prints, waiting_prints[:] = list(waiting_prints), []
        for show in prints:
            show()


def _contents(value: Any) -> Any:
    """The mutable container inside a value, if it has one."""
    if isinstance(value, list | dict | set | collections.deque | np.ndarray):
        return value
    opaque = isinstance(value, (*_SHARED, jax.Array, tracefn.Function, tracefn.ConcreteFunction))
    return None if opaque or is_flax_variable(type(value)) else getattr(value, "__dict__", None)


def _parts(roots: Mapping[str, Any], everything: bool = False) -> Iterator[tuple[str, Any]]:
    pending, seen = collections.deque(roots.items()), set()
    while pending and len(seen) < _OBJECTS_WATCHED:
        name, value = pending.popleft()
        if id(value) in seen or is_literal(value):
            continue
        seen.add(id(value))
        contents = value if isinstance(value, tuple) else _contents(value)
        if everything or (contents is not None and not isinstance(value, tuple)):
            yield name, value
        if isinstance(contents, dict):
            public = contents is value
            pending += [(name, item) for key, item in contents.items() if public or key[:1] != "_"]
        elif contents is not None and not isinstance(contents, np.ndarray):
            pending += [(name, item) for item in contents]


def _snapshot(contents: Any) -> Any:
    if isinstance(contents, np.ndarray):
        return contents.copy() if contents.nbytes <= _NUMPY_BYTES_WATCHED else None
    return dict(contents) if isinstance(contents, dict) else list(contents)


def _is_unchanged(contents: Any, snapshot: Any) -> bool:
    if isinstance(contents, np.ndarray):
        return snapshot is None or contents.tobytes() == snapshot.tobytes()
    now, before = (x.values() if isinstance(x, dict) else x for x in (contents, snapshot))
    return len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))


def watch_for_changes(names: Sequence[str], arguments: Mapping[str, Any]) -> None:
    namespace = get_ipython().user_ns
    roots = {name: namespace[name] for name in names if name in namespace} | dict(arguments)
    parts = [] if modes.frame is None else [(name, _contents(part)) for name, part in _parts(roots)]
    _local.watched = [(name, contents, _snapshot(contents)) for name, contents in parts]


def refuse_changes() -> None:
    """A change would happen once, while tracing, and never again. It is undone, and raises."""
    for name, contents, snapshot in _local.watched:
        if _is_unchanged(contents, snapshot):
            continue
        if isinstance(contents, np.ndarray):
            contents[...] = snapshot
        else:
            contents.clear()
            (contents.update if isinstance(contents, dict | set) else contents.extend)(snapshot)
        raise ValueError(
            f"The cell changes the notebook's `{name}` in place at {calling_line()}, which a traced "
            f"cell cannot repeat. Assign a new value to `{name}`, or do this in another cell."
        )


def stop_watching() -> None:
    _local.watched = []
