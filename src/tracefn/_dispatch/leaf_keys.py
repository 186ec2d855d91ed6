"""What a warm call checks besides JAX's tree and array types: Python leaves and static data."""

import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._base.compat import type_reader
from .._objects.containers import StateLeaf
from .._objects.keys import NUMBER_TYPES, has_loose_equality, is_literal, is_token, strict_key
from .._signatures.leaf_types import ArrayType, LiteralType, object_key, static_type

jax_flatten = jax.tree_util.default_registry.flatten
_shape_and_dtype = operator.attrgetter("shape", "dtype")


def keyer_for(leaf: object, leaf_type: object) -> Callable[[Any], object] | None:
    """What tells this leaf from others of its class, or None if nothing does."""
    kind = type(leaf)
    if isinstance(leaf_type, ArrayType):
        if kind in NUMBER_TYPES or isinstance(leaf, np.generic) or is_token(leaf):
            return None
        return type_reader(leaf) if hasattr(leaf, "aval") else _shape_and_dtype
    if kind in (int, bool, str):
        return kind
    if kind is float:
        return float.hex
    if isinstance(leaf, StateLeaf):
        return weakref.ref
    if is_literal(leaf):
        return strict_key
    if isinstance(leaf_type, LiteralType):
        return lambda value: static_type(value).key
    # Guards watch one object, so an equal one has to be surveyed on the full path.
    return object_key if kind is types.MethodType else lambda value: (object_key(value), id(value))


def _static_data(treedef: jax.tree_util.PyTreeDef) -> list[object]:
    found: list[Any] = []
    treedef.walk(lambda _, data: found.append(data), id, [None] * treedef.num_leaves)
    return found


def static_check(treedef: jax.tree_util.PyTreeDef) -> Callable[[object], bool] | None:
    """JAX compares static data with `==`, which takes 1 for 1.0 and misses a change in place.

    None if that is good enough for this tree.
    """
    data = _static_data(treedef)
    parts, layout = jax_flatten(data)
    if any(
        type(part).__hash__ is None
        or hasattr(part, "__dataclass_fields__")
        or has_loose_equality(part)
        for part in parts
    ):
        key = strict_key(data, arrays=True)
        return lambda other: strict_key(_static_data(other), arrays=True) == key
    loose = any(isinstance(part, int | float | complex | np.generic | frozenset) for part in parts)
    if not loose and not any(_has_mutable_part(item) for item in data if type(item) is not list):
        return None
    key = strict_key(data)

    def same(other: Any) -> bool:
        data = _static_data(other)
        found, found_layout = jax_flatten(data)
        if found_layout == layout and all(map(operator.is_, found, parts)):
            return True
        return strict_key(data) == key

    return same


def _has_mutable_part(data: object) -> bool:
    try:
        hash(data)
    except TypeError:
        return True
    return False


def is_same_tree(first: object, second: object) -> bool:
    """Comparing raises if their static data holds different arrays."""
    try:
        return first == second
    except Exception:
        return False
