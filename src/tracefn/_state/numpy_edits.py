"""Reports `+=` and its like on the tracer of an argument, which would edit a NumPy array in place.

The tracer gets a subclass whose in-place operators call back. Its slices, rows and reshapes are
watched too, since NumPy would make them views of the same memory.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from .._compat.jax.tracers import retype_tracer
from .frames import open_frames

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_GIVING_VIEWS = "reshape ravel squeeze swapaxes transpose".split()


def watch_edits(tracer: object, on_edit: Callable[[], object], watched: dict[int, Any]) -> None:
    """Calls `on_edit` if `tracer`, or a view of it, is the target of `+=` or its like."""
    if isinstance(tracer, _WatchedTracer) or retype_tracer(tracer, _watched_class):
        watched[id(tracer)] = tracer, on_edit


class _WatchedTracer:
    """The base class of the tracers whose edits `watch_edits` reports."""

    __slots__ = ()


def _watch_of(tracer: object) -> tuple[Callable[[], object], dict[int, Any]] | None:
    for frame in list(open_frames):
        if id(tracer) in frame.watched_arguments:
            return frame.watched_arguments[id(tracer)][1], frame.watched_arguments
    return None


def note_edit(tracer: object) -> None:
    if (watch := _watch_of(tracer)) is not None:
        watch[0]()


def _editing(tracer: object, _: object) -> object:
    """The in-place operators of a watched tracer."""
    note_edit(tracer)
    return NotImplemented  # Python then uses the plain operator.


def _is_basic(index: object) -> bool:
    """Whether NumPy would give a view for `index`, and not a copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return not any(isinstance(x, list | np.ndarray | jax.Array) and np.ndim(x) for x in parts)


def as_view(tracer: object, view: jax.Array) -> jax.Array:
    """Returns `view`, which is now watched if `tracer` is. NumPy copies a single element."""
    watch = _watch_of(tracer)
    if watch is not None and view.ndim > 0 and isinstance(view, jax.core.Tracer):
        watch_edits(view, *watch)
    return view


def _viewing(method: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Wraps a method for which NumPy gives a view, so that its result is watched too."""

    def view_of(tracer: object, *args: object, **kwargs: object) -> jax.Array:
        return as_view(tracer, method(tracer, *args, **kwargs))

    return view_of


@functools.cache
def _watched_class(base: Any) -> type:
    """The subclass of the tracer class `base` that reports edits, and watches its views."""

    def item(tracer: object, index: object) -> jax.Array:
        part = base.__getitem__(tracer, index)
        return as_view(tracer, part) if _is_basic(index) else part

    def rows(tracer: object) -> Iterator[jax.Array]:
        return map(functools.partial(as_view, tracer), base.__iter__(tracer))

    members: dict[str, object] = {f"__i{name}__": _editing for name in _OPERATORS}
    members |= {name: _viewing(getattr(base, name)) for name in _GIVING_VIEWS}
    members |= {"__getitem__": item, "__iter__": rows, "T": property(lambda x: x.transpose())}
    return type(base)(base.__name__, (base, _WatchedTracer), {"__slots__": (), **members})
