"""Works out the recipe for a value that a body has stored, and adds its arrays to the outputs.

An object from before the call is stored as it is. A container that the body made is built anew by
each call. Any other new object cannot be, so the body then runs on each call.
"""

import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._base.jax_types import is_symbolic
from .._compat.jax.messages import shows_a_tracer
from .._compat.jax.tracers import is_of_current_trace
from .._objects.attributes import ABSENT
from .._objects.children import holders_of
from .._objects.classify import has_hidden_state, is_constant_type, is_machinery
from .._objects.containers import StateLeaf, leaves_in, split
from .._objects.keys import ArrayInKey, is_literal
from .._objects.storage.holders import ClosureVariable, Holder, contents_of
from .._objects.storage.places import Aspect, Place
from .._objects.trees import MAX_DEPTH
from .._objects.walk import holds_run_time_value, holds_traced_value
from .._state.key_orders import ranked, ranks_of
from .._state.python_numbers import operand_behind
from .recipes import BuiltValue, DimensionSize, FixedValue, NumberOutput, ProgramOutput, Recipe


class CannotStore(Exception):
    """No call could store the value. The text says why, and goes on from "stores … in `x`"."""


class CannotRebuild(Exception):
    """The value has an object that the body made, and that no later call could make again."""

    def __init__(self, value: object) -> None:
        self.kind = type(value)


_ESCAPED = (
    " from inside a JAX transformation or a `lax` loop, which the value cannot leave that way. "
    "Return it from there, with `has_aux` for a gradient, and store it outside."
)
_AS_TEXT = " as text, which would not show its numbers. Store the array, and format it outside."


class StoredValues:
    """The values that one run of a body has left behind. Their arrays are added to `outputs`.

    `known` has, by id, a recipe for each tracer or copy that the body got in place of the caller's
    own value. `reached` has the ids of the objects that were there before the body ran.
    """

    def __init__(
        self, outputs: list[Any], known: Mapping[int, Recipe], reached: Collection[int] = ()
    ) -> None:
        self.outputs = outputs
        self._known = known
        self._reached = reached
        self._positions = {id(output): position for position, output in enumerate(outputs)}
        self.recipes: dict[int, tuple[object, Recipe]] = {}
        """By id, each object that the body made, with its recipe."""
        self.keeps_objects = False
        """Whether new objects are stored themselves, and get their arrays through `patches`."""
        self.patches: list[tuple[Place, Recipe]] = []
        self._open: list[int] = []

    def output(self, array: jax.Array) -> int:
        """The position of `array` among the outputs, to which it is added if it is new."""
        if self._positions.setdefault(id(array), len(self.outputs)) == len(self.outputs):
            self.outputs.append(array)
        return self._positions[id(array)]

    def start_over(self, outputs: int) -> None:
        """Forgets all but the first `outputs`."""
        for array in self.outputs[outputs:]:
            del self._positions[id(array)]
        del self.outputs[outputs:]
        self.recipes = {}
        self.patches = []
        self._open = []

    def forget_open(self) -> None:
        """Forgets the half-made recipes of a value that could not be stored."""
        for identity in self._open:
            self.recipes.pop(identity, None)
        self._open = []

    def earlier(self, value: object) -> Recipe | None:
        """The recipe for a value that is, or stands for, something from before the call."""
        if id(value) in self._known:
            return self._known[id(value)]
        return FixedValue(value) if id(value) in self._reached else None

    def recipe(self, value: object, shares: bool = False) -> Recipe:
        """The recipe for `value`. With `shares`, calls share an object that cannot be rebuilt."""
        if id(value) in self._known:
            return self._known[id(value)]
        if id(value) in self.recipes:
            return self.recipes[id(value)][1]
        if isinstance(value, jax.core.Tracer):
            return self._traced(value)
        if is_symbolic(value):
            return DimensionSize(value)
        if isinstance(value, str) and shows_a_tracer(value):
            raise CannotStore(_AS_TEXT)
        if id(value) in self._reached or _cannot_change(value):
            return FixedValue(value)
        if id(value) in self._open or len(self._open) > MAX_DEPTH:
            if self.keeps_objects:
                raise CannotStore(
                    f", nested over {MAX_DEPTH} levels deep. Store something flatter."
                )
            raise CannotRebuild(value)
        self._open.append(id(value))
        recipe = self._made(value, shares)
        self._open.pop()
        self.recipes[id(value)] = value, recipe
        return recipe

    def rank_recipes(self, value: object) -> list[Recipe]:
        """The recipes for the ranks of a dict's keys, if its order is chosen at run time."""
        return [self.recipe(rank) for rank in ranks_of(value) or ()]

    def _traced(self, tracer: Any) -> Recipe:
        if not (is_of_current_trace(tracer) or id(tracer) in self._reached):
            raise CannotStore(_ESCAPED)
        number = operand_behind(tracer)
        if number is not None:
            return NumberOutput(self.output(number[0]), number[1])
        return ProgramOutput(self.output(tracer))

    def _made(self, value: Any, shares: bool) -> Recipe:
        """Returns the recipe for a value that the body made: a constant, or built from parts."""
        holders = _writable_holders(value) if self.keeps_objects else []
        if holders:
            return self._kept(value, holders)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            is_view = id(value.base) in self._reached
            return (
                FixedValue(value)
                if is_view or self.keeps_objects
                else BuiltValue.copy_of(value.copy())
            )
        is_constant = shares and isinstance(value, Mapping) and type(value) is not dict
        try:
            parts = None if is_constant and not self._is_traced(value) else split(value, True)
        except ArrayInKey:
            parts = None
        if parts is not None and not self._is_traced(parts[0].aux):
            node, children = parts
            recipes = [self.recipe(child, shares) for child in children]
            if isinstance(value, tuple) and _are_all_fixed(recipes):
                return FixedValue(value)
            built = BuiltValue(node.kind, node.build, recipes)
            ranks = self.rank_recipes(value)
            return (
                BuiltValue(dict, lambda x: ranked(x[0], x[1:]), [built, *ranks]) if ranks else built
            )
        if not (shares or self.keeps_objects):
            recipe = set_recipe(value)
            if recipe is None:
                raise CannotRebuild(value)
            return recipe
        if self._is_traced(value):
            raise CannotStore(_hidden_in(value))
        return FixedValue(value)

    def _kept(self, value: object, holders: Sequence[Holder]) -> Recipe:
        """The object itself, whose places are written as those of the user's own objects are."""
        self.recipes[id(value)] = value, FixedValue(value)
        for holder in holders:
            contents = holder.read()
            recipes = {key: self.recipe(item) for key, item in contents.items()}
            changed = {key: x for key, x in recipes.items() if not isinstance(x, FixedValue)}
            if changed and not holder.has_places:
                self.patches.append((Place(holder, Aspect.CONTENTS), contents_recipe(recipes)))
            elif changed:
                self.patches += [(Place(holder, key), recipe) for key, recipe in changed.items()]
        return FixedValue(value)

    def _is_traced(self, value: object) -> bool:
        return holds_run_time_value(value, but=self._reached)


