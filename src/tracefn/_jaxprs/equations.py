"""Walks a jaxpr and the jaxprs nested in it."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation at any depth, visiting a shared jaxpr once."""
    pending, seen = [getattr(jaxpr, "jaxpr", jaxpr)], set()
    while pending:
        for equation in pending.pop().eqns:
            yield equation
            for inner in jaxprs_in_params(equation.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append(inner)
