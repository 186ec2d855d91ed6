"""Hands the rest of a loop to XLA, if a JAX array drives it and it is array work throughout.

That is a `for` over an array, or a `while` on one. Its first iteration runs in Python, which gives
each variable its type. The remainder is one region, converted by autograph. If that region
declines, the loop simply goes on in Python.
"""

import ast
import collections
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import jax
import numpy as np

from .._base.errors import Declined
from .._objects.keys import is_literal
from .._state.python_numbers import operand_type
from .context import Context
from .regions.code import RegionCode
from .regions.region import must_run_plainly
from .regions.values import contents_of, may_call_jitted
from .roles import Reason
from .spans import is_fixed
from .syntax.names import bound_names, free_names, globals_of, load, names_in, own_nodes, unpacking
from .syntax.operations import is_simple
from .syntax.scope import PREFIX, Cells, Generated, placed

# A second program pays only for a loop that is at least this long.
_LONG = 64
# XLA cannot be interrupted, so a loop comes back to Python after each stretch of iterations. One
# that took less than this is followed by a longer one.
_QUICK_SECONDS = 0.02
_GROWTH = 8
_LONGEST_STRETCH = 1 << 30
# How many items run in Python first. A type may settle only later, as that of `best = 0` does.
_FIRST_ITEMS = (1, 32)
_ENTRIES_IN_VAIN = 4
# The variables of a generated loop. Signatures show them.
_ROWS = "rows"
_INDEX = "row_index"
_LEFT = "iterations_left"
_GOES_ON = "goes_on"
_STATEMENTS = (
    ast.Assign,
    ast.AugAssign,
    ast.If,
    ast.For,
    ast.While,
    ast.Break,
    ast.Continue,
    ast.Pass,
    ast.Assert,
)


def can_be_a_region(node: ast.For | ast.While, mangles: bool) -> bool:
    """Whether a loop has only statements that a run-time loop can have."""
    head = node.test if isinstance(node, ast.While) else node.target
    for part in own_nodes(ast.Module([ast.If(head, node.body, [])], [])):
        if isinstance(part, ast.stmt) and not isinstance(part, _STATEMENTS):
            return False
        if isinstance(part, ast.expr) and not is_simple(part, mangles):
            return False
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            return False
    return not node.orelse and names_in([node]).keys().isdisjoint([_INDEX, _LEFT, _GOES_ON])


