"""Fits a value to a type that was fixed beforehand, or says why it does not fit.

The type may come from an `input_signature`, a ConcreteFunction, a Variable or a call-time capture.
For `f32[?]`, the list `[1, 2]` is converted, while a JAX array of ints is refused. `to_array` fits
one leaf, and a `Fitter` fits whole trees.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.describe import cut, describe, with_article
from .._base.jax_types import DType, is_symbolic
from .._objects.containers import Node, StateLeaf, in_order, is_sparse, keys_in_order, label, split
from .._objects.keys import NUMBER_TYPES, is_array, is_tracer, strict_key
from .._objects.transfers import on_host
from .._objects.trees import Alias, Structure
from .._objects.walk import holds_tracer
from .composites import expand
from .leaf_types import (
    ArrayType,
    LeafType,
    LiteralType,
    ObjectType,
    VariableType,
    array_type,
    is_symbolic_dim,
    object_key,
)
from .ragged import RaggedArray
from .specs import ArraySpec


class StructureMismatch(TypeError):
    """A value's containers differ from the expected ones, and not just a leaf."""


def value_text(value: Any) -> str:
    """A value in a few words, for an error message."""
    if is_array(value) and np.dtype(object) != value.dtype:
        return describe(value)
    if isinstance(value, ArraySpec):
        return str(value)
    if isinstance(value, StateLeaf):
        return f"a Variable of {describe(value)}"
    return "None" if value is None else f"{type(value).__name__} {describe(value)}"


def _mismatch(path: str, expected: object, value: object, hint: str = "") -> TypeError:
    return TypeError(f"`{cut(path)}` expected {expected}, but received {value_text(value)}.{hint}")


def to_array(expected: ArrayType, path: str, value: Any) -> object:
    """Returns `value` as an array of the expected type, or raises a `TypeError` that names `path`.

    Python values, NumPy arrays and Variables are cast to the dtype. A JAX array must have it
    already.
    """
    original = value
    if isinstance(value, StateLeaf):
        value = value.read_value()
        if _may_wrap(value.dtype, expected.dtype):
            value = value if is_tracer(value) else _from_host(expected, path, value)
        elif widens(value.dtype, expected.dtype):
            value = value.astype(expected.dtype)
    elif is_symbolic(value):
        value = jnp.asarray(value, expected.dtype)
    elif not isinstance(value, jax.Array | ArraySpec | jax.ShapeDtypeStruct):
        value = _from_host(expected, path, value)
    actual = array_type(value)
    if actual.weak and not expected.weak and actual.dtype == expected.dtype and is_array(value):
        value = jax.lax.convert_element_type(value, expected.dtype)
    if actual.dtype != expected.dtype:
        raise _mismatch(path, expected, original, " Cast it with `.astype`.")
    if not _fits(expected.shape, actual.shape):
        raise _mismatch(path, expected, value)
    return value


def _fits(expected: Sequence[int | str | None] | None, shape: Sequence[object] | None) -> bool:
    if expected is None or shape is None:
        return expected is None
    return len(expected) == len(shape) and all(
        is_symbolic_dim(wanted) or wanted == size
        for wanted, size in zip(expected, shape, strict=True)
    )


def widens(source: DType, target: DType) -> bool:
    """Whether a cast stays within its kind of number or moves up: bool, integer, float, complex."""
    kinds: tuple[Any, ...] = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
    ranks = [
        next((rank for rank, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind)), None)
        for dtype in (source, target)
    ]
    return ranks[0] is not None and ranks[1] is not None and ranks[0] <= ranks[1]


def _may_wrap(source: DType, target: DType) -> bool:
    are_ints = jnp.issubdtype(source, jnp.integer) and jnp.issubdtype(target, jnp.integer)
    return are_ints and not np.can_cast(source, target)


def _from_host(expected: ArrayType, path: str, value: object) -> jax.typing.ArrayLike:
    """Converts a Python or NumPy value to the expected dtype, or raises if it does not fit."""
    if type(value) is np.ndarray and value.dtype == expected.dtype:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise _mismatch(path, expected, value, " JAX has no masked arrays: use `.filled()`.")
    try:
        traced = holds_tracer(value)
        array = jnp.asarray(value) if traced else on_host(value)
    except (TypeError, ValueError):
        raise _mismatch(path, expected, value) from None
    if array.size and not widens(array.dtype, expected.dtype):
        raise _mismatch(path, expected, value)
    converted = array.astype(expected.dtype)
    if not traced and jnp.issubdtype(expected.dtype, jnp.integer) and (converted != array).any():
        raise _mismatch(path, expected, value, " It is out of that dtype's range.")
    # A number stays a scalar: unlike a NumPy array, it cannot be edited in place by `+=`.
    return converted if traced or isinstance(value, np.ndarray) else converted[()]


