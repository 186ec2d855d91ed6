"""The places that a body reads, and what tracing it has done to them."""

import operator
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from .._base.bounded import Bounded
from .._objects.keys import is_literal
from .._tracing.results import holds_traced_value
from .conditions import Absent, Weak

_SLOTS_REMEMBERED = 10_000

left_by_traces: Bounded[Hashable, Hashable] = Bounded()
"""The fingerprint of what the latest trace to change each slot left there."""


def note_left(slot: Hashable, value: Hashable) -> None:
    left_by_traces.put(slot, value, _SLOTS_REMEMBERED)


class Slot(NamedTuple):
    """A global, closure variable, attribute, item or container, and what it held."""

    path: str
    kind: str  # "attribute", "item", "contents" or "length"
    holder: Any
    key: Any
    held: Any

    def _before_and_now(self) -> tuple[Any, Any, Any]:
        holder, old = (x.get() if isinstance(x, Weak) else x for x in (self.holder, self.held))
        if self.kind == "contents":
            return holder, old, contents_of(holder)
        if self.kind == "length":
            return holder, old, len(holder)
        if self.kind == "attribute":
            return holder, old, getattr(holder, self.key, Absent)
        if isinstance(holder, list):
            return (
                holder,
                old,
                holder[self.key] if -len(holder) <= self.key < len(holder) else Absent,
            )
        return holder, old, holder.get(self.key, Absent)

    def undo_if_traced(self) -> bool:
        """Puts the old value back if the body has left a traced one in its place."""
        holder, old, new = self._before_and_now()
        if self.kind == "contents":
            known = set(map(id, old.values() if isinstance(old, dict) else old))
            items = new.values() if isinstance(new, dict) else new
            if not holds_traced_value([item for item in items if id(item) not in known]):
                return False
            holder.clear()
            (holder.update if isinstance(holder, dict | set) else holder.extend)(old)
            return True
        if new is old or not holds_traced_value(new):
            return False
        if old is Absent:
            (delattr if self.kind == "attribute" else operator.delitem)(holder, self.key)
        else:
            (setattr if self.kind == "attribute" else operator.setitem)(holder, self.key, old)
        return True

    def is_counter_or_log(self) -> bool:
        """For a slot that the body changed: whether it is keeping count, and not setting up."""
        _, old, new = self._before_and_now()
        if self.kind == "contents":
            return isinstance(new, dict) or all(map(_is_plain, new))
        return type(old) is int and type(new) is int


def contents_of(container: Any) -> Any:
    is_mapping = isinstance(container, Mapping)
    return dict(container) if is_mapping else list(container)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_literal(value)
