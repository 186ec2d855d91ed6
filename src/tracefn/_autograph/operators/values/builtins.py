"""Versions of Python's numeric builtins that work on traced values, for converted code to call.

`max`, `min`, `any` and `all` would ask a traced value for its truth. The others must keep Python's
rules for a traced Python number. On other values each does what the builtin does.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex

import jax.numpy as jnp
import numpy as np

from ...._objects.source.lines import calling_line
from ...._state import python_floats as floats
from ...._state.python_ints import PythonInt, either, int_behind, track, tracked
from ...._state.python_numbers import require_one_type
from ...context import fail
from ..conditions import is_traced, truth
from .arithmetic import OPERATORS, binary, float_bits, is_traced_number, nearest_int, negative
from .introspection import as_python_bool

__tracebackhide__ = True


def _extreme(function: Callable[..., Any], beats: str) -> Callable[..., Any]:
    """Returns a version of `max` or `min` that takes tracers. `beats` names its comparison."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        """Picks the item as the builtin does, with `jnp.where` for a comparison that is traced."""
        if len(args) == 1 and "key" not in kwargs:
            args = (list(args[0]),)
        items = args[0] if len(args) == 1 else args
        if "key" in kwargs or not any(map(is_traced, items)):
            return function(*args, **kwargs)
        best, *others = items
        for item in others:
            is_better = truth(binary(item, beats, best))
            if isinstance(is_better, bool):
                best = item if is_better else best
            else:
                best = _where(is_better, item, best)
        return best

    return extreme


def _where(condition: Any, first: Any, second: Any) -> Any:
    """`jnp.where`, which keeps the bounds or the 64 bits of a choice between Python numbers."""
    require_one_type(first, second)
    chosen = jnp.where(condition, first, second)
    bits = float_bits(first, second) if chosen.dtype.kind == "f" else None
    if bits:
        return floats.track_float(chosen, jnp.where(condition, bits[0], bits[1]))
    return track(chosen, either(int_behind(first), int_behind(second)))


def _quantifier(settled_by: bool, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Returns a version of `any` or `all`. One item whose truth is `settled_by` decides it."""

    def quantify(items: Iterable[object], /) -> Any:
        answer: Any = not settled_by
        for item in items:
            condition = truth(item)
            if condition is settled_by:
                return settled_by
            if not isinstance(condition, bool):
                answer = as_python_bool(combine(answer, condition))
        return answer

    return quantify


def _absolute(value: Any, /) -> Any:
    """`abs`, which keeps a traced Python int's bounds, and checks that it does not overflow."""
    if floats.is_traced_float(value):
        return floats.compute("abs", floats.stand_ins[id(value)][1])
    number = tracked(value)
    if number is None:
        return abs(value)
    most = max(abs(number.least), abs(number.most))
    if not PythonInt(0, most).fits(value.dtype):
        negative(value)  # For its check: the least int has no positive counterpart.
    return track(abs(value), PythonInt(0, most, number.is_static, number.is_partial))


def _round(number: Any, ndigits: SupportsIndex | None = None) -> Any:
    """`round`, which uses all 64 bits of a traced Python float, and keeps an int's bounds."""
    if floats.is_traced_float(number):
        if ndigits is None:
            return nearest_int(number)
        if isinstance(ndigits, int | np.integer) and ndigits in floats.PLACES:
            return floats.rounded_to(floats.stand_ins[id(number)][1], int(ndigits))
        raise fail(
            TypeError(
                f"The code at {calling_line()} rounds a Python float that is known only at run "
                "time, which takes 0 to 22 places. Scale it first, as in `round(t / 10) * 10`."
            )
        )
    return track(round(number) if ndigits is None else round(number, ndigits), tracked(number))


def _power(*args: Any, **kwargs: Any) -> Any:
    return (
        binary(args[0], "pow", args[1]) if len(args) == 2 and not kwargs else pow(*args, **kwargs)
    )


def _divmod(left: Any, right: Any, /) -> Any:
    if is_traced_number(left) or is_traced_number(right):
        return binary(left, "floordiv", right), binary(left, "mod", right)
    return divmod(left, right)


def _folding(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Returns a version of `sum` or `math.prod` that applies `name` by Python's rules."""

    def fold(items: Iterable[Any], /, *args: Any, **kwargs: Any) -> Any:
        """Gives the builtin the items before the first traced number, one at a time."""
        total = [*args, *kwargs.values(), None][0]
        iterator = iter(items)
        traced: list[Any] = []

        def plain_items() -> Iterator[Any]:
            for item in iterator:
                if is_traced_number(item):
                    traced.append(item)
                    return
                yield item

        if not is_traced_number(total):
            total = function(plain_items(), *args, **kwargs)
        return functools.reduce(_operation(name), itertools.chain(traced, iterator), total)

    return fold


def _operation(name: str) -> Callable[[Any, Any], Any]:
    return lambda left, right, /: binary(left, name, right)


BUILTINS: dict[int, Callable[..., Any]] = {
    id(max): _extreme(max, "gt"),
    id(min): _extreme(min, "lt"),
    id(any): _quantifier(True, jnp.logical_or),
    id(all): _quantifier(False, jnp.logical_and),
    id(abs): _absolute,
    id(pow): _power,
    id(round): _round,
    id(divmod): _divmod,
    id(sum): _folding(sum, "add"),
    id(math.prod): _folding(math.prod, "mul"),
    id(operator.neg): negative,
    **{id(function): _operation(name) for name, function in OPERATORS.items()},
}
"""The replacement for each builtin, by the builtin's id, since a callee may be unhashable."""
