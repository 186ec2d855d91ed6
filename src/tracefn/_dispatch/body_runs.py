"""One run of a body, and what follows from the changes that it made outside itself.

Arrays that it stored are written back by each call. A counter or a log that it only adds to is a
side effect of tracing. If it changed something that it really reads, it is run once more, unseen:

- nothing more changes, and the program is the same: it was setting up, and the trace is kept;
- the program is another: the trace serves one call, and the next call traces again;
- the value goes on changing, and has not reached the program yet: that is a warning.
"""

import contextlib
import dataclasses
import io
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from .._base.errors import BudgetError, FrozenValueWarning
from .._base.events import Cause
from .._base.modes import modes, using
from .._base.options import Options
from .._base.pythons import unknown_bytecode
from .._diagnostics.event_log import EventLog
from .._execution.runner import Runner
from .._execution.sameness import are_alike
from .._guards.anatomy import users_parts
from .._guards.body_writes import BodyWrites, note_left
from .._guards.epoch import epoch_for, private_epoch
from .._guards.frozen_values import Frozen
from .._guards.guards import Guards
from .._guards.held_arrays import HeldInput
from .._guards.origins import Aspect, PlaceId, is_within
from .._guards.reads import Premises
from .._jaxprs.interpreter import equations
from .._objects.ownership import is_user_function, warn_at
from .._objects.tracebacks import failing_line
from .._shapes.symbolic import Range, SymbolicSizes
from .._signatures.binding import code_of
from .._signatures.signature import Signature
from .._state.captures import CallTime
from .._state.frames import Frame
from .._tracing.held_state import CannotBeInput, HeldState
from .._tracing.trace import Trace, trace_body


@dataclasses.dataclass
class Lessons:
    """What earlier traces have shown about the places that a body reaches."""

    moving: set[PlaceId] = dataclasses.field(default_factory=set)
    """Their arrays get replaced, and so are better inputs than captures."""
    fixed: set[PlaceId] = dataclasses.field(default_factory=set)
    """The body needs their real arrays."""
    counters: set[str] = dataclasses.field(default_factory=set)
    """The paths of Python numbers among the arguments that come back as arrays."""
    needs_real_counters: bool = False
    needs_real_defaults: bool = False
    """Whether the body needs the values of JAX arrays that are defaults."""
    advances: bool = False
    """Whether the last trace served only one call."""


class Traceable(Protocol):
    """What a run needs of a `Definition`."""

    name: str
    options: Options
    log: EventLog
    lessons: Lessons
    has_traced: bool

    def body(self) -> Callable[..., object]: ...
    def converted_body(self) -> Callable[..., object]: ...
    def on_lost_change(self) -> Callable[[ValueError], None] | None: ...


