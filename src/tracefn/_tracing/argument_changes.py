"""Finds what a body did to the containers that it was given, which are copies of the caller's.

An update of a Flax variable or module is written back to the caller's. So is a change to a
container that the body also returns. Any other change would be lost, so it raises.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._base.describe import cut
from .._compat.flax import flax_contents, is_flax_bookkeeping
from .._objects.attributes import instance_attributes
from .._objects.containers import Node, PytreeChildren, is_flax_node, is_flax_variable, label, split
from .._objects.keys import ArrayInKey, strict_key
from .._objects.storage.holders import Contents, differing_keys, holder_of
from .._objects.storage.snapshots import Snapshot
from .._objects.trees import Flattener, Structure
from .effects import ContainerWrite, Effect, FlaxWrites, ModuleWrite
from .recipes import PassedContainer, Recipe
from .results import field_of
from .stored_values import StoredValues

_Edits = Mapping[int, tuple[Contents, Contents]]
"""By each changed container's id, its contents before and after the body ran."""


class ArgumentSnapshot:
    """The body's copies of the arguments, as they were before it ran."""

    def __init__(self, name: str, structure: Structure, values: Sequence[object]) -> None:
        self._name = name
        self._before = Flattener()
        for parameter, value in zip(structure.names, values, strict=True):
            self._before.add(parameter, value)
        self._structure = self._before.structure()
        self._as_pytrees = Snapshot(
            PytreeChildren(x, as_found=False) for *_, x in self._containers()
        )
        """What JAX would see of the containers, which tells whether one has changed."""
        self._as_stored = Snapshot(map(holder_of, self._mutable().values()))
        """Their items and attributes, which tell what to write back."""

    def _mutable(self) -> dict[int, object]:
        """The containers and modules that can be changed, by position."""
        return {at: value for at, _, value in self._containers()} | self._before.flax_nodes

    def _containers(self) -> Iterator[tuple[int, Node, Any]]:
        pairs = zip(self._before.by_position, self._before.containers, strict=True)
        for position, (node, value) in pairs:
            if node.kind not in (tuple, type(None)) and position not in self._before.flax_nodes:
                yield position, node, value

    def substitutes(self) -> dict[int, Recipe]:
        """The recipe for each Flax variable and module, by the id of the body's copy."""
        found = self._before.flax_variables | self._before.flax_nodes
        return {id(value): PassedContainer(position) for position, value in found.items()}

    def effects(
        self,
        result: object,
        stored: StoredValues,
        on_lost_change: Callable[[ValueError], None] | None = None,
    ) -> list[Effect]:
        """The changes to Flax variables and to the attributes of modules.

        A changed container that is also in the `result` is written back. Any other raises.
        """
        written: dict[int, object] = {}
        updates = {}
        structure = self._structure
        variables = self._before.flax_variables
        returned = functools.cache(lambda: Flattener.of(result, "result"))

        def lose(path: str) -> None:
            if on_lost_change is None:
                raise self._error(path)
            on_lost_change(self._error(path))

        for position, value, changed in self._changed_containers():
            owners = [at for at in (position, *structure.ancestors(position)) if at in variables]
            if changed is None:  # It is used up, which loses nothing if it has a successor.
                if type(value) not in (node.kind for node, _ in returned().containers):
                    lose(structure.paths[position])
            elif owners and changed:
                updates[owners[0]] = flax_contents(variables[owners[0]])
            elif owners or not self._is_returned(position, value, returned()):
                lose(structure.paths[position] + "".join(map(label, changed[:1])))
            elif on_lost_change is None:
                written[position] = value
        contents = [stored.recipe(value, shares=True) for value in updates.values()]
        effects: list[Effect] = [FlaxWrites(list(updates), contents)] if updates else []
        edits = {
            holder.identity: (before, holder.read())
            for holder, before in self._as_stored.changed_holders()
        }
        effects += self._write_back(written, edits, stored)
        return effects + [
            ModuleWrite(self._name, position, name, stored.recipe(new, shares=True))
            for position, module in self._before.flax_nodes.items()
            for name, old, new in differing_keys(*edits.get(id(module), ({}, {})))
            if not (is_flax_bookkeeping(new) or _is_same(old, new))
        ]

    def _changed_containers(self) -> Iterator[tuple[int, object, list[object] | None]]:
        """Yields the position of each changed container, the container, and its changed keys.

        There are no keys if its structure has changed, as when it has gained an item. They are
        None if it is used up: its class refuses to flatten it, as with an old Equinox `State`.
        """
        positions = {}
        for position, node, value in self._containers():
            positions[id(value)] = position
            _drop_cached_properties(node, value)
        for holder, before in self._as_pytrees.held:
            try:
                if not holder.differs(before):
                    continue
            except ValueError:
                yield positions[holder.identity], holder.owner, None
                continue
            now = holder.read()
            paths = differing_keys(before, now) if list(now) == list(before) else ()
            yield positions[holder.identity], holder.owner, [path[0] for path, _, _ in paths]

    def _write_back(
        self, written: Mapping[int, object], edits: _Edits, stored: StoredValues
    ) -> list[Effect]:
        """The effects that make the caller's containers hold what the body's copies now do."""
        copies = {id(value): position for position, _, value in self._containers()}

        def recipe(item: object) -> Recipe:
            is_callers = id(item) in copies
            return (
                PassedContainer(copies[id(item)])
                if is_callers
                else stored.recipe(item, shares=True)
            )

        effects: list[Effect] = []
        for position, value in written.items():
            if id(value) not in edits:  # The change lies inside a pytree's own containers.
                raise self._error(self._structure.paths[position])
            before, now = edits[id(value)]
            # From the first key that is new or out of order, all are removed and added again.
            unmoved = set(_in_same_order(now, before))
            changed = {
                key: recipe(new)
                for key, new in now.items()
                if key not in unmoved or new is not before[key]
            }
            reads = [x.position for x in changed.values() if isinstance(x, PassedContainer)]
            effects.append(ContainerWrite(position, changed, before.keys() - unmoved, reads))
        return effects

    def _is_returned(self, position: int, value: object, result: Flattener) -> bool:
        """Whether the result has the container, or has its successor in the same field of a class.

        A state that goes through `lax.scan` or `jax.tree.map` comes back in new containers.
        """
        if any(value is container for _, container in result.containers):
            return True
        field = field_of(self._structure, position)
        now = split(value)
        returned = result.structure()
        return field is not None and any(
            node is not None and now and node.key == now[0].key and field_of(returned, at) == field
            for at, node in enumerate(returned.nodes)
        )

    def _error(self, path: str) -> ValueError:
        return ValueError(
            f"`{self._name}` changes its argument `{cut(path)}` in place, and the caller would "
            "never see that. Change a copy and return it, or keep the state in a "
            "`tracefn.Variable`."
        )


def _in_same_order(keys: Iterable[object], earlier: Iterable[object]) -> Iterator[object]:
    """The first of `keys`, for as long as they come in that order among the `earlier` ones."""
    remaining = iter(earlier)
    return itertools.takewhile(lambda key: key in remaining, keys)


def _drop_cached_properties(node: Node, value: object) -> None:
    """Removes the values of cached properties, since working one out is no update."""
    for name in instance_attributes(value).keys() - node.keys:
        if isinstance(getattr(node.kind, name, None), functools.cached_property):
            del vars(value)[name]


def _is_same(old: Any, new: Any) -> bool:
    """Whether an attribute of a module is unchanged. Flax's transformations put equal ones back."""
    if old is new:
        return True
    if type(old) is type(new) and type(old) in (list, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    kind: Any = type(old)
    if kind is not type(new) or is_flax_variable(kind) or is_flax_node(kind):
        return False
    try:
        return strict_key(old) == strict_key(new)
    except (ArrayInKey, TypeError, ValueError):
        return False
