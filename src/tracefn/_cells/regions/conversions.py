"""Finds where JAX would compute something else from a host value's tracer than from the value.

`jnp.asarray(stamps, jnp.float32)` converts 64-bit ints directly, whereas a program's input has been
cut to 32 bits first. So each call tests that both ways give the same, and otherwise runs as Python.
"""

import contextlib
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._compat.frames import arguments_of
from ..._compat.jax.tracers import power_code
from ..._compat.jax.versions import ClosedJaxpr


def dtypes_asked_for(frames: Sequence[FrameType], real: Any) -> Iterator[np.dtype]:
    """The dtypes that JAX's `frames` were passed, and to which `real` may convert differently."""
    own = np.result_type(real)
    narrow = jax.dtypes.canonicalize_dtype(own)
    is_passed_exactly = own == narrow and type(real) is not int
    for frame in frames:
        for value in arguments_of(frame):
            dtype = _as_dtype(value)
            if dtype is None or dtype == narrow or is_passed_exactly:
                continue
            if dtype.kind in "biu" or (own.kind in "iu" and type(real) is not int):
                yield dtype


def _as_dtype(value: object) -> np.dtype | None:
    """The numeric dtype that an argument names, if it names one."""
    if type(value) is str or issubclass(type(value), type | np.dtype):
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            dtype = np.dtype(value)  # type: ignore[call-overload]
            if dtype.kind in "biu" or jnp.issubdtype(dtype, jnp.inexact):
                return jax.dtypes.canonicalize_dtype(dtype)
    return None


def require_same_conversion(real: Any, dtype: np.dtype) -> None:
    """Raises unless `real` converts to `dtype` alike directly and by way of a program's input."""
    if type(real) is int:
        dtype.type(real)  # It raises if the int does not fit, as JAX does.
        return
    with np.errstate(all="raise"):
        wide = np.asarray(real)
        narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype))
        if not (narrow.astype(dtype) == wide.astype(dtype)).all():
            raise OverflowError


def may_return_an_argument(frames: Sequence[FrameType]) -> bool:
    """Whether JAX's `frames` call a program that returns one of its inputs.

    `jnp.ravel` of a vector is one. It converts a NumPy array, but returns a tracer as it is.
    """
    arguments = (value for frame in reversed(frames) for value in arguments_of(frame))
    programs = (value.get("jaxpr") for value in arguments if type(value) is dict)
    called = next((each.jaxpr for each in programs if isinstance(each, ClosedJaxpr)), None)
    return called is not None and any(x is y for x in called.outvars for y in called.invars)


def is_exponent_of_ints(frames: Sequence[FrameType], tracer: object) -> bool:
    """Whether `tracer` is the exponent of an int array.

    JAX multiplies such a power out if the exponent is a Python int, and so overflows or raises
    differently.
    """
    calls = (arguments_of(frame) for frame in frames if frame.f_code is power_code())
    return any(
        exponent is tracer and not jnp.issubdtype(jnp.result_type(base), jnp.inexact)
        for base, exponent in calls
    )
