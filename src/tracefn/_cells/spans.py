"""Finds a span: a stretch of a block's operations that one call of a region can do.

Besides array work, a span may hold what has no effect and needs none of the region's results, such
as `X[rows]` in NumPy. That is done first. Assignments to variables are made last. So nothing has
happened until the region has returned, and if it declines, the span can still run as it stands.
"""

import ast
import dataclasses
import keyword
import re
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np

from .._autograph.rewriting.source import parameters
from .._objects.classify import Author, author_of_value, is_published, is_users
from .regions.code import SUPERVISOR, RegionCode
from .regions.values import users_function
from .roles import Operands, Pending, Reason, Role, Surroundings, role_of
from .syntax.names import call_of, load, store
from .syntax.operations import Kind, Operation
from .syntax.scope import PREFIX, Cells, Scope, placed

_WORK = (Kind.CALL, Kind.OPERATOR, Kind.IN_PLACE, Kind.ITEM, Kind.WHOLE)
# XLA's time grows faster than a program does.
_MAX_OPERATIONS = 2000


class Changed(Exception):
    """A value has another type, or is another function, than when its span was found."""


@dataclasses.dataclass
class Span:
    """The operations from `start` up to `end`, sorted by when they are done."""

    start: int
    end: int
    ahead: list[ast.stmt] = dataclasses.field(default_factory=list)
    """The host's part, with tests that its operands have the types that make it harmless."""
    traced: list[Operation] = dataclasses.field(default_factory=list)
    body: list[ast.stmt] = dataclasses.field(default_factory=list)
    """The region's part."""
    expected: dict[str, object] = dataclasses.field(default_factory=dict)
    """The types and functions that the tests name."""
    constants: dict[str, object] = dataclasses.field(default_factory=dict)
    """The libraries' functions that the region calls, by temporary."""
    arguments: dict[str, str] = dataclasses.field(default_factory=dict)
    """The temporary that is passed for each of the region's parameters."""
    parameter_of: dict[str, str] = dataclasses.field(default_factory=dict)
    stores: dict[str, str] = dataclasses.field(default_factory=dict)
    """The temporary that each variable gets in the end."""
    assigned: list[Collection[str]] = dataclasses.field(default_factory=list)
    made_by: dict[str, Operation] = dataclasses.field(default_factory=dict)
    """For each temporary that the region makes."""
    results: tuple[str, ...] = ()
    has_arrays: bool = False
    calls_users_code: bool = False

    def key(self) -> Hashable:
        """A value that is equal for spans that the same generated code can run."""
        expected = [(name, id(value)) for name, value in self.expected.items()]
        return self.start, self.end, *self.traced, *expected, *self.parameter_of.items()

    def work(self) -> list[Operation]:
        """The operations that may compute something, as against taking a tuple apart."""
        return [operation for operation in self.traced if operation.kind in _WORK]

    def code(self, scope: Scope, varying: Collection[str], in_loop: bool) -> RegionCode:
        """The code of the span's region. `varying` are the temporaries that may change."""
        first = self.traced[0].node
        naming = [
            placed(ast.Assign([store(name)], load(parameter)), first)
            for name, parameter in self.parameter_of.items()
        ]
        stored = {self.made_by.get(name) for name in self.stores.values()}
        nodes = [operation.node for operation in self.traced]
        lines = {n for node in nodes for n in range(node.lineno, (node.end_lineno or 0) + 1)}
        return RegionCode(
            scope=scope,
            parameters=tuple(self.arguments),
            statements=[*naming, *self.body],
            results=self.results,
            constants=self.constants,
            lines=tuple(sorted(lines)),
            varying=[name for name, given in self.arguments.items() if given in varying],
            assigned=self.assigned,
            replaced=self.arguments.keys() & self.stores.keys(),
            stored=[at for at, operation in enumerate(self.traced) if operation in stored],
            is_one_operation=in_loop and len(self.traced) == 1 and not self.calls_users_code,
        )


