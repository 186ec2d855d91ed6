"""Runs the part of a first trace that computes its new Variables' values."""

import contextlib
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from .._base.compat import with_consts_as_inputs
from .._base.modes import modes
from .._signatures.calls import Call
from .._state.frames import init_scope
from .._state.variable import Variable
from .._tracing.trace import Passed
from .initialization import initializer
from .runner import Runner


def initialize_variables(runner: Runner, call: Call | None) -> None:
    """Gives the Variables that the trace left pending their values, in one computation."""
    pending, jaxpr, prefix = runner.trace.frame.pending, runner.pure.jaxpr, list(runner.pure.consts)
    signature = runner.trace.signature
    if signature.is_general and call is not None:
        from .._shapes.specializing import specialize

        closed = specialize(jaxpr, signature.sizes_in(call.exact) or {}, differentiable=False)
        jaxpr, prefix = with_consts_as_inputs(closed), [*closed.consts, *prefix]
    end = len(runner.trace.jaxpr.outvars)
    positions, compute = initializer(jaxpr, slice(end - len(pending), end))
    first = len(prefix) + len(runner.captures)
    if call is None:
        needed = [runner.inputs[position - first] for position in positions if position >= first]
        needed += [
            c.leaf
            for i, c in enumerate(runner.captures, len(prefix))
            if i in positions and isinstance(c, Passed)
        ]
        if needed:
            raise ValueError(
                f"A Variable that `{runner.name}` creates starts from the argument "
                f"`{signature.structure.leaf_path(needed[0])}`, but `get_concrete_function` "
                "runs nothing. Call the Function once first."
            )
    waiting = {id(entry.variable) for entry in pending}

    def read(variable: Variable) -> Any:
        if variable is None or id(variable) in waiting:
            return None if variable is None else np.zeros(variable.shape, variable.dtype)
        return variable.read_value()

    leaves = call.leaves if call is not None else [None] * len(signature.types)
    inputs = prefix + runner.gather(leaves, read)
    needed_inputs = [inputs[position] for position in positions]
    frame = modes.frame
    stuck = frame is not None and frame.state != get_opaque_trace_state()
    escapes = stuck and not any(isinstance(x, jax.core.Tracer) for x in needed_inputs)
    # Inside a loop or a transformation, a traced value could not reach the outer trace.
    with init_scope() if escapes else contextlib.nullcontext():
        values = compute(*needed_inputs)
    for entry, value in zip(pending, values, strict=True):
        entry.variable._begin(value, entry.device)
