"""Hears of XLA's compiles, including those that JAX starts without tracing anything."""

import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

import jax

from .._base.errors import NotWarm
from .._base.modes import modes

COMPILE = "/jax/core/compile/backend_compile_duration"
DISK_HIT = "/jax/compilation_cache/cache_hits"

_Function = TypeVar("_Function", bound=Callable[..., Any])
_entry_codes: set[CodeType] = set()


def enters_executable(function: _Function) -> _Function:
    """Marks a function whose direct calls into JAX are calls of a Function's executable."""
    _entry_codes.add(function.__code__)
    return function


class CompileListener:
    """Set as `modes.compiles` for the length of one call."""

    def started(self, name: str) -> None:
        raise NotImplementedError

    def loaded_from_disk(self) -> None:
        raise NotImplementedError

    def ended(self, name: str, seconds: float) -> None:
        raise NotImplementedError


def is_for_a_function() -> bool:
    """Whether the compile that a listener is hearing of is of a Function's executable."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in _entry_codes:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(("jax.", "contextlib", __name__, "tracefn._diagnostics")):
            return False
        frame = frame.f_back
    return frame is not None


def _on_start(event: str, value: float, fun_name: Any = "", **_: Any) -> None:
    if event == COMPILE and is_for_a_function():
        if modes.compiles is None:
            raise NotWarm  # A warm call keeps no accounts. The full call path will try again.
        modes.compiles.started(fun_name)


def _on_event(event: str, **_: Any) -> None:
    if event == DISK_HIT and modes.compiles is not None:
        modes.compiles.loaded_from_disk()


def _on_end(event: str, duration_secs: float, fun_name: Any = "", **_: Any) -> None:
    if event == COMPILE and modes.compiles is not None and is_for_a_function():
        modes.compiles.ended(fun_name, duration_secs)


@functools.cache
def listen() -> None:
    """Starts listening, once. It costs nothing until something compiles."""
    jax.monitoring.register_scalar_listener(_on_start)
    jax.monitoring.register_event_listener(_on_event)
    jax.monitoring.register_event_duration_secs_listener(_on_end)
