"""One run of a body, and what follows from the changes that it made outside itself.

Arrays that it stored are written back by each call. A counter or a log that it only adds to is a
side effect of tracing. If it changed something that it really reads, it is run once more, unseen:

- nothing more changes, and the program is the same: it was setting up, and the trace is kept;
- otherwise the trace serves one call, and the next call runs the body again.

So does a trace that used something volatile, such as the clock or an iterator.
"""

import contextlib
import dataclasses
import io
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from .._base.errors import BudgetError
from .._base.events import Cause
from .._base.modes import modes, using
from .._base.options import Options
from .._base.pythons import unknown_bytecode
from .._diagnostics.event_log import EventLog
from .._execution.runner import Runner
from .._execution.sameness import are_alike
from .._guards.anatomy import users_parts
from .._guards.body_writes import BodyWrites, Span, note_left
from .._guards.epoch import epoch_for, private_epoch
from .._guards.guards import Guards
from .._guards.held_arrays import HeldInput
from .._guards.origins import Aspect, Origin, PlaceId, is_within
from .._guards.reads import Premises
from .._guards.volatile import RANDOM, Volatile, advancing
from .._guards.witness import Witness
from .._jaxprs.interpreter import equations
from .._objects.classify import is_user_function
from .._objects.tracebacks import failing_line
from .._shapes.symbolic import Range, SymbolicSizes
from .._signatures.binding import code_of
from .._signatures.signature import Signature
from .._state.captures import CallTime
from .._state.frames import Frame
from .._tracing.held_state import CannotBeInput, HeldState
from .._tracing.trace import Trace, trace_body
from .shared_arguments import changes_an_argument_might_miss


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
        self._witness = Witness(guards.reads.suspects, guards.reads.narrowly_guarded)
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
        with self._witness.watching():
            return trace_body(body, self._signature, self._frame, epoch, self._ranges, held, sizes)

    def trace(self) -> None:
        inputs, lessons = self._guards.reads.inputs, self._definition.lessons
        try:
            self._trace = self._run(afresh=False)
        except BaseException as error:
            blamed = _blamed_inputs(error, inputs, self._signature)
            # Python's changes stand, unless the body is to run again or they go with lost stores.
            repeats = blamed or modes.trial is not None or self._signature.is_general
            if (
                repeats or self._held.has_undone
            ) and not self._frame.created:  # New Variables may be held there.
                self._writes.undo(only_read=not blamed)
            if repeats:
                self._witness.restore_generators()
            if not blamed:
                raise
            lessons.fixed.update(blamed)
            path, line = inputs[blamed[0]].origin.path, failing_line(error)
            raise TraceAgain(Cause("needs_real_array", path, source=line and str(line))) from None

    def learn_from_stores(self) -> Cause | None:
        """The cause of another trace, if this one has as a constant an array that it replaces."""
        targets, lessons = [store.target for store in self._trace.stores], self._definition.lessons
        if targets and self._volatile(self._survey()):
            return None  # It serves one call, and another run would take another value.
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
        witness, passed_over = self._witness, self._guards.reads.passed_over
        premises = Premises(
            at_call_time=frozenset(c for c in _call_time_code(trace) if not witness.has_run(c)),
            stored=stored,
            carried=carried,
            ran=witness.definitions_run(passed_over),
            handed=witness.handed_objects(),
            files=frozenset(opened for opened, _ in witness.files.values()),
        )
        # The inner Functions that had their traces did not run.
        for inner in (
            traces.guards.reads.premises for traces in trace.frame.inner if traces.guards
        ):
            unrun = frozenset(code for code in inner.at_call_time if not witness.has_run(code))
            shown = Premises(
                frozenset(), unrun, ran=inner.ran, handed=inner.handed, files=inner.files
            )
            premises = premises.union(shown)
        return premises

    def _survey(self) -> Guards:
        """Guards on things as they now are, with no other inputs than those of the trace."""
        reads = self._guards.reads
        premises = reads.premises.union(self.premises())._replace(moving=frozenset(reads.inputs))
        return self._guards.again(self._definition.body(), self._signature, premises)

    def _needs_another_survey(self) -> bool:
        reads, shown = self._guards.reads, self.premises()
        if any(shown._replace(ran=frozenset())) or not shown.ran.isdisjoint(reads.passed_over):
            return True
        reads.premises = reads.premises.union(shown)
        return bool(reads.premises.moving) or not (reads.is_complete and self._guards.hold())

    def _volatile(self, after: Guards) -> list[Volatile]:
        """What the run used that another might find different, whatever the guards say."""
        found = self._witness.volatile(after.reads.suspects)
        if not self._frame.read_by_other_threads.isdisjoint(after.reads.variables):
            found.append(_OTHER_THREAD)
        if python := unknown_bytecode():
            found.append(Volatile(f"runs on {python}, whose bytecode is new", "Upgrade tracefn"))
        return found

    def finish(self) -> Runner:
        """The trace with the guards under which it can be used again."""
        definition, frame = self._definition, self._frame
        log, lessons = definition.log, definition.lessons
        by_python = [change.target for change in self._writes.changes()]
        log.has_side_effects |= bool(by_python) or not self._guards.reads.is_complete
        after = self._survey() if self._needs_another_survey() else self._guards
        runner = Runner(definition.name, self._trace, definition.options, after)
        causes, volatile = self._own_changes(after), self._volatile(after)
        # Reseeding a generator first, or discarding what was drawn, gives the same every time.
        may_be_seeded = after.reads.suspects.seeds_a_generator and all(map(_is_random, volatile))
        doubts = [*(volatile if may_be_seeded else ()), *filter(None, [self._witness.doubt])]
        may_probe = not (frame.created or frame.pending or modes.trial is not None)
        is_spent = False
        if may_probe and (may_be_seeded or not volatile) and (causes or doubts):
            is_spent, volatile = self._probe(after, causes, doubts)
        lessons.advances = is_spent or bool(volatile)
        for place, what in self._guards.moved(after).items() if causes else ():
            note_left(place, what)
        if is_spent and causes:
            self._defer_changes(runner, causes)
        elif volatile:
            after.spend([_cause_of(volatile[0])])
        if modes.trial is not None and not frame.created:
            self._writes.undo(only_read=True)
            self._witness.restore_generators()
        runner.volatile = volatile
        runner.changes_what_it_reads = bool(causes or volatile)
        runner.planner.hoists_integers = lessons.advances
        runner.changes_outside = changes_an_argument_might_miss(self._trace, by_python)
        log.costly_guards = after.costly_paths()
        return runner

    def _own_changes(self, after: Guards) -> list[Cause]:
        """What the body's Python has done to the things that it really reads."""
        before, writes = self._guards, self._writes
        if after is before or before.hold():
            return []
        is_changed = before.moved(after) or writes.has_edited_an_array()
        return (
            before.changes(after)
            if is_changed or any(map(writes.is_read, writes.changes()))
            else []
        )

    def _probe(
        self, after: Guards, causes: list[Cause], doubts: list[Volatile]
    ) -> tuple[bool, list[Volatile]]:
        """Whether another run would differ, and what is known to differ for good."""
        if self._definition.lessons.advances and causes:
            return True, [_advancing(causes[0], after)]
        # Another run might wait for ever on a queue that this one has emptied.
        has_taken = any(
            change.target.key is Span.ALL and len(change.new) < len(change.old)  # type: ignore[arg-type]
            for change in filter(self._writes.is_read, self._writes.changes())
        )
        if has_taken or not self._writes.can_undo(self._guards.moved(after)):
            return True, doubts
        is_alike, lasting = rerun_unseen(self._definition, self._trace, after)
        return bool(lasting) or not is_alike, lasting or ([] if is_alike else doubts)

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


