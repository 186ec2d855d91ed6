"""Tells the compiles of Functions' executables from all others."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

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
