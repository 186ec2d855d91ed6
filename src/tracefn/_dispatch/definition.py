"""A body with its options: the one place where it is traced, and the trace accounted for."""

import contextlib
import dataclasses
import io
import time
import types
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax

from .._base.config import config
from .._base.errors import FrozenValueWarning
from .._base.events import Cause, Event
from .._base.modes import XlaSwitch, modes, using
from .._base.options import Options
from .._diagnostics.budgets import admit
from .._diagnostics.event_log import EventLog
from .._diagnostics.lineage import Lineage
from .._diagnostics.storms import history_of
from .._execution.initial_values import initialize_variables
from .._execution.runner import Runner
from .._guards.anatomy import users_parts
from .._guards.epoch import epoch_for
from .._guards.guards import Guards
from .._jaxprs.interpreter import equations
from .._objects.ownership import is_user_function, warn_at
from .._shapes.symbolic import Range
from .._signatures.binding import Binder, layers
from .._signatures.calls import Call, Expected, describe_call
from .._signatures.input_signature import fixed_types
from .._signatures.signature import Signature
from .._state.captures import CallTime
from .._state.frames import Frame
from .._tracing.trace import Trace, trace_body


def code_of(fn: object) -> object:
    """The code that identifies a definition, whatever wraps it."""
    functions = [layer for layer in layers(fn) if isinstance(layer, types.FunctionType)]
    return functions[-1].__code__ if functions else fn


def source_of(fn: object) -> Hashable:
    """What a definition does, whatever its comments and line numbers."""
    return _source(code_of(fn))


def _source(code: object) -> Hashable:
    if not isinstance(code, types.CodeType):
        return repr(code)
    return code.co_code, code.co_names, code.co_varnames, tuple(map(_source, code.co_consts))