class TraceAgain(Exception):
    """A run failed for want of real arrays, which the next one will have."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class BodyRun:
    """The body's run for one signature, in the surroundings that `guards` describe."""

    _trace: Trace

    def __init__(
        self,
        definition: Traceable,
        signature: Signature,
        guards: Guards,
        defers: bool = False,
        ranges: Mapping[str, Range] | None = None,
    ) -> None:
        self._definition, self._signature, self._guards = definition, signature, guards
        self._ranges = ranges
        self._writes = BodyWrites(guards.reads)
        self._held = HeldState(definition.name, guards.reads)
        frame = self._frame = Frame(definition.name, not definition.has_traced, defers)
        frame.autograph, frame.dynamic = definition.options.autograph, definition.options.dynamic
        frame.is_jit = definition.options.jit is not None
        frame.on_lost_change = definition.on_lost_change()
        frame.assigned = guards.reads.assigned_names
        frame.moving |= guards.reads.inputs.keys()

    def _run(self, afresh: bool, sizes: SymbolicSizes | None = None) -> Trace:
        definition, reads = self._definition, self._guards.reads
        epoch = private_epoch() if afresh or self._frame.moving else epoch_for(reads.helper_inputs)
        body, held = definition.converted_body(), self._held
        return trace_body(body, self._signature, self._frame, epoch, self._ranges, held, sizes)

    def trace(self) -> None:
        inputs, lessons = self._guards.reads.inputs, self._definition.lessons
        try:
            with self._guards.reads.frozen.watch():
                self._trace = self._run(afresh=False)
        except BaseException as error:
            blamed = _blamed_inputs(error, inputs, self._signature)
            # Python's changes stand, unless the body is to run again or they go with lost stores.
            repeats = blamed or modes.trial is not None or self._signature.is_general
            if (
                repeats or self._held.has_undone
            ) and not self._frame.created:  # New Variables may be held there.
                self._writes.undo(only_read=not blamed)
            if not blamed:
                raise
            lessons.fixed.update(blamed)
            path, line = inputs[blamed[0]].origin.path, failing_line(error)
            raise TraceAgain(Cause("needs_real_array", path, source=line and str(line))) from None

    def learn_from_stores(self) -> Cause | None:
        """The cause of another trace, if this one has as a constant an array that it replaces."""
        targets, lessons = [store.target for store in self._trace.stores], self._definition.lessons
        lessons.moving.update(target.place for target in targets)
        settled = {*self._guards.reads.inputs, *lessons.fixed}
        targets = [target for target in targets if target.place not in settled]
        if not targets or self._frame.created:
            return None
        moving = Premises(moving=frozenset(target.place for target in targets))
        body = self._definition.body()
        premises = self._guards.reads.premises.union(self.premises()).union(moving)
        inputs = self._guards.again(body, self._signature, premises).reads.inputs
        for target in targets:
            if target.place in inputs:
                self._writes.undo(only_read=True)
                return Cause("array_state", str(target))
        return None

    def premises(self) -> Premises:
        """What the trace has shown."""
        trace = self._trace
        places = [store.target.place for store in trace.stores]
        stored = frozenset([*places, *((owner, Aspect.CONTENTS) for owner, _ in places)])
        carried = stored & self._frame.carried
        carried |= {(owner, Aspect.CONTENTS) for owner, _ in carried}
        return Premises(at_call_time=_call_time_code(trace), stored=stored, carried=carried)

    def _survey(self) -> Guards:
        """Guards on things as they now are, with no other inputs than those of the trace."""
        reads = self._guards.reads
        premises = reads.premises.union(self.premises())._replace(moving=frozenset(reads.inputs))
        return self._guards.again(self._definition.body(), self._signature, premises)

    def finish(self) -> Runner:
        """The trace with the guards under which it can be used again."""
        definition, trace, frame = self._definition, self._trace, self._frame
        guards = after = self._guards
        log = definition.log
        log.has_side_effects |= bool(self._writes.changes()) or not guards.reads.is_complete
        if (
            any(self.premises())
            or guards.reads.premises.moving
            or not guards.reads.is_complete
            or not guards.hold()
        ):
            guards = after = self._survey()
        # What only a callback reads is read on every call.
        has_callbacks = after.reads.premises.at_call_time
        frozen = self._guards.reads.frozen.used(after.reads.frozen if has_callbacks else None)
        causes = self._own_changes(after)
        may_probe = not (frozen or frame.created or frame.pending or modes.trial is not None)
        is_spent = bool(causes) and may_probe and not self._settles(after, frozen)
        definition.lessons.advances = is_spent
        for place, what in self._guards.moved(after).items() if causes else ():
            note_left(place, what)
        runner = Runner(definition.name, trace, definition.options, guards)
        if is_spent:
            self._defer_changes(runner, causes)
        elif modes.trial is not None and not frame.created:
            self._writes.undo(only_read=True)
        runner.changes_what_it_reads = bool(causes)
        self._report(frozen, runner.guards)
        return runner

    def _own_changes(self, after: Guards) -> list[Cause]:
        """What the body's Python has done to the things that it really reads."""
        before = self._guards
        if after is before or before.hold():
            return []
        is_changed = before.moved(after) or any(map(self._writes.is_read, self._writes.changes()))
        return before.changes(after) if is_changed else []

    def _settles(self, after: Guards, frozen: list[Frozen]) -> bool:
        """Whether another run gives the same program. If a value still changes, it is `frozen`."""
        if self._definition.lessons.advances or not self._writes.can_undo(
            self._guards.moved(after)
        ):
            return False
        is_alike, advanced = rerun_unseen(self._definition, self._trace, after)
        if is_alike:
            frozen += [_advancing(cause, after) for cause in advanced]
        return is_alike

    def _defer_changes(self, runner: Runner, causes: list[Cause]) -> None:
        """Takes the changes back until the one call that the trace serves has succeeded."""
        changes = list(filter(self._writes.is_read, self._writes.changes()))
        for change in changes:
            change.undo()
        guards = runner.guards = self._survey()

        def finish() -> None:
            for change in changes:
                change.redo()
            guards.spend(causes)

        runner.after_first_run = finish

    def _report(self, frozen: list[Frozen], guards: Guards) -> None:
        log, name = self._definition.log, self._definition.name
        log.partly_guarded.update(dict.fromkeys(guards.reads.partly_guarded))
        log.costly_guards = guards.costly_paths()
        if python := unknown_bytecode():
            unread = Frozen(
                f"runs on {python}",
                "whose bytecode tracefn does not know, so an edit to what it reads may go unseen",
                "Upgrade tracefn, or call `clear_cache()` after an edit",
                None,
            )
            frozen = [*frozen, unread]
        for item in frozen if modes.trial is None else ():
            message, place = item.message(name), (item.line, item.action)
            # An inner Function may have said it already.
            if message not in log.frozen and place not in self._frame.frozen_lines:
                warn_at(FrozenValueWarning(message), item.line)
            log.frozen[message] = None
            self._frame.frozen_lines.add(place)


