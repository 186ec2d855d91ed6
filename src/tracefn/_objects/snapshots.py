"""Notices and undoes what a block does to the Python objects that it can reach.

A run-time branch or loop is traced once whatever its condition, so each change must either be
carried as a traced value or be refused.
"""

import collections
import functools
import gc
import io
import itertools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, MappingView
from typing import Any, NamedTuple

import jax
import numpy as np

from .._autograph.context import Unset, converted_codes
from .._autograph.rewriting.source import nested_codes
from .ownership import is_user_file, package_of
from .places import (
    MISSING,
    Attributes,
    Cell,
    ClassAttributes,
    Globals,
    Holder,
    Items,
    ListItems,
    Place,
    Slots,
)

_ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, Unset, types.CodeType}
)
_SEE_THROUGH = (property, staticmethod, classmethod, types.MappingProxyType, frozenset, MappingView)
# Their objects hold caches, handles and output, none of which is part of the computation.
_UNWATCHED_PACKAGES = frozenset(
    """jax jaxlib numpy tracefn tracefn_ipython logging threading _thread typing enum pathlib re
    weakref abc _abc concurrent asyncio IPython ipykernel ipywidgets traitlets tqdm rich matplotlib
    pandas _pytest""".split()  # noqa: SIM905
)
# Larger NumPy arrays are made read-only for a while, in place of being copied.
COPY_LIMIT_BYTES = 1 << 20


class _Opaque(NamedTuple):
    """State that can be compared, and perhaps put back, but not carried."""

    label: str
    read: Callable[[], Any]
    saved: Any
    restore: Callable[[Any], Any] | None


