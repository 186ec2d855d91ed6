"""Everything that differs between the supported versions of JAX."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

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


def jitted_call() -> tuple[Callable[..., object], tuple[object, ...], dict[str, object]] | None:
    """The function and arguments of the `jax.jit` call that a monitoring listener is inside.

    Listeners are told only a name, so this reads JAX's own frame: the one use of anything private.
    None if the frame is not as expected.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if (
            frame.f_code.co_name == "cache_miss"
            and frame.f_globals.get("__name__", "")[:4] == "jax."
        ):
            fun, args, kwargs = (frame.f_locals.get(name) for name in ("fun", "args", "kwargs"))
            expected = callable(fun) and isinstance(args, tuple) and isinstance(kwargs, dict)
            return (fun, args, kwargs) if expected else None  # type: ignore[return-value]
        frame = frame.f_back
    return None
