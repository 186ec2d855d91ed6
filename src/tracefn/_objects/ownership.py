"""Tells the user's code from installed libraries, and names places in it."""

import enum
import functools
import importlib.util
import itertools
import linecache
import os
import sys
import sysconfig
import types
import warnings
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeGuard

from .._base.describe import cut

_OWN_PACKAGES = ("tracefn", "tracefn_ipython")
_JAX_PACKAGES = ("jax", "jaxlib")
# Libraries even when they run from a source checkout.
_LIBRARY_PACKAGES = frozenset({*_JAX_PACKAGES, "numpy", "flax", "equinox", "optax", "IPython"})

_IMMUTABLE_TYPE = 1 << 8

operator_packages: list[str] = []
"""The packages of tracefn that rewritten code calls in place of Python's own operators."""


class Author(enum.Enum):
    """Whose code a frame is running."""

    USER = enum.auto()
    TRACEFN = enum.auto()
    OPERATOR = enum.auto()  # tracefn's too, but acting for the user's code that called it
    JAX = enum.auto()
    PYTHON = enum.auto()
    LIBRARY = enum.auto()

    @property
    def is_ours(self) -> bool:
        return self in (Author.TRACEFN, Author.OPERATOR)


def _canonical(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    # Not the roots of a virtual environment, which on Windows `site` lists: one may be the project.
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "purelib", "platlib")]
    for spec in filter(None, map(importlib.util.find_spec, _OWN_PACKAGES)):
        folders += spec.submodule_search_locations or ()
    for package in _LIBRARY_PACKAGES:
        folders += getattr(sys.modules.get(package), "__path__", [])
    return tuple(os.path.join(_canonical(folder), "") for folder in folders)


@functools.lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """Whether code compiled under `filename` is the user's: a cell, a script or their module."""
    if filename.startswith("<"):
        return not filename.startswith(("<frozen ", "<tracefn "))
    path = _canonical(filename)
    installed = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not installed and not path.startswith(_library_folders())


def package_of(value: object) -> str:
    """The top-level package that defines a class or function."""
    module = getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library_package(module_name: str | None) -> bool:
    """Whether a module belongs to Python itself or to JAX and its well-known companions."""
    package = (module_name or "builtins").partition(".")[0]
    return package in _LIBRARY_PACKAGES or package in sys.stdlib_module_names


def is_users(definition: object, package: str | None = None) -> bool:
    """Whether a function, class or module is the user's. All of `package` is, even if installed."""
    module: object = definition
    if is_user_function(definition):
        return not _is_generated(definition)
    if isinstance(definition, type) and _is_compiled(definition):
        return False
    if isinstance(definition, types.ModuleType):
        name = definition.__name__
    else:
        # A wrapper's `__module__` is copied from the function that it wraps.
        home = definition.__globals__ if isinstance(definition, types.FunctionType) else {}
        name = str(home.get("__name__") or getattr(definition, "__module__", None))
        module = sys.modules.get(name)
    if name.partition(".")[0] in ("__main__", package):
        return True
    filename = getattr(module, "__dict__", {}).get("__file__")
    return is_user_file(filename) if filename else not is_library_package(name)


def _is_compiled(kind: type) -> bool:
    """Whether a class is written in C. The module that it names may not exist."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or not isinstance(kind.__module__, str)


def _is_generated(function: types.FunctionType) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote it."""
    qualified = function.__code__.co_qualname
    return qualified.startswith("__create_fn__") or "_tuple_new" in function.__globals__


def is_user_function(value: object) -> TypeGuard[types.FunctionType]:
    return isinstance(value, types.FunctionType) and is_user_file(value.__code__.co_filename)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def author_of(frame: FrameType) -> Author:
    return _author(module_of(frame), frame.f_code.co_filename)


@functools.lru_cache(maxsize=4096)
def _author(module: str, filename: str) -> Author:
    package = module.partition(".")[0]
    if package in _OWN_PACKAGES or filename.startswith("<tracefn "):
        return Author.OPERATOR if module.startswith(tuple(operator_packages)) else Author.TRACEFN
    if package in _JAX_PACKAGES:
        return Author.JAX
    if is_user_file(filename):
        return Author.USER
    return Author.PYTHON if package in sys.stdlib_module_names else Author.LIBRARY


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames from `frame`, or else from the caller's, outwards."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def frames_behind_listener() -> Iterator[FrameType]:
    """For a listener of JAX's events: the stack from JAX's announcement outwards."""
    return itertools.dropwhile(lambda frame: author_of(frame).is_ours, stack())


class SourceLine(NamedTuple):
    """A line of the user's code.

    It prints as its text, never its file, because a cell's file name differs on every run.
    """

    filename: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.number).strip()

    def __str__(self) -> str:
        text = cut(self.text, 80, at_end=True)
        return f"line {self.number} (`{text}`)" if text else f"line {self.number}"


def calling_line() -> SourceLine | None:
    """The innermost line of the user's code on the current stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and SourceLine(frame.f_code.co_filename, frame.f_lineno)


def equation_line(equation: Any) -> SourceLine | None:
    """The user's line that made a jaxpr equation, if JAX recorded one."""
    traceback = equation.source_info.traceback
    frames: Iterable[Any] = traceback.frames if traceback is not None else ()
    for frame in frames:
        if is_user_file(frame.file_name):
            return SourceLine(frame.file_name, frame.line_num)
    return None


def warn_at(warning: Warning, line: SourceLine | None) -> None:
    """Warns at a line of the user's. Unlike `warnings.warn`, repeats are not dropped."""
    filename, number = line or ("<tracefn>", 0)
    warnings.warn_explicit(warning, type(warning), filename, number, registry=None)


def users_frames(equation: Any) -> list[tuple[types.CodeType, int]]:
    """The user's code on the stack that made an equation, innermost first, with each offset."""
    return [(code, offset) for code, offset in stack_of(equation) if is_user_file(code.co_filename)]


@functools.lru_cache(maxsize=4096)
def line_at(filename: str, code: types.CodeType, offset: int) -> SourceLine:
    """The file is named apart, since code from two files can be equal."""
    numbers = (line for start, end, line in code.co_lines() if start <= offset < end)
    return SourceLine(filename, next(numbers, None) or code.co_firstlineno)


def stack_of(equation: Any) -> list[tuple[types.CodeType, int]]:
    """The whole stack that made an equation, JAX's own frames too, with each offset."""
    traceback = equation.source_info.traceback
    return list(zip(*traceback.raw_frames(), strict=True)) if traceback is not None else []
