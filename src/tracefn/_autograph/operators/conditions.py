"""The truth of a value that may be traced, and the conditions under which code is running."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ..._base.modes import modes
from ..._compat.jax.versions import get_opaque_trace_state
from ..._objects.containers import is_variable
from ..._objects.keys import is_array
from ..._objects.source.lines import calling_line
from ..._state import python_floats as floats
from ..context import OpenBlock, context
from . import messages
from .merging import FlattenedTree

__tracebackhide__ = True


def is_traced(value: object) -> bool:
    """Whether `value` is unknown until run time. Under `jax.grad` alone, tracers are known."""
    return (
        isinstance(value, jax.core.Tracer) and is_array(value) and value.to_concrete_value() is None
    )


def truth(value: Any) -> jax.typing.ArrayLike:
    """Returns `bool(value)`, or a traced boolean scalar if that is not known until run time."""
    if value is True or value is False:
        return value
    if is_variable(value):
        value = value.read_value()
    if not is_traced(value):
        return bool(value)
    if floats.is_traced_float(value):
        return floats.is_nonzero(floats.stand_ins[id(value)][1])
    if value.size != 1:
        raise ValueError(
            f"The condition at {calling_line()} is {messages.value_words(FlattenedTree(value))},"
            " but must be one value. Use `.any()` or `.all()`, or `jnp.where` to choose element by "
            "element."
        )
    value = value.reshape(()) if value.ndim else value
    return value if value.dtype == jnp.bool_ else value != 0


def reached() -> object:
    """Returns whether the conditions around the running block hold, as True or a traced boolean.

    Under `vmap` a block also runs for the rows that do not take it, and a loop might never end.
    """
    blocks, _ = _enclosing_blocks()
    return _all_taken(blocks)


def is_result_used() -> object:
    """Like `reached`, for masking a run-time check, and cheaper inside a loop.

    Where no `vmap` is in between, a loop's body runs only if it is reached. So only the branches
    inside the innermost loop count, both sides of which may be computed for a `select`.
    """
    blocks, state = _enclosing_blocks()
    if modes.frame is not None and state == modes.frame.state:
        blocks = list(itertools.takewhile(lambda block: not block.is_loop_body, blocks))
    return _all_taken(blocks)


def _enclosing_blocks() -> tuple[list[OpenBlock], object]:
    """Returns the open blocks from the innermost outwards, and JAX's trace state around them.

    The list ends at any other trace, such as a `vmap`, across which a condition cannot be used.
    """
    blocks = []
    state: object = get_opaque_trace_state()
    for block in reversed(context.open_blocks):
        if block.inside != state:
            break
        blocks.append(block)
        state = block.outside
    return blocks, state


def _all_taken(blocks: Sequence[OpenBlock]) -> object:
    conditions = [block.taken() for block in blocks]
    return functools.reduce(jnp.logical_and, conditions) if conditions else True