class SpanFinder:
    """Looks for spans during one observed run of a block. `evaluate` runs one operation."""

    def __init__(
        self,
        operations: Sequence[Operation],
        result: str | None,
        scope: Scope,
        cells: Cells,
        around: Surroundings,
        evaluate: Callable[[Operation, Sequence[object]], Sequence[object]],
    ) -> None:
        self._operations = operations
        self._scope = scope
        self._cells = cells
        self._around = around
        self._evaluate = evaluate
        self._last_use = {
            name: index for index, operation in enumerate(operations) for name in operation.operands
        }
        if result is not None:
            self._last_use[result] = len(operations)

    def role(self, operation: Operation, temporaries: Mapping[str, object]) -> Role | Reason:
        """The role of an operation whose turn it is."""
        values = dict(temporaries)
        if not all(self._load(part, values) for part in operation.loads):
            return Reason("it names a variable that has no value", has_arrays=False)
        return role_of(operation, Operands(operation, values), self._around)

    def _load(self, operation: Operation, values: dict[str, object]) -> bool:
        try:
            values[operation.results[0]] = self._scope.read(operation.variable, self._cells)
        except (LookupError, ValueError):
            return False
        return True

    def find(
        self, start: int, limit: int, cuts: Collection[Operation], values: Mapping[str, object]
    ) -> Span:
        """The longest span from `start` that ends before `limit`, and before any of the `cuts`."""
        limit = min(limit, start + _MAX_OPERATIONS)
        end = self._build(start, limit, cuts, values).end
        span = self._build(start, end, cuts, values)
        stored = set(span.stores.values())
        span.results = tuple(
            name for name in span.made_by if name in stored or self._last_use.get(name, 0) >= end
        )
        return span

    def _build(
        self, start: int, limit: int, cuts: Collection[Operation], values: Mapping[str, object]
    ) -> Span:
        """A span that ends after its last array work, and the assignments that follow that."""
        builder = _SpanBuilder(Span(start, start), dict(values), self._operations)
        for index in range(start, limit):
            operation = self._operations[index]
            if (index > start and operation in cuts) or not self._add(builder, operation):
                break
            is_last = operation.kind is Kind.STORE and builder.span.end == index
            if is_last or operation in builder.span.traced[-1:]:
                builder.span.end = index + 1
        return builder.span

    def _add(self, builder: "_SpanBuilder", operation: Operation) -> bool:
        """Adds the next operation to a span. Says whether it could be a part of it."""
        if operation.kind is Kind.STORE:
            builder.span.stores[operation.variable] = operation.operands[0]
            return True
        for part in [operation] if operation.kind is Kind.LOAD else operation.loads:
            if part.variable in builder.span.stores:
                builder.add_alias(part)
            elif self._load(part, builder.values):
                builder.span.ahead.append(part.statement)
            else:
                return False
        if operation.kind is Kind.LOAD:
            return True
        operands = Operands(operation, builder.values)
        role = role_of(operation, operands, self._around)
        if role is Role.ARRAY:
            builder.add_traced(operation, operands)
        elif role is Role.HOST:
            try:
                with np.errstate(all="raise"):
                    results = self._evaluate(operation, operands.values)
            except Exception:  # It will raise, or warn, in its turn.
                return False
            builder.add_hosts(operation, results)
        return isinstance(role, Role)


