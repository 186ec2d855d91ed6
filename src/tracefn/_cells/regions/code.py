"""The statements of a region, and the ways in which it can decline a call."""

import ast
import dataclasses
import re
from collections.abc import Collection, Hashable, Mapping, Sequence

from ..._base.errors import Declined
from ..syntax.scope import PREFIX, Scope

SUPERVISOR = f"{PREFIX}trace"
"""The name under which a region's statements find their `TraceSupervisor`."""


@dataclasses.dataclass(frozen=True)
class RegionCode:
    """What a region computes. A **position** counts its operations from 0."""

    scope: Scope
    parameters: tuple[str, ...]
    statements: Sequence[ast.stmt]
    results: tuple[str, ...]
    constants: Mapping[str, object]
    """The libraries' functions and modules that it names."""
    lines: tuple[int, ...]
    varying: Collection[str] = ()
    """The parameters whose Python numbers are likely to differ between calls."""
    assigned: Sequence[Collection[str]] = ()
    """For each position, the variables that the plain code would have assigned by then."""
    stored: Collection[int] = ()
    """The positions whose values are assigned to variables."""
    replaced: Collection[str] = ()
    """The parameters that are variables which it assigns, and so may be donated."""
    is_one_operation: bool = False
    """Whether it is one call or operator in a loop, which JAX may well dispatch faster itself."""
    is_loop: bool = False
    carried: Mapping[str, type] = dataclasses.field(default_factory=dict)
    """For a loop: the parameters that are Python numbers which it changes, with their types."""

    def key(self) -> Hashable:
        """A value that is equal for the same computation, wherever in a cell it stands."""
        text = ast.unparse(ast.fix_missing_locations(ast.Module(list(self.statements), [])))
        numbers: dict[str, int] = {}
        text = re.sub(
            rf"{PREFIX}t\d+",
            lambda name: f"t{numbers.setdefault(name[0], len(numbers))}",
            f"{text}\n{self.results}\n{list(self.constants)}",
        )
        constants = tuple(map(id, self.constants.values()))
        assigned = tuple(map(frozenset, self.assigned))
        return (
            self.scope.name,
            self.scope.variables,
            self.parameters,
            text,
            constants,
            assigned,
            *self.carried.items(),
        )


class Miss(Declined):
    """This call is not worth a trace. Later ones may be."""


class Again(Declined):
    """The region has learnt how to pass its arguments, and the call is to be made again."""


class Unfit(Declined):
    """Some of the region's operations have to run as Python, for the reason that it gives.

    They are those at `position`, those that make the result at `result`, or those that use
    `parameters`. With none of these, it is not known which.
    """

    def __init__(
        self,
        reason: str,
        position: int | None = None,
        result: int | None = None,
        parameters: Collection[str] = (),
        only_comes_too_soon: bool = False,
    ) -> None:
        super().__init__(reason)
        self.position = position
        self.result = result
        self.parameters = parameters
        self.only_comes_too_soon = only_comes_too_soon
        """Whether the operation could begin a region of its own."""
