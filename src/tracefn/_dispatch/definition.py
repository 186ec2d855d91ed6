"""A body with its options: the one place where it is traced, and the trace accounted for."""

import contextlib
import copy
import dataclasses
import functools
import sys
import time
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax

from .._base.config import config
from .._base.errors import FrozenValueWarning, WouldRunBody
from .._base.events import Cause, Event
from .._base.modes import XlaSwitch, modes, using
from .._base.options import EVERYTHING, Options, parameter_of
from .._diagnostics.budgets import admit
from .._diagnostics.event_log import EventLog
from .._diagnostics.lineage import Lineage
from .._diagnostics.record import record
from .._diagnostics.storms import history_of
from .._execution.initial_values import initialize_variables
from .._execution.runner import Runner
from .._guards.guards import Guards
from .._guards.reads import Premises
from .._objects.containers import StateLeaf, split
from .._objects.keys import is_array
from .._shapes.symbolic import Range
from .._signatures.binding import Argument, Binder, code_of, layers, without_defaults
from .._signatures.calls import Call, Expected, describe_call
from .._signatures.input_signature import fixed_types
from .._signatures.jit_calls import as_jit_passes, has_untraceable_leaf
from .._signatures.signature import Signature
from .body_runs import BodyRun, Lessons, TraceAgain, quietly


def source_of(fn: object) -> Hashable:
    """What a definition does, whatever its comments and line numbers."""
    return _source(code_of(fn))


def _source(code: object) -> Hashable:
    if not isinstance(code, types.CodeType):
        return repr(code)
    return code.co_code, code.co_names, code.co_varnames, tuple(map(_source, code.co_consts))


