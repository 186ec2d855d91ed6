"""Writes the line that converts an argument, so that two calls get the same signature.

If `params` was a tree of `f32` and then one of `bf16`, the line is
`params = jax.tree.map(lambda a: jnp.asarray(a, jnp.float32), params)`. It assigns to the variable
that the user passed, and converts only the leaves that changed.
"""

import ast
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ..._base.events import ArrayForm, Cause, Event, Listing, Placed, PythonValue, value_of
from ..._base.options import parameter_of
from ..._record.owners import Owner
from ..._record.syntax import called_name
from ..._signatures.leaf_types import ArrayType
from ..._signatures.signature import Signature
from ..._signatures.specs import DTYPE_NAMES
from .advice import Advice

_ASSIGNMENTS_SPELT_OUT = 2
_LEAF_NUMBERS_SPELT_OUT = 4
_CAST_REASONS = {
    "dtype": "cast at the caller",
    "weak_type": "start from an explicit dtype",
    "python_type": "always pass an array",
}


def variable_passed(owner: Owner, event: Event, parameter: str) -> str | None:
    """The variable that an event's call gave a parameter. An item or a field may be read-only."""
    site = owner.call_site_of(event)
    signature = owner.signature_of(event)
    call = site.node if site else None
    if site is None or call is None or signature is None or owner.wrapper.startswith("lax."):
        return None
    # A library that calls the function may pass it anything.
    if site.enters_a_library and called_name(call) != owner.name:
        return None
    names = signature.structure.names
    is_bound = isinstance(call.func, ast.Attribute) and not {"self", "cls"}.isdisjoint(names[:1])
    positional = itertools.takewhile(lambda node: not isinstance(node, ast.Starred), call.args)
    given = dict(zip(names[1:] if is_bound else names, positional, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    node = given.get(parameter)
    return node.id if isinstance(node, ast.Name) else None


def conversion_line(
    causes: Sequence[Cause], signature: Signature | None, variable: str
) -> Advice | None:
    """A line that gives `variable` the type that the other call had, if there is a short one.

    `causes` are of one kind and under one parameter. `signature` is that of their call.
    """
    paths = [cause.path for cause in causes]
    if signature is None or not set(paths) <= set(signature.structure.paths):
        return None
    conversion, *others = set(map(_conversion, causes))
    if conversion and not others:
        line = _applied_at(paths, conversion.code, signature, variable)
        if line is not None:
            return Advice(line, conversion.reason)
    # A tree may have weakly typed leaves of several dtypes, which all come back strongly typed.
    if causes[0].kind == "weak_type" and signature.structure.is_native:
        leaves = (signature.types[index] for index in _leaves_under(paths[0], signature))
        if all(isinstance(leaf, ArrayType) and not leaf.weak for leaf in leaves):
            line = _mapped("jnp.asarray(a, jax.typeof(a).dtype)", variable)
            return Advice(line, _CAST_REASONS["weak_type"])
    return None


def _conversion(cause: Cause) -> Advice | None:
    """A template, with `{0}` for the value, that gives both of a cause's values one type."""
    match cause.kind, value_of(cause.before), value_of(cause.after):
        case (
            ("dtype" | "weak_type", ArrayForm(dtype, _, False), other)
            | ("python_type", PythonValue() as other, ArrayForm(dtype, (), False))
            | ("python_type", ArrayForm(dtype, (), False), PythonValue() as other)
        ) if _can_hold(dtype, other):
            cast = f"jnp.asarray({{0}}, jnp.{DTYPE_NAMES[dtype]})"
            return Advice(cast, _CAST_REASONS[cause.kind])
        case "key_style", _, _:
            typed_key = "jax.random.wrap_key_data(jax.random.key_data({0}))"
            return Advice(typed_key, "use one style of key")
        # A conversion to an int would cut the fraction off a later call's value.
        case "python_type", PythonValue("float", old), PythonValue(_, new) if old == new:
            return Advice("float({0})", "always pass one type")
        case "structure", Listing(name, length), Listing(_, later) if length == later:
            return Advice(f"{name}({{0}})", "a list and a tuple have different signatures")
        case ("placement", Placed([device]), _) | ("placement", _, Placed([device])):
            # With several processes, a device's id is not its position in the list.
            if jax.process_count() == 1:
                target = 'jax.devices("{}")[{}]'.format(*device)
                return Advice(f"jax.device_put({{0}}, {target})", "place it before every call")
        case "sharding", Placed(devices, tuple(spec)), Placed(others, tuple()):
            if len(devices) == len(others):
                axes = ", ".join(map(repr, spec))
                put = (
                    f"jax.device_put({{0}}, jax.NamedSharding({{0}}.sharding.mesh, jax.P({axes})))"
                )
                return Advice(put, "shard it one way for every call")
    return None


def _can_hold(dtype: str, value: object) -> bool:
    """Whether JAX promotes a cause's `value` to `dtype`. Any other cast could change it."""
    match value:
        case ArrayForm(name) if name in DTYPE_NAMES:
            other: str | type = DTYPE_NAMES[name]
        case PythonValue(_, int() | float() as number):
            other = type(number)
        case _:
            return False
    target = DTYPE_NAMES.get(dtype)
    with jax.numpy_dtype_promotion("standard"):
        return target is not None and jnp.promote_types(target, other) == target


def _applied_at(
    paths: Sequence[str], conversion: str, signature: Signature, variable: str
) -> str | None:
    """A line that converts the values at `paths` and no others, if there is a short one.

    In order, it tries: an assignment to each path, a map over all leaves, a map over those of one
    dtype, and a choice of leaves by their numbers.
    """
    structure = signature.structure
    positions = [at for at, path in enumerate(structure.paths) if path in paths]
    parents = (structure.ancestry[at][0] for at in positions)
    holders = [structure.nodes[parent] for parent in parents if parent >= 0]
    is_assignable = all(node and node.kind in (dict, list) for node in holders)
    if len(paths) <= _ASSIGNMENTS_SPELT_OUT and is_assignable:
        targets = (variable + path.removeprefix(parameter_of(path)) for path in paths)
        return "; ".join(f"{target} = {conversion.format(target)}" for target in targets)
    span = _leaves_under(paths[0], signature)
    changed = [index for index in span if structure.leaf_positions[index] in positions]
    if len(changed) < len(paths) or not structure.is_native:
        return None
    converted = conversion.format("a")
    if len(changed) == len(span):
        return _mapped(converted, variable)
    types = {index: signature.types[index] for index in span}
    dtypes = {i: str(leaf.dtype) for i, leaf in types.items() if isinstance(leaf, ArrayType)}
    dtype = dtypes.get(changed[0])
    if len(dtypes) == len(span) and changed == [i for i in dtypes if dtypes[i] == dtype]:
        return _mapped(f'{converted} if jax.typeof(a).dtype == "{dtype}" else a', variable)
    if len(changed) > _LEAF_NUMBERS_SPELT_OUT:
        return None
    chosen = tuple(index - span.start for index in changed)
    numbered = f"enumerate(jax.tree.leaves({variable}))"
    leaves = f"[{converted} if i in {chosen} else a for i, a in {numbered}]"
    return f"{variable} = jax.tree.structure({variable}).unflatten({leaves})"


def _leaves_under(path: str, signature: Signature) -> range:
    """The numbers of all the leaves of the parameter that `path` starts with."""
    structure = signature.structure
    return structure.spans[structure.names.index(parameter_of(path))]


def _mapped(expression: str, variable: str) -> str:
    return f"{variable} = jax.tree.map(lambda a: {expression}, {variable})"
