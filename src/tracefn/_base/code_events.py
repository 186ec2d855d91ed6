"""Tells a listener which Python code starts on this thread, and which of its lines run.

From Python 3.12 that costs next to nothing. Before, it takes the hook that debuggers use.
"""

import contextlib
import sys
import threading
from collections.abc import Container, Iterator
from types import CodeType, FrameType
from typing import Any


class CodeListener:
    """Hears of code that runs."""

    files_with_lines: Container[str] = ()

    def cares_for(self, code: CodeType) -> bool:
        """All listeners have to agree on this, for good."""
        raise NotImplementedError

    def started(self, frame: FrameType) -> None:
        raise NotImplementedError

    def line_ran(self, code: CodeType, number: int) -> None:
        """For code from `files_with_lines`."""
        raise NotImplementedError

    def looped(self, frame: FrameType) -> None:
        """Hears that a loop in code from `files_with_lines` has come round."""


class _Listeners(threading.local):
    """Those of one thread."""

    active: tuple[CodeListener, ...] = ()


_listeners = _Listeners()


def _announce_start(frame: FrameType) -> bool:
    """Says whether the frame's lines are wanted."""
    wants_lines = False
    for listener in _listeners.active:
        listener.started(frame)
        wants_lines |= frame.f_code.co_filename in listener.files_with_lines
    return wants_lines


def _announce_line(code: CodeType, number: int) -> None:
    for listener in _listeners.active:
        listener.line_ran(code, number)


def _announce_loop(frame: FrameType) -> None:
    for listener in _listeners.active:
        listener.looped(frame)


if sys.version_info >= (3, 12):
    _lock = threading.RLock()
    _users = 0
    _tool: int | None = None
    _with_lines: list[CodeType] = []

    def _on_start(code: CodeType, _: int) -> object:
        if not (active := _listeners.active) or _tool is None:
            return None
        if not active[0].cares_for(code):
            return sys.monitoring.DISABLE
        if _announce_start(sys._getframe(1)):
            events = sys.monitoring.events
            sys.monitoring.set_local_events(_tool, code, events.LINE | events.JUMP)
            _with_lines.append(code)
        return None

    def _on_jump(code: CodeType, source: int, target: int) -> None:
        if target < source:
            _announce_loop(sys._getframe(1))

    @contextlib.contextmanager
    def _hooked() -> Iterator[bool]:
        global _users, _tool
        monitoring = sys.monitoring
        with _lock:
            _users += 1
            # The other numbers are meant for debuggers, coverage, profilers and optimisers.
            free = [tool for tool in (4, 3) if monitoring.get_tool(tool) is None]
            if _tool is None and free:
                _tool = free[0]
                monitoring.use_tool_id(_tool, "tracefn")
                monitoring.register_callback(_tool, monitoring.events.PY_START, _on_start)
                monitoring.register_callback(_tool, monitoring.events.LINE, _announce_line)
                monitoring.register_callback(_tool, monitoring.events.JUMP, _on_jump)
            if _tool is not None:
                monitoring.set_events(_tool, monitoring.events.PY_START)
        try:
            yield _tool is not None
        finally:
            with _lock:
                _users -= 1
                if not _users and _tool is not None:
                    monitoring.set_events(_tool, 0)
                    while _with_lines:
                        monitoring.set_local_events(_tool, _with_lines.pop(), 0)

else:
    _ignored_files: set[str] = set()

    class _Lines:
        """The trace function of one frame."""

        _offset = -1

        def __call__(self, frame: FrameType, event: str, _: object) -> "_Lines":
            if event == "line" and frame.f_lasti <= self._offset:
                _announce_loop(frame)
            self._offset = frame.f_lasti
            _announce_line(frame.f_code, frame.f_lineno)
            return self

    def _on_call(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename in _ignored_files or not _listeners.active:
            return None
        if not _listeners.active[0].cares_for(frame.f_code):
            _ignored_files.add(frame.f_code.co_filename)
            return None
        return _Lines() if _announce_start(frame) else None

    @contextlib.contextmanager
    def _hooked() -> Iterator[bool]:
        if (earlier := sys.gettrace()) is None:
            sys.settrace(_on_call)
        try:
            yield earlier in (None, _on_call)
        finally:
            if earlier is None and sys.gettrace() is _on_call:
                sys.settrace(None)


@contextlib.contextmanager
def listening(listener: CodeListener) -> Iterator[bool]:
    """Gives False if other tools have taken the hooks, so that the listener will hear nothing."""
    outer = _listeners.active
    with _hooked() as is_hooked:
        try:
            _listeners.active = (*outer, listener)
            yield is_hooked
        finally:
            _listeners.active = outer