def _arrives_as_is(default: object, jax_arrays_do: bool) -> bool:
    if type(default) is tuple:
        return all(_arrives_as_is(item, jax_arrays_do) for item in default)
    if isinstance(default, StateLeaf | jax.Array):
        return jax_arrays_do or isinstance(default, StateLeaf)
    return (
        not is_array(default) and isinstance(default, Hashable) and split(default) is None
    ) or default is None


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
        self.lessons = Lessons()
        self.read_parameters()

    def private_copy(self, options: Options | None = None) -> "Definition":
        """One to try things on. Its traces count for nothing, and nobody hears of them."""
        options = dataclasses.replace(options or self.options, max_traces=None)
        twin = Definition(self.fn, self.name, options, self.instance, is_private=True)
        twin.log.tried_for = self.log.tried_for or self.log
        twin.has_traced, twin.lessons = self.has_traced, copy.deepcopy(self.lessons)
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
        named = [parameter_of(path) for path in options.dynamic if path != EVERYTHING]
        binder.require_parameters(named, "dynamic")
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
        dynamic = self.dynamic_paths(arguments)
        if self.options.jit is not None:
            arguments = as_jit_passes(arguments, len(args), self.options.jit, self.name)
        elif not all(argument.sources for argument in arguments):
            arguments = self._without_python_defaults(arguments, dynamic)
        try:
            call = describe_call(arguments, fixed, dynamic, allow_specs=specs)
        except (TypeError, ValueError) as error:
            self._let_jax_refuse(args, kwargs)
            error.args = (f"{self.name}(): {error}",)
            raise
        if self.options.jit is not None and has_untraceable_leaf(call):
            self._let_jax_refuse(args, kwargs)
        return call

    def _let_jax_refuse(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """For `tracefn.jit`: raises what `jax.jit` does for these arguments, if it does."""
        if self.options.jit is not None:
            static = self.options.jit.static
            blank = functools.wraps(self.fn)(lambda *args, **kwargs: None)
            jitted = jax.jit(blank, static_argnums=static.numbers, static_argnames=static.names)
            jitted.trace(*args, **kwargs)

    def dynamic_paths(self, arguments: Sequence[Argument]) -> Collection[str]:
        """Those under which Python numbers are passed at run time."""
        if self.options.jit is not None:
            return (EVERYTHING,)
        asked_for = self.binder.covered(self.options.dynamic, arguments)
        return {*asked_for, *self.lessons.counters} if self.lessons.counters else asked_for

    def on_lost_change(self) -> Callable[[ValueError], None] | None:
        """`jax.jit` loses a change to an argument in silence, so `tracefn.jit` warns once."""

        def warn(error: ValueError) -> None:
            self.log.warn_once(str(error), FrozenValueWarning(str(error)), None)

        return warn if self.options.jit is not None else None

    def _without_python_defaults(
        self, arguments: list[Argument], dynamic: Collection[str]
    ) -> list[Argument]:
        """A default that a trace would change, such as a dict or a NumPy array, is left out."""
        asked_for = {*self.fixed, *map(parameter_of, dynamic), *self.options.donate_argnames}
        arrays_stay = not self.lessons.needs_real_defaults
        # One that cannot be passed by keyword has to go with the one before it.
        dropped_before = False

        def stays(argument: Argument) -> bool:
            nonlocal dropped_before
            parameter = self.binder.signature.parameters.get(argument.name)
            by_position = parameter is not None and parameter.kind is parameter.POSITIONAL_ONLY
            is_kept = argument.name in asked_for or _arrives_as_is(argument.value, arrays_stay)
            is_kept &= not (by_position and dropped_before)
            dropped_before |= not is_kept
            return is_kept

        return without_defaults(arguments, stays)

    def learn_of_real_defaults(self, call: Call, error: Exception) -> bool:
        """Whether tracing may have failed on a default array, which is left as it is from now."""
        is_about_tracers = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        is_about_tracers |= hasattr(error, "_tracefn_inputs")
        has_any = any(not a.sources and not _arrives_as_is(a.value, False) for a in call.arguments)
        if self.lessons.needs_real_defaults or not (has_any and is_about_tracers):
            return False
        self.lessons.needs_real_defaults = True
        return True

    def find_guards(self, signature: Signature, known: Premises | None = None) -> Guards:
        moving = self.lessons.moving | (modes.frame.moving if modes.frame else set())
        constant = frozenset(self.options.assume_constant)
        premises = Premises(constant, moving=frozenset(moving - self.lessons.fixed))
        if known is not None:
            premises = premises.union(known._replace(moving=frozenset()))
        return Guards(self.body(), self.name, signature, self.instance is not None, premises)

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
        with record.tracing_for(self.log.tried_for or self.log):
            return self._trace(signature, causes, call, guards, defers, ranges)

    def _trace(
        self,
        signature: Signature,
        causes: Sequence[Cause],
        call: Call | None,
        guards: Guards | None,
        defers: bool,
        ranges: Mapping[str, Range] | None,
    ) -> Runner:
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
        """Traces until it is settled which of the arrays outside the arguments are inputs."""
        if modes.asking:
            raise WouldRunBody
        started = time.perf_counter()
        guards, fixed = guards or self.find_guards(signature), set(self.lessons.fixed)
        while True:
            run, known = BodyRun(self, signature, guards, defers, ranges), guards.reads.premises
            try:
                with self._accounted(signature, causes):
                    run.trace()
            except TraceAgain as again:
                causes = [*causes, again.cause]
            except Exception:
                self.lessons.fixed = fixed  # It was not for want of real arrays.
                raise
            else:
                if (cause := run.learn_from_stores()) is None:
                    runner = run.finish()
                    runner.seconds["tracing"] = time.perf_counter() - started
                    return runner
                causes, known = [cause], known.union(run.premises())
            guards = self.find_guards(signature, known)

    @contextlib.contextmanager
    def _accounted(self, signature: Signature, causes: Sequence[Cause]) -> Iterator[None]:
        log, text, started = self.log, signature.brief, time.perf_counter()
        admit(log, Event("trace", text, tuple(causes), 0.0))
        try:
            yield
        except TypeError as error:
            if self.options.autograph:
                from .._autograph import note_unconverted

                note_unconverted(error)
            raise
        finally:
            # A run that is undone and repeated at once is part of the next one.
            if not isinstance(sys.exception(), TraceAgain):
                seconds = time.perf_counter() - started
                log.record(Event("trace", text, tuple(causes), seconds, log.calls), signature)


@contextlib.contextmanager
def without_effects() -> Iterator[None]:
    """For a trial: what the body prints, warns of or writes to Variables comes to nothing."""
    written: dict[int, Any] = {}
    try:
        with using(trial=written, eager=False, recorders=()), quietly():
            yield
    finally:
        for variable, value in written.values():
            variable._store(value)
