"""Splits a body's result into the program's outputs and the Python around them."""

import collections
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.jax_types import is_symbolic
from .._objects.classify import is_users, package_of
from .._objects.containers import Node, is_variable
from .._objects.keys import NUMBER_TYPES, is_numeric_array, is_token, strict_key
from .._objects.trees import Structure, flatten
from .._objects.walk import contains
from .._shapes.symbolic import evaluate_size
from .._signatures.leaf_types import LiteralType
from .._signatures.signature import Signature
from .._state.python_ints import PythonInt, track, tracked


class Leaf(NamedTuple):
    """Where one leaf of the result comes from."""

    output: int | None = None
    """Its position among the program's outputs."""
    value: Any = None
    """What the body returned, if that was not an array."""
    argument: int | None = None
    """The leaf of the call that it is."""


class Results:
    """Rebuilds a result from the program's outputs."""

    def __init__(
        self, structure: Structure, leaves: Sequence[Leaf], treedef: jax.tree_util.PyTreeDef = None
    ) -> None:
        self.structure = structure
        self.leaves = leaves
        self.treedef = treedef
        self.ints: dict[int, PythonInt] = {}
        """The leaves that stand for Python ints, which an enclosing trace goes on checking."""
        self.count = sum(leaf.output is not None for leaf in leaves)

    def build(
        self,
        outputs: Sequence[object],
        arguments: Sequence[object] | Mapping[int, object],
        sizes: Mapping[str, object] | None = None,
        nested: bool = False,
    ) -> Any:
        """In a `nested` call Python numbers stay what they are, so a helper can return a size."""
        values = []
        for output, value, argument in self.leaves:
            if argument is not None:
                value = arguments[argument]
            elif output is not None and (value is None or not nested):
                value = outputs[output]
            elif sizes:
                value = evaluate_size(value, sizes)
            values.append(value)
        for index, number in self.ints.items() if nested else ():
            track(values[index], number)
        if self.structure.nodes == (None,):
            return values[0]
        if self.treedef is not None:
            return self.treedef.unflatten(values)
        return self.structure.build(values)[0]


def split_result(
    result: object, name: str, signature: Signature, scope: object, is_jit: bool = False
) -> tuple[Results, list[object]]:
    """How to rebuild `result`, and the outputs needed. `scope` is this trace's symbolic scope.

    If it `is_jit`, every number becomes an array, also for another trace.
    """
    values, structure = flatten(result, "result")
    arguments = {id(leaf.get()): index for index, leaf in signature.objects()}
    becomes_array = _number_rule(structure, signature)
    leaves: list[Leaf] = []
    outputs: list[Any] = []

    def is_traced(value: object) -> bool:
        symbolic = is_symbolic(value) and value.scope is scope
        return symbolic or isinstance(value, jax.core.Tracer)

    for index, value in enumerate(values):
        number = type(value) in NUMBER_TYPES or is_symbolic(value)
        if is_variable(value) or is_numeric_array(value) or is_token(value):
            leaves.append(Leaf(output=len(outputs)))
            outputs.append(value.read_value() if is_variable(value) else value)
        elif number and _fits_an_array(value) and (is_jit or becomes_array(index, value)):
            leaves.append(Leaf(output=len(outputs), value=None if is_jit else value))
            outputs.append(jnp.asarray(value))
        elif id(value) in arguments:
            leaves.append(Leaf(argument=arguments[id(value)]))
        else:
            if not number and contains(value, is_traced):
                raise _hidden(name, structure.leaf_path(index), type(value))
            leaves.append(Leaf(value=value))
    for position, node in enumerate(structure.nodes):
        if node is not None and node.aux and _hides(node.aux, is_traced):
            raise _hidden(name, structure.paths[position], node.kind)
    treedef = jax.tree.structure(result, is_leaf=is_variable) if structure.is_native else None
    results = Results(structure, leaves, treedef)
    if not is_jit:
        results.ints = {i: known for i, value in enumerate(values) if (known := tracked(value))}
    return results, outputs


def numbers_as_arrays(result: object, signature: Signature) -> object:
    """A plain run's result in the form that a traced run gives it."""
    values, structure = flatten(result, "result")
    becomes_array = _number_rule(structure, signature)
    for index, value in enumerate(values):
        number = type(value) in NUMBER_TYPES and _fits_an_array(value)
        if is_variable(value):
            values[index] = value.read_value()
        elif (number and becomes_array(index, value)) or is_numeric_array(value):
            values[index] = jnp.asarray(value)
    return structure.build(values)[0]


def _hides(aux: object, is_traced: Callable[[object], bool]) -> bool:
    """A library's own callables and programs may remember tracers that they no longer use."""
    parts = (part for part in jax.tree.leaves(aux) if not callable(part) or is_users(type(part)))
    own = (part for part in parts if is_traced(part) or package_of(type(part)) != "jax")
    return any(contains(part, is_traced) for part in own)


def numbers_that_return_as_arrays(results: Results, signature: Signature) -> list[str]:
    """The paths of the arguments' Python numbers whose fields are arrays in the result."""
    fields = {
        _field(results.structure, index)
        for index, leaf in enumerate(results.leaves)
        if leaf.output is not None and type(leaf.value) in (int, float)
    } - {None}
    structure = signature.structure
    return [
        structure.paths[structure.leaf_positions[index]]
        for index, leaf in (enumerate(signature.types) if fields else ())
        if isinstance(leaf, LiteralType) and type(leaf.value) in (int, float)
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


def _number_rule(structure: Structure, signature: Signature) -> Callable[[int, object], bool]:
    """Numbers become arrays in plain containers, and in fields that the body advanced.

    A training state's `step` would otherwise be a new Python value, and a trace, on every call.
    """
    given = collections.defaultdict(set)
    for index, leaf in enumerate(signature.types):
        if isinstance(leaf, LiteralType) and type(leaf.value) in NUMBER_TYPES:
            given[_field(signature.structure, index)].add(leaf.key)

    def becomes_array(index: int, value: object) -> bool:
        field = _field(structure, index)
        if field is None:
            return True
        advanced = type(value) in NUMBER_TYPES and strict_key(value) not in given.get(field, ())
        return field in given and type(value) is not bool and advanced

    return becomes_array
