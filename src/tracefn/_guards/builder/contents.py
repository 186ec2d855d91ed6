"""Guards a container or an object whole: every key and every value, in order.

Each call tests that the very same values are still there, for all such holders at once. Numbers and
strings are observed together. Every other value is queued, to be guarded by its own kind.
"""

import collections
import operator
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._base.describe import count, describe, name_of
from ..._objects.attributes import stored_length
from ..._objects.children import fixed_children
from ..._objects.containers import label
from ..._objects.keys import PLAIN_TYPES, Identity, is_dataclass_instance, is_literal, strict_key
from ..._objects.storage.hidden import can_change
from ..._objects.storage.holders import Attributes, Contents, Elements, Holder, Items, contents_of
from ..._objects.storage.places import Aspect, Place
from ..._objects.storage.roles import PlaceRole
from ..conditions import Condition
from ..observations import Observation, ShallowContents
from ..sources import AccessMode, Source
from .builder import GuardBuilder
from .bulk import BULK_LENGTH, guard_in_bulk
from .places import guard_array, guard_item, guard_stored

# Comparing so few bytes is cheap, and lets an equal array take a constant one's place.
_ALWAYS_COMPARED_BYTES = 1 << 16


def guard_container(
    builder: GuardBuilder, source: Source, value: Any, secret: bool = False
) -> None:
    """Guards a built-in container or a NumPy array. A `secret` one's contents are never shown."""
    holder = contents_of(value, source.path)
    if holder is None:
        guard = _guard_tuple if isinstance(value, tuple) else _guard_numpy_array
        guard(builder, source, value)
    elif not are_contents_read(builder, source, value):
        _watch_log(builder, source, builder.watch(source, holder))
    else:
        size = stored_length(value)
        if isinstance(value, collections.deque):
            builder.add(source.then(".maxlen"), value.maxlen)
        if builder.affords(source, size / 8):
            text = count(size, "item") if secret else ""
            guard_whole(builder, source.for_reading(), holder, text)


def _guard_numpy_array(builder: GuardBuilder, source: Source, array: np.ndarray) -> None:
    """Guards a NumPy array's elements, unless it is large and its memory cannot change."""
    if array.nbytes > _ALWAYS_COMPARED_BYTES and not can_change(array):
        builder.observe_identity(source, array)
        builder.found.numpy_arrays.append((source.path, array))
    elif guard_array(builder, source, array) and array.dtype.hasobject:
        for index, item in enumerate(array.flat):
            if not is_literal(item):
                builder.add(source.then(f".flat[{index}]"), item)


def _guard_tuple(builder: GuardBuilder, source: Source, value: tuple[object, ...]) -> None:
    """Observes a tuple's type and length, and queues its items. A long one is guarded whole."""
    size = tuple.__len__(value)
    if not builder.affords(source, size / 8):
        return
    builder.observe(source, (Identity(type(value)), size), safe_text(value))
    if size >= BULK_LENGTH and type(value) is tuple:
        guard_whole(builder, source, Elements(value, source.path))
    else:
        for step, item in fixed_children(value, ""):
            builder.add(source.then(step), item)


def safe_text(value: object) -> str:
    """Describes `value` without asking for its `repr`, which may be slow or be the user's code."""
    if callable(value) and not is_dataclass_instance(value):
        is_described = isinstance(value, type) or name_of(value) is not None
    else:
        is_described = type(value) in (np.ndarray, types.ModuleType)
    return describe(value) if is_described else f"<{type(value).__name__}>"


def are_contents_read(builder: GuardBuilder, source: Source, container: object) -> bool:
    """Whether what `container` holds can affect the result, or a store that each call makes."""
    if source.is_read or id(container) in builder.accumulated:
        return True
    assumptions = builder.assumptions
    contents = id(container), Aspect.CONTENTS
    if assumptions.roles.has(contents, PlaceRole.CARRIED):
        return True
    if not isinstance(container, dict | list | set | collections.deque):
        return True  # An edit to its bytes that changes none would leave no mark.
    mode = source.mode
    if assumptions.roles.has(contents, PlaceRole.STORED):
        # Only these writes come to the same, whatever the container held before.
        return mode > (AccessMode.SET_ITEM if isinstance(container, dict) else AccessMode.APPEND)
    # The trace made no store here, perhaps only because it wrote what was there already.
    if mode is AccessMode.ASSIGN:
        return False
    if mode <= AccessMode.SET_ITEM and isinstance(container, dict | list):
        return False  # `assignments` guards the items for which that could be so.
    is_log = mode is AccessMode.APPEND and isinstance(container, collections.deque)
    is_once_per_trace = is_log or mode is AccessMode.LOG or assumptions.is_only_watching
    return assumptions.is_stateful or not is_once_per_trace


