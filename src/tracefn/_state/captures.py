"""The stateful things that a trace can capture, each of which is read afresh on every call."""

from typing import Any, NamedTuple

from .._base.modes import modes
from .call_time import CallTimeValue
from .variable import Variable


class Passed(NamedTuple):
    """The Variable that a call passes as this leaf."""

    leaf: int


class CallTime(NamedTuple):
    """One array of a value that is evaluated on each call."""

    value: CallTimeValue
    part: int

    def read(self, evaluated: dict[CallTimeValue, list[Any]]) -> Any:
        """`evaluated` holds what this call has evaluated so far."""
        if modes.frame is not None:
            return self.value.read_part(self.part)
        if self.value not in evaluated:
            evaluated[self.value] = self.value.arrays()
        return evaluated[self.value][self.part]


def is_state(capture: Any) -> bool:
    """Whether the body saw this capture through a handle."""
    return isinstance(capture, Variable | Passed | CallTime)
