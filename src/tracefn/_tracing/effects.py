"""Effects: what a call does besides returning its result, and the one function that applies them.

For a body with `self.total = self.total + x`, the program has one more output, and the trace has a
`Store` of that output in `self.total`. After the program has run, `apply_effects` first lets every
effect raise, as a failed check does, and only then makes all the writes.
"""

import dataclasses
import itertools
import operator
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax

from .._base.events import Cause
from .._compat.flax import flax_writer, may_update_flax
from .._guards.guards import Guards
from .._objects.storage.holders import Attributes, DirectAccess, holder_of
from .._objects.storage.places import Place
from .._state.checks import Failure, report_failure
from .._state.write_back import Updates
from .recipes import CallValues, ProgramOutput, Recipe


class Effect(Protocol):
    """Something that a call does besides returning, such as a check or a store."""

    def writes(self, call: CallValues) -> Iterable[object]:
        """An iterator that makes the writes when it is consumed. It raises if the call fails."""


def apply_effects(effects: Iterable[Effect], call: CallValues, made: list[object]) -> None:
    """Makes all of a call's changes, or raises and makes none. `made` gets an item for each."""
    writes = [effect.writes(call) for effect in effects]
    # Plain stores are written by C code alone, as one step that no interrupt can split.
    made.extend(itertools.chain(*writes))


def as_assignments(
    effects: Iterable[Effect], outputs: int
) -> list[tuple[DirectAccess, int]] | None:
    """The assigned places, each with its output, if the effects are only such assignments."""
    found: list[tuple[DirectAccess | None, int]] = []
    for effect in effects:
        if isinstance(effect, VariableWrites) and effect.updates.are_plain:
            found += zip(effect.updates.places(), range(outputs)[effect.outputs], strict=True)
        elif isinstance(effect, Store) and isinstance(effect.value, ProgramOutput):
            place = effect.place
            access = None if place.is_whole else place.holder.access(place.key)
            found.append((access, effect.value.position))
        else:
            return None
    plain = [(access, position) for access, position in found if access and access.spelling]
    return plain if len(plain) == len(found) else None


class Checks(NamedTuple):
    """The body's `tracefn.check`s. The last output is the number of the first that failed."""

    failures: Sequence[Failure]

    def writes(self, call: CallValues) -> Iterable[object]:
        report_failure(call.outputs[-1], self.failures)
        return ()


class Completion:
    """A wait for the program, since XLA may report only later that it ran out of memory."""

    def writes(self, call: CallValues) -> Iterable[object]:
        jax.block_until_ready([x for x in call.outputs if not isinstance(x, jax.core.Tracer)])
        return ()


class VariableWrites(NamedTuple):
    """The new values of Variables, which are a slice of the outputs."""

    updates: Updates
    outputs: slice
    is_cached: bool = False

    def writes(self, call: CallValues) -> Iterable[object]:
        return self.updates.writes(call.outputs[self.outputs], self.is_cached)


def checks_and_writes(
    failures: Sequence[Failure], updates: Updates | None, waits: bool, is_cached: bool = False
) -> list[Effect]:
    """The effects that a program's last outputs stand for, with what may fail first.

    Those outputs are the new values of `updates`, and then one for all the checks, if it has any.
    """
    effects: list[Effect] = [Checks(failures)] if failures else []
    if waits:
        effects.append(Completion())
    if updates is not None and updates.written:
        after = bool(failures)
        outputs = slice(-len(updates.written) - after, -after or None)
        effects.append(VariableWrites(updates, outputs, is_cached))
    return effects


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Store:
    """A write to an attribute, an item, a global or a closure variable, or an append."""

    place: Place
    value: Recipe
    stores_jax_array: bool = False
    """Whether it stores a JAX array, which cannot be done under a transformation or from a file."""
    is_optional: bool = False
    """Whether it only fills a cache, and is left out where it cannot be made."""
    is_once: bool = False
    """Whether its value is right only for the first call."""
    is_lazy: bool = False
    """Whether it fills an empty place that the body reads, and so could be left to a later run."""

    def writes(self, call: CallValues) -> Iterable[object]:
        return self.place.deferred_write(self.value.make(call))


