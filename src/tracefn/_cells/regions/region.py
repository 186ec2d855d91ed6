"""A region: a supervised Function for some array work, and the way in which it is called.

A call first runs the host's steps: the Python and NumPy arithmetic that traces have found.
It passes their values to the Function as keywords, beside the arguments, and then rebuilds the
results from the program's outputs.

When the Function has no trace for a call, it asks `Region._admit` first. That may teach the region
to pass something as an input, such as a number that has changed. The call is then made again.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from ..._api.function import Function
from ..._base.config import config
from ..._base.errors import BudgetError, CheckError, Declined, RetracingWarning
from ..._base.events import Cause, Event
from ..._base.modes import modes
from ..._base.options import Options, parameter_of
from ..._compat.jax.settings import flags, is_debugging_numbers
from ..._compat.jax.tracers import can_trace
from ..._objects.signal_handlers import raise_if_from_handler
from ..._objects.storage.roles import PlaceRole
from ..._signatures.calls import Call
from ..._state.python_numbers import as_operand
from .admission import TraceAdmission, is_changed_number
from .closures import ClosureConverter
from .code import RegionCode
from .errors import GraphBreak, NotWorthTracing, RetryCall
from .host_values import HostProgram
from .supervisor import RegionSupervisor, reason_for

_NAME = "this cell"
_MAX_RETRIES = 16


@dataclasses.dataclass
class Counts:
    """What a region has cost."""

    calls: int = 0
    traces: int = 0
    compiles: int = 0

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(
            self.calls - other.calls, self.traces - other.traces, self.compiles - other.compiles
        )


def most_of(counts: Iterable[Counts]) -> Counts:
    """The largest of each count. These are a cell's, so that 1 trace means "none traced twice"."""
    columns = zip((0, 0, 0), *map(dataclasses.astuple, counts), strict=True)
    return Counts(*map(max, columns))


