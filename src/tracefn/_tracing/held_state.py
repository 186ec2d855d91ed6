"""Makes the arrays in objects and globals inputs of a trace, and those stored there its outputs."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from .._base.jax_types import AnyJaxpr, Aval
from .._guards.body_writes import BodyWrites, Change, Target
from .._guards.held_arrays import HeldArray, HeldInput, value_at
from .._guards.origins import PlaceId
from .._guards.reads import Reads
from .._objects.classify import is_users
from .._objects.containers import StateLeaf
from .._objects.keys import is_array, is_tracer
from .._objects.places import Place
from .._objects.trees import Flattener
from .._objects.walk import holds_jax_array, holds_traced_value
from .results import Leaf, Results

# These only move numbers about, so it makes no difference whether NumPy or XLA does them.
_REARRANGING_PRIMITIVES = frozenset(
    """convert_element_type device_put copy slice squeeze reshape transpose broadcast_in_dim
    stop_gradient""".split()
)


class Store(NamedTuple):
    """What a call writes into an object or a global once its program has run."""

    target: Target
    contents: Results
    is_cache: bool = False
    """If so, it is left out where it cannot be made."""


class CannotBeInput(Exception):
    """The body does something with these places that only their real arrays allow."""

    def __init__(self, places: Sequence[PlaceId]) -> None:
        self.places = places


class HeldState:
    """The arrays outside the arguments, for one run of the body of the Function `name`."""

    def __init__(self, name: str, reads: Reads) -> None:
        self._name, self._reads = name, reads
        self._inputs = reads.inputs
        self.captures = [
            HeldArray(held, part)
            for held in self._inputs.values()
            for part in range(len(held.positions))
        ]
        self.stores: list[Store] = []
        self.has_undone = False
        self._copies: list[tuple[PlaceId, Flattener, object]] = []
        self._numpy: list[tuple[PlaceId, np.ndarray, bytes]] = []
        self._reached = reads.owners

    def avals(self) -> list[Aval]:
        return [jax.typeof(array) for held in self._inputs.values() for array in held.arrays()]

    @contextlib.contextmanager
    def traced(self, tracers: Sequence[object]) -> Iterator[None]:
        """Puts `tracers` in the places of the inputs. Afterwards no traced value is left there."""
        remaining = iter(tracers)
        with contextlib.ExitStack() as undoing:
            for where, held in self._inputs.items():
                place = Place(held.holder, held.key)
                copy = held.with_arrays([next(remaining) for _ in held.positions])
                for tree in (copy, value_at(place)):
                    self._copies.append((where, _taken_apart(tree), tree))
                arrays = (x for x in self._copies[-1][1].leaves if isinstance(x, np.ndarray))
                self._numpy += [(where, array, array.tobytes()) for array in arrays]
                undoing.callback(place.set, place.get())
                place.set(copy)
            self._writes = BodyWrites(self._reads)
            undoing.callback(self._undo_stores)
            yield

    def _undo_stores(self) -> None:
        for change in self._array_changes():
            change.undo()
            self.has_undone = True
        for cached in self._reads.caches:
            if holds_traced_value(cached):
                cached.cache_clear()

    def _is_traced(self, value: object) -> bool:
        """Holders that were there before have changes of their own."""
        return id(value) not in self._reached and holds_traced_value(value)

    def _array_changes(self) -> list[Change]:
        """The changes that each call has to repeat. Any other is Python's, done while tracing."""
        changes = self._writes.changes()
        traced = [self._is_traced(change.new) for change in changes]

        def moves_an_array(change: Change) -> bool:
            if change.target.place in self._inputs:
                return True
            # Another thread may be writing arrays too, so the change must look like the body's.
            if not (any(traced) or change.target.key in self._reads.assigned_names):
                return False
            is_set_up = self._writes.is_read(change) and not any(traced)
            return holds_jax_array(change.old) or (holds_jax_array(change.new) and not is_set_up)

        pairs = zip(changes, traced, strict=True)
        return [change for change, is_traced in pairs if is_traced or moves_an_array(change)]

    def add_outputs(self, outputs: list[Any]) -> None:
        """Once the body has returned: finds the stores, and appends their arrays to `outputs`."""
        for where, before, tree in self._copies:
            if not _is_unchanged(before, _taken_apart(tree)):
                raise CannotBeInput([where])
        if edited := [where for where, array, saved in self._numpy if array.tobytes() != saved]:
            raise CannotBeInput(edited)
        for change in self._array_changes():
            holder, key = change.target
            is_cache = holder.is_cache(key, change.new)
            if is_cache and not is_users(type(holder.owner)):
                continue
            with contextlib.suppress(*[ValueError] * is_cache):
                self.stores.append(Store(change.target, self._split(change, outputs), is_cache))

    def _split(self, change: Change, outputs: list[Any]) -> Results:
        flat = Flattener(True, lambda part: is_array(part) or id(part) in self._reached)
        flat.add(str(change.target), change.new)
        structure, leaves = flat.structure(), []
        for leaf in flat.leaves:
            self._require_storable(change.target, leaf)
        held = self._inputs.get(change.target.place)
        for index, leaf in enumerate(flat.leaves):
            if held and held.structure.key == structure.key and _is_advanced(held, index, leaf):
                leaf = jnp.asarray(leaf)
            if isinstance(leaf, jax.Array) and not isinstance(leaf, StateLeaf):
                leaves.append(Leaf(output=len(outputs)))
                outputs.append(leaf)
            else:
                leaves.append(Leaf(value=leaf))
        return Results(structure, leaves)

    def _require_storable(self, target: Target, leaf: object) -> None:
        if is_tracer(leaf):
            try:
                jax.make_jaxpr(lambda: jnp.copy(leaf))()
            except jax.errors.UnexpectedTracerError:
                raise ValueError(
                    f"`{self._name}` stores a traced value in `{target}` from inside a JAX "
                    "transformation or a `lax` loop, which the value cannot leave that way. Return "
                    "it from there, with `has_aux` for a gradient, and store it outside."
                ) from None
        elif not isinstance(leaf, StateLeaf) and self._is_traced(leaf):
            raise ValueError(
                f"`{self._name}` stores a traced value in `{target}`, hidden in a "
                f"{type(leaf).__name__} that cannot be rebuilt after each call. Store the arrays "
                "in a tuple, dict or dataclass, or register the class as a pytree."
            )

    def require_exact_numpy(self, jaxpr: AnyJaxpr, first: int) -> None:
        """Refuses NumPy inputs, which start at `first`, that NumPy would have computed with."""
        places = {id(held): where for where, held in self._inputs.items()}
        pairs = zip(jaxpr.invars[first:], self.captures, strict=False)
        sources = {v: places[id(c.source)] for v, c in pairs if _is_numpy(c.source, c.part)}
        constants = set(jaxpr.invars[:first])
        for equation in jaxpr.eqns if sources else ():
            operands = [atom for atom in equation.invars if not isinstance(atom, Literal)]
            found = [sources[atom] for atom in operands if atom in sources]
            if not found or any(a not in sources and a not in constants for a in operands):
                continue
            if equation.primitive.name not in _REARRANGING_PRIMITIVES:
                raise CannotBeInput(found)
            sources.update(dict.fromkeys(equation.outvars, found[0]))


