"""Follows what one of the user's functions names: globals, closure variables and imports."""

import builtins
import re
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._objects.containers import label
from .._objects.keys import is_literal
from .._objects.kinds import is_machinery, writes_in_place
from .._objects.ownership import SourceLine, package_of
from .._objects.places import ABSENT, ClosureVariable, Namespace, instance_attributes
from .bytecode import ONLY_WRITE, KeyName, Mention, Usage, imported_name, mentions_in
from .lookups import CONTAINERS, Opaque
from .origins import Origin, Use
from .reads import Skipped
from .survey import Survey

_SIZED = (*CONTAINERS, tuple, np.ndarray)
# These use an object only through its special methods, its fields, or names that the caller gives.
_UNDERSTOOD_PACKAGES = frozenset(
    """builtins jax jaxlib numpy math functools _functools itertools collections copy dataclasses
    typing tracefn tracefn_ipython logging warnings contextlib""".split()
)


class CodeReads:
    """Visits functions. `literals` are the values of the body's parameters that have just one."""

    def __init__(self, survey: Survey, literals: Mapping[str, object]) -> None:
        self._survey, self._literals = survey, literals
        self._keyed: list[tuple[str, Origin, object]] = []
        """Containers of which one item is guarded, by the name of the variable that is its key."""
        self._key_names: dict[tuple[str, str], SourceLine] = {}

    def visit(self, origin: Origin, function: types.FunctionType) -> None:
        survey, code = self._survey, function.__code__
        mentions, usage = mentions_in(code, survey.reads.premises.at_call_time)
        self._note_usage(function, usage)
        survey.reads.writes_in_place |= bool(writes_in_place(code))
        if "any global" in usage.habits:
            texts = (text for text in _strings(code) if text in function.__globals__)
            mentions += tuple(Mention("global", text, (), code.co_firstlineno) for text in texts)
        for mention in mentions:
            line = SourceLine(code.co_filename, mention.line)
            start = Origin(mention.name, code.co_qualname, line)
            if mention.source == "import":
                self._follow_import(start, function)
            else:
                weak = (origin.weak and mention.source == "cell") or not survey.reads.keeps_values
                self._follow(start._replace(weak=weak), function, mention)

    def widen_keyed_lookups(self) -> None:
        """A key that the code assigns can be any key."""
        survey = self._survey
        assigned = survey.reads.assigned_names
        for name, origin, container in self._keyed:
            if name in assigned:
                survey.add(origin, container)
        self._keyed = [entry for entry in self._keyed if entry[0] not in assigned]
        for (attribute, name), line in self._key_names.items():
            if name in assigned:
                survey.note_use(attribute, Use.READ, line)

    def _note_usage(self, function: types.FunctionType, usage: Usage) -> None:
        survey, filename = self._survey, function.__code__.co_filename
        survey.reads.assigned_names |= usage.assigned
        survey.note(survey.called, usage.called)
        survey.note(survey.habits, usage.habits)
        for (name, use), number in usage.attributes.items():
            survey.note_use(name, use, SourceLine(filename, number))
        for (name, key), number in usage.indexed.items():
            line, value = SourceLine(filename, number), self._value_of_key(function, key)
            if value is Opaque:
                survey.note_use(name, Use.READ, line)
                continue
            survey.note_key(name, value, line)
            if isinstance(key, KeyName) and key.source != "parameter":
                self._key_names[name, key.name] = line
        for callee, names in usage.handed.items():
            if self._is_foreign(function, callee):
                survey.note(survey.handed, names)

    def _value_of_key(self, function: types.FunctionType, key: object) -> Any:
        if not isinstance(key, KeyName):
            return key
        if key.source != "parameter":
            value = _variable(function, key.source, key.name)
        elif function is self._survey.reads.body:
            value = self._literals.get(key.name, ABSENT)
        else:
            return Opaque
        return value if is_literal(value) and not isinstance(value, slice) else Opaque

    def _is_foreign(self, function: types.FunctionType, callee: Mention) -> bool:
        """Whether it is a library's callable, of which it is not known what it reads."""
        value = _variable(function, callee.source, callee.name)
        for step in callee.steps:
            if isinstance(value, types.ModuleType) or step.key in instance_attributes(value):
                value = instance_attributes(value).get(step.key, ABSENT)
            else:
                break
        is_definition = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        definition = value if is_definition else type(value)
        if value is ABSENT or is_machinery(value) or self._survey.lookups.is_users(definition):
            return False
        # A wrapper's `__module__` is copied from what it wraps.
        variables = value.__globals__ if isinstance(value, types.FunctionType) else {}
        home = variables.get("__name__") or package_of(definition)
        return bool(home) and home.partition(".")[0] not in _UNDERSTOOD_PACKAGES

    def _follow_import(self, origin: Origin, function: types.FunctionType) -> None:
        name = imported_name(origin.path, function.__globals__)
        self._survey.reads.is_complete &= name in sys.modules
        for part in {name: None, name.partition(".")[0]: None}:
            self._survey.add(origin._replace(path=part), sys.modules.get(part, Skipped))

    def _root(self, origin: Origin, function: Any, mention: Mention) -> object:
        survey, name = self._survey, mention.name
        if mention.source == "cell":
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return survey.lookups.cell(origin, cell, function)
        value = survey.reads.guard_item(origin, function.__globals__, name, "", Namespace, function)
        if value is not ABSENT or origin.use is Use.ASSIGN:
            return value
        built_in = vars(builtins).get(name, ABSENT)
        survey.reads.frozen.consider(built_in, origin, mention.context)
        if built_in is ABSENT or isinstance(built_in, type | types.BuiltinFunctionType):
            return value
        survey.add(origin, value)  # A global may yet come to hide it.
        return survey.reads.guard_item(origin, vars(builtins), name, "", Namespace)

    def _follow(self, origin: Origin, function: types.FunctionType, mention: Mention) -> None:
        survey, lookups, steps = self._survey, self._survey.lookups, mention.steps
        last_use = Use.SET_ITEM if mention.context == "store" else mention.use
        if steps and steps[-1].is_attribute and steps[-1].key in ONLY_WRITE:
            last_use, steps = ONLY_WRITE[steps[-1].key], steps[:-1]
        # Whatever becomes of the last value, the way to it is read.
        origin = origin._replace(use=Use.READ if steps else last_use)
        value = self._root(origin, function, mention)
        for step in steps:
            if value is Skipped or value is ABSENT:
                break
            if mention.context == "get" and step is steps[-2] and type(value) is dict:
                continue
            origin = origin._replace(use=last_use if step is steps[-1] else Use.READ)
            key = self._value_of_key(function, step.key)
            further = origin
            found: object = Opaque
            if step.is_attribute:
                further = origin.then(f".{key}")
                found = lookups.attribute(further, value, key)
            elif key is not Opaque:
                further = origin.then(label(key))
                found = lookups.item(further, value, key, origin.path)
                if isinstance(step.key, KeyName) and step.key.source != "parameter":
                    self._keyed.append((step.key.name, origin._replace(use=Use.READ), value))
            if found is Opaque:
                if mention.context == "getattr":
                    survey.note(survey.habits, {"any attribute"})
                return survey.add(origin._replace(use=mention.use), value)
            origin, value = further, found
        survey.reads.frozen.consider(value, origin, mention.context)
        if mention.context == "getattr":
            survey.note(survey.read_by_any_name, {id(value)})
        measured = mention.context == "len" and "len" not in function.__globals__
        if measured and isinstance(value, _SIZED) and not lookups.is_users(type(value)):
            return survey.add(origin.then(".__len__()"), lookups.length(origin, value))
        return survey.add(origin, value)


def _variable(function: types.FunctionType, source: str, name: str) -> object:
    if source == "global":
        return function.__globals__.get(name, ABSENT)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return ClosureVariable(cells[name], name).get(None)


def _strings(code: types.CodeType) -> Iterable[str]:
    for constant in code.co_consts:
        if isinstance(constant, str):
            yield from filter(None, re.split(r"\W+", constant))
        elif isinstance(constant, types.CodeType):
            yield from _strings(constant)
