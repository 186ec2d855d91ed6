"""Refuses changes to containers whose identity is decided at run time.

After `if c: best = params`, `best` is a new dict of traced values, although in Python it might be
`params` itself. That is harmless until one of the two is changed in place.
"""

import collections
import operator
from collections.abc import Iterable

import numpy as np

from ..._objects.containers import PytreeChildren
from ..._objects.keys import is_tracer
from ..._objects.storage.hidden import ArrayElements
from ..._objects.storage.holders import Holder
from ..._objects.storage.snapshots import Snapshot
from ..context import Site, context, fail
from .reach import ReachableState


class _AliasGroup:
    """Containers that might be one object."""

    def __init__(self, members: list[object], site: Site) -> None:
        self.members = members
        self.site = site
        self.snapshot = Snapshot(map(_holder, members))
        self.active = True


def _holder(container: object) -> Holder:
    if isinstance(container, np.ndarray):
        return ArrayElements(container, "")
    return PytreeChildren(container)


def watch_copies(copies: list[tuple[object, tuple[object, ...]]], site: Site) -> None:
    """Watches each copy that a block has made, with those of its origins that can still be seen."""
    if not copies:
        return
    visible = ReachableState(_visible_variables(site)).seen
    uses = collections.Counter(key for _, origins in copies for key in set(map(id, origins)))
    earlier = {id(member): group for group in context.aliases for member in group.members}
    for copy, origins in copies:
        others = [origin for origin in origins if id(origin) in visible]
        for origin in origins:
            if id(origin) in earlier:
                others += earlier[id(origin)].members
        if others or any(uses[id(origin)] > 1 for origin in origins):
            # A tracer cannot change, and holding one would look like a leak.
            members = {id(member): member for member in (copy, *others) if not is_tracer(member)}
            context.aliases.append(_AliasGroup(list(members.values()), site))


def _visible_variables(site: Site) -> Iterable[tuple[str, object]]:
    for frame in context.frames:
        own = site.in_scope and frame is context.frames[-1]
        for name, value in frame.f_locals.items():
            generated = name.endswith("__")
            if name in site.live if own else not generated:
                yield name, value
        for name in frame.f_code.co_names:
            yield name, frame.f_globals.get(name)


def check_aliases() -> None:
    """Raises if a watched container has been changed in place."""
    for group in filter(operator.attrgetter("active"), context.aliases):
        for holder, _ in group.snapshot.changed_holders():
            is_numpy = isinstance(holder, ArrayElements)
            kind = "NumPy array" if is_numpy else type(holder.owner).__name__
            raise fail(
                ValueError(
                    f"A {kind} is changed in place, but {group.site} decides at run time "
                    f"whether another variable is that same {kind}. Build a new {kind} in "
                    "place of changing it, or assign a copy there."
                )
            )


def retire_aliases(start: int) -> None:
    """Stops checking the groups of a finished block. Copies made from them inherit them."""
    for group in context.aliases[start:]:
        group.active = False
