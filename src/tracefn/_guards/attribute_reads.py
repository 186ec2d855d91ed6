"""Guards the attributes of the user's objects, classes and modules that code may read.

An object that is passed on, iterated or called can be read through names that the walk cannot
follow. So each of its attributes is guarded whose name appears anywhere in the user's code that
was reached, and every attribute if a library's code may be the reader.
"""

import dataclasses
import re
import sys
import threading
import types
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.compat import is_tree_node
from .._base.describe import describe
from .._objects.containers import is_namespace, label
from .._objects.keys import is_dataclass_instance, is_frozen, is_literal
from .._objects.kinds import is_cache_name
from .._objects.ownership import package_of
from .._objects.places import Attributes, ClassAttributes, Namespace, instance_attributes
from .anatomy import callables_behind, slot_names
from .bytecode import SET_UP_METHODS
from .lookups import Opaque
from .origins import Aspect, Origin, Use
from .reads import Skipped
from .survey import Survey

_WHOLE_VALUE = frozenset({"compares", "formats"})
_FORMATTING_METHODS = frozenset({"__repr__", "__str__", "__format__"})
# Python keeps its own bookkeeping under these.
_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl")


@dataclasses.dataclass
class _Holder:
    """An object whose attributes are guarded by name."""

    origin: Origin
    value: Any
    aliases: set[str]
    """The last name in each path that leads to it."""
    done: set[object] = dataclasses.field(default_factory=set)
    version: int = -1


