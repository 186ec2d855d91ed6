"""NumPy's 64-bit numbers, which JAX narrows without looking at them."""

import jax
import numpy as np


def is_wide(value: object) -> bool:
    """Whether it is a NumPy array or number that would lose bits as a JAX array."""
    return isinstance(value, np.ndarray | np.number) and (
        value.dtype.kind in "iufc" and jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype
    )


def wrapping_int(value: object) -> int | None:
    """One of its NumPy ints that does not fit in a JAX array."""
    if not (isinstance(value, np.ndarray | np.integer) and value.dtype.kind in "iu"):
        return None
    if not (is_wide(value) and value.size):
        return None
    limits, ends = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype)), (value.min(), value.max())
    return next((int(end) for end in ends if not limits.min <= int(end) <= limits.max), None)


def would_wrap(value: object) -> bool:
    return wrapping_int(value) is not None


def on_device(values: np.ndarray) -> jax.Array:
    """It compiles nothing, unlike `jnp.asarray`, and raises for an int that would wrap."""
    if (number := wrapping_int(values)) is not None:
        dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        raise OverflowError(
            f"{number} does not fit in {dtype}. Use a float, or turn on `jax_enable_x64`."
        )
    placed: jax.Array = jax.device_put(values)
    return placed
