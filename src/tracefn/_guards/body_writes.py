"""The places that a body reads, and what tracing it has done to them."""

import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._base.bounded import Bounded
from .._objects.keys import is_literal
from .._objects.places import ABSENT, Attributes, Elements, Holder, Items, stored_on_class
from .._objects.search import holds_traced_value
from .conditions import Weak

_PLACES_REMEMBERED = 10_000

left_by_traces: Bounded[Hashable, Hashable] = Bounded()
"""The fingerprint of what the latest trace to change each place left there."""


def note_left(place: Hashable, value: Hashable) -> None:
    left_by_traces.put(place, value, _PLACES_REMEMBERED)


class Aspect(enum.Enum):
    """In place of a key, for a guard on an object as a whole."""

    CONTENTS = enum.auto()
    VALUES = enum.auto()
    LENGTH = enum.auto()
    NAMES = enum.auto()


class Held(NamedTuple):
    """What a guarded place, or a whole container, held before the body ran."""

    path: str
    holder_for: Callable[[object, str], Holder | None]
    owner: object
    key: Hashable
    value: object

    def _before_and_now(self) -> tuple[Holder, Any, Any]:
        owner, old = (x.get() if isinstance(x, Weak) else x for x in (self.owner, self.value))
        holder = self.holder_for(owner, self.path) or Elements(owner, self.path)
        if isinstance(self.key, Aspect):
            return holder, old, holder.read() if self.key is Aspect.CONTENTS else old
        new = holder.get(self.key)
        if new is ABSENT and isinstance(holder, Attributes):
            new = stored_on_class(type(owner), str(self.key))
        return holder, old, new

    def undo_if_traced(self) -> bool:
        """Puts the old value back if the body has left a traced one in its place."""
        holder, old, new = self._before_and_now()
        if self.key is Aspect.CONTENTS:
            known = set(map(id, old.values()))
            if is_traced := holds_traced_value([x for x in new.values() if id(x) not in known]):
                holder.restore(old)
        elif is_traced := new is not old and holds_traced_value(new):
            holder.write(self.key, old)
        return is_traced

    def is_counter_or_log(self) -> bool:
        """For a place that the body changed: whether it is keeping count, and not setting up."""
        holder, old, new = self._before_and_now()
        if self.key is Aspect.CONTENTS:
            return isinstance(holder, Items) or all(map(_is_plain, new.values()))
        return self.key is Aspect.LENGTH or (type(old) is int and type(new) is int)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_literal(value)
