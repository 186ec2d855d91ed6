"""Finds what a body did to the containers that it was given."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.describe import cut
from .._objects.trees import Flattener, Structure


class ArgumentWatch:
    """Remembers the body's copies of the arguments as they were before it ran."""

    def __init__(self, name: str, structure: Structure, values: Sequence[object]) -> None:
        self._name, self._names, self._values = name, structure.names, values
        self._before = self._snapshot()
        # A pytree may make new children each time it is taken apart.
        self._unstable = _moved(self._before, self._snapshot()) if _has_custom(structure) else []

    def _snapshot(self) -> Flattener:
        flattener = Flattener()
        for name, value in zip(self._names, self._values, strict=True):
            flattener.add(name, value)
        return flattener

    def updates(self) -> Mapping[int, Any]:
        """The new contents of updated Flax variables, by position. Any other change raises."""
        for node, value in self._before.containers:
            for name in getattr(value, "__dict__", {}).keys() - node.keys:
                if isinstance(getattr(node.kind, name, None), functools.cached_property):
                    del vars(value)[name]  # Working one out is no update.
        after = self._snapshot()
        before = self._before
        structure = before.structure()
        for position, (old, new) in enumerate(zip(before.nodes, after.nodes, strict=False)):
            if (old and old.key) != (new and new.key):
                raise self._error(structure.paths[position])
        for position, variable in before.flax_variables.items():
            if after.flax_variables[position] is not variable:
                raise self._error(structure.paths[position])
        updates = {}
        for index in _moved(before, after):
            position = structure.leaf_positions[index]
            owners = [p for p in structure.ancestors(position) if p in before.flax_variables]
            if owners:
                updates[owners[0]] = before.flax_variables[owners[0]].get_raw_value()
            elif index not in self._unstable:
                raise self._error(structure.paths[position])
        return updates

    def _error(self, path: str) -> ValueError:
        return ValueError(
            f"`{self._name}` changes its argument `{cut(path)}` in place, and the caller would "
            "never see that. Change a copy and return it, or keep the state in a "
            "`tracefn.Variable`."
        )


def _has_custom(structure: Structure) -> bool:
    return any(node is not None and not node.is_plain for node in structure.nodes)


def _moved(before: Flattener, after: Flattener) -> list[int]:
    pairs = zip(before.leaves, after.leaves, strict=True)
    return [index for index, (old, new) in enumerate(pairs) if old is not new]
