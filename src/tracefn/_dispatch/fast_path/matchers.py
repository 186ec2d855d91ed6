"""Writes the tests that an argument has the structure and the types of one that was seen.

For `params = {"w": w, "b": b}` the tests are `type(params) is dict` and `len(params) == 2`, and
then those of the leaves `params["b"]` and `params["w"]`. Such look-ups of known keys and attributes
take a fraction of the time of JAX's flattening, which sorts every dict, calls Python to flatten a
class, builds a treedef and compares it.

A function named `require_...` adds tests to a `FastPathSource`. Its `name` is the variable of the
generated code that holds the value to test.
"""

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..._compat.flax import is_flax_bookkeeping, is_flax_level
from ..._compat.jax.arrays import one_level_flattener, type_reader
from ..._compat.jax.versions import is_tree_node
from ..._objects.attributes import slots_of, stored_on_class
from ..._objects.containers import (
    Node,
    StateLeaf,
    is_flax_node,
    is_flax_variable,
    keys_in_order,
    split,
)
from ..._objects.keys import (
    NUMBER_TYPES,
    Identity,
    has_loose_equality,
    is_dataclass_instance,
    is_literal,
    is_token,
    strict_key,
)
from ..._objects.storage.holders import Attributes
from ..._objects.trees import Alias, Structure
from ..._signatures.leaf_types import ArrayType, LeafType, LiteralType, object_key, static_type
from .source import FastPathSource, listed

# From this many children, one loop in C tests them sooner than a line each, and compiles sooner.
_MANY_CHILDREN = 24
# Up to this many keys, unpacking them is quicker than making a list.
_FEW_KEYS = 4
_aval = operator.attrgetter("aval")
_deep_key = functools.partial(strict_key, arrays=True)


class Unmatchable(Exception):
    """No fast path can recognise trees like this one, so they take the full path."""


@functools.cache
def array_class() -> type:
    """JAX's class of concrete arrays, which has no public name."""
    return type(jax.device_put(np.float32(0)))


class Matcher:
    """Writes the tests for the trees of one `Structure`. Call `match` or `skip` for each in order.

    `test_leaf` writes the tests of one leaf, given its index, its variable and its value. With
    `as_found`, dicts were flattened without sorting, so their keys must be in the same order.
    """

    def __init__(
        self,
        source: FastPathSource,
        structure: Structure,
        test_leaf: Callable[[int, str, object], None],
        as_found: bool = False,
    ) -> None:
        self.source = source
        self._test_leaf = test_leaf
        self._as_found = as_found
        self._nodes = structure.nodes
        self._position = 0
        self.leaves: list[str] = []
        """The expression for each leaf so far."""
        self.containers: dict[int, str] = {}
        """The variable for each container so far, by its position in the structure."""
        self.flax_objects: dict[int, str] = {}
        """The `containers` that are Flax variables or modules."""

    def skip(self, leaves: Sequence[object]) -> None:
        """Passes over the next tree, a default that cannot change. Its `leaves` are constants."""
        self.leaves += map(self.source.constant, leaves)
        remaining = 1
        while remaining:
            node = self._nodes[self._position]
            self._position += 1
            remaining += len(node.keys) - 1 if node else -1

    def match(self, name: str, value: object) -> None:
        """Adds the tests that the variable `name` holds a tree like `value`, the next tree."""
        position = self._position
        self._position += 1
        node = self._nodes[position]
        if node is None:
            self._test_leaf(len(self.leaves), name, value)
            self.leaves.append(name)
        elif node.kind is Alias:
            self.source.miss_if(f"{name} is not {self.containers[node.static]}")  # type: ignore[index]
        else:
            self.containers[position] = name
            if is_flax_variable(node.kind) or is_flax_node(node.kind):
                self.flax_objects[position] = name
            self._match_container(name, value, node)

    def _match_container(self, name: str, value: object, expected: Node) -> None:
        """Adds the tests of a container's class and order of keys, and then of its children."""
        source = self.source
        parts = split(value, self._as_found)
        if parts is None or (parts[0].kind, len(parts[1])) != (expected.kind, len(expected.keys)):
            raise Unmatchable
        node, children = parts
        source.miss_if(f"type({name}) is not {source.constant(node.kind)}")
        is_dict = node.kind is dict
        order = list(node.keys) if is_dict and self._as_found else expected.order
        if order is not None:
            _require_keys(source, name if is_dict else source.call(keys_in_order, name), order)
        elif is_dict:
            source.miss_if(f"len({name}) != {len(children)}")
        found = _read_children(source, name, value, node, children)
        following = self._nodes[self._position : self._position + len(children)]
        are_many_leaves = len(children) >= _MANY_CHILDREN and not any(following)
        if are_many_leaves and set(map(type, children)) == {array_class()}:
            self._match_arrays(found if isinstance(found, str) else listed(found), children)
            return
        if isinstance(found, str):
            names = source.unpack(found, len(children))
        else:
            names = list(map(source.assign, found))
        for child_name, child in zip(names, children, strict=True):
            self.match(child_name, child)

    def _match_arrays(self, iterable: str, arrays: Sequence[object]) -> None:
        """Tests many JAX arrays with two comparisons, of their classes and of their types."""
        source = self.source
        name = source.assign(f"list({iterable})")
        source.miss_if(f"set(map(type, {name})) != {source.constant({array_class()})}")
        avals = source.constant(list(map(_aval, arrays)))
        source.miss_if(f"list(map({source.constant(_aval)}, {name})) != {avals}")
        self._position += len(arrays)
        self.leaves += source.items(name, len(arrays))


