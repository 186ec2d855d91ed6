"""Python's operators, where an operand may be a traced Python number.

Floats are computed with all 64 bits. Ints are JAX's, which wrap, divide by zero and have no
negative powers. So each traced int has bounds. In `for i in range(10)` as a scan, `i * 3` lies in 0
to 27 and needs nothing. Where the bounds leave a risk, a scan is unrolled, and any other loop or
branch gets a run-time check.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...._base.config import config
from ...._objects.keys import is_tracer
from ...._objects.source.lines import calling_line
from ...._state import python_floats as floats
from ...._state.checks import check
from ...._state.python_ints import PythonInt, int_behind, limits_of, track, tracked
from ...._state.python_numbers import any_int
from ...context import Unroll, context, fail
from ..conditions import is_result_used
from .int_bounds import has_not_wrapped, python_operator, result_bounds
from .introspection import as_python_bool, checked_sum, formatted, is_python_bool
from .texts import text

__tracebackhide__ = True

_OPERATIONS = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
OPERATORS = {name: python_operator(name) for name in (*_OPERATIONS, *floats.COMPARISONS)}
_IN_PLACE = {name: python_operator(f"i{name}") for name in _OPERATIONS}
_BITWISE = ("and", "or", "xor")
_DIVISIONS = ("truediv", "floordiv", "mod")
_USE_JNP_POWER = "Use `jnp.power` to get NaN or infinity"
_NEGATIVE_POWER = "computes a negative power of an int", "Make the base a float, as in `2.0**n`"
_NEGATIVE_SHIFT = "computes a shift by a negative count", "Test the count first"
_WIDER = "Use a float, or turn on `jax_enable_x64`"


def binary(left: Any, name: str, right: Any) -> Any:
    """Computes `left + right` for the name `"add"`, and so on."""
    return _operate(left, name, right, OPERATORS[name])


def in_place(left: Any, name: str, right: Any) -> Any:
    """Computes `left += right` for the name `"add"`, and so on. The caller assigns the result."""
    return _operate(left, name, right, _IN_PLACE[name])


def _operate(left: Any, name: str, right: Any, apply: Callable[[Any, Any], Any]) -> Any:
    """Applies the binary operator `name`, keeping Python's rules for traced Python numbers."""
    if name == "mod" and isinstance(left, str | bytes):
        return text(apply(left, formatted(right)))
    if any(map(is_python_bool, (left, right))) and _are_python_numbers(left, right):
        if name in _BITWISE and all(type(x) is bool or is_python_bool(x) for x in (left, right)):
            return as_python_bool(apply(left, right))
        left = _as_int(left)
        right = _as_int(right)
    if is_traced_number(left) or is_traced_number(right):
        compute = _with_traced_int if tracked(left) or tracked(right) else _with_floats
        result = compute(left, name, right, apply)
        is_bool = name in floats.COMPARISONS and _are_python_numbers(left, right)
        return as_python_bool(result) if is_bool else result
    if type(right) is np.ndarray and isinstance(left, jax.Array):
        right = _current_copy(right)
    elif type(left) is np.ndarray and isinstance(right, jax.Array):
        left = _current_copy(left)
    result = apply(left, right)
    return checked_sum(result) if name == "add" else result


def _are_python_numbers(*values: object) -> bool:
    """Whether plain Python would have a bool, an int or a float for each value, on every path."""
    others = (x for x in values if not is_python_bool(x))
    return all(not isinstance(x, np.generic) and _float_operand(x) is not None for x in others)


def _as_int(value: Any) -> Any:
    """Returns a traced Python bool as the int that arithmetic takes it for."""
    return track(value * 1, PythonInt(0, 1)) if is_python_bool(value) else value


def _current_copy(operand: np.ndarray) -> object:
    """Copies a small NumPy operand, since JAX reads it only as the trace ends, after any edits."""
    if operand.nbytes > config.full_guard_bytes:
        return operand
    key = id(operand), operand.shape, operand.dtype, operand.tobytes()
    if key not in context.numpy_copies:
        context.numpy_copies[key] = operand.copy()
    return context.numpy_copies[key]


