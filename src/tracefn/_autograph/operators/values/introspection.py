"""Refuses the few operations that would silently tell a traced value from what Python would have.

Most differences raise by themselves. These would not: `flag is True`, `isinstance(n, int)`, `True +
True`, the text of a number, `best is params`, and the order of a merged dict's keys. Converted code
passes the operand through a function here, which returns it or raises.
"""

import functools
from collections.abc import Callable
from types import BuiltinMethodType
from typing import Any

import jax
import numpy as np

from ...._base.jax_types import is_symbolic
from ...._base.modes import modes
from ...._compat.frames import frame_at_depth
from ...._guards.inputs import CannotBeInput
from ...._objects.classify import module_of
from ...._objects.keys import is_tracer
from ...._objects.source.lines import calling_line
from ...._state import python_floats, python_ints
from ...._state.key_orders import ranks_of
from ...context import Unroll, context, fail
from ..array_types import type_of
from ..merging import flatten_value, leaves
from .texts import text

__tracebackhide__ = True

_EXAMPLES = {"b": True, "i": 1, "f": 1.0, "c": 1j}
_LOOKUPS = ("get", "pop", "setdefault", "update")
_ITERATING = (list, tuple, dict, iter, zip, enumerate, reversed)
_TEXT_BUILTINS = (str, repr, ascii, format)


def _python_equivalent(value: object) -> object:
    """Returns a Python number of the type that the tracer `value` may stand for, or None."""
    if not (_has_numbers() or context.indexed_scans) or not is_tracer(value) or value.shape:
        return None
    example = _EXAMPLES.get(getattr(value.dtype, "kind", ""))
    return example if example is True or value.aval.weak_type else None


def _refuse(action: str, fix: str) -> TypeError:
    return fail(
        TypeError(
            f"The code at {calling_line()} {action} a traced scalar that may stand for a Python "
            f"number, because a run-time branch or loop chose it. The two would differ. {fix}."
        )
    )


def identified(value: object) -> object:
    """Checks a value that is about to be compared with `True` or `False` by identity."""
    if _python_equivalent(value) is True:
        raise _refuse("tests the identity of", "Test its truth, as in `if flag:`")
    return value


def identical(left: object, right: object) -> bool:
    """Computes `left is right`, or raises if tracing may have changed the answer.

    That is so for an array that the Function has replaced by a tracer, and for a value that a
    run-time branch or loop chose.
    """
    substituted = modes.frame.substitutes if modes.frame is not None and left is not right else {}
    for one, other in ((left, right), (right, left)) if substituted else ():
        is_alike = type(other) is type(one) or (type_of(other) and not is_tracer(other))
        if (
            id(one) in substituted
            and is_alike
            and (id(other) in substituted or not is_tracer(other))
        ):
            raise fail(CannotBeInput([substituted[id(one)]]))
    if left is right or not context.chosen:
        return left is right
    alike = type(left) is type(right) or (type_of(left) and type_of(right))
    parts = (leaf for side in (left, right) for leaf in leaves(flatten_value(side)))
    if alike and any(id(leaf) in context.chosen for leaf in parts):
        raise fail(
            TypeError(
                f"The code at {calling_line()} tests the identity of a value that a run-time "
                "branch or loop chose, which is a new object either way. Set a flag there, and "
                "test that."
            )
        )
    return False


def classified(value: object) -> object:
    """Checks a value that is about to be asked for its type."""
    if _python_equivalent(value) is not None:
        raise _refuse("depends on the type of", "Use `jnp.issubdtype` on its dtype")
    return value


def checked_sum(result: jax.typing.ArrayLike) -> jax.typing.ArrayLike:
    """Checks the result of `+`. Python adds bools as ints, and JAX as `or`."""
    if _python_equivalent(result) is True:
        raise _refuse("adds a bool to", "Write `1 * a + b` to count, or `a | b` for either")
    return result


def _has_numbers() -> bool:
    return context.has_traced_numbers or bool(python_ints.stand_ins or python_floats.stand_ins)


def is_python_bool(value: object) -> bool:
    """Whether `value` is a tracer in place of which plain Python would have a bool."""
    return id(value) in context.python_bools


