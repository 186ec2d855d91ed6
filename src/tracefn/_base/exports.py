"""Gives a class its public name."""

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def public(cls: _Class) -> _Class:
    """Has pickles and tracebacks call it `tracefn.Name`, so that its file is free to move."""
    cls.__module__ = "tracefn"
    return cls
