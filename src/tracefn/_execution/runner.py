"""A trace made ready to run: its pure jaxpr, its captures, and what may be donated.

A Runner is built once for each trace. For each call, its `planner` gives the program for the call's
sizes, `gather` gives the inputs, and a `Launch` runs the one on the other.
"""

import copy
import itertools
import time
from collections.abc import Sequence
from typing import Any

import jax

from .._base.jax_types import Aval
from .._base.modes import modes
from .._base.options import Options
from .._guards.impurities import RerunReasons
from .._guards.inputs import LiftedArray
from .._objects.storage.places import Place
from .._signatures.signature import Signature
from .._state.captures import CallTime, Passed
from .._state.discharge import Pure, discharge
from .._state.variable import Variable
from .._state.write_back import Updates
from .._tracing.effects import Effect, Invalidation, Store
from .._tracing.recipes import PassedLeaf
from .._tracing.trace import Trace
from .jit_parameters import devices_of_outputs, jit_parameters_of
from .memory import may_fail_later, size_of
from .passes.long_loops import has_converted_loop
from .plans import Planner
from .replay import has_callbacks

# A Variable of this size is updated in place. For a smaller one, a new buffer costs less than
# making sure that nobody else holds the old one.
_OVERWRITE_FROM_BYTES = 1 << 16
_INTS = (jax.numpy.int32, jax.numpy.uint32)


