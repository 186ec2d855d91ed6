"""The full path of a call, stage by stage. Start reading here.

The first `add(x, y)` comes to `call_function`, which builds its signature, traces the body, runs
the program, and writes a fast path. The next call with the same types is served by that fast path
and never comes here. A call comes here again if its types are new, a guard fails, or it is made
under a JAX transformation or a mode such as `run_eagerly`.
"""

from .._base.config import config
from .._base.errors import FrozenValueWarning, RetracingWarning
from .._base.events import Cause
from .._base.modes import modes
from .._compat.jax.settings import flags
from .._compat.jax.tracers import can_trace
from .._objects.keys import is_tracer
from .._objects.source.lines import calling_line, warn_at
from .._record.event_log import EventLog
from .._record.option_changes import Request
from .._record.storms import WINDOW, CallHistory
from .._reports.explanation import storm_warning
from .._signatures.calls import Call
from .._state.python_numbers import operand_behind
from .fast_path.cached_calls import CachedCalls
from .fast_path.generator import argument_tests, fast_path_for
from .flat_calls import read_call
from .plain_calls import call_plainly
from .prepared_calls import PreparedCall
from .signature_traces import SignatureTraces
from .trace_cache import TraceCache
from .trials import OptionTrials


def call_function(cache: TraceCache, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Calls the Function that owns `cache`."""
    definition = cache.definition
    log = definition.log
    is_nested = modes.frame is not None

    if flags.jax_disable_jit and definition.options.jit is not None:
        return definition.body()(*args, **kwargs)

    # 1. The arguments become a signature and its leaves.
    call = definition.describe(args, kwargs)
    # A trace of its own would know nothing of the Python numbers behind an outer trace's values.
    if is_nested and (modes.trial is not None or _passes_traced_numbers(call)):
        return call_plainly(
            definition.name, definition.converted_body(), call, definition.on_lost_change()
        )
    if modes.eager or config.run_eagerly or flags.jax_disable_jit or not can_trace():
        return call_plainly(definition.name, definition.body(), call, definition.on_lost_change())
    if is_nested:
        return _prepare(cache, call).run()
    log.calls += 1
    log.history.calls += 1
    traces_before = log.traces
    compiles_before = log.compiles

    # 2. The signature finds its traces. If it has none, or a guard fails, the body is traced.
    # 3. The trace becomes the program for these sizes: as it is, specialised, or padded.
    prepared = _prepare(cache, call)
    traces = prepared.traces
    matcher = None if modes.recorders else argument_tests(args, kwargs, prepared)

    # 4. The program runs, compiling if it must, and its effects are applied.
    result = prepared.run()

    # 5. The next call like this one can skip the stages above.
    guards = traces.guards
    if guards is not None and traces in cache and not guards.invalidated_by:
        source = fast_path_for(matcher, prepared, guards.others_hold, log.history)
        if source is not None:
            cache.cached_calls.add(args, kwargs, prepared.call, source)

    # 6. A call that traced or compiled is remembered for fixes, and may set off the warning.
    has_traced = log.traces > traces_before
    if has_traced or log.compiles > compiles_before:
        log.trials = log.trials or OptionTrials(cache)
        _report_miss(log, prepared, has_traced)
    else:
        traces.hits += 1
    return result


def call_concrete(
    traces: SignatureTraces,
    cached_calls: CachedCalls,
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    """Calls a ConcreteFunction. It has its traces already, and keeps them whatever changes."""
    call = read_call(traces.definition.binder, traces.signature, args, kwargs)
    prepared = PreparedCall.of(traces, call)
    _warn_of_frozen_value(prepared)
    if modes.frame is not None:
        return prepared.run()
    traces.definition.log.calls += 1
    # Without guards, only the full path checks the types of lifted inputs, and gives the warning.
    needs_full_path = prepared.runner.held_arrays() or prepared.runner.changes_what_it_reads
    matcher = None if needs_full_path else argument_tests(args, kwargs, prepared)
    result = prepared.run()
    traces.hits += 1
    source = fast_path_for(matcher, prepared, None, CallHistory())
    if source is not None:
        cached_calls.add(args, kwargs, call, source)
    return result


def _prepare(cache: TraceCache, call: Call) -> PreparedCall:
    """Finds or makes the trace and the program. It retraces if a call-time value has a new size."""
    call, traces = cache.traces_for(call)
    prepared = PreparedCall.of(traces, call)
    change = prepared.read_call_time_values()
    if change is None:
        return prepared
    cache.drop(traces.signature, Cause("size", change.name, change.before, change.after))
    return PreparedCall.of(cache.traces_for(call)[1], call)


def _warn_of_frozen_value(prepared: PreparedCall) -> None:
    """Warns that a ConcreteFunction repeats a value for which its Function would retrace."""
    guards = prepared.traces.guards
    log = prepared.traces.definition.log
    frozen = prepared.runner.rerun_reasons.frozen
    if frozen and guards and guards.invalidated_by:
        warning = FrozenValueWarning(frozen[0].frozen(log.name, "this ConcreteFunction"))
        log.warn_once("ConcreteFunction", warning, frozen[0].line)


def _warn_that_body_runs_each_call(log: EventLog, prepared: PreparedCall) -> None:
    impurity = prepared.runner.rerun_reasons.frozen[0]
    log.runs_each_call = True
    warning: Warning = RetracingWarning(impurity.each_call(log.name))
    if prepared.is_staged:
        warning = FrozenValueWarning(impurity.frozen(log.name, "the `jit` or the loop around it"))
    log.warn_once((prepared.is_staged, impurity.line), warning, impurity.line)


def _report_miss(log: EventLog, prepared: PreparedCall, has_traced: bool) -> None:
    """Notes a call that traced or compiled, and warns if that happens too often."""
    log.note_request(prepared.call.exact, Request(prepared.call.signature, log.calls))
    repeats = prepared.runner.rerun_reasons
    if repeats.confirmed or (repeats.frozen and prepared.is_staged):
        _warn_that_body_runs_each_call(log, prepared)
        return
    # With `jax.jit` it is usual to wrap a function anew for each of a few calls.
    if log.options.jit is not None and log.calls == 1 and log.history.calls <= WINDOW:
        return
    # Otherwise JAX has only compiled for a transformation, such as `jax.grad`.
    if (has_traced or prepared.uses_executable) and log.history.should_warn_of_miss():
        warn_at(storm_warning(log), calling_line())


def _passes_traced_numbers(call: Call) -> bool:
    """Whether an argument is a traced value that stands for a Python number."""
    return any(map(operand_behind, filter(is_tracer, call.leaves)))
