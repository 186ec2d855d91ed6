"""Guards one place: a global, a closure variable, an attribute, an item, or a computed value.

Each function here adds the condition that the place still holds its present value, and returns that
value for the caller to go on from. It returns `SKIPPED` if what the value holds cannot matter.
"""

import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._base.describe import describe
from ..._objects.attributes import ABSENT
from ..._objects.keys import NUMBER_TYPES, is_array, is_literal, strict_key
from ..._objects.storage.hidden import ArrayElements
from ..._objects.storage.holders import Attributes, ClosureVariable, Items, is_spellable
from ..._objects.storage.places import Aspect, Place
from ..._objects.storage.roles import PlaceRole
from ..._objects.walk import holds_array
from ..conditions import Condition, fingerprint
from ..files import OpenedFile, stamp_of, stamp_text
from ..inputs import LiftedInput, array_key, jax_array_key, number_key
from ..sources import AccessMode, Source
from .builder import SKIPPED, AssignedPlace, GuardBuilder, cached_array_text


def guard_place(
    builder: GuardBuilder,
    source: Source,
    place: Place,
    value: object,
    reading: Condition,
    reader: object = None,
) -> object:
    """Guards `place`, which holds `value`, as far as the code's use of it needs.

    `reading` is the expression by which a call reads the place. `reader` is the function whose
    global or closure variable it is.
    """
    found = builder.found
    place = Place(builder.watch(source, place.holder), place.key)
    if builder.is_constant(source):
        return SKIPPED
    found.places.append(place)
    if builder.skips_proxy(source, value):
        return SKIPPED
    if not source.is_read and not _depends_on_old_value(builder, source, place, value, reading):
        return SKIPPED
    if source.is_read or id(value) in builder.accumulated or is_array(value):
        builder.note_read(place.holder.owner, place.key, fingerprint(value), reader)
        found.reached.add(id(value))
    if place.id in builder.lifted and _lift(builder, source, place, value):
        return SKIPPED
    builder.require(
        (place.id, id(type(place.holder))), reading.within("{} is {}", source.hold(value))
    )
    return value


def _depends_on_old_value(
    builder: GuardBuilder, source: Source, place: Place, value: object, reading: Condition
) -> bool:
    """Whether a place that the code only writes or logs must hold the very same value.

    If not, this adds the weaker guard that the place does need.
    """
    roles = builder.assumptions.roles
    is_assigned = source.mode is AccessMode.ASSIGN
    if is_assigned and not roles.has(place.id, PlaceRole.CARRIED):
        if roles.has(place.id, PlaceRole.STORED):
            return False  # Each call overwrites it, whatever it holds.
        is_unchanged = reading.within("{} is {}", source.hold(value))
        builder.assigned_places.append(AssignedPlace(source, place, value, is_unchanged))
        if holds_array(value):
            return False
    if roles.has(place.id, PlaceRole.STORED | PlaceRole.CARRIED):
        builder.accumulated.add(id(value))
        return True
    is_plain = value is ABSENT or is_literal(value)
    if not (is_assigned or is_plain):
        return True  # The code writes into this very container.
    # The value matters again once the place holds an array, which the body would then replace.
    name = place.id, id(type(place.holder)), AccessMode.LOG
    builder.require(name, reading.within("type({}) is {}", type(value)))
    text = "not set" if value is ABSENT else describe(value) if is_plain else "an object"
    builder.observe(source, None, text)
    return False


def _lift(builder: GuardBuilder, source: Source, place: Place, value: object) -> bool:
    """Makes the arrays in `place` inputs of the program. Says whether that could be done."""
    if place.id in builder.found.inputs:
        return True
    roles = builder.assumptions.roles
    # A library, such as pandas, may not expect a tracer where it keeps a NumPy array.
    keeps_numpy = source.in_library or roles.has(place.id, PlaceRole.KEEPS_NUMPY)
    key_of = jax_array_key if keeps_numpy else array_key
    if roles.has(place.id, PlaceRole.LIFTS_NUMBER) and number_key(value):
        key_of = number_key
    lifted = LiftedInput.of(source, place, value, key_of, builder.written)
    if lifted is not None:
        builder.found.inputs[place.id] = lifted
        builder.add(source.for_reading(), lifted)
    return lifted is not None


