"""Emits a traced turn as `lax.while_loop` or `lax.scan`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tracefn.autograph._context import Site
from tracefn.autograph._regions import Exit
from tracefn.autograph._trees import vary

__tracebackhide__ = True

_NEXT = int(Exit.NEXT)
_Result = tuple[Any, list[Any]]  # how the last turn ended, and the state that it left


class Loop(NamedTuple):
    # (constants, running, position, state, rows) -> (how the turn ended, new state)
    step: Callable[..., _Result]
    consts: list[Any]
    initial: list[Any]
    reached: Any  # False for the rows of a `vmap` that skip the loop
    varying: frozenset[Any]  # the mesh axes over which the number of turns may vary


def repeat(loop: Loop, site: Site) -> _Result:
    """Takes turns until one does not end with `Exit.NEXT`."""
    code, state = _while(loop, None, ())
    reason = (
        f"Reverse-mode differentiation cannot pass through {site}: its number of turns is known "
        "only at run time, so there is no room to store them. Write it as `for _ in range(limit)` "
        "with a Python `limit` and a `break`, or use forward mode (`jax.jvp`, `jax.jacfwd`)."
    )
    return code, [
        _forward_only(value, reason) if jnp.issubdtype(value.dtype, jnp.inexact) else value
        for value in state
    ]


def scan(loop: Loop, length: Any, arrays: Sequence[Any], may_stop: bool, pure: bool) -> _Result:
    """Takes `length` turns, or fewer if it `may_stop`."""
    operands = [*loop.consts, *loop.initial, *arrays]
    sizes = [length, *(size for operand in operands for size in getattr(operand, "shape", ()))]
    if not may_stop or not pure or any(map(jax.export.is_symbolic_dim, sizes)):
        return _scan(loop, length, arrays, may_stop)

    # The rule below lives as long as the trace, so it must not hold the user's variables.
    rows, varying = [row_type(array) for array in arrays], loop.varying
    turn = jax.make_jaxpr(loop.step)(loop.consts, True, 0, loop.initial, rows)

    def step(*arguments: Any) -> _Result:
        code, *state = jax.core.eval_jaxpr(turn.jaxpr, turn.consts, *jax.tree.leaves(arguments))
        return code, state

    def run(emit: Callable[..., _Result], consts: Any, state: Any, reached: Any, rows: Any) -> Any:
        return emit(Loop(step, consts, state, reached, varying), length, rows)

    # A `while` skips the remaining turns, but only a scan can be differentiated in reverse.
    stopping = jax.custom_jvp(functools.partial(run, _while))
    scanning = functools.partial(run, functools.partial(_scan, may_stop=True))
    stopping.defjvp(functools.partial(_jvp, scanning), symbolic_zeros=True)
    result: _Result = stopping(loop.consts, loop.initial, loop.reached, list(arrays))
    return result


def row_type(array: Any) -> Any:
    return jax.eval_shape(lambda rows: lax.index_in_dim(rows, 0, keepdims=False), array)


def _while(loop: Loop, length: int | None, arrays: Sequence[Any]) -> _Result:
    def goes_on(carry: Any) -> Any:
        code, position, _ = carry
        return code == _NEXT if length is None else (code == _NEXT) & (position < length)

    def turn(carry: Any) -> Any:
        _, position, state = carry
        rows = [lax.dynamic_index_in_dim(array, position, keepdims=False) for array in arrays]
        code, state = loop.step(loop.consts, goes_on(carry), position, state, rows)
        return code, position + 1, state

    first = _NEXT if loop.reached is True else jnp.where(loop.reached, _NEXT, int(Exit.FINISHED))
    code, _, state = lax.while_loop(goes_on, turn, (vary(first, loop.varying), 0, loop.initial))
    return code, state


def _scan(loop: Loop, length: Any, arrays: Sequence[Any], may_stop: bool) -> _Result:
    def turn(carry: Any, rows: Any) -> tuple[Any, None]:
        code, position, state = carry
        if may_stop:
            running = code == _NEXT
            code, state = lax.cond(
                running,
                lambda: loop.step(loop.consts, running & loop.reached, position, state, rows),
                lambda: (code, state),
            )
        else:
            _, state = loop.step(loop.consts, loop.reached, position, state, rows)
        return (code, position + 1, state), None

    first = vary(_NEXT, loop.varying)
    count = None if arrays else length  # A symbolic length can only be taken from the arrays.
    (code, _, state), _ = lax.scan(turn, (first, 0, loop.initial), list(arrays), count)
    return code, state


def _jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp` that leaves alone the inputs with no tangent, where a zero might meet a NaN."""
    values, structure = jax.tree.flatten(primals)
    moving = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(changed: dict[int, Any]) -> Any:
        return function(
            *jax.tree.unflatten(structure, [changed.get(*pair) for pair in enumerate(values)])
        )

    return jax.jvp(of_moving, ({index: values[index] for index in moving},), (moving,))


def _refuse_transpose(cotangent: Any, _: Any, *, reason: str) -> Any:
    raise ValueError(reason)


# The identity on tangents. Reverse mode meets it just before it would meet the loop.
_tangent_of_loop = Primitive("tangent_of_loop")
_tangent_of_loop.def_impl(lambda tangent, *, reason: tangent)
_tangent_of_loop.def_abstract_eval(lambda tangent, *, reason: tangent)
ad.deflinear2(_tangent_of_loop, _refuse_transpose)
batching.defvectorized(_tangent_of_loop)
mlir.register_lowering(_tangent_of_loop, lambda _, tangent, *, reason: [tangent])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _forward_only(value: Any, reason: str) -> Any:
    return value


@_forward_only.defjvp
def _forward_only_jvp(reason: str, primals: Any, tangents: Any) -> Any:
    return primals[0], _tangent_of_loop.bind(tangents[0], reason=reason)