def refuse_transformed(name: str, stores: Sequence[Store]) -> None:
    """For a call under a transformation, which can make no store."""
    for store in stores:
        if not store.is_cache:
            raise ValueError(
                f"`{name}` stores an array in `{store.target}`, which cannot be done under a JAX "
                "transformation such as `jax.grad`, `jax.vmap` or `jax.jit`. Return the array, and "
                "store it outside."
            )


def _is_numpy(held: HeldInput, part: int) -> bool:
    return isinstance(held.keys[held.positions[part]], tuple)


def _is_advanced(held: HeldInput, index: int, leaf: object) -> bool:
    """Whether it is a number like a training state's `step`, which in a result is an array too."""
    if type(leaf) not in (int, float) or leaf == held.others[index]:
        return False
    structure = held.structure
    nodes = (structure.nodes[p] for p in structure.ancestors(structure.leaf_positions[index]))
    return any(node is not None and not node.is_plain for node in nodes)


def _taken_apart(tree: object) -> Flattener:
    flat = Flattener(as_found=True)
    flat.add("", tree)
    return flat


def _is_unchanged(before: Flattener, after: Flattener) -> bool:
    forms = [[node and (node.key, list(node.keys)) for node in f.nodes] for f in (before, after)]
    return forms[0] == forms[1] and all(map(operator.is_, before.leaves, after.leaves))