class Definition:
    """A body with its name, options and records: all that a Function is, apart from its traces.

    For a method, `instance` is a weak reference to its object.
    """

    def __init__(
        self,
        fn: Callable[..., object],
        name: str,
        options: Options,
        instance: Callable[[], object] | None = None,
        is_private: bool = False,
    ) -> None:
        self.fn, self.name, self.options, self.instance = fn, name, options, instance
        self.switch = XlaSwitch(options.jit_compile and config.jit_compile)
        self.log = EventLog(name, options, history_of(code_of(fn)), is_private)
        self.lineage = Lineage(self.log)
        self.has_traced = self.checks_numerics = False
        self.read_parameters()

    def private_copy(self, options: Options | None = None) -> "Definition":
        """One to try things on. Its traces count for nothing, and nobody hears of them."""
        options = dataclasses.replace(options or self.options, max_traces=None)
        twin = Definition(self.fn, self.name, options, self.instance, is_private=True)
        twin.has_traced = self.has_traced
        return twin

    def rename(self, name: str) -> None:
        self.name = self.log.name = name
        self.read_parameters()

    def change_options(self, options: Options, reason: str) -> None:
        self.options = options
        self.log.start_over(options)
        self.lineage.start_over(Cause("cache_cleared", after=reason))
        self.read_parameters()

    def body(self) -> Callable[..., Any]:
        if self.instance is None:
            return self.fn
        instance = self.instance()
        if instance is None:
            raise ReferenceError(f"`{self.name}` has to trace again, but its object is gone.")
        return types.MethodType(self.fn, instance)

    def converted_body(self) -> Callable[..., object]:
        if not self.options.autograph:
            return self.body()
        from .._autograph import convert  # On first use, to keep `import tracefn` quick.

        return convert(self.body())

    def read_parameters(self) -> None:
        """Checks the options against the body's parameters."""
        binder, options = Binder(self.body(), self.name), self.options
        binder.require_parameters(options.dynamic, "dynamic")
        binder.require_parameters(options.donate_argnames, "donate_argnames")
        self.fixed: Mapping[str, Expected] = {}
        if options.input_signature is not None:
            self.fixed = fixed_types(binder, options.input_signature, self._takes_self(binder))
        self._binder, self._parameters_from = binder, self._parameter_sources()

    def _takes_self(self, binder: Binder) -> bool:
        """Whether the body is a method that has not been bound yet."""
        if self.instance is not None or not isinstance(self.fn, types.FunctionType):
            return False
        scope = self.fn.__qualname__.rpartition(".")[0]
        in_class = bool(scope) and not scope.endswith("<locals>")
        return in_class and binder.positional[:1] in (["self"], ["cls"])

    def _parameter_sources(self) -> list[object]:
        names = ("__code__", "__defaults__", "__kwdefaults__")
        sources = [getattr(layer, name, None) for layer in layers(self.fn) for name in names]
        defaults = [v for source in sources if isinstance(source, dict) for v in source.values()]
        return [*sources, *defaults, jax.dtypes.canonicalize_dtype(float)]

    @property
    def binder(self) -> Binder:
        """It follows `%autoreload`, which swaps a function's code and defaults."""
        now, before = self._parameter_sources(), self._parameters_from
        if len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True)):
            self.read_parameters()
        return self._binder

    def describe(self, args: Sequence[Any], kwargs: Mapping[str, Any], specs: bool = False) -> Call:
        """The call with these arguments. With `specs` they may be specs, or left to the options."""
        binder, fixed = self.binder, self.fixed
        if specs and fixed:
            arguments = binder.bind_or_fill(args, kwargs, {n: e.tree for n, e in fixed.items()})
        else:
            arguments = binder.bind(args, kwargs)
        dynamic = binder.covered(self.options.dynamic, arguments)
        try:
            return describe_call(arguments, fixed, dynamic, allow_specs=specs)
        except (TypeError, ValueError) as error:
            error.args = (f"{self.name}(): {error}",)
            raise

    def find_guards(self, signature: Signature) -> Guards:
        return Guards(self.body(), self.name, signature, weak_self=self.instance is not None)

    def trace(
        self,
        signature: Signature,
        causes: Sequence[Cause],
        call: Call | None,
        guards: Guards | None = None,
        defers: bool = False,
        ranges: Mapping[str, Range] | None = None,
    ) -> Runner:
        """Runs the body for `signature`. Without a `call`, there are no argument values."""
        runner = self._run_body(signature, causes, guards, defers, ranges)
        frame = runner.trace.frame
        if frame.pending and not defers:
            initialize_variables(runner, call)
        if frame.error is not None:
            error, frame.error = frame.error, None
            try:
                raise error
            finally:
                del error
        self.has_traced = True
        if frame.created and not defers:
            if modes.frame is not None:
                modes.frame.created += frame.created
            names = ", ".join(dict.fromkeys(variable.name for variable in frame.created[:5]))
            try:
                created = Cause("variables_created", "", "", names)
                runner = self._run_body(signature, [created], ranges=ranges)
                runner.trace.frame.created = frame.created
            except BaseException:
                self.has_traced = False
                raise
        return runner

    def _run_body(
        self,
        signature: Signature,
        causes: Sequence[Cause],
        guards: Guards | None = None,
        defers: bool = False,
        ranges: Mapping[str, Range] | None = None,
    ) -> Runner:
        log, body = self.log, self.body()
        text, started = str(signature), time.perf_counter()
        admit(log, Event("trace", text, tuple(causes), 0.0))
        guards = guards or self.find_guards(signature)
        frame = Frame(self.name, may_create=not self.has_traced, defers=defers)
        frame.autograph, frame.dynamic = self.options.autograph, self.options.dynamic
        try:
            with guards.reads.host_sources.watch():
                epoch = epoch_for(guards.reads.helper_inputs)
                trace = trace_body(self.converted_body(), signature, frame, epoch, ranges)
        except TypeError as error:
            if self.options.autograph:
                from .._autograph import note_unconverted

                note_unconverted(error)
            raise
        finally:
            seconds = time.perf_counter() - started
            log.record(Event("trace", text, tuple(causes), seconds, log.calls))
        self._warn_of_frozen_values(guards, frame)
        guards = guards.after_trace(body, signature, _exempt_from_guards(trace))
        log.partly_guarded.update(dict.fromkeys(guards.reads.partly_guarded))
        return Runner(self.name, trace, self.options, guards)

    def _warn_of_frozen_values(self, guards: Guards, frame: Frame) -> None:
        found = guards.reads.host_sources.warning(self.name)
        if found is None or modes.trial is not None:
            return
        message, line = found
        if line not in frame.frozen_lines:  # An inner Function may have said it already.
            frame.frozen_lines.add(line)
            warn_at(FrozenValueWarning(message), line)


def _exempt_from_guards(trace: Trace) -> Iterator[Hashable]:
    for inner in trace.frame.inner:
        if inner.guards is not None:
            yield from inner.guards.reads.unguarded
    at_call_time = [c.value.fn for c in trace.captures if isinstance(c, CallTime)]
    for equation in equations(trace.jaxpr):
        if "callback" in equation.params:
            at_call_time += users_parts([equation.params["callback"]], is_user_function)
    yield from (code for code in map(code_of, at_call_time) if isinstance(code, types.CodeType))


@contextlib.contextmanager
def without_effects() -> Iterator[None]:
    """For a trial: what the body prints, warns of or writes to Variables comes to nothing."""
    written: dict[int, Any] = {}
    try:
        with (
            using(trial=written, eager=False, recorders=()),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        for variable, value in written.values():
            variable._store(value)
