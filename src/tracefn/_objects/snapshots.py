"""Notices, and undoes, what some code does to the Python objects that it can reach."""

import collections
import functools
import gc
import io
import sys
import types
from collections.abc import Callable, Iterable, MappingView
from typing import NamedTuple

import jax
import numpy as np

from .kinds import ANY_NAME, writes_in_place
from .places import ABSENT, ClosureVariable, Contents, Holder, Place, contents_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, types.CodeType})
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_SEE_THROUGH = (property, staticmethod, classmethod, types.MappingProxyType, frozenset, MappingView)
# Larger NumPy arrays are copied only if the code that was reached may write to them.
COPY_LIMIT_BYTES = 1 << 20


class _HiddenState(NamedTuple):
    """State that has no places: it can be compared, and perhaps put back, only as a whole."""

    label: str
    read: Callable[[], object]
    saved: object
    restore: Callable[[], object] | None


class Snapshot:
    """The state of all that can be reached from `roots`, which are (label, object) pairs.

    It knows containers, closures, methods and NumPy arrays. Whether to look inside a function, a
    class or any other object is for a subclass to say, in `visit_object`.
    """

    limit = sys.maxsize
    """How many objects it visits at most."""

    def __init__(
        self, roots: Iterable[tuple[str, object]], codes: Iterable[types.CodeType] = ()
    ) -> None:
        self.seen: dict[int, object] = {}
        self._held: list[tuple[Holder, Contents]] = []
        self._states: list[_HiddenState] = []
        self._large_arrays: list[tuple[str, np.ndarray]] = []
        self._written_names = {name for code in codes for name in writes_in_place(code)}
        self._pending = collections.deque(roots)
        while self._pending and len(self.seen) < self.limit:
            label, value = self._pending.popleft()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self.visit(label, value)
        self._watch_large_arrays()

    def note_code(self, code: types.CodeType) -> None:
        """Notes code that may run while the snapshot is kept."""
        self._written_names |= writes_in_place(code)

    def _watch_large_arrays(self) -> None:
        for label, array in self._large_arrays:
            if self._written_names & {ANY_NAME, label.rpartition(".")[2]}:
                self._watch_array(label, array)

    def _watch_array(self, label: str, array: np.ndarray) -> None:
        array = np.asarray(array)
        saved = array.tobytes()

        def restore() -> None:
            np.copyto(array, kept)

        kept = (
            array.copy() if array.dtype.hasobject else np.ndarray(array.shape, array.dtype, saved)
        )
        self._states.append(_HiddenState(f"`{label}`", array.tobytes, saved, restore))

    def visit(self, label: str, value: object) -> None:
        kind = type(value)
        if kind in _ATOMS or issubclass(kind, jax.core.Tracer | io.IOBase):
            return
        if kind is types.CellType:
            self.hold(ClosureVariable(value, label))
        elif kind in _METHODS:
            self.reach(label, [getattr(value, name, None) for name in ("__self__", "__func__")])
        elif isinstance(value, functools.partial):
            self.reach(label, [value.func, *value.args, *value.keywords.values()])
        elif issubclass(kind, _SEE_THROUGH):
            self.reach(label, gc.get_referents(value))
        else:
            self._visit_contents(label, value)
            self.visit_object(label, value)

    def _visit_contents(self, label: str, value: object) -> None:
        if holder := contents_of(value, label):
            self.hold(holder)
        elif isinstance(value, tuple):
            for index, item in enumerate(tuple.__iter__(value)):
                self.reach(f"{label}[{index}]", [item])
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            if value.nbytes <= COPY_LIMIT_BYTES:
                self._watch_array(label, value)
            else:
                self._large_arrays.append((label, value))

    def visit_object(self, label: str, value: object) -> None:
        """Calls `hold`, `reach` and `watch` for whatever else in `value` is to be watched."""

    def hold(self, holder: Holder, follows: Callable[[object], bool] = lambda _: True) -> None:
        """Watches a holder's places, and goes on to the values of the keys that it `follows`."""
        contents = holder.read()
        self._held.append((holder, contents))
        self._pending += [
            (holder.name(key), value)
            for key, value in contents.items()
            if type(value) not in _ATOMS and follows(key)
        ]

    def reach(self, label: str, values: Iterable[object]) -> None:
        self._pending += [(label, value) for value in values if type(value) not in _ATOMS]

    def watch(
        self, label: str, read: Callable[[], object], restore: Callable[[], object] | None = None
    ) -> None:
        self._states.append(_HiddenState(label, read, read(), restore))

    def changes(self) -> dict[Place, object]:
        """The places that hold something else now, with what they hold."""
        changed = {}
        for holder, before in self._changed_holders():
            now = holder.read() if holder.has_places else before
            for key in before | now:
                value = now.get(key, ABSENT)
                if value is not before.get(key, ABSENT) and not holder.is_cache(key):
                    changed[Place(holder, key)] = value
        return changed

    def other_change(self) -> str | None:
        """A few words for something that has changed, though none of its places has."""
        for holder, before in self._changed_holders():
            if not holder.has_places:
                return f"`{holder.label}`"
            now = holder.read()
            common = [key for key in now if key in before]
            if common != [key for key in before if key in now] and holder.order_matters():
                return f"the order of `{holder.label}`"
        return next((state.label for state in self._states if state.read() != state.saved), None)

    def restore(self) -> None:
        for holder, before in self._changed_holders():
            holder.restore(before)
        for state in self._states:
            if state.restore is not None and state.read() != state.saved:
                state.restore()

    def _changed_holders(self) -> list[tuple[Holder, Contents]]:
        return [(holder, before) for holder, before in self._held if holder.differs(before)]