def _read_children(
    source: FastPathSource, name: str, value: object, node: Node, children: Sequence[object]
) -> str | list[str]:
    """Adds the tests of a container's static data, and returns the source for its children.

    That is one expression for an iterable of them all, or else a list with an expression for each.
    """
    kind = node.kind
    if value is None:
        return []
    is_namedtuple = isinstance(value, tuple) and getattr(kind, "_fields", None) == tuple(node.keys)
    if kind in (list, tuple) or (is_namedtuple and node.aux is None):
        return name
    if kind is dict:
        return _read_items(source, name, node.keys)
    attributes = _read_attributes(source, name, value, node, children)
    if attributes is not None:
        return attributes
    one_level = one_level_flattener()
    if one_level is None or not is_tree_node(kind):
        raise Unmatchable
    found, static = source.unpack(source.call(one_level, name), 2)
    _require_static(source, static, one_level(value)[1])
    return found


def _require_keys(source: FastPathSource, iterable: str, order: list[object]) -> None:
    """Adds the test that `iterable` gives just the keys in `order`."""
    if len(order) > _FEW_KEYS:
        source.miss_if(f"[*{iterable}] != {source.constant(order)}")
        return
    for found, key in zip(source.unpack(iterable, len(order)), order, strict=True):
        source.miss_if(f"{found} != {source.constant(key)}")


def _read_items(source: FastPathSource, name: str, keys: Sequence[object]) -> str | list[str]:
    """Returns the source for the values of the dict `name`, in the order of `keys`."""
    # A look-up would take the key 1.0 or True for 1, so keys other than strings are tested.
    kinds = set(map(type, keys))
    if kinds == {int}:
        source.miss_if(f"set(map(type, {name})) != {source.constant(kinds)}")
    elif kinds - {str}:
        expected = source.constant(set(map(strict_key, keys)))
        source.miss_if(f"set(map({source.constant(strict_key)}, {name})) != {expected}")
    if len(keys) >= _MANY_CHILDREN:
        return source.call(operator.itemgetter(*keys), name)
    return [f"{name}[{source.constant(key)}]" for key in keys]


def _read_attributes(
    source: FastPathSource, name: str, value: object, node: Node, children: Sequence[object]
) -> list[str] | None:
    """Reads an object's children as its attributes, which avoids calling its flatten function.

    To learn which attribute holds which child, it builds a copy around markers. If that copy has
    the object's other attributes too, they are its static data, and tests are added for them.
    Returns an expression for each child, or None if the object is more than its attributes.
    """
    markers = [object() for _ in children]
    try:
        copy = Attributes(node.build(markers), "").read()
    except Exception:  # The class checks its children.
        return None
    own = Attributes(value, "").read()
    if own.keys() != copy.keys() or isinstance(value, dict | tuple | list):
        return None
    by_marker = {id(part): key for key, part in copy.items()}
    keys = [by_marker.get(id(marker)) for marker in markers]
    if not all(key in own and own[key] is x for key, x in zip(keys, children, strict=True)):
        return None
    statics = {
        key: part
        for key, part in own.items()
        if key not in keys and not (is_flax_bookkeeping(part) or is_flax_level(type(part)))
    }
    if not all(_are_alike(part, copy[key]) for key, part in statics.items()):
        return None
    kind = type(value)
    slots = slots_of(kind)
    if slots.keys() - own.keys() - {"__dict__", "__weakref__"}:
        return None  # An empty slot could be filled later, unnoticed.
    stored = name
    if kind.__dictoffset__:
        is_plain = not isinstance(stored_on_class(kind, "__getattribute__"), types.FunctionType)
        reading = f"{name}.__dict__" if is_plain else f"object.__getattribute__({name}, '__dict__')"
        stored = source.assign(reading)
        source.miss_if(f"len({stored}) != {len(own.keys() - slots)}")

    def read(key: Any) -> str:
        if key in slots:
            return source.call(slots[key].__get__, name)
        return f"{stored}[{source.constant(key)}]"

    for key, part in statics.items():
        _require_static(source, source.assign(read(key)), part)
    return list(map(read, keys))


