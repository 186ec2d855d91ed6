"""Splits a body's result into the program's outputs and the Python around them.

For `return {"loss": loss, "mode": "train"}`, the program has one output. `Results` keeps the dict's
structure and the string, and each call builds a new dict from them.
"""

import collections
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.jax_types import is_symbolic
from .._compat.jax.messages import shows_a_tracer
from .._objects.classify import author_of_value, is_users, package_of
from .._objects.containers import Node, is_variable, leaves_in
from .._objects.keys import NUMBER_TYPES, is_frozen, is_literal, is_numeric_array, is_token
from .._objects.trees import Alias, Flattener, Structure, flatten
from .._objects.walk import contains
from .._objects.wide_numbers import is_wide, would_wrap
from .._shapes.symbolic import evaluate_size
from .._signatures.leaf_types import LiteralType
from .._signatures.signature import Signature
from .._state.frames import Frame
from .._state.key_orders import ranked
from .._state.python_ints import MOST_ITERATIONS, PythonInt, track, tracked
from .recipes import BuiltValue, CallValues, PassedContainer, Recipe
from .stored_values import StoredValues, set_recipe

_NARROWED = frozenset(map(np.dtype, ("int32", "uint32", "float32", "complex64")))


class ResultLeaf(NamedTuple):
    """Where one leaf of the result comes from."""

    output: int | None = None
    """The leaf's position among the program's outputs."""
    value: Any = None
    """What the body returned, if that was not an array."""
    argument: int | None = None
    """The position of the argument leaf that the body returned, if it did."""


class Results:
    """Rebuilds a result from the program's outputs."""

    def __init__(
        self,
        structure: Structure,
        leaves: Sequence[ResultLeaf],
        treedef: jax.tree_util.PyTreeDef = None,
    ) -> None:
        self.structure = structure
        self.leaves = leaves
        self.treedef = treedef
        self.ints: dict[int, PythonInt] = {}
        """The leaves that stand for Python ints, which an enclosing trace goes on checking."""
        self.carried: dict[int, Recipe] = {}
        """The leaves that came from outside. One that JAX would narrow comes back as it is."""
        self.made: dict[int, Recipe | None] = {}
        """The leaves that the body made and that are mutable. None means that only a run can."""
        self.shared: dict[int, Recipe] = {}
        """By position, the containers that a stateful body also keeps."""
        self.ranks: dict[int, list[Recipe]] = {}
        """By position, the dicts whose order is chosen at run time, with their keys' ranks."""
        self.count = sum(leaf.output is not None for leaf in leaves)

    def build(self, call_values: CallValues, nested: bool = False, shares: bool = True) -> Any:
        """Builds one call's result.

        In a `nested` call Python numbers stay what they are, so a helper can return a size. Unless
        it `shares`, the result has no container in common with the call's stores.
        """
        values = []
        for output, value, argument in self.leaves:
            if argument is not None:
                value = call_values.leaves[argument]
            elif output is not None and (value is None or not nested):
                value = call_values.outputs[output]
            elif call_values.sizes:
                value = evaluate_size(value, call_values.sizes)
            values.append(value)
        for index, number in self.ints.items() if nested else ():
            track(values[index], number)
        for index, recipe in self.carried.items():
            if is_wide(original := recipe.make(call_values)):
                values[index] = original
        for index, made in self.made.items():
            values[index] = values[index] if made is None else made.make(call_values)
        if (self.shared and shares) or self.ranks:

            def build_node(position: int, node: Node, children: list[object]) -> object:
                if shares and position in self.shared:
                    return self.shared[position].make(call_values)
                ranks = [recipe.make(call_values) for recipe in self.ranks.get(position, ())]
                return ranked(node.build(children), ranks) if ranks else node.build(children)

            return self.structure.fold(values, build_node)[0]
        if self.structure.nodes == (None,):
            return values[0]
        if self.treedef is not None:
            return self.treedef.unflatten(values)
        return self.structure.build(values)[0]

    def note_originals(
        self, result: object, stored: StoredValues, frame: Frame, is_stateful: bool
    ) -> None:
        """Finds the parts of `result` that were there before the call, or stay after it."""
        flat = Flattener.of(result, "result")
        for index, leaf in enumerate(() if frame.is_jit else flat.leaves):
            if isinstance(leaf, jax.core.Tracer) and getattr(leaf, "dtype", None) in _NARROWED:
                recipe = stored.earlier(leaf)
            else:
                recipe = (stored.earlier(leaf) or _unless_it_fits(leaf)) if is_wide(leaf) else None
            if recipe is not None:
                self.carried[index] = recipe
        recipes: dict[int, Recipe | None] = {}
        for index, (_, value, _) in enumerate(self.leaves):
            is_kept = stored.earlier(value) or id(value) in stored.recipes
            if _is_changeable_object(value) and not is_kept:
                self.made[index] = recipes.setdefault(id(value), set_recipe(value))
        for position, part in flat.by_position.items() if not frame.is_jit else ():
            if ranks := stored.rank_recipes(part):
                self.ranks[position] = ranks
        kinds = [node.kind if node else None for node in flat.nodes]
        if is_stateful and Alias not in kinds:
            for position, (node, part) in zip(flat.by_position, flat.containers, strict=True):
                recipe = stored.earlier(part) or stored.recipes.get(id(part), (None, None))[1]
                if (
                    recipe is not None
                    and _can_change(node.kind)
                    and not isinstance(recipe, PassedContainer)
                ):
                    self.shared[position] = recipe

    def keep_identities(self, reached: Collection[int]) -> None:
        """Returns the very objects that the run has left within the body's reach, as in a cache."""
        self.made = {i: x for i, x in self.made.items() if id(self.leaves[i].value) not in reached}

    def unrebuildable_class(self) -> type | None:
        """The class of a leaf that each call has to make by running the body."""
        unmade = (index for index, recipe in self.made.items() if recipe is None)
        return next((type(self.leaves[index].value) for index in unmade), None)


