"""One cached signature, and the traces that serve the calls it accepts."""

import copy
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from .._base.compat import InconclusiveDimensionOperation
from .._base.config import config
from .._base.errors import BudgetError
from .._base.events import Cause
from .._base.modes import modes
from .._execution.plans import Plan
from .._execution.runner import Runner
from .._guards.guards import Guards
from .._objects.keys import Identity, any_tracer
from .._shapes.rewrites import why_exact
from .._shapes.symbolic import Range
from .._shapes.thresholds import SizeThresholds
from .._signatures.calls import Call
from .._signatures.differences import differences
from .._signatures.generalizing import (
    has_unknown_layout,
    ways_to_name_sizes,
    with_named_sizes,
    with_sizes,
)
from .._signatures.leaf_types import VariableType
from .._signatures.signature import Signature
from .._state.variable import Variable
from .body_runs import rerun_unseen
from .definition import Definition, without_effects
from .shared_arguments import require_unshared

_NOT_ABOUT_SIZES = (BudgetError, RecursionError, Warning)
_SAMPLE_SIZE = 8


class SignatureTraces:
    """The traces of one cached signature, with the guards that say whether they still hold.

    An exact signature has one trace. A general one has as many as its calls turn out to need.
    """

    def __init__(self, definition: Definition, signature: Signature) -> None:
        self.definition = definition
        self.signature = signature
        self.runners: list[Runner] = []
        self.guards: Guards | None = None
        self.hits = 0
        self.version = 0
        """Advances when the captures are replaced."""
        self.is_frozen = False
        """Whether it has the arrays of one moment in the place of inputs."""
        self.refusals: dict[Hashable, str] = {}
        self._thresholds: dict[Signature, SizeThresholds] = {}
        self._lock = threading.RLock()

    def first_trace(self, causes: Sequence[Cause], call: Call) -> None:
        """Traces for `call`, or as far as can be done if it holds specs."""
        if not self.signature.is_general or not call.exact.is_general:
            self._trace_for(call, causes)
        elif not has_unknown_layout(self.signature):
            patterns = list(ways_to_name_sizes(self.signature))
            for pattern in patterns:
                if (error := self._try_general(pattern, {}, causes, None, None)) is None:
                    return
                if pattern is patterns[-1] and self._fails_at_exact_sizes_too(pattern, error):
                    raise error
                causes = [Cause("fallback", source=self.refusals[(pattern,)])]

    def _fails_at_exact_sizes_too(self, pattern: Signature, error: Exception) -> bool:
        """Whether a general trace met a bug in the body, and not just its need for a size."""
        if isinstance(error, InconclusiveDimensionOperation):
            return False
        exact = with_sizes(pattern, dict.fromkeys(_axes_by_name(pattern), _SAMPLE_SIZE))
        try:
            with without_effects():
                self.definition.private_copy().trace(exact, [], None)
        except Exception as other:
            return (type(other), str(other)) == (type(error), str(error))
        return False

    def outdated_by(self, signature: Signature) -> list[Cause]:
        """What has changed since the body was traced, as a call with `signature` would see it."""
        guards, definition = self.guards, self.definition
        if self.version:
            return [Cause("cache_cleared", after="its captures were replaced")]
        if guards is None or guards.cover(signature):
            return []
        if self.is_volatile:
            return guards.spent_by
        now = guards.again(definition.body(), signature)
        causes = guards.changes(now) or guards.spent_by
        if any(runner.after_first_run for runner in self.runners):
            return causes or [Cause("cache_cleared", after="its one call did not take place")]
        if causes and not guards.spent_by and self._would_trace_alike(now):
            causes = []
        if not causes:
            self.guards = now  # Things have moved, but to equal ones.
        elif rebound := guards.rebound_arrays(now):
            definition.lessons.moving |= rebound
        else:
            # A tree that is an input is guarded whole, though the body may read only a part.
            trees = (p for p, held in guards.reads.inputs.items() if len(held.keys) > 1)
            definition.lessons.moving -= {p for p in trees if p not in guards.reads.premises.stored}
        return causes

    @property
    def is_volatile(self) -> bool:
        """Whether the body used what no guard can follow, as against changing what it reads."""
        return self.guards is not None and any(c.kind == "each_call" for c in self.guards.spent_by)

    def _would_trace_alike(self, now: Guards) -> bool:
        assert self.guards is not None
        if modes.asking or not self.guards.changed_only_by_traces(now):
            return False
        reruns = (rerun_unseen(self.definition, runner.trace, now) for runner in self.runners)
        return all(is_alike for is_alike, _ in reruns)

    def plan_for(self, call: Call, traced: bool, may_pad: bool) -> tuple[Runner, Plan]:
        """The trace and program for a call that the signature accepts. It traces if it must."""
        found = self._find(call, traced, may_pad)
        while isinstance(found, list):
            with self._lock:
                found = self._find(call, traced, may_pad)
                if isinstance(found, list):
                    self._trace_for(call, found)
                    found = self._find(call, traced, may_pad)
        require_unshared(self.definition.name, call, found[0].changes_outside)
        reached = self.guards.reads.flax_variables if self.guards else ()
        for position in found[0].trace.write_backs if reached else ():
            if id(call.flax_variables[position]) in reached:
                path = call.exact.structure.paths[position]
                raise ValueError(
                    f"`{self.definition.name}` updates `{path}`, "
                    "and also reaches it through a global or a closure, which would miss the "
                    "update. Use the argument throughout."
                )
        return found

    def _find(self, call: Call, traced: bool, may_pad: bool) -> tuple[Runner, Plan] | list[Cause]:
        exact, reason = self._pinned(call), None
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
            from .._shapes.specializing import CannotSpecialize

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

    def _pinned(self, call: Call, guards: Guards | None = None) -> Signature:
        """The exact signature, naming the passed Variables that a stand-in could not replace.

        Those are the ones that the body also reaches by itself, or could tell apart.
        """
        exact = call.exact
        passed = [i for i, leaf in enumerate(call.leaves) if isinstance(leaf, Variable)]
        guards = guards or self.guards
        if not passed or guards is None:
            return exact
        captures = (capture for runner in self.runners for capture in runner.captures)
        reached = guards.reads.variables | set(map(id, captures))
        types: list[Any] = list(exact.types)
        for index in passed:
            pins = guards.reads.tells_variables_apart or id(call.leaves[index]) in reached
            if pins and isinstance(types[index], VariableType):
                types[index] = types[index]._replace(pinned=Identity(call.leaves[index]))
        return exact.with_types(types)

    def _trace_for(self, call: Call, causes: Sequence[Cause]) -> None:
        # A ConcreteFunction that the user holds keeps what it was traced with.
        for change in () if self.is_volatile else self.outdated_by(call.signature):
            what = f"`{change.path}` has changed" if change.path else change.after
            raise TypeError(
                f"This ConcreteFunction of `{self.definition.name}` needs another trace for "
                f"{call.exact}, but {what} since its first. Call the Function, or get a new "
                "ConcreteFunction."
            )
        guards: Guards | None = self.definition.find_guards(
            call.exact, self.guards.reads.premises if self.guards else None
        )
        exact = self._pinned(call, guards)
        values = call if call.has_values else None
        sizes = [size for _, _, size in self.signature.open_sizes(exact)]
        pattern = with_named_sizes(self.signature, exact) if sizes else exact
        reason = None
        ranges: dict[str, Range] = {}
        if 0 in sizes:
            reason = "a size is 0"
        elif pattern.is_general and values and guards and guards.reads.suspects.certain:
            reason = "a failed attempt would take an item, or change hidden state, for nothing"
        elif pattern.is_general and all(isinstance(size, int) for size in sizes):
            named = pattern.sizes_in(exact) or {}
            thresholds = self._thresholds.setdefault(pattern, SizeThresholds())
            # A failure is either refused next time round, or has taught a narrower range.
            while not self._has_general_trace(pattern, named):
                ranges = thresholds.ranges_around(named)
                if reason := self._refusal(pattern, ranges):
                    break
                if ranges:
                    causes = _instead_of_fallback(
                        causes, *_range_causes(pattern, ranges, thresholds)
                    )
                if self._try_general(pattern, ranges, causes, values, guards) is None:
                    return
                causes, guards = [], None
        if reason is not None:
            causes = _instead_of_fallback(causes, Cause("fallback", source=reason))
        try:
            self._add(self.definition.trace(exact, causes, values, guards))
        except Exception:
            # The body is at fault, not the open sizes.
            self.refusals.pop((pattern, *ranges.items()), None)
            raise

    def _has_general_trace(self, pattern: Signature, sizes: Mapping[str, object]) -> bool:
        traces = (runner.trace for runner in self.runners)
        return any(trace.signature == pattern and trace.sizes.covers(sizes) for trace in traces)

    def _refusal(self, pattern: Signature, ranges: Mapping[str, Range]) -> str | None:
        for name, limits in ranges.items():
            if limits.least == limits.most:
                line = self._thresholds[pattern].line_behind(name, limits)
                return f"{line or 'the body'} singles out size {limits.least}"
        return self.refusals.get((pattern, *ranges.items()))

    def _try_general(
        self,
        pattern: Signature,
        ranges: Mapping[str, Range],
        causes: Sequence[Cause],
        call: Call | None,
        guards: Guards | None,
    ) -> Exception | None:
        """Traces with symbolic sizes, or notes the refusal and gives its error."""
        try:
            self._add(self.definition.trace(pattern, causes, call, guards, ranges=ranges))
        except _NOT_ABOUT_SIZES:
            raise
        except Exception as error:
            self._thresholds.setdefault(pattern, SizeThresholds()).learn(
                error, _axes_by_name(pattern)
            )
            reason = why_exact(error, self.definition.options.autograph)
            self.refusals[pattern, *ranges.items()] = reason
            return error
        return None

    def _add(self, runner: Runner) -> None:
        before, self.guards, runner.guards = self.guards, runner.guards, None
        # The newest guards stand for all the traces, so those that they do not fit have to go.
        if (
            before is not None
            and self.guards is not None
            and (
                runner.changes_what_it_reads
                or before.reads.inputs.keys() != self.guards.reads.inputs.keys()
            )
        ):
            self.runners.clear()
        self.runners.append(runner.as_of_now() if self.is_frozen else runner)
        if len(self.runners) > config.max_cached_traces:
            del self.runners[1]

    @property
    def takes_tracers(self) -> bool:
        """Whether a transformation has put its traced values in the places of inputs."""
        return any(any_tracer(runner.held_arrays().values()) for runner in self.runners)

    def as_of_now(self) -> "SignatureTraces":
        """For a ConcreteFunction or a file, which keep the arrays that the body only reads."""
        runners = [runner.as_of_now() for runner in self.runners]
        if runners == self.runners:
            return self
        twin = copy.copy(self)
        twin.runners, twin.is_frozen = runners, True
        return twin

    @property
    def closes_over_tracers(self) -> bool:
        captures = (capture for runner in self.runners for capture in runner.captures)
        return any_tracer(captures)


def _axes_by_name(pattern: Signature) -> dict[str, str]:
    """The first axis with each size variable, as the user would type it."""
    axes: dict[str, str] = {}
    for index, leaf in pattern.arrays():
        for axis, size in enumerate(leaf.shape or ()):
            if isinstance(size, str):
                axes.setdefault(size, f"{pattern.structure.leaf_path(index)}.shape[{axis}]")
    return axes


def _range_causes(
    pattern: Signature, ranges: Mapping[str, Range], thresholds: SizeThresholds
) -> list[Cause]:
    axes, causes = _axes_by_name(pattern), []
    for name, limits in ranges.items():
        line = thresholds.line_behind(name, limits)
        causes.append(Cause("size_range", axes[name], "", str(limits), str(line) if line else None))
    return causes


def _instead_of_fallback(causes: Sequence[Cause], *others: Cause) -> list[Cause]:
    return [*(cause for cause in causes if cause.kind != "fallback"), *others]
