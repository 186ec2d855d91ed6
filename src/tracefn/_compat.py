"""Everything that differs between the supported versions of JAX."""

from typing import Any


def scan_layout(equation: Any) -> tuple[int, int]:
    """How many of a `scan` equation's operands are constants, and how many are carried."""
    params = equation.params
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    body = params["jaxpr"].jaxpr
    carried = sum(
        outer.aval.ndim == inner.aval.ndim
        for outer, inner in zip(equation.outvars, body.outvars, strict=True)
    )
    unscanned = sum(
        outer.aval.ndim == inner.aval.ndim
        for outer, inner in zip(equation.invars, body.invars, strict=True)
    )
    return unscanned - carried, carried
