"""Computes the initial values of the Variables that a trace created, and nothing else."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from .._jaxprs.interpreter import bind, evaluate


def initializer(jaxpr: Any, outputs: slice) -> tuple[list[int], Callable[..., list[Any]]]:
    """The inputs that some outputs of an open jaxpr need, and one computation of those outputs."""
    needed = {atom for atom in jaxpr.outvars[outputs] if not isinstance(atom, Literal)}
    live = set()
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            live.add(id(equation))
            needed.update(atom for atom in equation.invars if not isinstance(atom, Literal))
    positions = [index for index, variable in enumerate(jaxpr.invars) if variable in needed]

    def rule(equation: Any, operands: Sequence[Any]) -> Any:
        return bind(equation, operands) if id(equation) in live else [None] * len(equation.outvars)

    @jax.jit
    def initialize_variables(*values: Any) -> list[Any]:
        given = dict(zip(positions, values, strict=True))
        inputs = [given.get(index) for index in range(len(jaxpr.invars))]
        return evaluate(jaxpr, (), inputs, rule)[outputs]  # type: ignore[no-any-return]

    return positions, initialize_variables
