"""What the parts of one walk over a body's surroundings share."""

import collections
from collections.abc import Hashable
from typing import Any

from .._objects.ownership import SourceLine
from .lookups import Lookups, Opaque
from .origins import Origin, Use
from .reads import Reads, Skipped


class Survey:
    """The values that are yet to be visited, and what the code found so far does with objects."""

    def __init__(self, reads: Reads, package: str | None) -> None:
        self.reads = reads
        self.lookups = Lookups(reads, package)
        self.queue: collections.deque[tuple[Origin, object, bool]] = collections.deque()
        self.uses: dict[str, dict[Use, SourceLine]] = {}
        """For each attribute name, the first line of each use that is made of it."""
        self.keys: dict[str, dict[Hashable, SourceLine]] = {}
        """For each attribute name, the only keys that are read from it at some places."""
        self.called: set[str] = set()
        self.habits: set[str] = set()
        self.handed: set[str] = set()
        """The names of what is passed to a library that may read any attribute of it."""
        self.read_by_any_name: set[int] = set()
        self.constructed: set[type] = set()
        self.version = 0
        """Advances whenever any of those grows."""

    def add(self, origin: Origin, value: object, observed: bool = True) -> None:
        """Queues a value that may be used in any way. The signature observes some already."""
        if value is not Skipped and value is not Opaque:
            self.queue.append((origin, value, observed))
            if isinstance(value, type) and not origin.in_library:
                self.note(self.constructed, {value})

    def add_class(self, origin: Origin, kind: type) -> None:
        """Queues the class of a value, for its methods."""
        if kind.__module__ != "builtins":
            self.queue.append((origin._replace(weak=False, use=Use.READ), kind, False))

    def note(self, known: set[Any], more: set[Any]) -> None:
        if not more <= known:
            known |= more
            self.version += 1

    def note_use(self, name: str, use: Use, line: SourceLine) -> None:
        if use not in self.uses.setdefault(name, {}):
            self.uses[name][use] = line
            self.version += 1

    def note_key(self, name: str, key: Hashable, line: SourceLine) -> None:
        if key not in self.keys.setdefault(name, {}):
            self.keys[name][key] = line
            self.version += 1

    def reading_line(self, name: str) -> SourceLine | None:
        """The first line that really reads an attribute of this name, if there is one."""
        keyed = next(iter(self.keys.get(name, {}).values()), None)
        return self.uses.get(name, {}).get(Use.READ, keyed)
