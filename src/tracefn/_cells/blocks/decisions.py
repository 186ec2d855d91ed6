"""The operations of one basic block, and what has been decided about each.

Decisions last from one run of the cell to the next, so that a rerun repeats no failed trace.
"""

import ast
from collections.abc import Callable, Hashable, Sequence

from ..._objects.classify import is_user_function
from ..._objects.reach import behind
from ..context import CalleeRewriter, CellPart, Instrument, PartContext
from ..regions.errors import GraphBreak, NothingToGain
from ..roles import Reason
from ..syntax.operations import Kind, Operation, operations_of
from ..syntax.scope import Generated
from .spans import ArraySpan


class BlockDecisions:
    """What a block has learnt: its graph breaks, the functions that it splits, and its code."""

    def __init__(
        self,
        statements: Sequence[ast.stmt],
        tail: ast.expr | None,
        context: PartContext,
        instrument: Instrument,
    ) -> None:
        """Lowers the block to `operations`. `result` is the temporary with the tail's value."""
        self.context = context
        self.operations, self.result = operations_of(statements, tail, context.cell.edited)
        with_loads = [part for each in self.operations for part in (*each.loads, each)]
        self.makers = {name: part for part in with_loads for name in part.results}
        """The operation that assigns each temporary."""
        self.varying = _varying_temporaries(with_loads, context.varying)
        self.graph_breaks: dict[Operation, Reason] = {}
        """The operations that a region would not take, and that Python runs."""
        self.span_starts: set[Operation] = set()
        """The operations that a region takes only as its first."""
        self.split_callees: dict[Operation, CalleeRewriter] = {}
        """For each call of a user's function that has regions of its own, that function's copy."""
        self.has_run_a_region = False
        self._break_operands: dict[Operation, Hashable] = {}
        """For each graph break that has run as Python, the types and code of its operands."""
        self._checked_breaks: set[Operation] = set()
        """The graph breaks whose operands have been compared in this run of the cell."""
        self._instrument = instrument
        self._instrumented: dict[Operation, tuple[ast.expr, dict[str, CellPart]]] = {}
        self._generated: dict[Hashable, Generated] = {}

    def start_run(self) -> None:
        """Drops the graph breaks at operations that raised in Python too: the user's own errors."""
        breaks = self.graph_breaks.items()
        self.graph_breaks = {each: why for each, why in breaks if each in self._break_operands}
        self._checked_breaks = set()

    def add_graph_break(self, span: ArraySpan, error: GraphBreak) -> bool:
        """Leaves to Python the operations that a region blames. Returns False if it named none."""
        if error.can_start_a_span and error.position:
            self.span_starts.add(span.traced[error.position])
            return True
        blamed = span.blamed_by(error)
        reason = Reason(str(error), has_arrays=not isinstance(error, NothingToGain))
        self.graph_breaks.update(dict.fromkeys(blamed, reason))
        return bool(blamed)

    def check_graph_break(self, operation: Operation, operands: Sequence[object]) -> None:
        """Drops a graph break if the operands have other types, or lead to other code, than before.

        So an operation is traced again once the user has taken the `print` out of its helper. This
        is called after Python has run the operation, and looks once in each run of the cell.
        """
        if operation not in self.graph_breaks or operation in self._checked_breaks:
            return
        codes = [value.__code__ for value in behind(operands) if is_user_function(value)]
        given = *map(type, operands), *codes
        if self._break_operands.setdefault(operation, given) == given:
            self._checked_breaks.add(operation)
        else:
            del self.graph_breaks[operation], self._break_operands[operation]

    def instrumented(self, operation: Operation) -> tuple[ast.expr, dict[str, CellPart]]:
        """An opaque expression with blocks for its inner parts, and those blocks by name."""
        if operation not in self._instrumented:
            self._instrumented[operation] = self._instrument(operation.node)
        return self._instrumented[operation]

    def parts_under(self, operation: Operation) -> list[CellPart]:
        """The blocks and loops of the function that an operation calls, or of its inner parts."""
        if operation in self.split_callees:
            return self.split_callees[operation].parts
        return list(self.instrumented(operation)[1].values()) if operation.loads else []

    def generated(self, key: Hashable, write: Callable[[], Generated]) -> Generated:
        """Returns the code that is kept under `key`, and calls `write` for it the first time."""
        if key not in self._generated:
            self._generated[key] = write()
        return self._generated[key]


def _varying_temporaries(operations: Sequence[Operation], variables: frozenset[str]) -> set[str]:
    """The temporaries that are likely to have another value on the next visit.

    They come from an edited literal, or from one of the `variables` that a loop assigns.
    """
    varying: set[str] = set()
    for operation in operations:
        loads_one = operation.kind is Kind.LOAD and operation.variable in variables
        if loads_one or operation.kind is Kind.LITERAL or not varying.isdisjoint(operation.inputs):
            varying.update(operation.results)
            variables |= {operation.variable}
    return varying
