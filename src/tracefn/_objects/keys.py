"""Hashable keys that tell apart what `==` confuses: 1, 1.0 and True, or 0.0 and -0.0."""

import dataclasses
import enum
import operator
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeGuard

import jax
import numpy as np
from jax.extend.core import Token

from .._base.jax_types import is_symbolic
from .classify import is_user_file

NUMBER_TYPES = frozenset({bool, int, float, complex})
PLAIN_TYPES: frozenset[type] = NUMBER_TYPES | {str, bytes, type(None)}
"""The types whose values are immutable and refer to no other object."""
_BOUNDS = operator.attrgetter("start", "stop", "step")
_EXACTLY_COMPARED = PLAIN_TYPES - {float, complex}
LITERAL_TYPES: tuple[type, ...] = (
    *PLAIN_TYPES,
    type(Ellipsis),
    enum.Enum,
    range,
    slice,
    frozenset,
    np.dtype,
)


class ArrayInKey(TypeError):
    """An array turned up where only Python values can be."""


def is_literal(value: object) -> bool:
    """Whether `value` is an immutable Python value that is compared by value, not by identity."""
    return isinstance(value, LITERAL_TYPES)


def is_array(value: object) -> bool:
    """Whether `value` is a JAX array, a traced value, or a NumPy array or number."""
    if isinstance(value, jax.core.Tracer):
        return isinstance(value.aval, jax.core.ShapedArray)
    return isinstance(value, jax.Array | np.ndarray | np.number | np.bool_) or (
        isinstance(value, np.generic) and jax.numpy.issubdtype(value.dtype, np.number)
    )


def is_numeric_array(value: object) -> bool:
    """Whether `value` is an array that JAX can take: not one of objects, text or dates."""
    return is_array(value) and not (isinstance(value, np.ndarray) and value.dtype.kind in "OSUTMm")


def is_token(value: Any) -> bool:
    """Whether `value` is one of JAX's tokens, which order effects and are passed like arrays."""
    is_traced = isinstance(value, jax.core.Tracer)
    return isinstance(value, Token) or (is_traced and value.aval is jax.typeof(Token(None)))


def is_tracer(value: object) -> TypeGuard[jax.Array]:
    return isinstance(value, jax.core.Tracer) and isinstance(value, jax.Array)


def any_tracer(values: Iterable[object]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_inexact(array: Any) -> bool:
    """Whether an array, or its type, holds floats or complex numbers, and so has a gradient."""
    return bool(jax.numpy.issubdtype(array.dtype, np.inexact))


def is_frozen(kind: type) -> bool:
    return getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def is_dataclass_instance(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def reference(value: object) -> Callable[[], object]:
    """A weak reference to `value` where Python allows one, else a strong one."""
    try:
        return weakref.WeakMethod(value) if type(value) is types.MethodType else weakref.ref(value)
    except TypeError:
        return lambda: value


class Identity:
    """A key that is equal only for the very same live object, which it does not keep alive."""

    __slots__ = ("_id", "get")

    def __init__(self, value: object, may_keep: bool = True) -> None:
        """An object with no weak references is kept alive if `may_keep`, or else known by id."""
        self._id = id(value)
        self.get: Callable[[], Any]
        if not may_keep:
            self.get = weakref.ref(value) if type(value).__weakrefoffset__ else tuple
        else:
            self.get = (lambda: value) if type(value) is types.MethodType else reference(value)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Identity)
            and self._id == other._id
            and self.get() is other.get() is not None
        )


class _Unhashable:
    """A key for an unhashable object, compared by `==`."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashable) and (
            self.value is other.value or bool(self.value == other.value)
        )


def strict_key(value: Any, arrays: bool = False, within: tuple[int, ...] = ()) -> Hashable:
    """A snapshot of a Python value, which later changes to the value do not alter.

    Arrays are refused with `ArrayInKey`, unless `arrays` admits NumPy's by their contents and
    JAX's by their identity. `within` has the ids of what holds the value, so that a cycle ends.
    """
    kind: Any = type(value)
    if kind in _EXACTLY_COMPARED:
        return kind, value
    if isinstance(value, np.generic) or (arrays and isinstance(value, np.ndarray)):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float):
        return kind, float.hex(value)
    if isinstance(value, complex):
        return kind, value.real.hex(), value.imag.hex()
    if id(value) in within:
        return within.index(id(value))
    within = (*within, id(value))
    if isinstance(value, tuple | list):
        return kind, *[strict_key(item, arrays, within) for item in value]
    if isinstance(value, dict):
        return kind, *[strict_key(item, arrays, within) for item in value.items()]
    if isinstance(value, set | frozenset):
        return kind, frozenset(strict_key(item, arrays, within) for item in value)
    if kind is range or kind is slice:
        return kind, strict_key(_BOUNDS(value))
    if is_array(value):
        if not arrays or is_tracer(value):
            raise ArrayInKey
        return kind, Identity(value)
    if is_dataclass_instance(value) and kind.__dataclass_params__.eq:
        fields = [getattr(value, f.name, None) for f in dataclasses.fields(value)]
        return kind, strict_key(fields, arrays, within)
    try:
        hash(value)
    except TypeError:
        return kind, _Unhashable(value)
    if has_loose_equality(value):
        attributes = {
            k: Identity(v) if isinstance(v, jax.Array) else v for k, v in vars(value).items()
        }
        return kind, value, strict_key(attributes, True, within)
    return kind, value


def is_same_value(first: Any, second: Any) -> bool:
    """Whether two values are one object, or immutable values that only `is` could tell apart."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if type(first) is slice:
        return is_same_value(_BOUNDS(first), _BOUNDS(second))
    if type(first) is tuple:
        return len(first) == len(second) and all(map(is_same_value, first, second))
    if is_symbolic(first):
        return bool(first == second)
    is_value = is_literal(first) or isinstance(first, np.generic)
    return is_value and strict_key(first) == strict_key(second)


def has_loose_equality(value: object) -> bool:
    """Whether `value` has the user's own `==`, which may ignore attributes that a body reads."""
    equals = getattr(type(value).__eq__, "__code__", None)
    return equals is not None and is_user_file(equals.co_filename) and hasattr(value, "__dict__")


def function_key(function: types.FunctionType) -> Hashable:
    """A key that is equal for the functions that one `def` or `lambda` makes."""
    return function.__code__, function.__code__.co_filename, id(function.__globals__)


def code_key(code: types.CodeType) -> Hashable:
    """A key that is equal for the same code, whatever its comments and its place in a file."""
    constants = (code_key(c) if isinstance(c, types.CodeType) else repr(c) for c in code.co_consts)
    return code.co_code, code.co_names, *constants
