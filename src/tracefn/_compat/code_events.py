"""Tells a listener which Python code starts on its thread, what that calls, and which lines run.

    with listening(listener) as subscription:
        body()
    if not subscription.is_complete:
        ...  # Some events may have been missed, so assume the worst.

A listener subscribes either to all the code that it `wants_code`, as a trace does, or to a few
chosen code objects, as the search for stale functions does.

From Python 3.12 this is tracefn's one client of `sys.monitoring`, and it holds a tool id only while
someone listens. Python 3.11 has only `sys.settrace` and `sys.setprofile`, which slow all code.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Container, Iterator
from types import CodeType, FrameType
from typing import Any

from .._startup.notices import reporting_errors

NO_ARGUMENT = object()
"""Stands for a call's first argument, if it has none or Python does not show it."""


class CodeListener:
    """The base class of listeners. Override the methods for the events that you ask for."""

    files_with_lines: Container[str] = ()
    """The files for which `line_ran` and `looped` are called."""
    wants_calls = False
    """Whether `calls` is called. On Python 3.11 that is only for functions written in C."""

    def wants_code(self, code: CodeType) -> bool:
        """Whether a listener to all code wants the events of `code`.

        Python turns off the events of unwanted code for good, so all listeners must always answer
        alike.
        """
        raise NotImplementedError

    def started(self, frame: FrameType) -> bool | None:
        """Called as a function starts. For chosen code, returns whether to be told again."""
        raise NotImplementedError

    def calls(self, frame: FrameType, callee: object, first: object) -> bool:
        """Called before `frame` calls `callee` with the first argument `first`.

        Returns whether to be told again of this call site.
        """
        raise NotImplementedError

    def line_ran(self, code: CodeType, number: int) -> None:
        """Called before a line runs."""

    def looped(self, frame: FrameType) -> None:
        """Called when a loop jumps back for another iteration."""

    def lose(self, code: CodeType) -> None:
        """Called when some events of `code` will no longer be reported."""


class Subscription:
    """One `listening` block: a listener, and the `codes` that it chose, or None for all.

    `sys.monitoring` calls back on every thread, and any of them can be paused in the middle of
    that. A trace's listener holds the user's arguments, whose finalisers would then run late. So
    only its own thread touches a listener to all code.
    """

    def __init__(self, listener: CodeListener, codes: Collection[CodeType] | None) -> None:
        self.listener = listener
        self.codes = None if codes is None else {id(code): code for code in codes}
        self.is_complete = False
        """False if the listener may have missed something, as it does at a debugger's prompt."""
        self.is_over = False
        self.events: dict[int, tuple[CodeType, int]] = {}
        """The `sys.monitoring` events that are on for this block, by the id of their code."""

    def wants(self, code: CodeType, event: int) -> bool:
        return id(code) in self.events and bool(self.events[id(code)][1] & event)

    def mark_incomplete(self) -> None:
        self.is_complete = False
        for code in self.codes.values() if self.codes else ():
            self.listener.lose(code)


class _ThreadSubscriptions(threading.local):
    """One thread's subscriptions, outermost first."""

    subscriptions: tuple[Subscription, ...] = ()
    has_seen_canary = False


_thread = _ThreadSubscriptions()
_NO_LISTENER = CodeListener()
_REPORTING = reporting_errors("following your code")


def _canary() -> None:
    """Runs only to test that its start is reported. None is while a debugger's hook is running."""


def _events_arrive() -> bool:
    _thread.has_seen_canary = False
    _canary()
    return _thread.has_seen_canary


def _notify(
    subscription: Subscription, method: Callable[..., bool | None], *arguments: object
) -> bool:
    """Calls a listener's method. An error there is reported, not raised in the user's code."""
    with _REPORTING:
        return bool(method(*arguments))
    subscription.mark_incomplete()
    return False


def _on_line(code: CodeType, number: int) -> None:
    for subscription in _thread.subscriptions:
        _notify(subscription, subscription.listener.line_ran, code, number)


def _on_loop(frame: FrameType) -> None:
    for subscription in _thread.subscriptions:
        _notify(subscription, subscription.listener.looped, frame)