class Snapshot:
    """The state of all that can be reached from `roots`, which are (label, object) pairs."""

    def __init__(self, roots: Iterable[tuple[str, Any]], outer: frozenset[str] = frozenset()):
        self.seen: dict[int, Any] = {}
        self.iterators: dict[int, str] = {}
        self.large_arrays: list[np.ndarray[Any, Any]] = []
        self.flax_levels: list[Any] = []
        self._outer_names = outer
        self._outer_roots: list[tuple[str, Any]] = []
        self._holders: list[tuple[Holder, dict[Any, Any]]] = []
        self._opaque: list[_Opaque] = []
        self._watch("the state of `random`", random.getstate, random.setstate)
        if "numpy.random" in sys.modules:
            generators: Any = np.random  # Only some of NumPy's stubs list this function.
            self._watch_generator("the state of `numpy.random`", generators.get_bit_generator())
        # Flax Linen registers a new layer with the running module, which the block need not name.
        linen = getattr(sys.modules.get("flax.linen.module"), "_context", None)
        self._pending = collections.deque(
            [*roots, ("self", getattr(linen, "module_stack", [0])[-1])]
        )
        while self._pending:
            label, value = self._pending.popleft()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(label, value)

    def changes(self) -> dict[Place, Any]:
        """The places that hold something else now, with what they hold."""
        changed = {}
        for holder, before, now in self._changed_holders():
            for key in {**before, **now}:
                value = now.get(key, MISSING)
                if value is not before.get(key, MISSING) and not holder.is_cache(key):
                    changed[Place(holder, key)] = value
        return changed

    def uncarried_change(self) -> str | None:
        """The label of something that changed in a way that no traced value can stand for."""
        for holder, before, now in self._changed_holders():
            common = [key for key in now if key in before]
            if common != [key for key in before if key in now] and holder.order_matters():
                return f"the order of `{holder.label}`"
        return next((item.label for item in self._opaque if item.read() != item.saved), None)

    def restore(self) -> None:
        for holder, before, now in list(self._changed_holders()):
            holder.restore(before, now)
        for item in self._opaque:
            if item.restore is not None and item.read() != item.saved:
                item.restore(item.saved)

    def outlives_trace(self, place: Place) -> bool:
        """Whether `place` can be reached from a global, or a closure made outside the trace."""
        return isinstance(place.holder, Globals) or id(place.holder.owner) in self._outer_ids

    @functools.cached_property
    def _outer_ids(self) -> dict[int, Any]:
        return Snapshot(self._outer_roots).seen

    def _changed_holders(self) -> Iterator[tuple[Holder, dict[Any, Any], dict[Any, Any]]]:
        for holder, before in self._holders:
            now = holder.read()
            if list(now) != list(before) or any(
                map(operator.is_not, now.values(), before.values())
            ):
                yield holder, before, now

    def _hold(self, holder: Holder, outer: bool = False) -> None:
        contents = holder.read()
        self._holders.append((holder, contents))
        self.seen.setdefault(id(holder.owner), holder.owner)
        found = [(holder.name(key), v) for key, v in contents.items() if type(v) not in _ATOMS]
        self._pending += found
        if outer:
            self._outer_roots += found

    def _reach(self, label: str, values: Iterable[Any]) -> None:
        self._pending += [(label, value) for value in values if type(value) not in _ATOMS]

    def _watch(self, label: str, read: Callable[[], Any], restore: Any = None) -> None:
        self._opaque.append(_Opaque(label, read, read(), restore))

    def _watch_generator(self, label: str, generator: Any) -> None:
        state = generator.state
        self._watch(
            label,
            lambda: [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(generator.state)],
            lambda _: setattr(generator, "state", state),
        )

    def _visit(self, label: str, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS or issubclass(kind, jax.core.Tracer | io.IOBase):
            return
        if kind is types.FunctionType:
            self._visit_function(label, value)
        elif kind is types.CellType:
            self._hold(Cell(value, label))
        elif issubclass(kind, type):
            self._visit_class(value)
        elif issubclass(kind, types.ModuleType):
            if is_user_file(vars(value).get("__file__") or "<frozen >"):
                names = [name for name in vars(value) if not name.startswith("__")]
                self._hold(Globals(vars(value), f"{label}.", names), outer=True)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self._reach(label, [value.__self__, getattr(value, "__func__", None)])
        elif issubclass(kind, functools.partial):
            self._reach(label, [value.func, *value.args, *value.keywords.values()])
        elif issubclass(kind, _SEE_THROUGH):
            self._reach(label, gc.get_referents(value))
        elif kind.__name__ == "TraceState" and package_of(kind) == "flax":
            self.flax_levels.append(value)
        else:
            self._visit_contents(label, value)
            if package_of(kind) not in _UNWATCHED_PACKAGES:
                self._visit_attributes(label, value)
            elif package_of(kind) in ("jax", "jaxlib") and callable(value):
                self._reach(label, [getattr(value, "__wrapped__", None)])

    def _visit_function(self, label: str, function: types.FunctionType) -> None:
        code = function.__code__
        if not is_user_file(code.co_filename):
            # A library's closure is its own affair, except for the user's functions in it.
            held = [item for cell in function.__closure__ or () for item in gc.get_referents(cell)]
            self._reach(label, [item for item in held if type(item) is types.FunctionType])
            self._reach(label, [vars(function).get("__wrapped__")])
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._pending.append((name, cell))
            if name in self._outer_names or not converted_codes.get(code):
                self._outer_roots.append((name, cell))
        names = dict.fromkeys(name for nested in nested_codes(code) for name in nested.co_names)
        self._hold(Globals(function.__globals__, "", names), outer=True)
        self._hold(Attributes(vars(function), label, function))
        self._reach(label, [*(function.__defaults__ or ()), function.__kwdefaults__])

    def _visit_class(self, cls: type) -> None:
        module = sys.modules.get(cls.__module__)
        in_library = package_of(cls) in sys.stdlib_module_names or not is_user_file(
            getattr(module, "__file__", None) or "<cell>"
        )
        if not in_library and not cls.__flags__ & (1 << 8):  # an immutable type
            self._hold(ClassAttributes(cls, cls.__name__))
            self._reach(cls.__name__, cls.__bases__)

    def _visit_contents(self, label: str, value: Any) -> None:
        kind, quoted = type(value), f"`{label}`"
        if issubclass(kind, dict):
            self._hold(Items(value, label))
        elif issubclass(kind, list):
            self._hold(ListItems(value, label))
        elif issubclass(kind, tuple):
            self._pending += [
                (f"{label}[{index}]", item)
                for index, item in enumerate(tuple.__iter__(value))
                if type(item) not in _ATOMS
            ]
        elif issubclass(kind, set | collections.deque | bytearray):
            items, refill = list(value), getattr(value, "update", None) or value.extend
            self._watch(
                quoted, lambda: list(map(id, value)), lambda _: (value.clear(), refill(items))
            )
            self._reach(label, items)
        elif issubclass(kind, np.ndarray):
            if value.flags.writeable and value.nbytes > COPY_LIMIT_BYTES:
                self.large_arrays.append(value)
            elif value.flags.writeable:
                saved = value.copy()
                self._watch(quoted, value.tobytes, lambda _: np.copyto(value, saved))
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            self._watch(quoted, value.getstate, value.setstate)
        elif package_of(kind) == "numpy" and kind.__name__ in ("Generator", "RandomState"):
            bits = getattr(value, "bit_generator", None) or value._bit_generator
            self._watch_generator(quoted, bits)
        elif hasattr(kind, "__next__") and not hasattr(value, "__dict__"):
            self.iterators[id(value)] = label
            self._watch(f"the iterator {quoted}", lambda: _progress(value))
            self._reach(label, gc.get_referents(value))

    def _visit_attributes(self, label: str, value: Any) -> None:
        kind = type(value)
        if kind.__dictoffset__:
            self._hold(Attributes(object.__getattribute__(value, "__dict__"), label, value))
        if hasattr(kind, "__slots__"):
            self._hold(Slots(value, label))
        self._pending.append((label, kind))


def _progress(iterator: Any) -> Any:
    """Something that differs once a built-in iterator has advanced."""
    frame = getattr(iterator, "gi_frame", None)
    return (
        operator.length_hint(iterator, -1),
        frame and frame.f_lasti,
        repr(iterator) if isinstance(iterator, itertools.count) else None,
        [id(item) for item in gc.get_referents(iterator) if not isinstance(item, types.FrameType)],
    )
