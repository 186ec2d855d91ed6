"""Emits a traced loop body as `lax.while_loop` or `lax.scan`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ...._base.jax_types import is_symbolic
from ...._objects.keys import is_inexact
from ...._state.checks import CONVERTED_LOOP
from ...context import Site
from ..array_types import vary
from .derivatives import forward_only, with_derivative_of
from .jumps import Exit

__tracebackhide__ = True

_NEXT = int(Exit.NEXT)
_Result = tuple[Any, list[Any]]  # the exit of the last iteration, and the state that it left


class TracedLoop(NamedTuple):
    """A traced loop body, with the values that the loop starts from."""

    # (constants, running, position, state, rows) -> (its exit, new state)
    step: Callable[..., _Result]
    consts: list[Any]
    initial: list[Any]
    reached: Any  # False for the rows of a `vmap` that skip the loop
    varying: frozenset[object]  # the mesh axes over which the number of iterations may vary


def repeat(loop: TracedLoop, site: Site) -> _Result:
    """Emits a `while_loop` that runs until an iteration does not end with `Exit.NEXT`."""
    with jax.named_scope(CONVERTED_LOOP):
        code, state = _while(loop, None)
    reason = (
        f"Reverse-mode differentiation cannot pass through {site}: its number of iterations is "
        "known only at run time, so there is no room to store them. Write it as "
        "`for _ in range(limit)` with a Python `limit` and a `break`, or use forward mode "
        "(`jax.jvp`, `jax.jacfwd`)."
    )
    return code, [forward_only(x, reason) if is_inexact(x) else x for x in state]


def scan(
    loop: TracedLoop, length: object, arrays: Sequence[object], may_stop: bool, pure: bool
) -> _Result:
    """Emits a loop of `length` iterations over the rows of `arrays`, or fewer if it `may_stop`.

    `pure` says that the body has no effects: no Variables, checks or callbacks.
    """
    sizes = [size for x in (*loop.consts, *loop.initial) for size in getattr(x, "shape", ())]
    if arrays or not may_stop or not pure or any(map(is_symbolic, sizes)):
        return _scan(loop, length, arrays, may_stop)

    # A range is often a generous limit. A `while` skips the rest of it, though only a scan can be
    # differentiated in reverse. The rule outlives this call, so must not hold the user's values.
    body = jax.make_jaxpr(loop.step)(loop.consts, True, 0, loop.initial, [])
    varying = loop.varying
    operands, structure = jax.tree.flatten((loop.consts, loop.initial, loop.reached))

    def step(*arguments: Any) -> _Result:
        code, *state = jax.core.eval_jaxpr(body.jaxpr, body.consts, *jax.tree.leaves(arguments))
        return code, state

    def run(emit: Callable[..., _Result], *operands: object) -> list[Any]:
        consts, initial, reached = jax.tree.unflatten(structure, operands)
        code, state = emit(TracedLoop(step, consts, initial, reached, varying), length)
        return [code, *state]

    scanning = functools.partial(run, functools.partial(_scan, arrays=(), may_stop=True))
    code, *state = with_derivative_of(functools.partial(run, _while), scanning)(*operands)
    return code, state


def row_type(array: object) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda rows: lax.index_in_dim(rows, 0, keepdims=False), array)


def _while(loop: TracedLoop, length: int | None) -> _Result:
    """Emits a `while_loop` that runs until the body exits, or for `length` iterations at most."""

    def goes_on(carry: Any) -> object:
        code, position, _ = carry
        return code == _NEXT if length is None else (code == _NEXT) & (position < length)

    def iteration(carry: Any) -> Any:
        _, position, state = carry
        code, state = loop.step(loop.consts, goes_on(carry), position, state, [])
        return code, position + 1, state

    first = _NEXT if loop.reached is True else jnp.where(loop.reached, _NEXT, int(Exit.FINISHED))
    code, _, state = lax.while_loop(
        goes_on, iteration, (vary(first, loop.varying), 0, loop.initial)
    )
    return code, state


def _scan(loop: TracedLoop, length: Any, arrays: Sequence[Any], may_stop: bool) -> _Result:
    """Emits a `scan`. With `may_stop`, a `cond` skips the iterations after an early exit."""

    def iteration(carry: Any, rows: list[jax.Array]) -> tuple[Any, None]:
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
    (code, _, state), _ = lax.scan(iteration, (first, 0, loop.initial), list(arrays), count)
    return code, state
