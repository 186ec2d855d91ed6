"""Runs a body with no trace of its own, on arguments converted as they would be for one."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._base.modes import modes, using
from .._objects.containers import set_flax_contents
from .._objects.keys import is_token
from .._signatures.binding import spell
from .._signatures.calls import Call
from .._tracing.argument_changes import ArgumentWatch, split_attribute, write_attribute
from .._tracing.results import numbers_as_arrays


def run_eagerly() -> contextlib.AbstractContextManager[None]:
    """In this block, and this thread, Functions run their bodies as plain Python.

    `print`, `breakpoint()` and `%debug` then see real values. Nothing is traced or counted.
    """
    return using(eager=True)


def check_numerics() -> contextlib.AbstractContextManager[None]:
    """In this block, and this thread, Functions run op by op and watch for NaN and infinity.

    The first primitive that makes one from finite inputs raises `CheckError`. Nothing retraces.
    """
    return using(check_numerics=True)


def call_plainly(
    name: str,
    body: Callable[..., object],
    call: Call,
    on_lost_change: Callable[[ValueError], None] | None = None,
) -> object:
    structure, leaves = call.exact.structure, list(call.leaves)
    for index, _ in call.exact.arrays():
        if not (isinstance(leaves[index], jax.Array) or is_token(leaves[index])):
            leaves[index] = jnp.asarray(leaves[index])
    values = structure.build(leaves)
    watch = ArgumentWatch(name, structure, values)
    args, kwargs = spell(structure, values)
    result = body(*args, **kwargs)
    updates, module_changes = watch.updates(result, on_lost_change)
    for position, contents in updates.items():
        set_flax_contents(call.flax_variables[position], contents)
    for position, attribute, value in module_changes:
        arrays: list[object] = []
        new = split_attribute(value, watch.flax_positions(), arrays).build(
            arrays, call.flax_objects
        )
        write_attribute(call.flax_objects[position], attribute, new)
    return result if modes.frame is not None else numbers_as_arrays(result, call.exact)
