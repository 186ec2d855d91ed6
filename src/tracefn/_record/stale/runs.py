"""Tracks which of the user's functions JAX really ran for a trace, and takes that trace's snapshot.

JAX's announcements are not enough for this. It announces a trace also where it found the jaxpr in a
cache, and the record passes on only the outermost one. So a `RunTracker` hears each of the user's
functions start. A start with traced values is a *run*, and is pending until the record reports the
trace that it was part of, or until the statement ends.
"""

import itertools
import threading
from collections.abc import Hashable, Iterable, Mapping
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple, TypeGuard

import jax

from ..._compat.frames import stack, variables_at_start
from ..._compat.jax.settings import current_settings
from ..._objects.attributes import ABSENT, defaults_of
from ..._objects.classify import Author, author_of, intercepts_lookups
from ..._objects.keys import PLAIN_TYPES, is_array
from ..._objects.reach import behind, is_jit_wrapper
from ..._objects.source.lines import calling_line
from ..._objects.walk import reachable
from ..._signatures.binding import layers
from ..._signatures.leaf_types import LiteralType
from ..._signatures.signature import Signature
from ..._startup.notices import reporting_errors
from ..seen_arguments import CALLS_KEPT, calls_seen, note_call
from .dependencies import DependencySnapshot, StateBeforeRun, TracedCall
from .mentions import closure_variables
from .staleness import Staleness, ensure_staleness, staleness_of

_ARGUMENTS_SEARCHED = 500


def arrays_among(values: Iterable[object]) -> list[jax.Array]:
    """The first arrays that `values` hold. Flattening them as pytrees could run the user's code."""

    def is_end(value: object) -> bool:
        if intercepts_lookups(value) or is_array(value):
            return True
        return isinstance(value, FunctionType) or is_jit_wrapper(value)

    found = itertools.filterfalse(
        intercepts_lookups, reachable(values, is_end, _ARGUMENTS_SEARCHED)
    )
    return [x for x in found if is_array(x)]  # type: ignore[misc]


def shapes_of(arrays: Iterable[jax.Array]) -> frozenset[tuple[int, ...]]:
    return frozenset(x.shape for x in arrays if x.shape)


def keys_of(values: Iterable[object]) -> frozenset[Hashable]:
    """Keys for the plain Python values among `values`, which tell `1` from `True`."""
    return frozenset((type(x), x) for x in values if type(x) in PLAIN_TYPES)


class _PendingRun(NamedTuple):
    """A call of one of the user's functions with traced values, by JAX or by a library."""

    function: FunctionType
    call: TracedCall
    began: int
    """By `RunTracker.clock`."""
    state: StateBeforeRun | None
    """Taken only for a jitted function."""


