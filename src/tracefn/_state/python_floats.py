"""Keeps all 64 bits of the Python floats that are known only at run time.

The user's code holds an ordinary JAX scalar, which any library can take. Beside it travel the
float's bits, as two uint32, and Python's operators compute with those. So a program has no 64-bit
type outside one primitive, and JAX never narrows it.
"""

import functools
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._compat.jax.versions import enable_x64, varying_axes, varying_over
from .._jaxprs.interpreter import with_type
from .._objects.keys import is_tracer

BITS = jax.ShapeDtypeStruct((2,), np.uint32)
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
OPERATIONS = COMPARISONS | {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "abs": "absolute",
}
"""NumPy's name for each of Python's operations."""
PLACES = range(23)
"""The numbers of decimal places whose power of ten is exact as a float."""

stand_ins: dict[int, tuple[Callable[[], object], jax.Array]] = {}
"""By id, the live traced values that stand for Python floats, each with its bits."""


def has_wide_floats() -> bool:
    """Whether the device computes with 64 bits."""
    return jax.default_backend() in ("cpu", "gpu")


def _bits_of(number: float) -> np.ndarray:
    return np.array([number], np.float64).view(np.uint32)


def bits_behind(value: object) -> jax.Array | np.ndarray | None:
    """The bits of the Python number that `value` is, or of the float that it stands for."""
    if isinstance(value, float | int):
        return _bits_of(value)
    reference, bits = stand_ins.get(id(value), (None, None))
    return bits if reference is not None and reference() is value else None


def is_traced_float(value: object) -> bool:
    return id(value) in stand_ins and not isinstance(value, float | int)


def float_from(bits: jax.Array) -> float:
    return float(jax.device_get(bits).view(np.float64)[0])


def track_float(value: jax.Array, bits: jax.Array) -> jax.Array:
    """Notes that the tracer `value` stands for the float with these bits, and returns it."""
    if is_tracer(value):
        stand_ins[id(value)] = weakref.ref(value, functools.partial(stand_ins.pop, id(value))), bits
    return value


def with_bits(bits: jax.Array) -> jax.Array:
    """A traced value that stands for the float with these bits."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    return track_float(with_type(_bind("positive", dtype, bits), dtype, weak=True), bits)


def compute(name: str, *operands: jax.Array | np.ndarray) -> jax.Array:
    """Applies one of the `OPERATIONS` to the bits of floats, and to ints."""
    if name in COMPARISONS:
        return _bind(OPERATIONS[name], np.dtype(bool), *operands)
    return with_bits(_bind(OPERATIONS[name], BITS.dtype, *operands))


def bits_of_int(value: jax.Array) -> jax.Array:
    """The bits of a traced int as a float."""
    return _bind("positive", BITS.dtype, value)


def is_nonzero(bits: jax.Array) -> jax.Array:
    """The float's truth. One that is too small for 32 bits is still true."""
    return compute("ne", bits, _bits_of(0.0))


def rounded(bits: jax.Array | np.ndarray) -> jax.Array:
    """The nearest int, as `round` gives it."""
    dtype = jax.dtypes.canonicalize_dtype(int)
    return with_type(_bind("rint", dtype, bits), dtype, weak=True)


def rounded_to(bits: jax.Array | np.ndarray, places: int) -> jax.Array:
    """What `round` gives for one of the `PLACES`."""
    return with_bits(_bind("round_to", BITS.dtype, bits, _bits_of(10.0**places)))


def _round_to(library: ModuleType, value: Any, scale: Any) -> Any:
    """Rounds to the decimal place `1 / scale` as Python does, with `library` as NumPy.

    A product that looks like a tie may not be one. Its rounding error, by Dekker's algorithm, says
    on which side it lies.
    """
    scaled = value * scale
    high, low = _halves(value)
    scale_high, scale_low = _halves(scale)
    error = (high * scale_high - scaled) + high * scale_low + low * scale_high + low * scale_low
    nudge = library.where(scaled % 1 == 0.5, library.sign(error) / 4, 0)
    return library.where(abs(scaled) < 2.0**53, library.rint(scaled + nudge) / scale, value)


def _halves(value: Any) -> tuple[Any, Any]:
    """Splits a float into two of at most 26 significant bits, whose products are exact."""
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


def _bind(function: str, dtype: np.dtype, *operands: jax.Array | np.ndarray) -> jax.Array:
    """Applies NumPy's `function` in 64 bits, as one `python_float` primitive.

    An operand is the bits of a float, or an int. The result is bits too if `dtype` is that of
    `BITS`.
    """
    are_bits = tuple(operand.shape == BITS.shape for operand in operands)
    result = python_float.bind(*operands, function=function, dtype=dtype, are_bits=are_bits)
    axes = frozenset[object]().union(*(varying_axes(jax.typeof(x)) for x in operands))
    return varying_over(result, tuple(axes)) if axes else result


def _evaluate(
    library: ModuleType, *operands: Any, function: str, dtype: np.dtype, are_bits: tuple[bool, ...]
) -> Any:
    """What the primitive computes. `library` is NumPy on the host, and `jax.numpy` in lowering."""
    floats = [
        operand.view(np.float64)[..., 0] if is_bits else operand.astype(np.float64)
        for operand, is_bits in zip(operands, are_bits, strict=True)
    ]
    apply = (
        functools.partial(_round_to, library)
        if function == "round_to"
        else getattr(library, function)
    )
    result = library.asarray(apply(*floats))
    return result[..., None].view(dtype) if dtype == BITS.dtype else result.astype(dtype)


def _on_host(*operands: jax.Array, **params: Any) -> jax.Array:
    with np.errstate(all="ignore"):
        arrays = (np.array(jax.device_get(operand), order="C") for operand in operands)
        return jax.device_put(_evaluate(np, *arrays, **params))


def _abstract_eval(
    *avals: Any, function: str, dtype: np.dtype, are_bits: tuple[bool, ...]
) -> object:
    batch = avals[0].shape[: -1 if are_bits[0] else None]
    return jax.core.ShapedArray(batch + BITS.shape if dtype == BITS.dtype else batch, dtype)


def _lower(context: object, *operands: object, **params: object) -> Any:
    rule: Any = mlir.lower_fun(functools.partial(_evaluate, jnp), multiple_results=False)
    with enable_x64(True):
        return rule(context, *operands, **params)


def _batch(operands: Any, axes: Any, **params: object) -> tuple[jax.Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    moved = (batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True))
    return python_float.bind(*moved, **params), 0


python_float = Primitive("python_float")
python_float.def_impl(_on_host)
python_float.def_abstract_eval(_abstract_eval)
ad.defjvp(python_float, None, None)
batching.primitive_batchers[python_float] = _batch
mlir.register_lowering(python_float, _lower)
