"""Rules for primitives that combine elements along an axis, and so must not see its padding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.jax_types import Equation
from ..specializing import Unsupported
from .extents import (
    Extents,
    PaddingRule,
    is_padded,
    padded_axes,
    require_unpadded,
)


def identity(operation: str, dtype: Any) -> jax.typing.ArrayLike:
    """The scalar that leaves others unchanged under `operation`."""
    if operation in ("add", "mul"):
        return int(operation == "mul")
    if operation == "and":
        return ~np.zeros((), dtype)
    lowest = operation == "max"
    if dtype == np.bool_:
        return not lowest
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
        return dtype.type(limits.min if lowest else limits.max)
    infinity = -np.inf if lowest else np.inf
    if not jnp.issubdtype(dtype, jnp.floating) or not np.isinf(dtype.type(infinity)):
        raise Unsupported(f"has no neutral value in {dtype}")
    return infinity


def _reduction(operation: str) -> PaddingRule:
    def rule(extents: Extents, equation: Equation, operands: list[jax.Array]) -> list[Any]:
        (x,), (atom,), params = operands, equation.invars, equation.params
        if axes := padded_axes(atom, params["axes"] if "axes" in params else [params["axis"]]):
            x = extents.filled(x, atom, axes, identity(operation, atom.aval.dtype))
        return extents.bind(equation, [x])

    return rule


def _custom_reduction(
    extents: Extents, equation: Equation, operands: list[jax.Array]
) -> list[jax.Array]:
    require_unpadded(equation.invars[0], equation.params["dimensions"])
    return extents.bind(equation, operands)


def _contract(extents: Extents, equation: Any, operands: list[Any], axes: Any) -> list[jax.Array]:
    # Both sides need zeros, since zero times NaN is NaN.
    sides = zip(operands, equation.invars, axes, strict=True)
    return extents.bind(equation, [extents.filled(x, atom, along, 0) for x, atom, along in sides])


def _dot_general(
    extents: Extents, equation: Equation, operands: list[jax.Array]
) -> list[jax.Array]:
    return _contract(extents, equation, operands, equation.params["dimension_numbers"][0])


def _require_fixed_window(equation: Equation) -> None:
    if any(map(is_padded, jax.tree.leaves(dict(equation.params)))):
        raise Unsupported("has a window that depends on a padded size")


def _convolution(
    extents: Extents, equation: Equation, operands: list[jax.Array]
) -> list[jax.Array]:
    (images, kernel), params = equation.invars, equation.params
    (batch, features, *space), (outputs, inputs, *window), _ = params["dimension_numbers"]
    _require_fixed_window(equation)
    require_unpadded(kernel, window)
    # Groups split an axis into equal parts, whose edges padding would move.
    if params["feature_group_count"] != 1:
        require_unpadded(images, [features])
        require_unpadded(kernel, [outputs])
    if params["batch_group_count"] != 1:
        require_unpadded(images, [batch])
        require_unpadded(kernel, [outputs])
    return _contract(extents, equation, operands, ([features, *space], [inputs]))


def _pooling(extents: Extents, equation: Equation, operands: list[jax.Array]) -> list[jax.Array]:
    params = equation.params
    _require_fixed_window(equation)
    steps = ("window_dimensions", "window_strides", "base_dilation")
    mixed = [
        axis
        for axis, edges in enumerate(params["padding"])
        if any(edges) or any(params[name][axis] != 1 for name in steps if name in params)
    ]
    for atom in equation.invars:
        require_unpadded(atom, mixed if atom.aval.ndim else [])
    return extents.bind(equation, operands)


_OPERATIONS = {
    "add": "reduce_sum reduce_or reduce_xor cumsum",
    "mul": "reduce_prod cumprod",
    "and": "reduce_and",
    "max": "reduce_max argmax cummax cumlogsumexp",
    "min": "reduce_min argmin cummin",
}
_POOLINGS = """
    reduce_window reduce_window_max reduce_window_min reduce_window_sum select_and_gather_add
    select_and_scatter_add
"""

RULES: dict[str, PaddingRule] = {
    **{name: _reduction(kind) for kind, names in _OPERATIONS.items() for name in names.split()},
    **dict.fromkeys(_POOLINGS.split(), _pooling),
    "conv_general_dilated": _convolution,
    "dot_general": _dot_general,
    "reduce": _custom_reduction,
}
