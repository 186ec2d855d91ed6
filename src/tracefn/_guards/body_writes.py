"""What running a body does to the objects that it can reach."""

import collections
import enum
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._base.bounded import Bounded
from .._objects.places import ABSENT, Attributes, Contents, Holder, ListItems, Referents
from .._objects.snapshots import Snapshot
from .origins import Aspect, PlaceId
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

    holder: Holder
    key: Hashable

    def write(self, value: Any) -> None:
        holder = self.holder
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
        return self.holder.identity, key

    def __str__(self) -> str:
        holder = self.holder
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
        self._snapshots = Snapshot(reads.holders.values()), reads.wholes.as_of_now()

    def changes(self) -> list[Change]:
        changed = (held for snapshot in self._snapshots for held in snapshot.changed_holders())
        changes = (change for held in changed for change in _changes(*held))
        # Some of an object's places may be guarded, and all of it too.
        return list(
            {(type(c.target.holder).has_places, c.target.place): c for c in changes}.values()
        )

    def has_edited_an_array(self) -> bool:
        return any(self._reads.wholes.changed_states())

    def is_read(self, change: Change) -> bool:
        """Whether the body really reads what was changed, and does not just count or log there."""
        owner, key = change.target.place
        read = self._reads.fingerprints
        if (
            (owner, key) in read
            or (owner, Aspect.CONTENTS) in read
            or owner in self._reads.in_crowds
        ):
            return True
        if change.old is ABSENT and isinstance(change.target.holder, Attributes):
            return key in self._reads.read_names or (owner, Aspect.NAMES) in read
        resizes = key is Aspect.CONTENTS or change.old is ABSENT or change.new is ABSENT
        return resizes and (owner, Aspect.LENGTH) in read

    def can_undo(self, places: Iterable[PlaceId]) -> bool:
        holders = [holder for snapshot in self._snapshots for holder, _ in snapshot.held]
        owners = {holder.identity for holder in holders if not isinstance(holder, Referents)}
        wholes = {holder.identity for holder, _ in self._reads.wholes.held if holder.has_places}
        wholes |= {h.identity for h in holders if not isinstance(h, Attributes | Referents)}
        wholes -= self._reads.buffers
        if self._reads.may_write_in_place:
            wholes.update(id(array) for _, array in self._reads.numpy_arrays)
        undoable = ((owner, key) for owner, key in places if owner not in self._reads.in_crowds)
        return all(owner in (owners if isinstance(key, str) else wholes) for owner, key in undoable)

    def undo(self, only_read: bool = False) -> None:
        for change in self.changes():
            if not only_read or self.is_read(change):
                change.undo()
        # Only if the body may be the writer, since another thread's writes must not be undone.
        for _, array in (
            self._reads.wholes.changed_states() if self._reads.may_write_in_place else ()
        ):
            array.restore()


def _changes(holder: Holder, before: Contents) -> Iterator[Change]:
    now = holder.read()
    if not holder.has_places or (isinstance(holder, ListItems) and len(now) != len(before)):
        old, new = list(before.values()), list(now.values())
        added = _added(old, new, getattr(holder.owner, "maxlen", None))
        if added and isinstance(holder.owner, list | collections.deque):
            yield Change(Target(holder, Span.END), old, added)
        else:
            yield Change(Target(holder, Span.ALL), old, new)
        return
    for key in before | now:
        if before.get(key, ABSENT) is not now.get(key, ABSENT):
            yield Change(Target(holder, key), before.get(key, ABSENT), now.get(key, ABSENT))


def _added(old: Sequence[object], new: list[object], capacity: int | None) -> list[object]:
    """What was appended, if nothing else happened. A full deque has dropped its oldest items."""
    for dropped in range(len(old) + 1 if len(new) == capacity else 1):
        kept = old[dropped:]
        if len(kept) <= len(new) and all(map(operator.is_, kept, new)):
            return new[len(kept) :]
    return []
