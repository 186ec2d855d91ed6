"""The private parts of JAX's tracers and symbolic dimensions."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import jax
import jax.export
import jax.extend.core
import jax.numpy as jnp

from ..probes import probe, report_unknown
from .settings import can_tell_contexts_apart
from .versions import has_every_name, take_current_trace

_NO_HOST_VALUES = "lines of a run cell that mix Python numbers or NumPy with JAX stay in Python"


@probe("JAX", "Functions and run cells run as plain Python")
def can_trace() -> bool:
    """Whether JAX has all that every trace needs."""
    return has_every_name() and hasattr(jax.core.Tracer, "_trace") and can_tell_contexts_apart()


def is_of_current_trace(tracer: Any) -> bool:
    """Whether `tracer` belongs to the innermost trace, and not to an outer or a finished one."""
    with take_current_trace() as trace:
        return tracer._trace is trace


def equations_so_far() -> int:
    """How many equations the innermost trace has made, or 0 if that cannot be told."""
    with take_current_trace() as trace:
        frame = getattr(trace, "frame", None)
    if frame is not None and not hasattr(frame, "tracing_eqns"):
        report_unknown("JAX", "a run cell takes longer to find a loop that it must not unroll")
    return len(getattr(frame, "tracing_eqns", ()))


def retype_tracer(tracer: object, subclass_of: Callable[[type], type]) -> bool:
    """Makes `tracer` an instance of a subclass of its class. Returns whether JAX allows that."""
    if not _knows_entry_points():
        return False
    try:
        tracer.__class__ = subclass_of(type(tracer))
    except TypeError:
        report_unknown("JAX", _NO_HOST_VALUES)
        return False
    return True


@functools.cache
def entries_giving_new_arrays() -> list[CodeType]:
    """The code by which operators, ufuncs and jitted functions enter JAX.

    None of these can return its argument itself, as `jnp.asarray` can.
    """
    entries: list[Any] = [jax.core.Tracer.__mul__, type(jnp.add).__call__, jax.vmap(abs)]
    return [entry.__code__ for entry in entries]


@functools.cache
def converters() -> list[CodeType]:
    """The code of the functions that ask a tracer for its `__jax_array__`, and may return that."""
    return [inspect.unwrap(convert).__code__ for convert in (jnp.array, jnp.asarray, jnp.astype)]


@functools.cache
def power_code() -> CodeType:
    """The code of `jnp.power`, whose two parameters are the base and the exponent."""
    return inspect.unwrap(jnp.power).__code__


@probe("JAX", _NO_HOST_VALUES)
def _knows_entry_points() -> bool:
    return bool(entries_giving_new_arrays() and converters()) and power_code().co_argcount == 2


_DIMENSION = type(jax.export.symbolic_shape("n")[0])
DIMENSION_METHODS: Mapping[str, Any] = dict(vars(_DIMENSION))
"""The methods of the class of symbolic dimensions, as JAX wrote them."""
_WRAPPED = """eq hash str int pow rpow lt le gt ge truediv rtruediv floordiv rfloordiv mod rmod
    divmod rdivmod"""


@probe("JAX", "each size of an array gets its own trace, and nothing is padded")
def can_wrap_dimensions() -> bool:
    """Whether the class is written in Python, with the operators that tracefn wraps."""
    _DIMENSION.__doc__ = _DIMENSION.__doc__  # A class that is written in C refuses this.
    return all(inspect.isfunction(DIMENSION_METHODS[f"__{name}__"]) for name in _WRAPPED.split())


@contextlib.contextmanager
def replacing_dimension_methods(methods: Mapping[str, Callable[..., object]]) -> Iterator[None]:
    """Gives JAX's symbolic dimensions other special methods, for the length of a block."""
    try:
        for name, method in methods.items():
            setattr(_DIMENSION, name, method)
        yield
    finally:
        for name in methods.keys() & vars(_DIMENSION).keys():
            if name in DIMENSION_METHODS:
                setattr(_DIMENSION, name, DIMENSION_METHODS[name])
            else:
                delattr(_DIMENSION, name)
