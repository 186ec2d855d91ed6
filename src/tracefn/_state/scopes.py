"""`name_scope` and `variable_creator_scope`, which affect the Variables created inside them."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Creator = Callable[..., Any]
_Value = TypeVar("_Value")

_prefix = contextvars.ContextVar("tracefn name scope", default="")
_creators: contextvars.ContextVar[tuple[Creator, ...]] = contextvars.ContextVar(
    "tracefn creators", default=()
)


@contextlib.contextmanager
def _changed(
    variable: contextvars.ContextVar[_Value], change: Callable[[_Value], _Value]
) -> Iterator[None]:
    """Changes `variable` for a block. As a decorator, it starts from the value at each call."""
    token = variable.set(change(variable.get()))
    try:
        yield
    finally:
        variable.reset(token)


def name_scope(name: str) -> contextlib.AbstractContextManager[None]:
    """Returns a block that puts `name/` before the names of the Variables created in it.

        with tracefn.name_scope("encoder"):
            w = tracefn.Variable(0.0, name="w")
        w.name  # "encoder/w"

    Scopes nest. Names are only labels: two Variables may have the same one.
    """
    if not isinstance(name, str):
        raise TypeError(f"A scope's name must be a string, not {type(name).__name__}.")
    return _changed(_prefix, lambda outer: f"{outer}{name}/")


def variable_creator_scope(creator: Creator) -> contextlib.AbstractContextManager[None]:
    """Returns a block that sends each `Variable(...)` through `creator(next_creator, **kwargs)`.

        def frozen(next_creator, **kwargs):
            return next_creator(**kwargs | {"trainable": False})

        with tracefn.variable_creator_scope(frozen):
            w = tracefn.Variable(0.0)
        w.trainable  # False

    The keywords are `initial_value`, `trainable`, `name` and `dtype`. The innermost scope's creator
    runs first, and the caller gets whatever that returns, which need not be a Variable.
    """
    if not callable(creator):
        raise TypeError(f"A creator must be callable, not {type(creator).__name__}.")
    return _changed(_creators, lambda outer: (*outer, creator))


def scoped_name(name: str) -> str:
    return _prefix.get() + name


def create(plain: Creator, **kwargs: Any) -> Any:
    """Calls the open creators, innermost first, and finally `plain`."""
    creators = _creators.get()
    if not creators:
        return plain(**kwargs)
    with _changed(_creators, lambda _: creators[:-1]):
        return creators[-1](functools.partial(create, plain), **kwargs)