def _float_operand(value: object) -> jax.Array | np.ndarray | None:
    """Returns a Python number as `floats.compute` takes it, or None for any other value."""
    number = tracked(value)
    if number and not number.is_partial and is_tracer(value):
        return value
    return floats.bits_behind(int(value) if isinstance(value, np.int64) else value)


def float_bits(*values: object) -> list[Any] | None:
    """Returns the bits that each value has as a float, or None unless all are Python numbers."""
    if any(_float_operand(value) is None for value in values) or not floats.has_wide_floats():
        return None
    as_floats = (x if floats.is_traced_float(x) else binary(x, "mul", 1.0) for x in values)
    return [floats.bits_behind(number) for number in as_floats]


def _with_floats(left: Any, name: str, right: Any, apply: Callable[[Any, Any], Any]) -> Any:
    """Applies an operator with 64-bit floats, if Python would have had two numbers."""
    first = _float_operand(left)
    second = _float_operand(right)
    if (
        first is None
        or second is None
        or name not in floats.OPERATIONS
        or not floats.has_wide_floats()
    ):
        return apply(left, right)
    if name in _DIVISIONS and not is_tracer(right):
        apply(1.0, right)  # It raises for a zero.
    elif name in _DIVISIONS and not tracked(right):
        _RunTimeChecks(is_static=False).zero_divisor(right)
    result = floats.compute(name, first, second)
    exponent = tracked(right)
    is_decay = isinstance(left, float) and 0 < left <= 1 and exponent and exponent.least >= 0
    if name == "pow" and not is_decay:
        what = "computes a power that is complex, or too large"
        _RunTimeChecks(is_static=False).require(
            lambda: _is_real_power(left, right, result), what, _USE_JNP_POWER
        )
    return result


def _is_real_power(base: Any, exponent: Any, power: Any) -> Any:
    """Returns whether Python would have computed `power`: it is finite, or an operand is not."""

    def is_finite(number: Any) -> Any:
        return binary(binary(number, "mul", 0.0), "eq", 0.0)

    return is_finite(power) | ~jnp.asarray(is_finite(base) & is_finite(exponent))


def nearest_int(value: Any) -> jax.Array:
    """Computes `round(value)` for a traced Python float, and checks that the int fits."""
    dtype = jnp.result_type(int)
    least, most = limits_of(dtype)
    _RunTimeChecks(is_static=False).require(
        lambda: binary(value, "ge", least - 0.5) & binary(value, "lt", most + 0.5),
        f"rounds a float that does not fit in {dtype}",
        _WIDER,
    )
    return any_int(floats.rounded(floats.stand_ins[id(value)][1]))


def is_traced_number(value: object) -> bool:
    return bool(tracked(value)) or floats.is_traced_float(value)


def negative(value: Any) -> Any:
    if floats.is_traced_float(value):
        return binary(-1.0, "mul", value)
    return binary(0, "sub", value) if tracked(value) or is_python_bool(value) else -value


def inverted(value: Any) -> Any:
    value = _as_int(value)
    return binary(-1, "sub", value) if tracked(value) else ~value


