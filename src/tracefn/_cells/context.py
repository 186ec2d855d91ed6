"""What a block or a loop knows of its place, and of the cell that it runs for."""

import ast
import dataclasses
from collections.abc import Callable, Collection, Hashable
from typing import Protocol

from .._base.options import Options
from .regions.code import RegionCode
from .regions.region import Region
from .roles import Reason
from .syntax.scope import Scope


class Part(Protocol):
    """A block or a loop."""

    is_active: bool
    """False once it has turned out to gain nothing in this run."""
    visits: int
    reasons: dict[int, Reason]
    """Why its lines stay in Python."""
    context: "Context"

    def start_run(self) -> None: ...
    def forget(self) -> None:
        """Drops all that it has decided."""


class Splitter(Protocol):
    """A user's function with blocks and loops of its own."""

    parts: list[Part]

    def __call__(self, callee: object) -> object:
        """What to call in the place of `callee`."""


class Host(Protocol):
    """The cell, as its parts see it."""

    options: Options
    is_automatic: bool
    edited: Collection[ast.AST]
    """The number literals that the user has changed between runs."""

    def add(self, part: Part) -> None: ...
    def region_for(self, place: Hashable, code: RegionCode) -> Region: ...
    def split(self, callee: object, arguments: list[object], in_loop: bool) -> Splitter | None: ...


@dataclasses.dataclass(frozen=True)
class Context:
    """The place of some statements."""

    cell: Host
    scope: Scope
    compiles: bool
    """Whether array work here becomes regions. If not, only the functions that it calls may."""
    in_loop: bool = False
    varying: frozenset[str] = frozenset()
    """The variables that the loops around it assign."""
    waits: int = 0
    """How many visits run as Python first, so that a short loop costs no compile."""

    def inside_loop(self, assigned: Collection[str], waits: int) -> "Context":
        return dataclasses.replace(
            self,
            compiles=True,
            in_loop=True,
            varying=self.varying.union(assigned),
            waits=self.waits if self.in_loop else waits,
        )


Instrument = Callable[[ast.expr], tuple[ast.expr, dict[str, Part]]]
"""Gives an expression with blocks for its parts, and those blocks by the names that it uses."""
