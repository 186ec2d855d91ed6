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
from .._objects.containers import StateLeaf, is_flax_variable
from .._objects.keys import is_array, is_dataclass_instance, is_literal, strict_key
from .._objects.ownership import SourceLine, is_library_package, package_of
from .._signatures.binding import layers
from .anatomy import functions_in, is_frozen, members, users_parts
from .bytecode import ONLY_WRITE, Read, Usage, imported_name, is_same_definition, reads_of
from .conditions import Absent, same_items
from .contents import survey_container, survey_numpy
from .lookups import CONTAINERS, Guarded, Lookups, Opaque, instance_attributes, key_step
from .reads import Place, Skipped, Survey

_WHOLE_VALUE = frozenset({"compares", "formats"})
_FORMATTING_METHODS = frozenset({"__repr__", "__str__", "__format__"})
_SET_UP_METHODS = frozenset({"__init__", "__new__", "__post_init__", "tree_unflatten"})
_SIZED = (*CONTAINERS, tuple, np.ndarray)


class Walk:
    def __init__(self, survey: Survey, body: Any) -> None:
        self.survey = survey
        functions = [layer for layer in layers(body) if isinstance(layer, types.FunctionType)]
        self._body = functions[-1] if functions else None
        # Behind a wrapper such as `jax.jit`, JAX may well have cached it.
        survey.body = (
            self._body if len(layers(body)) == 1 + isinstance(body, types.MethodType) else None
        )
        module = str(self._body.__globals__.get("__name__")) if self._body else "builtins"
        package = None if is_library_package(module) else module.partition(".")[0]
        self._lookups = Lookups(survey, None if package == "tracefn" else package)
        self._queue: collections.deque[tuple[Place, Any, bool]] = collections.deque()
        self._seen: dict[int, tuple[Any, str]] = {}
        self._usage = Usage()
        self._names: dict[str, SourceLine] = self._usage.attributes
        self._read_by_any_name: set[int] = set()
        self._imported: list[types.ModuleType] = []
        self._holders: list[tuple[Place, Any, set[str]]] = []
        self._constructed: set[type] = set()
        self._at_call_time = [code for code in survey.unguarded if isinstance(code, types.CodeType)]
        self._set_aside: list[tuple[Place, types.FunctionType]] = []

    def add(self, place: Place, value: Any, observed: bool = True) -> None:
        """Queues a value that may be used in any way. The signature observes some already."""
        if value is not Skipped:
            self._queue.append((place, value, observed))
            if isinstance(value, type):
                self._constructed.add(value)

    def add_class(self, place: Place, kind: type) -> None:
        """Queues the class of a value, for its methods."""
        if kind.__module__ != "builtins":
            self._queue.append((place._replace(weak=False), kind, False))

    def finish(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for holder in list(self._holders):
                self._visit_attributes(*holder)
            # A call-time callable that is also called while tracing is a helper like any other.
            for place, function in list(self._set_aside):
                if self._usage.called & {function.__name__, place.path.rpartition(".")[2]}:
                    self._set_aside.remove((place, function))
                    self._visit_function(place, function)
        self.survey.body = None
        self.survey.tells_variables_apart = "name" in self._names or "id" in self._usage.habits
        for module in self._imported:  # What is imported in the body has no path to follow.
            for name, line in self._names.items():
                self.survey.host_sources.consider(vars(module).get(name), line)

    def _visit(self, place: Place, value: Any, observed: bool) -> None:
        survey = self.survey
        if is_literal(value) or isinstance(value, np.generic):
            survey.observe(place, strict_key(value, arrays=True), describe(value))
            self.add_class(place, type(value))  # An enum can have methods.
        elif isinstance(value, tuple):
            self._visit_tuple(place, value)
        elif isinstance(value, types.MethodType):
            self.add(place._replace(path=_receiver(place, value)), value.__self__, observed)
            self.add(place._replace(weak=False), value.__func__, observed)
        elif value is Absent or isinstance(value, StateLeaf | jax.Array | jax.Ref):
            survey.observe_identity(place, value)
            if isinstance(value, StateLeaf):
                survey.variables.add(id(value))
        elif id(value) in self._seen:
            if value is survey.body:  # It can reach itself, and so may be its own loop's body.
                survey.body = None
                self._visit_function(place, value)
            if observed:
                survey.observe(place, self._seen[id(value)][1], describe(value))
        else:
            self._seen[id(value)] = value, place.path
            self._visit_first(place, value, observed)

    def _visit_first(self, place: Place, value: Any, observed: bool) -> None:
        survey = self.survey
        if isinstance(value, np.ndarray):
            for index, item in enumerate(value.flat if value.dtype.hasobject else ()):
                self.add(place.then(f".flat[{index}]"), item)
            return survey_numpy(survey, place, value)
        if isinstance(value, CONTAINERS):
            self._visit_container(place, value)
            if not self._lookups.is_users(type(value)):
                return None
        elif observed and is_dataclass_instance(value) and type(value).__dataclass_params__.eq:
            survey.observe(place, type(value), f"<{type(value).__name__}>")
        elif observed:
            survey.observe_identity(place, value)
        survey.host_sources.consider(value, place.line)
        if isinstance(value, Guarded):
            for holder, name in value._guarded_attributes():
                self.add(place, survey.guard_attribute(place._replace(weak=True), holder, name))
        elif isinstance(value, types.FunctionType) and self._lookups.is_users(value):
            if any(is_same_definition(value.__code__, code) for code in self._at_call_time):
                self._set_aside.append((place, value))
            else:
                self._visit_function(place, value)
        elif isinstance(value, functools.partial):
            self.add(place, value.func)
            self.add(place.then(".args"), value.args)
            self.add(place.then(".keywords"), value.keywords)
        elif isinstance(value, types.ModuleType | type):
            if self._lookups.is_users(value):
                self._holders.append((place._replace(weak=False), value, set()))
        elif value is os.environ or value is os.getenv:
            self._visit_container(place, getattr(os.environ, "_data", {}), secret=True)
        else:
            self._visit_instance(place, value)
        return None

    def _visit_instance(self, place: Place, value: Any) -> None:
        kind: Any = type(value)
        if is_flax_variable(kind):
            self.survey.flax_variables.add(id(value))
        if self._lookups.is_users(kind):
            self.survey.guard_attribute(place, value, "__class__")
            self.add_class(place, kind)
        else:
            self.search_library(place, value)
        if not isinstance(value, types.FunctionType | types.BuiltinFunctionType):
            self._holders.append((place, value, set()))
            if type(value).__dictoffset__:
                # Any new attribute sends the call to a fresh survey, which sees if it matters.
                keys = frozenset(instance_attributes(value))
                test = "{0}.__dict__.keys() == {1}", place.hold(value), keys
                self.survey.guard(place, (value, "__dict__"), None, *test)

    def _visit_function(self, place: Place, function: types.FunctionType) -> None:
        survey, is_body = self.survey, function is self._body
        code = survey.guard_attribute(place, function, "__code__")
        if code is not Skipped:
            survey.observe(place.then(".__code__"), code, "its code")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                defaults = survey.guard_attribute(place, function, name)
                if not is_body or place.path != function.__name__:
                    self.add(place.then(f".{name}"), defaults)
                elif isinstance(defaults, dict):  # The signature has their values.
                    test = "{0}({1}.values(), {2})", same_items, defaults, tuple(defaults.values())
                    survey.guard(place, (defaults, "values"), None, *test)
        if vars(function).keys() - {"__wrapped__"}:
            self._holders.append((place, function, {"__wrapped__"}))
        code = function.__code__
        reads, usage = reads_of(code, self._at_call_time)
        for name, number in usage.attributes.items():
            self._names.setdefault(name, SourceLine(code.co_filename, number))
        self._usage.called |= usage.called
        self._usage.written_to |= usage.written_to
        self._usage.habits |= usage.habits
        if "any global" in usage.habits:
            texts = (text for text in _strings(code) if text in function.__globals__)
            reads += tuple(Read("global", t, (), code.co_firstlineno, "any") for t in texts)
        for read in reads:
            self._follow(function, read, place.weak)

    def _follow(self, function: Any, read: Read, weak: bool) -> None:
        survey, code = self.survey, function.__code__
        line = SourceLine(code.co_filename, read.line)
        place = Place(read.name, code.co_qualname, line)
        if read.origin == "import":
            name = imported_name(read.name, function.__globals__)
            survey.is_complete &= name in sys.modules
            if name in ("random", "time", "numpy.random") and name in sys.modules:
                self._imported.append(sys.modules[name])
            for part in {name: None, name.partition(".")[0]: None}:
                self.add(place._replace(path=part), sys.modules.get(part, Skipped))
            return None
        if read.origin == "global":
            value = survey.guard_item(place, function.__globals__, read.name, function)
        else:
            place = place._replace(weak=weak)
            cell = function.__closure__[code.co_freevars.index(read.name)]
            value = _guard_cell(survey, place, cell, function)
        for step in read.steps:
            if value is Skipped or value is Absent:
                break
            if step.is_attribute and step.key in ONLY_WRITE and self._is_plain_container(value):
                return None
            if read.use == "get" and step is read.steps[-2] and type(value) is dict:
                continue
            if step.is_attribute:
                further = place.then(f".{step.key}")
                found = self._lookups.attribute(further, value, step.key)
            else:
                further = place.then(key_step(step.key))
                found = self._lookups.item(further, value, step.key)
            if found is Opaque:
                if read.use == "getattr":
                    self._usage.habits.add("any attribute")
                return self.add(place, value)
            place, value = further, found
        survey.host_sources.consider(value, line, read.use == "bare call")
        if read.use == "getattr":
            self._read_by_any_name.add(id(value))
        if read.use == "len" and "len" not in function.__globals__ and isinstance(value, _SIZED):
            self.add(place.then(".__len__()"), self._lookups.length(place, value))
        elif read.use != "store":
            self.add(place, value)
        return None

    def _visit_attributes(self, place: Place, holder: Any, done: set[str]) -> None:
        if isinstance(holder, type):
            return self._visit_class(place, holder, done)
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
                further = place.then(f".{name}", self._names.get(name))
                if name in field_names and is_frozen(kind):
                    self.add(further, getattr(holder, name))
                else:
                    self._add_found(further, self._lookups.attribute(further, holder, name))
        if foreign and hasattr(kind, "keys") and hasattr(kind, "__getattr__"):
            for name in [name for name in self._names if name not in done]:  # A config class.
                done.add(name)
                further = place.then(f".{name}", self._names[name])
                self._add_found(further, self._lookups.attribute(further, holder, name))
        return None

    def _is_read(self, holder: Any, name: str, value: Any) -> bool:
        if name in self._usage.written_to and not self._is_plain_container(value):
            return True  # Such as an optimiser, whose `update` is a method like any other.
        any_name = "any attribute" in self._usage.habits or id(holder) in self._read_by_any_name
        return name in self._names or (any_name and not name.startswith("__"))

    def _is_plain_container(self, value: Any) -> bool:
        return isinstance(value, CONTAINERS) and not self._lookups.is_users(type(value))

    def _extends_a_library(self, kind: type) -> bool:
        return any(
            not self._lookups.is_users(base) and package_of(base) not in sys.stdlib_module_names
            for base in kind.__mro__
        )

    def _add_found(self, place: Place, value: Any) -> None:
        if value is not Opaque:
            self.add(place, value)

    def _visit_class(self, place: Place, kind: type, done: set[str]) -> None:
        bases = [base for base in kind.__mro__ if self._lookups.is_users(base)]
        habits, called_by_library = self._usage.habits, self._extends_a_library(kind)
        for base in bases:
            keys = frozenset(vars(base))
            self.survey.guard(
                place, (base, "__dict__"), None, "{0}.keys() == {1}", vars(base), keys
            )
        for name, stored in [item for base in bases for item in vars(base).items()]:
            functions = functions_in(stored)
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
                further = place.then(f".{name}", self._names.get(name))
                if self._lookups.class_attribute(further, kind, name) is Skipped:
                    continue
                for base in bases:  # `super()` reaches those that are overridden.
                    if name in vars(base):
                        stored = self._lookups.class_attribute(further, base, name)
                        for part in functions_in(stored) or [stored]:
                            self.add(further, part)

    def _visit_tuple(self, place: Place, value: tuple[Any, ...]) -> None:
        fields = getattr(value, "_fields", None)
        if fields is None and all(map(is_literal, value)):
            return self.survey.observe(place, strict_key(value), describe(value))
        self.survey.observe(place, (type(value), len(value)), describe(value))
        self.add_class(place, type(value))
        for index, item in enumerate(value):
            self.add(place.then(f".{fields[index]}" if fields else f"[{index}]"), item)
        return None

    def _visit_container(self, place: Place, value: Any, secret: bool = False) -> None:
        for part in survey_container(self.survey, place, value, secret):
            self.add(*part)

    def search_library(self, place: Place, wrapper: Any) -> None:
        for part in users_parts(wrapper, self._lookups.is_users):
            self.add(place._replace(path=part.__name__) if isinstance(part, type) else place, part)


def _guard_cell(survey: Survey, place: Place, cell: types.CellType, reader: Any) -> Any:
    try:
        value = cell.cell_contents
        test: tuple[Any, ...] = "{0}.cell_contents is {1}", cell, place.hold(value)
    except ValueError:
        value, test = Absent, ("{0} == {1}", cell, types.CellType())
    survey.note_slot(place, "attribute", cell, "cell_contents", value)
    guarded = survey.guard(place, (cell, "cell_contents"), value, *test, reader=reader)
    return value if guarded else Skipped


def _receiver(place: Place, method: types.MethodType) -> str:
    """The path of the object that a method is bound to."""
    owner, dot, name = place.path.rpartition(".")
    return owner if dot and name == getattr(method, "__name__", None) else "self"


def _strings(code: types.CodeType) -> Iterable[str]:
    for constant in code.co_consts:
        if isinstance(constant, str):
            yield from filter(None, re.split(r"\W+", constant))
        elif isinstance(constant, types.CodeType):
            yield from _strings(constant)
