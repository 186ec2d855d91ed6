"""Walks from a body to everything that it can read: globals, closures, helpers and attributes.

A path such as `cfg.lr` is guarded alone. An object that is used in any other way (passed on,
iterated, called) can be read through names that the walk cannot follow, so each of its attributes
is guarded whose name appears anywhere in the user's code that was reached.
"""

import collections
import dataclasses
import functools
import os
import re
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._base.describe import describe
from .._objects.containers import StateLeaf, is_flax_variable, label
from .._objects.keys import is_array, is_dataclass_instance, is_frozen, is_literal, strict_key
from .._objects.ownership import SourceLine, is_library_package, package_of
from .._objects.places import ABSENT, ClosureVariable, instance_attributes
from .._signatures.binding import layers
from .anatomy import callables_behind, members, users_parts
from .body_writes import Aspect
from .bytecode import ONLY_WRITE, Mention, Usage, imported_name, is_same_definition, mentions_in
from .conditions import same_items
from .contents import guard_container, guard_numpy
from .lookups import CONTAINERS, Guarded, Lookups, Opaque
from .reads import Origin, Reads, Skipped

_WHOLE_VALUE = frozenset({"compares", "formats"})
_FORMATTING_METHODS = frozenset({"__repr__", "__str__", "__format__"})
_SET_UP_METHODS = frozenset({"__init__", "__new__", "__post_init__", "tree_unflatten"})
_SIZED = (*CONTAINERS, tuple, np.ndarray)


