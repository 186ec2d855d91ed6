"""How a value was reached from a body, and the places on the way."""

import enum
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._base.describe import cut
from .._objects.ownership import SourceLine
from .._objects.places import Elements, Holder, Place
from .conditions import Weak, weakly

# Without a limit, the paths along a linked list would take quadratic space.
_PATH_WIDTH = 300

PlaceId = tuple[int, Hashable]
"""The id of a holder's object, and a key or an `Aspect`."""
View = Callable[[Any, str], Holder | None]
"""Makes a holder from an object and its label."""


class Aspect(enum.Enum):
    """In place of a key, for an object as a whole."""

    CONTENTS = enum.auto()
    LENGTH = enum.auto()
    NAMES = enum.auto()


class Use(enum.IntEnum):
    """What code does with a value. Each tells the code at least as much as the one before."""

    ASSIGN = enum.auto()  # replaces it
    ADD = enum.auto()  # appends to it
    SET_ITEM = enum.auto()  # assigns one of its items or attributes
    REARRANGE = enum.auto()  # inserts into it, or clears it
    GLANCE = enum.auto()  # reads it only to print it, or to count it up in its own place
    READ = enum.auto()


class Origin(NamedTuple):
    """How a value was reached."""

    path: str
    owner: str = ""
    """The function whose global or closure the path starts from."""
    line: SourceLine | None = None
    weak: bool = False
    """Whether it hangs off an argument, which guards must not keep alive."""
    use: Use = Use.READ
    in_library: bool = False
    """Whether only a library's code leads to it, so that it may well not be read at all."""

    def then(self, step: str, line: SourceLine | None = None) -> "Origin":
        path = cut(self.path + step, _PATH_WIDTH)
        return Origin(path, self.owner, line or self.line, self.weak, self.use, self.in_library)

    def hold(self, value: object) -> Any:
        return weakly(value) if self.weak else value


class Reached(NamedTuple):
    """A holder that a body can reach. It is kept weakly if its origin is."""

    view: View
    owner: object
    label: str

    def holder(self) -> Holder:
        owner = self.owner.get() if isinstance(self.owner, Weak) else self.owner
        if owner is None:
            raise ReferenceError(f"`{self.label}` no longer exists.")
        return self.view(owner, self.label) or Elements(owner, self.label)

    def place(self, key: Hashable) -> Place:
        return Place(self.holder(), key)


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def root_of(path: str) -> str:
    """The variable that a path starts from, or the attribute of `self`."""
    found = re.match(r"(self\.)?[^.\[]+", path)
    return found[0] if found else path
