"""Reads `input_signature`: which parameters it fixes, and to what."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.describe import count, describe
from .._objects.trees import flatten
from .binding import MISSING, Binder
from .calls import Expected, expected_type
from .specs import SPEC_TYPES


def fixed_specs(binder: Binder, signature: Any, skips_self: bool) -> dict[str, object]:
    """The tree of specs for each covered parameter."""
    if isinstance(signature, Mapping):
        for name in signature:
            if not isinstance(name, str):
                raise TypeError(f"The keys of `input_signature` are names, not {describe(name)}.")
        binder.require_parameters(list(signature), "input_signature")
        return dict(signature)
    positional = binder.positional[skips_self:]
    if len(signature) > len(positional) and binder.varargs is None:
        raise TypeError(
            f"`input_signature` has too many entries: {len(signature)}, but `{binder.name}` takes "
            f"{count(len(positional), 'positional parameter')} ({', '.join(positional)})."
        )
    specs = dict(zip(positional, signature, strict=False))
    if binder.varargs is not None:
        specs[binder.varargs] = tuple(signature[len(positional) :])
    for parameter in binder.parameters[skips_self:]:
        if parameter.name not in specs and parameter.default is MISSING:
            raise TypeError(
                f"`input_signature` does not cover `{parameter.name}` of `{binder.name}`, which "
                "has no default. Add a spec, or write {name: spec} to fix only some parameters."
            )
    return specs


def fixed_types(binder: Binder, signature: object, skips_self: bool) -> dict[str, Expected]:
    """The type of each parameter that is covered, or that is frozen at its default."""
    specs = fixed_specs(binder, signature, skips_self)
    if not isinstance(signature, Mapping):
        specs = {p.name: p.default for p in binder.parameters[skips_self:]} | specs
    return {name: expected_type(name, tree) for name, tree in specs.items()}


def checked_signature(signature: object) -> tuple[object, ...] | dict[str, object] | None:
    """`input_signature` as it reads back, once it is known to hold only specs."""
    if signature is None:
        return None
    if isinstance(signature, str) or not isinstance(signature, Mapping | Sequence):
        raise TypeError(
            "`input_signature` is a list with one spec per parameter, or a dict by name, "
            f"not {describe(signature)}."
        )
    signature = dict(signature) if isinstance(signature, Mapping) else tuple(signature)
    leaves, structure = flatten(signature, "input_signature")
    for position, node in enumerate(structure.nodes):
        if node is not None and node.kind is type(None) and structure.ancestry[position][0] == 0:
            raise TypeError(f"`{structure.paths[position]}` is None, not a spec.")
    for index, leaf in enumerate(leaves):
        if not isinstance(leaf, SPEC_TYPES):
            raise TypeError(
                f"`{structure.leaf_path(index)}` is {describe(leaf)} ({type(leaf).__name__}), but "
                "only ArraySpec, RaggedSpec and SparseSpec can stand there."
            )
    return signature
