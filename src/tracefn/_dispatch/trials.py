"""Tries other options on the recorded signatures, abstractly, and leaves no mark."""

import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.modes import using
from .._base.options import Options
from .._diagnostics.event_log import Request
from .._diagnostics.fixes import Cost, Objection, simulate
from .._execution.program import SharedExecutables
from .._objects.tracebacks import failing_line
from .._signatures.calls import Call
from .._signatures.generalizing import with_dynamic
from .._signatures.signature import Signature
from .definition import Definition

# Each costs the user's time. Beyond this many, the rest are assumed to go the same way.
_MAX_TRACES = 12


@contextlib.contextmanager
def _without_effects() -> Iterator[None]:
    written: dict[int, Any] = {}
    try:
        with (
            using(rehearsal=written, eager=False, recorders=()),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        for variable, value in written.values():
            variable._store(value)


def rehearse(
    original: Definition, options: Options, requests: Mapping[Signature, Request], cache_type: Any
) -> Cost | Objection | None:
    """What `requests` cost under `options`, or why that fails, or None if it cannot be told."""
    trial = dataclasses.replace(options, max_traces=None)
    definition = Definition(original.fn, original.name, trial, original.instance)
    definition.ledger.is_private = definition.has_traced = True
    cache, executables = cache_type(definition), SharedExecutables()
    compiles, programs, padded = set(), set(), False
    unpadded = None
    try:
        with _without_effects():
            for exact, request in requests.items():
                if any(leaf.get() is None for _, leaf in exact.objects()):
                    return None
                wanted, actual = (
                    with_dynamic(s, options.dynamic) for s in (request.signature, exact)
                )
                call = Call(wanted, actual, [None] * len(exact.types), has_values=False)
                _, plan = cache.concrete_for(call)._entry.plan_for(call, False, True)
                padded = padded or plan.padding is not None
                unpadded = unpadded or plan.unpadded
                if plan.program not in programs:
                    programs.add(plan.program)
                    compiles.add(executables.executable_for(plan.program))
                if definition.ledger.traces > _MAX_TRACES:
                    break
    except Exception as error:
        added = [name for name in options.dynamic if name not in original.options.dynamic]
        line = failing_line(error) or "the body"
        text = f"cannot be dynamic: {line} needs its Python value."
        return Objection("dynamic", f"`{added[0]}` {text}") if len(added) == 1 else None
    if options.pad and not original.options.pad and not padded:
        causes = (cause for event in definition.ledger.events for cause in event.causes)
        reason = unpadded or next((c.source for c in causes if c.kind == "fallback"), None)
        return Objection("pad", f"`pad` would not help: {reason}.") if reason else None
    if definition.ledger.traces > _MAX_TRACES:
        return simulate(options, dict(requests))
    return definition.ledger.traces, len(compiles) if original.switch.on else 0
