"""Takes values apart, and works out one form that stands for either of two."""

import copy
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._objects.places import MISSING
from ..context import Unset, context

_NUMBERS = (bool, int, float, complex)
_VALUE_TYPES = (*_NUMBERS, str, bytes, range, slice, frozenset, np.dtype, type(None))


class ArrayType(NamedTuple):
    shape: tuple[Any, ...]
    dtype: Any
    weak: bool  # it stands for a Python number, and adapts to the other operand's dtype
    sharding: Any = None  # if it is explicit
    varying: frozenset[Any] = frozenset()  # the mesh axes over which it varies in a `shard_map`


class Slot:
    """An array that is one of two `sources`. `MISSING` marks a source that is never used."""

    def __init__(self, array_type: ArrayType, sources: tuple[Any, Any]) -> None:
        self.type = array_type
        self.sources = sources


class Form(NamedTuple):
    """One level of a container."""

    type: type
    keys: tuple[Any, ...]
    treedef: Any = None  # None for a dict, or an object that is known by its attributes


class Tree(NamedTuple):
    """A value as it was at one moment. With `origins`, a copy of those that is yet to be built."""

    value: Any
    form: Form | None = None
    children: tuple["Tree", ...] = ()
    origins: tuple[Any, ...] = ()


class Mismatch(Exception):
    """Two values that no one traced value can stand for."""

    def __init__(self, path: str, first: Tree, second: Tree) -> None:
        self.path, self.first, self.second = path, first, second


def is_variable(value: Any) -> bool:
    return getattr(type(value), "_tracefn_variable", False)


def is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and isinstance(value, jax.Array)


def is_unset(value: Any) -> bool:
    return value is MISSING or type(value) is Unset


def is_unbound(value: Any) -> bool:
    """Whether Python itself would find no value there."""
    return value is MISSING or (type(value) is Unset and value.explain is None)


def is_immutable_value(value: Any) -> bool:
    return isinstance(value, _VALUE_TYPES)


def type_of(value: Any) -> ArrayType | None:
    """The type that `value` has as a JAX array, if it can be one."""
    if isinstance(value, Slot):
        return value.type
    if type(value) in _NUMBERS:
        return ArrayType((), jax.dtypes.canonicalize_dtype(type(value)), type(value) is not bool)
    numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUMm"
    if numeric or isinstance(value, jax.Array):
        aval = jax.typeof(value)
        sharding = aval.sharding if any(aval.sharding.spec) else None
        varying = aval.manual_axis_type.varying
        return ArrayType(aval.shape, aval.dtype, aval.weak_type, sharding, varying)
    return None


def one_level(value: Any) -> tuple[Form, list[Any]] | None:
    """The form and children of a container."""
    kind = type(value)
    if kind is dict:
        return Form(kind, tuple(value)), list(value.values())
    if is_immutable_value(value) or is_variable(value) or isinstance(value, jax.Array):
        return None
    roots = iter([False])
    pairs, treedef = jax.tree_util.tree_flatten_with_path(value, lambda _: next(roots, True))
    if not jax.tree_util.treedef_is_leaf(treedef) or not pairs:
        keys = tuple(jax.tree_util.keystr(path) for path, _ in pairs)
        return Form(kind, keys, treedef), [child for _, child in pairs]
    if kind is types.SimpleNamespace or dataclasses.is_dataclass(kind):
        names = vars(value) if hasattr(value, "__dict__") else value.__dataclass_fields__
        return Form(kind, tuple(names)), [getattr(value, name) for name in names]
    return None


def dissect(value: Any, enclosing: tuple[int, ...] = ()) -> Tree:
    level = None if id(value) in enclosing else one_level(value)
    if level is None:
        return Tree(value)
    inside = (*enclosing, id(value))
    return Tree(value, level[0], tuple(dissect(child, inside) for child in level[1]))


def leaves(tree: Tree) -> Iterator[Any]:
    if tree.form is None:
        yield tree.value
    for child in tree.children:
        yield from leaves(child)


def slots(tree: Tree) -> list[Slot]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Slot)]


def same_value(first: Any, second: Any) -> bool:
    """Whether Python code could not tell the two apart, other than by `is`."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, float | complex | np.number):
        return repr(first) == repr(second)  # tells 0.0 from -0.0, and matches NaN
    if isinstance(first, slice):
        return all(
            same_value(getattr(first, n), getattr(second, n)) for n in ("start", "stop", "step")
        )
    return (is_immutable_value(first) or jax.export.is_symbolic_dim(first)) and first == second


def unify(first: Tree, second: Tree, path: str, keep_order: bool = False) -> Tree:
    """A tree with a `Slot` wherever the two differ. `first` may be an earlier result."""
    if not first.origins and same_value(first.value, second.value):
        return first
    form, other = first.form, second.form
    if form is None and other is None:
        common = _common_type(first.value, second.value)
        if common is None:
            raise Mismatch(path, first, second)
        start = first.value.sources[0] if isinstance(first.value, Slot) else first.value
        return Tree(Slot(common, (start, second.value)))
    if form is None or other is None or (form.type, form.treedef) != (other.type, other.treedef):
        raise Mismatch(path, first, second)
    keys = form.keys
    if keys != other.keys:
        if keep_order or set(keys) != set(other.keys):
            raise Mismatch(path, first, second)
        keys = _sorted(keys)  # as JAX orders them
    left = dict(zip(form.keys, first.children, strict=True))
    right = dict(zip(other.keys, second.children, strict=True))
    children = tuple(
        unify(left[key], right[key], path + _step(form, key), keep_order) for key in keys
    )
    origins = (*(first.origins[:1] or [first.value]), second.value)
    return Tree(first.value, form._replace(keys=keys), children, origins)


def export(tree: Tree, side: int, is_outer: Callable[[Any], bool]) -> Tree:
    """A tree with a `Slot` for each tracer that has to be passed out of one side's trace."""
    if is_outer(tree.value):
        return tree
    if tree.form is not None:
        children = tuple(export(child, side, is_outer) for child in tree.children)
        return Tree(tree.value, tree.form, children, (tree.value,))
    array_type = type_of(tree.value) if is_tracer(tree.value) else None
    if array_type is None:
        return tree
    return Tree(Slot(array_type, (MISSING, tree.value) if side else (tree.value, MISSING)))


