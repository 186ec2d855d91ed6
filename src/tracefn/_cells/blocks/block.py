"""A basic block: statements with no control flow, and perhaps the expression that follows them.

That expression is the block's **tail**: the test of an `if`, a value to return, or one to show.

The rewritten cell evaluates `block.is_active and block.run(...)`, and runs the statements itself if
that is false. The first visits to a block, and ever rarer later ones, are **observed**: its
operations run one at a time, and wherever array work begins a span is built. All other visits run
the **plan**, a generated function that repeats what the last observed visit did.
"""

import ast
from collections.abc import Sequence
from types import FunctionType

from ..._base.errors import BudgetError, CheckError, RetracingWarning
from ..._objects.signal_handlers import raise_if_from_handler
from ..context import CellPart, Instrument, PartContext
from ..regions.errors import GraphBreak
from ..regions.region import must_run_plainly
from ..regions.values import may_lead_to_jax
from ..roles import NO_ARRAY
from ..syntax.names import names_in
from ..syntax.scope import Generated, Locals, locals_of
from . import plans
from .decisions import BlockDecisions
from .observer import BlockObserver
from .spans import ArraySpan, OperandChanged, Step

# Types settle in a loop's first iterations, so this many visits are all observed.
_FIRST_OBSERVED = 3
# After those, the number of each observed visit is this multiple of the last one's.
_BACKOFF = 4
# A region raises these on purpose, so they are no reason to run its span as Python.
_FOR_THE_USER = (BudgetError, CheckError, RetracingWarning)
_UNBOUND = "cannot access local variable '{}' where it is not associated with a value"


class BasicBlock(CellPart):
    """Runs the statements of one basic block, on behalf of the frame that they belong to."""

    __slots__ = ("has_value",)

    def __init__(
        self,
        statements: Sequence[ast.stmt],
        tail: ast.expr | None,
        context: PartContext,
        instrument: Instrument,
    ) -> None:
        self._statements = statements
        self._tail = tail
        self._instrument = instrument
        self._nodes: list[ast.stmt | ast.expr] = [*statements, *filter(None, [tail])]
        self._names = names_in(self._nodes)
        self._value: object = None
        super().__init__(context)

    def forget(self) -> None:
        # Most blocks have nothing to do with JAX, and are never lowered to operations.
        self._decisions: BlockDecisions | None = None
        self._steps: list[Step] = []
        """What the last observed visit did."""
        self._plan: Generated | None = None
        self._next_observed = 1

    def start_run(self) -> None:
        super().start_run()
        self.has_value = False
        """Whether the block has evaluated its tail, whose value waits for `take`."""
        self._next_observed = 1
        if self._decisions is not None:
            self._decisions.start_run()

    def run(self, captured: FunctionType | None) -> bool:
        """Runs the block and returns True, or returns False if the caller has to run it.

        `captured` passes the caller's variables, as `SourceScope.capturing` writes it.
        """
        self.visits += 1
        frame = locals_of(captured)
        try:
            if self.visits >= self._next_observed:
                return self._observe(frame)
            if self._plan is None:
                assert self._decisions is not None
                self._plan = plans.plan_of(self._decisions, self._steps, self._on_declined)
            if self._tail is None:
                self._plan(frame)()
            else:
                (self._value,) = self._plan(frame)()
                self.has_value = True
        except NameError as error:
            if self.context.scope.is_unbound_local(error):
                unbound = UnboundLocalError(_UNBOUND.format(error.name))
                raise unbound.with_traceback(error.__traceback__) from None
            raise
        return True

    def take(self) -> object:
        """Returns the value of the tail after a run, and keeps no reference to it."""
        value = self._value
        self._value = None
        self.has_value = False
        return value

    def _observe(self, frame: Locals) -> bool:
        """Runs an observed visit. Returns False, having done nothing, if JAX takes no part."""
        context = self.context
        has_run_a_region = self._decisions is not None and self._decisions.has_run_a_region
        warm_up = 0 if has_run_a_region else context.warm_up
        is_settled = self.visits >= warm_up + _FIRST_OBSERVED
        self.has_value = False
        # These two are set again below, unless the user's code raises first.
        self._next_observed = self.visits + 1
        self.is_active = not is_settled or any(map(self._gains, self._steps))

        values = (context.scope.read(name, frame) for name in self._names)
        if must_run_plainly() or not may_lead_to_jax(values):
            self.is_active = self.visits < _FIRST_OBSERVED
            self.reasons = {node.lineno: NO_ARRAY for node in self._nodes}
            return False

        if self._decisions is None:
            self._decisions = BlockDecisions(
                self._statements, self._tail, context, self._instrument
            )
        makes_regions = context.makes_regions and self.visits > warm_up
        observer = BlockObserver(self._decisions, frame, makes_regions)
        self.reasons = observer.reasons
        self._steps = observer.run()
        self._plan = None
        if is_settled:
            self._next_observed = self.visits * _BACKOFF
            self.is_active = any(map(self._gains, self._steps))
        if self._decisions.result is not None:
            self._value = observer.values[self._decisions.result]
            self.has_value = True
        return True

    def _gains(self, step: Step) -> bool:
        """Whether a step runs a region, itself or in the blocks beneath it."""
        if isinstance(step, ArraySpan):
            return True
        assert self._decisions is not None
        return any(part.is_active and part.visits for part in self._decisions.parts_under(step))

    def _on_declined(self, span: ArraySpan, error: Exception) -> None:
        """Called by the plan when a span has raised, just before that span runs as Python."""
        raise_if_from_handler(error)
        if isinstance(error, _FOR_THE_USER):
            raise error
        if isinstance(error, GraphBreak) and self._decisions is not None:
            self._decisions.add_graph_break(span, error)
        if isinstance(error, GraphBreak | OperandChanged):  # The plan is out of date.
            self._next_observed = min(self._next_observed, self.visits + 1)
