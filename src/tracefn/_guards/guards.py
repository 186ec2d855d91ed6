"""Guards: what a trace read from outside its arguments, and whether that has changed."""

import enum
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax

from .._base.describe import describe
from .._base.events import Cause
from .._objects.keys import Identity, is_literal
from .._signatures.leaf_types import LiteralType, ObjectType
from .._signatures.signature import Signature
from .body_writes import left_by_traces, note_left
from .conditions import conjunction
from .read_finder import ReadFinder
from .reads import Observation, Origin, Reads

_MAX_CAUSES = 20


class Guards:
    """The state of everything that `body` can reach, when it is called with `signature`."""

    def __init__(
        self,
        body: object,
        name: str,
        signature: Signature,
        weak_self: bool,
        unguarded: frozenset[Hashable] = frozenset(),
    ) -> None:
        self._name, self._weak_self = name, weak_self
        self.reads = Reads(unguarded)
        self._objects = _objects(signature)
        self._set_by_body: set[Hashable] = set()
        finder = ReadFinder(self.reads, body)
        finder.add(Origin(name, weak=weak_self), body, observed=False)
        _add_arguments(finder, signature)
        finder.finish()
        self.hold = conjunction([guard.condition for guard in self.reads.guards.values()])
        """Whether nothing has moved. If something has, `again` and `changes` tell if it matters."""

    def again(self, body: Any, signature: Signature) -> "Guards":
        again = Guards(body, self._name, signature, self._weak_self, self.reads.unguarded)
        again._set_by_body = self._set_by_body
        return again

    def cover(self, signature: Signature) -> bool:
        """Whether they hold, and watch this call's own objects rather than equal ones."""
        return self.hold() and self._objects == _objects(signature)

    def after_trace(
        self, body: object, signature: Signature, exempt: Iterable[Hashable]
    ) -> "Guards":
        """These guards, on what the body has set up and without its counters and logs.

        Also `exempt` are those of its inner Functions, and the code of call-time callables.
        """
        unguarded = set(exempt)
        if not unguarded and self.hold() and self.reads.is_complete:
            return self
        guards, held = self.reads.guards, self.reads.held
        changed = [key for key, guard in guards.items() if not conjunction([guard.condition])()]
        stored = [held[key].path for key in changed if key in held and held[key].undo_if_traced()]
        if stored:
            raise ValueError(
                f"`{self._name}` reads `{stored[0]}` and stores a traced value in it, which only "
                "this one trace would see. Return the new value, or use a `tracefn.Variable`."
            )
        unguarded |= {guards[k].name for k in changed if k in held and held[k].is_counter_or_log()}
        after = Guards(body, self._name, signature, self._weak_self, frozenset(unguarded))
        for key in changed:
            if key in after.reads.guards:
                guard = after.reads.guards[key]
                note_left(guard.place, guard.value)
                after._set_by_body.add(guard.name)
        return after

    def _set_by_other_traces(self, now: "Guards") -> set[str]:
        """The paths that this body sets, and that another trace has set differently since."""
        mine = {g.name: g.value for g in self.reads.guards.values() if g.name in self._set_by_body}
        return {
            guard.name[1]
            for guard in now.reads.guards.values()
            if guard.name in mine
            and mine[guard.name] != guard.value == left_by_traces.get(guard.place)
        }

    def changes(self, now: "Guards") -> list[Cause]:
        before, after = self.reads.observations, now.reads.observations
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
        excused = self._set_by_other_traces(now)
        for old, new in changed:
            path = new.origin.path.removesuffix(".__code__")
            if path.endswith(".__len__()"):
                path = f"len({path.removesuffix('.__len__()')})"
            if not any(_is_within(path, outer) for outer in (*causes, *excused)):
                source = new.origin.line and str(new.origin.line)
                causes.setdefault(path, Cause("guard", path, *_texts(old, new), source))
            if len(causes) == _MAX_CAUSES:
                break
        return list(causes.values())


def _is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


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


def _add_arguments(finder: ReadFinder, signature: Signature) -> None:
    """The arguments' objects, and the classes, keys and static fields that bring code with them."""
    structure = signature.structure
    for index, leaf in enumerate(signature.types):
        if isinstance(leaf, ObjectType):
            finder.add(Origin(structure.leaf_path(index), weak=True), leaf.get(), observed=False)
        elif isinstance(leaf, LiteralType):
            finder.add_class(Origin(type(leaf.value).__name__), type(leaf.value))
    for position, node in enumerate(structure.nodes):
        if node is None:
            continue
        if hasattr(node.kind, "tree_unflatten"):
            finder.add(
                Origin(node.kind.__name__), node.kind, observed=False
            )  # Rebuilt by its own code.
        finder.add_class(Origin(node.kind.__name__), node.kind)
        if (
            node.aux
            and jax.tree_util.is_tree_node(type(node.aux))
            and not isinstance(node.aux, tuple)
        ):
            finder.search_library(Origin(structure.paths[position]), node.aux)  # Flax's GraphDef.
        keys = node.keys if issubclass(node.kind, Mapping) else ()
        for static in [*keys, *(jax.tree.leaves(node.aux) if node.aux else ())]:
            if not is_literal(static) or isinstance(static, enum.Enum):
                names = [
                    name for name, (_, text) in node.fields.items() if text == describe(static)
                ]
                origin = Origin(f"{structure.paths[position]}.{[*names, '<static>'][0]}")
                finder.add(origin, static, observed=False)
