"""Everything that differs between the supported versions of JAX."""

import inspect
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import jax
import jax.extend.core

from .jax_types import Equation

_core: Any = jax.extend.core
# From JAX 0.12 these are one class.
Jaxpr, ClosedJaxpr = _core.Jaxpr, _core.ClosedJaxpr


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

    A body can read such a size as a Python number, so it keys a trace. JAX has no other way to ask.
    """
    names = _core.unsafe_get_axis_names_DO_NOT_USE()
    return tuple((name, jax.lax.axis_size(name)) for name in names if type(name) is not object)


def with_consts_as_inputs(closed: Any) -> Any:
    """A closed jaxpr's program with its constants as its first inputs, and no hold on them."""
    jaxpr = closed.jaxpr
    return jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])


class JitFrame(NamedTuple):
    """A call of a function under `jax.jit`, as JAX's own frame has it."""

    fun: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    static: tuple[tuple[int, ...], tuple[str, ...]] | None
    """The positions and keywords of the static arguments, if they can be told."""


def jitted_call() -> JitFrame | None:
    """The `jax.jit` call that a monitoring listener is inside.

    Listeners are told only a name, so this reads JAX's own frame. None if it is not as expected.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if (
            frame.f_code.co_name == "cache_miss"
            and frame.f_globals.get("__name__", "")[:4] == "jax."
        ):
            fun, args, kwargs, info = map(frame.f_locals.get, ("fun", "args", "kwargs", "jit_info"))
            if not (callable(fun) and isinstance(args, tuple) and isinstance(kwargs, dict)):
                return None
            numbers, names = (
                getattr(info, f"static_arg{kind}", None) for kind in ("nums", "names")
            )
            is_known = isinstance(numbers, tuple) and isinstance(names, tuple)
            return JitFrame(fun, args, kwargs, (numbers, names) if is_known else None)  # type: ignore[arg-type]
        frame = frame.f_back
    return None


def has_no_traces(jitted: object) -> bool:
    """Whether a function under `jax.jit` is known to have had its cache cleared."""
    size = getattr(jitted, "_cache_size", None)
    return callable(size) and not size()


def type_reader(array: object) -> Callable[[Any], object]:
    """What reads the type of arrays of this class. A PRNG key builds its `aval` on each request."""
    has_parts = hasattr(array, "_impl") and hasattr(array, "_base_array")
    return operator.attrgetter(*(("_impl", "_base_array.aval") if has_parts else ("aval",)))
