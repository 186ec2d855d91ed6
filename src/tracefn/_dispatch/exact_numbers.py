"""Whether Python's arithmetic on an argument gives the same once that is passed at run time.

Python computes in 64 bits, and a program usually in 32: `now - 1.7e9` loses whole seconds.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.extend.core import Literal

from .._base.jax_types import Equation
from .._objects.source_lines import SourceLine, equation_line
from .._signatures.leaf_types import LiteralType
from .._signatures.signature import Signature
from .._tracing.trace import Trace

# Rounding to 32 bits moves `1 - 0.999` by a hundred-thousandth, which nobody minds.
_TOLERANCE = 1e-4
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "abs", "sqrt", "exp", "log", "sign")},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "convert_element_type": lambda x: x,
    "select_n": lambda which, *cases: cases[int(which)],
}
_Pair = tuple[Any, Any]
"""A number as Python has it, and as the program does."""


def inexact_line(trace: Trace, recorded: Signature) -> SourceLine | bool:
    """The first line whose result differs for a recorded call, True if it has none, else False."""
    variables = dict(zip(trace.inputs, trace.jaxpr.invars[len(trace.captures) :], strict=True))
    known: dict[object, _Pair] = {}
    for index, leaf in enumerate(recorded.types):
        if isinstance(leaf, LiteralType) and index in variables:
            known[variables[index]] = _both(leaf.value, leaf.value, variables[index].aval)
    with np.errstate(all="ignore"):
        differing = _evaluate(trace.jaxpr, known)
    return False if differing is None else equation_line(differing) or True


def _both(exact: Any, rounded: Any, aval: Any) -> _Pair:
    dtype = aval.dtype
    wide = np.float64 if np.issubdtype(dtype, np.floating) else dtype
    return np.asarray(exact).astype(wide), np.asarray(rounded).astype(dtype)


def _evaluate(jaxpr: Any, known: dict[object, _Pair]) -> Equation | None:
    """Adds to `known` what is computed from it and from constants. Stops at what differs."""
    for equation in jaxpr.eqns:
        atoms = equation.invars
        is_python = all(isinstance(x, Literal) or x in known for x in atoms)
        if not is_python or all(isinstance(x, Literal) for x in atoms):
            continue
        operands = [
            _both(x.val, x.val, x.aval) if isinstance(x, Literal) else known[x] for x in atoms
        ]
        name, outputs = equation.primitive.name, equation.outvars
        if name == "jit":
            inner = equation.params["jaxpr"].jaxpr
            values: dict[object, _Pair] = dict(zip(inner.invars, operands, strict=True))
            if _evaluate(inner, values) is not None:
                return equation
            pairs = zip(outputs, inner.outvars, strict=True)
            known.update(
                (x, values[y]) for x, y in pairs if not isinstance(y, Literal) and y in values
            )
        elif (name in _OPERATIONS or name == "integer_pow") and not outputs[0].aval.shape:
            operate = _OPERATIONS.get(name) or (lambda x, y=equation.params["y"]: x**y)
            exact, rounded = (operate(*side) for side in zip(*operands, strict=True))
            known[outputs[0]] = pair = _both(exact, rounded, outputs[0].aval)
            is_narrow = outputs[0].aval.dtype.itemsize < 4  # It has met an array, as in Python.
            if not (is_narrow or np.allclose(*pair[::-1], rtol=_TOLERANCE, atol=0, equal_nan=True)):
                return equation
    return None
