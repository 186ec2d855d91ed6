"""Reports the traces and compiles of code that does not use tracefn."""

import threading

from .._base.bounded import Bounded
from .._base.errors import RetracingWarning
from .._base.modes import modes
from .._base.monitoring import COMPILE, DISK_HIT, LOWER, TRACE, Listener
from .._execution.compiles import is_for_a_function
from .._objects.source_lines import warn_at
from .._signatures.binding import layers
from .alarms import storm_card
from .jitted_calls import EAGER, JittedCall, read_jitted_call
from .watched import Watched

_FUNCTIONS_KEPT = 256


class _Progress(threading.local):
    """How far JAX has got with one thread's current call."""

    depth = 0
    """How many of JAX's traces are under way. Only the outermost is a call of the user's."""
    lowering_seconds = 0.0
    from_disk = False


class Watch(Listener):
    """The value of `tracefn.watch()`. It watches until `stop()`, or the end of a `with` block."""

    def __init__(self, only_alarms: bool = False) -> None:
        """With `only_alarms` it is in no report, leaves eager code out, and warns of nothing."""
        self._only_alarms, self.is_on = only_alarms, True
        self.watched: Bounded[object, Watched] = Bounded()
        self.warns = not only_alarms
        self._progress = _Progress()
        self._lock = threading.RLock()
        watches.extend([] if only_alarms else [self])
        self.listen()

    def stop(self) -> None:
        """Stops watching. `report` keeps working."""
        if self in watches:
            watches.remove(self)
        self.is_on = False
        self.stop_listening()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def report(self, times: bool = False, format: str = "text") -> str:
        """Like `tracefn.report`, for what this watch saw."""
        from .report import render, watched_sections

        return render(watched_sections([self]), times, format)

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        if event == TRACE:
            self._progress.depth += 1

    def happened(self, event: str, **_: object) -> None:
        if event == DISK_HIT:
            self._progress.from_disk = True

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        progress, seconds = self._progress, duration_secs
        if event == TRACE:
            progress.depth = max(0, progress.depth - 1)
            if not progress.depth:
                self._note("trace", fun_name, seconds)
        elif event == LOWER:
            progress.lowering_seconds = seconds
        elif event == COMPILE:
            seconds, progress.lowering_seconds = seconds + progress.lowering_seconds, 0.0
            from_disk, progress.from_disk = progress.from_disk, False
            self._note("compile", fun_name, seconds, from_disk)

    def read(self, fun_name: str) -> JittedCall | None:
        """The call that JAX is working on, unless that is for a Function."""
        is_ours = modes.frame is not None or modes.trial is not None or is_for_a_function()
        return None if is_ours else read_jitted_call(fun_name)

    def noted(self, kind: str, seen: JittedCall, watched: Watched) -> None:
        """`watched` has gained an event."""
        may_warn = self.warns and kind == "compile" and seen.definition is not None
        if may_warn and (card := storm_card(watched, "")):
            warn_at(RetracingWarning(str(card)), seen.line)

    def _note(self, kind: str, fun_name: str, seconds: float, from_disk: bool = False) -> None:
        seen = self.read(fun_name)
        if seen is None or (seen.definition is None and (kind == "trace" or self._only_alarms)):
            return
        key = (EAGER, seen.line) if seen.definition is None else _identity(seen)
        with self._lock:
            if key not in self.watched:
                self.watched.put(key, Watched(seen.name, seen.line, seen.wrapper), _FUNCTIONS_KEPT)
            watched = self.watched[key]
            watched.add(kind, seen, seconds, from_disk)
        self.noted(kind, seen, watched)

    def find(self, function: object) -> Watched | None:
        """The record of a jitted function, if it has been traced while watched."""
        inner = layers(function)[-1]
        seen = JittedCall(getattr(inner, "__name__", ""), inner, None, None)
        return self.watched.get(_identity(seen)) if inner is not function else None


def _identity(seen: JittedCall) -> object:
    name = getattr(seen.definition, "__qualname__", seen.name)
    code = getattr(seen.definition, "__code__", None)
    return getattr(seen.definition, "__module__", ""), name, seen.name == "<lambda>" and code


watches: list[Watch] = []


def watch() -> Watch:
    """Starts recording the traces and compiles of plain `jax.jit`, Flax, Equinox and eager code.

    It warns of a function that keeps compiling, and its report names those that have gone stale.
    It changes no result, and costs nothing on warm calls.

        with tracefn.watch() as seen:
            train()
        print(seen.report())
    """
    return Watch()
