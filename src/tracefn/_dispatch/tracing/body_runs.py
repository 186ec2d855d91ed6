"""One run of a body: traces it under the monitor, and builds the guards that fit what it did.

Guards are built before the run, since their holders show what the body changes. If the run shows
more, such as a store, a file or a method that no code names, they are built again with that among
their assumptions. `validity` then decides for how many calls the trace holds.
"""

import contextlib
import functools
import time
import types
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..._base.errors import Declined
from ..._base.events import Cause, Event
from ..._base.modes import modes, using
from ..._compat.cpython import can_read_objects
from ..._execution.runner import Runner
from ..._guards.assumptions import GuardAssumptions
from ..._guards.epoch import epoch_for, private_epoch
from ..._guards.guards import Guards
from ..._guards.impurities import RANDOM, Impurity
from ..._guards.inputs import CannotBeInput, LiftedInput
from ..._guards.monitor.monitor import NeedsThread, TraceMonitor
from ..._jaxprs.interpreter import equations
from ..._objects.attributes import ABSENT
from ..._objects.classify import is_user_function
from ..._objects.keys import NUMBER_TYPES
from ..._objects.storage.places import Aspect, PlaceId
from ..._objects.storage.roles import PlaceRole, PlaceRoles
from ..._objects.storage.snapshots import Change
from ..._objects.walk import contains, found_inside, holds_jax_array
from ..._reports.budgets import admit
from ..._signatures.binding import code_of
from ..._signatures.calls import Call
from ..._state.captures import CallTime
from ..._state.frames import Frame
from ..._tracing.effects import Store
from ..._tracing.outer_state import OuterState
from ..._tracing.recipes import NumberOutput
from ..._tracing.stored_values import has_numpy
from ..._tracing.trace import Trace, trace_body
from ..definition import Definition
from ..supervisor import TraceSupervisor
from .generality import TraceSpec
from .shared_arguments import changes_an_argument_might_miss
from .validity import ValidityCheck

_Body = Callable[..., object]
_OTHER_THREAD = Impurity("reads a Variable on another thread", "Read it on the body's own thread")
_UNKNOWN_PYTHON = Impurity("runs on a Python whose bytecode is new", "Upgrade tracefn")


