"""Tells a listener when chosen code starts and what it calls, at no cost to other code.

Python 3.11 can do that only by slowing everything, so there nothing is heard.
"""

import contextlib
import sys
import threading
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import Protocol


class LocalListener(Protocol):
    """The first two methods say whether it wants to hear of that place again."""

    def started(self, frame: FrameType) -> bool: ...
    def calls(self, frame: FrameType, offset: int, callee: object) -> bool: ...
    def lose(self, code: CodeType) -> None:
        """Some of this code will be heard no more."""


if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring
    _EVENTS = _monitoring.events.PY_START | _monitoring.events.CALL
    _active: list[tuple[LocalListener, int, Collection[CodeType]]] = []

    def _on_start(code: CodeType, offset: int) -> object:
        return _tell("started", sys._getframe(1))

    def _on_call(code: CodeType, offset: int, callee: object, first: object) -> object:
        return _tell("calls", sys._getframe(1), offset, callee)

    def _tell(method: str, frame: FrameType, *arguments: object) -> object:
        for listener, thread, _ in _active[-1:]:
            with contextlib.suppress(Exception):  # It would be raised in the user's code.
                if thread == threading.get_ident():
                    wants_more = getattr(listener, method)(frame, *arguments)
                    return None if wants_more else _monitoring.DISABLE
            listener.lose(frame.f_code)
        return _monitoring.DISABLE

    @contextlib.contextmanager
    def hearing(listener: LocalListener, codes: Collection[CodeType]) -> Iterator[bool]:
        """Of this thread only. Gives False if the listener will hear nothing."""
        names = {tool: _monitoring.get_tool(tool) for tool in (3, 5)}
        tool = next((tool for tool, name in names.items() if name in (None, __name__)), None)
        if tool is None:
            yield False
            return
        if names[tool] is None:
            _monitoring.use_tool_id(tool, __name__)
            _monitoring.register_callback(tool, _monitoring.events.PY_START, _on_start)
            _monitoring.register_callback(tool, _monitoring.events.CALL, _on_call)
        _active.append(entry := (listener, threading.get_ident(), codes))
        try:
            for code in codes:
                _monitoring.set_local_events(tool, code, _EVENTS)
            yield True
        finally:
            _active.remove(entry)
            outer = {id(code) for _, _, others in _active for code in others}
            for code in codes:
                _monitoring.set_local_events(tool, code, _EVENTS * (id(code) in outer))
            if not _active:
                _monitoring.free_tool_id(tool)

else:

    @contextlib.contextmanager
    def hearing(listener: LocalListener, codes: Collection[CodeType]) -> Iterator[bool]:
        yield False
