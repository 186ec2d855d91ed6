"""Finds objects of a class that has since been edited, and jitted functions of reloaded modules."""

import sys
from collections.abc import Iterable, Iterator
from types import FunctionType

from ..._objects.classify import is_user_function, is_users
from ..._signatures.binding import layers
from .reach import behind, is_jit_wrapper
from .staleness import behaviour


def superseded_names(values: Iterable[object]) -> Iterator[str]:
    """Their names now stand for other code, which these values do not run."""
    for value in behind(values, lambda x: isinstance(x, FunctionType | type) or is_jit_wrapper(x)):
        old: type | FunctionType = type(value)
        if is_jit_wrapper(value):
            old = layers(value)[-1]
            # In the notebook itself, a second name for an earlier definition is deliberate.
            if not is_user_function(old) or old.__module__ == "__main__":
                continue
        elif not is_users(old):
            continue
        module = sys.modules.get(old.__module__)
        new = vars(module).get(old.__qualname__) if module else None
        new = layers(new)[-1] if is_jit_wrapper(new) else new
        if type(new) is type(old) and new is not old and behaviour(new) != behaviour(old):
            yield old.__qualname__
