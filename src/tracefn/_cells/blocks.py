"""A block: some statements with no control flow, and perhaps the test or the value that follows.

The rewritten cell asks `block.is_active and block.run()`, and runs the statements itself if that is
false. On its first visits, and now and then afterwards, a block is **observed**: its operations run
one by one, and wherever array work begins it looks for a span. The other visits run the **plan**,
a generated function that repeats what the last observation did.
"""

import ast
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import FunctionType
from typing import NamedTuple

from .._base.errors import BudgetError, CheckError, RetracingWarning
from .._diagnostics.stale.reach import behind
from .._objects.classify import is_user_function
from . import plans
from .context import Context, Instrument, Part, Splitter
from .regions.code import Miss, Unfit
from .regions.region import Region, must_run_plainly
from .regions.tracing import NO_WORK
from .regions.values import may_lead_to_jax
from .roles import NO_ARRAY, Reason, Role, Surroundings
from .spans import CHANGED, TYPE, Span, SpanFinder
from .syntax.names import load, names_in
from .syntax.operations import Kind, Operation, operations_of
from .syntax.scope import PREFIX, Cells, Generated, placed

# Types settle in a loop's first iterations. After those, each observation is this much further on.
_FIRST_OBSERVED = 3
_OBSERVED_ONE_IN = 4
_ALONE = Reason("it is a single operation, which gains nothing from a program", has_arrays=False)
_SHORT = Reason("it does not run often enough to gain from a program", has_arrays=False)
_SPLIT = Reason("the function that it calls is split into regions", has_arrays=False)


class _Changed(Exception):
    """A value has another type than when the block was observed."""


class _Refusal(NamedTuple):
    """Why a region would not take an operation, and what the operation was given then."""

    reason: Reason
    given: Hashable = None


class _Call(NamedTuple):
    """A span with its region."""

    span: Span
    region: Region


