"""Reads JAX's own stack frames from inside a listener, which is told only a name.

Each reader gives None if a frame is not as expected.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple

import jax

_OPTIONS = """static_argnums static_argnames donate_argnums donate_argnames keep_unused inline
    device backend""".split()


class JitFrame(NamedTuple):
    """A call of a function under `jax.jit`."""

    fun: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    options: Mapping[str, object]
    """As `jax.jit` takes them. Those at their defaults are left out."""


def _is_jaxs(frame: FrameType, *functions: str) -> bool:
    return frame.f_code.co_name in functions and frame.f_globals.get("__name__", "")[:4] == "jax."


def jitted_call(frames: Iterable[FrameType]) -> JitFrame | None:
    """The innermost call of a jitted function, or of its `lower`."""
    frame = next((frame for frame in frames if _is_jaxs(frame, "cache_miss", "jit_lower")), None)
    if frame is None:
        return None
    fun, args, kwargs, info = map(frame.f_locals.get, ("fun", "args", "kwargs", "jit_info"))
    if (jitted := frame.f_locals.get("jit_func")) is not None:
        fun, info = getattr(jitted, "__wrapped__", None), getattr(jitted, "_jit_info", None)
    if not (callable(fun) and isinstance(args, tuple) and isinstance(kwargs, dict)):
        return None
    return JitFrame(fun, args, kwargs, _options(info))


def options_of(wrapper: object) -> Mapping[str, object] | None:
    """Those that a function under `jax.jit` was given."""
    info = getattr(wrapper, "_jit_info", None)
    return None if info is None else _options(info)


def _options(info: Any) -> dict[str, object]:
    options = {name: value for name in _OPTIONS if (value := getattr(info, name, None))}
    if not isinstance(
        options.get("inline", True), bool
    ):  # Newer JAX has an enum, for its default too.
        del options["inline"]
    if pairs := getattr(info, "compiler_options_kvs", None):
        options["compiler_options"] = dict(pairs)
    for name in ("in_shardings", "out_shardings"):
        leaves = getattr(info, f"{name}_leaves", ())
        known = [x if isinstance(x, jax.sharding.Sharding | jax.P) else None for x in leaves]
        if any(x is not None for x in known):
            options[name] = getattr(info, f"{name}_treedef").unflatten(known)
    return options


class HeldProgram(NamedTuple):
    """Weak references to what JAX keeps of a compile, for as long as its caches do."""

    jaxpr: Callable[[], Any]
    computation: Callable[[], Any]


def program_being_compiled() -> HeldProgram | None:
    found: dict[str, Callable[[], Any]] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and "jaxpr" not in found:
        if _is_jaxs(frame, "compile") and hasattr(frame.f_locals.get("self"), "stablehlo"):
            found.setdefault("computation", weakref.ref(frame.f_locals["self"]))
        elif _is_jaxs(frame, "_pjit_call_impl_python") and "jaxpr" in frame.f_locals:
            found["jaxpr"] = weakref.ref(frame.f_locals["jaxpr"])
        frame = frame.f_back
    return HeldProgram(**found) if len(found) == 2 else None


class DiskRequest(NamedTuple):
    """What JAX is about to look for in its persistent cache."""

    entry: str
    """The name of its file."""
    program: str
    has_callbacks: bool


def disk_request() -> DiskRequest | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_jaxs(frame, "compile_or_get_cached"):
        frame = frame.f_back
    variables = frame.f_locals if frame else {}
    if not isinstance(key := variables.get("cache_key"), str):
        return None
    return DiskRequest(
        f"{key}-cache", key.rpartition("-")[0], bool(variables.get("host_callbacks"))
    )
