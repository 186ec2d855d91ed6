"""Builds the longest span that begins at one operation, from the real values of the operands.

The builder looks ahead and changes nothing. It evaluates the host's operations, which have no
effect, and puts a `RegionResult` in the place of each value that the region will make. The span
ends at the first operation that Python has to run in its own turn.
"""

import ast
import keyword
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..._autograph.rewriting.source import parameters
from ..._objects.attributes import ABSENT
from ..._objects.signal_handlers import raise_if_from_handler
from ..regions.code import SUPERVISOR
from ..regions.values import is_library_constant, users_function
from ..roles import Operands, Reason, RegionResult, Role, role_of
from ..syntax.nodes import PREFIX, assignment, call_of, load, method_call, placed
from ..syntax.operations import Kind, Operation
from ..syntax.scope import Locals
from . import plans
from .decisions import BlockDecisions
from .spans import ArraySpan, OperandChanged

# XLA's compile time grows faster than a program's length.
_MAX_OPERATIONS = 2000
_MAX_NAME_LENGTH = 30
# The notebook could have assigned `type`.
_TYPE = f"{PREFIX}type"
_CHANGED = f"{PREFIX}changed"


class SpanBuilder:
    """Builds one span. `values` are the temporaries as they are before the operation at `start`."""

    def __init__(
        self, decisions: BlockDecisions, frame: Locals, start: int, values: Mapping[str, object]
    ) -> None:
        self._decisions = decisions
        self._frame = frame
        self._values = dict(values)
        self._span = ArraySpan(start)

    def first_role(self) -> Role | Reason:
        """The role of the operation at `start`. Only array work begins a span."""
        operation = self._decisions.operations[self._span.start]
        if not all(map(self._add_load, operation.loads)):
            return Reason("it names a variable that has no value", has_arrays=False)
        return role_of(self._operands(operation))

    def build(self, limit: int, stops: Collection[Operation]) -> ArraySpan:
        """Adds operations until the index `limit`, one of the `stops`, or one that Python must run.

        The span's `operations` end with the last array work, and the assignments right after it.
        Its other fields may cover more, unless `limit` is that very end.
        """
        span = self._span
        operations = self._decisions.operations
        end = span.start
        for index in range(span.start, min(limit, span.start + _MAX_OPERATIONS)):
            operation = operations[index]
            if (index > span.start and operation in stops) or not self._add(operation):
                break
            stores_result = operation.kind is Kind.STORE and end == index
            if stores_result or operation in span.traced[-1:]:
                end = index + 1
        span.operations = operations[span.start : end]
        return span

    def _operands(self, operation: Operation) -> Operands:
        decisions = self._decisions
        has_symbolic_shapes = decisions.context.cell.options.relaxes
        return Operands(operation, self._values, decisions.varying, has_symbolic_shapes)

    def _add(self, operation: Operation) -> bool:
        """Adds the next operation to one of the span's parts. Returns False if none can take it."""
        if operation.kind is Kind.STORE:
            self._span.stores[operation.variable] = operation.operands[0]
            return True
        if operation.kind is Kind.LOAD:
            return self._add_load(operation)
        if not all(map(self._add_load, operation.loads)):
            return False
        operands = self._operands(operation)
        role = role_of(operands)
        if role is Role.ARRAY:
            self._add_to_region(operation, operands)
            return True
        return role is Role.HOST and self._add_to_prologue(operation, operands.values)

    def _add_load(self, operation: Operation) -> bool:
        """Adds the load of a variable. Returns False if the variable has no value."""
        span = self._span
        (name,) = operation.results
        source = span.stores.get(operation.variable)
        if source is None:
            self._values[name] = self._decisions.context.scope.read(operation.variable, self._frame)
            if self._values[name] is ABSENT:
                return False
            span.prologue.append(operation.statement)
            return True
        # The span has assigned the variable, but that store waits for the epilogue.
        copy = placed(assignment(name, load(source)), operation.node)
        self._values[name] = self._values[source]
        if source in span.made_by:
            span.body.append(copy)
            span.made_by[name] = span.made_by[source]
        else:
            span.prologue.append(copy)
        return True

    # The prologue.

    def _add_to_prologue(self, operation: Operation, operands: Sequence[object]) -> bool:
        """Evaluates a host operation, and adds it. Returns False if it raises or warns."""
        try:
            with np.errstate(all="raise"):
                results = plans.run_operation(self._decisions, self._frame, operation, operands)
        except Exception as error:
            raise_if_from_handler(error)
            return False  # Python will raise, or warn, when the operation's own turn comes.
        # With operands of other types it could run the user's code. Building a list never does.
        if operation.kind is not Kind.BUILD:
            for position, name in enumerate(operation.operands):
                if operation.kind is Kind.CALL and position == 0:
                    self._expect_same_object(name, operation)
                else:
                    self._expect_same_type(name, operation)
        self._span.prologue.append(operation.statement)
        self._values.update(zip(operation.results, results, strict=True))
        return True

    def _expect_same_object(self, name: str, operation: Operation) -> None:
        self._span.expected[f"{name}_is"] = self._values[name]
        self._add_test(load(name), f"{name}_is", operation)

    def _expect_same_type(self, name: str, operation: Operation) -> None:
        self._span.expected[f"{name}_type"] = type(self._values[name])
        self._add_test(call_of(_TYPE, load(name)), f"{name}_type", operation)

    def _add_test(self, found: ast.expr, expected: str, operation: Operation) -> None:
        """Adds `if found is not expected: raise OperandChanged` to the prologue."""
        self._span.expected |= {_TYPE: type, _CHANGED: OperandChanged}
        differs = ast.Compare(found, [ast.IsNot()], [load(expected)])
        test = ast.If(differs, [ast.Raise(load(_CHANGED))], [])
        self._span.prologue.append(placed(test, operation.node))

    # The region.

    def _add_to_region(self, operation: Operation, operands: Operands) -> None:
        """Adds array work. Its inputs from outside the region become parameters or constants."""
        span = self._span
        for name in operation.inputs:
            if name in span.made_by or name in span.constants or name in span.parameter_of:
                continue
            if is_library_constant(self._values[name]):
                span.constants[name] = self._values[name]
                self._expect_same_object(name, operation)
            else:
                self._add_parameter(name, operation)
        span.body += _supervised(operation, len(span.traced))
        span.traced.append(operation)
        span.assigned_before.append(tuple(span.stores))
        uses_users_code = any(map(users_function, operands.real))
        span.has_arrays |= operands.has_arrays or (uses_users_code and operation.kind is Kind.CALL)
        span.calls_users_code |= uses_users_code or operation.kind is Kind.OPAQUE
        span.made_by.update(dict.fromkeys(operation.results, operation))
        result = RegionResult(has_arrays=operands.has_arrays or uses_users_code)
        self._values.update(dict.fromkeys(operation.results, result))

    def _add_parameter(self, name: str, operation: Operation) -> None:
        """Passes a temporary to the region. A variable that is loaded twice is passed only once."""
        span = self._span
        makers = self._decisions.makers
        variable = makers[name].variable
        for parameter, other in span.arguments.items():
            is_same_variable = variable and makers[other].variable == variable
            if is_same_variable and self._values[other] is self._values[name]:
                self._add_test(load(name), other, operation)
                span.parameter_of[name] = parameter
                return
        parameter = variable or _name_for(makers[name].node)
        while parameter in span.arguments:
            parameter += "_"
        span.arguments[parameter] = name
        span.parameter_of[name] = parameter


def _name_for(node: ast.expr) -> str:
    """A parameter name for signatures to show, from the user's text: `X_rows` for `X[rows]`."""
    name = "_".join(re.findall(r"\w+", ast.unparse(node)))[:_MAX_NAME_LENGTH]
    return name if name.isidentifier() and not keyword.iskeyword(name) else "value"


def _supervised(operation: Operation, position: int) -> list[ast.stmt]:
    """The region's statements for an operation, with the calls that report to its supervisor."""
    inputs: list[ast.expr] = list(map(load, operation.inputs))
    start = ast.Expr(method_call(SUPERVISOR, "start", ast.Constant(position), *inputs))
    statement = operation.statement
    if operation.kind in (Kind.CALL, Kind.ATTRIBUTE, Kind.OPAQUE):  # It may give a function.
        assert isinstance(statement, ast.Assign)
        value = statement.value
        if operation.kind is Kind.OPAQUE:  # It names variables, where a region has temporaries.
            names = [part.variable for part in operation.loads]
            value = ast.Call(ast.Lambda(parameters(names, {}), value), inputs, [])
        statement = ast.Assign(statement.targets, method_call(SUPERVISOR, "result", value))
    return [placed(start, operation.node), placed(statement, operation.node)]
