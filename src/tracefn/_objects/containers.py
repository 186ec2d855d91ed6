"""Takes one container apart: a list, a mapping, a dataclass or any registered pytree.

    node, children = split({"w": w, "b": b})  # children == [b, w], since keys are sorted
    node.build([b * 2, w * 2])                # a new dict

This goes further than `jax.tree`: it also opens plain dataclasses, namespaces and other mappings,
and its static data tells `1` from `1.0`. `trees` applies it to whole trees.
"""

import contextlib
import copy
import dataclasses
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import jax
from jax import tree_util

from .._base.bounded import per_class
from .._base.describe import describe
from .._compat.flax import LEVEL_ATTRIBUTE, is_flax_bookkeeping
from .._compat.jax.versions import is_tree_node
from .keys import ArrayInKey, is_array, is_dataclass_instance, is_literal, strict_key
from .storage.holders import Attributes, Contents, Holder
from .storage.places import Place


class Unsplit:
    """Base of tracefn's own values that are leaves, though they look like containers."""

    __slots__ = ()


class StateLeaf(Unsplit):
    """A Variable, as the layers below `_state` know it: a leaf that is passed by reference."""

    __slots__ = ()
    shape: tuple[int, ...]
    dtype: Any
    trainable: bool

    def read_value(self) -> jax.Array:
        raise NotImplementedError


def is_variable(value: object) -> TypeGuard[StateLeaf]:
    return isinstance(value, StateLeaf)


class Attribute(str):
    """A child's key that reads as `.name` in a path."""

    __slots__ = ()


class Node(NamedTuple):
    """A container without its children."""

    kind: type
    static: Hashable
    """What else tells it from other nodes: a mapping's keys, or a pytree's static fields."""
    keys: Sequence[Any]
    build: Callable[[list[Any]], Any]
    native: bool = True
    """Whether JAX takes it apart in the same way."""
    aux: Any = None
    """A registered pytree's static data."""
    fields: Mapping[str, tuple[Hashable, str]] = types.MappingProxyType({})
    """The key and description of each static field whose name is known."""
    order: list[object] | None = None
    """A dict's keys as the dict has them, if that counts."""

    @property
    def key(self) -> Hashable:
        return self.kind, self.static, len(self.keys)

    @property
    def is_reordered(self) -> bool:
        """Whether its copies have their keys in another order than JAX's would."""
        return self.order is not None and self.order != list(self.keys)

    @property
    def is_plain(self) -> bool:
        """Whether the container is one of Python's own, whose keys are not a class's fields."""
        return issubclass(self.kind, tuple) or self.kind in (list, dict, OrderedDict, defaultdict)


def keys_in_order(value: object) -> list[object]:
    """The keys of a mapping, or the attributes of a namespace, as iterating gives them."""
    if isinstance(value, Mapping):
        return list(value)
    return list(vars(value)) if is_namespace(type(value)) else []


def in_order(node: Node, order: list[object]) -> Node:
    """A mapping's node whose copies have their keys in `order`. Its children stay sorted."""
    if len(order) < 2 or node.kind is OrderedDict or len(order) != len(node.keys):
        return node
    static = node.static, strict_key(order)
    if order == list(node.keys):
        return node._replace(static=static, order=order)

    def build(children: list[object]) -> object:
        built = node.build(children)
        items = vars(built) if is_namespace(node.kind) else built
        if not isinstance(items, MutableMapping):
            return node.kind({key: built[key] for key in order})
        for key in order:
            items[key] = items.pop(key)
        return built

    return node._replace(static=static, build=build, order=order)


def label(key: object) -> str:
    """How a child's key extends a path."""
    if type(key) is int:
        return f"[{key}]"
    return f".{key}" if isinstance(key, Attribute) else f"[{describe(key)}]"


@per_class
def is_flax_variable(kind: type) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and issubclass(kind, nnx.Variable)


