"""Runs a program with XLA off: one primitive at a time, into its calls, branches and loops.

This serves `jit_compile=False`. Since each primitive is seen with its real operands, the same
interpreter rule also logs them for `record_ops`, and looks for NaNs for `check_numerics`.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.describe import array_text
from .._base.errors import CheckError
from .._base.jax_types import AnyJaxpr, Equation
from .._base.modes import XlaSwitch, modes, using
from .._jaxprs.elementwise import ELEMENTWISE
from .._jaxprs.interpreter import bind, equations, evaluate, evaluate_closed
from .._jaxprs.nested import (
    CALLS,
    CONTROL_FLOW,
    CUSTOM_DERIVATIVES,
    advance_lanes,
    called_jaxpr,
    split_scan,
    split_while,
)
from .._objects.keys import any_tracer, is_token
from .._objects.source.lines import SourceLine, equation_line
from .._objects.transfers import on_host
from .recording import record, record_primitive

_CALL_SCOPE = re.compile(r"tracefn_call_(\d+)")


def call_scope(switch: XlaSwitch) -> contextlib.AbstractContextManager[object]:
    """Marks an inner Function's call in the outer trace, so that a replay can ask its switch."""
    return jax.named_scope(f"tracefn_call_{switch.number}")


def _switch_of(equation: Equation) -> XlaSwitch | None:
    """The XLA switch of the inner Function that `equation` calls, if it calls one."""
    numbers = _CALL_SCOPE.findall(str(equation.source_info.name_stack))
    return XlaSwitch.live.get(int(numbers[-1])) if numbers else None


def has_callbacks(jaxpr: AnyJaxpr) -> bool:
    """Whether running `jaxpr` does anything but compute its outputs."""
    return bool(jaxpr.effects) or any("callback" in e.primitive.name for e in equations(jaxpr))


def replay(name: str, jaxpr: AnyJaxpr, inputs: Sequence[jax.typing.ArrayLike]) -> list[Any]:
    """Runs an open jaxpr op by op, and returns its outputs."""
    rule = _Replay(name)
    outputs = list(map(_as_array, evaluate(jaxpr, (), list(map(_as_array, inputs)), rule)))
    if rule.nan_from_infinity is not None and any(map(_has_nan, outputs)):
        raise CheckError(rule.nan_from_infinity)
    return outputs


def _as_array(value: Any) -> jax.Array:
    is_jaxs = isinstance(value, jax.Array | jax.Ref | jax.core.Tracer) or is_token(value)
    return value if is_jaxs else jnp.array(value)


def record_compiled(name: str, jaxpr: Any, inputs: Sequence[jax.typing.ArrayLike]) -> None:
    """Logs the primitives that the executable of an open jaxpr is about to run."""
    branches = any(e.primitive.name in ("cond", "while") for e in equations(jaxpr))
    if branches and not has_callbacks(jaxpr) and not any_tracer(inputs):
        with using(check_numerics=False):
            evaluate(jaxpr, (), inputs, _Replay(name, only_logs=True))
    else:
        _record_without_running(jaxpr, compiled=True)


def _record_without_running(jaxpr: AnyJaxpr, compiled: bool) -> None:
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        _record_equation(equation, compiled)


def _record_equation(equation: Equation, compiled: bool) -> None:
    name = equation.primitive.name
    if name == "jit" and _switch_of(equation) is not None:
        record("function", equation.params["name"], equation.invars, compiled)
    if name in CALLS or name in CUSTOM_DERIVATIVES or name in ("remat2", "scan"):
        for _ in range(equation.params.get("length", 1)):
            _record_without_running(called_jaxpr(equation), compiled)
    else:
        record_primitive(equation, compiled)


