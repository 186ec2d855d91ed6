"""A Function's cache: finds the entry for a call, or has one traced and says why."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._api.concrete import ConcreteFunction
from .._base.config import config
from .._base.errors import RetracingWarning
from .._base.events import Cause
from .._base.jax_settings import flags
from .._base.modes import modes
from .._base.options import Options
from .._diagnostics.explanation import storm
from .._diagnostics.fixes import Cost, Objection
from .._guards.guards import Guards
from .._objects.ownership import calling_line, warn_at
from .._signatures.calls import Call
from .._signatures.generalizing import most_specific, relaxed
from .._signatures.leaf_types import LiteralType
from .._signatures.signature import Signature
from .._state.call_time import Resized
from .call_path import Execution
from .definition import Definition
from .plain_calls import call_plainly
from .signature_traces import Entry
from .warm_calls import Router


class Dispatcher:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.router = Router()
        self._cache: dict[Signature, list[ConcreteFunction]] = {}
        """Several under one signature differ in the names of their specs."""
        self._general: list[Signature] = []
        self._hits_when_spared: dict[Signature, int] = {}
        self._in_progress: set[tuple[int, Signature]] = set()
        self._tracing = threading.RLock()
        self._changing = threading.RLock()
        definition.ledger.owner = weakref.ref(self)

    def concrete_functions(self) -> list[ConcreteFunction]:
        with self._changing:
            return [concrete for group in self._cache.values() for concrete in group]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        definition, ledger = self.definition, self.definition.ledger
        call = definition.describe(args, kwargs)
        if modes.rehearsal is not None and modes.frame is not None:
            return call_plainly(definition.name, definition.converted_body(), call)
        if modes.eager or config.run_eagerly or flags.jax_disable_jit:
            return call_plainly(definition.name, definition.body(), call)
        if modes.frame is not None:
            return self._call_in_a_trace(call)
        ledger.calls += 1
        ledger.history.calls += 1
        traces, compiles = ledger.traces, ledger.compiles
        try:
            execution = Execution(self.concrete_for(call)._entry, call)
            result = execution.run()
        except Resized as change:
            self._drop(
                execution.entry.signature, Cause("size", change.name, change.before, change.after)
            )
            execution = Execution(self.concrete_for(call)._entry, call)
            result = execution.run()
        entry = execution.entry
        if entry.guards is not None and entry.signature in self._cache and not modes.recorders:
            self.router.learn(args, kwargs, execution, entry.guards.hold, ledger.history)
        if (traces, compiles) == (ledger.traces, ledger.compiles):
            entry.hits += 1
            return result
        execution.note_request()
        expected = traces == ledger.traces and not execution.uses_executable  # A transformation.
        if not expected and ledger.history.should_warn_of_miss():
            warning = RetracingWarning(str(storm(ledger)))
            vars(warning)["_ledger"] = ledger  # The notebook draws its card from this.
            warn_at(warning, calling_line())
        return result

    def _call_in_a_trace(self, call: Call) -> Any:
        try:
            concrete = self.concrete_for(call)
            execution = Execution(concrete._entry, call)
        except TypeError:
            constant = _with_constants(call)
            if constant is None:
                raise
            concrete = self.concrete_for(constant)
            execution = Execution(concrete._entry, constant)
        modes.frame.inner[id(concrete)] = concrete
        return execution.run()

    def concrete_for(self, call: Call) -> ConcreteFunction:
        concrete = self._cached(call.signature)
        if concrete is not None and self._is_fresh(concrete._entry, call):
            return concrete
        with self._one_trace_at_a_time(call.signature):
            concrete = self._cached(call.signature)
            if concrete is None:
                return self._trace(call, None, None)
            entry, guards = concrete._entry, None
            if self._is_fresh(entry, call):
                return concrete
            causes = [Cause("cache_cleared", after="its captures were replaced")]
            if entry.guards is not None and not entry.version:
                guards = entry.guards.again(self.definition.body(), call.signature)
                causes = entry.guards.changes(guards)
            if not causes:
                entry.guards = guards
                self.router.clear()
                return concrete
            self._drop_stale(entry, causes[0])
            # What the body changes itself is found out afresh, from a survey of everything.
            fresh = guards if guards and not guards.survey.unguarded else None
            return self._trace(call, causes, fresh, entry.signature)

    def _drop_stale(self, entry: Entry, cause: Cause) -> None:
        """Other traces that the change outdates go too, or they would keep old captures alive."""
        self._drop(entry.signature, cause)
        if cause.kind != "guard":
            return
        self.definition.has_traced = False  # A model that was made anew may build its Variables.
        for other in (concrete._entry for concrete in self.concrete_functions()):
            has_objects = any(True for _ in other.signature.objects())
            if other.guards and not has_objects and not other.guards.hold():
                seen = other.guards.survey.observations.values()
                if any(observation.place.path == cause.path for observation in seen):
                    self._drop(other.signature, cause)

    @staticmethod
    def _is_fresh(entry: Entry, call: Call) -> bool:
        return not entry.version and (entry.guards is None or entry.guards.cover(call.signature))

    @contextlib.contextmanager
    def _one_trace_at_a_time(self, signature: Signature) -> Iterator[None]:
        mark = threading.get_ident(), signature
        if mark in self._in_progress:
            raise RecursionError(
                f"`{self.definition.name}` calls itself with the same signature, {signature}, so "
                "tracing it would never end. Recurse on a Python value, or write a loop."
            )
        # Waiting inside a trace could deadlock two threads whose Functions call each other.
        locked = self._tracing.acquire(blocking=modes.frame is None)
        try:
            self._in_progress.add(mark)
            yield
        finally:
            self._in_progress.discard(mark)
            if locked:
                self._tracing.release()

    def _cached(self, request: Signature) -> ConcreteFunction | None:
        group = self._cache.get(request)
        if group is None and self._general:
            group = self._cache.get(most_specific(tuple(self._general), request))  # type: ignore[arg-type]
        for concrete in group or ():
            if request.names.items() <= concrete._entry.signature.names.items():
                return concrete
        return None

    def _trace(
        self,
        call: Call,
        causes: Sequence[Cause] | None,
        guards: Guards | None,
        stale: Signature | None = None,
    ) -> ConcreteFunction:
        ledger, signature = self.definition.ledger, call.signature
        if causes is None:
            causes = ledger.causes_of(signature)
        if stale is not None and stale.is_general:
            signature = signature.merged_with(stale) if signature != stale else signature
        elif self.definition.options.relaxes:
            with self._changing:
                signature = relaxed(signature, self._cache)
            if signature != call.signature:
                causes = [*causes, Cause("relaxed", after=str(signature))]
        entry = Entry(self.definition, signature)
        entry.first_trace(causes, call, guards)
        concrete = ConcreteFunction._of(entry)
        ledger.remember(call.signature)
        if entry.closes_over_tracers:
            ledger.note_dropped(call.signature, Cause("traced_closure"))
        else:
            self._keep(concrete)
        return concrete

    def _keep(self, concrete: ConcreteFunction) -> None:
        signature = concrete._entry.signature
        with self._changing:
            if any(True for _ in signature.objects()):
                for known in list(self._cache):
                    if any(leaf.is_dead for _, leaf in known.objects()):
                        self._drop(known, None)
            while len(self._cache) >= config.max_cached_traces and signature not in self._cache:
                self._drop(self._least_used(), Cause("evicted"))
            if signature.is_general and signature not in self._cache:
                self._general.append(signature)
            self._cache.setdefault(signature, []).append(concrete)

    def _least_used(self) -> Signature:
        """The oldest entry that has had no hit since it was last passed over."""
        for signature, group in self._cache.items():
            hits = sum(concrete._entry.hits for concrete in group)
            if self._hits_when_spared.get(signature, 0) == hits:
                return signature
        self._hits_when_spared = {
            signature: sum(concrete._entry.hits for concrete in group)
            for signature, group in self._cache.items()
        }
        return next(iter(self._cache))

    def _drop(self, signature: Signature, cause: Cause | None) -> None:
        with self._changing:
            self.router.clear()
            self._hits_when_spared.pop(signature, None)
            if self._cache.pop(signature, None) and signature.is_general:
                self._general.remove(signature)
        if cause is not None:
            self.definition.ledger.note_dropped(signature, cause)

    def clear(self, reason: str = "") -> None:
        for concrete in self.concrete_functions():
            self._drop(concrete._entry.signature, Cause("cache_cleared", after=reason))
            for runner in concrete._entry.runners:
                for program in runner.planner.programs():
                    program.stop_sharing()

    def reconfigure(self, options: Options) -> None:
        """Applies a fix."""
        ledger = self.definition.ledger
        self.clear("a fix was applied")
        ledger.options = options
        ledger.start_over(Cause("cache_cleared", after="a fix was applied"))
        self.definition.read_parameters()

    def rehearse(self, options: Options, requests: Any) -> Cost | Objection | None:
        from .trials import rehearse

        return rehearse(self.definition, options, requests, Dispatcher)


def _with_constants(call: Call) -> Call | None:
    """The call with its constant scalars bound, so that the body can use them as sizes."""
    constants = {
        index: LiteralType(np.asarray(call.leaves[index])[()])
        for index, leaf in call.signature.arrays()
        if leaf.shape == () and isinstance(call.leaves[index], np.ndarray | np.generic)
    }
    if not constants:
        return None
    signature, exact = (
        known.with_types([constants.get(index, leaf) for index, leaf in enumerate(known.types)])
        for known in (call.signature, call.exact)
    )
    return Call(signature, exact, call.leaves, flax_variables=call.flax_variables)
