"""Arrays in objects and globals that are inputs of a program, read afresh on each call."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._base.config import config
from .._base.describe import describe
from .._objects.containers import Node, StateLeaf, split
from .._objects.keys import ArrayInKey, is_literal, is_numeric_array, strict_key
from .._objects.places import (
    ABSENT,
    Attributes,
    Holder,
    Place,
    instance_attributes,
    stored_on_class,
)
from .._objects.trees import Flattener
from .origins import Origin, PlaceId


def value_at(place: Place) -> object:
    """What reading `place` gives. An attribute may come from the class."""
    value = place.get()
    if value is ABSENT and isinstance(place.holder, Attributes):
        return stored_on_class(type(place.holder.owner), str(place.key))
    return value


def _reader(holder: Holder, key: Hashable) -> Callable[[], Any]:
    """What reads a place quickly."""
    if isinstance(holder, Attributes) and key in instance_attributes(holder.owner):
        return lambda: instance_attributes(holder.owner).get(key, ABSENT)
    return functools.partial(value_at, Place(holder, key))


def array_key(leaf: object) -> Hashable:
    """The type of an array that could be an input, or None for anything else."""
    if isinstance(leaf, jax.Array) and not isinstance(leaf, StateLeaf):
        return jax.typeof(leaf)
    # A large one is better copied to the device once.
    if type(leaf) is np.ndarray and leaf.nbytes <= config.full_guard_bytes:
        return (leaf.shape, leaf.dtype) if is_numeric_array(leaf) else None
    return None


class HeldInput:
    """A place that holds an array or a tree of them. Only the tree's form and types are guarded."""

    def __init__(self, origin: Origin, holder: Holder, key: Hashable, flat: Flattener) -> None:
        self.origin, self.holder, self.key = origin, holder, key
        self.structure = flat.structure()
        self._read = _reader(holder, key)
        is_one_array = flat.nodes == [None] and not isinstance(
            flat.leaves[0], np.ndarray | jax.core.Tracer
        )
        self._array_type = type(flat.leaves[0]) if is_one_array else None
        """If the place holds a JAX array and no more, the class of that."""
        self.keys = list(map(array_key, flat.leaves))
        self.positions = [index for index, key in enumerate(self.keys) if key is not None]
        """The leaves that are arrays."""
        self.others = [None if k else leaf for k, leaf in zip(self.keys, flat.leaves, strict=True)]
        self._statics = [node and strict_key(node.aux) for node in flat.nodes]
        self.form = self.structure.key, *self._statics, *(n and tuple(n.keys) for n in flat.nodes)

    @classmethod
    def of(cls, origin: Origin, holder: Holder, key: Hashable, value: object) -> "HeldInput | None":
        """None unless `value` is a tree that a copy with traced arrays can stand in for."""
        flat = Flattener(as_found=True)
        try:
            flat.add(origin.path, value)
            found = cls(origin, holder, key, flat)
        except (TypeError, ValueError, ArrayInKey):
            return None
        return found if found.positions and not (flat.flax_variables or flat.flax_nodes) else None

    @property
    def place(self) -> PlaceId:
        return self.holder.identity, self.key

    def _leaves(self) -> list[Any] | None:
        """The leaves of what the place now holds, or None if that has another form."""
        leaves, pending = [], [self._read()]
        for node, static in zip(self.structure.nodes, self._statics, strict=True):
            if node is None:
                leaves.append(pending.pop())
            elif (children := _children(pending.pop(), node, static)) is None:
                return None
            else:
                pending += reversed(children)
        return leaves

    def _fits(self, leaves: Sequence[object]) -> bool:
        return all(
            array_key(leaf) == key if key else _is_same(leaf, other)
            for leaf, key, other in zip(leaves, self.keys, self.others, strict=True)
        )

    def holds(self) -> bool:
        """False for traced arrays too, with which no call may go straight to an executable."""
        if type(value := self._read()) is self._array_type:
            return value.aval is self.keys[0] or value.aval == self.keys[0]
        leaves = self._leaves()
        if leaves is None or any(isinstance(leaves[i], jax.core.Tracer) for i in self.positions):
            return False
        return self._fits(leaves)

    def arrays(self, is_guarded: bool = True) -> list[Any]:
        if is_guarded and self._array_type is not None:
            return [self._read()]
        leaves = self._leaves()
        if leaves is None or not (is_guarded or self._fits(leaves)):
            now = describe(self._read())
            raise TypeError(
                f"`{self.origin.path}` is now {now}, which is not of the type that was traced. "
                "Call the Function, or get a new ConcreteFunction."
            )
        # JAX may read a NumPy array's memory after the call has returned.
        return [x.copy() if type(x := leaves[i]) is np.ndarray else x for i in self.positions]

    def with_arrays(self, arrays: Sequence[object]) -> object:
        """A copy of the tree that holds these."""
        leaves = dict(enumerate(self.others)) | dict(zip(self.positions, arrays, strict=True))
        return self.structure.build(leaves.values())[0]


def _children(value: Any, node: Node, static: Hashable) -> Sequence[object] | None:
    kind = type(value)
    if kind is not node.kind:
        return None
    if kind is dict:
        return list(value.values()) if list(value) == node.keys else None
    if kind is list or kind is tuple:
        return value if len(value) == len(node.keys) else None
    parts = split(value, as_found=True)
    if parts is None or (parts[0].key, parts[0].keys) != (node.key, node.keys):
        return None
    return parts[1] if strict_key(parts[0].aux) == static else None


def _is_same(leaf: object, other: object) -> bool:
    return leaf is other or (is_literal(leaf) and strict_key(leaf) == strict_key(other))


class HeldArray(NamedTuple):
    """The capture that is one of the arrays of a `HeldInput`."""

    source: HeldInput
    part: int

    @property
    def path(self) -> str:
        return self.source.structure.leaf_path(self.source.positions[self.part])

    def read(self, evaluated: dict[Any, list[Any]], is_guarded: bool = True) -> Any:
        """`evaluated` holds what this call has read so far."""
        if self.source not in evaluated:
            evaluated[self.source] = self.source.arrays(is_guarded)
        return evaluated[self.source][self.part]