def set_recipe(value: object) -> Recipe | None:
    """The recipe for a set of things that cannot change, or None for any other value."""
    if type(value) is set and all(map(_cannot_change, leaves_in(list(value)))):
        return BuiltValue(set, set, list(map(FixedValue, value)))
    return None


def contents_recipe(recipes: Mapping[object, Recipe]) -> Recipe:
    """A recipe for the whole contents of a holder, from one for each key."""
    keys = list(recipes)
    return BuiltValue(
        dict, lambda items: dict(zip(keys, items, strict=True)), list(recipes.values())
    )


def recipes_in(recipe: Recipe) -> Iterator[Recipe]:
    """Yields `recipe` and the recipes nested in it."""
    yield recipe
    for child in recipe.children if isinstance(recipe, BuiltValue) else ():
        yield from recipes_in(child)


def has_numpy(recipe: Recipe) -> bool:
    """Whether `recipe` gives a NumPy array that was no input."""
    values = (x.value for x in recipes_in(recipe) if isinstance(x, FixedValue))
    is_new = any(isinstance(x, BuiltValue) and x.kind is np.ndarray for x in recipes_in(recipe))
    return is_new or any(isinstance(value, np.ndarray) for value in values)


def _are_all_fixed(recipes: Sequence[Recipe]) -> bool:
    return all(isinstance(recipe, FixedValue) for recipe in recipes)


def _hidden_in(value: object) -> str:
    return (
        f", hidden in a {type(value).__name__} that cannot be given the real one. Store the arrays "
        "in a tuple, dict or dataclass, or register the class as a pytree."
    )


def _cannot_change(value: object) -> bool:
    """Whether nothing is lost if every call stores this very object."""
    if isinstance(value, types.FunctionType):
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    if isinstance(value, jax.Array | StateLeaf | np.generic | type | types.ModuleType):
        return True
    is_compiled = isinstance(value, types.BuiltinFunctionType | np.ufunc | jax.stages.Wrapped)
    is_ours = value is ABSENT or is_machinery(value)
    is_value = is_literal(value) or (is_constant_type(type(value)) and not callable(value))
    if isinstance(value, tuple | slice) or is_compiled:
        return not isinstance(value, tuple) and not holds_traced_value(value)
    return is_ours or is_value


def _writable_holders(value: object) -> list[Holder]:
    """The holders through which all of an object can be written, or none if it must be rebuilt."""
    kind = type(value)
    if kind is types.FunctionType:
        return [holder for holder in holders_of(value) if isinstance(holder, ClosureVariable)]
    is_written_in_c = has_hidden_state(kind) and kind is not types.SimpleNamespace
    return [] if is_written_in_c and not contents_of(value, "") else holders_of(value)
