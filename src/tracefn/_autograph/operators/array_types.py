"""The array type that a value gets when a run-time branch or loop passes it on, and casts to it.

`lax.cond` and `lax.while_loop` need one type on every path. A Python number may adapt to the other
path's dtype, as it would in `jax.numpy`. An array never does.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.jax_types import DType, Size
from ..._compat.jax.versions import varying_axes, varying_over
from ..._objects.attributes import ABSENT
from ..._objects.keys import NUMBER_TYPES, is_numeric_array, is_tracer
from ..._objects.wide_numbers import wrapping_int
from ..._signatures.conversion import widens
from ..._state.python_floats import BITS, bits_behind, bits_of_int, has_wide_floats
from ..._state.python_ints import PythonInt, either, tracked

_ROUNDING = 1e-6


class ValueType(NamedTuple):
    """The type that a value has, or would have, as an array leaving a branch or loop."""

    shape: tuple[Size, ...]
    dtype: Any
    weak: bool  # it stands for a Python number, and adapts to the other operand's dtype
    sharding: Any = None  # if it is explicit
    varying: frozenset[object] = frozenset()  # the mesh axes over which it varies in a `shard_map`


class Choice:
    """A planned array that will be one of two `sources`, depending on the path that runs.

    For a branch the sources are the two sides' values. For a loop they are the value before it and
    the value after an iteration. `ABSENT` marks a source that is never used.
    """

    def __init__(
        self,
        array_type: ValueType,
        sources: tuple[object, object],
        ints: tuple[PythonInt | None, PythonInt | None],
    ) -> None:
        self.type = array_type
        self.sources = sources
        is_int = not array_type.shape and jnp.issubdtype(array_type.dtype, jnp.integer)
        self.ints = ints if is_int else (None, None)
        """The bounds of the Python int that each source stands for, if it does."""
        self.number = either(*self.ints)
        """The bounds of the Python int that the array will stand for, if it does."""
        self.bits: Choice | None = None
        """If both sources stand for Python floats, the choice between their full 64 bits."""

    def keeping_bits(self, first: object, second: object) -> "Choice":
        """Sets `bits` if both are Python floats, and returns self. `first` may be a Choice."""
        if self.type.shape or self.type.dtype != jax.dtypes.canonicalize_dtype(float):
            return self
        sides = [_bits_of(side) for side in (first, second)]
        if sides[0] is not None and sides[1] is not None and has_wide_floats():
            bits = ValueType(BITS.shape, BITS.dtype, weak=False, varying=self.type.varying)
            self.bits = Choice(bits, (sides[0], sides[1]), (None, None))
        return self


def _bits_of(value: object) -> object:
    if isinstance(value, Choice):
        return None if value.bits is None else value.bits.sources[0]
    number = tracked(value)
    is_int = number is not None and not number.is_partial  # `cast` makes bits of it.
    return value if value is ABSENT or is_int else bits_behind(value)


def type_of(value: object) -> ValueType | None:
    """Returns the type that `value` has as a JAX array, or None if it cannot be one."""
    if isinstance(value, Choice):
        return value.type
    if type(value) in NUMBER_TYPES:
        return ValueType((), jax.dtypes.canonicalize_dtype(type(value)), type(value) is not bool)
    if is_numeric_array(value):
        aval = jax.typeof(value)
        sharding = aval.sharding if any(aval.sharding.spec) else None
        varying = varying_axes(aval)
        return ValueType(aval.shape, aval.dtype, aval.weak_type, sharding, varying)
    return None


def cast(value: object, target: ValueType) -> object:
    """Converts `value` to the type that was chosen for it. `ABSENT` gives zeros."""
    if is_tracer(value) and type_of(value) == target:
        return value
    return vary(_with_dtype(value, target), target.varying)


def vary(array: object, axes: frozenset[object]) -> object:
    """Returns `array`, marked as varying over at least the mesh axes `axes` in a `shard_map`."""
    missing = axes and axes - varying_axes(jax.typeof(array))
    return varying_over(array, tuple(missing)) if missing else array


def _with_dtype(value: Any, target: ValueType) -> object:
    """Converts `value` to the dtype and weak type of `target`."""
    if value is ABSENT:
        if target.weak and target.dtype == jax.dtypes.canonicalize_dtype(_python_type(target)):
            return jax.lax.full(target.shape, _python_type(target)(0), sharding=target.sharding)
        return jax.lax.full(target.shape, 0, target.dtype, sharding=target.sharding)
    if target.shape == BITS.shape and not jnp.shape(value):
        return bits_of_int(value)
    if not target.weak:
        return jax.lax.convert_element_type(value, target.dtype)
    if type(value) in NUMBER_TYPES:
        return jnp.asarray(_python_type(target)(value))
    # Only arithmetic with a Python number changes a dtype and keeps it weak.
    return value if value.dtype == target.dtype else value * _python_type(target)(1)


def fits(number: int, dtype: DType) -> bool:
    limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
    return bool(limits.min <= number <= limits.max)


def overflowing(value: object, dtype: DType) -> int | None:
    """Returns an int in a Python or NumPy `value` that would wrap as `dtype`, if any."""
    if isinstance(value, Choice):
        return overflowing(value.sources[0], dtype)
    if isinstance(value, np.ndarray | np.generic):
        return wrapping_int(value)  # JAX narrows these first, whatever they become next.
    is_int = type(value) is int and jnp.issubdtype(dtype, jnp.integer)
    return value if isinstance(value, int) and is_int and not fits(value, dtype) else None


def loses_an_int(choice: Choice) -> bool:
    """Whether a Python int would become a float that is another number."""
    dtype = choice.type.dtype
    is_float = jnp.issubdtype(dtype, jnp.floating) and choice.bits is None
    ints = [source for source in choice.sources if type(source) is int] if is_float else []
    with np.errstate(all="ignore"):
        return any(float(np.asarray(number, float).astype(dtype)) != number for number in ints)


def is_narrowed(choice: Choice) -> bool:
    """Whether a Python number would become a type that computes, or even holds it, differently.

    An int 0 is exempt, since a sum starts from one. Python's operators on it are then checked.
    """
    dtype = choice.type.dtype
    if jnp.issubdtype(dtype, jnp.integer):
        is_narrow = dtype.kind == "u" or dtype.itemsize < 4
        numbers = (n for n in choice.ints if n is not None and not n.is_partial)
        return is_narrow and any(number[:2] != (0, 0) for number in numbers)
    if loses_an_int(choice):
        return True
    numbers_given = [x for x in choice.sources if isinstance(x, int | float)]
    if not jnp.issubdtype(dtype, jnp.floating) or choice.bits is not None:
        return False
    with np.errstate(all="ignore"):
        pairs = ((float(np.asarray(x, float).astype(dtype)), x) for x in numbers_given)
        return any(
            abs(kept - x) > _ROUNDING * abs(x) or math.isinf(kept) != math.isinf(x)
            for kept, x in pairs
        )


def _python_type(array_type: ValueType) -> type:
    return {"f": float, "c": complex}.get(array_type.dtype.kind, int)


def common_type(first: object, second: object) -> ValueType | None:
    """Returns the type that holds both values exactly, or None. Only Python numbers adapt."""
    left = type_of(first)
    right = type_of(second)
    if left is None or right is None or left.shape != right.shape:
        return None

    def adapts(value: object, own: ValueType, target: ValueType) -> bool:
        if overflowing(value, target.dtype) is not None:
            return False
        if type(value) is int and jnp.issubdtype(target.dtype, jnp.integer):
            return True
        if own.dtype == target.dtype:
            return own.weak or not target.weak
        return (own.weak or type(value) is bool) and widens(own.dtype, target.dtype)

    for target in sorted((left, right), key=lambda candidate: candidate.weak):
        if adapts(first, left, target) and adapts(second, right, target):
            return target._replace(varying=left.varying | right.varying)
    return None
