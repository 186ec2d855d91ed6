"""Guards: what a trace read from outside its arguments, and whether that has changed."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax

from .._describe import describe
from .._events import Cause
from ..signatures._keys import Identity, is_literal
from ..signatures._signature import Signature
from ._conditions import conjunction
from ._reach import Walk
from ._survey import Observation, Place, Survey

_MAX_CAUSES = 20


class Guards:
    """The state of everything that `body` can reach, when it is called with `signature`."""

    def __init__(
        self,
        body: Any,
        name: str,
        signature: Signature,
        weak_self: bool,
        unguarded: frozenset[Hashable] = frozenset(),
    ) -> None:
        self._name, self._weak_self = name, weak_self
        self.survey = Survey(unguarded)
        self._objects = _objects(signature)
        walk = Walk(self.survey, body)
        walk.add(Place(name, weak=weak_self), body, observed=False)
        for place, value in _argument_roots(signature):
            walk.add(place, value, observed=False)
        walk.finish()
        self.hold = conjunction([guard.condition for guard in self.survey.guards.values()])
        """Whether nothing has moved. If something has, `again` and `changes` tell if it matters."""

    def again(self, body: Any, signature: Signature) -> "Guards":
        return Guards(body, self._name, signature, self._weak_self, self.survey.unguarded)

    def cover(self, signature: Signature) -> bool:
        """Whether they hold, and watch this call's own objects rather than equal ones."""
        return self.hold() and self._objects == _objects(signature)

    def after_trace(self, body: Any, signature: Signature, exempt: Iterable[Hashable]) -> "Guards":
        """These guards without what the body changes itself: a counter, a log.

        Also `exempt` are what its inner Functions change, and the code of call-time callables.
        """
        changed = set(exempt)
        if not changed and self.hold() and self.survey.is_complete:
            return self
        stored = [slot.place.path for slot in self.survey.slots if slot.undo_if_traced()]
        if stored:
            raise ValueError(
                f"`{self._name}` reads `{stored[0]}` and stores a traced value in it, which only "
                "this one trace would see. Return the new value, or use a `tracefn.Variable`."
            )
        changed |= {
            guard.name
            for guard in self.survey.guards.values()
            # A value that the body sets up on first use is guarded from then on.
            if not guard.was_unset and not conjunction([guard.condition])()
        }
        return Guards(body, self._name, signature, self._weak_self, frozenset(changed))

    def changes(self, now: "Guards") -> list[Cause]:
        before, after = self.survey.observations, now.survey.observations
        changed = [
            (before[name], after[name])
            for name in before
            if name in after and before[name].key != after[name].key
        ]
        if not changed:  # Values that came or went only matter when no change explains them.
            changed = [
                (before.get(name, _unset(seen)), after.get(name, _unset(seen)))
                for name, seen in (before | after).items()
                if (name in before) != (name in after)
            ]
        causes: dict[str, Cause] = {}
        for old, new in changed:
            path = new.place.path.removesuffix(".__code__")
            if not any(path.startswith((f"{outer}.", f"{outer}[")) for outer in causes):
                source = new.place.line and str(new.place.line)
                causes.setdefault(path, Cause("guard", path, *_texts(old, new), source))
            if len(causes) == _MAX_CAUSES:
                break
        return list(causes.values())


def _unset(seen: Observation) -> Observation:
    return Observation(None, "not set", seen.place)


def _texts(old: Observation, new: Observation) -> tuple[str, str]:
    if old.text != new.text:
        return old.text, new.text
    if new.place.path.endswith(".__code__"):
        return "its code", "edited code"
    if not isinstance(new.key, Identity):
        return old.text, f"{new.text} with other contents"
    return old.text, "redefined" if callable(new.key.get()) else f"another {new.text}"


def _objects(signature: Signature) -> Sequence[Hashable]:
    """The identities of the object arguments, where their keys leave that open."""
    return [Identity(leaf.get()) for _, leaf in signature.objects() if not _by_identity(leaf.key)]


def _by_identity(key: Any) -> bool:
    return isinstance(key, Identity) or isinstance(key[0], Identity)


def _argument_roots(signature: Signature) -> Iterator[tuple[Place, Any]]:
    """The arguments' objects, and the classes and static fields that bring code with them."""
    structure = signature.structure
    for index, leaf in signature.objects():
        yield Place(structure.leaf_path(index), weak=True), leaf.get()
    kinds = {list, tuple, dict, type(None)}
    for position, node in enumerate(structure.nodes):
        if node is None:
            continue
        if node.kind not in kinds:
            kinds.add(node.kind)
            yield Place(node.kind.__name__), node.kind
        for static in jax.tree.leaves(node.aux) if node.aux else ():
            if not is_literal(static):
                names = [
                    name for name, (_, text) in node.fields.items() if text == describe(static)
                ]
                yield Place(f"{structure.paths[position]}.{[*names, '<static>'][0]}"), static
