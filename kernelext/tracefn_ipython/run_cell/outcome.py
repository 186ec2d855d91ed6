"""Carries the names that a run cell assigned out of its trace.

Arrays become the program's outputs. All else is kept with the trace and copied for each run, so
that changing it in the notebook does not alter what the next run gives.
"""

import contextlib
import copy
import dataclasses
import types
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax

import tracefn
from tracefn._notebook import Structure, flatten, holds_traced_value, is_symbolic, is_users

from .reach import functions_in

SHOWN = "_tracefn_value"
"""The name under which the value of a last expression travels."""


@dataclasses.dataclass(frozen=True)
class CellResult:
    """What a run cell's body returns."""

    arrays: list[Any]
    rest: "Rest"


class _Output(int):
    """In place of the array at this position."""


class _Memo(dict[int, Any]):
    """Has `deepcopy` leave the notebook's own objects as they are, and notes which it met."""

    def __init__(self, shared: Mapping[int, object]) -> None:
        self._shared = shared
        self.met: dict[int, object] = {}

    def get(self, key: int, default: Any = None) -> Any:
        if key in self._shared:
            return self.met.setdefault(key, self._shared[key])
        return super().get(key, default)


class Rest:
    """All that a run cell leaves in the notebook besides its arrays."""

    def __init__(self) -> None:
        self.unknown: list[str] = []
        """Names that only some run-time paths assign."""
        self.unbound: list[str] = []
        self._positions: dict[str, int] = {}
        """Names for one object share a position, so that they still do afterwards."""
        self._aliases: dict[str, str] = {}
        self._values: list[tuple[Structure | None, list[object]]] = []
        self._shared: Mapping[int, object] = {}
        self._sizes: Collection[int] = ()

    def pack(
        self,
        values: Mapping[str, object],
        arguments: Mapping[str, object],
        shared: Iterable[object],
    ) -> CellResult:
        arrays: list[Any] = []
        parameters = {id(value): name for name, value in arguments.items()}
        seen: dict[int, int] = {}
        memo = _Memo({id(value): value for value in shared})
        for name, value in values.items():
            if id(value) in parameters:
                self._aliases[name] = parameters[id(value)]
                continue
            self._positions[name] = seen.setdefault(id(value), len(self._values))
            if self._positions[name] < len(self._values):
                continue
            leaves, structure = _taken_apart(name, value, memo)
            for index, leaf in enumerate(leaves):
                if _is_output(leaf):
                    leaves[index] = _Output(len(arrays))
                    arrays.append(leaf)
                else:
                    leaves[index] = _copy(leaf, memo)
            self._values.append((structure, leaves))
        self._shared = memo.met
        self._sizes = {i for i, array in enumerate(arrays) if is_symbolic(array)}
        return CellResult(arrays, self)

    def unpack(self, arrays: list[Any], arguments: Mapping[str, object]) -> dict[str, Any]:
        memo, built = _Memo(self._shared), []
        arrays = [int(x) if index in self._sizes else x for index, x in enumerate(arrays)]
        for structure, kept in self._values:
            leaves = [arrays[x] if type(x) is _Output else _copy(x, memo) for x in kept]
            built.append(leaves[0] if structure is None else structure.build(leaves)[0])
        values = {name: built[position] for name, position in self._positions.items()}
        return values | {name: arguments[parameter] for name, parameter in self._aliases.items()}


def _is_output(leaf: object) -> bool:
    is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, tracefn.Variable)
    return is_array or is_symbolic(leaf)


def _taken_apart(name: str, value: object, memo: _Memo) -> tuple[list[object], Structure | None]:
    """A value with nothing traced in it stays whole."""
    if memo.get(id(value)) is not None:
        return [value], None
    leaves, structure = [value], None
    with contextlib.suppress(TypeError, ValueError):  # Such as a cycle.
        parts, shape = flatten(value, name)
        if any(map(_is_output, parts)):
            leaves, structure = parts, shape
    for leaf in leaves:
        if not _is_output(leaf) and holds_traced_value(leaf):
            raise _refusal(name, f"a {type(leaf).__name__} that hides a traced value")
    return leaves, structure


def _copy(value: object, memo: _Memo) -> object:
    if isinstance(value, tracefn.Variable) or (callable(value) and not is_users(type(value))):
        return value
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Such as a module, or a device.
        return value


def require_portable(name: str, value: object, cell: types.CodeType, own: Collection[str]) -> None:
    """Raises for a value that would not behave in the notebook as the plain cell's would."""
    if isinstance(value, types.GeneratorType):
        raise _refusal(name, "a generator, which a later run could not start again")
    for function in filter(None, functions_in([value])):
        code = function.__code__
        used = [variable for variable in code.co_freevars if variable in own]
        if code.co_filename == cell.co_filename and used:
            raise _refusal(name, f"a function tied to the traced cell's `{used[0]}`")


def _refusal(name: str, what: str) -> TypeError:
    if name == SHOWN:
        return TypeError(f"The cell's last expression holds {what}. Show it in another cell.")
    return TypeError(
        f"The cell leaves `{name}` holding {what}. Make it in another cell, or end this one with "
        f"`del {name}`."
    )