def _watch_log(builder: GuardBuilder, source: Source, holder: Holder) -> None:
    """Handles a log or a table of counts, whose plain items need no guards."""
    is_by_item = source.mode in (AccessMode.SET_ITEM, AccessMode.LOG) and holder.has_places
    if is_by_item or (source.mode is AccessMode.APPEND and isinstance(holder, Items)):
        builder.written_containers.append((source, holder))
    if source.mode is AccessMode.LOG and isinstance(holder, Items):
        # `totals[k] += 1` may also add to an array.
        for key, item in holder.read().items():
            if type(item) not in PLAIN_TYPES:
                further = source.then(label(key))
                builder.add(further, guard_item(builder, further, holder, key))


def guard_whole(
    builder: GuardBuilder,
    source: Source,
    holder: Holder,
    text: str = "",
    inner: Source | None = None,
) -> None:
    """Guards every place of a holder, and queues its values as reached by `inner`, if given.

    `text` describes the contents, in place of showing them.
    """
    is_object = isinstance(holder, Attributes)
    has_inputs = holder.identity in builder.owners_of_inputs and holder.has_places
    if has_inputs:
        contents = _guard_all_but_objects(builder, source, holder)
    else:
        contents = builder.snapshot(source, holder)
    if isinstance(holder.owner, set) and not is_object:
        _observe_set(builder, source, holder.owner)
        return
    if is_object:
        contents = _without_caches(builder, source, holder, contents)
    if builder.has_constant_part(source):
        contents = {
            key: item
            for key, item in contents.items()
            if not builder.is_constant(source.then(_step(holder, key)))
        }
    _observe_plain_items(builder, source, holder, contents, text)
    objects = {key: item for key, item in contents.items() if type(item) not in PLAIN_TYPES}
    if len(objects) >= BULK_LENGTH and not (has_inputs or is_object):
        objects = guard_in_bulk(builder, source, holder, objects)
    if not has_inputs:
        builder.note_objects(holder, objects)
    for key, item in objects.items():
        further = (inner or source).then(_step(holder, key))
        builder.add(
            further, guard_stored(builder, further, Place(holder, key)) if has_inputs else item
        )


def _observe_plain_items(
    builder: GuardBuilder, source: Source, holder: Holder, contents: Contents, text: str
) -> None:
    """Observes a holder's keys, numbers and strings as one value. Other keys are queued."""
    keys = None
    if isinstance(holder, Attributes | Items):
        keys = [key if type(key) in PLAIN_TYPES else ... for key in contents]
        for key in contents:
            if type(key) not in PLAIN_TYPES:
                builder.add(source.then(".keys()"), key)
    values = [item if type(item) in PLAIN_TYPES else ... for item in contents.values()]
    prefix = "." if isinstance(holder, Attributes) else ""
    shallow = ShallowContents.of(prefix + type(holder.owner).__name__, keys, values)
    builder.observe(source, shallow, text)
    # A dict or a list with attributes has two holders.
    other = builder.found.fingerprints.get((holder.identity, Aspect.CONTENTS))
    builder.note_read(holder.owner, Aspect.CONTENTS, hash((other, shallow)))


def _step(holder: Holder, key: Hashable) -> str:
    if isinstance(holder, Attributes):
        return f".{key}"
    is_short = type(key) is int or (type(key) is str and len(key) < 20)
    return f"[{key!r}]" if is_short else label(key)


def _observe_set(builder: GuardBuilder, source: Source, members: set[object]) -> None:
    """Observes a set's literals in any order, and queues its other members."""
    others = sorted((member for member in members if not is_literal(member)), key=id)
    for member in others:
        builder.add(source.then(".pop()"), member)
    key = frozenset(map(strict_key, filter(is_literal, members))), len(others)
    builder.observe(source, key, describe(members))
    builder.note_read(members, Aspect.CONTENTS, (key, *map(id, others)))


def _without_caches(
    builder: GuardBuilder, source: Source, holder: Holder, contents: Contents
) -> Contents:
    """An object's attributes, less its caches. Any None or empty dict may be an empty cache."""
    kept = {}
    for name, item in contents.items():
        if holder.is_cache(name, item):
            if is_literal(item):  # The user may have put it there.
                seen = Observation(strict_key(item), describe(item), source.then(f".{name}"))
                builder.found.observed.append(seen._replace(is_optional=True))
        elif type(item) is dict and not item:
            builder.watch_whole(source, Items(item, f"{source.path}.{name}"))
        elif item is not None or hasattr(type(holder.owner), name):
            kept[name] = item
    return kept


def _guard_all_but_objects(builder: GuardBuilder, source: Source, holder: Holder) -> Contents:
    """Guards the keys and plain items of a holder with a lifted array, which will not stay."""
    contents = builder.watch(source, holder).read()
    keys = tuple(contents)
    plain = {key: item for key, item in contents.items() if type(item) in PLAIN_TYPES}

    def others_hold() -> bool:
        now = holder.read()
        return tuple(now) == keys and all(map(operator.is_, map(now.get, plain), plain.values()))

    builder.require((holder.identity, id(type(holder))), Condition("{}()", others_hold))
    builder.found.read_whole.add(holder.identity)
    return contents
