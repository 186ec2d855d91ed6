"""The builder's main loop: takes each value from the queue, and guards it by its kind.

| Value | Guarded by |
|---|---|
| A number, a string, an enum | Its value |
| A JAX array, a Variable | Its identity |
| A list, dict, set, tuple or NumPy array | Its contents |
| A function of the user's | Its code, its defaults, and the paths in its code |
| An object, class or module of the user's | The attributes that the code names |
| An object of a library's | All that it holds |
| A method such as `str.upper`, an annotation, an `ArraySpec` | Which one it is |
| Other machinery, such as a logger or a lock | Nothing |
"""

import collections
import functools
import os
import threading
import types
from typing import Any

import jax
import numpy as np

from ..._base.describe import describe
from ..._compat.cpython import enum_members
from ..._objects.attributes import ABSENT, has_attributes, instance_attributes
from ..._objects.classify import (
    Author,
    author_of_value,
    has_hidden_state,
    is_compiled_function,
    is_constant_type,
    is_machinery,
    is_published,
    is_replaceable_machinery,
    is_users,
    is_weak_registry,
    library_globals,
)
from ..._objects.containers import StateLeaf, is_flax_variable, is_namespace
from ..._objects.keys import (
    PLAIN_TYPES,
    Identity,
    function_key,
    is_dataclass_instance,
    is_literal,
    strict_key,
)
from ..._signatures.leaf_types import LiteralType, ObjectType
from ..._signatures.signature import Signature
from ..dependencies import Dependencies
from ..guarded import Guarded
from ..inputs import LiftedInput
from ..observations import ShallowContents
from ..sources import Source
from .attributes import AttributeVisitor
from .builder import ContentsOf, GuardBuilder, ImplicitRead, MethodsOf
from .bulk import BULK_LENGTH
from .code import FunctionVisitor
from .contents import guard_container, safe_text
from .hidden_state import PROXIES, guard_buffer, guard_hidden_state
from .known_values import handled_as_known
from .library_objects import guard_attributes, guard_library_object, receiver
from .lookups import CONTAINERS
from .places import guard_attribute, guard_file, guard_setting
from .trees import add_static_parts, observe_input

_SEQUENCES_AND_TABLES = (*CONTAINERS, tuple, np.ndarray)
_READ_THE_ENVIRONMENT = (os.getenv, os.path.expandvars)


def find_dependencies(
    builder: GuardBuilder, source: Source, body: object, signature: Signature
) -> Dependencies:
    """Guards all that `body` can reach when it is called with `signature`."""
    structure = signature.structure
    builder.add(source, ContentsOf(body))
    for index, leaf in enumerate(signature.types):
        if isinstance(leaf, ObjectType):
            builder.add(Source(structure.leaf_path(index), weak=True), ContentsOf(leaf.get()))
        elif isinstance(leaf, LiteralType) and _may_hold_objects(type(leaf.value)):
            builder.add(Source(structure.leaf_path(index)), leaf.value)
    add_static_parts(builder, structure)
    _ValueVisitor(builder, body, signature).run()
    for file in sorted(builder.assumptions.files, key=str):
        guard_file(builder, file)
    for setting in builder.assumptions.library_settings:
        guard_setting(builder, setting)
    found = builder.found
    found.reached.update(builder.sources)
    found.code.read_attributes = {name for name in builder.paths if builder.reading_line(name)}
    reads_identity = ImplicitRead.IDENTITY in builder.implicit_reads
    found.code.tells_variables_apart = reads_identity or "name" in builder.paths
    return found


def _may_hold_objects(kind: type) -> bool:
    return kind is frozenset or kind.__module__ != "builtins"


