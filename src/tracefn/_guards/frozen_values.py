"""Notices host randomness and clocks in a body: a trace repeats their one value for ever."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._objects.keys import strict_key
from .._objects.ownership import SourceLine

_CLOCKS = {
    "time": "time perf_counter monotonic process_time time_ns perf_counter_ns monotonic_ns "
    "process_time_ns localtime gmtime",
    "datetime": "now utcnow today",
    "date": "today",
}
_ENTROPY = {"posix": "urandom", "nt": "urandom", "uuid": "uuid1 uuid4"}
_SEEDED_IF_GIVEN = frozenset({"default_rng", "RandomState", "Random"})
_CLOCK_ADVICE = "reads the clock", "Pass the time in as an array"
_RANDOM_ADVICE = "draws host random numbers", "Pass in a `jax.random` key and draw from that"


def _generator_state(value: Any) -> object:
    """A snapshot of a random generator's state, or None for anything else."""
    module = str(getattr(type(value), "__module__", ""))
    if module.startswith("numpy.random") and hasattr(value, "standard_normal"):
        state = value.get_state() if hasattr(value, "get_state") else value.bit_generator.state
        return strict_key(state, arrays=True)
    return value.getstate() if (module, type(value).__name__) == ("random", "Random") else None


class HostSources:
    """The generators and clocks that a body can reach."""

    def __init__(self) -> None:
        self._generators: dict[int, tuple[object, object, SourceLine | None]] = {}
        self._suspects: dict[SourceLine, tuple[str, str]] = {}
        self._lines_run: set[tuple[str, int]] | None = None

    def consider(self, value: object, line: SourceLine | None, bare_call: bool = False) -> None:
        owner = getattr(value, "__self__", None) if type(value).__name__ in _METHOD_TYPES else None
        if isinstance(value, type) and value.__name__ == "SystemRandom" and line is not None:
            self._suspects[line] = _RANDOM_ADVICE
        for candidate in (value, owner):
            if id(candidate) not in self._generators and (state := _generator_state(candidate)):
                self._generators[id(candidate)] = candidate, state, line
        if line is None or not (isinstance(value, type) or type(value).__name__ in _METHOD_TYPES):
            return
        name, module = getattr(value, "__name__", ""), str(getattr(value, "__module__", ""))
        if name in _CLOCKS.get(owner.__name__ if isinstance(owner, type) else module, "").split():
            self._suspects[line] = _CLOCK_ADVICE
        elif name in _ENTROPY.get(module, "").split() or (
            bare_call and name in _SEEDED_IF_GIVEN and module.startswith(("numpy.", "random"))
        ):
            self._suspects[line] = _RANDOM_ADVICE

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        """Records which suspect lines run. Under a debugger, all are assumed to."""
        if not self._suspects or sys.gettrace() is not None:
            yield
            return
        files = {line.filename for line in self._suspects}
        lines = self._lines_run = set()

        def record(frame: FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename not in files:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return record

        sys.settrace(record)
        try:
            yield
        finally:
            if sys.gettrace() is record:
                sys.settrace(None)

    def warning(self, name: str) -> tuple[str, SourceLine | None] | None:
        """What to say after the body has run, and where, if it used any of them."""
        used: list[tuple[SourceLine | None, tuple[str, str]]] = [
            (line, _RANDOM_ADVICE)
            for generator, state, line in self._generators.values()
            if _generator_state(generator) != state
        ]
        used += [
            (line, advice)
            for line, advice in self._suspects.items()
            if self._lines_run is None or line in self._lines_run
        ]
        if not used:
            return None
        line, (what, remedy) = used[0]
        where = f" at {line}" if line else ""
        return f"`{name}` {what}{where} while tracing, so every call repeats it. {remedy}.", line


_METHOD_TYPES = frozenset(
    {"function", "method", "builtin_function_or_method", "cython_function_or_method"}
)