class Block:
    """The statements of one block, and what has been decided about their operations."""

    __slots__ = ("__dict__", "has_value", "is_active")

    def __init__(
        self,
        statements: Sequence[ast.stmt],
        tail: ast.expr | None,
        context: Context,
        instrument: Instrument,
    ) -> None:
        self.context = context
        self._statements = statements
        self._tail = tail
        self._instrument = instrument
        self._names = list(names_in([*statements, *filter(None, [tail])]))
        self._instrumented: dict[Operation, tuple[ast.expr, dict[str, Part]]] = {}
        self._value: object = None
        self.forget()
        self.start_run()
        context.cell.add(self)

    def forget(self) -> None:
        self._refusals: dict[Operation, _Refusal] = {}
        self._cuts: set[Operation] = set()
        """The operations that have to come first in their spans."""
        self._splitters: dict[Operation, Splitter] = {}
        self._compiled: dict[Hashable, Generated] = {}
        self._has_compiled = False
        self._steps: list[Operation | _Call] = []
        self._plan: Generated | None = None

    def start_run(self) -> None:
        self.is_active = True
        self.has_value = False
        self.visits = 0
        self.reasons: dict[int, Reason] = {}
        self._next_observed = 1
        self._checked: set[Operation] = set()

    def run(self, variables: FunctionType | None = None) -> bool:
        """Runs the block, or says that the caller has to. `variables` closes over the caller's."""
        self.visits += 1
        cells: Cells = variables.__closure__ if variables else ()  # type: ignore[assignment]
        if self.visits >= self._next_observed:
            return self._observe(cells)
        if self._plan is None:
            self._plan = self._write_plan()
        if self._tail is None:
            self._plan(cells)()
        else:
            (self._value,) = self._plan(cells)()
            self.has_value = True
        return True

    def take(self) -> object:
        """The value of the tail, after a run."""
        value = self._value
        self._value = None
        self.has_value = False
        return value

    @functools.cached_property
    def _operations(self) -> tuple[list[Operation], str | None]:
        return operations_of(self._statements, self._tail, self.context.cell.edited)

    @functools.cached_property
    def _varying(self) -> set[str]:
        """The temporaries that are likely to have another value on the next visit."""
        varying: set[str] = set()
        variables = set(self.context.varying)
        for operation in self._operations[0]:
            for part in (*operation.loads, operation):
                is_varying = not varying.isdisjoint(part.inputs) or part.kind is Kind.LITERAL
                is_varying |= part.kind is Kind.LOAD and part.variable in variables
                varying.update(part.results if is_varying else ())
                variables.update([part.variable] if is_varying and part.kind is Kind.STORE else ())
        return varying

    # Observing.

    def _observe(self, cells: Cells) -> bool:
        waits = 0 if self._has_compiled else self.context.waits
        is_settled = self.visits >= waits + _FIRST_OBSERVED
        self._next_observed = self.visits * _OBSERVED_ONE_IN if is_settled else self.visits + 1
        self.has_value = False
        if must_run_plainly() or not may_lead_to_jax(self._named_values(cells)):
            self.is_active = self.visits < _FIRST_OBSERVED
            self._next_observed = self.visits + 1
            self.reasons = dict.fromkeys(self._first_lines(), NO_ARRAY)
            return False
        observation = _Observation(self, cells, self.context.compiles and self.visits > waits)
        steps = observation.run()
        if list(map(_key_of, steps)) != list(map(_key_of, self._steps)):
            self._steps = steps
            self._plan = None
        self.is_active = not is_settled or any(map(self._gains, steps))
        if self._tail is not None:
            self._value = observation.values[str(self._operations[1])]
            self.has_value = True
        return True

    def _named_values(self, cells: Cells) -> Iterator[object]:
        for name in self._names:
            with contextlib.suppress(LookupError, ValueError):
                yield self.context.scope.read(name, cells)

    def _first_lines(self) -> list[int]:
        return [node.lineno for node in (*self._statements, self._tail) if node is not None]

    def _gains(self, step: Operation | _Call) -> bool:
        if isinstance(step, _Call):
            return True
        splitter = self._splitters.get(step)
        parts = [*(splitter.parts if splitter else ()), *self._plainly(step)[1].values()]
        return any(getattr(part, "is_active", False) for part in parts)

    def _plainly(self, operation: Operation) -> tuple[ast.stmt, dict[str, object]]:
        """The statement that does an operation in Python, and the constants that it names."""
        statement = operation.statement
        if not isinstance(statement, ast.Assign):
            return statement, {}
        if operation in self._splitters and isinstance(statement.value, ast.Call):
            name, call = f"{operation.results[0]}_split", statement.value
            value: ast.expr = ast.Call(
                ast.Call(load(name), [call.func], []), call.args, call.keywords
            )
            constants: dict[str, object] = {name: self._splitters[operation]}
        elif operation.loads:
            if operation not in self._instrumented:
                self._instrumented[operation] = self._instrument(operation.node)
            value, parts = self._instrumented[operation]
            constants = dict(parts)
        else:
            return statement, {}
        return placed(ast.Assign(statement.targets, value), operation.node), constants

    def _function(
        self, key: Hashable, write: Callable[[], Generated], cells: Cells
    ) -> Callable[..., Sequence[object]]:
        if key not in self._compiled:
            self._compiled[key] = write()
        return self._compiled[key](cells)

    # The plan.

    def _write_plan(self) -> Generated:
        operations, result = self._operations
        body: list[ast.stmt] = []
        constants: dict[str, object] = {TYPE: type, CHANGED: _Changed, plans.EXCEPTION: Exception}

        def plainly(some: Sequence[Operation]) -> list[ast.stmt]:
            statements = []
            for operation in some:
                statement, named = self._plainly(operation)
                statements += [statement, *plans.release(operation.released, operation.node)]
                constants.update(named)
            return statements

        for step in self._steps:
            if isinstance(step, Operation):
                body += plainly([step])
                continue
            span, region = step
            name, inside = f"{PREFIX}region{span.start}", operations[span.start : span.end]
            constants |= span.expected
            constants[name] = region.call
            constants[f"{name}_declined"] = functools.partial(self._declined, span)
            body += plans.with_fallback(span, name, f"{name}_declined", inside, plainly(inside))
        body.append(plans.returning(filter(None, [result]), operations[-1].node))
        return self.context.scope.compile((), body, constants)

    def _declined(self, span: Span, error: Exception) -> None:
        """Hears that a span of the plan has to run as Python this time."""
        if isinstance(error, _FOR_THE_USER):
            raise error
        if isinstance(error, Unfit):
            self._refuse(span, error)
        if isinstance(error, Unfit | _Changed):
            self._next_observed = min(self._next_observed, self.visits + 1)

    def _refuse(self, span: Span, unfit: Unfit) -> bool:
        """Leaves to Python the operations that a region has blamed. Says whether it blamed any."""
        blamed = [] if unfit.position is None else [span.traced[unfit.position]]
        if unfit.only_comes_too_soon and unfit.position:
            self._cuts.update(blamed)
            return True
        if unfit.result is not None:
            blamed.append(span.made_by[span.results[unfit.result]])
        used = {name for name, given in span.parameter_of.items() if given in unfit.parameters}
        blamed += [operation for operation in span.traced if not used.isdisjoint(operation.inputs)]
        if str(unfit) == NO_WORK:
            blamed = span.traced
        for operation in blamed:
            self._refusals[operation] = _Refusal(Reason(str(unfit), str(unfit) != NO_WORK))
        return bool(blamed)