def as_python_bool(value: jax.Array) -> jax.Array:
    """Notes that plain Python would have a bool in place of the tracer `value`, and returns it."""
    context.has_traced_numbers = True
    context.python_bools[id(value)] = value
    return value


def _is_python_number(value: object) -> bool:
    """Whether `value` is a tracer in place of which plain Python would have a number."""
    is_chosen_flag = id(value) in context.chosen and _python_equivalent(value) is True
    is_flag = is_chosen_flag or is_python_bool(value)
    return is_flag or bool(python_ints.tracked(value)) or python_floats.is_traced_float(value)


def formatted(value: object) -> object:
    """Checks a value that is about to become text."""
    if context.indexed_scans and _python_equivalent(value) is not None:
        raise fail(Unroll("it uses the text of its index"))
    if _has_numbers() and any(map(_is_python_number, leaves(flatten_value(value)))):
        line = calling_line()
        frame = modes.frame
        if frame is None or line not in frame.logging_lines:
            raise fail(
                TypeError(
                    f"The code at {line} makes text of a Python number that is known only at run "
                    "time, and would get that of a traced value. Branch on the number instead, or "
                    "show it with `jax.debug.print`."
                )
            )
    return value


def iterated(value: object) -> object:
    """Checks a value that is about to be iterated over, and so must have one order."""
    if ranks_of(value) is not None:
        raise fail(
            TypeError(
                f"The code at {calling_line()} goes through a dict whose keys have another order "
                "on each path of a run-time branch or loop. JAX and Optax give them sorted. Sort "
                "them before that block too, with `p = jax.tree.map(lambda x: x, p)`."
            )
        )
    return value


def guarded_builtin(function: Any) -> Callable[..., object] | None:
    """Returns a version of `function` that checks its arguments, or None if it needs none.

    This cannot wait for a traced number to exist, since evaluating the arguments may make the
    first.
    """
    if modes.frame is not None and modes.frame.key_ranks:
        if type(function) is BuiltinMethodType and function.__name__ not in _LOOKUPS:
            iterated(function.__self__)
        if any(function is builtin for builtin in _ITERATING):
            return lambda *args, **kwargs: function(*map(iterated, args), **kwargs)
    if function is isinstance:
        return _isinstance
    if function is type:
        return _type
    if function is hasattr or function is np.isscalar:
        return functools.partial(_asking, function)
    is_text_method = type(function) is BuiltinMethodType and type(function.__self__) is str
    if is_text_method or any(function is builtin for builtin in _TEXT_BUILTINS):
        return functools.partial(_making_text, function)
    return None


def _making_text(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    for value in (*args, *kwargs.values()):
        formatted(value)
    return text(function(*args, **kwargs))


def _refuse_dynamic(value: Any, differs: Callable[[object], bool]) -> None:
    """Raises if `value` is a `dynamic` argument, and a test `differs` for the number itself."""
    path = modes.frame.dynamic_numbers.get(id(value)) if modes.frame is not None else None
    if path is not None and differs(np.zeros((), value.dtype).item()):
        raise fail(
            TypeError(
                f"The body asks for the Python type of `{path}` at {calling_line()}, but `dynamic` "
                "has made it a traced value. Leave it out of `dynamic`, or drop the test."
            )
        )


def _isinstance(value: object, classes: type, /) -> bool:
    _refuse_dynamic(value, lambda n: isinstance(n, classes) != isinstance(value, classes))
    answer = isinstance(value, classes)
    number = _python_equivalent(value)
    if number is not None and isinstance(number, classes) != answer:
        classified(value)
    return answer


def _asking(test: Callable[..., bool], value: object, /, *arguments: object) -> bool:
    """Runs a test that may tell a number from an array, as `hasattr(n, "shape")` does."""
    answer = test(value, *arguments)
    if _is_python_number(value) and test(_python_equivalent(value) or 1, *arguments) != answer:
        classified(value)
    return answer


def _type(value: object, /, *definition: object, **options: object) -> object:
    _refuse_dynamic(value, lambda _: True)
    if is_symbolic(value):
        return int
    match definition:
        case (bases, dict(members)):  # `type` would take the class's module from this frame.
            definition = bases, {"__module__": module_of(frame_at_depth(1))} | members
    return type(classified(value), *definition, **options)