class ReadFinder:
    """Fills in a body's `Reads`, from its bytecode and the values that it names."""

    def __init__(self, reads: Reads, body: object) -> None:
        self.reads = reads
        functions = [layer for layer in layers(body) if isinstance(layer, types.FunctionType)]
        self._body = functions[-1] if functions else None
        # Behind a wrapper such as `jax.jit`, JAX may well have cached it.
        reads.body = (
            self._body if len(layers(body)) == 1 + isinstance(body, types.MethodType) else None
        )
        module = str(self._body.__globals__.get("__name__")) if self._body else "builtins"
        package = None if is_library_package(module) else module.partition(".")[0]
        self._lookups = Lookups(reads, None if package == "tracefn" else package)
        self._queue: collections.deque[tuple[Origin, object, bool]] = collections.deque()
        self._seen: dict[int, tuple[object, str]] = {}
        self._usage = Usage()
        self._names: dict[str, SourceLine] = self._usage.attributes
        self._read_by_any_name: set[int] = set()
        self._imported: list[types.ModuleType] = []
        self._holders: list[tuple[Origin, object, set[str]]] = []
        self._constructed: set[type] = set()
        self._at_call_time = [code for code in reads.unguarded if isinstance(code, types.CodeType)]
        self._set_aside: list[tuple[Origin, types.FunctionType]] = []

    def add(self, origin: Origin, value: object, observed: bool = True) -> None:
        """Queues a value that may be used in any way. The signature observes some already."""
        if value is not Skipped:
            self._queue.append((origin, value, observed))
            if isinstance(value, type):
                self._constructed.add(value)

    def add_class(self, origin: Origin, kind: type) -> None:
        """Queues the class of a value, for its methods."""
        if kind.__module__ != "builtins":
            self._queue.append((origin._replace(weak=False), kind, False))

    def finish(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for holder in list(self._holders):
                self._visit_attributes(*holder)
            # A call-time callable that is also called while tracing is a helper like any other.
            for origin, function in list(self._set_aside):
                if self._usage.called & {function.__name__, origin.path.rpartition(".")[2]}:
                    self._set_aside.remove((origin, function))
                    self._visit_function(origin, function)
        self.reads.body = None
        self.reads.tells_variables_apart = "name" in self._names or "id" in self._usage.habits
        for module in self._imported:  # What is imported in the body has no path to follow.
            for name, line in self._names.items():
                self.reads.host_sources.consider(vars(module).get(name), line)

    def _visit(self, origin: Origin, value: Any, observed: bool) -> None:
        reads = self.reads
        if is_literal(value) or isinstance(value, np.generic):
            reads.observe(origin, strict_key(value, arrays=True), describe(value))
            self.add_class(origin, type(value))  # An enum can have methods.
        elif isinstance(value, tuple):
            self._visit_tuple(origin, value)
        elif isinstance(value, types.MethodType):
            self.add(origin._replace(path=_receiver(origin, value)), value.__self__, observed)
            self.add(origin._replace(weak=False), value.__func__, observed)
        elif value is ABSENT or isinstance(value, StateLeaf | jax.Array | jax.Ref):
            reads.observe_identity(origin, value)
            if isinstance(value, StateLeaf):
                reads.variables.add(id(value))
        elif id(value) in self._seen:
            if value is reads.body:  # It can reach itself, and so may be its own loop's body.
                reads.body = None
                self._visit_function(origin, value)
            if observed:
                reads.observe(origin, self._seen[id(value)][1], describe(value))
        else:
            self._seen[id(value)] = value, origin.path
            self._visit_first(origin, value, observed)

    def _visit_first(self, origin: Origin, value: Any, observed: bool) -> None:
        reads = self.reads
        if isinstance(value, np.ndarray):
            for index, item in enumerate(value.flat if value.dtype.hasobject else ()):
                self.add(origin.then(f".flat[{index}]"), item)
            return guard_numpy(reads, origin, value)
        if isinstance(value, CONTAINERS):
            self._visit_container(origin, value)
            if not self._lookups.is_users(type(value)):
                return None
        elif observed and is_dataclass_instance(value) and type(value).__dataclass_params__.eq:
            reads.observe(origin, type(value), f"<{type(value).__name__}>")
        elif observed:
            reads.observe_identity(origin, value)
        reads.host_sources.consider(value, origin.line)
        if isinstance(value, Guarded):
            for holder, name in value._guarded_attributes():
                self.add(origin, reads.guard_attribute(origin._replace(weak=True), holder, name))
        elif isinstance(value, types.FunctionType) and self._lookups.is_users(value):
            if any(is_same_definition(value.__code__, code) for code in self._at_call_time):
                self._set_aside.append((origin, value))
            else:
                self._visit_function(origin, value)
        elif isinstance(value, functools.partial):
            self.add(origin, value.func)
            self.add(origin.then(".args"), value.args)
            self.add(origin.then(".keywords"), value.keywords)
        elif isinstance(value, types.ModuleType | type):
            if self._lookups.is_users(value):
                self._holders.append((origin._replace(weak=False), value, set()))
        elif value is os.environ or value is os.getenv:
            self._visit_container(origin, getattr(os.environ, "_data", {}), secret=True)
        else:
            self._visit_instance(origin, value)
        return None

    def _visit_instance(self, origin: Origin, value: object) -> None:
        kind: Any = type(value)
        if is_flax_variable(kind):
            self.reads.flax_variables.add(id(value))
        if self._lookups.is_users(kind):
            self.reads.guard_attribute(origin, value, "__class__")
            self.add_class(origin, kind)
        else:
            self.search_library(origin, value)
        if not isinstance(value, types.FunctionType | types.BuiltinFunctionType):
            self._holders.append((origin, value, set()))
            if type(value).__dictoffset__:
                # Any new attribute sends the call to a fresh survey, which sees if it matters.
                keys = frozenset(instance_attributes(value))
                test = "{0}.__dict__.keys() == {1}", origin.hold(value), keys
                self.reads.guard(origin, (value, Aspect.NAMES), None, *test)

    def _visit_function(self, origin: Origin, function: types.FunctionType) -> None:
        reads, is_body = self.reads, function is self._body
        code = reads.guard_attribute(origin, function, "__code__")
        if code is not Skipped:
            reads.observe(origin.then(".__code__"), code, "its code")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                defaults = reads.guard_attribute(origin, function, name)
                if not is_body or origin.path != function.__name__:
                    self.add(origin.then(f".{name}"), defaults)
                elif isinstance(defaults, dict):  # The signature has their values.
                    test = "{0}({1}.values(), {2})", same_items, defaults, tuple(defaults.values())
                    reads.guard(origin, (defaults, Aspect.VALUES), None, *test)
        if vars(function).keys() - {"__wrapped__"}:
            self._holders.append((origin, function, {"__wrapped__"}))
        code = function.__code__
        mentions, usage = mentions_in(code, self._at_call_time)
        for name, number in usage.attributes.items():
            self._names.setdefault(name, SourceLine(code.co_filename, number))
        self._usage.called |= usage.called
        self._usage.written_to |= usage.written_to
        self._usage.habits |= usage.habits
        if "any global" in usage.habits:
            texts = (text for text in _strings(code) if text in function.__globals__)
            mentions += tuple(Mention("global", t, (), code.co_firstlineno, "any") for t in texts)
        for mention in mentions:
            self._follow(function, mention, origin.weak)

    def _follow(self, function: Any, mention: Mention, weak: bool) -> None:
        reads, code = self.reads, function.__code__
        line = SourceLine(code.co_filename, mention.line)
        origin = Origin(mention.name, code.co_qualname, line)
        if mention.source == "import":
            name = imported_name(mention.name, function.__globals__)
            reads.is_complete &= name in sys.modules
            if name in ("random", "time", "numpy.random") and name in sys.modules:
                self._imported.append(sys.modules[name])
            for part in {name: None, name.partition(".")[0]: None}:
                self.add(origin._replace(path=part), sys.modules.get(part, Skipped))
            return None
        if mention.source == "global":
            value = reads.guard_item(origin, function.__globals__, mention.name, function)
        else:
            origin = origin._replace(weak=weak)
            cell = function.__closure__[code.co_freevars.index(mention.name)]
            value = _guard_cell(reads, origin, cell, function)
        for step in mention.steps:
            if value is Skipped or value is ABSENT:
                break
            if step.is_attribute and step.key in ONLY_WRITE and self._is_plain_container(value):
                return None
            if mention.use == "get" and step is mention.steps[-2] and type(value) is dict:
                continue
            if step.is_attribute:
                further = origin.then(f".{step.key}")
                found = self._lookups.attribute(further, value, step.key)
            else:
                further = origin.then(label(step.key))
                found = self._lookups.item(further, value, step.key)
            if found is Opaque:
                if mention.use == "getattr":
                    self._usage.habits.add("any attribute")
                return self.add(origin, value)
            origin, value = further, found
        reads.host_sources.consider(value, line, mention.use == "bare call")
        if mention.use == "getattr":
            self._read_by_any_name.add(id(value))
        if mention.use == "len" and "len" not in function.__globals__ and isinstance(value, _SIZED):
            self.add(origin.then(".__len__()"), self._lookups.length(origin, value))
        elif mention.use != "store":
            self.add(origin, value)
        return None

    def _visit_attributes(self, origin: Origin, holder: Any, done: set[str]) -> None:
        if isinstance(holder, type):
            return self._visit_class(origin, holder, done)
        kind, stored = type(holder), instance_attributes(holder)
        slots = [name for name, member in members(kind) if hasattr(holder, name) and member]
        # Library code reads a pytree's parts, and its own objects' numbers, by names of its own.
        whole = jax.tree_util.is_tree_node(kind) or issubclass(kind, Mapping | Sequence)
        foreign = self._extends_a_library(kind)
        fields = dataclasses.fields(holder) if is_dataclass_instance(holder) else ()
        # A dataclass's generated `==` and `repr` read every field.
        all_fields = fields and (foreign or is_frozen(kind) or self._usage.habits & _WHOLE_VALUE)
        field_names = {field.name for field in fields} if all_fields else ()
        for name in [*stored, *slots]:
            if name in done or not isinstance(name, str):
                continue
            value, public = stored.get(name), not name.startswith("_")
            plain = foreign and public and (is_literal(value) or is_array(value) or callable(value))
            if whole or plain or name in field_names or self._is_read(holder, name, value):
                done.add(name)
                further = origin.then(f".{name}", self._names.get(name))
                if name in field_names and is_frozen(kind):
                    self.add(further, getattr(holder, name))
                else:
                    self._add_found(further, self._lookups.attribute(further, holder, name))
        if foreign and hasattr(kind, "keys") and hasattr(kind, "__getattr__"):
            for name in [name for name in self._names if name not in done]:  # A config class.
                done.add(name)
                further = origin.then(f".{name}", self._names[name])
                self._add_found(further, self._lookups.attribute(further, holder, name))
        return None

    def _is_read(self, holder: object, name: str, value: object) -> bool:
        if name in self._usage.written_to and not self._is_plain_container(value):
            return True  # Such as an optimiser, whose `update` is a method like any other.
        any_name = "any attribute" in self._usage.habits or id(holder) in self._read_by_any_name
        return name in self._names or (any_name and not name.startswith("__"))

    def _is_plain_container(self, value: object) -> bool:
        return isinstance(value, CONTAINERS) and not self._lookups.is_users(type(value))

    def _extends_a_library(self, kind: type) -> bool:
        return any(
            not self._lookups.is_users(base) and package_of(base) not in sys.stdlib_module_names
            for base in kind.__mro__
        )

    def _add_found(self, origin: Origin, value: object) -> None:
        if value is not Opaque:
            self.add(origin, value)

    def _visit_class(self, origin: Origin, kind: type, done: set[str]) -> None:
        bases = [base for base in kind.__mro__ if self._lookups.is_users(base)]
        habits, called_by_library = self._usage.habits, self._extends_a_library(kind)
        for base in bases:
            keys = frozenset(vars(base))
            self.reads.guard(
                origin, (base, Aspect.NAMES), None, "{0}.keys() == {1}", vars(base), keys
            )
        for name, stored in [item for base in bases for item in vars(base).items()]:
            functions = callables_behind(stored)
            if name in _SET_UP_METHODS:
                wanted = kind in self._constructed or name in self._names or "constructs" in habits
            elif name in _FORMATTING_METHODS:
                wanted = "formats" in habits
            elif name.startswith("__") or name == "_abc_impl":
                wanted = bool(functions)
            else:
                by_name = self._is_read(kind, name, stored) or any(
                    id(holder) in self._read_by_any_name and isinstance(holder, kind)
                    for _, holder, _ in (self._holders if self._read_by_any_name else ())
                )
                wanted = by_name or (called_by_library and bool(functions))
            if wanted and name not in done and not isinstance(stored, types.MemberDescriptorType):
                done.add(name)
                further = origin.then(f".{name}", self._names.get(name))
                if self._lookups.class_attribute(further, kind, name) is Skipped:
                    continue
                for base in bases:  # `super()` reaches those that are overridden.
                    if name in vars(base):
                        stored = self._lookups.class_attribute(further, base, name)
                        for part in callables_behind(stored) or [stored]:
                            self.add(further, part)

    def _visit_tuple(self, origin: Origin, value: tuple[object, ...]) -> None:
        fields = getattr(value, "_fields", None)
        if fields is None and all(map(is_literal, value)):
            return self.reads.observe(origin, strict_key(value), describe(value))
        self.reads.observe(origin, (type(value), len(value)), describe(value))
        self.add_class(origin, type(value))
        for index, item in enumerate(value):
            self.add(origin.then(f".{fields[index]}" if fields else f"[{index}]"), item)
        return None

    def _visit_container(self, origin: Origin, value: object, secret: bool = False) -> None:
        for part in guard_container(self.reads, origin, value, secret):
            self.add(*part)

    def search_library(self, origin: Origin, wrapper: object) -> None:
        for part in users_parts(wrapper, self._lookups.is_users):
            self.add(
                origin._replace(path=part.__name__) if isinstance(part, type) else origin, part
            )


def _guard_cell(reads: Reads, origin: Origin, cell: types.CellType, reader: object) -> object:
    try:
        value = cell.cell_contents
        test: tuple[Any, ...] = "{0}.cell_contents is {1}", cell, origin.hold(value)
    except ValueError:
        value, test = ABSENT, ("{0} == {1}", cell, types.CellType())
    reads.note_held(origin, ClosureVariable, cell, None, value)
    guarded = reads.guard(origin, (cell, None), value, *test, reader=reader)
    return value if guarded else Skipped


def _receiver(origin: Origin, method: types.MethodType) -> str:
    """The path of the object that a method is bound to."""
    owner, dot, name = origin.path.rpartition(".")
    return owner if dot and name == getattr(method, "__name__", None) else "self"


def _strings(code: types.CodeType) -> Iterable[str]:
    for constant in code.co_consts:
        if isinstance(constant, str):
            yield from filter(None, re.split(r"\W+", constant))
        elif isinstance(constant, types.CodeType):
            yield from _strings(constant)