_FOR_THE_USER = (BudgetError, CheckError, RetracingWarning)
"""What a region raises on purpose, and is no reason to run the Python."""


def _key_of(step: Operation | _Call) -> Hashable:
    return step if isinstance(step, Operation) else (step.span.key(), step.region)


class _Observation:
    """One observed run of a block."""

    def __init__(self, block: Block, cells: Cells, compiles: bool) -> None:
        self._block = block
        self._context = context = block.context
        self._cells = cells
        self._compiles = compiles
        self._operations, result = block._operations
        self.values: dict[str, object] = {}
        self._left: dict[Operation, Reason] = {}
        """The operations that are left to Python this time, though a region could do them."""
        around = Surroundings(block._varying, context.cell.options.relaxes)
        self._finder = SpanFinder(
            self._operations, result, self.values, context.scope, cells, around, self._evaluate
        )

    def run(self) -> list[Operation | _Call]:
        steps: list[Operation | _Call] = []
        position = 0
        self._block.reasons = {}
        while position < len(self._operations):
            operation = self._operations[position]
            reason = self._reason_for_python(operation)
            call = None if reason else self._run_span(position)
            if call is not None:
                steps.append(call)
                position = call.span.end
            elif reason:
                self._run_plainly(operation, reason)
                steps.append(operation)
                position += 1
        return steps

    def _reason_for_python(self, operation: Operation) -> Reason | None:
        if operation.kind in (Kind.LOAD, Kind.STORE):
            return NO_ARRAY
        if operation in self._block._refusals:
            return self._block._refusals[operation].reason
        if operation in self._left:
            return self._left[operation]
        role = self._finder.role(operation)
        if role is Role.ARRAY:
            return None if self._compiles else _SHORT
        return NO_ARRAY if role is Role.HOST else role  # type: ignore[return-value]

    def _evaluate(self, operation: Operation, operands: Sequence[object]) -> Sequence[object]:
        """Does one operation in Python, and gives its results."""

        def write() -> Generated:
            statement, constants = self._block._plainly(operation)
            body = [statement, plans.returning(operation.results, operation.node)]
            return self._context.scope.compile(operation.operands, body, constants)

        key = operation, self._block._splitters.get(operation)
        return self._block._function(key, write, self._cells)(*operands)

    def _run_plainly(self, operation: Operation, reason: Reason) -> None:
        block, values = self._block, self.values
        operands = [values[name] for name in operation.operands]
        if operation.kind is Kind.CALL and self._split(operation, operands):
            reason = _SPLIT
        line = operation.node.lineno
        if reason.has_arrays > block.reasons.get(line, NO_ARRAY).has_arrays or (
            block.reasons.get(line, NO_ARRAY) is NO_ARRAY
        ):
            block.reasons[line] = reason
        refusal = block._refusals.pop(operation, None)  # If it raises, the error is the user's own.
        given = _summary(operands) if refusal and operation not in block._checked else None
        values.update(zip(operation.results, self._evaluate(operation, operands), strict=True))
        if refusal is not None and (given is None or refusal.given in (None, given)):
            block._refusals[operation] = refusal._replace(given=refusal.given or given)
            block._checked.add(operation)
        for name in operation.released:
            del values[name]

    def _split(self, operation: Operation, operands: list[object]) -> bool:
        """Has a call of the user's function run with regions of its own, if that may gain."""
        block = self._block
        in_loop = self._context.in_loop and self._compiles
        splitter = self._context.cell.split(operands[0], operands[1:], in_loop)
        if splitter is not block._splitters.pop(operation, None):
            block._plan = None
        if splitter is not None:
            block._splitters[operation] = splitter
        return splitter is not None

    def _run_span(self, start: int) -> _Call | None:
        """Runs the span that begins here. Gives None if it has left something to Python instead."""
        block, limit = self._block, len(self._operations)
        while True:
            refused = {*block._refusals, *self._left}
            span = self._finder.find(start, limit, refused | block._cuts)
            if self._leave_part_of(span):
                return None
            code = span.code(self._context.scope, block._varying)
            call = _Call(span, self._context.cell.region_for((block, start), code))
            unfit = self._call(call)
            if unfit is None:
                return call
            if block._refuse(span, unfit):
                return None
            # The region does not know which operation is at fault, so it is tried without the last.
            suspects = [x for x in span.traced if x.kind in (Kind.CALL, Kind.WHOLE)] or span.traced
            limit = self._operations.index(suspects[-1])
            if limit == start:
                block._refuse(span, Unfit(str(unfit), position=0))
                return None

    def _leave_part_of(self, span: Span) -> bool:
        """Leaves to Python what would make a region useless or fail. Says whether there is any."""
        work, in_loop = span.work(), self._context.in_loop
        # A method or a lambda whose call is Python's cannot be a region's result.
        makers = [span.made_by[name] for name in span.results]
        callees = {each.operands[0] for each in self._operations if each.kind is Kind.CALL}
        left = [span.made_by[name] for name in span.results if name in callees]
        left += [x for x in makers if isinstance(x.node, ast.Lambda | ast.GeneratorExp)]
        reason = NO_ARRAY
        if not left and not (work and (span.has_arrays or in_loop)):
            left = span.traced
        is_alone = len(work) == 1 and not (span.stores or span.calls_users_code or in_loop)
        if not left and is_alone:
            left, reason = span.traced, _ALONE
        self._left.update(dict.fromkeys(left, reason))
        return bool(left)

    def _call(self, call: _Call) -> Unfit | None:
        """Runs a span, as Python if its region misses. Does nothing if it is unfit."""
        block, values = self._block, self.values
        span, region = call
        inside = self._operations[span.start : span.end]
        released = {name for operation in inside for name in operation.released}
        kept = [name for each in inside for name in each.results if name not in released]
        given = list(values)

        def write() -> Generated:
            name = f"{PREFIX}region"
            body = [*plans.attempt(span, name), *plans.commit(span)]
            body.append(plans.returning(kept, inside[-1].node))
            constants = {TYPE: type, CHANGED: _Changed, name: region.call, **span.expected}
            return self._context.scope.compile(given, body, constants)

        function = block._function((span.key(), region, *given), write, self._cells)
        try:
            results = function(*values.values())
        except Unfit as unfit:
            return unfit.with_traceback(None)
        except (Miss, _Changed):
            results = None
        if results is None:
            for operation in inside:
                operands = [values[name] for name in operation.operands]
                values.update(
                    zip(operation.results, self._evaluate(operation, operands), strict=True)
                )
        else:
            values.update(zip(kept, results, strict=True))
        block._has_compiled = True
        for name in released:
            values.pop(name, None)
        return None


def _summary(operands: Sequence[object]) -> Hashable:
    """What a refusal may depend on: the operands' types, and the user's code behind them."""
    codes = [value.__code__ for value in behind(operands) if is_user_function(value)]
    return *map(type, operands), *codes
