"""Keeps a body from computing with the text of a traced value.

    len(str(x > 0))  # Python has "True" or "False" here, but a trace has "JitTracer(bool[])".

Converted code passes each text that it makes through `text`. One that shows a tracer becomes a
`TracerText`. That can be printed, logged, raised or made into other text, as under `jax.jit`. If
the user's code measures, compares or searches it, that raises.
"""

import functools
from collections.abc import Callable

from ...._base.modes import modes
from ...._compat.frames import frame_at_depth
from ...._compat.jax.messages import shows_a_tracer
from ...._objects.classify import Author, author_of
from ...._objects.source.lines import calling_line
from ...context import fail

__tracebackhide__ = True

_OPERATORS = "add contains eq format ge getitem gt hash iter le len lt mod mul ne repr rmul str"


class TracerText(str):
    """A string that shows a tracer where plain Python's would show numbers."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True

    def __radd__(self, other: str) -> "TracerText":
        return TracerText(str.__add__(other, self)) if isinstance(other, str) else NotImplemented

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str.__str__(self),)


def _checked(method: Callable[..., object]) -> Callable[..., object]:
    """Wraps a `str` method to raise in a body, unless its result still shows a tracer."""

    @functools.wraps(method)
    def checked(*args: object, **kwargs: object) -> object:
        result = method(*args, **kwargs)
        if modes.frame is None or result is NotImplemented:
            return result
        if isinstance(result, str) and shows_a_tracer(result):
            return TracerText(str.__str__(result))
        if author_of(frame_at_depth(1)) not in (Author.USER, Author.OPERATOR):
            return result
        raise fail(
            TypeError(
                f"The code at {calling_line()} computes with the text of a traced value, which "
                "does not show its numbers. Compute with the array itself, or return the array "
                "and format it outside."
            )
        )

    return checked


for _name in dir(str):
    if _name.strip("_") in _OPERATORS.split() or not _name.startswith(("_", "maketrans")):
        setattr(TracerText, _name, _checked(getattr(str, _name)))


def text(value: object) -> object:
    """Marks a newly made string if it shows a tracer, unless its line only prints or logs it."""
    frame = modes.frame
    if frame is None or type(value) is not str or not shows_a_tracer(value):
        return value
    return value if calling_line() in frame.logging_lines else TracerText(value)
