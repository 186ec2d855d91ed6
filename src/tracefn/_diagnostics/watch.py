"""Reports the traces and compiles of code that does not use tracefn."""

import collections
import threading

from .._base.bounded import Bounded
from .._base.config import config
from .._base.events import Cause, Event
from .._base.modes import modes
from .._base.monitoring import COMPILE, DISK_HIT, LOWER, TRACE, Listener
from .._execution.compiles import is_for_a_function
from .._execution.placement import Placements, placement_causes, placements
from .._objects.keys import Identity, any_tracer
from .._objects.ownership import SourceLine
from .._signatures.differences import Neighbours, differences
from .._signatures.signature import Signature
from .jitted_calls import EAGER, JittedCall, read_jitted_call

_FUNCTIONS_KEPT = 256
_SIGNATURES_COMPARED = 64


class Watched:
    """One jitted function, or one line of eager code."""

    def __init__(self, name: str, line: SourceLine | None) -> None:
        self.name = name
        self.line = line
        self.traces = self.compiles = 0
        self.seconds = 0.0
        self.events: collections.deque[Event] = collections.deque(maxlen=config.max_events)
        self._definition: Identity | None = None
        self._signatures = Neighbours[tuple[Signature, Signature]](_SIGNATURES_COMPARED)
        self._placements: Bounded[Signature, Placements] = Bounded()
        self._awaits_compile = False

    def add(self, kind: str, seen: JittedCall, seconds: float, from_disk: bool) -> None:
        causes = self._trace_causes(seen) if kind == "trace" else self._compile_causes(seen)
        self.traces += kind == "trace"
        self.compiles += kind == "compile"
        self.seconds += seconds
        self.line = seen.line or self.line
        self._awaits_compile = kind == "trace"
        text = str(seen.call.exact) if seen.call else ""
        self.events.append(Event(kind, text, tuple(causes), seconds, from_disk=from_disk))

    def _trace_causes(self, seen: JittedCall) -> list[Cause]:
        earlier_definition, self._definition = self._definition, Identity(seen.definition)
        if seen.call is None or seen.by_value is None:
            return [Cause("unseen")]
        signature, by_value = seen.call.exact, seen.by_value
        earlier = self._signatures.nearest(by_value)
        for _, leaf in (*signature.objects(), *by_value.objects()):
            leaf.remember()
        self._signatures.add(by_value, (signature, by_value))
        if earlier is None:
            return [Cause("unseen" if self.compiles else "first_seen")]
        changes = differences(earlier[0], signature) or differences(earlier[1], by_value)
        if earlier_definition != self._definition:
            return [Cause("function_redefined", self.name, "its definition", "run again"), *changes]
        return changes or [
            Cause("function_redefined", self.name, "its definition", "wrapped again")
        ]

    def _compile_causes(self, seen: JittedCall) -> list[Cause]:
        if seen.definition is None:
            return [Cause("eager")]
        if seen.call is None:
            return [Cause("new_program" if self._awaits_compile else "unseen")]
        call = seen.call
        before, now = self._placements.get(call.exact), placements(call.leaves)
        self._placements.put(call.exact, now, _SIGNATURES_COMPARED)
        if self._awaits_compile:
            return [Cause("new_program")]
        if any_tracer(call.leaves):
            return [Cause("transformation")]
        moved = before and placement_causes(before, now, call.exact.structure.leaf_path)
        return moved or [Cause("jax_cache" if before else "unseen")]


class _Progress(threading.local):
    """How far JAX has got with one thread's current call."""

    depth = 0
    """How many of JAX's traces are under way. Only the outermost is a call of the user's."""
    lowering_seconds = 0.0
    from_disk = False


class Watch(Listener):
    """The value of `tracefn.watch()`. It watches until `stop()`, or the end of a `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.watched: Bounded[object, Watched] = Bounded()
        self._progress = _Progress()
        self._lock = threading.RLock()
        watches.append(self)
        self.listen()

    def stop(self) -> None:
        """Stops watching. `report` keeps working."""
        if self in watches:
            watches.remove(self)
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

    def _note(self, kind: str, fun_name: str, seconds: float, from_disk: bool = False) -> None:
        if modes.frame is not None or modes.trial is not None or is_for_a_function():
            return
        seen = read_jitted_call(fun_name)
        if seen is None or (seen.definition is None and kind == "trace"):
            return
        key = (EAGER, seen.line) if seen.definition is None else _identity(seen)
        with self._lock:
            if key not in self.watched:
                self.watched.put(key, Watched(seen.name, seen.line), _FUNCTIONS_KEPT)
            self.watched[key].add(kind, seen, seconds, from_disk)


def _identity(seen: JittedCall) -> object:
    name = getattr(seen.definition, "__qualname__", seen.name)
    code = getattr(seen.definition, "__code__", None)
    return getattr(seen.definition, "__module__", ""), name, seen.name == "<lambda>" and code


watches: list[Watch] = []


def watch() -> Watch:
    """Starts recording the traces and compiles of plain `jax.jit`, Flax, Equinox and eager code.

    It changes no result, and costs nothing on warm calls.

        with tracefn.watch() as seen:
            train()
        print(seen.report())
    """
    return Watch()
