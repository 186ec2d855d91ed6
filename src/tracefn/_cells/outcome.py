"""Carries the names that a run cell assigned out of its trace.

Arrays become the program's outputs. All else is kept with the trace and copied for each run, so
that changing it in the notebook does not alter what the next run gives.
"""

import contextlib
import copy
import dataclasses
import types
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any

import jax

from .._base.jax_messages import shows_a_tracer
from .._base.jax_types import is_symbolic
from .._objects.classify import is_users
from .._objects.trees import Flattener, Structure
from .._objects.walk import holds_traced_value, reachable, referents
from .._state.variable import Variable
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
        self.shared = shared
        self.met: dict[int, object] = {}

    def get(self, key: int, default: Any = None) -> Any:
        if key in self.shared:
            return self.met.setdefault(key, self.shared[key])
        return super().get(key, default)


class Rest:
    """All that a run cell leaves in the notebook besides its arrays."""

    def __init__(self) -> None:
        self.unknown: list[str] = []
        """Names that run-time paths leave with values of different types."""
        self.unbound: list[str] = []
        self._positions: dict[str, int] = {}
        """Names for one object share a position, so that they still do afterwards."""
        self._aliases: dict[str, str] = {}
        self._values: list[tuple[Structure | None, list[object]]] = []
        self._shared: Mapping[int, object] = {}
        self._conditional: list[str] = []
        self._sizes: Collection[int] = ()

    def pack(
        self,
        values: Mapping[str, object],
        arguments: Mapping[str, object],
        shared: Iterable[object],
        conditions: Mapping[str, object],
    ) -> CellResult:
        """`conditions` tell whether names were assigned, where that is known only at run time."""
        arrays: list[Any] = list(conditions.values())
        self._conditional = list(conditions)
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
        values |= {name: arguments[parameter] for name, parameter in self._aliases.items()}
        skipped = {name for name, ran in zip(self._conditional, arrays, strict=False) if not ran}
        return {name: value for name, value in values.items() if name not in skipped}


def _is_output(leaf: object) -> bool:
    is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, Variable)
    return is_array or is_symbolic(leaf)


def _taken_apart(name: str, value: object, memo: _Memo) -> tuple[list[object], Structure | None]:
    """A value with nothing traced in it stays whole."""
    if memo.get(id(value)) is not None:
        return [value], None
    leaves, structure = [value], None
    with contextlib.suppress(TypeError, ValueError):  # Such as a cycle.
        flat = Flattener(as_found=True)
        flat.add(name, value)
        if any(map(_is_output, flat.leaves)):
            leaves, structure = flat.leaves, flat.structure()
    if has_text_of_a_tracer(value, memo.shared):
        raise _refusal(name, "text that was made from a traced value, not from its numbers")
    for leaf in leaves:
        if not _is_output(leaf) and holds_traced_value(leaf):
            raise _refusal(name, f"a {type(leaf).__name__} that hides a traced value")
    return leaves, structure


def has_text_of_a_tracer(value: object, earlier: Container[int]) -> bool:
    return any(isinstance(text, str) and shows_a_tracer(text) for text in _texts(value, earlier))


def _texts(value: object, earlier: Container[int]) -> Iterator[object]:
    """All that `value` holds, apart from what the notebook had before."""

    def parts(part: object) -> list[object]:
        is_closed = isinstance(part, jax.Array) or callable(part) or id(part) in earlier
        return [] if is_closed else [*referents(part), *(part if type(part) is dict else ())]

    yield value
    for holder in reachable([value], parts):
        yield from parts(holder)


def _copy(value: object, memo: _Memo) -> object:
    if isinstance(value, Variable) or (callable(value) and not is_users(type(value))):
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