class AttributeReads:
    """The holders met so far. Each is looked at again whenever more code has been found."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._holders: dict[int, _Holder] = {}
        self._unvisited: list[_Holder] = []
        self._version = 0
        self._open_classes: set[type] = set()
        """Those with an object of which any attribute may be read."""

    def add(self, origin: Origin, value: object) -> None:
        survey, reads = self._survey, self._survey.reads
        if id(value) in self._holders:
            return self.add_path(origin, value)
        is_shared = isinstance(value, type | types.ModuleType)
        origin = origin._replace(use=Use.READ, weak=origin.weak and not is_shared)
        holder = _Holder(origin._replace(in_library=False), value, set())
        self._holders[id(value)] = holder
        self._unvisited.append(holder)
        self.add_path(origin, value)
        if isinstance(value, types.ModuleType):
            if survey.lookups.is_users(value):
                reads.touch(origin, Namespace, vars(value), f"{origin.path}.")
        elif isinstance(value, type):
            reads.require((id(value), "__mro__"), "{0}.__mro__ is {1}", value, value.__mro__)
            bases = value.__mro__[1:]
            reads.observe(origin.then(".__bases__"), tuple(map(id, bases)), describe(bases))
            for base in filter(survey.lookups.is_users, value.__mro__):
                reads.touch(origin, ClassAttributes, base, base.__name__)
                test = "{0}.keys() == {1}", vars(base), frozenset(vars(base))
                reads.require((id(base), Aspect.NAMES), *test)
        else:
            reads.touch(origin, Attributes, value, origin.path)
            if type(value).__dictoffset__ or isinstance(value, threading.local):
                # Any new attribute sends the call to a fresh survey, which sees if it matters.
                keys = frozenset(instance_attributes(value))
                test = "{0}.__dict__.keys() == {1}", origin.hold(value), keys
                reads.require((id(value), Aspect.NAMES), *test)
        return None

    def add_path(self, origin: Origin, value: object) -> None:
        """Notes one more way to reach `value`."""
        holder = self._holders.get(id(value))
        alias = origin.path.rpartition(".")[2].partition("[")[0]
        if holder is not None and origin.in_library and not callable(value):
            self._survey.read_by_any_name.add(id(value))
        elif holder is None or alias in holder.aliases:
            return
        holder.aliases.add(alias)
        holder.version = -1
        self._unvisited.append(holder)

    def visit_all(self) -> None:
        while self._unvisited or self._version != self._survey.version:
            due, self._unvisited = self._unvisited, []
            if self._version != self._survey.version:
                due, self._version = list(self._holders.values()), self._survey.version
            for holder in due:
                if holder.version != self._version:
                    holder.version = self._version
                    visit = self._visit_class if isinstance(holder.value, type) else self._visit
                    visit(holder)

    def _uses(self, name: str, is_read: bool) -> Mapping[Use, Any]:
        """The uses of an attribute, with their lines. It `is_read` even if no code names it."""
        uses = self._survey.uses.get(name, {})
        return {Use.READ: self._survey.reading_line(name)} if is_read or Use.READ in uses else uses

    def _is_note(self, name: str, value: object) -> bool:
        """Whether it is the user's own counter or log, which a library knows nothing of."""
        uses = self._survey.uses.get(name)
        is_plain = type(value) in (int, list, dict, set)
        return is_plain and uses is not None and max(uses) not in (Use.READ, Use.ASSIGN)

    def _is_open(self, holder: _Holder) -> bool:
        """Whether its attributes may be read by names that are nowhere in the user's code."""
        survey = self._survey
        is_handed = not (isinstance(holder.value, type) or holder.aliases.isdisjoint(survey.handed))
        return is_handed or id(holder.value) in survey.read_by_any_name

    def _visit(self, holder: _Holder) -> None:
        survey, value = self._survey, holder.value
        kind, stored = type(value), instance_attributes(value)
        if isinstance(value, types.ModuleType) and not survey.lookups.is_users(value):
            return self._visit_library_module(holder)
        if is_open := self._is_open(holder):
            survey.note(self._open_classes, set(kind.__mro__))
        is_open |= "any attribute" in survey.habits
        is_open |= is_namespace(kind) and bool(survey.habits & {*_WHOLE_VALUE, "searches"})
        if is_open:
            survey.reads.note_read(value, Aspect.NAMES, frozenset(stored))
        # Library code reads a pytree's parts, and its own objects' state, by names of its own.
        foreign = self._extends_a_library(kind)
        is_librarys = foreign or is_tree_node(kind) or issubclass(kind, Mapping | Sequence)
        fields = dataclasses.fields(value) if is_dataclass_instance(value) else ()
        # A dataclass's generated `==` and `repr` read every field.
        all_fields = is_frozen(kind) or survey.habits & _WHOLE_VALUE
        field_names = {field.name for field in fields} if all_fields else ()
        for name in [*stored, *(name for name in slot_names(kind) if hasattr(value, name))]:
            if not isinstance(name, str) or name == "__wrapped__":
                continue
            is_read = is_open or (is_librarys and not self._is_note(name, stored.get(name)))
            is_read &= not (_BOOKKEEPING.fullmatch(name) or (foreign and is_cache_name(name)))
            is_read |= name == "__getattr__" or name in field_names
            is_read |= name == "_value_" and bool(survey.reading_line("value"))
            self._guard(holder, name, self._uses(name, is_read), foreign)
        return None

    def _guard(self, holder: _Holder, name: str, uses: Mapping[Use, Any], foreign: bool) -> None:
        survey, value = self._survey, holder.value
        for use, line in uses.items():
            if (name, use) not in holder.done:
                holder.done.add((name, use))
                origin = holder.origin.then(f".{name}", line)
                origin = origin._replace(use=use, in_library=foreign and line is None)
                survey.add(origin, self._stored(origin, value, name))
        for key, line in survey.keys.get(name, {}).items() if Use.READ not in uses else ():
            if (name, type(key), key) not in holder.done:
                holder.done.add((name, type(key), key))
                origin = holder.origin.then(f".{name}", line)
                self._guard_key(origin, self._stored(origin, value, name), key)

    def _stored(self, origin: Origin, holder: object, name: str) -> object:
        """What the object stores, even if a property or `__getattribute__` stands in front."""
        survey = self._survey
        if isinstance(holder, types.ModuleType):
            return survey.lookups.attribute(origin, holder, name)
        return survey.lookups.stored_attribute(origin, holder, name)

    def _guard_key(self, origin: Origin, container: object, key: object) -> None:
        survey = self._survey
        item: object = Opaque
        if type(container) in (dict, list):
            further = origin.then(label(key))
            item = survey.lookups.item(further, container, key, origin.path)
            survey.add(further, item)
        if item is Opaque:
            survey.add(origin, container)

    def _visit_library_module(self, holder: _Holder) -> None:
        """For one that is imported in the body or passed on, and so has no path to follow."""
        survey, variables = self._survey, vars(holder.value)
        for name in [*survey.uses, *survey.keys]:
            line = survey.reading_line(name)
            if line and name in variables and name not in holder.done and name[0] != "_":
                holder.done.add(name)
                origin = holder.origin.then(f".{name}", line)
                value = survey.lookups.attribute(origin, holder.value, name)
                survey.reads.frozen.consider(value, origin)
                if not isinstance(value, types.FunctionType) and name != "modules":
                    survey.add(origin, value)

    def _extends_a_library(self, kind: type) -> bool:
        is_users = self._survey.lookups.is_users
        return any(
            not is_users(base) and package_of(base) not in sys.stdlib_module_names
            for base in kind.__mro__
        )

    def _visit_class(self, holder: _Holder) -> None:
        survey, kind = self._survey, holder.value
        lookups, habits = survey.lookups, survey.habits
        bases = list(filter(lookups.is_users, kind.__mro__))
        is_open = self._is_open(holder) or kind in self._open_classes or "any attribute" in habits
        called_by_library = self._extends_a_library(kind)
        for name, stored in [item for base in bases for item in vars(base).items()]:
            has_code = bool(callables_behind(stored))
            if name in SET_UP_METHODS:
                is_read = kind in survey.constructed or "constructs" in habits
            elif name in _FORMATTING_METHODS:
                is_read = "formats" in habits
            elif _BOOKKEEPING.fullmatch(name):
                is_read = has_code
            else:
                # Assigning runs a property's setter.
                is_read = is_open or (has_code and (called_by_library or name in survey.uses))
            uses = self._uses(name, is_read or name in survey.keys)
            if _BOOKKEEPING.fullmatch(name) and not has_code and not is_literal(stored):
                continue
            for use, line in uses.items():
                if (name, use) in holder.done or isinstance(stored, types.MemberDescriptorType):
                    continue
                holder.done.add((name, use))
                origin = holder.origin.then(f".{name}", line)._replace(use=use)
                lookups.class_attribute(origin, kind, name)
                for base in bases:  # `super()` reaches those that are overridden.
                    if name in vars(base):
                        self._add_class_attribute(
                            origin, lookups.class_attribute(origin, base, name)
                        )

    def _add_class_attribute(self, origin: Origin, stored: object) -> None:
        parts = [] if stored is Skipped else callables_behind(stored)
        if not parts or self._survey.lookups.is_users(type(stored)):
            parts.append(stored)
        for part in parts:
            self._survey.add(origin, part)
