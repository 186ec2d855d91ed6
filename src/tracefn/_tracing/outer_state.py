"""The objects and globals outside a body's arguments, during one run of that body.

For a method with `self.mean = 0.9 * self.mean + 0.1 * x`:

1. `substitute` puts a tracer in `self.mean`, which is a lifted input.
2. The body runs, and leaves another tracer there.
3. `find_stores` sees that change, and makes it an output of the program and a `Store`.
4. `restore` puts the old array back. The store is made once the program has run.

A body is **stateful** if it does more than count or log. All of its changes to the user's objects
are then undone and become stores, so that each call makes them. Otherwise they stay, once for each
trace.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from .._base.jax_types import AnyJaxpr, Aval
from .._compat.flax import is_flax_bookkeeping, is_flax_level
from .._guards.body_writes import BodyWrites
from .._guards.dependencies import Dependencies
from .._guards.inputs import CannotBeInput, LiftedArray, LiftedInput
from .._objects.attributes import ABSENT
from .._objects.classify import author_of_value, is_users
from .._objects.containers import PytreeChildren, flax_level_place
from .._objects.storage.hidden import ArrayElements
from .._objects.storage.holders import Attributes, Holder
from .._objects.storage.places import Aspect, Place
from .._objects.storage.roles import PlaceRole
from .._objects.storage.snapshots import Change, Snapshot
from .._objects.trees import Flattener
from .._objects.walk import holds_array, holds_jax_array, holds_traced_value
from .._state.frames import Frame
from .effects import Store
from .recipes import FixedValue, LiftedPart, NumberOutput, PassedLeaf, ProgramOutput, Recipe
from .results import field_of, is_count
from .stored_values import CannotRebuild, CannotStore, StoredValues, contents_recipe, recipes_in

# These only move numbers about, so it makes no difference whether NumPy or XLA does them.
_REARRANGING_PRIMITIVES = frozenset(
    """convert_element_type device_put copy slice squeeze reshape transpose broadcast_in_dim
    stop_gradient""".split()
)
_EMPTY: tuple[()] = ()


class _Substitution(NamedTuple):
    """A lifted input, and the copy of its tree with tracers that the body gets."""

    lifted: LiftedInput
    copy: object
    snapshot: Snapshot
    """The containers of both trees and the NumPy arrays, which the body must leave as they are."""


class OuterState:
    """All that is outside the arguments, for one run of a body."""

    def __init__(self, dependencies: Dependencies, frame: Frame) -> None:
        """Lists the arrays that are lifted, and takes a snapshot of what the body can reach."""
        self._dependencies = dependencies
        self._frame = frame
        self._inputs = dependencies.inputs
        code = dependencies.code
        frame.assigned = code.assigned
        frame.logging_lines = code.logging_lines
        frame.roles.add(PlaceRole.LIFTED, self._inputs)
        may_edit_numpy = dependencies.numpy_arrays and code.may_write_in_place
        numbers = dependencies.assumptions.roles.places(PlaceRole.LIFTS_NUMBER)
        frame.checks_arithmetic = bool(frame.counts or numbers or may_edit_numpy)
        self.may_edit_arguments = code.updates_in_place and not (frame.is_jit or frame.keeps_types)
        self.captures = [
            LiftedArray(lifted, part)
            for lifted in self._inputs.values()
            for part in range(len(lifted.positions))
        ]
        self.writes = BodyWrites(dependencies)
        """The changes since before the run. After `restore`, those that were left in place."""
        self.is_stateful = False
        self.stores: dict[Store, Change | None] = {}
        """The stores, each with its change. A write into an object that the body made has none."""
        self.unrebuildable: tuple[Change, type] | None = None
        """A store of an object that no other call could make again, with that object's class."""
        self._edited_arrays: list[Holder] = []
        self._since_substituting = self.writes
        self._levels = [flax_level_place(x) for x in dependencies.flax_levels if x.is_valid()]
        self._substitutions: list[_Substitution] = []
        self._originals: list[tuple[Place, object]] = []
        self._is_deferred: Callable[[Change], bool] | None = None
        self._is_restored = False

    @property
    def reached(self) -> set[int]:
        """The ids of the objects that were there before the body ran."""
        return self._dependencies.reached

    def avals(self) -> list[Aval]:
        return [jax.typeof(array) for lifted in self._inputs.values() for array in lifted.arrays()]

    def substitute(self, tracers: Sequence[jax.Array]) -> None:
        """Puts `tracers` in the lifted places. `restore` must follow, whatever happens."""
        remaining = iter(tracers)
        for where, lifted in self._inputs.items():
            original = Flattener.of(lifted.read(), as_found=True)
            copy = lifted.with_arrays([next(remaining) for _ in lifted.positions])
            parts = Flattener.of(copy, as_found=True)
            self._substitutions.append(_Substitution(lifted, copy, _snapshot_of(original, parts)))
            self._originals.append((lifted.place, lifted.place.get()))
            lifted.place.set(copy)
            # None and the empty tuple are shared by all of Python.
            containers = (x for _, x in parts.containers if x is not None and x is not _EMPTY)
            made = [*containers, *(x for x in parts.leaves if isinstance(x, jax.core.Tracer))]
            self._frame.substitutes.update(dict.fromkeys(map(id, made), where))
            if self._frame.counts:
                for index, leaf in enumerate(parts.leaves):
                    self._frame.note_count(lifted.structure.leaf_path(index), leaf)
        # Flax refuses changes from a deeper trace because they would be lost. We carry them.
        for place in self._levels:
            self._originals.append((place, place.get()))
            place.holder.owner.__init__()
        if self._originals:
            self._since_substituting = BodyWrites(self._dependencies)

    def restore(self) -> None:
        """Leaves no traced value in the user's objects. It may be repeated after an interrupt."""
        if not self._is_restored:
            changes = self._since_substituting.changes()
            self._is_deferred = self._is_deferred or self._deferral(changes, has_failed=True)
            self._since_substituting.undo(filter(self._is_deferred, changes))
            self._is_restored = True
        for place, original in reversed(self._originals):
            place.set(original)
        for cached in self._dependencies.lru_caches:
            if holds_traced_value(cached):
                cached.cache_clear()
        self._since_substituting = self.writes
        self._originals = []
        self._substitutions = []
        self._is_deferred = None

    def undo_creation(self) -> None:
        """Undoes a run that created Variables and will serve no call, so the next starts afresh.

        A Variable that is held out of sight is left with no value, so that using it raises.
        """
        self.restore()
        self.writes.undo()
        for variable in self._frame.created:
            variable._value = None
        self._frame.created = []

    def _deferral(
        self, changes: Sequence[Change], has_failed: bool = False
    ) -> Callable[[Change], bool]:
        """Decides whether the body is stateful. Returns a test for the changes that are stores."""
        writes = self._since_substituting
        self.is_stateful = any(map(self._involves_arrays, changes))
        # A failed call keeps Python's own changes, as Python does. After one that creates
        # Variables, the next trace shows what the body goes on doing.
        if not (has_failed or self._frame.created):
            self.is_stateful |= any(map(self._is_more_than_a_log, changes))
        # New Variables may be held anywhere, and must not be lost.
        takes_all = self.is_stateful and not self._frame.created
        return lambda change: (
            self._is_traced(change)
            or _is_flax_note(change)
            or (takes_all and self.writes.is_users_state(change) and writes.is_own(change))
        )

    def _is_traced(self, change: Change) -> bool:
        return change.place.id in self._inputs or self.writes.is_traced(change.new)

    def _is_more_than_a_log(self, change: Change) -> bool:
        is_own = self.writes.is_users_state(change) and self._since_substituting.is_own(change)
        is_plain = not (isinstance(change.place.holder, ArrayElements) or self._is_traced(change))
        is_ours = author_of_value(type(change.place.holder.owner)).is_ours
        is_state = is_own and is_plain and not (is_ours or _is_flax_note(change))
        return is_state and not self.writes.only_counts_or_logs(change)

    def _involves_arrays(self, change: Change) -> bool:
        """Whether a change stores or replaces an array, and so must be repeated on every call."""
        holder = change.place.holder
        if self._is_traced(change):
            return not (change.fills_a_cache or _only_logs_sizes(change))
        if not (self.writes.is_users_state(change) and self._since_substituting.is_own(change)):
            return False
        if isinstance(holder, ArrayElements):
            return self._dependencies.code.may_write_in_place
        if holds_array(change.new) or (
            change.place.key is not Aspect.END and holds_array(change.old)
        ):
            return True
        # An object that keeps a part of its state in a Variable keeps the rest in step with it.
        parts = holder.read().values() if isinstance(holder, Attributes) else ()
        assigned = {variable for variable, _ in self._frame.assignments}
        return not assigned.isdisjoint(map(id, parts))

    def substitutes(self) -> Iterator[tuple[int, Recipe]]:
        """The id of each part of the body's copies, with the recipe for what it stands for."""
        for lifted, copy, _ in self._substitutions:
            for position, part in enumerate(lifted.parts(copy) or ()):
                if self._is_substitute(part):
                    yield id(part), LiftedPart(lifted, position)

    def find_stores(self, values: StoredValues) -> None:
        """Turns the finished body's changes into stores, and adds their outputs to `values`."""
        changes = self._since_substituting.changes()
        written = {change.place.holder.identity for change in changes}
        for lifted, _, snapshot in self._substitutions:
            # The body has two versions of the tree, and a change to one misses the other.
            if snapshot.changed_holders() or any(h.identity in written for h, _ in snapshot.held):
                raise CannotBeInput([lifted.place.id])
        holders = (change.place.holder for change in changes)
        self._edited_arrays = [holder for holder in holders if isinstance(holder, ArrayElements)]
        self._is_deferred = is_deferred = self._deferral(changes)
        # In an order that does not depend on which places are inputs, so that programs agree.
        deferred = sorted(filter(is_deferred, changes), key=lambda c: c.place.holder.label)
        first = len(values.outputs)
        for change in deferred:
            try:
                self._add_store(change, values)
            except CannotRebuild as reason:
                self.unrebuildable = change, reason.kind
                break
        if self.unrebuildable is not None:
            values.start_over(first)
            self.stores = {}
            values.keeps_objects = True
            for change in deferred:
                self._add_store(change, values)

    def _add_store(self, change: Change, values: StoredValues) -> None:
        """Records how to repeat one change on later calls, or reports why that is impossible."""
        place = change.place
        patched = len(values.patches)
        is_cache = change.fills_a_cache
        if (is_cache and not is_users(type(place.holder.owner))) or _is_flax_note(change):
            return
        is_lazy = (change.old is ABSENT or change.old is None) and self.writes.is_read(change)
        try:
            recipe = self._recipe(change, values)
        except (CannotStore, CannotRebuild) as reason:
            if isinstance(reason, CannotStore) and not is_cache:
                name = self._frame.name
                self._frame.lose(ValueError(f"`{name}` stores a traced value in `{place}`{reason}"))
                # As under `jax.jit`, using it then raises. The old value would look current.
                if not (place.is_whole or is_lazy):
                    self.stores[Store(place, FixedValue(change.new))] = change
            elif not is_cache:
                raise
            values.forget_open()
            return
        patches = [Store(*patch, stores_jax_array=True) for patch in values.patches[patched:]]
        has_array = bool(patches) or any(map(_is_jax_array, recipes_in(recipe)))
        is_once = not self.is_stateful and not is_cache
        self.stores |= dict.fromkeys(patches) | {
            Store(place, recipe, has_array, is_cache, is_once, is_lazy): change
        }

    def _recipe(self, change: Change, values: StoredValues) -> Recipe:
        """The recipe for what `change` writes: one value, appended items, or whole contents."""
        if isinstance(change.place.holder, ArrayElements):
            return FixedValue(change.new)
        if not change.place.is_whole:
            return values.recipe(self._with_counts_as_arrays(change))
        if change.place.key is Aspect.END:
            return values.recipe(tuple(change.new))
        earlier = set(map(id, change.old.values()))
        return contents_recipe(
            {
                key: FixedValue(item)
                if id(item) in earlier and not self._is_substitute(item)
                else values.recipe(item)
                for key, item in change.new.items()
            }
        )

    def _is_substitute(self, value: object) -> bool:
        return id(value) in self._frame.substitutes

    def _with_counts_as_arrays(self, change: Change) -> object:
        """The new value, with a training state's `step` as an array, as it is in a result."""
        lifted = self._inputs.get(change.place.id)
        if lifted is None or not any(type(other) is int for other in lifted.others):
            return change.new
        flat = Flattener.of(change.new, as_found=True)
        if [n and n.key for n in flat.nodes] != [n and n.key for n in lifted.structure.nodes]:
            return change.new
        counts = [
            index
            for index, (old, new) in enumerate(zip(lifted.others, flat.leaves, strict=True))
            if is_count(old, new)
            and field_of(lifted.structure, lifted.structure.leaf_positions[index])
        ]
        self._frame.counts.update(map(lifted.structure.leaf_path, counts))
        for index in counts:
            flat.leaves[index] = jax.numpy.asarray(flat.leaves[index])
        return flat.structure().build(flat.leaves)[0] if counts else change.new

    def require_exact_numpy(self, jaxpr: AnyJaxpr, first: int) -> None:
        """Unlifts the NumPy arrays that NumPy would compute with. Inputs start at `first`."""
        pairs = zip(jaxpr.invars[first:], self.captures, strict=False)
        sources = {v: c.source.place.id for v, c in pairs if _is_numpy(c.source, c.part)}
        constants = set(jaxpr.invars[:first])
        for equation in jaxpr.eqns if sources else ():
            operands = [atom for atom in equation.invars if not isinstance(atom, Literal)]
            found = [sources[atom] for atom in operands if atom in sources]
            if not found or any(a not in sources and a not in constants for a in operands):
                continue
            if equation.primitive.name not in _REARRANGING_PRIMITIVES:
                raise CannotBeInput(found)
            sources.update(dict.fromkeys(equation.outvars, found[0]))

    def refuse_edited_captures(self, consts: Sequence[object]) -> None:
        """Raises if the body edited a NumPy array that JAX has. JAX reads it only at the end."""
        for holder in self._edited_arrays:
            if any(
                isinstance(x, np.ndarray) and np.shares_memory(x, holder.owner)
                for x in map(_numpy_behind, consts)
            ):
                raise ValueError(
                    f"`{self._frame.name}` edits `{holder.label}` in place and also gives it to "
                    f"JAX, which would see only its last contents. Use `{holder.label}.copy()`."
                )


