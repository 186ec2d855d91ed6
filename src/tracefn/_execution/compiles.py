"""Hears of XLA's compiles, including those that JAX starts without tracing anything."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from .._base.errors import NotWarm
from .._base.modes import modes
from .._base.monitoring import COMPILE, DISK_HIT, Listener
from .._objects.classify import Author, author_of
from .._objects.source_lines import frames_behind_listener

_Caller = TypeVar("_Caller", bound=Callable[..., Any])
_entry_codes: set[CodeType] = set()
ENTRY_FILE = "<tracefn entry>"
"""The file name that marks generated code as `enters_executable` marks a function."""


def enters_executable(function: _Caller) -> _Caller:
    """Marks a function whose direct calls into JAX are calls of a Function's executable."""
    _entry_codes.add(function.__code__)
    return function


def is_for_a_function() -> bool:
    """Whether the compile that a listener is hearing of is of a Function's executable."""
    jaxs = (Author.JAX, Author.PYTHON)
    caller = next((f for f in frames_behind_listener() if author_of(f) not in jaxs), None)
    if caller is None:
        return False
    return caller.f_code in _entry_codes or caller.f_code.co_filename == ENTRY_FILE


class _Relay(Listener):
    """Passes a Function's compiles on to `modes.compiles`, which the full call path sets."""

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        if event == COMPILE and is_for_a_function():
            if modes.compiles is None:
                # A warm call keeps no record, so the full path has to try again. To see this
                # coming, every warm call would have to read the placement of every array.
                raise NotWarm
            modes.compiles.started(event, value, fun_name)

    def happened(self, event: str, **_: object) -> None:
        if event == DISK_HIT and modes.compiles is not None:
            modes.compiles.happened(event)

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        if event == COMPILE and modes.compiles is not None and is_for_a_function():
            modes.compiles.ended(event, duration_secs)


compile_relay = _Relay()
