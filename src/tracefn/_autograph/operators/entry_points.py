"""The names that converted code calls, as `flow__.name`. Some are only imported here.

On Python values each operator does just what Python would. An operator that picks a block returns
it for the converted code to call, which keeps our frames out of tracebacks and off the recursion
limit.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType, TracebackType
from typing import Any

import jax
import jax.numpy as jnp

from ..._base.modes import modes
from ..._compat.frames import frame_at_depth, stack
from ..._compat.jax.messages import shows_a_tracer
from ..._compat.jax.versions import InconclusiveDimensionOperation
from ..._objects.attributes import ABSENT
from ..._objects.classify import Author, author_of
from ..._objects.source.lines import calling_line, warn_at
from ..._objects.storage.holders import ClosureVariable
from ..._objects.storage.places import Place
from ..._shapes.symbolic import is_watching, length
from ..._state.checks import check
from .. import callables
from ..context import (
    Site,
    Unroll,
    Unset,
    context,
    fail,
    handler_of,
    note_unconverted,
    raise_swallowed_failure,
)
from .aliases import check_aliases
from .conditions import truth
from .control_flow.branches import branch, nothing, resume
from .control_flow.jumps import Block, Exit, Jump
from .control_flow.loops import for_, while_
from .control_flow.sequences import sequence
from .messages import side_effect_error
from .values.arithmetic import binary, in_place, inverted, negative
from .values.builtins import BUILTINS
from .values.introspection import (
    as_python_bool,
    classified,
    formatted,
    guarded_builtin,
    identical,
    identified,
    iterated,
)
from .values.symbolic_indices import indexed
from .values.texts import text

__tracebackhide__ = True

BREAK = Jump.certain(Exit.BREAK)
CONTINUE = Jump.certain(Exit.CONTINUE)
unset = Unset

_TRACER_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_Thunk = Callable[[], Any]


class scope:
    """The context around the body of a converted function.

    When the body ends, it raises any failure that the user's code swallowed on the way.
    """

    def __enter__(self) -> None:
        context.reset_if_idle()
        # Cleanup code may call this function while an earlier failure is on its way out.
        self._earlier = context.failure
        context.failure = None
        context.frames.append(frame_at_depth(1))

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                raise_swallowed_failure()
                check_aliases()
            else:
                note_unconverted(error)
        finally:
            frame = context.frames.pop()
            if context.failure is None or _ends_a_trace(frame):
                context.failure = self._earlier
            context.reset_if_idle()


def _ends_a_trace(frame: FrameType) -> bool:
    """Whether `frame` is the body of an inner Function, which may recover by tracing again."""
    outer = context.frames[-1] if context.frames else frame
    callers = itertools.takewhile(lambda caller: caller is not outer, stack(frame))
    return any(author_of(caller) is Author.TRACEFN for caller in callers)


def caught(handler: str) -> None:
    """Starts each `except` clause, and raises if it must not run. `handler_of` gives `handler`."""
    error = sys.exception()
    raise_swallowed_failure()
    if context.indexed_scans:
        raise fail(Unroll("it catches an exception, which a traced index may have caused"))
    if context.open_blocks and isinstance(error, jax.errors.JAXTypeError):
        raise fail(error)
    _note_swallowed(error, handler)


def _note_swallowed(error: BaseException | None, handler: str) -> None:
    """Raises or warns if the user's code swallows an error that only tracing causes."""
    if isinstance(error, InconclusiveDimensionOperation) and handler != "aware":
        raise fail(error)
    if not isinstance(error, _TRACER_ERRORS) or handler == "aware" or modes.frame is None:
        return
    line = calling_line()
    message = (
        f"The code at {line} swallows an error that only tracing raises, so it goes another way "
        "than on real values. If that is meant, catch `jax.errors.ConcretizationTypeError`."
    )
    if handler == "broad":
        error.add_note(message)
        raise fail(error)
    warn_at(RuntimeWarning(message), line)