if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring
    _events = _monitoring.events
    # Python sets 5 aside for an optimiser, but has none that uses it. Tools take the others.
    _TOOL_IDS = (5, 4, 3)

    class _MonitoringTool:
        """The `sys.monitoring` tool id, and the events that all threads' subscriptions need."""

        def __init__(self) -> None:
            self.id: int | None = None
            self.subscriptions: list[Subscription] = []
            self.lock = threading.RLock()

        def add(self, subscription: Subscription) -> None:
            with self.lock:
                self.subscriptions = [*self.subscriptions, subscription]
                self._claim()
                self._set_global_events()
                for code in subscription.codes.values() if subscription.codes else ():
                    self.set_events(subscription, code, _events.PY_START | _events.CALL)

        def remove(self, subscription: Subscription) -> None:
            with self.lock:
                self.subscriptions = [
                    other for other in self.subscriptions if other is not subscription
                ]
                self._set_global_events()
                for code, _ in list(subscription.events.values()):
                    self.set_events(subscription, code, 0)
                subscription.events.clear()
                if not self.subscriptions:
                    self._release()

        def set_events(self, subscription: Subscription, code: CodeType, events: int) -> None:
            """Sets one subscription's events for `code`, and turns on those of all together."""
            with self.lock:
                subscription.events[id(code)] = code, events
                wanted = 0
                for other in self.subscriptions:
                    wanted |= other.events.get(id(code), (code, 0))[1]
                if self.id is not None:
                    if events:  # This brings back the calls that another subscription has disabled.
                        _monitoring.set_local_events(self.id, code, 0)
                    _monitoring.set_local_events(self.id, code, wanted)

        def release_for_other_tool(self) -> None:
            """Frees the id for another tool, which is about to claim it."""
            for subscription in self.subscriptions[::-1]:
                subscription.mark_incomplete()
                self.remove(subscription)

        def _set_global_events(self) -> None:
            is_wanted = any(subscription.codes is None for subscription in self.subscriptions)
            if self.id is not None:
                _monitoring.set_events(self.id, _events.PY_START if is_wanted else 0)

        def _claim(self) -> None:
            free = [tool for tool in _TOOL_IDS if _monitoring.get_tool(tool) is None]
            if self.id is None and free:
                _monitoring.use_tool_id(free[0], "tracefn")
                self.id = free[0]
                for event, callback in _CALLBACKS.items():
                    _monitoring.register_callback(self.id, event, callback)
                _monitoring.set_local_events(self.id, _canary.__code__, _events.PY_START)

        def _release(self) -> None:
            if self.id is not None:
                _monitoring.set_local_events(self.id, _canary.__code__, 0)
                for event in _CALLBACKS:
                    _monitoring.register_callback(self.id, event, None)
                _monitoring.free_tool_id(self.id)
                self.id = None

    _tool = _MonitoringTool()

    def _on_start(code: CodeType, _: int) -> object:
        """Tells this thread's listeners that a function starts. `sys.monitoring` calls it."""
        if code is _canary.__code__:
            _thread.has_seen_canary = True
            return None
        for subscription in _tool.subscriptions:
            is_on_this_thread = subscription in _thread.subscriptions
            if subscription.is_over:  # An interrupt may have kept it from being removed.
                _tool.remove(subscription)
            elif subscription.codes is None and is_on_this_thread:
                listener = subscription.listener
                if not listener.wants_code(code):
                    return _monitoring.DISABLE
                if id(code) not in subscription.events:
                    _tool.set_events(subscription, code, _events_wanted(listener, code))
                _notify(subscription, listener.started, sys._getframe(1))
            elif subscription.wants(code, _events.PY_START):
                listener = subscription.listener
                frame = sys._getframe(1)
                if not (is_on_this_thread and _notify(subscription, listener.started, frame)):
                    # Disabling the event would hide this code from a Function's trace too.
                    _tool.set_events(subscription, code, _events.CALL)
                    listener.lose(code)
        return None

    def _events_wanted(listener: CodeListener, code: CodeType) -> int:
        events = _events.CALL if listener.wants_calls else 0
        if code.co_filename in listener.files_with_lines:
            events |= _events.LINE | _events.JUMP
        return events

    def _on_call(code: CodeType, _: int, callee: object, first: object) -> object:
        """Tells this thread's listeners of a call. Turns off a call site that none wants."""
        is_wanted = callee is _monitoring.use_tool_id
        if is_wanted and first is _tool.id:
            _tool.release_for_other_tool()
        first = NO_ARGUMENT if first is _monitoring.MISSING else first
        for subscription in _tool.subscriptions:
            if not subscription.wants(code, _events.CALL):
                continue
            if subscription in _thread.subscriptions:
                is_wanted |= _notify(
                    subscription, subscription.listener.calls, sys._getframe(1), callee, first
                )
            elif subscription.codes is None:
                is_wanted = True
            else:
                subscription.listener.lose(code)
        return None if is_wanted else _monitoring.DISABLE

    def _on_jump(code: CodeType, source: int, target: int) -> None:
        if target < source:
            _on_loop(sys._getframe(1))

    _CALLBACKS: dict[int, Callable[..., object]] = {
        _events.PY_START: _on_start,
        _events.CALL: _on_call,
        _events.LINE: _on_line,
        _events.JUMP: _on_jump,
    }

    @contextlib.contextmanager
    def _hooked(subscription: Subscription) -> Iterator[bool]:
        try:
            _tool.add(subscription)
            yield True
        finally:
            _tool.remove(subscription)

