"""Recipes: how each call makes a value that the body stored, from that call's own outputs.

While tracing, `self.last = (x * 2, "train")` stores a tuple with a tracer in it. Its recipe is
`BuiltValue(tuple, [ProgramOutput(0), FixedValue("train")])`, and each call makes a new tuple by it.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .._guards.inputs import LiftedInput
from .._shapes.symbolic import evaluate_size
from .._state.python_numbers import number_from

_NOTHING: Mapping[Any, Any] = {}


class CallValues:
    """The values of one call that recipes are made from."""

    __slots__ = ("leaves", "made", "modules", "outputs", "sizes")

    def __init__(
        self,
        outputs: Sequence[Any],
        leaves: Sequence[object] = (),
        modules: Mapping[int, Any] = _NOTHING,
        sizes: Mapping[str, object] = _NOTHING,
    ) -> None:
        """`modules` has all the arguments' containers, not only Flax's, by their positions."""
        self.outputs = outputs
        self.leaves = leaves
        self.modules = modules
        self.sizes = sizes
        self.made: dict[object, Any] = {}
        """The objects made so far, so that one object in the body is one object afterwards."""


class Recipe(Protocol):
    """A way to make one value. It is used before the call has changed anything."""

    def make(self, call: CallValues) -> Any: ...


class ProgramOutput(NamedTuple):
    """A recipe for one of the program's outputs."""

    position: int

    def make(self, call: CallValues) -> jax.Array:
        return call.outputs[self.position]


class NumberOutput(NamedTuple):
    """A Python int or float that a run-time branch or loop has changed."""

    position: int
    kind: type

    def make(self, call: CallValues) -> object:
        return number_from(call.outputs[self.position], self.kind)


class DimensionSize(NamedTuple):
    """The size that a symbolic dimension has in this call."""

    dimension: object

    def make(self, call: CallValues) -> object:
        return evaluate_size(self.dimension, call.sizes)


class FixedValue(NamedTuple):
    """A recipe that gives the same object on every call."""

    value: object

    def make(self, call: CallValues) -> object:
        return self.value


class PassedLeaf(NamedTuple):
    """A leaf of the call, as it was passed."""

    leaf: int

    def make(self, call: CallValues) -> object:
        return call.leaves[self.leaf]


class PassedContainer(NamedTuple):
    """A container, a Flax module or a Flax variable among the arguments."""

    position: int

    def make(self, call: CallValues) -> object:
        return call.modules[self.position]


class LiftedPart(NamedTuple):
    """The part of a lifted input at this position of its structure."""

    source: LiftedInput
    position: int

    def make(self, call: CallValues) -> object:
        if self.source not in call.made:
            # Reading its arrays raises if it has another form.
            parts = self.source.parts(self.source.read()) or self.source.arrays()
            call.made[self.source] = parts
        return call.made[self.source][self.position]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class BuiltValue:
    """A container or a NumPy array that the body made, and so a new one on every call."""

    kind: type
    build: Callable[[list[Any]], object]
    children: Sequence[Recipe] = ()

    @classmethod
    def copy_of(cls, array: np.ndarray) -> "BuiltValue":
        return cls(np.ndarray, lambda _: array.copy(order="K"))

    def make(self, call: CallValues) -> object:
        made = call.made
        if self not in made:
            made[self] = self.build([child.make(call) for child in self.children])
        return made[self]