class _Replay:
    """The interpreter's rule for XLA off.

    With `only_logs`, it repeats a compiled run to learn which branches that takes. The methods for
    control flow return None to have the equation run as one primitive.
    """

    def __init__(self, name: str, only_logs: bool = False) -> None:
        self._functions = [name]
        self._only_logs = only_logs
        self._callers: list[Equation] = []
        self.nan_from_infinity: str | None = None
        """The message for the first NaN that was made from an infinity. It is raised only if a NaN
        reaches the result, since code such as `logaddexp` makes one and then drops it."""

    def __call__(
        self, equation: Equation, operands: list[jax.Array]
    ) -> Sequence[jax.typing.ArrayLike]:
        name = equation.primitive.name
        if name in CALLS:
            return self._call(equation, operands)
        # Stepping inside would lose a custom derivative, or what a checkpoint saves.
        if (name in CUSTOM_DERIVATIVES or name == "remat2") and not any_tracer(operands):
            return self._inside(equation, called_jaxpr(equation), operands)
        if name in CONTROL_FLOW:
            results = getattr(self, f"_{name}")(equation, operands)
            if results is not None:
                return results
        if modes.recorders:
            _record_equation(equation, self._only_logs)
        results = bind(equation, operands)
        if modes.check_numerics:
            self._check_numerics(equation, operands, results)
        return results

    def _inside(self, equation: Equation, jaxpr: Any, operands: Sequence[jax.Array]) -> list[Any]:
        """Runs a jaxpr that is nested in `equation`."""
        earlier = self.nan_from_infinity
        with _pushed(self._callers, equation):
            results = evaluate_closed(jaxpr, operands, self)
        if self.nan_from_infinity is not earlier and not any(map(_has_nan, results)):
            self.nan_from_infinity = earlier
        return results

    def _call(
        self, equation: Equation, operands: list[jax.Array]
    ) -> Sequence[jax.typing.ArrayLike]:
        """Steps into a call, unless it is that of an inner Function whose own switch has XLA on."""
        jaxpr = called_jaxpr(equation)
        switch = _switch_of(equation)
        if switch is None:
            return self._inside(equation, jaxpr, operands)
        name = equation.params["name"]
        compiled = self._only_logs or switch.compiled
        if modes.recorders:
            record("function", name, equation.invars, compiled)
        if compiled and not self._only_logs:
            if modes.recorders:
                record_compiled(name, jaxpr.jaxpr, [*jaxpr.consts, *operands])
            return bind(equation, operands)
        with _pushed(self._functions, name):
            return self._inside(equation, jaxpr, operands)

    def _cond(self, equation: Equation, operands: list[jax.Array]) -> list[jax.Array] | None:
        if any_tracer(operands[:1]) or equation.params.get("branches_platforms"):
            return None
        return self._inside(equation, equation.params["branches"][int(operands[0])], operands[1:])

    def _while(self, equation: Equation, operands: list[jax.typing.ArrayLike]) -> list[Any]:
        test_consts, consts, carried = split_while(equation, operands)
        while True:
            (going,) = self._inside(equation, equation.params["cond_jaxpr"], test_consts + carried)
            if isinstance(going, jax.core.Tracer):  # Under `vmap` or `jit`: JAX runs the rest.
                return bind(equation, test_consts + consts + carried)
            if not np.any(on_host(going)):
                return carried
            advanced = self._inside(equation, equation.params["body_jaxpr"], consts + carried)
            carried = advance_lanes(going, advanced, carried)

    def _scan(self, equation: Equation, operands: list[jax.typing.ArrayLike]) -> list[Any] | None:
        """Runs a `scan` as a Python loop. Returns None if it is empty or scans over a ref."""
        params = equation.params
        consts, carried, scanned = split_scan(equation, operands)
        if not params["length"] or any(isinstance(array, jax.Ref) for array in scanned):
            return None
        rows: list[Any] = [None] * params["length"]
        for index in range(len(rows))[:: -1 if params["reverse"] else 1]:
            row = [jax.lax.dynamic_index_in_dim(x, index, keepdims=False) for x in scanned]
            results = self._inside(equation, params["jaxpr"], consts + carried + row)
            rows[index] = results[len(carried) :]
            carried = results[: len(carried)]
        return carried + [jnp.stack(column) for column in zip(*rows, strict=True)]

    def _check_numerics(
        self, equation: Equation, operands: Sequence[jax.Array], results: Any
    ) -> None:
        """Raises if `equation` made a NaN or an infinity from finite operands."""
        bad = next((result for result in results if is_finite(result) is False), None)
        if bad is None:
            return
        made = _made_from_finite(equation, operands, bad)
        if made.size:
            what = "a NaN" if np.isnan(made).any() else "an infinity"
            raise CheckError(self._blame(equation, operands, f"{what} from finite inputs"))
        if (
            not self.nan_from_infinity
            and any(map(_has_nan, results))
            and not any(map(_has_nan, operands))
        ):
            self.nan_from_infinity = self._blame(
                equation, operands, "a NaN from an infinity in its inputs"
            )

    def _blame(self, equation: Equation, operands: Sequence[jax.Array], what: str) -> str:
        lines = (equation_line(e) for e in [equation, *reversed(self._callers)])
        line: SourceLine | None = next(filter(None, lines), None)
        return (
            f"`{equation.primitive.name}` made {what} "
            f"({', '.join(array_text(np.shape(x), jnp.result_type(x)) for x in operands)})"
            + (f"\n  at {line}" if line else "")
            + f"\n  in {' → '.join(self._functions)}"
        )


def is_finite(value: object) -> bool | None:
    """Whether `value` has no NaN or infinity. None if it is traced, and not known yet."""
    if is_token(value) or isinstance(value, jax.Ref):
        return True
    if not jnp.issubdtype(jax.typeof(value).dtype, jnp.inexact):
        return True
    numbers = _numbers_behind(value)
    return None if numbers is None else bool(np.isfinite(numbers).all())


def _made_from_finite(equation: Equation, operands: Sequence[object], result: object) -> np.ndarray:
    """The NaNs and infinities in `result` that no NaN or infinity among the operands explains."""
    numbers = on_host(_numbers_behind(result))
    is_new = ~np.isfinite(numbers)
    for not_finite in (on_host(_numbers_behind(x)) for x in operands if is_finite(x) is False):
        is_aligned = equation.primitive.name in ELEMENTWISE and not_finite.shape == numbers.shape
        is_new &= np.isfinite(not_finite) if is_aligned else False
    return numbers[is_new]


def _has_nan(value: object) -> bool:
    return is_finite(value) is False and bool(np.isnan(on_host(_numbers_behind(value))).any())


def _numbers_behind(value: object) -> np.ndarray | None:
    """The numbers in `value`, or None. Under `jax.grad` or `jax.vmap` even a tracer has them."""
    if isinstance(value, jax.core.Tracer):
        value = _all_lanes(jax.lax.stop_gradient(value))
    return None if isinstance(value, jax.core.Tracer) else on_host(value)


@jax.custom_batching.custom_vmap
def _all_lanes(value: jax.Array) -> jax.Array:
    return value


# Every lane gets the values of all of them, which are then no longer batched.
_all_lanes.def_vmap(lambda size, batched, value: (_all_lanes(value), False))


@contextlib.contextmanager
def _pushed(stack: list[Any], item: Equation | str) -> Iterator[None]:
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()