class Runner:
    """One trace, with all that is worked out once and then used by each of its calls.

    The program's inputs are the trace's captures, followed by the arguments' arrays. A capture is
    an array that the body read outside its arguments, a Variable, a call-time value, or a lifted
    input (`LiftedArray`), which is read from an object or a global on each call.
    """

    def __init__(
        self, name: str, trace: Trace, options: Options, guards: Any, repeats: RerunReasons
    ) -> None:
        """Makes the trace's jaxpr pure, and decides which inputs are donated.

        `repeats` has the reasons, if any, for which the body has to run again on later calls.
        """
        pure = discharge(trace.jaxpr, trace.captures)
        self.name = name
        self.trace = trace
        self.pure = pure
        self.guards = guards
        """The trace's guards, until its `SignatureTraces` takes them over."""
        self.inputs = trace.inputs
        """The index of each leaf of the call that is an input of the program."""
        self.narrowed = _narrowed_leaves(trace)
        """The int leaves that must fit in 32 bits."""
        self.has_callbacks = has_callbacks(pure.jaxpr)
        self.rerun_reasons = repeats
        self.changes_what_it_reads = bool(repeats.candidates)
        self.stores: list[Effect] = trace.effects
        """The effects on the user's objects, less those that were for the first call alone."""
        self.changes_outside: Sequence[tuple[Place, set[int]]] = ()
        """The changed places outside the arguments, with the positions where none may be passed."""
        devices = devices_of_outputs(pure.jaxpr)
        self.output_devices = devices if any(devices) else ()
        self.set_captures(trace.captures)

        # The record fills these in, for profiles and tables.
        self.has_reused = False
        self.seconds = dict.fromkeys(("tracing", "lowering", "xla"), 0.0)
        """The time that the trace and its latest compile took."""
        self.worked_at = time.monotonic()
        """When the Runner last traced or compiled."""
        self.last_compiled: Signature | None = None
        """The exact signature of the last call that compiled."""

        in_place = self._variables_to_update_in_place()
        has_state = bool(pure.written or trace.effects)
        self.may_fail_later = has_state and may_fail_later(pure.jaxpr, sum(in_place.values()))
        """Whether a call must wait for its outputs before it stores them. See `memory`."""
        self.overwritten = [] if self.may_fail_later else list(in_place)
        """The positions of the Variables whose buffers are donated."""
        parameters = jit_parameters_of(name, trace, options, len(pure.jaxpr.outvars))
        self.donated_leaves = [self.inputs[i - len(self.captures)] for i in parameters.donated]
        parameters = parameters._replace(donated=(*self.overwritten, *parameters.donated))
        settings = trace.signature.settings
        self.planner = Planner(
            name, pure, settings, parameters, options, trace.ranges, self.changes_what_it_reads
        )

    def _variables_to_update_in_place(self) -> dict[int, int]:
        """The size in bytes of each large Variable that is written, by its position."""
        pure = self.pure
        sizes = {index: size_of(self.capture_aval(index)) for index in pure.written}
        large = {index: size for index, size in sizes.items() if size >= _OVERWRITE_FROM_BYTES}
        # A run that can fail, or be interrupted, must leave the old values intact.
        if pure.failures or self.has_callbacks or (large and has_converted_loop(pure.jaxpr)):
            return {}
        return large

    def set_captures(self, captures: Sequence[Any]) -> None:
        self.captures = list(captures)
        self._variables = [i for i, c in enumerate(captures) if isinstance(c, Variable | Passed)]
        self._call_time = [i for i, c in enumerate(captures) if isinstance(c, CallTime)]
        self._held = [i for i, c in enumerate(captures) if isinstance(c, LiftedArray)]
        passes_variables = any(isinstance(capture, Passed) for capture in captures)
        self.uses_variables = bool(self._variables)
        self.own_updates = None if passes_variables else self.updates(())
        """The Variables of every call, or None if some are arguments and so vary by call."""

    @property
    def awaits_its_call(self) -> bool:
        """Whether the trace is valid for one call only, and that call has yet to succeed."""
        return any(isinstance(effect, Invalidation) for effect in self.stores)

    @property
    def rolled(self) -> Pure:
        """`pure` as it is differentiated, with its loops rolled if that is asked for."""
        if self.trace.signature.is_general:  # Then each size's program is rolled.
            return self.pure
        plan = self.planner.plan({}, traced=True, may_pad=False)
        return self.pure._replace(jaxpr=plan.program.jaxpr, consts=plan.prefix)

    def held_arrays(self) -> dict[int, Any]:
        """The current value of each lifted input, by its position among the captures."""
        evaluated: dict[Any, list[object]] = {}
        return {i: self.captures[i].read(evaluated, is_guarded=False) for i in self._held}

    def as_of_now(self) -> "Runner":
        """A Runner that keeps the current arrays of the lifted inputs that the body only reads."""
        stored = {x.place.id for x in self.trace.effects if isinstance(x, Store)}
        arrays = {
            index: jax.numpy.asarray(array)
            for index, array in self.held_arrays().items()
            if self.captures[index].source.place.id not in stored
        }
        if not arrays:
            return self
        frozen = copy.copy(self)
        frozen.set_captures([arrays.get(index, c) for index, c in enumerate(self.captures)])
        return frozen

    def capture_aval(self, index: int) -> Aval:
        return self.pure.jaxpr.invars[len(self.pure.consts) + index].aval

    def variable(self, index: int, leaves: Sequence[Any]) -> Variable:
        """The Variable that is the capture at `index`, in a call with these leaves."""
        capture = self.captures[index]
        return leaves[capture.leaf] if isinstance(capture, Passed) else capture

    def updates(self, leaves: Sequence[Variable | jax.typing.ArrayLike]) -> Updates:
        used = {index: self.variable(index, leaves) for index in self._variables}
        return Updates(self.name, used, self.pure.written)

    def read_call_time_values(self, evaluated: dict[Any, list[object]]) -> None:
        for index in self._call_time if modes.frame is None else ():
            self.captures[index].read(evaluated)

    def gather(self, leaves: Sequence[object], evaluated: dict[Any, list[object]]) -> list[Any]:
        """The inputs of one call. A Variable is left in its place, for `Updates` to read."""
        inputs = self.captures + [leaves[index] for index in self.inputs]
        for index in (*self._call_time, *self._held):
            inputs[index] = inputs[index].read(evaluated)
        return inputs


def _narrowed_leaves(trace: Trace) -> list[int]:
    """The 32-bit int leaves that the program computes with, and does not merely return."""
    jaxpr = trace.jaxpr
    results = trace.results
    variables = zip(trace.inputs, jaxpr.invars[len(trace.captures) :], strict=True)
    ints = {id(x): leaf for leaf, x in variables if getattr(x.aval, "dtype", None) in _INTS}
    if not ints or trace.frame.keeps_types:
        return []
    carried = {
        results.leaves[i].output for i, x in results.carried.items() if type(x) is PassedLeaf
    }
    outputs = (atom for position, atom in enumerate(jaxpr.outvars) if position not in carried)
    used = itertools.chain(outputs, *(equation.invars for equation in jaxpr.eqns))
    return sorted({ints[id(atom)] for atom in used if id(atom) in ints})