def rerun_unseen(definition: Traceable, trace: Trace, guards: Guards) -> tuple[bool, list[Cause]]:
    """Runs the body and undoes it. Says whether that gave `trace` again, and what it changed."""
    run = BodyRun(definition, trace.signature, guards, ranges=trace.ranges)
    run._frame.may_create = False
    try:
        with quietly(), using(rerun=True):
            again = run._run(afresh=True, sizes=trace.sizes)
        later = guards if guards.hold() else guards.again(definition.body(), trace.signature)
        return are_alike(trace, again), guards.changes(later, only_values=True)
    except Exception:
        return False, []
    finally:
        run._writes.undo()


def _advancing(cause: Cause, guards: Guards) -> Frozen:
    seen = (o.origin for o in guards.reads.observations.values() if o.origin.path == cause.path)
    return Frozen(
        f"changes `{cause.path}` and reads it",
        "but Python's changes happen only while tracing, so later calls use the same value",
        "Keep it in a JAX array or a `tracefn.Variable`, or pass it in",
        next((origin.line for origin in seen), None),
    )


def _blamed_inputs(
    error: BaseException, inputs: Mapping[PlaceId, HeldInput], signature: Signature
) -> list[PlaceId]:
    """The inputs that may be why a run failed."""
    if isinstance(error, CannotBeInput):
        return [place for place in error.places if place in inputs]
    if not isinstance(error, Exception) or isinstance(
        error, BudgetError | RecursionError | Warning
    ):
        return []
    paths = getattr(error, "_tracefn_inputs", None)
    if paths:
        return [
            p for p, held in inputs.items() if any(is_within(x, held.origin.path) for x in paths)
        ]
    return [] if signature.is_general else list(inputs)


def _call_time_code(trace: Trace) -> frozenset[types.CodeType]:
    at_call_time = [c.value.fn for c in trace.captures if isinstance(c, CallTime)]
    for equation in equations(trace.jaxpr):
        if "callback" in equation.params:
            at_call_time += users_parts([equation.params["callback"]], is_user_function)
    found = {code for code in map(code_of, at_call_time) if isinstance(code, types.CodeType)}
    inner = (traces.guards for traces in trace.frame.inner if traces.guards is not None)
    return frozenset(found.union(*(guards.reads.premises.at_call_time for guards in inner)))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
