"""Tells the user's code from installed libraries, and names places in it."""

import functools
import linecache
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

_OWN_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.join(os.path.dirname(__file__), ".."),
        os.path.join(os.path.dirname(__file__), "..", "..", "..", "kernelext", "tracefn_ipython"),
    )
)
# Libraries even when they run from a source checkout.
_LIBRARY_PACKAGES = frozenset({"jax", "jaxlib", "numpy", "flax", "equinox", "optax", "IPython"})


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), *_OWN_FOLDERS]
    for package in _LIBRARY_PACKAGES:
        folders += getattr(sys.modules.get(package), "__path__", [])
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@functools.lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """Whether code compiled under `filename` is the user's: a cell, a script or their module."""
    if filename.startswith("<"):
        return not filename.startswith(("<frozen ", "<tracefn "))
    path = os.path.realpath(filename)
    installed = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not installed and not path.startswith(_library_folders())


def package_of(value: Any) -> str:
    """The top-level package that defines a class or function."""
    module = getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library_package(module_name: str | None) -> bool:
    """Whether a module belongs to Python itself or to JAX and its well-known companions."""
    package = (module_name or "builtins").partition(".")[0]
    return package in _LIBRARY_PACKAGES or package in sys.stdlib_module_names


class SourceLine(NamedTuple):
    """A line of the user's code.

    It prints as its text, never its file, because a cell's file name differs on every run.
    """

    filename: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.number).strip()
        if len(text) > 80:
            text = text[:79] + "…"
        return f"line {self.number} (`{text}`)" if text else f"line {self.number}"


def calling_frame() -> FrameType | None:
    """The innermost frame of the user's code on the current stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def calling_line() -> SourceLine | None:
    """The innermost line of the user's code on the current stack."""
    frame = calling_frame()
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
