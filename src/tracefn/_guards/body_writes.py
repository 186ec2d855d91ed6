"""Finds what running a body does to the objects that it can reach, and who made each change."""

import threading
from collections.abc import Iterable

from .._compat.stack_copies import can_read_other_threads, stacks_of_other_threads
from .._objects.attributes import ABSENT
from .._objects.classify import Author, author_of, is_users
from .._objects.signal_handlers import has_users_handler
from .._objects.storage.holders import Attributes, Namespace, Referents
from .._objects.storage.places import Aspect
from .._objects.storage.snapshots import Change, Snapshot
from .._objects.walk import holds_run_time_value
from .dependencies import Dependencies


class BodyWrites:
    """A snapshot of every holder among a body's dependencies, taken before the body runs."""

    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies
        self._snapshots = Snapshot(dependencies.holders.values()), dependencies.wholes.refreshed()
        self.has_other_writers = another_thread_runs_users_code() or has_users_handler()
        """Whether a thread or a signal handler of the user's may make changes during the run."""

    def changes(self) -> list[Change]:
        """Lists the changes since the snapshot, by any thread. `is_own` picks out the body's."""
        # An object may be in both snapshots.
        by_place = {
            (change.place.holder.has_places, change.place.id): change
            for snapshot in self._snapshots
            for change in snapshot.changes()
        }
        if by_place and not self.has_other_writers:
            self.has_other_writers = another_thread_runs_users_code()
        return [change for change in by_place.values() if not self._is_pythons_own(change)]

    def _is_pythons_own(self, change: Change) -> bool:
        """Whether `change` is a new global that an import or a warning has left."""
        is_new_global = isinstance(change.place.holder, Namespace) and change.old is ABSENT
        return is_new_global and not self._is_by_the_code(change)

    def _is_by_the_code(self, change: Change) -> bool:
        return change.place.name in self._dependencies.code.assigned or self.is_traced(change.new)

    def only_counts_or_logs(self, change: Change) -> bool:
        """Whether `change` is one of the usual ways to watch for retraces: `n += 1` or `append`."""
        if change.place.key is Aspect.END:
            return True
        if type(change.new) is not int:
            return False
        is_up = change.old is ABSENT or (type(change.old) is int and change.new > change.old)
        return is_up and self._dependencies.code.only_counts(change.place)

    def is_traced(self, value: object) -> bool:
        """Whether `value` holds a tracer, outside the objects that have changes of their own."""
        return holds_run_time_value(value, but=self._dependencies.reached)

    def is_own(self, change: Change) -> bool:
        """Whether the body is known to have made `change`, and not perhaps another thread."""
        if not self.has_other_writers:
            return True
        if change.place.key is Aspect.END:
            return all(map(self.is_traced, change.new))
        return self._is_by_the_code(change)

    def is_librarys(self, change: Change) -> bool:
        """Whether `change` is in a library's data, of which only a part may be in sight."""
        holder = change.place.holder
        return holder.identity in self._dependencies.library_owned or isinstance(holder, Referents)

    def is_users_state(self, change: Change) -> bool:
        """Whether `change` is to the user's own data, and not to a library's or to a cache."""
        return not (self.is_librarys(change) or change.fills_a_cache)

    def is_read(self, change: Change) -> bool:
        return is_read(change, self._dependencies)

    def undo(self, changes: Iterable[Change] | None = None) -> None:
        """Undoes `changes`, by default all that are the body's own."""
        for change in filter(self.is_own, self.changes()) if changes is None else changes:
            change.undo()


def is_read(change: Change, dependencies: Dependencies) -> bool:
    """Whether the code reads what was changed, and does not just count or log there."""
    owner, key = change.place.id
    holder = change.place.holder
    read = dependencies.fingerprints
    if owner in dependencies.read_whole or (owner, key) in read:
        return True
    if change.old is ABSENT and isinstance(holder, Attributes):
        return key in dependencies.code.read_attributes or (owner, Aspect.NAMES) in read
    resizes = change.place.is_whole or change.old is ABSENT or change.new is ABSENT
    return resizes and (owner, Aspect.LENGTH) in read


def another_thread_runs_users_code() -> bool:
    if not can_read_other_threads():
        return threading.active_count() > 1
    stacks = stacks_of_other_threads()
    return any(author_of(frame) is Author.USER for frames in stacks.values() for frame in frames)


def another_thread_may_look() -> bool:
    """Whether another thread runs the user's code, or waits to, as a timer does."""
    others = (x for x in threading.enumerate() if x is not threading.current_thread())
    held = (part for thread in others for part in (type(thread), *vars(thread).values()))
    functions = (getattr(part, "__func__", part) for part in held if callable(part))
    return another_thread_runs_users_code() or any(map(is_users, functions))
