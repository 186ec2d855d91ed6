"""Guards all that a container, a library's object or a NumPy array holds."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from .._base.config import Config
from .._base.describe import array_text, count, describe
from .._objects.containers import label
from .._objects.keys import is_literal, strict_key
from .._objects.places import Attributes, Holder, Items, contents_of, instance_attributes, slots_of
from .conditions import ArraySnapshot, Condition, fingerprint, same_items
from .origins import Aspect, Origin, Reached, Use
from .reads import Reads

_ITEMS_NAMED_SINGLY = 64
_BYTES_PER_VALUE = 200  # Comparing these takes about as long as checking one item.
_PLAIN_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})

Parts = Iterator[tuple[Origin, object]]


def guard_container(reads: Reads, origin: Origin, value: Any, secret: bool = False) -> Parts:
    """Guards a container, and gives what it holds. A `secret` one's contents are never shown."""
    reached = reads.touch(origin._replace(weak=False), contents_of, value, origin.path)
    holder = reached.holder()
    if not reads.is_read(origin, value):
        yield from _glanced_parts(reads, origin, holder)
        return
    origin = origin._replace(use=Use.READ)
    contents, is_mapping = holder.read(), isinstance(holder, Items)
    keys = list(contents) if is_mapping else []
    yield from ((origin.then(".keys()"), key) for key in keys if type(key) not in _PLAIN_TYPES)
    singly = is_mapping and len(keys) <= _ITEMS_NAMED_SINGLY and not secret
    items: Hashable = () if singly else _shallow(contents.values())
    if isinstance(value, set):
        items = frozenset(_shallow(value))
    text = count(len(contents), "item") if secret else describe(contents if singly else value)
    if origin.in_library and not secret:
        text = count(len(contents), "item")
    reads.observe(origin, (type(value), _shallow(keys), items), text)
    if not singly:
        contents = {k: item for k, item in contents.items() if type(item) not in _PLAIN_TYPES}
    for key, item in _guard_whole(reads, origin, reached, contents):
        yield origin.then(label(key)), item


def _glanced_parts(reads: Reads, origin: Origin, holder: Holder) -> Parts:
    """A log or a table of counts is not guarded, but `totals[k] += x` may also add to an array."""
    if origin.use is Use.GLANCE and isinstance(holder, Items):
        for key, item in holder.read().items():
            if type(item) not in _PLAIN_TYPES:
                further = origin.then(label(key))
                yield further, reads.guard_item(further, holder.owner, key, origin.path)


def guard_attributes(reads: Reads, origin: Origin, value: object, names: Iterable[str]) -> Parts:
    """Guards all that an object stores, and gives the values of `names`."""
    reached = reads.touch(origin, Attributes, value, origin.path)
    stored = reached.holder().read()
    for name, item in _guard_whole(reads, origin, reached, {n: stored[n] for n in names}):
        yield origin.then(f".{name}"), item


def _guard_whole(
    reads: Reads, origin: Origin, reached: Reached, wanted: dict[Any, object]
) -> Iterator[tuple[Hashable, object]]:
    holder = reached.holder()
    owner, contents = holder.owner, holder.read()
    reads.weights[origin.path] += len(contents)
    is_object = isinstance(holder, Attributes)
    if holder.has_places and any((id(owner), key) in reads.premises.moving for key in wanted):
        yield from _guard_singly(reads, origin, reached, contents, wanted)
        return
    if is_object:  # A library's caches are left out.
        contents = wanted
    else:
        what = tuple(map(fingerprint, (*contents, *contents.values())))
        reads.note_read(owner, Aspect.CONTENTS, what)
    for key, item in wanted.items() if holder.has_places else ():
        reads.note_read(owner, key, fingerprint(item))
    if is_object and type(owner).__dictoffset__:
        attributes = instance_attributes(owner)
        reads.require((id(owner), "__dict__"), "{0}.__dict__ is {1}", reached.owner, attributes)
        reads.require_in_bulk(attributes)
    if not is_object or slots_of(type(owner)):
        reads.require_in_bulk(owner)
    yield from wanted.items()


def _guard_singly(
    reads: Reads,
    origin: Origin,
    reached: Reached,
    contents: dict[Any, object],
    wanted: Iterable[Any],
) -> Iterator[tuple[Hashable, object]]:
    """For a holder with an array that is an input, and so is not there to stay."""
    owner = reached.holder().owner
    is_object = reached.view is Attributes
    fixed = [key for key in contents if key not in wanted and not is_object]
    keys, values = tuple(contents), tuple(contents[key] for key in fixed)

    def others_hold() -> bool:
        now = reached.holder().read()
        return tuple(now) == keys and same_items([now[key] for key in fixed], values)

    reads.require((id(owner), reached.view), "{0}()", others_hold)
    if not is_object:
        reads.note_read(owner, Aspect.CONTENTS, tuple(map(fingerprint, (*keys, *values))))
    for key in wanted:
        further = origin.then(f".{key}" if is_object else label(key))
        reading = Condition("{0}({1}).get()", (reached.place, key))
        yield key, reads.guard(further, reached, (owner, key), contents[key], reading)


def guard_numpy(reads: Reads, origin: Origin, array: np.ndarray) -> None:
    if not reads.is_read(origin, array):
        return
    snapshot = ArraySnapshot(np.asarray(array) if type(array) is not np.ndarray else array)
    reads.require((id(array), Aspect.CONTENTS), "{0}()", snapshot.holds)
    reads.note_read(array, Aspect.CONTENTS, snapshot.digest)
    reads.observe(origin, snapshot.digest, array_text(array.shape, array.dtype), is_array=True)
    reads.numpy_arrays.append((origin.path, array))
    if not snapshot.is_partial:
        reads.weights[origin.path] += array.nbytes // _BYTES_PER_VALUE
    elif _can_change(array):
        reads.partly_guarded.append(origin.path)
        if array.nbytes > Config.full_guard_bytes:
            reads.frozen.note_large_array(origin)


def _can_change(array: np.ndarray) -> bool:
    """Whether the array, or what it is a view of, can be written to."""
    base: object = array
    while isinstance(base, np.ndarray):
        if base.flags.writeable:
            return True
        base = base.base
    return False


def _shallow(items: Iterable[object]) -> tuple[object, ...]:
    return tuple(strict_key(item) if is_literal(item) else None for item in items)
