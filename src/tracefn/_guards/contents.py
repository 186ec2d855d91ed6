"""Guards the contents of lists, dicts, sets and NumPy arrays."""

import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._base.describe import array_text, count, describe
from .._objects.containers import label
from .._objects.keys import is_literal, strict_key
from .._objects.places import contents_of
from .body_writes import Aspect
from .conditions import ArraySnapshot, same_items
from .reads import Origin, Reads

_ITEMS_NAMED_SINGLY = 64


def guard_container(
    reads: Reads, origin: Origin, value: Any, secret: bool = False
) -> Iterator[tuple[Origin, object]]:
    """Guards a container, and gives what it holds. A `secret` one's contents are never shown."""
    is_mapping = isinstance(value, dict | types.MappingProxyType)
    keys = tuple(value)
    if holder := contents_of(value, origin.path):
        reads.note_held(origin, contents_of, value, Aspect.CONTENTS, holder.read())
    guarded = reads.guard(
        origin, (value, Aspect.CONTENTS), keys, "{0}({1}, {2})", same_items, value, keys
    )
    if is_mapping and guarded:
        yield from ((origin.then(".keys()"), key) for key in keys if not is_literal(key))
    if is_mapping and len(keys) <= _ITEMS_NAMED_SINGLY and not secret:
        if guarded:
            reads.observe(origin, (type(value), _shallow(keys)), describe(dict(value)))
        for key in keys:
            further = origin.then(label(key))
            yield further, reads.guard_item(further, value, key)
        return
    items = tuple(value.values()) if is_mapping else keys
    if is_mapping and guarded:
        test = "{0}({1}.values(), {2})", same_items, value, items
        guarded = reads.guard(origin, (value, Aspect.VALUES), items, *test)
    if guarded:
        unordered = isinstance(value, set)
        key = frozenset(_shallow(keys)) if unordered else (_shallow(keys), _shallow(items))
        text = count(len(keys), "item") if secret else describe(value)
        reads.observe(origin, (type(value), key), text)
        for index, item in enumerate(items):
            if not is_literal(item) or type(item).__module__ != "builtins":
                yield origin.then(label(keys[index] if is_mapping else index)), item


def guard_numpy(reads: Reads, origin: Origin, array: np.ndarray) -> None:
    snapshot = ArraySnapshot(array)
    if reads.guard(origin, (array, Aspect.CONTENTS), snapshot.digest[1], "{0}()", snapshot.holds):
        reads.observe(origin, snapshot.digest, array_text(array.shape, array.dtype))
        if snapshot.is_partial:
            reads.partly_guarded.append(origin.path)


def _shallow(items: Iterable[object]) -> tuple[object, ...]:
    return tuple(strict_key(item) if is_literal(item) else None for item in items)
