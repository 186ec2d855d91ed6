"""Narrows what a trace is taken to have read, from the source of the functions that it ran.

Guards cover all that a function could read. A card must not blame `bias` for
`x + bias if use_bias else x` while `use_bias` is false, nor a table's other columns for `df["a"]`.
"""

import ast
import gc
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from ..._objects.attributes import ABSENT, stored_on_class
from ..._objects.classify import Author, author_of_value, intercepts_lookups
from ..._objects.keys import PLAIN_TYPES, is_array
from ..._objects.source.call_nodes import definition_of
from ..syntax import constant_path, value_at

_Path = tuple[str, ...]
"""A result of `constant_path`."""
_COMPARISONS: Mapping[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
}
_LARGEST_COLUMN_BYTES = 1 << 24


class Mentions:
    """The paths that some functions' source mentions, sorted by whether their branch can run."""

    def __init__(self, functions: Iterable[FunctionType], statics: Mapping[str, object]) -> None:
        """Reads `functions`. `statics` are the first one's arguments that are plain values."""
        self._run: set[_Path] = set()
        """The paths in code that may have run."""
        self._skipped: set[_Path] = set()
        """The paths in branches that are known not to have run."""
        self._values: dict[str, object] = {}
        """The variables of the function that is being read, as far as they are known."""
        self._named: dict[str, object] = {}
        """The variables of all the functions."""
        self._has_all_source = True
        for position, function in enumerate(functions):
            self._read(function, {} if position else statics)
        self.columns = self._columns() if self._has_all_source else {}
        """For each table that is only indexed by constant names, a hash of each column."""
        self._values.clear()  # Watching must keep none of the user's objects alive.
        self._named.clear()

    def is_skipped(self, path: str) -> bool:
        """Whether a path is mentioned only in branches that did not run."""
        steps = tuple(re.findall(r"\w+", path))

        def overlaps(other: _Path) -> bool:
            return steps[: len(other)] == other[: len(steps)]

        may_be_read = any(overlaps(other) or steps[-1] in other for other in self._run)
        return self._has_all_source and any(map(overlaps, self._skipped)) and not may_be_read

    def _columns(self) -> dict[str, dict[str, int]]:
        """Hashes the columns that are read of each table, by the table's variable."""
        found = {}
        for name, table in self._named.items():
            keys = {"".join(path[1:2]) for path in self._run if path[0] == name}
            are_columns = all(key and stored_on_class(type(table), key) is ABSENT for key in keys)
            if keys and are_columns and _is_table(table):
                found[name] = _hashes(table, keys)
        return {name: hashes for name, hashes in found.items() if hashes}

    def _read(self, function: FunctionType, statics: Mapping[str, object]) -> None:
        """Collects the paths that one function mentions, or notes that it has no source."""
        node = definition_of(function.__code__)
        if node is None:
            self._has_all_source = False
            return
        parts = list(ast.walk(node))
        names = [x for x in parts if isinstance(x, ast.Name)]
        parameters = [x.arg for x in parts if isinstance(x, ast.arg)]
        outer = function.__globals__ | closure_variables(function)
        values = {x.id: outer[x.id] for x in names if x.id in outer and x.id not in parameters}
        values |= {name: x for name, x in statics.items() if parameters.count(name) == 1}
        assigned = {x.id for x in names if not isinstance(x.ctx, ast.Load)}
        self._values = {name: x for name, x in values.items() if name not in assigned}
        self._named |= self._values
        self._visit_block(node.body if isinstance(node.body, list) else [node.body], True)

    def _visit_block(self, block: Iterable[ast.AST], runs: bool) -> bool:
        """Visits a block, which `runs` or not. Returns whether the code after it can run."""
        for node in block:
            runs = self._visit(node, runs)
        return runs

    def _visit(self, node: ast.AST, runs: bool) -> bool:
        """Files each path under `node` as run or skipped. Returns whether later code runs."""
        if path := constant_path(node):
            (self._run if runs else self._skipped).add(path)
        elif isinstance(node, ast.If | ast.IfExp):
            self._visit(node.test, runs)
            truth = self._truth(node.test)
            body, other = (x if isinstance(x, list) else [x] for x in (node.body, node.orelse))
            after_body = self._visit_block(body, runs and truth is not False)
            return self._visit_block(other, runs and truth is not True) or after_body
        else:
            for part in ast.iter_child_nodes(node):
                self._visit(part, runs)
        return runs and not isinstance(node, ast.Return | ast.Raise)

    def _truth(self, test: ast.expr) -> bool | None:
        """The outcome of a test on plain values, or None if it is not known."""
        value = self._value(test)
        return None if value is ABSENT else bool(value)

    def _value(self, node: ast.expr) -> object:
        """Evaluates a simple condition from known constants. Returns ABSENT if it cannot."""
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand)
                return ABSENT if truth is None else not truth
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                sides = self._value(left), self._value(right)
                is_ordered = all(type(side) in (int, float) for side in sides)
                can_compare = is_ordered or not isinstance(comparison, ast.Lt | ast.Gt)
                if can_compare and all(side is not ABSENT for side in sides):
                    return _COMPARISONS[type(comparison)](*sides)
            case ast.Name(name) if type(self._values.get(name, ABSENT)) in PLAIN_TYPES:
                return self._values[name]
            case ast.Attribute() | ast.Subscript():
                found = value_at(node, self._values.get)
                # For a value that it does not know, `value_at` gives None or the holder.
                holder = value_at(node.value, self._values.get)
                is_known = found is not None and found is not holder
                return (
                    found
                    if is_known and type(found) in PLAIN_TYPES and constant_path(node)
                    else ABSENT
                )
        return ABSENT


def closure_variables(function: FunctionType) -> dict[str, object]:
    """The variables that a function closes over, except those that are not yet assigned."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: value for name, cell in cells for value in gc.get_referents(cell)}


def _is_table(value: object) -> bool:
    """Whether `value` is a library's array-like object with items, such as a data frame."""
    kind = type(value)
    if intercepts_lookups(value) or is_array(value) or author_of_value(kind) is not Author.LIBRARY:
        return False
    return all(stored_on_class(kind, name) is not ABSENT for name in ("__array__", "__getitem__"))


def _hashes(table: Any, keys: Iterable[str]) -> dict[str, int]:
    """The hash of each column. Empty unless they all hold numbers and are quick to read."""
    try:
        columns = {key: np.asarray(table[key]) for key in keys}
    except (LookupError, TypeError, ValueError):
        return {}
    if any(x.dtype.hasobject or x.nbytes > _LARGEST_COLUMN_BYTES for x in columns.values()):
        return {}
    return {key: hash((x.dtype.str, x.shape, x.tobytes())) for key, x in columns.items()}