def _unless_it_fits(array: Any) -> Recipe | None:
    """A recipe that keeps the body's NumPy ints as they are, if JAX would wrap them around."""
    return BuiltValue.copy_of(array.copy()) if would_wrap(array) else None


def _is_changeable_object(value: object) -> bool:
    """Whether one caller could change `value`, or use it up, so that calls must not share it."""
    if is_literal(value) or is_symbolic(value) or callable(value):
        return False
    kind = type(value)
    has_a_value = kind.__hash__ not in (None, object.__hash__)  # As a date or a sharding has.
    return is_users(kind) or not (has_a_value or author_of_value(kind).is_ours)


def _can_change(kind: type) -> bool:
    return not (issubclass(kind, tuple) or kind is type(None) or is_frozen(kind))


def split_result(
    result: object, name: str, signature: Signature, scope: object, is_jit: bool = False
) -> tuple[Results, list[object]]:
    """How to rebuild `result`, and the outputs needed. `scope` is this trace's symbolic scope.

    With `is_jit`, every number becomes an array, even when the caller is another trace.
    """
    values, structure = flatten(result, "result", keeps_order=not is_jit)
    arguments = {id(leaf.get()): index for index, leaf in signature.objects()}
    becomes_array = _number_rule(structure, signature)
    leaves: list[ResultLeaf] = []
    outputs: list[Any] = []

    def is_traced(value: object) -> bool:
        symbolic = is_symbolic(value) and value.scope is scope
        return symbolic or isinstance(value, jax.core.Tracer)

    for index, value in enumerate(values):
        number = type(value) in NUMBER_TYPES or is_symbolic(value)
        if is_variable(value) or is_numeric_array(value) or is_token(value):
            leaves.append(ResultLeaf(output=len(outputs)))
            outputs.append(value.read_value() if is_variable(value) else value)
        elif number and _fits_an_array(value) and (is_jit or becomes_array(index, value)):
            leaves.append(ResultLeaf(output=len(outputs), value=None if is_jit else value))
            outputs.append(jnp.asarray(value))
        elif id(value) in arguments:
            leaves.append(ResultLeaf(argument=arguments[id(value)]))
        else:
            if not number and contains(value, is_traced):
                raise _hidden(name, structure.leaf_path(index), type(value))
            if isinstance(value, str) and shows_a_tracer(value):
                raise TypeError(
                    f"`{name}` returns a traced value as text, at `{structure.leaf_path(index)}`, "
                    "which would not show its numbers. Return the array, and format it outside."
                )
            leaves.append(ResultLeaf(value=value))
    for position, node in enumerate(structure.nodes):
        if node is not None and node.aux and _hides(node.aux, is_traced):
            raise _hidden(name, structure.paths[position], node.kind)
    treedef = jax.tree.structure(result, is_leaf=is_variable) if structure.is_native else None
    results = Results(structure, leaves, treedef)
    if not is_jit:
        results.ints = {i: known for i, value in enumerate(values) if (known := tracked(value))}
    return results, outputs


