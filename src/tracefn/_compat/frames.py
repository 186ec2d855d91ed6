"""Python's stack frames, and the ways to read their variables that leave them as they are.

Up to Python 3.12, reading `frame.f_locals` copies the variables into the very dict that `locals()`
returns and that a debugger writes to. The copy also keeps old values alive.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType

frame_at_depth: Callable[[int], FrameType] = sys._getframe
"""Returns a frame of this thread: 0 is the one that calls this, 1 its caller's, and so on."""


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames from `frame`, or else from the caller's, outwards."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_importing(frame: FrameType) -> bool:
    """Whether `frame` belongs to Python's import machinery."""
    return frame.f_globals is vars(sys.modules["_frozen_importlib"])


def _copies_variables(frame: FrameType) -> bool:
    """Whether reading `frame.f_locals` makes the copy that is described above."""
    return sys.version_info < (3, 13) and bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def variables_of(frame: FrameType) -> Mapping[str, object]:
    """A frame's local variables, or none if reading them could change what its code sees."""
    return {} if _copies_variables(frame) else frame.f_locals


def variables_at_start(frame: FrameType) -> dict[str, object]:
    """The arguments and closure variables of a frame whose code has yet to run."""
    variables = dict(frame.f_locals)
    # Nobody else has the copy yet, unless a debugger has stopped at the call.
    if _copies_variables(frame) and frame.f_trace is None:
        frame.f_locals.clear()
    return variables


def arguments_of(frame: FrameType) -> list[object]:
    """The current values of a frame's parameters. Use it only on JAX's or a library's frame."""
    # During a trace, each call into `inspect` would be reported to the listeners, which is slow.
    code = frame.f_code
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    variables = frame.f_locals
    return [variables[name] for name in names if name in variables]
