"""Runs one trace: gathers its inputs, enters a program, and puts its outputs where they go."""

import copy
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from .._base.compat import with_consts_as_inputs
from .._base.errors import BudgetError, CancelledError
from .._base.jax_messages import callback_failure
from .._base.jax_types import Aval
from .._base.modes import modes
from .._base.options import Options
from .._guards.body_writes import Target
from .._guards.held_arrays import HeldArray
from .._guards.volatile import Volatile
from .._objects.containers import may_update_flax, set_flax_contents
from .._objects.keys import any_tracer
from .._state.captures import CallTime, Passed, is_state
from .._state.checks import report_failure
from .._state.discharge import Pure, discharge
from .._state.variable import Variable
from .._state.write_back import Updates
from .._tracing.argument_changes import write_attribute
from .._tracing.held_state import refuse_transformed
from .._tracing.trace import Trace
from .handover import devices_of_outputs, handover_of
from .plans import Plan, Planner
from .replay import has_callbacks

# Below this a copy costs less than making sure that nobody else holds the buffer.
OVERWRITE_FROM_BYTES = 1 << 16

Enter = Callable[[list[Any], list[Any]], None]
"""Runs a program on its inputs, and appends the outputs, as one item, to the second list."""


class Runner:
    """Calls one trace: gathers its captures, runs a program, and writes the new state back."""

    def __init__(self, name: str, trace: Trace, options: Options, guards: Any) -> None:
        self.name = name
        self.trace = trace
        self.guards = guards
        self.inputs = trace.inputs
        pure = discharge(trace.jaxpr, trace.captures)
        is_general = trace.signature.is_general  # Then each size's program is rolled.
        self.pure = pure = _rolled(pure) if options.roll_loops and not is_general else pure
        self.has_callbacks = has_callbacks(pure.jaxpr)
        self.after_first_run: Callable[[], None] | None = None
        """Makes Python's changes to what the body reads, which wait for a call to succeed."""
        self.changes_what_it_reads = self.has_reused = False
        self.changes_outside: Sequence[Target] = ()
        """Those that an argument would miss, if it were the container that is changed."""
        self.volatile: Sequence[Volatile] = ()
        """Why the body has to run on each call."""
        self.seconds = dict.fromkeys(("tracing", "lowering", "xla"), 0.0)
        """What its trace and its latest compile took."""
        self.worked_at = time.monotonic()
        """When it last traced or compiled."""
        self.last_compiled: Any = None
        """The exact signature of the last call that compiled."""
        end = len(pure.jaxpr.outvars) - bool(pure.failures)
        self._new_values = slice(end - len(pure.written), end)
        devices = devices_of_outputs(pure.jaxpr)
        self._output_devices = devices if any(devices) else ()
        self.set_captures(trace.captures)
        handover = handover_of(name, trace, options, len(pure.jaxpr.outvars))
        self.donated_leaves = [self.inputs[i - len(self.captures)] for i in handover.donated]
        # A run that can fail must leave the old values intact.
        safe = not (pure.failures or self.has_callbacks)
        self._overwritten = [index for index in pure.written if safe and self._is_large(index)]
        handover = handover._replace(donated=(*self._overwritten, *handover.donated))
        settings = trace.signature.settings
        self.planner = Planner(name, pure, settings, handover, options, trace.ranges)

    def set_captures(self, captures: Sequence[Any]) -> None:
        self.captures = list(captures)
        self._variables = [i for i, c in enumerate(captures) if isinstance(c, Variable | Passed)]
        self._call_time = [i for i, c in enumerate(captures) if isinstance(c, CallTime)]
        self._held = [i for i, c in enumerate(captures) if isinstance(c, HeldArray)]
        passes_variables = any(isinstance(capture, Passed) for capture in captures)
        self._own_updates = None if passes_variables else self._updates(())

    @property
    def is_plain(self) -> bool:
        """Whether a call is nothing but inputs in and outputs out."""
        writes = self.trace.write_backs or self.trace.stores or self.after_first_run
        special = self.pure.failures or self.has_callbacks or self._held or writes
        return not (special or self._output_devices or any(map(is_state, self.captures)))

    def held_arrays(self) -> dict[int, Any]:
        """What the captures that are read on each call now are, by position."""
        evaluated: dict[Any, list[object]] = {}
        return {i: self.captures[i].read(evaluated, is_guarded=False) for i in self._held}

    def as_of_now(self) -> "Runner":
        """One with today's arrays in the place of those inputs that it does not also store."""
        stored = {store.target.place for store in self.trace.stores}
        arrays = {
            index: jax.numpy.asarray(array)
            for index, array in self.held_arrays().items()
            if self.captures[index].source.place not in stored
        }
        if not arrays:
            return self
        twin = copy.copy(self)
        twin.set_captures([arrays.get(index, c) for index, c in enumerate(self.captures)])
        return twin

    def capture_aval(self, index: int) -> Aval:
        return self.pure.jaxpr.invars[len(self.pure.consts) + index].aval

    def _is_large(self, index: int) -> bool:
        aval = self.capture_aval(index)
        return bool(aval.size * aval.dtype.itemsize >= OVERWRITE_FROM_BYTES)

    def variable(self, index: int, leaves: Sequence[Any]) -> Variable:
        capture = self.captures[index]
        return leaves[capture.leaf] if isinstance(capture, Passed) else capture

    def _updates(self, leaves: Sequence[Variable | jax.typing.ArrayLike]) -> Updates:
        used = {index: self.variable(index, leaves) for index in self._variables}
        return Updates(self.name, used, self.pure.written, self._new_values)

    def gather(
        self, leaves: Sequence[object], read: Callable[[Variable], object] | None
    ) -> list[Any]:
        """The captures' values, then the arguments' arrays. Variables are left to `read`."""
        inputs = self.captures + [leaves[index] for index in self.inputs]
        evaluated: dict[Any, list[object]] = {}
        for index in (*self._call_time, *self._held):
            inputs[index] = inputs[index].read(evaluated)
        if read is not None:
            for index in self._variables:
                inputs[index] = read(self.variable(index, leaves))
        return inputs

    def run(
        self,
        plan: Plan,
        enter: Enter,
        leaves: Sequence[Any],
        flax_variables: Mapping[int, object],
        executable: bool = False,
        warm: bool = False,
        staged: bool = False,
    ) -> Any:
        """`executable` says that `enter` leads to one, and `warm` that it will not compile.

        A `staged` call is being recorded to run later.
        """
        nested = modes.frame is not None
        inputs = self.gather(leaves, Variable.read_value if nested else None)
        stores = self.trace.stores
        if stores and not (nested or executable) and (staged or any_tracer(inputs)):
            refuse_transformed(self.name, stores)
            stores = ()
        if plan.padding is not None:
            plan.padding.pad(inputs)
        if self._variables and not nested:
            updates = self._own_updates or self._updates(leaves)
            checked = functools.partial(self._enter_and_check, plan, enter)
            outputs = updates.run(checked, inputs, self._overwritten if executable else None, warm)
        else:
            outputs = self._enter_and_check(plan, enter, inputs, [])
            for index, value in zip(self.pure.written, outputs[self._new_values], strict=True):
                self.variable(index, leaves).assign(value)
        if plan.padding is not None:
            outputs = plan.padding.cut(outputs)
        if executable and self._output_devices:
            placed = zip(outputs, self._output_devices, strict=True)
            outputs = [x if device is None else jax.device_put(x, device) for x, device in placed]
        for position, contents in self.trace.write_backs.items():
            _write_back(flax_variables[position], contents.build(outputs, ()))
        for position, name, contents in self.trace.module_writes:
            if position not in flax_variables:
                raise TypeError(
                    f"`{self.name}` changes an NNX module, so call the Function itself."
                )
            write_attribute(flax_variables[position], name, contents.build(outputs, flax_variables))
        for store in stores:
            store.target.write(store.contents.build(outputs, ()))
        if self.after_first_run is not None:
            finish, self.after_first_run = self.after_first_run, None
            finish()
        return self.trace.results.build(outputs, leaves, plan.sizes, staged)

    def _enter_and_check(
        self, plan: Plan, enter: Enter, inputs: list[object], done: list[Any]
    ) -> Any:
        """Raises whatever the program has to raise, before anything is stored."""
        try:
            enter([*plan.prefix, *inputs], done)
            if self.has_callbacks and not any_tracer(done[0]):
                jax.block_until_ready(done[0])
        except (BudgetError, CancelledError):
            raise
        except (RuntimeError, ValueError) as error:
            if self.has_callbacks and (cause := callback_failure(error)):
                raise type(error)(f"`{self.name}` failed in a host callback: {cause}") from error
            raise
        if self.pure.failures:
            report_failure(done[0][-1], [f.inside(self.name) for f in self.pure.failures])
        return done[0]


def _rolled(pure: Pure) -> Pure:
    from .rolling import rolled

    if (closed := rolled(pure.jaxpr)) is None:
        return pure
    return pure._replace(jaxpr=with_consts_as_inputs(closed), consts=(*closed.consts, *pure.consts))


def _write_back(variable: Any, contents: Any) -> None:
    if isinstance(contents, jax.core.Tracer) and not may_update_flax(variable):
        raise TypeError(
            f"A Flax {type(variable).__name__} is updated under a JAX transformation that it was "
            "not passed through. Use Flax's own `nnx.grad` or `nnx.vmap`, or pass it in."
        )
    set_flax_contents(variable, contents)
