"""Gives a run cell its dicts in the notebook's order. A Function gets them with sorted keys."""

from collections.abc import Mapping
from typing import Any

from .._objects.trees import Flattener


def _dicts(arguments: Mapping[str, object]) -> list[dict[Any, Any]]:
    """The dicts in `arguments`, in an order that does not depend on that of their keys."""
    flat = Flattener()
    for name, value in arguments.items():
        flat.add(name, value)
    return [value for _, value in flat.containers if isinstance(value, dict)]


def key_orders(arguments: Mapping[str, object]) -> list[list[object]]:
    return list(map(list, _dicts(arguments)))


def reorder(copies: Mapping[str, object], originals: Mapping[str, object]) -> None:
    for copy, keys in zip(_dicts(copies), key_orders(originals), strict=False):
        for key in keys if copy.keys() == set(keys) else ():
            copy[key] = copy.pop(key)
