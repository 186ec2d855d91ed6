"""Reads the arguments of a ConcreteFunction, which can be called in two ways.

For a trace of `f(pair, n)` with `pair = (a, b)` and `n = 3`, a structured call is
`concrete((a, b))` or `concrete((a, b), 3)`. A flat call passes just the arrays: `concrete(a, b)` or
`concrete(pair=a, pair_1=b)`.
"""

import re
from collections.abc import Mapping, Sequence

from .._base.describe import count, cut, suggest
from .._objects.containers import StateLeaf, is_flax_variable
from .._objects.keys import is_array
from .._signatures.binding import MISSING, Argument, Binder
from .._signatures.calls import Call, fit_call
from .._signatures.conversion import value_text
from .._signatures.leaf_types import LiteralType, ObjectType
from .._signatures.signature import Signature


def flat_names(signature: Signature) -> dict[int, str]:
    """The keyword in a flat call of each leaf that is an array or a Variable, by its index."""
    structure = signature.structure
    names = {}
    taken: set[str] = set()
    for parameter, passing, span in zip(
        structure.names, structure.passing, structure.spans, strict=True
    ):
        for index in span:
            if isinstance(signature.types[index], LiteralType | ObjectType):
                continue
            stem = signature.names.get(index, parameter)
            if passing == "*" and index not in signature.names:
                position = structure.leaf_positions[index]
                chain = [position, *structure.ancestors(position)]
                stem = f"{parameter}_{structure.ancestry[chain[-2]][1]}"
            stem = _as_identifier(stem)
            name = stem
            repeat = 0
            while name in taken:
                repeat += 1
                name = f"{stem}_{repeat}"
            names[index] = name
            taken.add(name)
    return names


def _as_identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _argument_values(signature: Signature, arrays: Mapping[int, object]) -> list[object]:
    """Builds the arguments from `arrays`, by leaf, and the signature's own Python values."""
    return signature.structure.build(
        leaf.get() if isinstance(leaf, LiteralType | ObjectType) else arrays.get(index)
        for index, leaf in enumerate(signature.types)
    )


def _structured_call(
    binder: Binder, signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> Call:
    """Builds a Call from the original arguments. Those that hold no array may be left out."""
    structure = signature.structure
    passed = [a for a in binder.bind(args, kwargs, partial=True) if a.sources]
    if tuple(a.name for a in passed) == structure.names:  # One in `**kwargs` may repeat a name.
        return fit_call(signature, passed)
    given = {a.name: a for a in passed}
    if len(set(structure.names)) < len(structure.names) or len(given) < len(passed):
        raise TypeError("two of its arguments share a name, so it needs all, in their order.")
    for name in given.keys() - structure.names:
        raise TypeError(f"it got an unexpected argument `{name}`. {suggest(name, structure.names)}")
    arguments = []
    for position, (name, span) in enumerate(zip(structure.names, structure.spans, strict=True)):
        if name not in given:
            parameter = binder.signature.parameters.get(name)
            value = MISSING if parameter is None else parameter.default
            if all(isinstance(signature.types[i], LiteralType | ObjectType) for i in span):
                value = _argument_values(signature, {})[position]
            elif value is MISSING:
                raise TypeError(f"it is missing the required argument `{name}`.")
            given[name] = Argument(name, value, ())
        arguments.append(given[name])
    return fit_call(signature, arguments)


def _flat_call(signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]) -> Call:
    """Builds a Call from arrays passed one by one, by position or by their flattened names."""
    names = flat_names(signature)
    leaves = {name: index for index, name in names.items()}
    if len(args) > len(names):
        raise TypeError(
            f"it takes {count(len(names), 'array')}, but too many were given: {len(args)}."
        )
    arrays = dict(zip(names, args, strict=False))
    spelled: dict[str, str] = {}
    for keyword, value in kwargs.items():
        name = _as_identifier(keyword)
        if spelled.setdefault(name, keyword) != keyword:
            raise ValueError(f"The keywords `{spelled[name]}` and `{keyword}` are both `{name}`.")
        if name not in leaves:
            raise TypeError(f"it got an unexpected keyword `{keyword}`.")
        if leaves[name] in arrays:
            raise TypeError(f"it got multiple values for `{name}`.")
        arrays[leaves[name]] = value
    for index, name in names.items():
        if index not in arrays:
            raise TypeError(f"it is missing `{name}`.")
        if not (is_array(arrays[index]) or isinstance(arrays[index], StateLeaf)):
            raise TypeError(f"`{name}` must be an array, not {value_text(arrays[index])}.")
    structure = signature.structure
    if any(node and is_flax_variable(node.kind) for node in structure.nodes):
        raise TypeError("it needs the Flax variables themselves, to update them.")
    values = _argument_values(signature, arrays)
    call = fit_call(
        signature, [Argument(n, v, ()) for n, v in zip(structure.names, values, strict=True)]
    )
    call.converters = None  # A flat call gets no fast path.
    return call


def read_call(
    binder: Binder, signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> Call:
    """Reads the arguments as a structured call, or else as a flat one. Raises if neither fits."""
    try:
        return _structured_call(binder, signature, args, kwargs)
    except TypeError as error:
        structured = str(error).removeprefix(f"{binder.name}() ")
    try:
        return _flat_call(signature, args, kwargs)
    except TypeError as error:
        flat = str(error)
    message = f"{binder.name}{signature} cannot take this call: {structured}"
    if flat != structured:
        names = cut(", ".join(flat_names(signature).values()), 200)
        message += f"\nAs the flat call {binder.name}({names}): {flat}"
    raise TypeError(message)