class _Suppress(contextlib.suppress):
    """A `contextlib.suppress` that is checked like an `except` clause."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        super().__init__(*kinds)
        self._handler = handler_of([kind.__name__ for kind in kinds])

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        is_swallowed = bool(super().__exit__(kind, error, traceback))
        if is_swallowed:
            caught(self._handler)
        return is_swallowed


def read(value: object) -> Any:
    """Returns the value of a local variable that blocks share, or raises if it has none."""
    if type(value) is not Unset:
        return value
    if value.explain is None:
        raise UnboundLocalError(
            f"cannot access local variable {value.name!r} where it is not associated with a value"
        )
    error = value.explain()
    raise fail(type(error)(f"{error} It is used at {calling_line()}."))


def assign(variable: FunctionType, value: object) -> Any:
    """Does `name := value` from inside a lambda of our making. `variable` is `lambda: name`."""
    if variable.__closure__:
        variable.__closure__[0].cell_contents = value
    else:
        variable.__globals__[variable.__code__.co_names[0]] = value
    return value


class _Locals(dict[str, Any]):
    """`locals()` without the names that a run-time branch or loop left with no one value."""

    def __init__(self, variables: dict[str, object]) -> None:
        super().__init__({k: v for k, v in variables.items() if type(v) is not Unset})
        self._unusable = {k: v for k, v in variables.items() if type(v) is Unset and v.explain}

    def __missing__(self, name: str) -> object:
        read(self._unusable.get(name))
        raise KeyError(name)


def locals_(function: Any, variables: FunctionType) -> _Locals:
    """Replaces `locals()`. `variables` is a lambda that closes over each of them."""
    if function is not locals:
        return callee(function)()
    cells = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
    values = {name: Place(ClosureVariable(cell, name)).get() for name, cell in cells}
    return _Locals({name: value for name, value in values.items() if value is not ABSENT})


def callee(function: Any) -> Any:
    """Returns what converted code calls in place of `function`."""
    if function is next and context.open_blocks:
        return _next
    if function is contextlib.suppress:
        return _Suppress
    if function is len and is_watching():
        return length
    if function is map:
        return _map
    return _replacement(function) or callables.callee(function)


def _replacement(function: object) -> Callable[..., object] | None:
    """Returns the version of a builtin that knows about traced Python numbers, if it has one."""
    return guarded_builtin(function) or BUILTINS.get(id(function))


def _map(function: object, /, *items: Iterable[object], **options: object) -> object:
    return callables.callee(map)(_replacement(function) or function, *items, **options)


def _next(iterator: Any, /, *default: Any) -> object:
    """Replaces `next` in a run-time block, which may advance only the iterators that it made."""
    block = context.open_blocks[-1]
    label = block.iterators.get(id(iterator))
    if label is not None:
        raise fail(side_effect_error(f"the iterator `{label}`", block.site))
    return next(iterator, *default)


def return_(value: object) -> Jump:
    return Jump.certain(Exit.RETURN, {None: value})


def result(jump: Jump | None, site: Site) -> Any:
    """Returns the value that a function returns, given how its body ended."""
    ended = resume(jump, Exit.NEXT, lambda: return_(None), site)
    return ended and ended.exits[Exit.RETURN][None]


def if_(test: object, body: Block, orelse: Block, site: Site) -> Block:
    """Returns the block to run for an `if`: one side, or a run-time branch between both."""
    condition = truth(test)
    if isinstance(condition, bool):
        return body if condition else orelse
    return functools.partial(branch, condition, body, orelse, site, (body, orelse))


def after(jump: Jump | None, rest: Block, site: Site) -> Block:
    """Returns the block to run for `rest`, the statements after one that may have jumped."""
    return rest if jump is None else functools.partial(resume, jump, Exit.NEXT, rest, site, [rest])


def choose(test: object, body: _Thunk, orelse: _Thunk, site: Site) -> _Thunk:
    """Returns the function that evaluates `body() if test else orelse()`."""
    condition = truth(test)
    if isinstance(condition, bool):
        return body if condition else orelse
    return lambda: result(
        branch(condition, lambda: return_(body()), lambda: return_(orelse()), site, (body, orelse)),
        site,
    )


def and_(first: object, rest: _Thunk, site: Site) -> object:
    return choose(first, rest, lambda: first, site)()


def or_(first: object, rest: _Thunk, site: Site) -> object:
    return choose(first, lambda: first, rest, site)()


def not_(value: object) -> jax.typing.ArrayLike:
    condition = truth(value)
    if isinstance(condition, bool):
        return not condition
    return as_python_bool(jnp.logical_not(condition))


def holds(test: object, message: _Thunk, site: Site) -> bool:
    """Evaluates the test of an `assert`. A traced one becomes a check, and passes for now."""
    condition = truth(test)
    if isinstance(condition, bool):
        return condition
    try:
        said = message()
    except (TypeError, LookupError):
        context.failure = None
        said = None  # It needs the values, as `f"{x:.2f}"` does, or a test that has failed.
    is_usable = said is not None and not shows_a_tracer(str(said))
    shown = f": {said}" if is_usable else ""
    check(condition, f"Assertion failed at {site.line}{shown}")
    return True