class RunTracker:
    """Tracks the runs of the monitored `functions` during one statement.

    Outside a notebook nothing is monitored, and each trace is taken to have read all that it could.
    """

    def __init__(self, functions: Iterable[FunctionType] = (), jitted: Iterable[int] = ()) -> None:
        """`jitted` holds the ids of those functions that are directly under a `jit`."""
        self.clock = 0
        """A counter that orders the starts of functions and the traces."""
        self.traced_at: dict[Staleness, int] = {}
        """When each function was last traced."""
        self._functions: dict[int, list[FunctionType]] = {}
        """By the id of their code, which the functions that one factory made have in common."""
        for function in functions:
            self._functions.setdefault(id(function.__code__), []).append(function)
        self._jitted = set(jitted)
        self._started_at: dict[int, int] = {}
        """When each code object last started, by its id."""
        self._transformed_at: dict[tuple[int, tuple[CodeType, ...]], int] = {}
        """When JAX or a library last called each function, by its id and `via_library`."""
        self._pending: dict[Hashable, _PendingRun] = {}

    def monitors(self, function: object) -> TypeGuard[FunctionType]:
        return isinstance(function, FunctionType) and id(function.__code__) in self._functions

    def stop_monitoring(self, code: CodeType) -> None:
        """Notes that from now on it is not known whether `code` runs."""
        self._functions.pop(id(code), None)

    def started(self, frame: FrameType) -> None:
        """Notes the start of a monitored function, which may be a run."""
        self.clock += 1
        self._started_at[id(frame.f_code)] = self.clock
        functions = self._functions.get(id(frame.f_code), [])
        if len(functions) == 1:
            (function,) = functions
            if id(function) not in self._jitted and calls_seen(function) < CALLS_KEPT:
                note_call(function, variables_at_start(frame))
        is_called_by_user = frame.f_back is not None and author_of(frame.f_back) is Author.USER
        if functions and not is_called_by_user:
            variables = variables_at_start(frame)
            for function in functions:
                if len(functions) == 1 or _closes_over(function, variables):
                    self._note_run(function, frame, variables)

    def _note_run(
        self, function: FunctionType, frame: FrameType, variables: Mapping[str, object]
    ) -> None:
        """Notes a call by JAX or by a library. It is a pending run if it is part of a trace."""
        is_jitted = id(function) in self._jitted
        via_library = () if is_jitted else _library_codes(frame)
        self._transformed_at[id(function), ()] = self.clock
        self._transformed_at[id(function), via_library] = self.clock
        names = [name for name in frame.f_code.co_varnames if name in variables]
        arrays = arrays_among(map(variables.get, names))
        if not (is_jitted or via_library or any(isinstance(x, jax.core.Tracer) for x in arrays)):
            return
        statics = {name: variables[name] for name in names if type(variables[name]) in PLAIN_TYPES}
        defaults = defaults_of(function)
        keys = keys_of(x for name, x in statics.items() if x is not defaults.get(name, ABSENT))
        shapes = shapes_of(arrays)
        call = TracedCall(None, shapes, current_settings(), "", statics, keys, via_library)
        state = StateBeforeRun(function) if is_jitted else None
        run = _PendingRun(function, call, self.clock, state)
        self._pending[id(function), shapes, keys, via_library] = run

    def has_pending_run(self, definition: object) -> bool:
        return any(run.function is definition for run in self._pending.values())

    def has_run_since(self, moment: int, staleness: Staleness, call: TracedCall) -> bool:
        """Whether a function's body ran after `moment` without making a trace that JAX keeps.

        That happens under a bare `jax.vmap`, or a library that traces it anew as it did for `call`.
        """
        definition = layers(staleness.called() or id)[-1]
        ran_at = self._transformed_at.get((id(definition), call.via_library), 0)
        traced_at = 0 if call.via_library else self.traced_at.get(staleness, 0)
        return ran_at > max(moment, traced_at)

    def note_trace(
        self, called: object, name: str, wrapper: str, signature: Signature
    ) -> Staleness:
        """Takes the snapshots for a trace that JAX has announced, and for all those inside it."""
        definition = layers(called)[-1]
        staleness = ensure_staleness(called, name, wrapper)
        run = None
        for key in [key for key, each in self._pending.items() if each.function is definition]:
            run = self._pending.pop(key)
        if run is None and staleness.snapshots and self.monitors(definition):
            return staleness  # The body did not run, so JAX took its trace from a cache.
        staleness.has_inner_traces |= bool(self._pending) or run is None
        self.note_inner_traces()
        literals = (leaf.value for leaf in signature.types if isinstance(leaf, LiteralType))
        line = calling_line()
        call = TracedCall(
            signature,
            frozenset(leaf.shape for _, leaf in signature.arrays() if leaf.shape),
            current_settings(),
            line.text if line else "",
            run.call.statics if run else {},
            run.call.static_keys if run else keys_of(literals),
        )
        self._take_snapshot(staleness, called, call, run)
        return staleness

    def note_inner_traces(self) -> None:
        """Takes a snapshot for each pending run, innermost first, since JAX may cache those too."""
        runs = sorted(self._pending.values(), key=lambda run: -run.began)
        self._pending = {}
        for run in runs:
            with reporting_errors("looking for stale traces"):
                staleness = ensure_staleness(run.function, run.function.__name__)
                staleness.has_inner_traces |= run is not runs[0]
                self._take_snapshot(staleness, run.function, run.call, run)

    def _take_snapshot(
        self, staleness: Staleness, called: object, call: TracedCall, run: _PendingRun | None
    ) -> None:
        """Records what a new trace of `called` read, also through helpers that JAX had cached."""
        ran = []
        unrun = []
        if run:
            helpers = list(filter(self.monitors, behind([called])))
            ran = [x for x in helpers if self._started_at.get(id(x.__code__), 0) >= run.began]
            unrun = [x for x in helpers if x not in ran]
        snapshot = DependencySnapshot(called, call, [helper.__code__ for helper in unrun])
        # A helper did not run if JAX had its trace, or if it is a callback or in another branch.
        for cached in filter(None, map(staleness_of, unrun)):
            snapshot.inlined += cached.snapshots
        if run and run.state:
            snapshot.frozen = run.state.advanced_by([helper.__code__ for helper in ran])
        staleness.has_inner_traces |= bool(snapshot.inlined)
        staleness.add(snapshot)
        self.clock += 1
        self.traced_at[staleness] = self.clock


def _closes_over(function: FunctionType, variables: Mapping[str, object]) -> bool:
    """Whether a frame with these variables can be `function`'s, and not a sibling's."""
    return all(x is variables.get(name) for name, x in closure_variables(function).items())


def _library_codes(frame: FrameType) -> tuple[CodeType, ...]:
    """If a library has JAX trace `frame`: the code that the user called, and the code traced."""
    callers = itertools.islice(stack(frame), 1, None)
    frames = list(itertools.takewhile(lambda x: author_of(x) is not Author.USER, callers))
    if frames and author_of(frames[-1]) is Author.LIBRARY:
        for caller, callee in itertools.pairwise(reversed(frames)):
            if author_of(caller) is Author.JAX and author_of(callee) is Author.LIBRARY:
                return frames[-1].f_code, callee.f_code
    return ()


class _CurrentTracker(threading.local):
    """Holds the `RunTracker` of the statement that this thread is running, if one is followed."""

    runs: RunTracker | None = None


current = _CurrentTracker()
