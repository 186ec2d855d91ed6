"""Merges the values that two paths leave in one variable into a single traced value.

    if c: p = {"w": a, "name": "x"}
    else: p = {"w": b, "name": "x"}

`flatten_value` takes each dict apart. `unify` then walks the two trees together. It keeps what is
equal, here the name, and puts a `Choice` of `a` and `b` where they differ. The caller emits a
`lax.cond` that gives an array for each `Choice`, and `build` makes the new dict from those.

Two dicts may have the same keys in different orders. Their merged dict then also gets *ranks*,
which are traced ints that give each key's position (see `_state.key_orders`).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._base.modes import modes
from ..._objects.attributes import ABSENT
from ..._objects.containers import Node, label, split
from ..._objects.keys import NUMBER_TYPES, is_frozen, is_same_value, is_tracer
from ..._state.key_orders import ranked, ranks_of
from ..._state.python_floats import track_float
from ..._state.python_ints import PythonInt, int_behind, track
from ..._state.python_numbers import require_one_type
from ..context import Unset, context
from .array_types import Choice, common_type, type_of

_VALUE_TYPES = (*NUMBER_TYPES, str, bytes, range, slice, frozenset, np.dtype, type(None))
_RANKS = object()  # The key under which a dict's tree has its ranks.


class FlattenedTree(NamedTuple):
    """A value with its contents as they were at one moment, since containers can change."""

    value: Any
    """The leaf or the container itself. In a merged tree, a leaf may be a `Choice`."""
    node: Node | None = None
    """The container's type and keys, or None for a leaf."""
    children: tuple["FlattenedTree", ...] = ()
    origins: tuple[object, ...] = ()
    """If there are any, `build` makes a new container, which stands for one of these."""


class CannotMerge(Exception):
    """Two values that no one traced value can stand for."""

    def __init__(self, path: str, first: FlattenedTree, second: FlattenedTree) -> None:
        self.path = path
        self.first = first
        self.second = second


def is_unset(value: object) -> bool:
    return value is ABSENT or type(value) is Unset


def is_unbound(value: object) -> bool:
    """Whether `value` marks a variable that would have no value in plain Python either."""
    return value is ABSENT or (type(value) is Unset and value.explain is None)


def is_immutable_value(value: object) -> bool:
    return isinstance(value, _VALUE_TYPES)


def one_level(value: object) -> tuple[Node, Sequence[object]] | None:
    """Returns a container's node and children, or None for a leaf."""
    is_leaf = is_immutable_value(value) or isinstance(value, jax.Array)
    parts = None if is_leaf else split(value, as_found=True)
    if parts is None:
        return None
    node, children = parts
    ranks = ranks_of(value)
    if ranks is None:
        return node, list(children)
    return _node_with_ranks(node.keys), [*children, tuple(ranks)]


def _node_with_ranks(keys: Sequence[object]) -> Node:
    """Returns the node of a dict that has the ranks of its keys as one more child."""

    def build_dict(children: list[Any]) -> object:
        return ranked(dict(zip(keys, children[:-1], strict=True)), children[-1])

    return Node(dict, None, [*keys, _RANKS], build_dict)


def _ranked_like(tree: FlattenedTree, keys: Sequence[object]) -> FlattenedTree:
    """Returns a dict's tree with its children in the order of `keys`, and then their ranks."""
    assert tree.node is not None
    own = list(tree.node.keys)
    children = dict(zip(own, tree.children, strict=True))
    ranks = children.get(_RANKS) or flatten_value(tuple(range(len(keys))))
    ranks = ranks._replace(children=tuple(ranks.children[own.index(key)] for key in keys))
    ranks = ranks._replace(value=tuple(child.value for child in ranks.children))
    return tree._replace(
        node=_node_with_ranks(keys), children=(*(children[k] for k in keys), ranks)
    )


def _in_one_order(
    first: FlattenedTree, second: FlattenedTree
) -> tuple[FlattenedTree, FlattenedTree]:
    """Returns both trees, with ranks if they are dicts with the same keys in different orders."""
    nodes = [tree.node for tree in (first, second) if tree.node and tree.node.kind is dict]
    can_rank = modes.frame is not None and not modes.frame.keeps_types
    if len(nodes) < 2 or list(nodes[0].keys) == list(nodes[1].keys) or not can_rank:
        return first, second
    keys, others = ([key for key in node.keys if key is not _RANKS] for node in nodes)
    if set(keys) != set(others):
        return first, second
    return _ranked_like(first, keys), _ranked_like(second, keys)