def build(tree: Tree, arrays: Mapping[Slot, Any], copies: list[tuple[Any, tuple[Any, ...]]]) -> Any:
    """The value of `tree`. Each mutable container made for it is added to `copies`."""
    if isinstance(tree.value, Slot):
        array = arrays[tree.value]
        if is_tracer(array):
            context.chosen[id(array)] = array
        if mutable := [source for source in tree.value.sources if isinstance(source, np.ndarray)]:
            copies.append((array, tuple(mutable)))
        return array
    if tree.form is None or not tree.origins:
        return tree.value
    kind, keys, treedef = tree.form
    children = [build(child, arrays, copies) for child in tree.children]
    if treedef is not None:
        built = treedef.unflatten(children)
    elif kind is dict:
        built = dict(zip(keys, children, strict=True))
    else:
        built = copy.copy(tree.value)
        for key, child in zip(keys, children, strict=True):
            object.__setattr__(built, key, child)
    frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if not frozen and not issubclass(kind, tuple):
        copies.append((built, tree.origins))
    return built


def cast(value: Any, target: ArrayType) -> Any:
    """`value` as an array of a type that `unify` chose for it. `MISSING` gives zeros."""
    if is_tracer(value) and type_of(value) == target:
        return value
    return vary(_with_dtype(value, target), target.varying)


def vary(array: Any, axes: frozenset[Any]) -> Any:
    """`array`, marked as varying over at least `axes`."""
    missing = axes and axes - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _with_dtype(value: Any, target: ArrayType) -> Any:
    if value is MISSING:
        if target.weak and target.dtype == jax.dtypes.canonicalize_dtype(_python_type(target)):
            return jax.lax.full(target.shape, _python_type(target)(0), sharding=target.sharding)
        return jax.lax.full(target.shape, 0, target.dtype, sharding=target.sharding)
    if not target.weak:
        return jax.lax.convert_element_type(value, target.dtype)
    if type(value) in _NUMBERS:
        return jnp.asarray(_python_type(target)(value))
    # Only arithmetic with a Python number changes a dtype and keeps it weak.
    return value if value.dtype == target.dtype else value * _python_type(target)(1)


def fits(number: int, dtype: Any) -> bool:
    limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
    return bool(limits.min <= number <= limits.max)


def overflowing(value: Any, dtype: Any) -> int | None:
    """An int in a Python or NumPy `value` that would wrap if it became an array of `dtype`."""
    if isinstance(value, Slot):
        return overflowing(value.sources[0], dtype)
    if isinstance(value, np.ndarray | np.generic):
        # JAX narrows 64-bit integers without looking at them, whatever they become next.
        dtype = jax.dtypes.canonicalize_dtype(value.dtype)
        narrowed = dtype != value.dtype and dtype.kind in "iu" and value.size
        array = np.asarray(value)
        numbers = [int(array.min()), int(array.max())] if narrowed else []
    else:
        numbers = [value] if type(value) is int and jnp.issubdtype(dtype, jnp.integer) else []
    return next((number for number in numbers if not fits(number, dtype)), None)


def _python_type(array_type: ArrayType) -> type:
    return {"f": float, "c": complex}.get(array_type.dtype.kind, int)


def _rank(dtype: Any) -> int | None:
    kinds: tuple[Any, ...] = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
    return next((rank for rank, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind)), None)


def _common_type(first: Any, second: Any) -> ArrayType | None:
    """The type that holds both values exactly as JAX would: only Python numbers adapt."""
    left, right = type_of(first), type_of(second)
    if left is None or right is None or left.shape != right.shape:
        return None

    def adapts(value: Any, own: ArrayType, target: ArrayType) -> bool:
        if overflowing(value, target.dtype) is not None:
            return False
        if type(value) is int and jnp.issubdtype(target.dtype, jnp.integer):
            return True
        if own.dtype == target.dtype:
            return own.weak or not target.weak
        ranks = _rank(own.dtype), _rank(target.dtype)
        if ranks[0] is None or ranks[1] is None:
            return False
        return (own.weak or type(value) is bool) and ranks[0] <= ranks[1]

    for target in sorted((left, right), key=lambda candidate: candidate.weak):
        if adapts(first, left, target) and adapts(second, right, target):
            return target._replace(varying=left.varying | right.varying)
    return None


def _sorted(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(keys))
    except TypeError:
        return keys


def _step(form: Form, key: Any) -> str:
    if form.treedef is not None:
        return str(key)
    return f"[{key!r}]" if form.type is dict else f".{key}"