def numbers_as_arrays(
    result: object, signature: Signature, carried: Mapping[int, object], is_jit: bool
) -> object:
    """A plain run's result in the form that a traced run gives it.

    `carried` has the caller's 64-bit NumPy arguments, by the ids of the body's JAX copies.
    """
    values, structure = flatten(result, "result", keeps_order=not is_jit)
    becomes_array = _number_rule(structure, signature)
    for index, value in enumerate(values):
        number = type(value) in NUMBER_TYPES and _fits_an_array(value)
        if id(value) in carried:
            values[index] = carried[id(value)]
        elif is_variable(value):
            values[index] = value.read_value()
        elif would_wrap(value):
            continue
        elif (number and (is_jit or becomes_array(index, value))) or is_numeric_array(value):
            values[index] = jnp.asarray(value)
    return structure.build(values)[0]


def _hides(aux: object, is_traced: Callable[[object], bool]) -> bool:
    """Whether a pytree's static data holds a traced value."""
    # A library's own callables and programs may remember tracers that they no longer use.
    parts = (part for part in leaves_in(aux) if not callable(part) or is_users(type(part)))
    own = (part for part in parts if is_traced(part) or package_of(type(part)) != "jax")
    return any(contains(part, is_traced) for part in own)


def counts_in(results: Results, signature: Signature) -> list[str]:
    """The paths of the arguments' Python ints whose fields are arrays in the result."""
    fields = {
        _field(results.structure, index)
        for index, leaf in enumerate(results.leaves)
        if leaf.output is not None and type(leaf.value) is int
    } - {None}
    structure = signature.structure
    return [
        structure.paths[structure.leaf_positions[index]]
        for index, leaf in (enumerate(signature.types) if fields else ())
        if isinstance(leaf, LiteralType) and type(leaf.value) is int
        if _field(structure, index) in fields
    ]


def _hidden(name: str, path: str, kind: type) -> TypeError:
    return TypeError(
        f"`{name}` returns a {kind.__name__} that hides a traced value, at `{path}`. Return the "
        "arrays in a tuple, dict or dataclass, or register the class as a pytree."
    )


def _fits_an_array(number: object) -> bool:
    if type(number) is not int:
        return True
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(int))
    return bool(limits.min <= number <= limits.max)


def _field(structure: Structure, index: int) -> Hashable:
    return field_of(structure, structure.leaf_positions[index])


def field_of(structure: Structure, position: int) -> Hashable:
    """Which field of which class a node lies in, or None if only plain containers hold it."""
    keys = [structure.ancestry[position][1]]
    for ancestor in structure.ancestors(position):
        node = structure.nodes[ancestor]
        if isinstance(node, Node) and not node.is_plain:
            return node.kind, *keys
        keys.append(structure.ancestry[ancestor][1])
    return None


def is_count(before: object, after: object) -> bool:
    """Whether an int has gone up or down by one, and is far from outgrowing an array."""
    are_ints = type(before) is int and type(after) is int
    return are_ints and abs(after - before) == 1 and abs(after) < MOST_ITERATIONS  # type: ignore[operator, arg-type]


def _number_rule(structure: Structure, signature: Signature) -> Callable[[int, object], bool]:
    """Says which numbers become arrays: those in plain containers, and in fields that count.

    A training state's `step` would otherwise be a new Python value, and a trace, on every call.
    """
    given = collections.defaultdict(set)
    for index, leaf in enumerate(signature.types):
        if isinstance(leaf, LiteralType) and type(leaf.value) is int:
            given[_field(signature.structure, index)].add(leaf.value)

    def becomes_array(index: int, value: object) -> bool:
        if (field := _field(structure, index)) is None:
            return True
        before = given.get(field, set())
        return any(is_count(number, value) for number in before) and value not in before

    return becomes_array
