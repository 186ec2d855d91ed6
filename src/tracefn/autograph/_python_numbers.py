"""Finds arithmetic in a traced turn that Python would have done itself, had it been unrolled."""

from typing import Any

import jax
from jax.extend.core import Literal, jaxprs_in_params

from tracefn.autograph._context import Unroll
from tracefn.autograph._regions import Outcome
from tracefn.autograph._trees import Slot

_GROWING_PRIMITIVES = frozenset({"mul", "pow", "integer_pow", "shift_left", "square"})
# A position times a factor this small, as in `x[2 * i]`, stays far from the limit of an int32.
_SMALL_FACTOR = 64


def may_overflow(closed: Any) -> bool:
    """Whether ints that stand for Python's unbounded ones are multiplied."""
    jaxpr = getattr(closed, "jaxpr", closed)
    for equation in jaxpr.eqns:
        if any(map(may_overflow, jaxprs_in_params(equation.params))):
            return True
        if equation.primitive.name not in _GROWING_PRIMITIVES:
            continue
        aval = equation.outvars[0].aval
        scaled = equation.primitive.name == "mul" and any(
            isinstance(operand, Literal) and abs(operand.val) <= _SMALL_FACTOR
            for operand in equation.invars
        )
        if aval.weak_type and aval.dtype.kind == "i" and not scaled:
            return True
    return False


def is_python_state(slot: Slot) -> bool:
    """Whether a carried value starts as something that Python or NumPy can compute with."""
    return not isinstance(slot.sources[0], jax.Array)


def check_python_numbers(outcome: Outcome, carried: list[Slot], visible: list[Slot]) -> None:
    """Raises `Unroll` if one of the `visible` values, such as a count, depends on no array."""
    jaxpr = outcome.jaxpr.jaxpr
    output_of = dict(zip(outcome.outputs, jaxpr.outvars, strict=True))
    inputs = jaxpr.invars[2:]  # after "running" and the position
    from_arrays = {*jaxpr.constvars, *inputs[len(carried) :]}

    def depends(var: Any) -> bool:
        return not isinstance(var, Literal) and var in from_arrays

    def is_data(slot: Slot) -> bool:
        return depends(output_of.get(id(slot.sources[1])))

    # A carried number depends on an array as soon as the value for its next turn does.
    size = -1
    while size != len(from_arrays):
        size = len(from_arrays)
        for slot, var in zip(carried, inputs, strict=False):
            if not is_python_state(slot) or is_data(slot):
                from_arrays.add(var)
        for equation in jaxpr.eqns:
            if any(map(depends, equation.invars)):
                from_arrays.update(equation.outvars)
    if not all(map(is_data, visible)):
        raise Unroll("it computes a Python number")