class Loop:
    """One `for` or `while` statement."""

    __slots__ = ("__dict__", "is_active", "iteration")

    def __init__(self, node: ast.For | ast.While, context: Context) -> None:
        self.context = context
        self._node = node
        self._assigned = list(dict.fromkeys(bound_names(node)))
        self.iteration = 0
        """How often the `while` has come to its test since it was entered."""
        self.forget()
        self.start_run()
        context.cell.add(self)

    def forget(self) -> None:
        self._has_compiled = False
        self._is_unfit = False
        self._first_items = 1
        self._commit: Generated | None = None

    def start_run(self) -> None:
        self.is_active = not self._is_unfit
        self.visits = 0
        self.reasons: dict[int, Reason] = {}

    # `for`

    def iterate(
        self, variables: FunctionType | None, combine: Callable[..., Any] | None, *sources: Any
    ) -> Iterable[object]:
        """What the loop is to iterate over. `combine` is the `zip` or `enumerate` that it names."""
        is_known = combine is None or combine is zip or (combine is enumerate and len(sources) == 1)
        if not (is_known and self._is_long(sources)) or must_run_plainly():
            self.visits += 1
            self.is_active = self.visits < _ENTRIES_IN_VAIN
            return combine(*sources) if combine else sources[0]
        return self._first_then_rest(_cells_of(variables), combine, sources)

    def _is_long(self, sources: Sequence[object]) -> bool:
        rolls = self.context.cell.options.roll_loops
        for source in sources:
            is_array = isinstance(source, jax.Array) and source.ndim > 0
            if not (is_array or (rolls and type(source) is range)):
                return False
        return min(map(len, sources)) >= (3 if rolls else _LONG)  # type: ignore[arg-type]

    def _first_then_rest(
        self, cells: Cells, combine: Callable[..., Any] | None, sources: Sequence[Any]
    ) -> Iterator[object]:
        """Yields the first items, until the rest can run as a region."""
        done = 0
        for start in _FIRST_ITEMS:
            if not max(self._first_items, done) <= start < min(map(len, sources)):
                continue
            yield from (_item(combine, sources, index) for index in range(done, start))
            reached = self._run_rest(cells, combine, sources, start)
            if reached is None:
                self._first_items = start
                return
            done = reached
        self._give_up()
        yield from itertools.islice(combine(*sources) if combine else sources[0], done, None)

    def _run_rest(
        self, cells: Cells, combine: Callable[..., Any] | None, sources: Sequence[Any], start: int
    ) -> int | None:
        """Gives None if it has ended the loop, and else the index at which Python goes on."""
        assert isinstance(self._node, ast.For)
        given = {f"{_ROWS}{index}_": source for index, source in enumerate(sources)}
        if any(type(source) is range for source in sources):  # For `roll_loops` to make a scan of.
            text = ", ".join(f"{name}[{start}:]" for name in given)
            if combine is not None:
                text = f"{PREFIX}combine({text}, {start if combine is enumerate else ''})"
            loop = self._written(f"for _ in {text}: pass")
            vars(loop).update(target=self._node.target, body=self._node.body)
            constants: dict[str, object] = {f"{PREFIX}combine": combine}
            return start if self._run(loop, cells, given, (), constants) is None else None
        items = ", ".join(f"{name}[{_INDEX}]" for name in given)
        item = f"{_INDEX}, {items}" if combine is enumerate else f"{items}," if combine else items
        more = " & ".join(f"({_INDEX} < {name}.shape[0])" for name in given)
        loop = self._written(f"while {more}:\n _ = {item}\n {_INDEX} = {_INDEX} + 1")
        assert isinstance(loop, ast.While)
        vars(loop.body[0])["targets"] = [self._node.target]
        loop.body += self._node.body
        # `enumerate` gives Python ints, which cost more to carry.
        given[_INDEX] = start if combine is enumerate else jax.device_put(np.int32(start))
        return None if self._run_in_stretches(loop, cells, given) else int(given[_INDEX])

    # `while`

    def finish(self, variables: FunctionType | None = None) -> bool:
        """Called before each test of a `while`. Says whether it has run the rest of the loop."""
        self.visits += 1
        self.iteration += 1
        is_long = self._has_compiled or self.visits > _LONG
        if self.iteration != _LONG and not (is_long and self.iteration == 2):
            return False
        cells = _cells_of(variables)
        if must_run_plainly() or not self._is_on_arrays(cells):
            self.is_active = False
            return False
        assert isinstance(self._node, ast.While)
        if self._run_in_stretches(self._node, cells, {}):
            return True
        self._give_up()
        return False

    def _is_on_arrays(self, cells: Cells) -> bool:
        assert isinstance(self._node, ast.While)
        if isinstance(self._node.test, ast.Constant):
            return True
        values = self._read(free_names(self._node.test), cells) or {}
        return any(isinstance(value, jax.Array) for value in values.values())

    # Both.

    def _run_in_stretches(self, whole: ast.While, cells: Cells, given: dict[str, Any]) -> bool:
        """Says whether it has run a loop to its end. Keeps a row index in `given` up to date."""
        loop = self._written(
            f"while {_LEFT} > 0: {_LEFT} = {_LEFT} - 1\nelse: {_GOES_ON} = {_LEFT} == 0"
        )
        assert isinstance(loop, ast.While)
        if not isinstance(whole.test, ast.Constant):
            loop.test = placed(ast.BoolOp(ast.And(), [whole.test, loop.test]), loop.test)
        loop.body += whole.body
        extra = (_INDEX, _GOES_ON) if _INDEX in given else (_GOES_ON,)
        stretch = _LONG
        for number in itertools.count():
            given |= jax.device_put({_LEFT: np.int32(stretch), _GOES_ON: np.False_})
            began = time.perf_counter()
            results = self._run(loop, cells, given, extra, {}, goes_on=number > 0)
            if results is None or not results[-1]:
                break
            given.update(zip(extra, results[-len(extra) :], strict=True))
            if time.perf_counter() - began < _QUICK_SECONDS:
                stretch = min(stretch * _GROWTH, _LONGEST_STRETCH)
        return results is not None

    def _written(self, source: str) -> ast.For | ast.While:
        """A generated loop, with the position of this one's first line."""
        (loop,) = ast.parse(source).body
        assert isinstance(loop, ast.For | ast.While)
        head = self._node.test if isinstance(self._node, ast.While) else self._node.iter
        for part in ast.walk(loop):
            ast.copy_location(part, head)
        return ast.copy_location(loop, self._node)

    def _give_up(self) -> None:
        """A loop that has never run as a region is not tried again."""
        self._is_unfit = not self._has_compiled
        self.is_active = self._has_compiled

    def _read(self, names: Iterable[str], cells: Cells) -> dict[str, object] | None:
        try:
            return {name: self.context.scope.read(name, cells) for name in names}
        except (LookupError, ValueError):
            return None

    def _run(
        self,
        loop: ast.For | ast.While,
        cells: Cells,
        given: dict[str, object],
        extra_results: tuple[str, ...],
        constants: dict[str, object],
        goes_on: bool = False,
    ) -> list[object] | None:
        """Runs `loop` as a region and makes its assignments. Gives None if it did nothing."""
        values = self._read(self._names, cells)
        if values is None or not given.keys().isdisjoint(values):
            return None
        if any(contents_of(x).is_too_large or may_call_jitted(x) for x in values.values()):
            self.is_active = False
            return None
        carried = [values[name] for name in self._assigned]
        uses = collections.Counter(id(x) for x in values.values() if isinstance(x, jax.Array))
        if not all(map(_can_be_carried, carried)) or any(uses[id(x)] > 1 for x in carried):
            return None  # Two names for one array would end up with one each.
        for name, value in list(values.items()):
            if name not in self._assigned and is_fixed(value):
                constants[name] = values.pop(name)
        values |= given
        kinds = {name: operand_type(values[name]) for name in (*self._assigned, *extra_results)}
        unrolls = any(type(source) is range for source in given.values())
        code = RegionCode(
            scope=self.context.scope,
            parameters=tuple(values),
            statements=[loop],
            results=(*self._assigned, *extra_results),
            constants=constants,
            lines=tuple(range(self._node.lineno, (self._node.end_lineno or 0) + 1)),
            is_loop=True,
            carried={name: kind for name, kind in kinds.items() if kind and not unrolls},
        )
        region = self.context.cell.region_for(self, code)
        try:
            results = (region.call_again if goes_on else region.call)(*values.values())
        except Declined:
            return None
        self._has_compiled = True
        self._assign(results[: len(self._assigned)], cells)
        return results

    @functools.cached_property
    def _names(self) -> list[str]:
        """The variables that the loop assigns or reads, but for those of what it iterates over."""
        node = self._node
        head = [ast.Expr(node.test)] if isinstance(node, ast.While) else []
        once = ast.While(ast.Constant(True), [*head, *node.body], [])
        return list(dict.fromkeys([*self._assigned, *globals_of(placed(once, node))]))

    def _assign(self, values: Sequence[object], cells: Cells) -> None:
        if self._commit is None:
            statement = placed(unpacking(self._assigned, load(f"{PREFIX}values")), self._node)
            self._commit = self.context.scope.compile([f"{PREFIX}values"], [statement], {})
        self._commit(cells)(values)


def _item(combine: Callable[..., Any] | None, sources: Sequence[Any], index: int) -> object:
    items = [source[index] for source in sources]
    if combine is None:
        return items[0]
    return (index, *items) if combine is enumerate else tuple(items)


def _can_be_carried(value: object, is_part: bool = False) -> bool:
    """XLA gives back copies of containers, which must not show, and arrays for their numbers."""
    if isinstance(value, tuple):
        return all(_can_be_carried(part, is_part=True) for part in value)
    return isinstance(value, jax.Array) or (is_literal(value) and not is_part)


def _cells_of(variables: FunctionType | None) -> Cells:
    return variables.__closure__ or () if variables else ()
