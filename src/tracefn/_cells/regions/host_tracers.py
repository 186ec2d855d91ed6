"""The tracer subclass for host values, which behaves according to who is using it.

To JAX's own code it is an ordinary tracer, and each such use makes the value an input of the
program. To the user's code and to libraries it is the Python number or NumPy array: an operator,
method or ufunc on it becomes a step of the host (see `host_values`). Whatever can be neither raises
`NeedsValue`.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._compat.frames import frame_at_depth, stack
from ..._compat.jax.tracers import converters, entries_giving_new_arrays
from ..._objects.classify import Author, author_of
from ..._objects.keys import is_literal
from .conversions import dtypes_asked_for, is_exponent_of_ints, may_return_an_argument
from .errors import NeedsValue
from .host_values import NUMBERS, SIZES, hosts_among, hosts_by_id, is_host_value, operand_leaves

_BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
# Taking a value's text counts too, since a tracer's own text is not that of the number.
_OPERATORS = {
    f"__{name}__": getattr(operator, f"__{name}__")
    for name in [*_BINARY, *"lt le gt ge eq ne neg pos abs invert getitem".split()]
} | {f"__{function.__name__}__": function for function in (round, divmod, format, repr, str)}
_REFLECTED = {f"__r{name}__": _OPERATORS[f"__{name}__"] for name in [*_BINARY, "divmod"]}
# These only move numbers about, so NumPy and JAX agree on them.
_LAYOUT = frozenset("__getitem__ T mT reshape ravel flatten squeeze transpose swapaxes".split())


def _is_for_the_host(operand: object) -> bool:
    """Whether an operand is a host value or a constant, so that no JAX array takes part."""
    is_constant = is_literal(operand) or is_host_value(operand) or isinstance(operand, type)
    return id(operand) in hosts_by_id or is_constant


def _is_jax_or_ours(frame: FrameType) -> bool:
    return author_of(frame) in (Author.JAX, Author.TRACEFN)


def _note_use(tracer: object, frame: FrameType) -> FrameType:
    """Notes that JAX's code in `frame` uses the tracer. Returns JAX's outermost frame."""
    host = hosts_by_id[id(tracer)]
    host.trace.require(host)
    host.trace.latest = host
    outward = (outer for outer in stack(frame) if outer.f_globals is not globals())
    frames = list(itertools.takewhile(lambda outer: author_of(outer) is Author.JAX, outward))
    entry = frames[-1]
    if entry.f_code not in entries_giving_new_arrays() or may_return_an_argument(frames):
        host.calls.setdefault(entry, True)
    if host.real is None:
        return entry
    if np.ndim(host.real) == 0 and is_exponent_of_ints(frames, tracer):
        raise NeedsValue("it raises ints to a Python number's power")
    for dtype in dtypes_asked_for(frames, host.real):
        host.trace.test_conversion(host, dtype)
    return entry


def _copy_for(entry: FrameType, tracer: Any) -> object:
    """The `__jax_array__` of a tracer, which makes `jnp.asarray` return a new, ordinary tracer."""
    hosts_by_id[id(tracer)].calls[entry] = False
    return jnp.copy(tracer)


def _run_on_either_side(
    name: str,
    on_host: Callable[..., object],
    operands: tuple[object, ...],
    in_jax: Callable[[], object],
    key: Hashable = None,
) -> object:
    """Runs an operator or method on the host or in JAX, whichever the plain cell would have used.

    `key` identifies the host's step, where `name` is not enough.
    """
    hosts = hosts_among(operand_leaves(operands))
    trace = hosts[0].trace
    trace.latest = hosts[0]
    is_on_host = all(map(_is_for_the_host, operand_leaves(operands)))
    is_operator = name != "__getitem__" and (name in _OPERATORS or name in _REFLECTED)
    if is_operator and not is_on_host:
        return in_jax()  # NumPy and Python's numbers leave an operator to a JAX array.
    if is_on_host and not any(host.may_be_converted for host in hosts):
        return trace.derive(on_host, key or name, *operands)
    if name not in _LAYOUT or not hosts[0].may_be_converted:
        raise NeedsValue("it mixes NumPy's or Python's arithmetic with JAX's")
    # Either side would move the numbers alike, and the result is as ambiguous as the operand.
    result = in_jax()
    unknown = dataclasses.replace(hosts[0], path=next(hosts[0].sources()).path, real=None)
    trace.add(result, unknown)
    return result


def _operator(name: str, base: type) -> Callable[..., object]:
    """Makes the special method for one operator."""
    is_reflected = name in _REFLECTED
    on_host: Any = (_REFLECTED if is_reflected else _OPERATORS)[name]

    def apply(self: object, *others: object) -> object:
        in_jax = functools.partial(getattr(base, name), self, *others)
        if _is_jax_or_ours(frame_at_depth(1)):
            return in_jax()
        return _run_on_either_side(
            name, on_host, (*others, self) if is_reflected else (self, *others), in_jax
        )

    return apply


def _in_place(self: object, other: object) -> object:
    """The method for `+=` and its like. It defers to `+`, which is right only for a number."""
    if type(hosts_by_id[id(self)].real) not in NUMBERS and not _is_jax_or_ours(frame_at_depth(1)):
        raise NeedsValue("it changes a NumPy array in place")
    return NotImplemented


def _attribute(tracer: Any, name: str, in_jax: Callable[[], Any], is_users: bool) -> object:
    """Returns a public attribute of a host value's tracer, for code other than JAX's."""
    host = hosts_by_id[id(tracer)]
    host.trace.latest = host
    if host.may_be_converted and name in (*SIZES, "dtype", "at"):
        if name == "dtype" and is_users and getattr(host.real, name, None) != in_jax():
            raise NeedsValue("it asks for the dtype of a NumPy array that JAX has been given")
        return in_jax()
    if not (host.may_be_converted or hasattr(host.real, name)):
        if is_users:
            raise NeedsValue(f"it asks a Python or NumPy value for `{name}`")
        return in_jax()
    if name == "dtype":
        return host.real.dtype
    if name in SIZES and host.path:
        return in_jax()
    if not callable(getattr(np.ndarray, name, None)):
        return _run_on_either_side(name, operator.attrgetter(name), (tracer,), in_jax)

    def method(*args: object, **kwargs: object) -> object:
        def on_host(real: object, *values: object) -> object:
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            return getattr(real, name)(*values[: len(args)], **named)

        operands = (tracer, *args, *kwargs.values())
        return _run_on_either_side(
            name, on_host, operands, lambda: in_jax()(*args, **kwargs), (name, *kwargs)
        )

    if not hasattr(jax.Array, name):  # JAX has only the methods that do nothing but compute.
        raise NeedsValue(f"it calls `{name}` on a NumPy array")
    return method


@functools.cache
def host_tracer_class(base: Any) -> type:
    """The subclass of one of JAX's tracer classes, for tracers that stand for host values."""

    class HostTracer(base):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> object:
            """Gives JAX the tracer's own attributes, and other code those of the host value."""
            frame = frame_at_depth(1)
            in_jax = functools.partial(_attribute_of_tracer, base, self, name)
            if author_of(frame) is Author.JAX:
                entry = _note_use(self, frame)
                is_to_copy = entry.f_code in converters() and hosts_by_id[id(self)].calls[entry]
                if name == "__jax_array__" and is_to_copy:
                    return functools.partial(_copy_for, entry, self)
                if name == "to_concrete_value" and is_to_copy:
                    return object  # Not None, so that JAX takes no shortcut past `__jax_array__`.
            elif not (name.startswith("_") or name == "aval" or _is_jax_or_ours(frame)):
                return _attribute(self, name, in_jax, author_of(frame) is Author.USER)
            return in_jax()

        def __bool__(self) -> object:
            return _run_on_either_side("__bool__", bool, (self,), bool)

        def __len__(self) -> int:
            host = hosts_by_id[id(self)]
            if host.path or host.may_be_converted or _is_jax_or_ours(frame_at_depth(1)):
                return base.__len__(self)
            return host.trace.derive(operator.attrgetter("shape"), "shape", self)[0]  # type: ignore[index]

        def __iter__(self) -> Iterator[object]:
            if _is_jax_or_ours(frame_at_depth(1)):
                return base.__iter__(self)
            raise NeedsValue("it loops over a NumPy array")

        def __array_ufunc__(
            self, function: np.ufunc, how: str, *inputs: object, **options: object
        ) -> object:
            if how != "__call__" or options:
                raise NeedsValue(f"it calls NumPy's `{function.__name__}`")
            return _run_on_either_side(function.__name__, function, inputs, bool, function)

    for name in (*_OPERATORS, *_REFLECTED):
        setattr(HostTracer, name, _operator(name, base))
    for name in _BINARY:
        setattr(HostTracer, f"__i{name}__", _in_place)
    HostTracer.__name__ = HostTracer.__qualname__ = base.__name__  # JAX's messages show it.
    return HostTracer


def _attribute_of_tracer(base: Any, tracer: object, name: str) -> object:
    """Returns the attribute that an ordinary tracer would have."""
    try:
        return base.__getattribute__(tracer, name)
    except AttributeError:
        return base.__getattr__(tracer, name)
