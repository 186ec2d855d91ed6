"""Reads a call of plain `jax.jit`, `nnx.jit` or `equinox.filter_jit` from inside a listener."""

import itertools
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from .._base.compat import jitted_call
from .._objects.ownership import (
    Author,
    SourceLine,
    author_of,
    calling_line,
    frames_behind_listener,
    is_library_package,
    is_user_file,
    module_of,
)
from .._signatures.binding import Binder, layers
from .._signatures.calls import Call, describe_call
from .._signatures.signature import Signature

EAGER = "eager code"


class JittedCall(NamedTuple):
    """What can be told of a call of plain `jax.jit` that is tracing or compiling."""

    name: str
    definition: Any
    """The user's function, or None for eager code."""
    line: SourceLine | None
    call: Call | None
    by_value: Signature | None = None
    """The signature if Python numbers are static arguments, which JAX does not tell."""


def _library_frames() -> Iterator[FrameType]:
    """Those between the listener and the user's call."""
    return itertools.takewhile(lambda f: author_of(f) is not Author.USER, frames_behind_listener())


def _as_the_user_called() -> tuple[Callable[..., object], tuple[object, ...], Any, bool] | None:
    """Flax and Equinox repack arguments, so theirs are read from their own `__call__`."""
    for frame in _library_frames():
        package = module_of(frame).partition(".")[0]
        if package in ("flax", "equinox") and frame.f_code.co_name == "__call__":
            wrapper, args, kwargs = (frame.f_locals.get(n) for n in ("self", "args", "kwargs"))
            if "jit" in type(wrapper).__name__.lower() and isinstance(args, tuple):
                wrapped = getattr(wrapper, "__wrapped__", None) or getattr(wrapper, "fun", None)
                if callable(wrapped) and isinstance(kwargs, dict):
                    return wrapped, args, kwargs, package == "equinox"
    found = jitted_call()
    return found and (*found, False)


def read_jitted_call(fun_name: str) -> JittedCall | None:
    """As much as can be told of the call that is tracing or compiling. None if it is our own."""
    if any(author_of(frame).is_ours for frame in _library_frames()):
        return None
    line = calling_line()
    name = fun_name.removeprefix("jit(").removesuffix(")")
    found = _as_the_user_called()
    if found is None:
        return JittedCall(name, name, line, None)
    fn, args, kwargs, numbers_are_static = found
    inner = layers(fn)[-1]
    code = getattr(inner, "__code__", None)
    if code is None or (
        not is_user_file(code.co_filename) and is_library_package(inner.__module__)
    ):
        return JittedCall(EAGER, None, line, None)
    name = inner.__name__
    try:
        arguments = [a for a in Binder(fn, name).bind(args, kwargs, partial=True) if a.sources]
        by_value = describe_call(arguments)
        names = [argument.name for argument in arguments]
        as_traced = by_value if numbers_are_static else describe_call(arguments, dynamic=names)
        return JittedCall(name, inner, line, as_traced, by_value.exact)
    except Exception:  # Watching must not break a call, whatever its arguments are.
        return JittedCall(name, inner, line, None)
