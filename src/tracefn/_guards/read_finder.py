"""Walks from a body to everything that it can read, and sorts each value into its class.

A value cannot change, is understood, is data behind a library's methods, is machinery, or cannot
be followed. docs/guards.md says what is done for each.
"""

import collections
import enum
import os
import sys
import threading
import types
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._base.compat import is_tree_node
from .._base.describe import describe
from .._objects.containers import StateLeaf, is_flax_variable, is_namespace
from .._objects.keys import Identity, is_dataclass_instance, is_literal, strict_key
from .._objects.kinds import is_constant_type, is_machinery, is_published, is_weak_registry
from .._objects.ownership import is_library_package, is_users, package_of
from .._objects.places import ABSENT, instance_attributes
from .._objects.trees import Structure
from .._signatures.binding import layers
from .anatomy import slot_names
from .attribute_reads import AttributeReads
from .bytecode import is_same_definition
from .code_reads import CodeReads
from .contents import guard_container, guard_numpy
from .held_arrays import HeldInput
from .library_data import (
    add_users_parts,
    guard_bytes,
    receiver,
    visit_attributes,
    visit_hidden_state,
    visit_library_object,
)
from .lookups import CONTAINERS, Guarded
from .origins import Origin, Use
from .reads import Reads, Skipped
from .survey import Survey

MAX_OBJECTS = 500_000
MAX_ITEMS = 2_000_000
"""Of one container."""


