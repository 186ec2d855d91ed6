"""Guards the contents of lists, dicts, sets and NumPy arrays."""

import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._base.describe import array_text, count, describe
from .._objects.keys import is_literal, strict_key
from .body_writes import contents_of
from .conditions import ArraySnapshot, same_items
from .lookups import key_step
from .reads import Place, Survey

_ITEMS_NAMED_SINGLY = 64


def survey_container(
    survey: Survey, place: Place, value: Any, secret: bool = False
) -> Iterator[tuple[Place, Any]]:
    """Guards a container, and gives what it holds. A `secret` one's contents are never shown."""
    is_mapping = isinstance(value, dict | types.MappingProxyType)
    keys = tuple(value)
    survey.note_slot(place, "contents", value, "items", contents_of(value))
    guarded = survey.guard(place, (value, "items"), keys, "{0}({1}, {2})", same_items, value, keys)
    if is_mapping and guarded:
        yield from ((place.then(".keys()"), key) for key in keys if not is_literal(key))
    if is_mapping and len(keys) <= _ITEMS_NAMED_SINGLY and not secret:
        if guarded:
            survey.observe(place, (type(value), _shallow(keys)), describe(dict(value)))
        for key in keys:
            further = place.then(key_step(key))
            yield further, survey.guard_item(further, value, key)
        return
    items = tuple(value.values()) if is_mapping else keys
    if is_mapping and guarded:
        test = "{0}({1}.values(), {2})", same_items, value, items
        guarded = survey.guard(place, (value, "values"), items, *test)
    if guarded:
        unordered = isinstance(value, set)
        key = frozenset(_shallow(keys)) if unordered else (_shallow(keys), _shallow(items))
        text = count(len(keys), "item") if secret else describe(value)
        survey.observe(place, (type(value), key), text)
        for index, item in enumerate(items):
            if not is_literal(item) or type(item).__module__ != "builtins":
                yield place.then(key_step(keys[index] if is_mapping else index)), item


def survey_numpy(survey: Survey, place: Place, array: np.ndarray) -> None:
    snapshot = ArraySnapshot(array)
    if survey.guard(place, (array, "contents"), snapshot.digest[1], "{0}()", snapshot.holds):
        survey.observe(place, snapshot.digest, array_text(array.shape, array.dtype))
        if snapshot.is_partial:
            survey.partly_guarded.append(place.path)


def _shallow(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(strict_key(item) if is_literal(item) else None for item in items)