class BodyRun:
    """The body's run for one signature, with the dependencies that `guards` has found.

    `earlier` is the trace that the same signature had last.
    """

    _trace: Trace

    def __init__(
        self,
        definition: Definition,
        spec: TraceSpec,
        guards: Guards,
        defers: bool,
        earlier: Runner | None,
    ) -> None:
        """Prepares the trace's frame from the options, and the monitor that watches the body."""
        self._definition = definition
        self._spec = spec
        self._guards = guards
        self._earlier = earlier if earlier and earlier.changes_what_it_reads else None
        options = definition.options
        hints = definition.hints
        frame = self._frame = Frame(definition.name, not definition.has_traced, defers)
        frame.autograph = options.autograph
        frame.dynamic = options.dynamic
        frame.is_jit = options.jit is not None
        frame.on_lost_change = definition.on_lost_change()
        frame.donates = bool(options.donate_argnames or (options.jit and any(options.jit.donated)))
        frame.keeps_types = definition.supervisor is not None
        frame.counts = hints.counters | hints.counts
        self._outer = OuterState(guards.dependencies, frame)
        self._monitor = TraceMonitor(
            guards.dependencies.impurities, guards.dependencies.narrowly_guarded
        )
        self.missed_state: str | None = None
        """A place whose arrays the trace has as captures, though it replaces them."""

    @property
    def inputs(self) -> Mapping[PlaceId, LiftedInput]:
        return self._guards.dependencies.inputs

    def trace(self, call: Call, causes: Sequence[Cause]) -> Runner:
        """The trace with the guards under which it can be used again."""
        try:
            with self._recorded(causes):
                supervisor = self._definition.supervisor
                if supervisor is not None:
                    return self._trace_supervised(call, supervisor)
                self._run()
            return self._finish()
        finally:
            if modes.trial is not None:
                self.undo(only_read=True)

    def _run(self, wrap: Callable[[_Body], _Body] = lambda body: body) -> None:
        """Traces the body under the monitor. Raises if it wrote a tracer's text to a file."""
        frame = self._frame
        dependencies = self._guards.dependencies
        # JAX's caches would keep a helper from running, or keep the tracers of lifted places.
        has_tracers = frame.roles.places(PlaceRole.LIFTED)
        epoch = (
            private_epoch()
            if self._earlier or has_tracers
            else epoch_for(dependencies.helper_inputs)
        )
        signature, ranges, _ = self._spec
        sizes = self._earlier.trace.sizes if self._earlier else None
        self._monitor.has_read_only_tracers = bool(dependencies.inputs_only_read())
        try:
            with self._monitor.watching():
                with using(frame=frame):
                    body = wrap(self._definition.converted_body())
                self._trace = trace_body(body, signature, frame, epoch, ranges, self._outer, sizes)
        except NeedsThread:
            raise CannotBeInput(list(dependencies.inputs_only_read())) from None
        finally:
            spoilt = self._monitor.written.remove_tracers()
        if spoilt is not None:
            raise ValueError(
                f"`{frame.name}` writes a traced value as text to `{spoilt}`, which would not show "
                "its numbers. That has been removed. Return the array, and write it outside."
            )

    def _trace_supervised(self, call: Call, supervisor: TraceSupervisor) -> Runner:
        """Traces a run cell's region. If the supervisor declines, all of the run is undone."""
        code = self._guards.dependencies.code
        if self._outer.writes.has_other_writers and (code.assigned or code.appended_to):
            raise Declined("a thread or a signal handler might make changes beside its own")
        try:
            with supervisor.watching(call, self._guards):
                self._run(supervisor.wrap)
            changes = self._outer.writes.changes()
            runner = self._finish()
            supervisor.accept(runner, list(filter(self._outer.writes.is_users_state, changes)))
        except BaseException:
            self.undo()
            raise
        return runner

    @contextlib.contextmanager
    def _recorded(self, causes: Sequence[Cause]) -> Iterator[None]:
        """Checks the budgets before the run, and records its event afterwards."""
        log = self._definition.log
        signature = self._spec.signature
        started = time.perf_counter()
        admit(log, Event("trace", signature.brief, tuple(causes), 0.0))
        is_counted = self._definition.supervisor is None
        try:
            yield
            is_counted = True
        except TypeError as error:
            if self._definition.options.autograph:
                from ..._autograph import note_unconverted

                note_unconverted(error)
            raise
        finally:
            seconds = time.perf_counter() - started
            event = Event("trace", signature.brief, tuple(causes), seconds, log.calls)
            if is_counted:
                log.record(event, signature)

    def undo(self, only_read: bool = False) -> None:
        """Undoes a run that will serve no call. With `only_read`, its counts and logs stay."""
        if self._frame.created and only_read:  # A trial's new Variables stay, as a call's would.
            return
        self.undo_creation()
        writes = self._outer.writes
        own = filter(writes.is_own, writes.changes())
        writes.undo(filter(writes.is_read, own) if only_read else own)
        self._monitor.restore_generators()

    def undo_creation(self) -> bool:
        """Undoes a run that created Variables. Says whether this is one."""
        has_created = bool(self._frame.created)
        if has_created:
            self._outer.undo_creation()
        return has_created

    def cannot_run_again(self) -> bool:
        """Whether a run after this one, which made Variables, would repeat or miss a change."""
        outer = self._outer
        created = set(map(id, self._frame.created))
        stored = (change for store, change in outer.stores.items() if not store.is_optional)
        if any(change and (change.old is ABSENT or change.old is None) for change in stored):
            return True  # That array is not there until the program has run.
        left = filter(outer.writes.is_users_state, outer.writes.changes())
        return outer.is_stateful and not all(_sets_up(change, created) for change in left)

    # What the run has shown.

    def learned_assumptions(self) -> GuardAssumptions:
        """What the monitor has learned, which also holds for the guards of another run."""
        monitor = self._monitor
        learned = GuardAssumptions(
            at_call_time=_call_time_code(self._trace),
            ran=monitor.definitions_run(self._guards.dependencies.code.uncalled_methods),
            given_to_libraries=monitor.objects_given_to_libraries(),
            files=frozenset(opened for opened, _ in monitor.files.values()),
            library_settings=monitor.library_settings(),
        )
        # An inner Function that had its trace already did not run, but knows what it learned.
        for traces in self._frame.inner:
            if traces.guards:
                inner = traces.guards.dependencies.assumptions
                learned = learned.union(inner.learned_by_monitor())
        unrun = frozenset(code for code in learned.at_call_time if not monitor.has_run(code))
        return learned._replace(at_call_time=unrun)

    def _store_roles(self) -> PlaceRoles:
        """The places of the trace's stores, and which of those depend on their old contents."""
        places = [change.place for change in self._outer.stores.values() if change]
        roles = PlaceRoles()
        roles.add_with_holders(PlaceRole.STORED, (place.id for place in places))
        carried = roles.keys() & self._frame.roles.places(PlaceRole.CARRIED)
        roles.add_with_holders(PlaceRole.CARRIED, carried)
        roles.add(PlaceRole.CARRIED, (place.id for place in places if place.key is Aspect.CONTENTS))
        return roles

    def _guards_after_run(self) -> Guards:
        """Guards on things as they now are, with no other inputs than those of the trace."""
        before = self._guards.dependencies
        shown = self.learned_assumptions()._replace(
            roles=self._store_roles(), is_stateful=self._outer.is_stateful
        )
        calls_unread_code = not shown.ran.isdisjoint(before.code.uncalled_methods)
        is_news = calls_unread_code or any(shown._replace(ran=frozenset()))
        assumptions = before.assumptions.union(shown)
        if not (is_news or assumptions.lifted) and before.is_complete and self._guards.hold():
            before.assumptions = assumptions
            return self._guards
        assumptions = assumptions.lifting(set(before.inputs))
        return self._guards.rebuilt(self._definition.body(), self._spec.signature, assumptions)

    def _impurities(self, after: Guards) -> tuple[list[Impurity], list[Impurity]]:
        """The impurities that the run used, and those that may have made no difference."""
        dependencies = after.dependencies
        used = self._monitor.impurities(dependencies.impurities)
        if not self._frame.read_by_other_threads.isdisjoint(dependencies.reached):
            used.append(_OTHER_THREAD)
        if not can_read_objects():
            used.append(_UNKNOWN_PYTHON)
        possible = [self._monitor.uncertain] if self._monitor.uncertain else []
        # Reseeding a generator first, or discarding what was drawn, gives the same every time.
        may_be_seeded = dependencies.impurities.seeds_a_generator and not self._outer.is_stateful
        if may_be_seeded and all(impurity.at(None) == RANDOM for impurity in used):
            return [], used + possible
        return used, possible

    def _learn_from_stores(self, read_stores: Mapping[Store, Change]) -> None:
        """Records which places the body assigns, so that later traces take them as inputs."""
        hints = self._definition.hints
        roles = hints.roles
        hints.counts |= self._frame.counts - hints.counters
        for store, change in self._outer.stores.items():
            if change is None or store.place.is_whole:
                continue
            where = store.place.id
            is_number = isinstance(store.value, NumberOutput)
            if store.stores_jax_array and store in read_stores:
                is_new = not roles.has(where, PlaceRole.LIFTED | PlaceRole.PINNED)
                if is_new and (is_number or holds_jax_array(change.old)):
                    self.missed_state = str(store.place)
                roles.add_with_holders(PlaceRole.CARRIED, [where])
            if store.stores_jax_array:
                roles.add(PlaceRole.LIFTED, [where])
            if has_numpy(store.value):
                roles.add(PlaceRole.KEEPS_NUMPY, [where])
            if is_number:
                roles.add(PlaceRole.LIFTS_NUMBER, [where])

    def _finish(self) -> Runner:
        """Decides whether the finished trace may be reused, and builds its Runner."""
        definition = self._definition
        trace = self._trace
        before = self._guards
        rebuild_before = functools.partial(before.rebuilt, definition.body(), trace.signature)
        check = ValidityCheck(trace, self._outer, before, self._guards_after_run, rebuild_before)
        used, possible = self._impurities(check.guards)
        self._learn_from_stores(check.read_stores)
        reasons = check.decide(used, possible, self._earlier)
        runner = Runner(definition.name, trace, definition.options, check.guards, reasons)
        runner.changes_outside = changes_an_argument_might_miss(trace, check.left)
        definition.log.has_side_effects |= bool(check.left) or not before.dependencies.is_complete
        definition.log.costly_guards = check.guards.costly_paths()
        return runner


def _sets_up(change: Change, created: set[int]) -> bool:
    """Whether `change` sets a flag, fills an empty place or holds a new Variable."""
    if type(change.new) in NUMBER_TYPES:
        return type(change.new) is bool
    is_first = change.old is ABSENT or change.old is None
    return is_first or contains(change.new, lambda part: id(part) in created)


def _call_time_code(trace: Trace) -> frozenset[types.CodeType]:
    """The user's code that the program runs on every call: callbacks and call-time captures."""
    at_call_time: list[object] = [c.value.fn for c in trace.captures if isinstance(c, CallTime)]
    for equation in equations(trace.jaxpr):
        if "callback" in equation.params:
            at_call_time += found_inside([equation.params["callback"]], is_user_function)
    return frozenset(
        code for code in map(code_of, at_call_time) if isinstance(code, types.CodeType)
    )
