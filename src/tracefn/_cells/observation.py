"""An observed run of a block: its operations run one by one, and array work begins a span."""

import ast
import functools
from collections.abc import Sequence

from . import plans
from .decisions import Decisions, RegionCall, Step
from .regions.code import Miss, Unfit
from .regions.tracing import ALONE
from .roles import NO_ARRAY, Reason, Role, Surroundings
from .spans import Changed, Span, SpanFinder
from .syntax.operations import Kind, Operation
from .syntax.scope import Cells

_ALONE = Reason(ALONE, has_arrays=False)
_SHORT = Reason("it does not run often enough to gain from a program", has_arrays=False)
_SPLIT = Reason("the function that it calls is split into regions", has_arrays=False)


class Observation:
    """One observed run. Unless it `compiles`, it only looks for functions to split."""

    def __init__(self, decisions: Decisions, cells: Cells, compiles: bool) -> None:
        self.values: dict[str, object] = {}
        """The temporaries that are still needed."""
        self.reasons: dict[int, Reason] = {}
        """Why each line, or a part of it, has run as Python."""
        self._decisions = decisions
        self._context = context = decisions.context
        self._operations = decisions.operations
        self._cells = cells
        self._compiles = compiles
        self._left: dict[Operation, Reason] = {}
        """The operations that are left to Python this time, though a region could do them."""
        self._callees = {each.operands[0] for each in self._operations if each.kind is Kind.CALL}
        around = Surroundings(decisions.varying, context.cell.options.relaxes)
        # A method would make a cycle, which keeps the user's values until it is collected.
        self._evaluate = functools.partial(_evaluate, decisions, cells)
        self._finder = SpanFinder(
            self._operations, decisions.result, context.scope, cells, around, self._evaluate
        )

    def run(self) -> list[Step]:
        """Runs the block, and gives what it did."""
        steps: list[Step] = []
        position = 0
        while position < len(self._operations):
            operation = self._operations[position]
            reason = self._reason_for_python(operation)
            if reason is not None:
                self._run_in_python(operation, reason)
                steps.append(operation)
                position += 1
                continue
            call = self._run_span(position)
            if call is not None:
                steps.append(call)
                position = call.span.end
        return steps

    def _reason_for_python(self, operation: Operation) -> Reason | None:
        if operation.kind in (Kind.LOAD, Kind.STORE):
            return NO_ARRAY
        known = self._decisions.refusals.get(operation) or self._left.get(operation)
        role = known or self._finder.role(operation, self.values)
        if isinstance(role, Reason):
            return role
        if role is Role.HOST:
            return NO_ARRAY
        return None if self._compiles else _SHORT

    # In Python.

    def _run_in_python(self, operation: Operation, reason: Reason) -> None:
        operands = [self.values[name] for name in operation.operands]
        if operation.kind is Kind.CALL and self._split(operation, operands):
            reason = _SPLIT
        line = operation.node.lineno
        earlier = self.reasons.get(line, NO_ARRAY)
        if earlier is NO_ARRAY or reason.has_arrays > earlier.has_arrays:
            self.reasons[line] = reason
        results = self._evaluate(operation, operands)
        self.values.update(zip(operation.results, results, strict=True))
        self._decisions.confirm_refusal(operation, operands)
        for name in operation.released:
            del self.values[name]

    def _split(self, operation: Operation, operands: list[object]) -> bool:
        """Has a call of the user's function run with regions of its own, if that may gain."""
        in_loop = self._context.in_loop and self._compiles
        splitter = self._context.cell.split(operands[0], operands[1:], in_loop)
        self._decisions.splitters.pop(operation, None)
        if splitter is not None:
            self._decisions.splitters[operation] = splitter
        return splitter is not None

    # In a region.

    def _run_span(self, start: int) -> RegionCall | None:
        """Runs the span that begins here. Gives None if it has left something to Python instead."""
        decisions = self._decisions
        limit = len(self._operations)
        while True:
            cuts = {*decisions.refusals, *decisions.cuts, *self._left}
            span = self._finder.find(start, limit, cuts, self.values)
            if self._leave_part_of(span):
                return None
            code = span.code(self._context.scope, decisions.varying, self._context.in_loop)
            call = RegionCall(span, self._context.cell.region_for((decisions, start), code))
            unfit = self._call(call)
            if unfit is None:
                decisions.cuts.update(self._operations[limit : limit + 1])
                return call
            if decisions.refuse(span, unfit):
                return None
            # The region cannot tell which operation is at fault, so it is tried without the last.
            suspects = [x for x in span.traced if x.kind in (Kind.CALL, Kind.WHOLE)] or span.traced
            limit = self._operations.index(suspects[-1])
            if limit == start:
                decisions.refuse(span, Unfit(str(unfit), position=0))
                return None

    def _leave_part_of(self, span: Span) -> bool:
        """Leaves to Python what would make a region useless or fail. Says whether there is any."""
        work = span.work()
        in_loop = self._context.in_loop
        # A method or a lambda whose call is Python's cannot be a region's result.
        left = [
            span.made_by[name]
            for name in span.results
            if name in self._callees
            or isinstance(span.made_by[name].node, ast.Lambda | ast.GeneratorExp)
        ]
        reason = NO_ARRAY
        if not left and not (work and (span.has_arrays or in_loop)):
            left = span.traced
        elif not left and len(work) == 1 and not (span.stores or span.calls_users_code or in_loop):
            left = span.traced
            reason = _ALONE
        self._left.update(dict.fromkeys(left, reason))
        return bool(left)

    def _call(self, call: RegionCall) -> Unfit | None:
        """Runs a span, as Python if its region misses. Does nothing if the region is unfit."""
        decisions = self._decisions
        span = call.span
        inside = self._operations[span.start : span.end]
        released = {name for operation in inside for name in operation.released}
        kept = [name for each in inside for name in each.results if name not in released]
        given = list(self.values)
        key = span.key(), call.region, *given
        code = decisions.compiled(key, lambda: plans.of_span(decisions, call, given, kept))
        try:
            results = code(self._cells)(*self.values.values())
        except Unfit as unfit:
            unfit.__context__ = None
            return unfit.with_traceback(None)
        except (Miss, Changed):
            results = None
        decisions.has_compiled = True
        if results is None:
            for operation in inside:
                self._run_in_python(operation, NO_ARRAY)
            return None
        self.values.update(zip(kept, results, strict=True))
        for name in released:
            self.values.pop(name, None)
        return None


def _evaluate(
    decisions: Decisions, cells: Cells, operation: Operation, operands: Sequence[object]
) -> Sequence[object]:
    """Does one operation in Python, and gives its results."""
    key = operation, id(decisions.splitters.get(operation))
    code = decisions.compiled(key, lambda: plans.of_operation(decisions, operation))
    return code(cells)(*operands)
