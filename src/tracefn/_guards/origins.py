"""How a value was reached from a body, and the places on the way."""

import enum
import re
from collections.abc import Hashable
from typing import NamedTuple

from .._base.describe import cut
from .._objects.source_lines import SourceLine
from .conditions import weakly

# Without a limit, the paths along a linked list would take quadratic space.
_PATH_WIDTH = 300

PlaceId = tuple[int, Hashable]
"""The id of a holder's object, and a key or an `Aspect`."""


class Aspect(enum.Enum):
    """In place of a key, for an object as a whole."""

    CONTENTS = enum.auto()
    NESTED = enum.auto()  # the plain data under a long container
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
    depth_in_library: int = 0
    """How many of a library's objects lie on the way, so that it may well not be read at all."""

    @property
    def in_library(self) -> bool:
        return self.depth_in_library > 0

    def then(self, step: str, line: SourceLine | None = None) -> "Origin":
        path = self[0] + step
        if len(path) > _PATH_WIDTH:
            path = cut(path, _PATH_WIDTH)
        return tuple.__new__(Origin, (path, self[1], line or self[2], *self[3:]))

    def into_library(self) -> "Origin":
        return self._replace(depth_in_library=self.depth_in_library + 1)

    def out_of_library(self) -> "Origin":
        return self._replace(depth_in_library=0) if self.depth_in_library else self

    def hold(self, value: object) -> object:
        return weakly(value) if self.weak else value

    @property
    def spelt(self) -> str:
        """The path up to where a library's private attributes begin."""
        return self.path.partition("._")[0] if self.in_library else self.path


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def root_of(path: str) -> str:
    """The variable that a path starts from, or the attribute of `self`."""
    found = re.match(r"(self\.)?[^.\[]+", path)
    return found[0] if found else path
