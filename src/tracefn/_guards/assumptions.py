"""Guard assumptions: what the guard builder takes as given, from options and from earlier runs."""

import operator
from types import CodeType
from typing import NamedTuple

from .._objects.storage.places import Place, PlaceId
from .._objects.storage.roles import PlaceRole, PlaceRoles
from .bytecode.parser import is_same_definition
from .files import OpenedFile


class GuardAssumptions(NamedTuple):
    """The inputs of the guard builder, besides the body itself."""

    constant: frozenset[str] = frozenset()
    """The paths of `assume_constant`."""
    roles: PlaceRoles = PlaceRoles()
    """What is known of places. Other assumptions may share the table, so it is never changed."""
    at_call_time: frozenset[CodeType] = frozenset()
    """The code that runs on every call, as a host callback does, and so needs no guards."""
    ran: frozenset[tuple[str, int]] = frozenset()
    """The name and first line of each of the user's functions that ran while tracing."""
    given_to_libraries: frozenset[int] = frozenset()
    """The ids of the user's objects that were passed to a library, which may read all of them."""
    files: frozenset[OpenedFile] = frozenset()
    """The files that the body read."""
    library_settings: frozenset[Place] = frozenset()
    """The settings that the libraries' functions which ran may have read."""
    is_stateful: bool = False
    """Whether each call repeats all the body's changes, so that counting or logging is reading."""
    is_pure: bool = False
    """Whether the body is a run cell's region, which must have no effect, so hazards are listed."""
    is_only_watching: bool = False
    """Whether the body is under plain `jax.jit`, so that none of the user's code may be run."""

    def union(self, other: "GuardAssumptions") -> "GuardAssumptions":
        return GuardAssumptions(*map(operator.or_, self, other))

    def learned_by_monitor(self) -> "GuardAssumptions":
        """The part that comes from watching the body run, which holds for its callers too."""
        return GuardAssumptions(
            at_call_time=self.at_call_time,
            ran=self.ran,
            given_to_libraries=self.given_to_libraries,
            files=self.files,
            library_settings=self.library_settings,
        )

    @property
    def lifted(self) -> set[PlaceId]:
        """The places whose arrays are to be inputs of the program."""
        return self.roles.places(PlaceRole.LIFTED) - self.roles.places(PlaceRole.PINNED)

    def lifting(self, places: set[PlaceId]) -> "GuardAssumptions":
        """A copy of the assumptions with just these places lifted."""
        roles = self.roles.only(~PlaceRole.LIFTED)
        roles.add(PlaceRole.LIFTED, places)
        return self._replace(roles=roles)

    def runs_only_at_call_time(self, code: CodeType) -> bool:
        return any(is_same_definition(code, other) for other in self.at_call_time)
