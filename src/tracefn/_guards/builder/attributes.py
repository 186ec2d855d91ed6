"""Guards the attributes of the user's objects, classes and modules, by name.

    def rate(config):
        return config.lr

Any object might be passed as `config`. So every object of the user's that the body can reach has
its `lr` guarded, while its `step` may change for free. All of an object's attributes are guarded if
they may be read without being named: by `vars`, by JAX as a pytree's, or by a library's code.

More code brings more names, so each object is looked at again whenever the builder has learned
more.
"""

import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._base.describe import describe
from ..._compat.jax.versions import is_tree_node
from ..._objects.attributes import (
    has_dict,
    instance_attributes,
    is_cached_attribute,
    is_descriptor,
    stored_on_class,
)
from ..._objects.classify import extends_a_library, is_replaceable_machinery, is_users
from ..._objects.containers import is_namespace
from ..._objects.keys import is_dataclass_instance, is_frozen, is_literal
from ..._objects.source.lines import SourceLine
from ..._objects.storage.holders import Attributes, ClassAttributes, Namespace
from ..._objects.storage.places import Aspect
from ..bytecode.paths import AccessPath
from ..conditions import Condition
from ..guarded import Guarded
from ..sources import AccessMode, Source
from . import lookups
from .access_paths import follow
from .builder import SKIPPED, GuardBuilder, ImplicitRead

# The generated `==` and `repr` of a dataclass or a namespace read every attribute.
_READING_ALL_FIELDS = frozenset({ImplicitRead.COMPARISON, ImplicitRead.FORMATTING})
# Python calls these methods only to make an object, or to show one.
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_FORMATTERS = frozenset({"__repr__", "__str__", "__format__"})
# What the user's own counters and logs are made of.
_LOG_TYPES = frozenset({int, list, dict, set})


@dataclasses.dataclass
class _NamedObject:
    """An object whose attributes are guarded by name."""

    source: Source
    value: Any
    followed: set[object] = dataclasses.field(default_factory=set)
    version: int = -1
    """The builder's version when the object was last looked at."""


