"""One cached signature, and the traces that serve the calls that it accepts.

An exact signature such as `(x: f32[3])` has one trace. A general one such as `(x: f32[?])` usually
has one trace too, with a symbolic dimension. It gets more when a call has sizes that this trace
does not cover, or when the body needs exact sizes.
"""

import copy
import threading
from collections.abc import Sequence

from .._base.config import config
from .._base.events import Cause
from .._base.modes import using
from .._compat.jax.versions import InconclusiveDimensionOperation
from .._execution.plans import Plan
from .._execution.runner import Runner
from .._guards.guards import Guards
from .._objects.keys import any_tracer
from .._signatures.calls import Call
from .._signatures.differences import differences
from .._signatures.generalizing import (
    has_unknown_layout,
    ways_to_name_sizes,
    with_sizes,
)
from .._signatures.signature import Signature
from .definition import Definition
from .tracing.generality import GeneralTraceAttempts, axes_by_name
from .tracing.passed_variables import pinned
from .tracing.shared_arguments import require_unshared
from .tracing.tracing_loop import Leeway, TraceRequest, trace

_SAMPLE_SIZE = 8


class SignatureTraces:
    """The traces of one cached signature, with the guards that say whether they are still valid."""

    def __init__(self, definition: Definition, signature: Signature) -> None:
        self.definition = definition
        self.signature = signature
        self.runners: list[Runner] = []
        self.guards: Guards | None = None
        """The guards of the newest trace, which stand for all. None until there is a trace."""
        self.hits = 0
        """The number of calls that neither traced nor compiled."""
        self.version = 0
        """The number of times that `ConcreteFunction.set_captures` has replaced the captures."""
        self.is_frozen = False
        """Whether this is a copy from `as_of_now`."""
        self.sizes = GeneralTraceAttempts()
        self._lock = threading.RLock()

    @classmethod
    def first(cls, definition: Definition, request: TraceRequest) -> "SignatureTraces":
        """Makes the first trace of a signature.

        Specs with symbolic dimensions may get no trace yet, if the body needs a rank or an exact
        size. The first call then makes it.
        """
        has_general_specs = request.signature.is_general and request.call.exact.is_general
        runner = None
        try:
            if not (has_general_specs and has_unknown_layout(request.signature)):
                runner = trace(definition, request)
        except Exception as error:
            has_tried_all = has_general_specs and not request.sizes.choose_for_specs(
                request.signature
            )
            if not has_tried_all or _fails_at_exact_sizes_too(definition, request, error):
                raise
        traces = cls(definition, request.signature)
        traces.sizes = request.sizes
        if runner is not None:
            traces._add(runner)
        return traces

    def outdated_by(self, signature: Signature) -> list[Cause]:
        """Lists what has changed since the body was traced. If nothing has, the traces are valid.

        If the guards fail but the values are equal, the guards are renewed. Arrays that were
        rebound are noted in the hints, so that the next trace takes them as inputs.
        """
        guards = self.guards
        definition = self.definition
        if self.version:
            return [Cause("cache_cleared", after="its captures were replaced")]
        if guards is None or guards.cover(signature):
            return []
        if self.is_volatile:
            return guards.invalidated_by
        now = guards.rebuilt(definition.body(), signature)
        causes = guards.changes(now)
        if guards.invalidated_by:
            definition.hints.learn_from_change(guards, now)
            return causes or guards.invalidated_by
        if any(runner.awaits_its_call for runner in self.runners):
            return causes or [Cause("cache_cleared", after="its one call did not take place")]
        if definition.supervisor is not None:
            definition.hints.rebound_numbers = guards.rebound_numbers(now)
        if causes:
            definition.hints.learn_from_change(guards, now)
        else:
            self.guards = now  # The values have been replaced, but by equal ones.
        return causes

    @property
    def is_volatile(self) -> bool:
        """Whether the body is impure in a way that no guard can follow, such as reading a clock."""
        return self.guards is not None and any(
            c.kind == "each_call" for c in self.guards.invalidated_by
        )

    def plan_for(self, call: Call, traced: bool, may_pad: bool) -> tuple[Runner, Plan]:
        """Returns the trace and plan for a call that the signature accepts. Traces if it must."""
        found = self._find(call, traced, may_pad)
        while isinstance(found, list):
            with self._lock:  # Another thread may have made the trace in the meantime.
                found = self._find(call, traced, may_pad)
                if isinstance(found, list):
                    self._trace_for(call, found)
                    found = self._find(call, traced, may_pad)
        require_unshared(self.definition.name, call, found[0], self.guards)
        return found

    def _find(self, call: Call, traced: bool, may_pad: bool) -> tuple[Runner, Plan] | list[Cause]:
        """Returns the trace and the plan that serve `call`, or the reasons why none does."""
        exact = pinned(call, self.guards, self.runners)
        reason = None
        runners = tuple(self.runners)
        for runner in runners:
            pattern = runner.trace.signature
            if not pattern.is_general:
                if pattern == exact:
                    return runner, runner.planner.plan({}, traced, may_pad)
                continue
            sizes = pattern.sizes_in(exact)
            if sizes is None or not all(isinstance(n, int) and n > 0 for n in sizes.values()):
                continue
            if not runner.trace.sizes.covers(sizes):
                continue
            from .._shapes.refusals import CannotSpecialize

            reason = runner.trace.sizes.violation(sizes)
            try:
                if reason is None:
                    return runner, runner.planner.plan(sizes, traced, may_pad)
            except CannotSpecialize as refusal:
                reason = refusal.reason
        if reason is not None:
            return [Cause("fallback", source=reason)]
        if not runners:
            return [Cause("first_call")]
        latest = runners[-1].trace.signature
        changes = [cause for cause in differences(latest, exact) if cause.kind != "size"]
        if changes or not latest.is_general:
            return changes or differences(latest, exact)
        return [Cause("fallback", source="sizes that were equal in the general trace now differ")]

    def _trace_for(self, call: Call, causes: Sequence[Cause]) -> None:
        """Adds a trace for `call`. Raises if an outside value has changed since the first trace."""
        # A ConcreteFunction that the user holds keeps what it was traced with.
        changed_by_body = (
            {cause.path for cause in self.guards.invalidated_by} if self.guards else ()
        )
        for change in self.outdated_by(call.signature):
            if change.path in changed_by_body and not self.version:
                continue
            what = f"`{change.path}` has changed" if change.path else change.after
            raise TypeError(
                f"This ConcreteFunction of `{self.definition.name}` needs another trace for "
                f"{call.exact}, but {what} since its first. Call the Function, or get a new "
                "ConcreteFunction."
            )
        request = TraceRequest(
            self.signature, call, causes, Leeway.SIZES, self.sizes, others=self.runners
        )
        if self.guards:
            request.known = self.guards.dependencies.assumptions
        self._add(trace(self.definition, request))

    def _add(self, runner: Runner) -> None:
        """Adds a trace, and takes over its guards."""
        before = self.guards
        self.guards = runner.guards
        runner.guards = None
        # The newest guards stand for all the traces, so those that they do not fit have to go.
        if before is not None and self.guards is not None:
            has_other_inputs = (
                before.dependencies.inputs.keys() != self.guards.dependencies.inputs.keys()
            )
            if has_other_inputs or runner.changes_what_it_reads:
                self.runners.clear()
        self.runners.append(runner.as_of_now() if self.is_frozen else runner)
        if len(self.runners) > max(config.max_cached_traces, 2):  # The newest is about to run.
            del self.runners[1]  # The first is the most general, and describes the signature.

    @property
    def takes_tracers(self) -> bool:
        """Whether a lifted input now holds a tracer, put there under a JAX transformation."""
        return any(any_tracer(runner.held_arrays().values()) for runner in self.runners)

    def as_of_now(self) -> "SignatureTraces":
        """Returns traces in which each lifted input that is only read keeps its current array.

        A ConcreteFunction and a saved file use these, since they do not follow later changes.
        """
        runners = [runner.as_of_now() for runner in self.runners]
        if runners == self.runners:
            return self
        frozen = copy.copy(self)
        frozen.runners = runners
        frozen.is_frozen = True
        return frozen

    @property
    def closes_over_tracers(self) -> bool:
        """Whether the body captured a tracer, so that its trace is valid for this call only."""
        captures = (capture for runner in self.runners for capture in runner.captures)
        return any_tracer(captures)


def _fails_at_exact_sizes_too(
    definition: Definition, request: TraceRequest, error: Exception
) -> bool:
    """Whether `error`, from tracing with symbolic dimensions, also comes with made-up sizes.

    If so it is a bug in the body, and should be raised now. If not, the body only needs exact
    sizes.
    """
    if isinstance(error, InconclusiveDimensionOperation):
        return False
    pattern = next(ways_to_name_sizes(request.signature))
    exact = with_sizes(pattern, dict.fromkeys(axes_by_name(pattern), _SAMPLE_SIZE))
    cause = Cause("fallback", source=list(request.sizes.refusals.values())[-1])
    had_traced = definition.has_traced
    definition.has_traced = True  # No Variable may be created with made-up sizes.
    try:
        with using(trial={}):
            trace(definition, TraceRequest.exactly(exact, [cause]))
    except Exception as other:
        return (type(other), str(other)) == (type(error), str(error))
    finally:
        definition.has_traced = had_traced
    return False
