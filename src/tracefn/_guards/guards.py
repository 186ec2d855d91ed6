"""Guards: what a trace read from outside its arguments, and whether that has changed."""

import collections
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from .._base.events import Cause
from .._objects.keys import Identity
from .._signatures.leaf_types import LiteralType, ObjectType
from .._signatures.signature import Signature
from .body_writes import left_by_traces
from .origins import Aspect, Origin, PlaceId, is_within, root_of
from .read_finder import ReadFinder
from .reads import Observation, Premises, Reads

_MAX_CAUSES = 20
# Checking this many values takes longer than all the rest of a small call.
_COSTLY_WEIGHT = 2000


class Guards:
    """The state of everything that `body` can reach, when it is called with `signature`."""

    def __init__(
        self,
        body: object,
        name: str,
        signature: Signature,
        weak_self: bool,
        premises: Premises = Premises(),  # noqa: B008
        keeps_values: bool = True,
    ) -> None:
        """Unless it `keeps_values`, it holds weakly whatever Python lets it."""
        self._name, self._weak_self = name, weak_self
        self.reads = Reads(premises)
        self.reads.keeps_values = keeps_values
        self._objects = _objects(signature)
        self.spent_by: list[Cause] = []
        """If the trace serves one call only, what that call changes."""
        finder = ReadFinder(self.reads, body, signature.structure.names, _literals(signature))
        finder.survey.add(Origin(name, weak=weak_self), body, observed=False)
        _add_arguments(finder, signature)
        finder.finish()
        self.hold = self.reads.conjunction()
        """Whether nothing has moved. If something has, `again` and `changes` tell if it matters."""

    def again(
        self, body: object, signature: Signature, premises: Premises | None = None
    ) -> "Guards":
        premises = premises or self.reads.premises
        return Guards(body, self._name, signature, self._weak_self, premises)

    def cover(self, signature: Signature) -> bool:
        """Whether they hold, and watch this call's own objects rather than equal ones."""
        return self.hold() and self._objects == _objects(signature)

    def spend(self, causes: list[Cause]) -> None:
        """Ends the use of a trace whose Python has changed what it reads."""
        self.spent_by, self.hold = causes, lambda: False

    def changes(self, now: "Guards", only_values: bool = False) -> list[Cause]:
        """With `only_values`, a new object in the place of one that is just like it is none."""

        def is_like(old: Observation, new: Observation) -> bool:
            return only_values and isinstance(new.key, Identity) and old.text == new.text

        causes = changes_between(self.reads.observations, now.reads.observations, is_like)
        # A trace that writes to objects, or takes inputs from them, needs the very same ones.
        if not causes and not only_values and (self.reads.premises.stored or self.reads.inputs):
            return self._replaced_objects(now)
        return causes

    def _replaced_objects(self, now: "Guards") -> list[Cause]:
        before, after = self.reads.objects, now.reads.objects
        return [
            Cause("guard", name[1], f"<{kind}>", f"another <{kind}>")
            for name, (identity, kind) in before.items()
            if after.get(name, before[name])[0] != identity
        ][:1]

    def moved(self, now: "Guards") -> dict[PlaceId, Hashable]:
        """The places that are read both then and now, and hold something else."""
        before, after = self.reads.fingerprints, now.reads.fingerprints
        return {place: what for place, what in after.items() if before.get(place, what) != what}

    def rebound_arrays(self, now: "Guards") -> set[PlaceId]:
        """If nothing has changed but arrays, to others of their types: the places of those."""
        pairs = _differing(self.reads.observations, now.reads.observations)
        if not all(old.is_array and new.is_array and old.text == new.text for old, new in pairs):
            return set()
        moved = set(self.moved(now))
        edited = {owner for owner, key in moved if key is Aspect.CONTENTS}
        edited &= {id(array) for _, array in now.reads.numpy_arrays}
        holding = now.reads.fingerprints.items() if edited else ()
        return moved | {p for p, x in holding if isinstance(x, Identity) and hash(x) in edited}

    def changed_only_by_traces(self, now: "Guards") -> bool:
        """Whether it is other traces that have changed things, as they fill a shared table."""
        moved = self.moved(now).items()
        return bool(moved) and all(left_by_traces.get(place) == what for place, what in moved)

    def costly_paths(self) -> dict[str, int]:
        """The paths under which so many values are checked that it slows a small call."""
        totals: collections.Counter[str] = collections.Counter()
        for path, weight in self.reads.weights.items():
            totals[root_of(path)] += weight
        return {path: total for path, total in totals.items() if total >= _COSTLY_WEIGHT}


_Observations = Mapping[Hashable, Observation]


def _differing(
    before: _Observations, after: _Observations
) -> list[tuple[Observation, Observation]]:
    changed = [
        (before[name], after[name])
        for name in before
        if name in after and before[name].key != after[name].key
    ]
    # Values that came or went only matter when no change explains them.
    return changed or [
        (before.get(name, _unset(seen)), after.get(name, _unset(seen)))
        for name, seen in {**before, **after}.items()
        if (name in before) != (name in after) and seen.key is not None
    ]


def changes_between(
    before: _Observations, after: _Observations, ignores: Callable[[Observation, Observation], bool]
) -> list[Cause]:
    causes: dict[str, Cause] = {}
    for old, new in _differing(before, after):
        path = new.origin.path.removesuffix(".__code__")
        if path.endswith(".__len__()"):
            path = f"len({path.removesuffix('.__len__()')})"
        if not ignores(old, new) and not any(is_within(path, outer) for outer in causes):
            source = new.origin.line and str(new.origin.line)
            causes.setdefault(path, Cause("guard", path, *_texts(old, new), source))
        if len(causes) == _MAX_CAUSES:
            break
    return list(causes.values())


def _unset(seen: Observation) -> Observation:
    return Observation(None, "not set", seen.origin)


def _texts(old: Observation, new: Observation) -> tuple[str, str]:
    if old.text != new.text:
        return old.text, new.text
    if new.origin.path.endswith(".__code__"):
        return "its code", "edited code"
    if not isinstance(new.key, Identity):
        return old.text, f"{new.text} with other contents"
    return old.text, "redefined" if callable(new.key.get()) else f"another {new.text}"


def _objects(signature: Signature) -> Sequence[Hashable]:
    """The identities of the object arguments, where their keys leave that open."""
    return [Identity(leaf.get()) for _, leaf in signature.objects() if not _by_identity(leaf.key)]


def _by_identity(key: Any) -> bool:
    return isinstance(key, Identity) or isinstance(key[0], Identity)


def _literals(signature: Signature) -> dict[str, object]:
    """The parameters that hold one Python value, with that value."""
    structure = signature.structure
    return {
        structure.paths[position]: leaf.value
        for position, leaf in zip(structure.leaf_positions, signature.types, strict=True)
        if isinstance(leaf, LiteralType) and structure.ancestry[position][0] < 0
    }


def _add_arguments(finder: ReadFinder, signature: Signature) -> None:
    survey, structure = finder.survey, signature.structure
    for index, leaf in enumerate(signature.types):
        if isinstance(leaf, ObjectType):
            survey.add(Origin(structure.leaf_path(index), weak=True), leaf.get(), observed=False)
        elif isinstance(leaf, LiteralType) and type(leaf.value).__module__ != "builtins":
            survey.add(Origin(structure.leaf_path(index)), leaf.value)
    finder.add_containers(structure)
