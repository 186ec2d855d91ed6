"""Guards: the test that a trace's dependencies are unchanged, and the causes if they are not."""

from collections.abc import Hashable, Sequence
from typing import Any

from .._base.events import Cause
from .._base.pythons import collector_paused
from .._objects.keys import Identity
from .._objects.storage.places import Aspect, PlaceId
from .._objects.storage.roles import PlaceRole, PlaceRoles
from .._signatures.signature import Signature
from .assumptions import GuardAssumptions
from .body_writes import another_thread_may_look
from .builder.assignments import guard_assignments
from .builder.build import find_dependencies
from .builder.builder import GuardBuilder
from .conditions import Condition, conjunction
from .observations import Observation, changes_between, differing
from .sources import Source

MAX_VALUES = 1_000_000
"""How many values a Function's guards follow. Eight plain items of a container count as one."""
# A pure body can always run as Python, which is better than a long build and slow guards.
_MAX_VALUES_IF_PURE = 20_000
_BYTES_PER_VALUE_IF_PURE = 4096
# Checking this many values takes longer than all the rest of a small call.
_COSTLY_WEIGHT = 2000


class Guards:
    """The guards on all that `body` can reach now, when it is called with `signature`.

    With `weak_self`, they do not keep a method's object alive.
    """

    def __init__(
        self,
        body: object,
        name: str,
        signature: Signature,
        weak_self: bool,
        assumptions: GuardAssumptions = GuardAssumptions(),  # noqa: B008
    ) -> None:
        """Builds the guards, and compiles their conditions."""
        self._name = name
        self._weak_self = weak_self
        self._objects = _objects(signature)
        self.invalidated_by: list[Cause] = []
        """Why the trace can serve no further call, whatever the conditions say."""
        if assumptions.is_pure:
            builder = GuardBuilder(assumptions, _MAX_VALUES_IF_PURE, _BYTES_PER_VALUE_IF_PURE)
        else:
            builder = GuardBuilder(assumptions, MAX_VALUES)
        source = Source(name, weak=weak_self)
        # For a long list of records, collections would take as long as all the rest.
        with collector_paused():
            self.dependencies = find_dependencies(builder, source, body, signature)
        guard_assignments(builder)
        self.others_hold = builder.compile()
        """Tests the conditions, apart from those on lifted inputs, which a fast path inlines."""
        self.hold = self.others_hold
        """Tests all the conditions. If it fails, `rebuilt` and `changes` tell if that matters."""
        if self.dependencies.inputs:
            tests = [self.others_hold, *(x.holds for x in self.dependencies.inputs.values())]
            self.hold = conjunction(Condition("{}()", test) for test in tests)

    def rebuilt(
        self, body: object, signature: Signature, assumptions: GuardAssumptions | None = None
    ) -> "Guards":
        """New guards on things as they are now, by default under the same assumptions."""
        assumptions = assumptions or self.dependencies.assumptions
        return Guards(body, self._name, signature, self._weak_self, assumptions)

    def with_state_lifted(self, body: object, signature: Signature) -> "Guards":
        """The guards for a run that is about to start, with the arrays that it replaces as inputs.

        That saves the second trace which would otherwise follow the first store.
        """
        guards = self
        assumptions = self.dependencies.assumptions
        known = assumptions.roles.places(PlaceRole.LIFTED | PlaceRole.PINNED)
        if state := self.dependencies.replaced_arrays - known:
            roles = PlaceRoles(assumptions.roles)
            roles.add(PlaceRole.LIFTED | PlaceRole.KEEPS_NUMPY, state)
            assumptions = assumptions._replace(roles=roles)
            guards = self.rebuilt(body, signature, assumptions)
        # Another thread must not find a tracer in a place that the body only reads.
        only_read = guards.dependencies.inputs_only_read()
        if only_read and another_thread_may_look():
            assumptions = assumptions.lifting(assumptions.lifted - only_read)
            guards = self.rebuilt(body, signature, assumptions)
        return guards

    def cover(self, signature: Signature) -> bool:
        """Whether the guards hold, and watch this call's own objects rather than equal ones."""
        return self.hold() and self._objects == _objects(signature)

    def invalidate(self, causes: list[Cause]) -> None:
        """Ends the use of a trace that another run of the body might not give again."""
        self.invalidated_by = causes
        self.hold = lambda: False

    def changes(self, now: "Guards", only_values: bool = False) -> list[Cause]:
        """The causes for a retrace, between these guards and the later ones `now`.

        With `only_values`, a new object in the place of one that looks the same is no cause.
        """

        def is_lookalike(old: Observation, new: Observation) -> bool:
            return only_values and isinstance(new.key, Identity) and old.text == new.text

        before = self.dependencies
        causes = changes_between(before.observations, now.dependencies.observations, is_lookalike)
        # A trace that writes to objects, or takes inputs from them, needs the very same ones.
        needs_same_objects = before.inputs or before.assumptions.roles.places(PlaceRole.STORED)
        if causes or only_values or not needs_same_objects:
            return causes
        for (function, path), identities in before.identities.items():
            if now.dependencies.identities.get((function, path), identities) != identities:
                return [Cause("guard", path, "an object", "another object")]
        return []

    def changed_places(self, now: "Guards") -> dict[PlaceId, Hashable]:
        """The new fingerprint of each place that is read both then and `now`, and has changed."""
        before = self.dependencies.fingerprints
        after = now.dependencies.fingerprints
        return {place: new for place, new in after.items() if before.get(place, new) != new}

    def rebound_arrays(self, now: "Guards") -> set[PlaceId]:
        """The places with new arrays of the same types, if nothing else has changed."""
        after = now.dependencies
        pairs = differing(self.dependencies.observations, after.observations)
        if not all(old.is_array and new.is_array and old.text == new.text for old, new in pairs):
            return set()
        changed = set(self.changed_places(now))
        # A NumPy array that was edited in place counts as rebound wherever it is held.
        edited = {id(x) for _, x in after.numpy_arrays if (id(x), Aspect.CONTENTS) in changed}
        for place, held in after.fingerprints.items():
            if isinstance(held, Identity) and hash(held) in edited:
                changed.add(place)
        return changed

    def rebound_numbers(self, now: "Guards") -> set[PlaceId]:
        """The places that hold another Python int or float."""
        keys = self.changed_places(now).items()
        return {
            place for place, key in keys if type(key) is tuple and key[:1] in ((int,), (float,))
        }

    def costly_paths(self) -> dict[str, int]:
        """The paths under which so many values are checked that it slows a small call."""
        return {path: n for path, n in self.dependencies.weights().items() if n >= _COSTLY_WEIGHT}


def _objects(signature: Signature) -> Sequence[Hashable]:
    """The identities of the object arguments that the signature keys by value."""
    return [Identity(leaf.get()) for _, leaf in signature.objects() if not _by_identity(leaf.key)]


def _by_identity(key: Any) -> bool:
    return isinstance(key, Identity) or isinstance(key[0], Identity)
