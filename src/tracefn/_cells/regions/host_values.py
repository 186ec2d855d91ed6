"""Keeps Python's and NumPy's arithmetic on the host, though its operands are a region's inputs.

A **host value** is a Python number or a NumPy array. Take a helper that computes `m / (1 -
0.9**t)`, with an array `m` and an int `t`. The plain cell works out `1 - 0.9**t` in Python, with 64
bits, and only then calls JAX. If `t` were an ordinary tracer, XLA would do that part with 32.

So the tracer for `t` gets a subclass (see `host_tracers`), whose operators do not trace. Each adds
a step to the region's `HostProgram`: first `0.9**t`, then `1 - ...`. When JAX is given the last
result, that becomes a new input of the program. The trace was not passed that input, so it is
abandoned and made again. From then on, each call runs the steps first and passes the value as a
keyword.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._compat.jax.tracers import retype_tracer
from ..._objects.keys import is_numeric_array, strict_key
from .conversions import require_same_conversion
from .errors import NeedsValue

HostStep = Callable[[list[object]], object]
"""Computes one value, from a list of the call's arguments and the values of earlier steps."""

NUMBERS = (int, float, complex)
SIZES = ("shape", "ndim", "size")


def is_host_value(value: object) -> bool:
    """Whether `value` is a Python number, or a NumPy array or scalar, that a program can take."""
    is_plain = type(value) is np.ndarray or isinstance(value, np.generic)
    return type(value) in NUMBERS or (is_plain and is_numeric_array(value))


class HostProgram:
    """The steps that the host runs before each call of a region. All its traces share them."""

    def __init__(self, arguments: int) -> None:
        self.steps: list[HostStep] = []
        self.inputs: dict[str, int] = {}
        """The positions of the values that are passed to the program, by keyword."""
        self._arguments = arguments
        self._positions: dict[Hashable, int] = {}

    def position(self, key: Hashable, step: HostStep) -> int:
        """Returns the index of a step's value in what `run` returns. Adds the step if it is new."""
        if key not in self._positions:
            self._positions[key] = self._arguments + len(self.steps)
            self.steps.append(step)
        return self._positions[key]

    def run(self, arguments: Sequence[object]) -> list[object]:
        """Returns the arguments, followed by the value of each step."""
        values = list(arguments)
        for step in self.steps:
            values.append(step(values))
        return values


@dataclasses.dataclass(eq=False)
class HostValue:
    """The host value that one tracer stands for, and how each call gets that value."""

    trace: "HostTrace"
    real: Any
    """The value in the call that is being traced, or None if that is no longer known."""
    key: Hashable
    """What identifies `step`, so that another trace does not add it again."""
    step: HostStep
    operands: Sequence["HostValue"] = ()
    path: str = ""
    """Where the value is among the arguments or globals. Empty if it comes from `operands`."""
    calls: dict[FrameType, bool] = dataclasses.field(default_factory=dict)
    """The calls into JAX that were given the tracer, and whether each may have returned it."""

    @property
    def may_be_converted(self) -> bool:
        """Whether the tracer may now stand for a JAX array too.

        `jnp.atleast_1d(x)` returns a tracer as it is, where it would have converted a NumPy array.
        After that, nothing tells which of the two the code is using.
        """
        return any(self.calls.values())

    def position(self) -> int:
        return self.trace.program.position(self.key, self.step)

    def sources(self) -> Iterator["HostValue"]:
        """The arguments and globals that this value is computed from."""
        if self.path:
            yield self
        for operand in self.operands:
            yield from operand.sources()


def _keyword_of(position: int) -> str:
    """The keyword under which the program is passed the host's value at `position`."""
    return f"_{position}"


