"""A block: some statements with no control flow, and perhaps the test or the value that follows.

The rewritten cell asks `block.is_active and block.run()`, and runs the statements itself if that is
false. On its first visits, and now and then afterwards, a block is **observed**: its operations run
one by one, and wherever array work begins it looks for a span. The other visits run the **plan**,
a generated function that repeats what the last observation did.
"""

import ast
import contextlib
from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType

from .._base.errors import BudgetError, CheckError, RetracingWarning
from . import plans
from .context import Context, Instrument
from .decisions import Decisions, RegionCall, Step
from .observation import Observation
from .regions.code import Unfit
from .regions.region import must_run_plainly
from .regions.values import may_lead_to_jax
from .roles import NO_ARRAY, Reason
from .spans import Changed, Span
from .syntax.names import names_in
from .syntax.scope import Cells, Generated

# Types settle in a loop's first iterations. After those, each observation is this much further on.
_FIRST_OBSERVED = 3
_OBSERVED_ONE_IN = 4
# A region raises these on purpose, so they are no reason to run the Python.
_FOR_THE_USER = (BudgetError, CheckError, RetracingWarning)
_UNBOUND = "cannot access local variable '{}' where it is not associated with a value"


class Block:
    """Runs the statements of one block, in place of the frame that they belong to."""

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
        self._nodes: list[ast.stmt | ast.expr] = [*statements, *filter(None, [tail])]
        self._names = list(names_in(self._nodes))
        self._value: object = None
        self.forget()
        self.start_run()
        context.cell.add(self)

    def forget(self) -> None:
        self._decisions: Decisions | None = None
        self._steps: list[Step] = []
        self._plan: Generated | None = None
        self._next_observed = 1

    def start_run(self) -> None:
        self.is_active = True
        self.has_value = False
        self.visits = 0
        self.reasons: dict[int, Reason] = {}
        self._next_observed = 1
        if self._decisions is not None:
            self._decisions.start_run()

    def run(self, variables: FunctionType | None = None) -> bool:
        """Runs the block, or says that the caller has to. `variables` closes over the caller's."""
        self.visits += 1
        cells = variables.__closure__ or () if variables else ()
        try:
            if self.visits >= self._next_observed:
                return self._observe(cells)
            if self._plan is None:
                assert self._decisions is not None
                self._plan = plans.of_block(self._decisions, self._steps, self._declined)
            if self._tail is None:
                self._plan(cells)()
            else:
                (self._value,) = self._plan(cells)()
                self.has_value = True
        except NameError as error:
            if self.context.scope.is_for_a_local(error):
                raise UnboundLocalError(_UNBOUND.format(error.name)).with_traceback(
                    error.__traceback__
                ) from None
            raise
        return True

    def take(self) -> object:
        """The value of the tail, after a run."""
        value = self._value
        self._value = None
        self.has_value = False
        return value

    def _observe(self, cells: Cells) -> bool:
        """Runs the block under observation, unless it cannot be array work."""
        has_compiled = self._decisions is not None and self._decisions.has_compiled
        waits = 0 if has_compiled else self.context.waits
        is_settled = self.visits >= waits + _FIRST_OBSERVED
        self.has_value = False
        # These stand if it raises, or has nothing to do with JAX.
        self._next_observed = self.visits + 1
        self.is_active = not is_settled or any(map(self._gains, self._steps))
        if must_run_plainly() or not may_lead_to_jax(self._named_values(cells)):
            self.is_active = self.visits < _FIRST_OBSERVED
            self.reasons = dict.fromkeys((node.lineno for node in self._nodes), NO_ARRAY)
            return False
        if self._decisions is None:
            self._decisions = Decisions(
                self._statements, self._tail, self.context, self._instrument
            )
        compiles = self.context.compiles and self.visits > waits
        observation = Observation(self._decisions, cells, compiles)
        self.reasons = observation.reasons
        keys = list(map(self._key_of, self._steps))
        steps = observation.run()
        if list(map(self._key_of, steps)) != keys or self._plan is None:
            self._steps = steps
            self._plan = None
        if is_settled:
            self._next_observed = self.visits * _OBSERVED_ONE_IN
            self.is_active = any(map(self._gains, steps))
        if self._decisions.result is not None:
            self._value = observation.values[self._decisions.result]
            self.has_value = True
        return True

    def _named_values(self, cells: Cells) -> Iterator[object]:
        for name in self._names:
            with contextlib.suppress(LookupError, ValueError):
                yield self.context.scope.read(name, cells)

    def _key_of(self, step: Step) -> Hashable:
        if isinstance(step, RegionCall):
            return step.span.key(), step.region
        return step, self._decisions and id(self._decisions.splitters.get(step))

    def _gains(self, step: Step) -> bool:
        if isinstance(step, RegionCall):
            return True
        assert self._decisions is not None
        return any(part.is_active and part.visits for part in self._decisions.parts_under(step))

    def _declined(self, span: Span, error: Exception) -> None:
        """Hears that a span of the plan has to run as Python this time."""
        if isinstance(error, _FOR_THE_USER):
            raise error
        if isinstance(error, Unfit) and self._decisions is not None:
            self._decisions.refuse(span, error)
        if isinstance(error, Unfit | Changed):
            self._next_observed = min(self._next_observed, self.visits + 1)