def guard_item(
    builder: GuardBuilder, source: Source, holder: Items, key: Hashable, reader: object = None
) -> object:
    """Guards one key of a dict or of a module's variables."""
    mapping = holder.owner
    value = holder.get(key)
    reading = Condition("{}[{}]", mapping, key)
    if value is ABSENT or type(mapping) is not dict:
        reading = Condition("dict.get({}, {}, {})", mapping, key, ABSENT)
    return guard_place(builder, source, Place(holder, key), value, reading, reader)


def guard_attribute(builder: GuardBuilder, source: Source, owner: object, name: str) -> object:
    """Guards an attribute that `getattr` gives without running any code."""
    value = getattr(owner, name, ABSENT)
    reading = Condition(f"{{}}.{name}", source.hold(owner))
    if value is ABSENT or not is_spellable(name):
        reading = Condition("getattr({}, {}, {})", source.hold(owner), name, ABSENT)
    holder = Attributes(owner, source.path.removesuffix(f".{name}"), source.weak)
    return guard_place(builder, source, Place(holder, name), value, reading)


def guard_stored(builder: GuardBuilder, source: Source, place: Place) -> object:
    """Guards any place through its holder, which is slower than an expression of its own."""
    return guard_place(builder, source, place, place.get(), Condition("{}()", place.get))


def guard_cell(
    builder: GuardBuilder, source: Source, cell: types.CellType, reader: object = None
) -> object:
    """Guards a closure variable."""
    place = Place(ClosureVariable(cell, source.path))
    value = place.get()
    is_empty = value is ABSENT
    reading = Condition("{}()", place.get) if is_empty else Condition("{}.cell_contents", cell)
    return guard_place(builder, source, place, value, reading, reader)


def guard_computed(
    builder: GuardBuilder,
    source: Source,
    owner: object,
    key: Hashable,
    value: object,
    reading: Condition,
) -> object:
    """Guards a value that is in no holder, so that each call has to ask `owner` for it again.

    `reading` is the expression that does so, and `value` is what it gives now. `key` tells it from
    the owner's other values. A plain value is compared by value, and all else by identity.
    """
    if is_plain_value(value):
        condition = reading.within("strict_key({}) == {}", strict_key(value))
    else:
        condition = reading.within("{} is {}", source.hold(value))
    builder.require((id(owner), key, id(reading.operands[0])), condition)
    builder.note_read(owner, key, fingerprint(value))
    builder.found.has_computed_values = True
    return value


def is_plain_value(value: object) -> bool:
    """Whether `value` is a literal, or a tuple of literals such as a shape."""
    return is_literal(value) or (type(value) is tuple and all(map(is_literal, value)))


def guard_array(
    builder: GuardBuilder, source: Source, whole: np.ndarray, rows: int | slice | None = None
) -> bool:
    """Guards the elements of a NumPy array, or of some `rows`. Says if the budget allowed it."""
    array = whole if rows is None else whole[rows, ...]
    key = Aspect.CONTENTS if rows is None else repr(rows)
    if not builder.affords_bytes(source, array.nbytes):
        return False
    found = builder.found
    state: Any = found.wholes.add(ArrayElements(array, source.path))[None]
    builder.require((id(whole), key), Condition("{}()", state.holds))
    builder.note_read(whole, key, state.digest)
    builder.observe(
        source, state.digest, cached_array_text(array.shape, array.dtype), is_array=True
    )
    found.read_whole.add(id(array))
    found.numpy_arrays.append((source.path, array))
    if source.in_library:
        found.library_owned.add(id(array))
    return True


def guard_file(builder: GuardBuilder, file: OpenedFile) -> None:
    """Guards the size and times of a file that the body read."""
    stamp = stamp_of(file.path)
    builder.require(file.path, Condition("{}({}) == {}", stamp_of, file.path, stamp))
    builder.note_read(stamp_of, file.path, stamp)
    builder.observe(Source(file.spelling, line=file.line), (stamp,), stamp_text(stamp))


def guard_setting(builder: GuardBuilder, setting: Place) -> None:
    """Guards one of a library's settings. The library's own writes there are not the body's."""
    name = f"{setting.holder.label}.{setting.key}"
    # A private one goes by the name of its package.
    source = Source(name.partition(".")[0] if "._" in name else name, function=name)
    if not builder.is_constant(source):
        table = setting.holder.owner
        value = setting.get()
        builder.require(setting, Condition("dict.get({}, {}) is {}", table, setting.key, value))
        builder.note_read(table, setting.key, fingerprint(value))
        # A string may be a password.
        text = describe(value) if value is None or type(value) in NUMBER_TYPES else "a setting"
        builder.observe(source, fingerprint(value), text)