class HostTrace:
    """The host values of one trace.

    `given` has the tracers of the host's results that the program was passed, by keyword.
    `subclass_of` is `host_tracers.host_tracer_class`.
    """

    def __init__(
        self, program: HostProgram, given: Mapping[str, object], subclass_of: Callable[[type], type]
    ) -> None:
        self.program = program
        self.is_complete = True
        """False once the trace has needed an input that it was not given."""
        self.latest: HostValue | None = None
        """The host value that was used last, and so is the likeliest cause of an error."""
        self._tracers: list[object] = []
        self._given = given
        self._subclass_of = subclass_of
        self._tested: set[Hashable] = set()
        self._arrays_made = collections.Counter[Hashable]()

    def add(self, tracer: object, host: HostValue) -> None:
        """Makes `tracer` stand for a host value, until `close`."""
        if id(tracer) not in hosts_by_id:
            is_tracer = isinstance(tracer, jax.core.Tracer)
            if not (is_tracer and retype_tracer(tracer, self._subclass_of)):
                raise NeedsValue("its Python numbers or NumPy arrays cannot be traced")
            self._tracers.append(tracer)
        hosts_by_id[id(tracer)] = host

    def close(self) -> None:
        """Gives each tracer its own class back."""
        for tracer in self._tracers:
            tracer.__class__ = type(tracer).__bases__[-1]
            hosts_by_id.pop(id(tracer)).calls.clear()
        self._tracers.clear()

    def derive(self, function: Callable[..., Any], name: Hashable, *operands: object) -> object:
        """Applies `function` on the host, and adds that as a step. `name` identifies the function.

        Returns a tracer for a numeric result, and a bool or a shape as it is.
        """
        hosts = hosts_among(operand_leaves(operands))
        real = function(*_with_hosts_replaced(operands, lambda host: _read_only(host.real)))
        template = _with_hosts_replaced(operands, lambda host: _StepResult(host.position()))
        # The traced code may go on to change a constant array in place.
        template = _mapped(template, lambda x: np.copy(x) if type(x) is np.ndarray else x)
        key: Hashable = name, strict_key(template, arrays=True)
        if type(real) is np.ndarray:  # Equal steps must not share an array, which can be changed.
            self._arrays_made[key] += 1
            key = key, self._arrays_made[key]

        def step(values: list[object]) -> object:
            return function(
                *_mapped(template, lambda x: values[x] if type(x) is _StepResult else x)
            )

        host = HostValue(self, real, key, step, hosts)
        keyword = _keyword_of(host.position())
        if type(real) is bool or name in SIZES:
            # The trace goes on with the value itself, so it has to be part of the signature.
            self.require(host)
            return real
        if not is_host_value(real):
            raise NeedsValue(f"it makes a {type(real).__name__} from a Python or NumPy value")
        tracer: Any = self._given[keyword] if keyword in self._given else _blank_like(real)
        if keyword in self._given and id(tracer) in hosts_by_id:
            tracer = jnp.copy(tracer)  # Each result is a new object, with a history of its own.
        self.add(tracer, host)
        return tracer

    def require(self, host: HostValue) -> None:
        """Notes that the program depends on a value, which therefore has to be an input."""
        if not host.path and _keyword_of(host.position()) not in self._given:
            self.program.inputs[_keyword_of(host.position())] = host.position()
            self.is_complete = False

    def test_conversion(self, host: HostValue, dtype: np.dtype) -> None:
        """Has each call test that the value gives the same `dtype` after being cut to 32 bits."""
        position = host.position()
        key = require_same_conversion, position, dtype
        if key in self._tested:
            return
        self._tested.add(key)
        try:
            require_same_conversion(host.real, dtype)
        except ArithmeticError:
            raise NeedsValue(f"it converts a 64-bit number to {dtype}") from None
        self.program.position(key, lambda values: require_same_conversion(values[position], dtype))


hosts_by_id: dict[int, HostValue] = {}
"""The host values of all traces under way, by the id of the tracer, which its trace keeps alive."""


def host_of(value: object) -> HostValue | None:
    return hosts_by_id.get(id(value))


def hosts_among(values: Iterable[object]) -> list[HostValue]:
    return list(filter(None, map(host_of, values)))


class _StepResult(int):
    """A placeholder among a step's operands, for the value at this position."""


def operand_leaves(operands: Sequence[object]) -> Iterator[object]:
    """The operands, and the parts of those that are tuples or slices."""
    for operand in operands:
        if type(operand) is slice:
            yield from (operand.start, operand.stop, operand.step)
        elif type(operand) is tuple:
            yield from operand_leaves(operand)
        else:
            yield operand


def _mapped(value: Any, change: Callable[[Any], object]) -> Any:
    """Applies `change` to each of the `operand_leaves` of a value, and keeps its structure."""
    if type(value) is slice:
        return slice(*map(change, (value.start, value.stop, value.step)))
    return tuple([_mapped(x, change) for x in value]) if type(value) is tuple else change(value)


def _with_hosts_replaced(
    operands: tuple[object, ...], value_of: Callable[[HostValue], object]
) -> Any:
    return _mapped(operands, lambda x: value_of(hosts_by_id[id(x)]) if id(x) in hosts_by_id else x)


def _read_only(value: object) -> object:
    """Returns a view of an array, so that a change in place, such as `sort`, raises."""
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def _blank_like(real: Any) -> object:
    """A tracer with the type of `real`, for a value that the program is not yet passed."""
    if type(real) in NUMBERS:
        return jax.device_put(type(real)(0))
    return jnp.broadcast_to(jax.device_put(np.zeros((), real.dtype)), real.shape)
