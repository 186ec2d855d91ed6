"""Refuses a NumPy argument that a call would treat otherwise than plain Python does.

The body gets a JAX array in its place, and one trace serves both kinds. So the trace notes which
arguments it edits in place, and each call tests its own.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from .._compat.jax.tracers import retype_tracer
from .._objects.trees import Structure
from .._objects.wide_numbers import wrapping_int
from .._state.frames import open_frames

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


def _note_edit(tracer: object) -> None:
    if (watch := _watch_of(tracer)) is not None:
        watch[0]()


def _editing(tracer: object, _: object) -> object:
    """The in-place operators of a watched tracer."""
    _note_edit(tracer)
    return NotImplemented  # Python then uses the plain operator.


def _is_basic(index: object) -> bool:
    """Whether NumPy would give a view for `index`, and not a copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return not any(isinstance(x, list | np.ndarray | jax.Array) and np.ndim(x) for x in parts)


def _as_view(tracer: object, view: jax.Array) -> jax.Array:
    """Returns `view`, which is now watched if `tracer` is. NumPy copies a single element."""
    watch = _watch_of(tracer)
    if watch is not None and view.ndim > 0 and isinstance(view, jax.core.Tracer):
        watch_edits(view, *watch)
    return view


def _viewing(method: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Wraps a method for which NumPy gives a view, so that its result is watched too."""

    def view_of(tracer: object, *args: object, **kwargs: object) -> jax.Array:
        return _as_view(tracer, method(tracer, *args, **kwargs))

    return view_of


@functools.cache
def _watched_class(base: Any) -> type:
    """The subclass of the tracer class `base` that reports edits, and watches its views."""

    def item(tracer: object, index: object) -> jax.Array:
        part = base.__getitem__(tracer, index)
        return _as_view(tracer, part) if _is_basic(index) else part

    def rows(tracer: object) -> Iterator[jax.Array]:
        return map(functools.partial(_as_view, tracer), base.__iter__(tracer))

    members: dict[str, object] = {f"__i{name}__": _editing for name in _OPERATORS}
    members |= {name: _viewing(getattr(base, name)) for name in _GIVING_VIEWS}
    members |= {"__getitem__": item, "__iter__": rows, "T": property(lambda x: x.transpose())}
    return type(base)(base.__name__, (base, _WatchedTracer), {"__slots__": (), **members})


def require_faithful(
    name: str,
    structure: Structure,
    leaves: Sequence[object],
    edited: Collection[int],
    narrowed: Collection[int],
) -> None:
    """Raises if a NumPy leaf is `edited`, or is `narrowed` to 32 bits and does not fit."""
    for index in edited:
        _note_edit(leaves[index])  # It may stand for an outer Function's argument.
        if isinstance(leaves[index], np.ndarray):
            raise ValueError(
                f"`{name}` edits its argument `{structure.leaf_path(index)}` in place, and the "
                "caller's NumPy array would never show that. Write `a = a + b` for `a += b` and "
                "return the result, or pass a JAX array."
            )
    for index in narrowed:
        if (number := wrapping_int(leaves[index])) is not None:
            raise OverflowError(
                f"{name}(): `{structure.leaf_path(index)}` holds {number}, which does not fit in "
                "32 bits. Turn on `jax_enable_x64`, or cast it with `.astype`."
            )