def _only_logs_sizes(change: Change) -> bool:
    is_log = change.place.key is Aspect.END
    return is_log and not (holds_array(change.new) or holds_traced_value(change.new))


def _is_flax_note(change: Change) -> bool:
    """Whether Flax has noted this trace in a module. Kept, that would freeze the module."""
    return is_flax_bookkeeping(change.new) or is_flax_level(type(change.new))


def _numpy_behind(const: object) -> object:
    return const if isinstance(const, jax.Array | jax.Ref) else np.asarray(const)


def _is_jax_array(recipe: Recipe) -> bool:
    if isinstance(recipe, FixedValue):
        return holds_jax_array(recipe.value)
    return isinstance(recipe, ProgramOutput | NumberOutput | LiftedPart | PassedLeaf)


def _is_numpy(lifted: LiftedInput, part: int) -> bool:
    return isinstance(lifted.keys[lifted.positions[part]], tuple)


def _snapshot_of(*trees: Flattener) -> Snapshot:
    """A snapshot of the containers and the NumPy arrays in some trees."""
    holders = [PytreeChildren(x) for tree in trees for _, x in tree.containers]
    arrays = (leaf for tree in trees for leaf in tree.leaves if isinstance(leaf, np.ndarray))
    return Snapshot([*holders, *(ArrayElements(array, "") for array in arrays)])