def rerun_unseen(
    definition: Traceable, trace: Trace, guards: Guards
) -> tuple[bool, list[Volatile]]:
    """Runs the body and undoes it. Says whether that gave `trace` again, and what still changed."""
    run = BodyRun(definition, trace.signature, guards, ranges=trace.ranges)
    run._frame.may_create = False
    try:
        with quietly(), using(rerun=True):
            again = run._run(afresh=True, sizes=trace.sizes)
        later = guards if guards.hold() else guards.again(definition.body(), trace.signature)
        advanced = [_advancing(c, guards) for c in guards.changes(later, only_values=True)]
        return are_alike(trace, again), [*run._volatile(later), *advanced]
    except Exception:
        return False, []
    finally:
        run._writes.undo()
        run._witness.restore_generators()


_OTHER_THREAD = Volatile("reads a Variable on another thread", "Read it on the body's own thread")


def _is_random(volatile: Volatile) -> bool:
    return volatile.at(None) == RANDOM


def _cause_of(volatile: Volatile) -> Cause:
    return Cause("each_call", after=volatile.action, source=volatile.line and str(volatile.line))


def _advancing(cause: Cause, guards: Guards) -> Volatile:
    origins = [
        seen.origin for seen in guards.reads.observed if is_within(cause.path, seen.origin.path)
    ]
    origin = max(origins, key=lambda origin: len(origin.path), default=Origin(cause.path))
    return advancing(origin._replace(path=cause.path).spelt, origin.line)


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
    return frozenset(
        code for code in map(code_of, at_call_time) if isinstance(code, types.CodeType)
    )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