@per_class
def is_flax_node(kind: type) -> bool:
    """Whether `kind` is an NNX module, optimiser or the like, whose identity counts."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and issubclass(kind, nnx.Pytree)


def is_sparse(kind: type) -> bool:
    sparse = sys.modules.get("jax.experimental.sparse")
    return sparse is not None and kind is sparse.BCOO


def is_namespace(kind: type) -> bool:
    """Whether `kind` is a standard class that only holds attributes."""
    argparse = sys.modules.get("argparse")
    return kind is types.SimpleNamespace or (argparse is not None and kind is argparse.Namespace)


_NONE = Node(type(None), None, (), lambda _: None)


def split(value: Any, as_found: bool = False) -> tuple[Node, Sequence[Any]] | None:
    """A container's node and children, or None for a leaf.

    For a signature, keys are sorted and an object may ask to be keyed whole. Taken `as_found`, as
    across a branch, a container keeps its order, and `static` holds only what JAX would compare.
    """
    kind = type(value)
    if kind is list or kind is tuple:
        return Node(kind, None, range(len(value)), kind), value
    if kind is dict:
        return _split_mapping(value, as_found)
    if value is None:
        return _NONE, ()
    if isinstance(value, Unsplit):
        return None
    if is_tree_node(kind) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return _split_registered(value, as_found)
    if is_flax_node(kind):
        return _split_graph_node(value)
    if not as_found and (hasattr(kind, "__tracing_key__") or _is_known_by_identity(value)):
        return None
    if is_dataclass_instance(value) or is_namespace(kind):
        return _split_dataclass(value, as_found)
    if isinstance(value, Mapping) and _holds_only_items(value):
        return _split_mapping(value, as_found)
    return None


def _is_known_by_identity(value: object) -> bool:
    """Whether `value` is an `eq=False` dataclass of literals, which no copy would equal."""
    kind: Any = type(value)
    if not is_dataclass_instance(value) or kind.__eq__ is not object.__eq__:
        return False
    return all(map(is_literal, leaves_in(_split_dataclass(value, False)[1])))


def _holds_only_items(mapping: Mapping[object, object]) -> bool:
    """Whether a mapping of an unknown class can be rebuilt from its items with nothing lost."""
    if not all(isinstance(part, Mapping) for part in getattr(mapping, "__dict__", {}).values()):
        return False
    try:
        rebuilt = type(mapping)(dict(mapping))  # type: ignore[call-arg]
        same_attributes = dir(rebuilt) == dir(mapping)
        return (
            same_attributes
            and len(rebuilt) == len(mapping)
            and all(rebuilt[k] is v for k, v in mapping.items())
        )
    except Exception:
        return False


def _split_mapping(mapping: Mapping[Any, object], as_found: bool) -> tuple[Node, list[object]]:
    kind: Any = type(mapping)
    native = kind is dict
    try:
        keys = list(mapping) if as_found else sorted(mapping)
    except TypeError:
        keys = sorted(mapping, key=lambda key: (type(key).__name__, describe(key), hash(key)))
        native = False

    def build(children: list[Any]) -> Any:
        return kind(dict(zip(keys, children, strict=True)))

    static = None if as_found else strict_key(keys)
    return Node(kind, static, keys, build, native), [mapping[key] for key in keys]


def _split_dataclass(value: Any, as_found: bool) -> tuple[Node, list[object]]:
    """Splits a dataclass or a SimpleNamespace into a node and the values of its attributes."""
    kind = type(value)
    fields = dataclasses.fields(value) if is_dataclass_instance(value) else ()
    names = [field.name for field in fields if hasattr(value, field.name)]
    # Attributes set outside the fields count too, or the body's copy would lack them.
    others = [name for name in getattr(value, "__dict__", ()) if name not in names]
    names += others if as_found else sorted(others)

    def build(children: list[object]) -> Any:
        instance = kind() if kind is types.SimpleNamespace else object.__new__(kind)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(instance, name, child)
        return instance

    node = Node(
        kind,
        None if as_found else tuple(names),
        [Attribute(name) for name in names],
        build,
        native=False,
    )
    return node, [getattr(value, name) for name in names]


def safe_leaf_test() -> Callable[[object], bool]:
    """An `is_leaf` for one flattening by JAX, which stops at Variables and at what it has met.

    Flattening a Variable reads it. Flattening a cycle uses up Python's stack for good.
    """
    opened: dict[int, object] = {}

    def is_leaf(value: object) -> bool:
        if isinstance(value, StateLeaf) or id(value) in opened:
            return True
        opened[id(value)] = value
        return False

    return is_leaf


def leaves_in(value: object) -> list[object]:
    """The leaves of a pytree that may contain itself. A part that it holds twice is opened once."""
    met = tree_util.tree_leaves(value, is_leaf=safe_leaf_test())
    return [part for part in met if isinstance(part, StateLeaf) or not is_tree_node(type(part))]


def _holds_state(value: object) -> bool:
    """Whether `value` has an array, or an NNX variable or module, among its leaves."""

    def is_state(part: object) -> bool:
        kind: type = type(part)
        return is_flax_node(kind) or is_flax_variable(kind) or is_array(part)

    stops = safe_leaf_test()
    return any(map(is_state, tree_util.tree_leaves(value, lambda x: is_state(x) or stops(x))))


def _split_graph_node(value: object) -> tuple[Node, list[object]]:
    """Splits an NNX node that is no pytree. As in NNX, attributes without state are static."""
    kind = type(value)
    attributes = dict(sorted(vars(value).items()))
    blanks = {name: type(x) for name, x in attributes.items() if is_flax_bookkeeping(x)}
    names = [name for name, x in attributes.items() if name not in blanks and _holds_state(x)]
    statics = {name: x for name, x in attributes.items() if name not in (*names, *blanks)}

    def build(children: list[object]) -> object:
        node = object.__new__(kind)
        vars(node).update({name: blank() for name, blank in blanks.items()}, **statics)
        vars(node).update(zip(names, children, strict=True))
        return node

    fields = {name: (strict_key(x, arrays=True), describe(x)) for name, x in statics.items()}
    static = tuple(names), tuple((name, key) for name, (key, _) in fields.items())
    keys = list(map(Attribute, names))
    node = Node(kind, static, keys, build, native=False, aux=list(statics.values()), fields=fields)
    return node, [attributes[name] for name in names]


def _split_registered(value: Any, as_found: bool) -> tuple[Node, list[object]]:
    """Splits one level of a registered pytree into a node and its children."""
    if not as_found and is_sparse(type(value)) and (value.indices_sorted or value.unique_indices):
        value = copy.copy(value)  # These are only hints, and must not cost a trace.
        value.indices_sorted = value.unique_indices = False
    visits = iter([False])
    treedef: jax.tree_util.PyTreeDef
    entries, treedef = tree_util.tree_flatten_with_path(value, lambda _: next(visits, True))
    kind, aux = treedef.node_data()
    keys = [_plain_key(path[0]) for path, _ in entries]
    children = [child for _, child in entries]
    if as_found:
        return Node(kind, treedef, keys, treedef.unflatten, aux=aux), children
    fields = {}
    if is_dataclass_instance(value):
        for field in dataclasses.fields(value):
            if field.name not in keys and hasattr(value, field.name):
                static = getattr(value, field.name)
                with contextlib.suppress(ArrayInKey):  # The class's own rule leaves it out.
                    fields[field.name] = strict_key(static, arrays=True), describe(static)
    static_key = strict_key(aux, arrays=True)
    return Node(kind, static_key, keys, treedef.unflatten, aux=aux, fields=fields), children


def _plain_key(entry: object) -> object:
    """A path entry of JAX's as an attribute's name, an index or a dict's key."""
    if isinstance(entry, tree_util.GetAttrKey):
        return Attribute(entry.name)
    if isinstance(entry, tree_util.SequenceKey):
        return entry.idx
    return getattr(entry, "key", entry)


class PytreeChildren(Holder):
    """The children of a pytree node, wherever its class keeps them, for a snapshot to compare.

    `as_found` is as for `split`. Without it, another order of a dict's keys is no change.
    """

    has_places = False

    def __init__(self, owner: object, as_found: bool = True) -> None:
        super().__init__(owner, "")
        self._as_found = as_found

    def read(self) -> Contents:
        """The children by their paths of keys, after one key for the node's own structure."""
        parts = split(self.owner, self._as_found)
        if parts is None:
            return {}
        node, children = parts
        _, again = parts if node.is_plain else split(self.owner, self._as_found) or parts
        contents: Contents = {node.key: None}
        for key, child, other in zip(node.keys, children, again, strict=True):
            if child is other:
                contents[key,] = child
            else:  # The class makes this child anew each time, so its own children count.
                inner = PytreeChildren(child, self._as_found).read()
                contents |= {(key, inner_key): part for inner_key, part in inner.items()}
        return contents


def flax_level_place(level: object) -> Place:
    """The place where an NNX object notes which trace it may be changed in."""
    return Place(Attributes(level, ""), LEVEL_ATTRIBUTE)