class AttributeVisitor:
    """The user's objects, classes and modules that one build has met."""

    def __init__(self, builder: GuardBuilder) -> None:
        self._builder = builder
        self._objects: dict[int, _NamedObject] = {}
        self._unvisited: list[_NamedObject] = []
        self._version = 0
        self._inspected_classes: set[type] = set()
        """The classes with an instance of which any attribute may be read."""

    def add(self, source: Source, value: object) -> None:
        """Queues an object for `visit_all`."""
        if id(value) not in self._objects:
            is_shared = isinstance(value, type | types.ModuleType)
            own = source._replace(mode=AccessMode.READ, weak=source.weak and not is_shared)
            named = self._objects[id(value)] = _NamedObject(own.out_of_library(), value)
            self._unvisited.append(named)
            self._guard_names(own, value)
        self.add_source(source, value)

    def add_source(self, source: Source, value: object) -> None:
        """Notes one more way to reach `value`. A library that holds it may read all of it."""
        named = self._objects.get(id(value))
        inspected = self._builder.inspected
        if named and source.in_library and not callable(value) and id(value) not in inspected:
            inspected.add(id(value))
            named.version = -1
            self._unvisited.append(named)

    def _guard_names(self, source: Source, value: object) -> None:
        """Guards which attributes there are. A new one costs a rebuild, to see if it matters."""
        builder = self._builder
        if isinstance(value, types.ModuleType):
            if is_users(value):
                builder.watch(source, Namespace(vars(value), f"{source.path}."))
        elif isinstance(value, type):
            builder.require(
                (id(value), "__mro__"), Condition("{}.__mro__ is {}", value, value.__mro__)
            )
            bases = value.__mro__[1:]
            builder.observe(source.then(".__bases__"), tuple(map(id, bases)), describe(bases))
            for base in filter(is_users, value.__mro__):
                builder.watch(source, ClassAttributes(base, base.__name__))
                has_names = Condition("{}.keys() == {}", vars(base), frozenset(vars(base)))
                builder.require((id(base), Aspect.NAMES), has_names)
        else:
            builder.watch(source, Attributes(value, source.path, source.weak))
            if has_dict(type(value)):
                names = frozenset(instance_attributes(value))
                has_names = Condition("{}.__dict__.keys() == {}", source.hold(value), names)
                builder.require((id(value), Aspect.NAMES), has_names)

    def visit_all(self) -> None:
        """Looks at the new objects, and at all of them again if the builder has learned more."""
        while self._unvisited or self._version != self._builder.version:
            due = self._unvisited
            self._unvisited = []
            if self._version != self._builder.version:
                due = list(self._objects.values())
                self._version = self._builder.version
            for named in due:
                if named.version != self._version:
                    named.version = self._version
                    self._visit(named)

    def _visit(self, named: _NamedObject) -> None:
        if isinstance(named.value, type):
            self._visit_class(named)
        elif isinstance(named.value, types.ModuleType) and not is_users(named.value):
            self._visit_library_module(named)
        else:
            self._visit_instance(named)

    def _new_paths(
        self, named: _NamedObject, name: str, is_read: bool
    ) -> Iterator[tuple[AccessPath, SourceLine | None]]:
        """Yields the paths from an attribute that are yet to be followed, each with its line.

        With `is_read`, the attribute is read whole even if no code names it.
        """
        paths = list(self._builder.paths.get(name, {}).items())
        if is_read:
            paths.insert(0, (AccessPath.to_attribute(name), [self._builder.reading_line(name)]))
        for path, lines in paths:
            # A call is followed once for each line, since `time.time()` is noted by line.
            for line in list(lines) if path.is_called else lines[:1]:
                mark = path, line if path.is_called else None
                if mark not in named.followed:
                    named.followed.add(mark)
                    yield path, line

    def _follow(self, source: Source, owner: object, name: str, path: AccessPath) -> None:
        source = source._replace(mode=path.mode_after(1))
        stored = lookups.stored_attribute(self._builder, source, owner, name)
        follow(self._builder, source, stored, path, start=1)

    # Instances and modules.

    def _visit_instance(self, named: _NamedObject) -> None:
        """Guards each attribute of one object that the code found so far may read."""
        builder = self._builder
        value = named.value
        is_inspected = id(value) in builder.inspected
        if is_inspected:
            builder.learn(self._inspected_classes, *type(value).__mro__)
        attributes = {
            name: item
            for name, item in Attributes(value, "").read().items()
            if isinstance(name, str) and name != "__wrapped__"
        }
        read = self._read_without_naming(value, attributes)
        libraries_may_read = is_inspected or extends_a_library(type(value))
        for name in attributes:
            is_librarys = libraries_may_read and name not in builder.paths
            source = named.source.into_library() if is_librarys else named.source
            for path, line in self._new_paths(named, name, name in read):
                self._follow(source.then(f".{name}", line), value, name, path.starting_at(value))
        # Unless libraries are allowed for already, one could also read its class's attributes.
        is_covered = libraries_may_read or _is_definition(value)
        if is_covered and read.issuperset(attributes):
            builder.found.narrowly_guarded.discard(id(value))
        else:
            builder.found.narrowly_guarded.add(id(value))

    def _read_without_naming(self, value: Any, attributes: Mapping[str, object]) -> set[str]:
        """The attributes of `value` that Python, JAX or a library may read by itself."""
        builder = self._builder
        implicit = builder.implicit_reads
        kind = type(value)
        reads_fields = bool(implicit & _READING_ALL_FIELDS)
        is_searched = is_namespace(kind) and (reads_fields or ImplicitRead.MEMBERSHIP in implicit)
        read: set[str] = set()
        if id(value) in builder.inspected or ImplicitRead.ANY_ATTRIBUTE in implicit or is_searched:
            builder.note_read(value, Aspect.NAMES, frozenset(instance_attributes(value)))
            read.update(attributes)
        if extends_a_library(kind):
            read.update(name for name in attributes if not is_cached_attribute(kind, name))
        # JAX reads a pytree's parts, and Python's mixins a container's, by names of their own.
        if is_tree_node(kind) or issubclass(kind, Mapping | Sequence):
            read.update(name for name, item in attributes.items() if not self._is_log(name, item))
        if _is_definition(value):
            read = {name for name in read if not _is_special(name)}
        # `sorted` and `max` compare the fields of an ordered dataclass with no `<` in the code.
        is_ordered = stored_on_class(kind, "__lt__") is not stored_on_class(object, "__lt__")
        if is_dataclass_instance(value) and (is_frozen(kind) or is_ordered or reads_fields):
            read.update(field.name for field in dataclasses.fields(value))
        if "value" in builder.paths:
            read.add("_value_")  # An enum's.
        return read | {"__getattr__"}

    def _is_log(self, name: str, item: object) -> bool:
        """Whether `item` is a counter or a log: the code only counts or appends under its name."""
        modes = {
            AccessMode.APPEND if path.is_called and len(path.steps) == 2 else path.mode
            for path in self._builder.paths.get(name, ())
            if not any(step.is_attribute for step in path.steps[2:])
        }
        is_only_written = bool(modes) and max(modes) not in (AccessMode.READ, AccessMode.ASSIGN)
        return type(item) in _LOG_TYPES and is_only_written

    def _visit_library_module(self, named: _NamedObject) -> None:
        """Guards a library's module that is passed on, and so has no chain to follow."""
        for name in self._builder.paths.keys() & vars(named.value).keys():
            for path, line in self._new_paths(named, name, is_read=False):
                if path.mode_after(1) is AccessMode.READ and not _is_special(name):
                    self._follow(named.source.then(f".{name}", line), named.value, name, path)

    # Classes.

    def _visit_class(self, named: _NamedObject) -> None:
        """Guards the attributes and methods that the code may read on a class and its bases."""
        builder = self._builder
        kind = named.value
        bases = list(filter(is_users, kind.__mro__))
        for name, stored in [item for base in bases for item in vars(base).items()]:
            callables = _callables_behind(stored)
            is_pythons = _is_special(name) and not is_literal(stored)
            if (is_pythons or is_replaceable_machinery(stored)) and not callables:
                continue
            code = (part.__code__ for part in callables if hasattr(part, "__code__"))
            definitions = {(part.co_name, part.co_firstlineno) for part in code}
            has_run = not definitions.isdisjoint(builder.assumptions.ran)
            is_read = has_run or self._is_read_without_naming(kind, name, bool(callables))
            if not (is_read or name in builder.paths):
                builder.found.code.uncalled_methods |= definitions
            for path, line in self._new_paths(named, name, is_read):
                source = named.source.then(f".{name}", line)
                if callables and name not in named.followed:
                    named.followed.add(name)
                    self._follow_in_bases(source, kind, name, AccessPath.to_attribute(name))
                # An assignment is to an instance, unless the code can get at the class itself.
                elif not callables and (path.mode is not AccessMode.ASSIGN or self._is_held(kind)):
                    self._follow_in_bases(source, kind, name, path.starting_at(kind))

    def _is_held(self, kind: type) -> bool:
        """Whether the code can get at the class itself, and not only at its instances."""
        builder = self._builder
        return kind in builder.named_classes or ImplicitRead.CONSTRUCTION in builder.implicit_reads

    def _is_read_without_naming(self, kind: type, name: str, is_method: bool) -> bool:
        """Whether Python or a library may read a class's attribute by itself."""
        implicit = self._builder.implicit_reads
        if name in _CONSTRUCTORS:
            return self._is_held(kind)
        if name in _FORMATTERS:
            return ImplicitRead.FORMATTING in implicit
        if _is_special(name):
            return is_method
        is_inspected = kind in self._inspected_classes or ImplicitRead.ANY_ATTRIBUTE in implicit
        return is_inspected or (is_method and extends_a_library(kind))

    def _follow_in_bases(self, source: Source, kind: type, name: str, path: AccessPath) -> None:
        """Follows `path` from each definition of `name`. `super()` reaches the overridden ones."""
        builder = self._builder
        source = source._replace(mode=path.mode_after(1))
        lookups.class_attribute(builder, source, kind, name)
        for base in kind.__mro__:
            if name in vars(base) and is_users(base):
                stored = lookups.class_attribute(builder, source, base, name)
                callables = [] if stored is SKIPPED else _callables_behind(stored)
                if not callables or is_users(type(stored)):
                    follow(builder, source, stored, path, start=1)
                for part in callables:
                    builder.add(source, part)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_definition(value: object) -> bool:
    return isinstance(value, types.ModuleType | types.FunctionType)


def _callables_behind(stored: object) -> list[object]:
    """The code behind a class's attribute: a method, or the functions in a descriptor."""
    if isinstance(stored, types.FunctionType | Guarded):
        return [stored]
    if isinstance(stored, property):
        return [part for part in (stored.fget, stored.fset, stored.fdel) if part]
    if isinstance(stored, classmethod | staticmethod):
        return [stored.__func__]
    if isinstance(stored, functools.partialmethod):
        return [stored.func, stored.args, stored.keywords]
    parts = Attributes(stored, "").read().values() if is_descriptor(stored) else ()
    return [part for part in parts if callable(part) and not isinstance(part, type)]
