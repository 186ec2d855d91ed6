"""Trace hints: what earlier runs of a body have shown, for the next ones to start from."""

import dataclasses

from .._guards.assumptions import GuardAssumptions
from .._guards.guards import Guards
from .._objects.storage.places import PlaceId
from .._objects.storage.roles import PlaceRole, PlaceRoles


@dataclasses.dataclass
class TraceHints:
    """What tracing has learned about one Function. No answer depends on it, only trace counts."""

    roles: PlaceRoles = dataclasses.field(default_factory=PlaceRoles)
    """What is known of the places outside the arguments."""
    rebound_numbers: set[PlaceId] = dataclasses.field(default_factory=set)
    """The places where the latest failed guard found another number. A region lifts them."""
    counters: set[str] = dataclasses.field(default_factory=set)
    """The paths of the Python ints among the arguments that come back as arrays."""
    counts: set[str] = dataclasses.field(default_factory=set)
    """The paths of the ints in objects and globals that have been stored as arrays."""
    needs_real_counters: bool = False
    """Whether the body needs the Python values of `counters`, so that they must stay ints."""
    needs_real_defaults: bool = False
    """Whether the body needs the values of JAX arrays that are defaults."""
    needs_real_constants: bool = False
    """Whether the body needs the values of the NumPy scalars that an outer trace passes."""

    def roles_for_run(self, known: GuardAssumptions, outer: PlaceRoles) -> PlaceRoles:
        """The roles for the next run, from the hints, an earlier trace, and an `outer` trace."""
        # Which places are lifted is decided afresh for each run.
        earlier = known.roles.only(~(PlaceRole.LIFTED | PlaceRole.PINNED))
        return self.roles | earlier | outer.only(PlaceRole.LIFTED)

    def learn_from_change(self, before: Guards, now: Guards) -> None:
        """Chooses which places to lift, after an edit has made a trace out of date."""
        dependencies = before.dependencies
        if before.invalidated_by and dependencies.assumptions.is_stateful:
            return  # The body itself has replaced the arrays.
        rebound = before.rebound_arrays(now)
        self.roles.add(PlaceRole.LIFTED, rebound)
        if not rebound and not before.invalidated_by:
            # A lifted tree is guarded whole, though the body may read only a part of it.
            trees = {where for where, lifted in dependencies.inputs.items() if len(lifted.keys) > 1}
            stored = dependencies.assumptions.roles.places(PlaceRole.STORED)
            self.roles.remove(PlaceRole.LIFTED, trees - stored)