class Region:
    """The array work of one span or one loop, as a Function."""

    def __init__(self, code: RegionCode, options: Options, checks_numerics: bool) -> None:
        """Compiles the region's statements, and wraps them in a supervised Function."""
        self.code = code
        self._supervisor = supervisor = RegionSupervisor(code, options.roll_loops, self._admit)
        self.function = Function(supervisor.body, spelling=options.spelling, **options.changed())
        self.function.__setstate__(_NAME)
        self.definition = self.function._definition
        self.definition.supervisor = supervisor
        self.definition.checks_numerics = checks_numerics
        self.definition.has_traced = True  # So that creating a Variable raises.
        self.log = self.definition.log
        self._closures = ClosureConverter()
        self._converters: dict[str, Callable[[Any], object]] = dict.fromkeys(
            code.carried, as_operand
        )
        """What is applied to some of the arguments before each call, by parameter."""
        self._calls = 0
        self._causes: Sequence[Cause] = ()
        self.use_for(code, ())

    def use_for(self, code: RegionCode, dynamic: Iterable[str]) -> None:
        """Makes this the region of `code`, which computes the same as its own, and counts afresh.

        `dynamic` are the parameters and paths whose numbers the user has asked to be inputs.
        """
        self.code = code
        self._supervisor.varying.update(code.varying)
        self._supervisor.dynamic.update(dynamic)
        self._uncounted = Counts(self._calls, self.log.traces, self.log.compiles)
        self._calls_before_use = self.log.calls
        self.start_run()

    def expect_to_change(self, names: Iterable[str]) -> None:
        """Makes inputs of the arrays that helpers read in these globals."""
        places = ((id(self.code.scope.namespace), name) for name in names)
        self.definition.hints.roles.add(PlaceRole.LIFTED, places)

    def start_run(self) -> None:
        """Resets what holds for only one run of the cell."""
        self._admission = TraceAdmission()
        self._first_functions: dict[str, Callable[[], object]] = {}
        self._counts_before_run = self.counts
        self._calls_before_run = self.log.calls

    @property
    def counts(self) -> Counts:
        """The costs that the user is shown. `_call_settling` and `continue_call` leave some out."""
        return Counts(self._calls, self.log.traces, self.log.compiles) - self._uncounted

    @property
    def counts_of_run(self) -> Counts:
        return self.counts - self._counts_before_run

    def events(self, of_run: bool = False) -> list[Event]:
        """The events since this text of the cell first ran, or only those of its latest run."""
        since = self._calls_before_run if of_run else self._calls_before_use
        return [event for event in list(self.log.events) if event.call > since]

    # Calls.

    def call(self, *arguments: object) -> list[object]:
        """Returns the region's results, or raises `Declined` having done nothing."""
        admission = self._admission
        admission.visits += 1
        if admission.visits > 2:
            return self._call(arguments)
        self._find_fresh_functions(arguments)
        return self._call(arguments) if admission.visits == 1 else self._call_settling(arguments)

    def continue_call(self, *arguments: object) -> list[object]:
        """Runs the next chunk of a loop, which is not counted as another call."""
        results = self.call(*arguments)
        self._uncounted.calls += 1
        return results

    def _call_settling(self, arguments: Sequence[object]) -> list[object]:
        """Makes the second call, whose retrace is not counted: a loop's types settle only then."""
        before = self.counts
        try:
            return self._call(arguments)
        finally:
            added = self.counts - before
            if before.traces:
                self._uncounted.traces += added.traces
            if before.compiles:
                self._uncounted.compiles += added.compiles

    def _call(self, arguments: Sequence[object], retries: int = _MAX_RETRIES) -> list[object]:
        """Runs the host's steps and calls the Function. Retries if a failure taught something."""
        program = self._supervisor.program
        self._supervisor.failure = None
        try:
            given = self._converted(arguments) if self._converters else arguments
            values = given
            if program.steps:
                values = program.run(given)
                computed = {name: values[at] for name, at in program.inputs.items()}
                outputs = self.function(*given, **computed)
            else:
                outputs = self.function(*given)
            if len(values) - len(given) != len(program.steps):  # A trace has just added steps.
                values = program.run(given)
            self._calls += 1
            return outputs.recipes(outputs.arrays, values)
        except (BudgetError, RetracingWarning, NotWorthTracing, GraphBreak):
            raise
        except Exception as error:
            raise_if_from_handler(error)
            checks_numerics = self.definition.checks_numerics or modes.check_numerics
            if isinstance(error, CheckError) and checks_numerics:
                raise
            if not retries:
                raise GraphBreak("its traces do not settle") from None
            self._learn_from(error)
        return self._call(arguments, retries - 1)

    def _converted(self, arguments: Sequence[object]) -> list[object]:
        converters = self._converters
        named = zip(self.code.parameters, arguments, strict=True)
        return [converters[name](x) if name in converters else x for name, x in named]

    def _learn_from(self, error: Exception) -> None:
        """Returns if the call that raised `error` is worth making again, and else declines it."""
        supervisor = self._supervisor
        failure = supervisor.failure
        if isinstance(error, RetryCall):
            return
        if isinstance(error, Declined):
            raise GraphBreak(str(error))
        if failure is not None and not supervisor.static.issuperset(failure.numbers):
            # The trace may work with these numbers as constants.
            supervisor.static.update(failure.numbers)
            supervisor.program = HostProgram(len(self.code.parameters))
            self.function.clear_cache()  # Its recipes point into the old steps.
            return
        if failure is not None:
            raise GraphBreak(reason_for(error), failure.position) from None
        # No trace failed, so this call's own values may be at fault, as an int that is too large.
        if not self._calls or self._admission.count_miss(is_new=True):
            raise GraphBreak(reason_for(error)) from None
        raise NotWorthTracing from None

    # Whether to trace, and with which inputs.

    def _admit(self, call: Call, causes: Sequence[Cause]) -> Sequence[Cause]:
        """Raises unless this call is worth a trace. Returns the causes to record for that trace."""
        admission = self._admission
        if modes.trial is not None:
            return causes
        if admission.admitted_visit != admission.visits:
            self._causes = causes  # Those of a retry would be about the region's own changes.
            has_new_inputs = not self.code.is_loop and self._add_inputs(call, causes)
            is_general = has_new_inputs or self.definition.options.relaxes
            admission.admit(call, causes, self.log.traces, is_general)
            if has_new_inputs:
                raise RetryCall
        return self._causes

    def _add_inputs(self, call: Call, causes: Sequence[Cause]) -> bool:
        """Makes inputs of the numbers and functions that have changed. Returns whether it did."""
        dynamic = self._supervisor.dynamic
        hints = self.definition.hints
        before = (
            len(dynamic),
            len(self._converters),
            len(hints.roles.places(PlaceRole.LIFTS_NUMBER)),
        )
        hints.roles.add(PlaceRole.LIFTED | PlaceRole.LIFTS_NUMBER, hints.rebound_numbers)
        arguments = {argument.name: argument.value for argument in call.arguments}
        for cause in causes:
            name = parameter_of(cause.path)
            if type(arguments.get(name)) is FunctionType:
                if self._admission.visits > 1:  # Between runs, a new function is just an edit.
                    self._converters[name] = self._closures.flattened
            elif is_changed_number(cause):
                dynamic.add(cause.path)
        return before != (
            len(dynamic),
            len(self._converters),
            len(hints.roles.places(PlaceRole.LIFTS_NUMBER)),
        )

    def _find_fresh_functions(self, arguments: Sequence[object]) -> None:
        """Converts the closures of the arguments that seem to be a new function on each visit."""
        for name, value in zip(self.code.parameters, arguments, strict=True):
            if type(value) is FunctionType and not self.code.is_loop:
                first = self._first_functions.setdefault(name, weakref.ref(value))
                if first() is not value or (name in self.code.varying and value.__closure__):
                    self._converters[name] = self._closures.flattened


def must_run_plainly() -> bool:
    """Whether no region may run: tracing is off, or the user wants to see each operation."""
    is_eager = config.run_eagerly or modes.eager or flags.jax_disable_jit or not can_trace()
    return bool(is_eager or is_debugging_numbers())