class FlaxWrites(NamedTuple):
    """The new contents of the Flax variables among the arguments, by their positions."""

    positions: Sequence[int]
    contents: Sequence[Recipe]

    def writes(self, call: CallValues) -> Iterable[object]:
        variables = [call.modules[position] for position in self.positions]
        values = [recipe.make(call) for recipe in self.contents]
        for variable, value in zip(variables, values, strict=True):
            if isinstance(value, jax.core.Tracer) and not may_update_flax(variable):
                raise TypeError(
                    f"A Flax {type(variable).__name__} is updated under a JAX transformation that "
                    "it was not passed through. Use Flax's own `nnx.grad` or `nnx.vmap`, or pass "
                    "it in."
                )
        return map(operator.call, list(map(flax_writer, map(type, variables))), variables, values)


class ModuleWrite(NamedTuple):
    """An attribute of the NNX module at `position` that a call sets, as `eval()` and `sow()` do."""

    function: str
    position: int
    name: str
    value: Recipe

    def writes(self, call: CallValues) -> Iterable[object]:
        if self.position not in call.modules:
            raise TypeError(
                f"`{self.function}` changes an NNX module, so call the Function itself."
            )
        module = Attributes(call.modules[self.position], "")
        return map(module.write, (self.name,), (self.value.make(call),))


class ContainerWrite(NamedTuple):
    """The change that a body makes in place to the container at `position` in its arguments."""

    position: int
    changed: Mapping[Hashable, Recipe]
    removed: Collection[Hashable]
    reads: Sequence[int]
    """The positions of the caller's other containers that it puts there."""

    def writes(self, call: CallValues) -> Iterable[object]:
        holder = holder_of(call.modules[self.position])
        contents = {key: x for key, x in holder.read().items() if key not in self.removed}
        contents |= {key: recipe.make(call) for key, recipe in self.changed.items()}
        return map(holder.restore, [contents])


class Invalidation(NamedTuple):
    """The end of a trace's use, after the one call that it is right for."""

    guards: Guards
    causes: list[Cause]

    def writes(self, call: CallValues) -> Iterable[object]:
        return map(self.guards.invalidate, (self.causes,))


def after_first_call(effects: Iterable[Effect]) -> list[Effect]:
    """The effects that a later call may repeat."""
    return [
        effect
        for effect in effects
        if not (isinstance(effect, Invalidation) or (isinstance(effect, Store) and effect.is_once))
    ]


def _array_stores(effects: Iterable[Effect]) -> list[Store]:
    return [x for x in effects if isinstance(x, Store) and x.stores_jax_array]


def under_transformation(name: str, effects: Sequence[Effect]) -> list[Effect]:
    """The effects of a call whose arrays may be traced. It raises if one has to be stored."""
    for needed in (store for store in _array_stores(effects) if not store.is_optional):
        raise ValueError(
            f"`{name}` stores an array in `{needed.place}`, which cannot be done under a JAX "
            "transformation such as `jax.grad`, `jax.vmap` or `jax.jit`. Return the array, and "
            "store it outside."
        )
    return [x for x in effects if not (isinstance(x, Store) and x.stores_jax_array)]


def as_under_jit(effects: list[Effect]) -> list[Effect]:
    """The effects of `tracefn.jit` under a transformation.

    As in plain Python, a store leaves the transformation's own value in its place. Only what a
    later call can work out again is left out.
    """
    stores = _array_stores(effects)
    if all(store.is_optional for store in stores):
        return [effect for effect in effects if not any(effect is store for store in stores)]
    if all(store.is_optional or store.is_lazy for store in stores):
        return [effect for effect in effects if not isinstance(effect, Store | Invalidation)]
    return effects
