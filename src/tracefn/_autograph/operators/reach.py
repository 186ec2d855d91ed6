"""What a run-time branch or loop can reach, and so may change.

It is traced once whatever its condition, so each change must be carried or be refused.
"""

import array
import functools
import gc
import random
import sys
import types
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from ..._objects.kinds import (
    LibraryData,
    has_hidden_state,
    is_compiled_function,
    is_constant_type,
    is_machinery,
    progress_of,
)
from ..._objects.ownership import is_user_file, is_users, package_of
from ..._objects.places import Attributes, ClassAttributes, Globals, Place, contents_of
from ..._objects.snapshots import Snapshot
from ..context import converted_codes
from ..rewriting.source import nested_codes

# Code from these keeps no state between calls but in the objects that it is given. Any other
# library may, as NumPyro's handlers and Haiku's keys do.
_STATELESS_PACKAGES = frozenset(
    """jax jaxlib numpy scipy flax equinox optax chex einops tracefn tracefn_ipython builtins math
    cmath operator functools itertools collections dataclasses typing enum copy contextlib
    logging warnings""".split()
)
_CONSTANT_PACKAGES = frozenset({"jax", "jaxlib", "numpy", "tracefn", "enum", "pathlib", "weakref"})


class RegionSnapshot(Snapshot):
    """The state around a branch or loop, with random generators and iterators.

    `outer` names the closure variables that were made outside the converted function.
    """

    def __init__(self, roots: Iterable[tuple[str, object]], outer: frozenset[str] = frozenset()):
        self.iterators: dict[int, str] = {}
        self.unknown: str | None = None
        """Something within reach that may change unseen."""
        self.flax_levels: list[Any] = []
        self._outer_names = outer
        self._outer_roots: list[tuple[str, object]] = []
        # Flax Linen registers a new layer with the running module, which the block need not name.
        linen = getattr(sys.modules.get("flax.linen.module"), "_context", None)
        super().__init__([*roots, ("self", getattr(linen, "module_stack", [0])[-1])])
        self._watch_random("the state of `random`", random)
        if generators := sys.modules.get("numpy.random"):
            self._watch_bits("the state of `numpy.random`", generators.get_bit_generator())

    def outlives_trace(self, place: Place) -> bool:
        """Whether `place` can be reached from a global, or a closure made outside the trace."""
        return isinstance(place.holder, Globals) or id(place.holder.owner) in self._outer_ids

    @functools.cached_property
    def _outer_ids(self) -> dict[int, object]:
        return RegionSnapshot(self._outer_roots).seen

    def visit_object(self, label: str, value: Any) -> None:
        kind, package = type(value), package_of(type(value))
        if kind is types.FunctionType:
            self._visit_function(label, value)
        elif issubclass(kind, type):
            if is_users(value):
                self.hold(ClassAttributes(value, value.__name__))
                self.reach(value.__name__, value.__bases__)
        elif issubclass(kind, types.ModuleType):
            if is_users(value):
                names = [name for name in vars(value) if not name.startswith("__")]
                self._hold_globals(Globals(vars(value), f"{label}.", names))
            else:
                self._note_library(label, value.__name__)
        elif (package, kind.__name__) == ("flax", "TraceState"):
            self.flax_levels.append(value)
        else:
            self._watch_hidden_state(label, value)
            if callable(value) and (package in ("jax", "jaxlib") or is_compiled_function(value)):
                self.reach(label, [getattr(value, "__wrapped__", None)])
            elif package not in _CONSTANT_PACKAGES and not is_machinery(value):
                self.hold(Attributes(value, label) if is_users(kind) else LibraryData(value, label))
                self.reach(label, [kind])

    def _note_library(self, label: str, module: str) -> None:
        if module.partition(".")[0] not in _STATELESS_PACKAGES:
            self.unknown = label

    def _visit_function(self, label: str, function: types.FunctionType) -> None:
        code = function.__code__
        if not is_user_file(code.co_filename):
            self._note_library(label, str(function.__globals__.get("__name__", "builtins")))
            # A library's closure is its own affair, except for the user's functions in it.
            held = [item for cell in function.__closure__ or () for item in gc.get_referents(cell)]
            self.reach(label, [item for item in held if type(item) is types.FunctionType])
            self.reach(label, [vars(function).get("__wrapped__")])
            return
        self.note_code(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.reach(name, [cell])
            if name in self._outer_names or not converted_codes.get(code):
                self._outer_roots.append((name, cell))
        names = dict.fromkeys(name for nested in nested_codes(code) for name in nested.co_names)
        self._hold_globals(Globals(function.__globals__, "", names))
        self.hold(Attributes(function, label))
        self.reach(label, [*(function.__defaults__ or ()), function.__kwdefaults__])

    def _hold_globals(self, holder: Globals) -> None:
        self.hold(holder)
        self._outer_roots += [(holder.name(key), value) for key, value in holder.read().items()]

    def _watch_hidden_state(self, label: str, value: Any) -> None:
        kind, quoted = type(value), f"`{label}`"
        if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            self._watch_random(quoted, value)
        elif package_of(kind) == "numpy" and kind.__name__ in ("Generator", "RandomState"):
            self._watch_bits(quoted, getattr(value, "bit_generator", None) or value._bit_generator)
        elif hasattr(kind, "__next__") and not hasattr(value, "__dict__"):
            self.iterators[id(value)] = label
            self.watch(f"the iterator {quoted}", lambda: progress_of(value))
            self.reach(label, gc.get_referents(value))
        elif kind is array.array:
            self.watch(
                quoted, value.tobytes, functools.partial(value.__setitem__, slice(None), value[:])
            )
        elif _may_hide_state(value):
            self.unknown = label

    def _watch_random(self, label: str, source: random.Random | types.ModuleType) -> None:
        self.watch(label, source.getstate, functools.partial(source.setstate, source.getstate()))

    def _watch_bits(self, label: str, generator: "np.random.BitGenerator") -> None:
        self.watch(
            label,
            lambda: [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(generator.state)],
            functools.partial(setattr, generator, "state", generator.state),
        )


def _may_hide_state(value: object) -> bool:
    kind = type(value)
    if not has_hidden_state(kind) or is_constant_type(kind) or is_compiled_function(value):
        return False
    is_seen = contents_of(value, "") or isinstance(value, tuple | types.SimpleNamespace | int | str)
    return not (is_seen or is_machinery(value) or package_of(kind) in _CONSTANT_PACKAGES)
