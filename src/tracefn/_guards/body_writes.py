"""What running a body does to the objects that it can reach."""

import collections
import enum
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.bounded import Bounded
from .._objects.places import ABSENT, Attributes, Contents, Holder, ListItems
from .._objects.snapshots import COPY_LIMIT_BYTES
from .origins import Aspect, PlaceId, Reached
from .reads import Reads

_PLACES_REMEMBERED = 10_000

left_by_traces: Bounded[PlaceId, Hashable] = Bounded()
"""The fingerprint of what the latest trace to change each place left there."""


def note_left(place: PlaceId, what: Hashable) -> None:
    left_by_traces.put(place, what, _PLACES_REMEMBERED)


class Span(enum.Enum):
    """In place of a key, for a change to a list, a deque or a set that is not to one item."""

    END = enum.auto()
    ALL = enum.auto()


class Target(NamedTuple):
    """Where a change is made."""

    reached: Reached
    key: Hashable

    def write(self, value: Any) -> None:
        holder = self.reached.holder()
        if self.key is Span.END:
            base = list if isinstance(holder.owner, list) else collections.deque
            base.extend(holder.owner, value)
        elif self.key is Span.ALL:
            holder.restore(dict(enumerate(value)))
        else:
            holder.write(self.key, value)

    @property
    def place(self) -> PlaceId:
        key = Aspect.CONTENTS if isinstance(self.key, Span) else self.key
        return id(self.reached.holder().owner), key

    def __str__(self) -> str:
        holder = self.reached.holder()
        return holder.label if isinstance(self.key, Span) else holder.name(self.key)


class Change(NamedTuple):
    """One change. For a `Span`, `old` lists all the earlier items, and `new` those of the span."""

    target: Target
    old: object
    new: object

    def undo(self) -> None:
        key = Span.ALL if isinstance(self.target.key, Span) else self.target.key
        self.target._replace(key=key).write(self.old)

    def redo(self) -> None:
        self.target.write(self.new)


class BodyWrites:
    """Remembers what each holder that a body can reach has in it."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._before = [
            (reached, holder := reached.holder(), holder.read())
            for reached in reads.holders.values()
        ]
        self._arrays = [
            (array, np.array(array))
            for _, array in reads.numpy_arrays
            # Only if the body may be the writer, since another thread's writes must not be undone.
            if array.flags.writeable and array.nbytes <= COPY_LIMIT_BYTES and reads.writes_in_place
        ]

    def changes(self) -> list[Change]:
        return [
            change
            for reached, holder, before in self._before
            if holder.differs(before)
            for change in _changes(reached, holder, before)
        ]

    def is_read(self, change: Change) -> bool:
        """Whether the body really reads what was changed, and does not just count or log there."""
        owner, key = change.target.place
        read = self._reads.fingerprints
        if (owner, key) in read or (owner, Aspect.CONTENTS) in read:
            return True
        if change.old is ABSENT and change.target.reached.view is Attributes:
            return key in self._reads.read_names or (owner, Aspect.NAMES) in read
        resizes = key is Aspect.CONTENTS or change.old is ABSENT or change.new is ABSENT
        return resizes and (owner, Aspect.LENGTH) in read

    def can_undo(self, places: Iterable[PlaceId]) -> bool:
        owners = {id(holder.owner) for _, holder, _ in self._before}
        containers = {id(h.owner) for _, h, _ in self._before if not isinstance(h, Attributes)}
        containers.update(id(array) for array, _ in self._arrays)
        return all(o in (owners if isinstance(key, str) else containers) for o, key in places)

    def undo(self, only_read: bool = False) -> None:
        for change in self.changes():
            if not only_read or self.is_read(change):
                change.undo()
        for array, saved in self._arrays:
            if np.asarray(array).tobytes() != saved.tobytes():
                np.copyto(array, saved)


def _changes(reached: Reached, holder: Holder, before: Contents) -> Iterator[Change]:
    now = holder.read()
    if not holder.has_places or (isinstance(holder, ListItems) and len(now) != len(before)):
        old, new = list(before.values()), list(now.values())
        added = _added(old, new, getattr(holder.owner, "maxlen", None))
        if added and not isinstance(holder.owner, set):
            yield Change(Target(reached, Span.END), old, added)
        else:
            yield Change(Target(reached, Span.ALL), old, new)
        return
    for key in before | now:
        if before.get(key, ABSENT) is not now.get(key, ABSENT):
            yield Change(Target(reached, key), before.get(key, ABSENT), now.get(key, ABSENT))


def _added(old: Sequence[object], new: list[object], capacity: int | None) -> list[object]:
    """What was appended, if nothing else happened. A full deque has dropped its oldest items."""
    for dropped in range(len(old) + 1 if len(new) == capacity else 1):
        kept = old[dropped:]
        if len(kept) <= len(new) and all(map(operator.is_, kept, new)):
            return new[len(kept) :]
    return []