class _ValueVisitor:
    """Visits the values in the queue of one build."""

    def __init__(self, builder: GuardBuilder, body: object, signature: Signature) -> None:
        self._builder = builder
        self._attributes = AttributeVisitor(builder)
        self._functions = FunctionVisitor(builder, body, signature)
        self._library_globals = functools.cache(library_globals)

    def run(self) -> None:
        """Visits values until no more are found, or the budget is spent."""
        builder = self._builder
        walk = builder.walk
        while walk.pending:
            for source, value in walk.visits():
                if not builder.is_constant(source):
                    self._visit(source, value)
            if walk.pending:
                builder.give_up(walk.pending[0][0])
                return
            self._functions.widen_assigned_keys()
            self._attributes.visit_all()

    def _visit(self, source: Source, value: Any, is_observed: bool = True) -> None:
        """Guards one value. Unless it `is_observed`, another object may take its place."""
        builder = self._builder
        kind = type(value)
        if kind is ContentsOf:
            self._visit(source, value.value, is_observed=False)
        elif kind is MethodsOf:
            if not builder.skips_proxy(source, value.kind):
                self._visit_class(source, value.kind)
        elif kind is LiftedInput:
            observe_input(builder, source, value)
        elif id(value) in builder.sources:
            self._visit_again(source, value, is_observed)
        elif kind is dict or kind is list:
            self._visit_mutable(source, value, is_observed)
        elif builder.skips_proxy(source, value):
            pass
        elif kind in PROXIES:
            guard_hidden_state(builder, source, value)
        elif kind is np.void:  # It is a view of a record in an array.
            guard_buffer(builder, source, value)
        elif is_literal(value) or isinstance(value, np.generic):
            self._visit_literal(source, value)
        elif kind is types.MethodType:
            self._visit_method(source, value, is_observed)
        elif value is ABSENT or isinstance(value, StateLeaf | jax.Array | jax.Ref):
            builder.observe_identity(source, value)
            builder.found.reached.add(id(value))
        elif (
            kind is tuple and len(value) < BULK_LENGTH and PLAIN_TYPES.issuperset(map(type, value))
        ):
            builder.observe(source, ShallowContents.of("tuple", None, list(value)), describe(value))
        else:
            self._visit_mutable(source, value, is_observed)

    def _visit_literal(self, source: Source, value: object) -> None:
        """Observes a literal by value. A frozenset or an enum may also lead to other objects."""
        builder = self._builder
        builder.observe(source, strict_key(value, arrays=True), describe(value))
        if isinstance(value, np.generic):
            builder.found.reached.add(id(value))
        if isinstance(value, frozenset):
            for member in sorted(value, key=id):
                if not is_literal(member):
                    builder.add(source, ContentsOf(member))
        if type(value).__module__ != "builtins" and is_users(type(value)):
            builder.add_class(source, type(value))
            self._attributes.add(source.out_of_library(), value)

    def _visit_method(self, source: Source, method: types.MethodType, is_observed: bool) -> None:
        if not handled_as_known(self._builder, source, method):
            # The user's own method says which of its object's attributes it reads.
            bound = source.out_of_library() if is_users(method.__func__) else source
            self._visit(receiver(bound, method).for_reading(), method.__self__, is_observed)
            self._visit(source._replace(weak=False), method.__func__, is_observed)

    def _visit_again(self, source: Source, value: Any, is_observed: bool) -> None:
        """Handles a value reached by a second path, which may use more of it than the first."""
        builder = self._builder
        earlier = builder.sources[id(value)]
        if builder.body and value is builder.body:
            # It can reach itself, and so may be its own loop's body.
            builder.body = None
            self._visit_function(source, value)
        self._attributes.add_source(source, value)
        if not isinstance(value, tuple | np.ndarray):
            builder.note_object(source, source.path, value)
        is_now_named = earlier.in_library and not source.in_library
        if source.mode > earlier.mode or (is_now_named and self._is_skipped_in_a_library(value)):
            self._visit_mutable(source, value, is_observed)
        elif is_observed and source.is_read and not source.in_library:
            builder.observe(source, earlier.path, safe_text(value))

    def _is_skipped_in_a_library(self, value: object) -> bool:
        """Whether `value` gets fewer guards inside a library's data than where code names it."""
        is_code_or_hidden = callable(value) or has_hidden_state(type(value))
        is_guarded_whole = isinstance(value, (*_SEQUENCES_AND_TABLES, types.FunctionType))
        return (is_code_or_hidden and not is_guarded_whole) or self._is_librarys_own(value)

    def _is_librarys_own(self, value: object) -> bool:
        """Whether `value` is one of a library's globals or registries."""
        kind: type = type(value)
        is_global = author_of_value(kind) is Author.LIBRARY and id(value) in self._library_globals(
            kind
        )
        return is_global or is_weak_registry(value)

    def _visit_mutable(self, source: Source, value: Any, is_observed: bool) -> None:
        """Guards a container or an object that has not yet been visited in this mode."""
        builder = self._builder
        kind = type(value)
        builder.walk.seen[id(value)] = value
        builder.sources[id(value)] = source
        if issubclass(kind, Guarded):
            self._visit_guarded(source, value, is_observed)
        elif is_machinery(value) or (source.in_library and self._is_librarys_own(value)):
            handled_as_known(builder, source, value)
            if is_observed and not (source.in_library or is_replaceable_machinery(value)):
                key: Any = (kind, value) if author_of_value(kind).is_ours else Identity(value)
                builder.observe(source, key, describe(value))
        elif isinstance(value, _SEQUENCES_AND_TABLES):
            guard_container(builder, source, value)
            if kind.__dictoffset__ or kind.__module__ != "builtins":
                self._visit_instance(source, value)
        else:
            if is_observed:
                self._observe_object(source, value)
            self._visit_object(source, value)

    def _visit_guarded(self, source: Source, value: Guarded, is_observed: bool) -> None:
        """Guards an inner Function or its like, by the attributes that it lists."""
        builder = self._builder
        builder.constant.update(value._constant_paths())
        if is_observed:
            builder.observe_identity(source, value)
        source = source.out_of_library().for_reading()
        for owner, name in value._guarded_attributes():
            builder.add(source, guard_attribute(builder, source._replace(weak=True), owner, name))

    def _observe_object(self, source: Source, value: Any) -> None:
        """Observes what identifies an object: its value, its code, its class or its identity."""
        builder = self._builder
        kind: Any = type(value)
        is_users_code = callable(value) and is_users(value)
        is_librarys_part = source.in_library and not (is_users_code or isinstance(value, type))
        if is_constant_type(kind) and not callable(value):
            text = describe(value)  # Equal values can differ, as one instant in two zones does.
            builder.observe(source, (kind, value, text), text)
        elif builder.assumptions.is_pure and kind is types.FunctionType:
            # A cell that is run again defines its helpers again. What they hold is observed too.
            builder.observe(source, function_key(value), safe_text(value))
        elif is_librarys_part or (is_dataclass_instance(value) and kind.__dataclass_params__.eq):
            key = value.__code__ if kind is types.FunctionType else Identity(kind)
            builder.observe(source, key, f"<{kind.__name__}>")
        else:
            builder.observe(source, Identity(value, may_keep=False), safe_text(value))

    def _visit_object(self, source: Source, value: Any) -> None:
        """Visits a function, a class, a module or an instance, each in its own way."""
        builder = self._builder
        if isinstance(value, types.FunctionType) and is_users(value):
            if not builder.assumptions.runs_only_at_call_time(value.__code__):
                self._visit_function(source, value)
        elif handled_as_known(builder, source, value):
            pass
        elif isinstance(value, type):
            if is_users(value) and not source.in_library:
                builder.learn(builder.named_classes, value)
            self._visit_class(source, value)
        elif isinstance(value, types.ModuleType):
            if is_users(value) or not source.in_library:
                self._attributes.add(source.out_of_library(), value)
        elif any(value is reader for reader in _READ_THE_ENVIRONMENT):
            builder.add(source, os.environ)
        else:
            if is_compiled_function(value) and author_of_value(value) is Author.LIBRARY:
                builder.found.impurities.calls_compiled_library = True
            if not is_published(value):
                self._visit_instance(source, value)

    def _visit_class(self, source: Source, kind: type) -> None:
        """Visits one of the user's classes, its metaclass and, for an enum, its members."""
        builder = self._builder
        if is_users(kind) and kind not in builder.classes:
            builder.classes.add(kind)
            self._attributes.add(source, kind)
            builder.add_class(source, type(kind))
            for name, member in enum_members(kind).items():
                builder.add(source.then(f".{name}"), member)

    def _visit_instance(self, source: Source, value: object) -> None:
        """Visits an instance's class and attributes. A container's items are guarded elsewhere."""
        builder = self._builder
        kind: type = type(value)
        is_container = isinstance(value, _SEQUENCES_AND_TABLES)
        if is_flax_variable(kind):
            builder.found.flax_variables.add(id(value))
        if is_users(kind) or is_namespace(kind) or isinstance(value, threading.local):
            builder.add_class(source, kind)
            if not is_container:
                guard_attribute(builder, source.for_reading(), value, "__class__")
                guard_hidden_state(builder, source, value)
            if has_attributes(kind):
                self._attributes.add(source, value)
        elif not is_container:
            guard_library_object(builder, source, value)
        elif kind.__dictoffset__:
            guard_attributes(builder, source, value)
        if isinstance(value, collections.defaultdict):
            builder.add(source.then(".default_factory"), value.default_factory)

    def _visit_function(self, source: Source, function: types.FunctionType) -> None:
        source = source.out_of_library().for_reading()
        if instance_attributes(function).keys() - {"__wrapped__"}:
            self._attributes.add(source, function)
        self._functions.visit(source, function)
