"""Hears Python's audit events, which show the files that are opened and the functions edited.

Python cannot remove such a hook, and it slows `id` and its like by a third of a microsecond. So it
is added only once a Function is traced, and never by loading the extension.
"""

import functools
import math
import sys
from collections.abc import Callable
from types import FrameType, FunctionType

listeners: dict[str, Callable[[str, tuple[object, ...], FrameType], None]] = {}
"""By event. Each is given the event, its arguments, and the frame that caused it."""

function_edits = [0.0]
"""How often any function has been given other code or defaults. NaN if that cannot be heard."""


def _count_edit(event: str, arguments: tuple[object, ...], frame: FrameType) -> None:
    function_edits[0] += type(arguments[0]) is FunctionType


listeners.update(dict.fromkeys(["object.__setattr__", "object.__delattr__"], _count_edit))


@functools.cache
def hear_audit_events() -> None:
    def hear(event: str, arguments: tuple[object, ...]) -> None:
        if event in listeners:
            listeners[event](event, arguments, sys._getframe(1))

    vars(hear)["__cantrace__"] = False  # Python looks for this at every event.
    sys.addaudithook(hear)
    hear.__defaults__ = ()
    if not function_edits[0]:  # Another hook has refused ours.
        function_edits[0] = math.nan
