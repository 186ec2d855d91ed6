"""Tries other options on a Function's recorded signatures, abstractly, and leaves no mark."""

import weakref
from collections.abc import Mapping

from .._base.options import Options
from .._diagnostics.event_log import Request
from .._diagnostics.fixes import Cost, Objection, simulate
from .._execution.plans import Plan
from .._execution.program import SharedExecutables
from .._objects.tracebacks import failing_line
from .._signatures.calls import Call
from .._signatures.generalizing import with_dynamic
from .._signatures.signature import Signature
from .definition import without_effects
from .trace_cache import TraceCache

# Each costs the user's time. Beyond this many, the rest are assumed to go the same way.
_MAX_TRACES = 12


class OptionTrials:
    """Checks and applies the fixes of one Function, which it does not keep alive."""

    def __init__(self, cache: TraceCache) -> None:
        self._cache, self._name = weakref.ref(cache), cache.definition.name

    def _live_cache(self) -> TraceCache:
        if (cache := self._cache()) is None:
            raise ValueError(f"`{self._name}` no longer exists. Write the line in its definition.")
        return cache

    def apply(self, options: Options) -> None:
        self._live_cache().reconfigure(options)

    def try_options(
        self, options: Options, requests: Mapping[Signature, Request]
    ) -> Cost | Objection | None:
        """What `requests` cost under `options`, or why that fails, or None if it cannot be told."""
        original = self._live_cache().definition
        definition = original.private_copy(options)
        definition.has_traced = True
        if any(leaf.get() is None for exact in requests for _, leaf in exact.objects()):
            return None
        try:
            with without_effects():
                plans = _plans(TraceCache(definition), requests)
        except Exception as error:
            added = [name for name in options.dynamic if name not in original.options.dynamic]
            text = f"cannot be dynamic: {failing_line(error) or 'the body'} needs its Python value."
            return Objection("dynamic", f"`{added[0]}` {text}") if len(added) == 1 else None
        if options.pad and not original.options.pad and not any(plan.padding for plan in plans):
            causes = (cause for event in definition.log.events for cause in event.causes)
            reasons = [plan.unpadded for plan in plans]
            reasons += [cause.source for cause in causes if cause.kind == "fallback"]
            reason = next(filter(None, reasons), None)
            return Objection("pad", f"`pad` would not help: {reason}.") if reason else None
        if definition.log.traces > _MAX_TRACES:
            return simulate(options, dict(requests))
        programs = dict.fromkeys(plan.program for plan in plans)
        executables = set(map(SharedExecutables().executable_for, programs))
        return definition.log.traces, len(executables) if original.switch.on else 0


def _plans(cache: TraceCache, requests: Mapping[Signature, Request]) -> list[Plan]:
    plans, dynamic = [], cache.definition.options.dynamic
    for exact, request in requests.items():
        wanted, actual = (with_dynamic(s, dynamic) for s in (request.signature, exact))
        call = Call(wanted, actual, [None] * len(exact.types), has_values=False)
        plans.append(cache.traces_for(call).plan_for(call, traced=False, may_pad=True)[1])
        if cache.definition.log.traces > _MAX_TRACES:
            break
    return plans