class ReadFinder:
    """Fills in a body's `Reads`, from its bytecode and the values that it names.

    `passed` names the parameters that are in the signature, and `literals` has the values of
    those that hold one Python value.
    """

    def __init__(
        self, reads: Reads, body: object, passed: tuple[str, ...], literals: Mapping[str, object]
    ) -> None:
        self.reads, self._passed = reads, passed
        functions = [layer for layer in layers(body) if isinstance(layer, types.FunctionType)]
        self._body = functions[-1] if functions else None
        # Behind a wrapper such as `jax.jit`, JAX may well have cached it.
        reads.body = (
            self._body if len(layers(body)) == 1 + isinstance(body, types.MethodType) else None
        )
        module = str(self._body.__globals__.get("__name__")) if self._body else "builtins"
        package = None if is_library_package(module) else module.partition(".")[0]
        self.survey = Survey(reads, None if package == "tracefn" else package)
        self._is_users = self.survey.lookups.is_users
        self._code = CodeReads(self.survey, literals)
        self._attributes = AttributeReads(self.survey)
        self._seen: dict[int, tuple[object, str, set[tuple[Use, bool]]]] = {}
        self._set_aside: list[tuple[Origin, types.FunctionType]] = []
        reads.on_input = self._add_input

    def finish(self) -> None:
        survey = self.survey
        while survey.queue:
            while survey.queue:
                origin, value, observed = survey.queue.popleft()
                if len(self._seen) >= MAX_OBJECTS:
                    self.reads.frozen.note_too_large(origin, f"{MAX_OBJECTS:,} objects")
                    return
                if not (self.reads.constant and self.reads.is_constant(origin)):
                    self._visit(origin, value, observed)
            self._code.widen_keyed_lookups()
            self._attributes.visit_all()
            # A call-time callable that is also called while tracing is a helper like any other.
            for origin, function in list(self._set_aside):
                if survey.called & {function.__name__, origin.path.rpartition(".")[2]}:
                    self._set_aside.remove((origin, function))
                    self._visit_function(origin, function)
        self.reads.read_names = {n for n in (*survey.uses, *survey.keys) if survey.reading_line(n)}
        self.reads.frozen.consider_methods(survey.reading_line)
        self.reads.tells_variables_apart = "name" in survey.uses or "id" in survey.habits

    def add_containers(self, structure: Structure, owner: str = "") -> None:
        """The classes, keys and static fields of a tree, which bring code with them."""
        survey = self.survey
        for position, node in enumerate(structure.nodes):
            if node is None:
                continue
            if hasattr(node.kind, "tree_unflatten"):  # It is rebuilt by its own code.
                survey.add(Origin(node.kind.__name__), node.kind, observed=False)
            survey.add_class(Origin(node.kind.__name__), node.kind)
            aux = node.aux
            if aux and is_tree_node(type(aux)) and not isinstance(aux, tuple):
                add_users_parts(survey, Origin(structure.paths[position]), aux)  # Flax's GraphDef.
            keys = node.keys if issubclass(node.kind, Mapping) else ()
            for static in [*keys, *(jax.tree.leaves(aux) if aux else ())]:
                if not is_literal(static) or isinstance(static, enum.Enum):
                    names = [n for n, (_, text) in node.fields.items() if text == describe(static)]
                    path = f"{structure.paths[position]}.{[*names, '<static>'][0]}"
                    survey.add(Origin(path, owner), static, observed=False)

    def _add_input(self, held: HeldInput) -> None:
        reads, origin, structure = self.reads, held.origin._replace(use=Use.READ), held.structure
        value = held.with_arrays(held.arrays())
        if structure.nodes != (None,):
            reads.observe(origin, held.form, describe(value))
        self.add_containers(structure, origin.owner)
        arrays = dict(zip(held.positions, held.arrays(), strict=True))
        for index, (key, other) in enumerate(zip(held.keys, held.others, strict=True)):
            further = origin._replace(path=structure.leaf_path(index))
            if key is None:
                self.survey.add(further, other)
            else:
                weak = "weak " * getattr(key, "weak_type", False)
                reads.observe(further, key, weak + describe(arrays[index]))

    def _visit(self, origin: Origin, value: Any, observed: bool) -> None:
        reads, survey, kind = self.reads, self.survey, type(value)
        if kind in (weakref.ProxyType, weakref.CallableProxyType):
            visit_hidden_state(survey, origin, value)
        elif kind is np.void:  # It is a view of a record in an array.
            guard_bytes(survey, origin, value)
        elif is_literal(value) or isinstance(value, np.generic):
            self._visit_literal(origin, value)
        elif isinstance(value, types.MethodType):
            # The user's own method says which of its object's attributes it reads.
            bound = origin._replace(
                in_library=origin.in_library and not self._is_users(value.__func__)
            )
            survey.add(receiver(bound, value)._replace(use=Use.READ), value.__self__, observed)
            survey.add(origin._replace(weak=False), value.__func__, observed)
        elif value is ABSENT or isinstance(value, StateLeaf | jax.Array | jax.Ref):
            reads.observe_identity(origin, value)
            if isinstance(value, StateLeaf):
                reads.variables.add(id(value))
        elif kind is tuple and all(type(item) in (int, str) for item in value):
            reads.observe(origin, strict_key(value), describe(value))
        elif id(value) in self._seen:
            self._visit_again(origin, value, observed)
        else:
            self._seen[id(value)] = value, origin.path, {(origin.use, origin.in_library)}
            self._visit_first(origin, value, observed)

    def _visit_literal(self, origin: Origin, value: object) -> None:
        self.reads.observe(origin, strict_key(value, arrays=True), describe(value))
        if isinstance(value, frozenset):
            for member in sorted(value, key=id):
                if not is_literal(member):
                    self.survey.add(origin, member, observed=False)
        if type(value).__module__ != "builtins" and self._is_users(type(value)):
            self.survey.add_class(origin, type(value))  # An enum has methods, and a value.
            self._attributes.add(origin._replace(in_library=False), value)

    def _visit_again(self, origin: Origin, value: Any, observed: bool) -> None:
        reads, (_, first_path, ways) = self.reads, self._seen[id(value)]
        if value is reads.body:  # It can reach itself, and so may be its own loop's body.
            reads.body = None
            self._visit_function(origin, value)
        self._attributes.add_path(origin, value)
        if not isinstance(value, tuple | np.ndarray):
            reads.note_object(origin.owner, origin.path, value)
        was_read = any(use is Use.READ for use, _ in ways)
        is_new = (origin.use, origin.in_library) not in ways
        ways.add((origin.use, origin.in_library))
        # What was only written to or glanced at may now be read, and what was buried be named.
        if is_new and (not was_read or hasattr(type(value), "__next__")):
            self._visit_first(origin, value, observed)
        elif observed and origin.use is Use.READ and not origin.in_library:
            reads.observe(origin, first_path, _text(origin, value))

    def _visit_first(self, origin: Origin, value: Any, observed: bool) -> None:
        reads, survey, kind = self.reads, self.survey, type(value)
        if isinstance(value, Guarded):
            reads.constant.update(value._constant_paths())
            if observed:
                reads.observe_identity(origin, value)
            origin = origin._replace(use=Use.READ, in_library=False)
            for holder, name in value._guarded_attributes():
                survey.add(origin, reads.guard_attribute(origin._replace(weak=True), holder, name))
        elif is_machinery(value):
            return
        elif isinstance(value, (*CONTAINERS, tuple, np.ndarray)):
            self._visit_container(origin, value)
            if kind.__dictoffset__ or kind.__module__ != "builtins":
                self._visit_instance(origin, value)
        else:
            if observed:
                self._observe_object(origin, value)
            self._visit_object(origin, value)

    def _observe_object(self, origin: Origin, value: Any) -> None:
        kind: Any = type(value)
        is_code = callable(value) and not (origin.in_library and not self._is_users(value))
        if is_constant_type(kind) and not callable(value):
            self.reads.observe(origin, (kind, value), describe(value))
        elif (origin.in_library and not is_code and not isinstance(value, type)) or (
            is_dataclass_instance(value) and kind.__dataclass_params__.eq
        ):
            self.reads.observe(origin, getattr(value, "__code__", kind), f"<{kind.__name__}>")
        else:
            self.reads.observe(origin, Identity(value), _text(origin, value))

    def _visit_object(self, origin: Origin, value: Any) -> None:
        survey = self.survey
        if isinstance(value, types.FunctionType) and self._is_users(value):
            at_call_time = self.reads.premises.at_call_time
            if any(is_same_definition(value.__code__, code) for code in at_call_time):
                self._set_aside.append((origin, value))
            else:
                self._visit_function(origin, value)
        elif isinstance(value, type):
            if self._is_users(value):
                self._attributes.add(origin, value)
                survey.add_class(origin, type(value))
                for name, member in vars(value).get("_member_map_", {}).items():  # An enum's.
                    survey.add(origin.then(f".{name}"), member)
        elif isinstance(value, types.ModuleType):
            if self._is_users(value) or not origin.in_library:
                self._attributes.add(origin._replace(in_library=False), value)
        elif value is os.getenv:
            survey.add(origin, os.environ)
        elif not is_published(value):
            self._visit_instance(origin, value)

    def _visit_instance(self, origin: Origin, value: object) -> None:
        survey = self.survey
        kind: type = type(value)
        is_container = isinstance(value, (*CONTAINERS, tuple, np.ndarray))
        if is_flax_variable(kind):
            self.reads.flax_variables.add(id(value))
        if self._is_users(kind) or is_namespace(kind) or isinstance(value, threading.local):
            survey.add_class(origin, kind)
            if not is_container:
                self.reads.guard_attribute(origin._replace(use=Use.READ), value, "__class__")
                visit_hidden_state(survey, origin, value)
            if kind.__dictoffset__ or slot_names(kind) or isinstance(value, threading.local):
                self._attributes.add(origin, value)
        elif not is_container:
            visit_library_object(survey, origin, value)
        elif kind.__dictoffset__:
            visit_attributes(survey, origin, value)
        if isinstance(value, collections.defaultdict):
            survey.add(origin.then(".default_factory"), value.default_factory)

    def _visit_container(self, origin: Origin, value: Any) -> None:
        reads, survey = self.reads, self.survey
        if isinstance(value, np.ndarray):
            guard_numpy(reads, origin, value)
            for index, item in enumerate(value.flat if value.dtype.hasobject else ()):
                if not is_literal(item):
                    survey.add(origin.then(f".flat[{index}]"), item)
        elif len(value) > MAX_ITEMS and reads.is_read(origin, value):
            reads.observe(origin, Identity(value), describe(value))
            reads.frozen.note_too_large(origin, f"{MAX_ITEMS:,} items")
        elif isinstance(value, tuple):
            self._visit_tuple(origin, value)
        elif not (origin.in_library and is_weak_registry(value)):
            for part in guard_container(reads, origin, value):
                survey.add(*part)

    def _visit_tuple(self, origin: Origin, value: tuple[object, ...]) -> None:
        fields = getattr(value, "_fields", None)
        if fields is None and all(
            type(item).__module__ == "builtins" and is_literal(item) for item in value
        ):
            return self.reads.observe(origin, strict_key(value), describe(value))
        self.reads.observe(origin, (type(value), len(value)), _text(origin, value))
        for index, item in enumerate(value):
            self.survey.add(origin.then(f".{fields[index]}" if fields else f"[{index}]"), item)
        return None

    def _visit_function(self, origin: Origin, function: types.FunctionType) -> None:
        reads, survey = self.reads, self.survey
        origin = origin._replace(use=Use.READ, in_library=False)
        code = reads.guard_attribute(origin, function, "__code__")
        if code is not Skipped:
            reads.observe(origin.then(".__code__"), code, "its code")
        is_body = function is self._body and origin.path == function.__name__
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                defaults = reads.guard_attribute(origin, function, name)
                if not is_body:
                    survey.add(origin.then(f".{name}"), defaults)
                elif isinstance(defaults, dict):
                    reads.require_in_bulk(defaults)
        for name, default in _defaults(function).items() if is_body else ():
            if name not in self._passed:
                survey.add(origin._replace(path=name), default)
        if instance_attributes(function).keys() - {"__wrapped__"}:
            self._attributes.add(origin, function)
        self._code.visit(origin, function)


def _defaults(function: types.FunctionType) -> dict[str, object]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    positional = zip(names, reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _text(origin: Origin, value: object) -> str:
    """Like `describe`, but few objects are asked for a `repr`, which may be slow."""
    is_named = "[" not in origin.path and not origin.in_library
    is_simple = package_of(type(value)) in sys.stdlib_module_names or is_users(type(value))
    if callable(value) or type(value) is np.ndarray or (is_named and is_simple):
        return describe(value)
    return f"<{type(value).__name__}>"
