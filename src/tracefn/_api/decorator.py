"""`tracefn.function`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from .._base.options import Options
from .._signatures.input_signature import checked_signature
from .function import Function


class _Options(TypedDict, total=False):
    """The options of `function`, for type checkers and editors."""

    input_signature: Sequence[object] | Mapping[str, object] | None
    reduce_retracing: bool
    jit_compile: bool
    autograph: bool
    dynamic: Iterable[str] | bool
    pad: bool | Sequence[int]
    max_traces: int | None
    donate_argnames: Iterable[str]
    in_shardings: object
    out_shardings: object
    assume_constant: Iterable[str]
    roll_loops: bool


_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@overload
def function(
    fn: Callable[_Parameters, _Result], **options: Unpack[_Options]
) -> Function[_Parameters, _Result]: ...
@overload
def function(
    fn: None = None, **options: Unpack[_Options]
) -> Callable[[Callable[_Parameters, _Result]], Function[_Parameters, _Result]]: ...
def function(
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[object] | Mapping[str, object] | None = None,
    reduce_retracing: bool = False,
    jit_compile: bool = True,
    autograph: bool = True,
    dynamic: Iterable[str] | bool = (),
    pad: bool | Sequence[int] = False,
    max_traces: int | None = None,
    donate_argnames: Iterable[str] = (),
    in_shardings: Any = None,
    out_shardings: Any = None,
    assume_constant: Iterable[str] = (),
    roll_loops: bool = False,
) -> Function | Callable[[Callable[..., Any]], Function]:
    """Makes a `Function`: `fn`, traced once per signature and compiled by XLA.

        @tracefn.function(dynamic=("lr",))
        def step(w, grad, lr):
            return w - lr * grad

    Arrays key a trace on their shape and dtype, and Python values on their value. Python side
    effects happen only while tracing, unless the body stores an array: then its changes to objects
    happen on every call. A change to a global that the body reads retraces.

    Args:
        input_signature: A spec for each parameter, or a dict of specs for some of them.
        reduce_retracing: Generalises a size that has varied, so that one trace serves all.
        jit_compile: False replays the trace primitive by primitive.
        autograph: Turns `if`, `while` and `for` on traced values into run-time control flow.
        dynamic: Parameters or paths whose Python numbers are passed at run time. True is all.
        pad: Rounds varying sizes up to buckets, with exact results. A list gives the buckets.
        max_traces: Raises `BudgetError` beyond this many. A compile with no trace counts too.
        donate_argnames: Parameters whose arrays XLA may overwrite.
        in_shardings: As for `jax.jit`, or a dict by parameter name.
        out_shardings: As for `jax.jit`.
        assume_constant: Paths, such as `"vocab"`, under which nothing will change. They are
            neither guarded nor warned of.
        roll_loops: Compiles a Python loop whose turns are the same program as one `lax.scan`.
    """
    options: dict[str, Any] = {name: value for name, value in locals().items() if name != "fn"}
    if fn is not None:
        return Function(fn, **options)
    options["input_signature"] = checked_signature(input_signature)
    return functools.partial(Function, **vars(Options(**options)))