def _with_traced_int(left: Any, name: str, right: Any, apply: Callable[[Any, Any], Any]) -> Any:
    """Applies an operator to a traced Python int, and tracks the bounds of the result.

    Where the bounds allow an overflow, a zero divisor or a negative power, the program gets a run-
    time check, or the loop is unrolled so that Python computes the number.
    """
    first = int_behind(left)
    second = int_behind(right)
    known = [number for number in (first, second) if number is not None]
    is_static = all(number.is_static for number in known)
    if is_static and any(isinstance(side, np.ndarray | np.floating) for side in (left, right)):
        raise fail(Unroll("NumPy computes with its index"))
    checks = _RunTimeChecks(is_static, any(number.is_partial for number in known))
    is_left_a_number = first or isinstance(left, float | complex) or floats.is_traced_float(left)
    if name in _DIVISIONS and is_left_a_number and second and second.least <= 0 <= second.most:
        checks.zero_divisor(right)
    if first is None or second is None or name == "truediv":
        return _with_floats(left, name, right, apply)
    if name in floats.COMPARISONS:
        return _compared(left, first, name, right, second)
    if name == "pow" and second.least < 0 and second.most <= 0 and not is_static:
        if first.least <= 0 <= first.most:
            checks.require(lambda: (left != 0) | (right == 0), "raises 0 to a negative power")
        return _with_floats(left, name, right, lambda a, b: (a * 1.0) ** (b * 1.0))
    if name in ("pow", "lshift", "rshift") and second.least < 0:
        problem = _NEGATIVE_POWER if name == "pow" else _NEGATIVE_SHIFT
        checks.require(lambda: right >= 0, *problem)
        second = second._replace(least=0, most=max(second.most, 0))
    for side, operand in ((left, first), (right, second)):
        if isinstance(side, np.integer) and not operand.fits(jnp.result_type(int)):
            checks.certain_overflow(int(side))
    result = apply(left, right)
    if not is_tracer(result) or not jnp.issubdtype(result.dtype, jnp.integer):
        return result
    number = result_bounds(first, name, second, result.dtype)
    number = number._replace(is_static=is_static, is_partial=checks.is_partial)
    # With a type as wide as an int would get, only a Python int that must overflow is suspect.
    is_wide = checks.is_partial and result.dtype == jnp.result_type(int)
    is_possible = number.clipped(result.dtype).least in range(number.least, number.most + 1)
    if not number.fits(result.dtype) and not (is_wide and is_possible):
        what = f"computes an int that does not fit in {result.dtype}"
        checks.require(lambda: has_not_wrapped(left, name, right, result), what, _WIDER)
        factors = [side for side in (left, right) if isinstance(side, int) and side > 0]
        if name == "mul" and factors:  # It is a multiple, which may leave room for a sum.
            most = limits_of(result.dtype)[1]
            number = number._replace(most=min(number.most, most - most % factors[0]))
    return track(result, number)


def _compared(left: Any, first: PythonInt, name: str, right: Any, second: PythonInt) -> object:
    """Compares two ints. One that the other's dtype could not hold is beyond all its values."""
    for side, other, number in ((left, right, first), (right, left, second)):
        if not is_tracer(side) and not number.fits(other.dtype):
            return jnp.asarray(OPERATORS[name](first.least, second.least))
    return OPERATORS[name](left, right)


class _RunTimeChecks:
    """Handles an operation whose answer may not be Python's, by a check or by unrolling.

    `is_static` says that unrolling would make the operands Python ints. `is_partial` says that an
    operand is a Python int on only some paths, and an array on the others.
    """

    def __init__(self, is_static: bool, is_partial: bool = False) -> None:
        self._is_static = is_static
        self.is_partial = is_partial

    def _unroll_if_possible(self) -> None:
        if self._is_static:
            raise fail(Unroll("its arithmetic needs Python's ints"))

    def certain_overflow(self, number: int) -> None:
        self._unroll_if_possible()
        raise fail(
            OverflowError(
                f"The code at {calling_line()} computes with {number}, which does not fit in "
                f"{jnp.result_type(int)}, and an int that is known only at run time. {_WIDER}."
            )
        )

    def zero_divisor(self, divisor: Any) -> None:
        if not self.is_partial:
            self.require(
                lambda: binary(divisor, "ne", 0), "divides by zero", "Test the divisor first"
            )

    def require(self, is_safe: Callable[[], Any], what: str, remedy: str = "Use a float") -> None:
        """Adds a check of `is_safe()`, which passes on paths not taken. `what` is the problem."""
        self._unroll_if_possible()
        reason = "a run-time branch or loop has made a Python number a JAX scalar"
        if self.is_partial:
            reason = "a Python int has taken on the type of an array from another path"
            remedy = "Give it one type on every path, with `.astype`"
        safe = jnp.asarray(is_safe())
        taken = is_result_used()
        if taken is not True:
            safe |= ~jnp.asarray(taken)
        message = f"The code {what}, where {reason}. {remedy}."
        context.masked_checks.add(message)
        check(safe, message)
