"""Reads a call of plain `jax.jit`, `nnx.jit` or `equinox.filter_jit` from inside a listener."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from .._base.compat import JitFrame, jitted_call
from .._base.jit_options import Chosen, JitOptions
from .._base.options import EVERYTHING
from .._objects.classify import Author, author_of, author_of_file, module_of
from .._objects.source_lines import SourceLine, calling_line, frames_behind_listener
from .._signatures.binding import Argument, Binder, layers
from .._signatures.calls import Call, describe_call
from .._signatures.jit_calls import as_jit_passes

EAGER = "eager code"
_WRAPPERS = {"flax": "nnx.jit", "equinox": "eqx.filter_jit"}
# The parameter that holds the user's function, and then those that decide its types.
_CONTROL_FLOW = {
    "scan": ("f", "init", "xs"),
    "map": ("f", "xs"),
    "while_loop": ("body_fun", "init_val"),
    "fori_loop": ("body_fun", "init_val"),
    "cond": ("true_fun", "operands"),
}


class JittedCall(NamedTuple):
    """What can be told of a call of plain `jax.jit` that is tracing or compiling."""

    name: str
    definition: Any
    """The user's function, or None for eager code."""
    line: SourceLine | None
    call: Call | None
    called: Any = None
    """What was jitted: `definition`, with whatever wraps it."""
    wrapper: str = "jax.jit"
    """What compiles it, such as `nnx.jit` or `lax.scan`."""


def _library_frames() -> Iterator[FrameType]:
    """Those between the listener and the user's call."""
    return itertools.takewhile(lambda f: author_of(f) is not Author.USER, frames_behind_listener())


class _Found(NamedTuple):
    """The user's side of a call that is tracing or compiling."""

    fn: Callable[..., object]
    wrapper: str
    describe: Callable[[], Call]


def _of_a_model_library(frame: FrameType) -> _Found | None:
    """Flax and Equinox repack arguments, so theirs are read from their own `__call__`."""
    package = module_of(frame).partition(".")[0]
    if package not in _WRAPPERS or frame.f_code.co_name != "__call__":
        return None
    wrapper, args, kwargs = (frame.f_locals.get(name) for name in ("self", "args", "kwargs"))
    if "jit" not in type(wrapper).__name__.lower() or not isinstance(args, tuple):
        return None
    fn = getattr(wrapper, "__wrapped__", None) or getattr(wrapper, "fun", None)
    if not callable(fn) or not isinstance(kwargs, dict):
        return None
    if package == "equinox":  # All but arrays are static.
        return _Found(fn, _WRAPPERS[package], lambda: describe_call(_given(fn, args, kwargs)))
    static = getattr(jitted_call(), "static", None)
    return _Found(fn, _WRAPPERS[package], lambda: _describe(JitFrame(fn, args, kwargs, static)))


def _of_control_flow(frame: FrameType) -> _Found | None:
    """`lax.scan` and its like compile their bodies when they are called outside any `jit`."""
    name = frame.f_code.co_name
    if name not in _CONTROL_FLOW or author_of(frame) is not Author.JAX:
        return None
    fn, *values = map(frame.f_locals.get, _CONTROL_FLOW[name])
    arguments = [Argument(n, v, (n,)) for n, v in zip(_CONTROL_FLOW[name][1:], values, strict=True)]
    if not callable(fn):
        return None
    return _Found(fn, f"lax.{name}", lambda: describe_call(arguments, dynamic=[EVERYTHING]))


def _given(fn: Callable[..., object], args: Sequence[object], kwargs: Any) -> list[Argument]:
    return [a for a in Binder(fn, "").bind(args, kwargs, partial=True) if a.sources]


def _describe(frame: JitFrame) -> Call:
    options = JitOptions(Chosen(*frame.static or ()))
    arguments = _given(frame.fun, frame.args, frame.kwargs)
    return describe_call(
        as_jit_passes(arguments, len(frame.args), options, ""), dynamic=[EVERYTHING]
    )


def _as_the_user_called() -> _Found | None:
    frames = list(_library_frames())
    for reader, ordered in ((_of_a_model_library, frames), (_of_control_flow, frames[::-1])):
        if found := next(filter(None, map(reader, ordered)), None):
            return found
    frame = jitted_call()
    return frame and _Found(frame.fun, "jax.jit", lambda: _describe(frame))


def read_jitted_call(fun_name: str) -> JittedCall | None:
    """As much as can be told of the call that is tracing or compiling. None if it is our own."""
    if any(author_of(frame).is_ours for frame in _library_frames()):
        return None
    line = calling_line()
    name = fun_name.removeprefix("jit(").removesuffix(")")
    found = _as_the_user_called()
    if found is None:
        return JittedCall(name, name, line, None)
    inner = layers(found.fn)[-1]
    code = getattr(inner, "__code__", None)
    is_loop = found.wrapper.startswith("lax.")
    author = code and author_of_file(code.co_filename)
    if author is not Author.USER and (is_loop or author is not Author.LIBRARY):
        return JittedCall(EAGER, None, line, None)
    if is_loop and name not in ("scan", "while", "cond"):
        return JittedCall(EAGER, None, line, None)  # It is preparing the loop's operands.
    try:
        call = found.describe()
    except Exception:  # Watching must not break a call, whatever its arguments are.
        call = None
    return JittedCall(inner.__name__, inner, line, call, found.fn, found.wrapper)
