"""Everything that differs between the supported versions of JAX."""

import contextlib
import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.experimental
import jax.export
import jax.extend.core
from jaxlib import xla_client

from .jax_types import AnyJaxpr, Equation

_core: Any = jax.extend.core
# From JAX 0.12 these are one class.
Jaxpr, ClosedJaxpr = _core.Jaxpr, _core.ClosedJaxpr


def _first_found(*paths: str) -> Any:
    """What one of these names in `jax` stands for. The newest spelling comes first."""
    for path in paths[:-1]:
        with contextlib.suppress(AttributeError):
            return operator.attrgetter(path)(jax)
    return operator.attrgetter(paths[-1])(jax)


def _from_core(name: str) -> Any:
    return _first_found(f"extend.core.{name}", f"core.{name}")


InconclusiveDimensionOperation: type[Exception] = _from_core("InconclusiveDimensionOperation")
get_opaque_trace_state: Callable[[], object] = _from_core("get_opaque_trace_state")
jaxprs_in_params: Callable[[Mapping[str, object]], Iterator[Any]] = _from_core("jaxprs_in_params")
_take_current_trace = _from_core("take_current_trace")
freeze: Callable[[object], jax.Array] = _first_found("freeze", "ref.freeze")
enable_x64 = _first_found("enable_x64", "experimental.enable_x64")
_CUSTOM_TREE: Any = jax.tree.structure(jax.tree_util.Partial(max))
_axis_names = _from_core("unsafe_get_axis_names_DO_NOT_USE")


def _unpickles_as_a_node(kind: type) -> bool:
    """Older JAX answers only for an instance, but will not unpickle a tree of an unknown class."""
    if kind in (bool, int, float, str):  # The usual leaves, for which asking is too slow.
        return False
    if kind in (list, tuple, dict, type(None)) or (
        issubclass(kind, tuple) and hasattr(kind, "_fields")
    ):
        return True
    registry, nodes = _CUSTOM_TREE.__getstate__()
    tree = _CUSTOM_TREE.__new__(_CUSTOM_TREE.__class__)
    try:
        tree.__setstate__((registry, [(nodes[-1][0], 0, None, kind, 0, 1)]))
    except (RuntimeError, ValueError):
        return False
    return True


is_tree_node: Callable[[type], bool] = getattr(jax.tree_util, "is_tree_node", _unpickles_as_a_node)


def apply_primitive(primitive: Any, operands: Sequence[object], params: Mapping[str, Any]) -> Any:
    """Binds a primitive with an equation's parameters. Older JAX passes functions as operands."""
    given = primitive.get_bind_params(params)
    if not isinstance(given, tuple):
        return primitive.bind(*operands, **given)
    if primitive.name == "add_any":  # Nor can it run this one on a literal.
        operands = list(map(jax.numpy.asarray, operands))
    return primitive.bind(*given[0], *operands, **given[1])


def without_derivative(value: Any) -> Any:
    """Older JAX's `stop_gradient` leaves an integer traced."""
    value = jax.lax.stop_gradient(value)
    known = value.to_concrete_value() if isinstance(value, jax.core.Tracer) else None
    return value if known is None else known


def is_of_current_trace(tracer: Any) -> bool:
    """False for a value of an outer trace, and for one that has escaped from an inner one."""
    with _take_current_trace() as trace:
        return tracer._trace is trace


def retype_tracer(tracer: object, subclass_of: Callable[[type], type]) -> bool:
    """Makes `tracer` an instance of a subclass of its class. Says whether JAX allows that."""
    try:
        tracer.__class__ = subclass_of(type(tracer))
    except TypeError:
        return False
    return True


def varying_axes(aval: Any) -> frozenset[object]:
    """The axes of a `shard_map` along which a value of this type differs."""
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def target_of(effect: Any, jaxpr: AnyJaxpr) -> object:
    """The input of an open jaxpr that a read or a write is of."""
    return effect.input if hasattr(effect, "input") else jaxpr.invars[effect.input_index]


def varying_over(array: Any, axes: tuple[object, ...]) -> Any:
    """`array`, typed as differing along these axes of a `shard_map`."""
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return _first_found("lax.pvary")(array, axes)


# From JAX 0.12.2, `jax.checkpoint` can be differentiated only around a ref that has no gradient.
REF_WITHOUT_GRADIENT: dict[str, Any] = (
    {"grad": False, "reread": True} if "grad" in inspect.signature(jax.new_ref).parameters else {}
)


def scan_layout(equation: Equation) -> tuple[int, int]:
    """How many of a `scan` equation's operands are constants, and how many are carried."""
    params = equation.params
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    body = params["jaxpr"].jaxpr
    carried = sum(
        outer.aval.ndim == inner.aval.ndim
        for outer, inner in zip(equation.outvars, body.outvars, strict=True)
    )
    unscanned = sum(
        outer.aval.ndim == inner.aval.ndim
        for outer, inner in zip(equation.invars, body.invars, strict=True)
    )
    return unscanned - carried, carried


def named_axes() -> tuple[tuple[str, int], ...]:
    """The axes that an enclosing `vmap` or `shard_map` named, with their sizes.

    JAX has no other way to ask.
    """
    names = _axis_names()
    return tuple((name, jax.lax.axis_size(name)) for name in names if type(name) is not object)


ARRAY_FUNCTIONS_GLOBALS: dict[str, object] = inspect.unwrap(jax.numpy.convolve).__globals__
"""The namespace in which most of `jax.numpy` is written."""


def with_consts_as_inputs(closed: Any) -> Any:
    """A closed jaxpr's program with its constants as its first inputs, and no hold on them."""
    jaxpr = closed.jaxpr
    return jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])


def type_reader(array: object) -> Callable[[Any], object]:
    """What reads the type of arrays of this class. A PRNG key builds its `aval` on each request."""
    has_parts = hasattr(array, "_impl") and hasattr(array, "_base_array")
    return operator.attrgetter(*(("_impl", "_base_array.aval") if has_parts else ("aval",)))


def placed_on(
    aval: object, sharding: object, values: object, devices: Iterable[object], committed: bool
) -> jax.Array:
    """NumPy's `values` on one device, in a tenth of the time that `jax.device_put` takes."""
    put: Any = xla_client.batched_device_put
    placed: jax.Array = put(aval, sharding, [values], list(devices), committed=committed)
    return placed


def as_runnable(exported: jax.export.Exported) -> jax.export.Exported:
    """A program for one device that has been read from a file. It raises if JAX cannot read it."""
    if "lapack_" in exported.mlir_module():
        # Older JAX loads LAPACK only as it lowers a call of it, and otherwise crashes.
        matrix = jax.ShapeDtypeStruct((2, 2), "float32")
        jax.jit(jax.numpy.linalg.inv).trace(matrix).lower(lowering_platforms=("cpu",))
    # It also reads this from a field that newer JAX leaves empty.
    return dataclasses.replace(exported, nr_devices=1)


def is_jaxs_own(jaxpr: Any) -> bool:
    """Whether a jaxpr was traced from one of JAX's functions."""
    filename = getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_filename or ""
    return Path(filename).is_relative_to(Path(jax.__file__).parent)


def composite_name(params: Mapping[str, object]) -> str | None:
    """The name of an operation that newer JAX keeps whole, with its types, as `SearchSorted`."""
    return type(params["_prim"]).__name__ if "_prim" in params else None
