"""Finds arithmetic in a traced turn that Python would have done itself, had it been unrolled."""

from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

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


def constant_outputs(closed: Any, leading: int, feedback: dict[int, int | None]) -> list[int]:
    """The positions of the outputs that depend on no array.

    The first `leading` inputs are Python numbers. So are the keys of `feedback`, unless the
    output that each one is given on the next turn depends on an array.
    """
    jaxpr = closed.jaxpr
    numbers = {*range(leading), *feedback}
    while True:
        from_arrays = {*jaxpr.constvars}
        from_arrays.update(var for index, var in enumerate(jaxpr.invars) if index not in numbers)

        def depends(var: Any, known: set[Any] = from_arrays) -> bool:
            return not isinstance(var, Literal) and var in known

        for equation in jaxpr.eqns:
            if any(map(depends, equation.invars)):
                from_arrays.update(equation.outvars)
        constant = [index for index, var in enumerate(jaxpr.outvars) if not depends(var)]
        promoted = {
            index
            for index, output in feedback.items()
            if index in numbers and output is not None and output not in constant
        }
        if not promoted:
            return constant
        numbers -= promoted
