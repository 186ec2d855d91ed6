"""Runs one trace: gathers its inputs, enters a program, and puts its outputs where they go."""

import collections
import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ._checks import report_failure
from ._compat import with_consts_as_inputs
from ._modes import modes
from ._options import Options
from ._placing import placement_of
from ._plans import Plan, Planner
from .runtime._initialization import initializer
from .runtime._replay import has_callbacks
from .runtime._state import discharge
from .signatures._calls import Call
from .tracing._frames import TOP_LEVEL, init_scope
from .tracing._trace import CallTime, Passed, Trace, is_state
from .tracing._variable import Variable

# Below this a copy costs less than making sure that nobody else holds the buffer.
OVERWRITE_FROM_BYTES = 1 << 16

Enter = Callable[[list[Any], list[Any]], None]
"""Runs a program on its inputs, and appends the outputs, as one item, to the second list."""

_consume = collections.deque[Any](maxlen=0).extend
_value_of = operator.attrgetter("_value")


class Runner:
    def __init__(
        self, name: str, trace: Trace, options: Options, guards: Any, pure: Any = None
    ) -> None:
        self.name = name
        self.trace = trace
        self.guards = guards
        self.inputs = trace.inputs
        self.pure = pure or discharge(trace.jaxpr, trace.captures)
        self.has_callbacks = has_callbacks(self.pure.jaxpr)
        self.last_compiled: Any = None
        """The exact signature of the last call that compiled."""
        self.set_captures(trace.captures)
        placement = placement_of(name, trace, options, len(self.pure.jaxpr.outvars))
        self.donated_leaves = [self.inputs[i - len(self.captures)] for i in placement.donated]
        # A run that can fail must leave the old values intact.
        safe = not (self.pure.failures or self.has_callbacks)
        self._overwritten = [i for i in self.pure.written if safe and self._is_large(i)]
        placement = placement._replace(donated=(*self._overwritten, *placement.donated))
        self.planner = Planner(name, self.pure, trace.signature.settings, placement, options.pad)
        self._keeps_placement = False

    def set_captures(self, captures: Sequence[Any]) -> None:
        self.captures = list(captures)
        self._variables = [i for i, c in enumerate(captures) if isinstance(c, Variable | Passed)]
        self._call_time = [i for i, c in enumerate(captures) if isinstance(c, CallTime)]
        self._passes_variables = any(isinstance(capture, Passed) for capture in captures)
        self._own = self._resolve(()) if not self._passes_variables else None
        self.is_plain = not (
            any(map(is_state, captures)) or self.pure.failures or self.has_callbacks
        ) and not (self.trace.write_backs)
        """Whether a call is nothing but inputs in and outputs out."""

    def capture_aval(self, index: int) -> Any:
        return self.pure.jaxpr.invars[len(self.pure.consts) + index].aval

    def _is_large(self, index: int) -> bool:
        aval = self.capture_aval(index)
        return bool(aval.size * aval.dtype.itemsize >= OVERWRITE_FROM_BYTES)

    def variable(self, index: int, leaves: Sequence[Any]) -> Variable:
        capture = self.captures[index]
        return leaves[capture.leaf] if isinstance(capture, Passed) else capture  # type: ignore[no-any-return]

    def _resolve(self, leaves: Sequence[Any]) -> tuple[list[Variable], list[Variable], list[Any]]:
        """The Variables used, those written, and their locks in an order that cannot deadlock."""
        used = [self.variable(index, leaves) for index in self._variables]
        written = [self.variable(index, leaves) for index in self.pure.written]
        return used, written, [variable._lock for variable in sorted(used, key=id)]

    def gather(self, leaves: Sequence[Any], read: Callable[[Variable], Any] | None) -> list[Any]:
        """The captures' values, then the arguments' arrays. Variables are left to `read`."""
        inputs = self.captures + [leaves[index] for index in self.inputs]
        evaluated: dict[Any, list[Any]] = {}
        for index in self._call_time:
            inputs[index] = inputs[index].read(evaluated)
        for index in self._variables if read else ():
            inputs[index] = read(self.variable(index, leaves))  # type: ignore[misc]
        return inputs

    def run(
        self,
        plan: Plan,
        enter: Enter,
        leaves: Sequence[Any],
        flax_variables: Mapping[int, Any],
        executable: bool = False,
        warm: bool = False,
    ) -> Any:
        """An `executable` overwrites large Variables; only a `warm` one is given their own buffers."""
        nested = modes.frame is not None
        inputs = self.gather(leaves, Variable.read_value if nested else None)
        if plan.padded_inputs is not None:
            from .runtime.padding import pad_array

            for index in range(len(self.captures), len(inputs)):
                if plan.padded_inputs[index]:
                    inputs[index] = pad_array(inputs[index], plan.padded_inputs[index])
        if self._variables and not nested:
            outputs = self._run_with_variables(plan, enter, leaves, inputs, executable, warm)
        else:
            outputs = self._checked(plan, enter, inputs, [])
            for index, value in zip(self.pure.written, self._written(outputs), strict=True):
                self.variable(index, leaves).assign(value)
        if plan.true_outputs is not None:
            from .runtime.padding import cut_array

            outputs = list(map(cut_array, outputs, plan.true_outputs))
        for position, contents in self.trace.write_backs.items():
            _write_back(flax_variables[position], contents.build(outputs, ()))
        return self.trace.results.build(outputs, leaves, plan.sizes, nested)

    def _written(self, outputs: Sequence[Any]) -> Sequence[Any]:
        end = len(outputs) - bool(self.pure.failures)
        return outputs[end - len(self.pure.written) : end]

    def _checked(self, plan: Plan, enter: Enter, inputs: list[Any], done: list[Any]) -> Any:
        """Enters the program, and raises whatever it has to raise before anything is stored."""
        try:
            enter([*plan.prefix, *inputs], done)
            if self.has_callbacks and not any(isinstance(x, jax.core.Tracer) for x in done[0]):
                jax.block_until_ready(done[0])
        except (jax.errors.JaxRuntimeError, RuntimeError, ValueError) as error:
            if self.has_callbacks and type(error).__module__.startswith(("jax", "builtins")):
                last = str(error).strip().splitlines()[-1:]
                error.args = (f"`{self.name}` failed while running: {''.join(last)}",)
            raise
        if self.pure.failures:
            report_failure(done[0][-1], [f.inside(self.name) for f in self.pure.failures])
        return done[0]

    def _run_with_variables(
        self,
        plan: Plan,
        enter: Enter,
        leaves: Sequence[Any],
        inputs: list[Any],
        executable: bool,
        warm: bool,
    ) -> Any:
        used, written, locks = self._own or self._resolve(leaves)
        transformed = get_opaque_trace_state() != TOP_LEVEL
        if transformed:
            used[0]._refuse_staging()
        overwritten = self._overwritten if executable else ()
        done: list[Any] = []
        held: list[Any] = []
        try:
            _consume(map(held.append, filter(_acquire, locks)))
            for index, value in zip(self._variables, map(_value_of, used), strict=True):
                inputs[index] = self.variable(index, leaves)._current() if value is None else value
            if not warm:
                self._keeps_placement |= any(inputs[i].committed for i in self.pure.written)
            for index in overwritten:
                if not (warm and self.variable(index, leaves)._private):
                    inputs[index] = jnp.copy(inputs[index])
            try:
                self._checked(plan, enter, inputs, done)
            except KeyboardInterrupt:
                if done and overwritten:  # The old buffers are gone, so the update must stand.
                    _consume(
                        map(setattr, written, itertools.repeat("_value"), self._written(done[0]))
                    )
                raise
            except ValueError as error:
                _name_devices(self.name, error, used)
                raise
            self._store(written, self._written(done[0]), transformed or not warm)
            for index in overwritten:
                self.variable(index, leaves)._private = True
            if not executable:  # An output may be the very array that a Variable holds.
                _consume(map(setattr, used, itertools.repeat("_private"), itertools.repeat(None)))
            return done[0]
        finally:
            _consume(map(_release, held))

    def _store(self, written: Sequence[Variable], values: Sequence[Any], careful: bool) -> None:
        if careful or self._keeps_placement:
            values = [v._placed(v._concrete(x)) for v, x in zip(written, values, strict=True)]
        if modes.rehearsal is not None:
            _consume(map(Variable._store, written, values))
        else:  # All in one step of the interpreter, which an interrupt cannot split.
            _consume(map(setattr, written, itertools.repeat("_value"), values))

    def initialize_variables(self, call: Call | None) -> None:
        """Gives the Variables that the trace left pending their values, in one computation."""
        pending, jaxpr, prefix = self.trace.frame.pending, self.pure.jaxpr, list(self.pure.consts)
        signature = self.trace.signature
        if signature.is_general and call is not None:
            from .runtime._sizes import specialize

            closed = specialize(jaxpr, signature.sizes_in(call.exact) or {}, differentiable=False)
            jaxpr, prefix = with_consts_as_inputs(closed), [*closed.consts, *prefix]
        end = len(self.trace.jaxpr.outvars)
        positions, compute = initializer(jaxpr, slice(end - len(pending), end))
        first = len(prefix) + len(self.captures)
        if call is None:
            needed = [self.inputs[position - first] for position in positions if position >= first]
            needed += [
                c.leaf
                for i, c in enumerate(self.captures, len(prefix))
                if i in positions and isinstance(c, Passed)
            ]
            if needed:
                raise ValueError(
                    f"A Variable that `{self.name}` creates starts from the argument "
                    f"`{signature.structure.leaf_path(needed[0])}`, but `get_concrete_function` "
                    "runs nothing. Call the Function once first."
                )
        waiting = {id(entry.variable) for entry in pending}

        def read(variable: Variable) -> Any:
            if variable is None or id(variable) in waiting:
                return None if variable is None else np.zeros(variable.shape, variable.dtype)
            return variable.read_value()

        leaves = call.leaves if call is not None else [None] * len(signature.types)
        inputs = prefix + self.gather(leaves, read)
        needed_inputs = [inputs[position] for position in positions]
        frame = modes.frame
        stuck = frame is not None and frame.state != get_opaque_trace_state()
        escapes = stuck and not any(isinstance(x, jax.core.Tracer) for x in needed_inputs)
        # Inside a loop or a transformation, a traced value could not reach the outer trace.
        with init_scope() if escapes else contextlib.nullcontext():
            values = compute(*needed_inputs)
        for entry, value in zip(pending, values, strict=True):
            entry.variable._begin(value, entry.device)


_acquire = operator.methodcaller("acquire")
_release = operator.methodcaller("release")


def _write_back(variable: Any, contents: Any) -> None:
    if isinstance(contents, jax.core.Tracer) and not variable._can_update:
        raise TypeError(
            f"A Flax {type(variable).__name__} is updated under a JAX transformation that it was "
            "not passed through. Use Flax's own `nnx.grad` or `nnx.vmap`, or pass it in."
        )
    variable.set_raw_value(contents)


def _name_devices(name: str, error: ValueError, variables: Sequence[Variable]) -> None:
    placed = {v.name: sorted(map(str, v.devices())) for v in variables if v._value.committed}
    if placed and "devices" in str(error):
        where = "; ".join(f"`{variable}` on {', '.join(on)}" for variable, on in placed.items())
        error.args = (
            f"`{name}` uses values that are committed to different devices. Its Variables are: "
            f"{where}. Put them, and the arguments, on the same devices with `jax.device_put`.",
        )