def _are_alike(first: object, second: object) -> bool:
    if type(first) is dict and type(second) is dict:  # A class may sort one as it flattens.
        return first.keys() == second.keys() and all(_are_alike(first[k], second[k]) for k in first)
    try:
        return first is second or _deep_key(first) == _deep_key(second)
    except (TypeError, ValueError):
        return False


def _require_static(source: FastPathSource, name: str, static: Any) -> None:
    """Adds the tests that `name` holds the same static data as `static` does now.

    JAX's own `==` would not do: it takes 1 for 1.0, and misses a change in place.
    """
    kind = type(static)
    is_fixed = _cannot_change(static)
    if is_fixed or kind not in (tuple, list, dict) or len(static) >= _MANY_CHILDREN:
        differs = f"{source.call(_deep_key, name)} != {source.constant(_deep_key(static))}"
        if is_fixed:
            differs = f"{name} is not {source.constant(static)} and {differs}"
        source.miss_if(differs)
        return
    # A small container is tested part by part, since most parts are still the same objects.
    source.miss_if(f"type({name}) is not {source.constant(kind)}")
    names = source.unpack(name, len(static))
    for part_name, part in zip(names, static, strict=True):
        _require_static(source, part_name, part)
        if kind is dict:
            _require_static(source, source.assign(f"{name}[{part_name}]"), static[part])


def _cannot_change(static: object) -> bool:
    """Whether `static` has the same key for as long as it is the same object."""
    if isinstance(static, tuple):
        return all(map(_cannot_change, static))
    may_change = is_dataclass_instance(static) or has_loose_equality(static)
    return type(static).__hash__ is not None and not may_change


def require_array(source: FastPathSource, name: str, array: Any) -> None:
    """Adds the test that `name` has the class and the JAX type of `array`, or of a number."""
    other_class = f"type({name}) is not {source.constant(type(array))}"
    if isinstance(array, jax.Array) and type(array) is array_class():
        aval = source.constant(_aval(array))
        source.miss_if(f"{other_class} or {name}.aval is not {aval} and {name}.aval != {aval}")
        return
    source.miss_if(other_class)
    if type(array) in NUMBER_TYPES or isinstance(array, np.generic) or is_token(array):
        return  # The class says it all.
    read = type_reader(array) if hasattr(array, "aval") else operator.attrgetter("shape", "dtype")
    source.miss_if(f"{source.call(read, name)} != {source.constant(read(array))}")


def require_leaf(source: FastPathSource, name: str, leaf: object, leaf_type: LeafType) -> None:
    """Adds the test that `name` has the type of `leaf`, without keeping `leaf` alive."""
    if isinstance(leaf_type, ArrayType):
        require_array(source, name, leaf)
        return
    source.miss_if(f"type({name}) is not {source.constant(type(leaf))}")
    if type(leaf) in (int, bool, str):
        source.miss_if(f"{name} != {source.constant(leaf)}")
    else:
        key = _key_function(leaf, leaf_type)
        source.miss_if(f"{source.call(key, name)} != {source.constant(key(leaf))}")


def _key_function(leaf: object, leaf_type: LeafType) -> Callable[[Any], object]:
    """The quickest function that tells `leaf` from other values of its class."""
    if type(leaf) is float:
        return float.hex
    if isinstance(leaf, StateLeaf):
        return Identity
    if is_literal(leaf):
        return strict_key
    if isinstance(leaf_type, LiteralType):
        return _static_key
    # Guards watch one object, so an equal one needs the full path, to get guards of its own.
    return object_key if type(leaf) is types.MethodType else _key_and_id


def _static_key(value: object) -> object:
    return static_type(value).key


def _key_and_id(value: object) -> object:
    return object_key(value), id(value)