else:
    _ignored_files: set[str] = set()

    class _FrameTracer:
        """The trace function of one frame. As the frame ends it sets the profile function back."""

        def __init__(self, frame: FrameType, wants_lines: bool, earlier_profile: Any) -> None:
            self._offset = -1
            self._earlier_profile = earlier_profile
            self._had_lines = frame.f_trace_lines
            frame.f_trace_lines = wants_lines

        def __call__(self, frame: FrameType, event: str, _: object) -> None:
            if event == "line":
                if frame.f_lasti <= self._offset:
                    _on_loop(frame)
                self._offset = frame.f_lasti
                _on_line(frame.f_code, frame.f_lineno)
            elif event == "return":
                frame.f_trace = None
                frame.f_trace_lines = self._had_lines
                if sys.getprofile() in (None, _on_profile):
                    sys.setprofile(self._earlier_profile)

    def _on_profile(frame: FrameType, event: str, callee: object) -> None:
        for subscription in _thread.subscriptions if event == "c_call" else ():
            if subscription.listener.wants_calls:
                _notify(subscription, subscription.listener.calls, frame, callee, NO_ARGUMENT)

    def _on_frame(frame: FrameType, event: str, _: object) -> _FrameTracer | None:
        """The trace function, which Python calls as each frame starts.

        Calls are reported by the profile function. That is slow, so it is off while ignored code
        runs.
        """
        filename = frame.f_code.co_filename
        profile = sys.getprofile()
        if filename not in _ignored_files:
            _thread.has_seen_canary |= frame.f_code is _canary.__code__
            subscriptions = [
                subscription for subscription in _thread.subscriptions if subscription.codes is None
            ]
            if subscriptions and subscriptions[0].listener.wants_code(frame.f_code):
                return _start_frame(frame, subscriptions)
            if subscriptions and filename != __file__:
                _ignored_files.add(filename)
        if profile is not _on_profile:
            return None
        sys.setprofile(None)
        return _FrameTracer(frame, False, profile)

    def _start_frame(frame: FrameType, subscriptions: list[Subscription]) -> _FrameTracer | None:
        """Tells the listeners of a frame that they care for, and turns on its calls and lines."""
        wants_lines = False
        for subscription in subscriptions:
            _notify(subscription, subscription.listener.started, frame)
            wants_lines |= frame.f_code.co_filename in subscription.listener.files_with_lines
        profile = sys.getprofile()
        if profile is None:
            sys.setprofile(_on_profile)
        elif profile is not _on_profile:
            for subscription in subscriptions:
                subscription.is_complete &= not subscription.listener.wants_calls
        return _FrameTracer(frame, wants_lines, profile) if wants_lines or not profile else None

    @contextlib.contextmanager
    def _hooked(subscription: Subscription) -> Iterator[bool]:
        is_outermost = subscription.codes is None and sys.gettrace() is None
        if is_outermost:
            sys.settrace(_on_frame)
        try:
            yield subscription.codes is None
        finally:
            if is_outermost and sys.gettrace() is _on_frame:
                sys.settrace(None)
            if is_outermost and sys.getprofile() is _on_profile:  # An error ended the tracing.
                sys.setprofile(None)


@contextlib.contextmanager
def listening(
    listener: CodeListener, codes: Collection[CodeType] | None = None
) -> Iterator[Subscription]:
    """Reports this thread's events to `listener`: those of `codes`, or else all that it cares for.

    It tests that events arrive, as the block begins and as it ends. Python 3.11 could follow chosen
    `codes` only by slowing everything, so there such a subscription is never complete.
    """
    subscription = Subscription(listener, codes)
    outer = _thread.subscriptions
    with _hooked(subscription) as is_hooked:
        try:
            _thread.subscriptions = (*outer, subscription)
            subscription.is_complete = is_hooked and _events_arrive()
            yield subscription
        finally:
            # These come before any call, at which an interrupt could end the clean-up.
            _thread.subscriptions = outer
            subscription.listener = _NO_LISTENER  # Another thread may still hold `subscription`.
            try:
                subscription.is_complete &= _events_arrive()
            finally:
                subscription.is_over = True