class Fitter:
    """Takes trees apart along an expected structure, converting and checking their leaves."""

    def __init__(
        self, structure: Structure, types: Sequence[LeafType], keeps_order: bool = False
    ) -> None:
        self._keeps_order = keeps_order
        self.nodes: list[Node | None] = []
        self.leaves: list[Any] = []
        self.containers: dict[int, Any] = {}
        self.converters: dict[int, Callable[[object], object]] | None = {}
        """The function that converted each changed leaf. None once a list has become an array."""
        self._expected_nodes = structure.nodes
        self._types = types

    def add(self, path: str, value: Any) -> None:
        """Fits `value` to the next tree of the structure, and adds its nodes and leaves."""
        expected = self._expected_nodes[len(self.nodes)]
        if expected is None:
            self.nodes.append(None)
            self.leaves.append(self._fit_leaf(self._types[len(self.leaves)], path, value))
            return
        if expected.kind is Alias:
            if value is not self.containers[expected.static]:  # type: ignore[index]
                raise TypeError(f"`{path}` expected a Flax variable shared with an earlier one.")
            self.nodes.append(expected)
            return
        parts = None if is_array(value) else split(expand(value))
        if parts is None or not _same_container(expected, parts[0], value):
            raise StructureMismatch(
                f"`{cut(path)}` expected {container_text(expected)}, but received "
                f"{value_text(value) if parts is None else container_text(parts[0])}."
            )
        node, children = parts
        if self._keeps_order or expected.order is not None:
            node = in_order(node, keys_in_order(value))
        if node.kind is RaggedArray:  # Its first child is a leaf, or another RaggedArray.
            rank = 1 if self._expected_nodes[len(self.nodes) + 1] is None else 2
            if rank != value.ragged_rank:
                raise TypeError(
                    f"`{cut(path)}` expected ragged rank {rank}, but received ragged rank "
                    f"{value.ragged_rank}."
                )
        self.containers[len(self.nodes)] = value
        self.nodes.append(node)
        for key, child in zip(node.keys, children, strict=True):
            self.add(path + label(key), child)

    def _fit_leaf(self, expected: LeafType, path: str, value: object) -> object:
        """Converts an array leaf. Any other leaf must be the expected value or object."""
        if isinstance(expected, ArrayType):
            array = to_array(expected, path, value)
            if array is not value and self.converters is not None:
                self.converters[len(self.leaves)] = functools.partial(to_array, expected, path)
                if not (is_array(value) or type(value) in NUMBER_TYPES):
                    self.converters = None
            return array
        if not _matches(expected, value):
            raise _mismatch(path, expected, value)
        return value


def _same_container(expected: Node, node: Node, value: Any) -> bool:
    if is_sparse(node.kind) and node.kind is expected.kind:
        return _fits(expected.build([None, None]).shape, value.shape)
    return in_order(node, expected.order or []).key == expected.key


def _matches(expected: LiteralType | ObjectType | VariableType, value: object) -> bool:
    if isinstance(expected, VariableType):
        wanted = expected.array
        return isinstance(value, StateLeaf) and (value.shape, value.dtype) == wanted[:2]
    try:
        key = strict_key(value) if isinstance(expected, LiteralType) else object_key(value)
    except TypeError:
        return False
    return bool(key == expected.key)


def container_text(node: Node) -> str:
    """A container in a few words: `a list of 2`, `a dict with keys 'a', 'b'`."""
    name = with_article(node.kind.__name__)
    if node.kind is type(None):
        return "None"
    if node.kind in (list, tuple):
        return f"{name} of {len(node.keys)}"
    if issubclass(node.kind, dict) or node.order:
        return cut(f"{name} with keys {describe(node.order or list(node.keys))}", 100)
    if is_sparse(node.kind):
        return f"{name} of shape {node.build([None, None]).shape}"
    statics = ", ".join(f"{field}={text}" for field, (_, text) in node.fields.items())
    return cut(f"{name}({statics})", 100) if statics else name


def check_named_sizes(
    structure: Structure, types: Sequence[LeafType], leaves: Sequence[object]
) -> None:
    """Raises unless dimensions of one name have one size."""
    seen: dict[str, tuple[int, object]] = {}
    for index, leaf in enumerate(types):
        if not isinstance(leaf, ArrayType) or not leaf.shape:
            continue
        shape = getattr(leaves[index], "shape", None) or ()
        for name, size in zip(leaf.shape, shape, strict=False):
            if not isinstance(name, str) or is_symbolic_dim(size):
                continue
            first, earlier = seen.setdefault(name, (index, size))
            if earlier != size:
                raise TypeError(
                    f"Dimension `{name}` is {earlier} in `{structure.leaf_path(first)}` but {size} "
                    f"in `{structure.leaf_path(index)}`. Dimensions of one name must be equal."
                )
