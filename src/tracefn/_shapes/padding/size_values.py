"""Sizes used as numbers, such as `0.6 * n`, which Python computes in double precision.

Single precision would put `arange(25) < 0.6 * 25` off by one. So a formula in one size is
tabulated for the whole bucket, and a formula in several may only scale an array.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._base.jax_types import Aval
from ..._jaxprs.interpreter import bind, with_type
from ..specializing import Unsupported, python_arithmetic, python_literal
from ..symbolic import size_names
from .extents import Extents

_SCALINGS = ("mul", "div")


@dataclass(frozen=True)
class SizeValue:
    """A scalar that depends only on true sizes."""

    array: Any
    names: frozenset[str]
    table: Any  # With one name, Python's value at each true size.
    is_rounded: bool = False  # Whether `array` may differ from Python's value.


def with_weak_type(x: Any, aval: Aval) -> jax.Array:
    """`x`, with the dtype and weak type of `aval`."""
    return with_type(x, aval.dtype, aval.weak_type)


def size_value(extents: Extents, equation: Any, operands: Sequence[object]) -> SizeValue | None:
    """The result of an equation, if it depends only on true sizes."""
    name = equation.primitive.name
    if name == "dim_as_value":
        dim = equation.params["dim"]
        names = size_names(dim)
        table = extents.every_value(dim) if len(names) == 1 else None
        return SizeValue(with_weak_type(extents.true(dim), equation.outvars[0].aval), names, table)
    sized = [operand for operand in operands if isinstance(operand, SizeValue)]
    if not sized:
        return None
    converts = name == "convert_element_type"
    if converts and sized[0].is_rounded and sized[0].table is None:
        if not jnp.issubdtype(equation.params["new_dtype"], jnp.floating):
            return None
        return replace(sized[0], array=bind(equation, [sized[0].array])[0])
    pairs = zip(equation.invars, operands, strict=True)
    numbers = [x.table if isinstance(x, SizeValue) else python_literal(atom) for atom, x in pairs]
    literals = sum(python_literal(atom) is not None for atom in equation.invars)
    operation = python_arithmetic(equation)
    if operation is None or len(sized) + literals < len(operands):
        return None
    names = frozenset().union(*(operand.names for operand in sized))
    if len(names) == 1:
        with np.errstate(all="ignore"):
            table = operation(*numbers)
    elif converts or name in _SCALINGS:
        table = None
    else:
        raise Unsupported("does float arithmetic on several padded sizes")
    (array,) = bind(equation, [x.array if isinstance(x, SizeValue) else x for x in operands])
    return SizeValue(array, names, table, not converts or sized[0].is_rounded)


def as_arrays(
    extents: Extents, values: Sequence[Any], user: str | None = None
) -> list[jax.typing.ArrayLike]:
    """The arrays of `values`, for use by the primitive named `user`."""
    return [_as_array(extents, x, user) if isinstance(x, SizeValue) else x for x in values]


def _as_array(extents: Extents, value: SizeValue, user: str | None) -> Any:
    if not value.is_rounded or (value.table is None and user in _SCALINGS):
        return value.array
    if value.table is None:
        raise Unsupported("needs the exact value of a float made from several padded sizes")
    (name,) = value.names
    with np.errstate(over="ignore"):
        table = value.table.astype(value.array.dtype)
    entry = lax.dynamic_index_in_dim(table, extents.true_sizes[name] - 1, keepdims=False)
    return with_weak_type(entry, value.array.aval)