class _SpanBuilder:
    """A span that is growing, with the values of its temporaries."""

    def __init__(
        self, span: Span, values: dict[str, object], operations: Sequence[Operation]
    ) -> None:
        self.span = span
        self.values = values
        self._makers = {name: each for each in operations for name in each.results}

    def add_alias(self, operation: Operation) -> None:
        """For a load of a variable that the span has assigned."""
        (name,) = operation.results
        source = self.span.stores[operation.variable]
        statement = placed(ast.Assign([store(name)], load(source)), operation.node)
        self.values[name] = self.values[source]
        self._makers[name] = operation
        if source in self.span.made_by:
            self.span.body.append(statement)
            self.span.made_by[name] = self.span.made_by[source]
        else:
            self.span.ahead.append(statement)

    def add_hosts(self, operation: Operation, results: Sequence[object]) -> None:
        for position, name in enumerate(
            operation.operands if operation.kind is not Kind.BUILD else ()
        ):
            is_callee = operation.kind is Kind.CALL and not position
            self._expect(name, operation, by_identity=is_callee)
        self.span.ahead.append(operation.statement)
        self.values.update(zip(operation.results, results, strict=True))

    def _expect(self, name: str, operation: Operation, by_identity: bool) -> None:
        """Adds the test that a temporary is this value again, or else is of this type."""
        value = self.values[name]
        expected = f"{name}_is" if by_identity else f"{name}_type"
        self.span.expected[expected] = value if by_identity else type(value)
        found = load(name) if by_identity else ast.Call(load(f"{PREFIX}type"), [load(name)], [])
        self._require(found, load(expected), operation)

    def _require(self, found: ast.expr, expected: ast.expr, operation: Operation) -> None:
        """Adds the test that two values are one object."""
        self.span.expected |= {f"{PREFIX}type": type, f"{PREFIX}changed": Changed}
        differs = ast.Compare(found, [ast.IsNot()], [expected])
        raising = ast.Raise(load(f"{PREFIX}changed"))
        self.span.ahead.append(placed(ast.If(differs, [raising], []), operation.node))

    def add_traced(self, operation: Operation, operands: Operands) -> None:
        """Adds an operation to the region. Inputs from outside become parameters or constants."""
        span = self.span
        for part in operation.loads:
            self._makers.setdefault(part.results[0], part)
        for name in operation.inputs:
            if name in span.made_by or name in span.constants or name in span.parameter_of:
                continue
            if is_fixed(self.values[name]):
                span.constants[name] = self.values[name]
                self._expect(name, operation, by_identity=True)
            else:
                self._add_parameter(name, operation)
        span.body += _supervised(operation, len(span.traced))
        span.traced.append(operation)
        span.assigned.append(tuple(span.stores))
        calls_users = any(users_function(value) is not None for value in operands.real)
        has_arrays = operands.has_arrays or calls_users
        span.has_arrays |= operands.has_arrays or (calls_users and operation.kind is Kind.CALL)
        span.calls_users_code |= calls_users or operation.kind is Kind.WHOLE
        span.made_by.update(dict.fromkeys(operation.results, operation))
        self.values.update(dict.fromkeys(operation.results, Pending(has_arrays)))

    def _add_parameter(self, name: str, operation: Operation) -> None:
        """Names a parameter after the user's own text. A variable is passed only once."""
        span = self.span
        maker = self._makers[name]
        for parameter, other in span.arguments.items():
            is_same_variable = maker.variable and self._makers[other].variable == maker.variable
            if is_same_variable and self.values[other] is self.values[name]:
                self._require(load(name), load(other), operation)
                span.parameter_of[name] = parameter
                return
        text = maker.variable or "_".join(re.findall(r"\w+", ast.unparse(maker.node)))[:30]
        parameter = text if text.isidentifier() and not keyword.iskeyword(text) else "value"
        while parameter in span.arguments:
            parameter += "_"
        span.arguments[parameter] = name
        span.parameter_of[name] = parameter


def is_fixed(value: object) -> bool:
    """Whether it is a library's function or module, which no signature needs to show."""
    if isinstance(value, types.ModuleType):
        return not is_users(value)
    is_built_in = author_of_value(value) is Author.PYTHON and isinstance(value, type)
    is_function = isinstance(value, types.BuiltinFunctionType)
    is_built_in |= is_function and isinstance(getattr(value, "__self__", None), types.ModuleType)
    return is_built_in or is_published(value)


def _supervised(operation: Operation, position: int) -> Iterator[ast.stmt]:
    """An operation's statement as a region has it, between the calls that report to its trace."""
    inputs: list[ast.expr] = list(map(load, operation.inputs))
    yield placed(
        ast.Expr(call_of(SUPERVISOR, "start", ast.Constant(position), *inputs)), operation.node
    )
    statement = operation.statement
    if operation.kind not in (Kind.CALL, Kind.ATTRIBUTE, Kind.WHOLE):
        yield statement
        return
    assert isinstance(statement, ast.Assign)
    value = statement.value
    if operation.kind is Kind.WHOLE:
        names = [part.variable for part in operation.loads]
        value = ast.Call(ast.Lambda(parameters(names, {}), value), inputs, [])
    checked = call_of(SUPERVISOR, "result", value)
    yield placed(ast.Assign(statement.targets, checked), operation.node)