def flatten_value(value: object, enclosing: tuple[int, ...] = ()) -> FlattenedTree:
    """Takes `value` apart. `enclosing` has the ids of the containers around it, to end cycles."""
    level = None if id(value) in enclosing else one_level(value)
    if level is None:
        return FlattenedTree(value)
    inside = (*enclosing, id(value))
    return FlattenedTree(value, level[0], tuple(flatten_value(child, inside) for child in level[1]))


def leaves(tree: FlattenedTree) -> Iterator[Any]:
    if tree.node is None:
        yield tree.value
    for child in tree.children:
        yield from leaves(child)


def choices(tree: FlattenedTree) -> list[Choice]:
    """Returns the choices in a merged tree, including those for the bits of Python floats."""
    chosen = [leaf for leaf in leaves(tree) if isinstance(leaf, Choice)]
    return chosen + [choice.bits for choice in chosen if choice.bits is not None]


def unify(first: FlattenedTree, second: FlattenedTree, path: str) -> FlattenedTree:
    """Merges two trees into one, with a `Choice` wherever they differ. Raises CannotMerge.

    `first` may be an earlier result, as when a loop's carry is widened. `path` is for errors.
    """
    if not first.origins and is_same_value(first.value, second.value):
        return first
    first, second = _in_one_order(first, second)
    node = first.node
    other = second.node
    if node is None and other is None:
        common = common_type(first.value, second.value)
        if common is None:
            raise CannotMerge(path, first, second)
        start = first.value.sources[0] if isinstance(first.value, Choice) else first.value
        ints = _int_behind(first.value), _int_behind(second.value)
        return FlattenedTree(
            Choice(common, (start, second.value), ints).keeping_bits(first.value, second.value)
        )
    if node is None or other is None or node.key != other.key:
        raise CannotMerge(path, first, second)
    left = dict(zip(node.keys, first.children, strict=True))
    right = dict(zip(other.keys, second.children, strict=True))
    if list(left) != list(right):
        raise CannotMerge(path, first, second)
    children = tuple(unify(left[key], right[key], path + label(key)) for key in node.keys)
    origins = (*(first.origins[:1] or [first.value]), second.value)
    return FlattenedTree(first.value, node, children, origins)


def require_same_types(tree: FlattenedTree) -> None:
    """In a trace that must keep Python's types, gives up if a value's type depends on the path."""
    for leaf in leaves(tree):
        if isinstance(leaf, Choice):
            require_one_type(*leaf.sources)


def export(tree: FlattenedTree, side: int, is_outer: Callable[[object], bool]) -> FlattenedTree:
    """Returns `tree` with a `Choice` for each tracer that must be passed out of a block's trace.

    This is for a value that only one `side`, 0 or 1, has. `is_outer` tells what existed before.
    """
    if is_outer(tree.value):
        return tree
    if tree.node is not None:
        children = tuple(export(child, side, is_outer) for child in tree.children)
        return FlattenedTree(tree.value, tree.node, children, (tree.value,))
    array_type = type_of(tree.value) if is_tracer(tree.value) else None
    if array_type is None:
        return tree
    sources = (ABSENT, tree.value) if side else (tree.value, ABSENT)
    number = int_behind(tree.value)
    return FlattenedTree(Choice(array_type, sources, (number, number)).keeping_bits(*sources))


def _int_behind(value: object) -> PythonInt | None:
    return value.number if isinstance(value, Choice) else int_behind(value)


def build(
    tree: FlattenedTree,
    arrays: Mapping[Choice, Any],
    copies: list[tuple[object, tuple[object, ...]]],
) -> Any:
    """Builds the value of a merged tree, given the array for each `Choice`.

    Each new object that stands for a mutable one is added to `copies`, with the possible originals.
    """
    if isinstance(tree.value, Choice):
        array = track(arrays[tree.value], tree.value.number)
        if tree.value.bits is not None:
            track_float(array, arrays[tree.value.bits])
        if is_tracer(array):
            context.chosen[id(array)] = array
            sources = [source for source in tree.value.sources if source is not ABSENT]
            if all(type(x) is bool or id(x) in context.python_bools for x in sources):
                context.python_bools[id(array)] = array
        mutable = [source for source in tree.value.sources if isinstance(source, np.ndarray)]
        if mutable:
            copies.append((array, tuple(mutable)))
        return array
    if tree.node is None or not tree.origins:
        return tree.value
    kind = tree.node.kind
    built = tree.node.build([build(child, arrays, copies) for child in tree.children])
    if not is_frozen(kind) and not issubclass(kind, tuple):
        copies.append((built, tree.origins))
    return built
