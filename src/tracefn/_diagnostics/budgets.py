"""Limits on traces and compiles, enforced before the work is done."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator

from .._base.describe import count
from .._base.errors import BudgetError
from .._base.events import Event
from .._base.monitoring import COMPILE
from .._base.options import require_bool, require_limit
from .._signatures.signature import Signature
from .event_log import EventLog, Observer, observers
from .explanation import Explanation, explain
from .jitted_calls import JittedCall
from .rows import rows_of
from .watch import Watch
from .watched import Watched


class _Budget(Observer):
    """The limits of one `budget` block, and what has been spent."""

    def __init__(self, traces: int | None, compiles: int | None) -> None:
        self.limits = {"trace": traces, "compile": compiles}
        self.spent = collections.Counter[str]()

    def recorded(self, log: EventLog, event: Event, signature: Signature) -> None:
        self.spent[event.kind] += 1


class _JitBudget(Watch):
    """Counts functions under plain `jax.jit` towards a budget."""

    def __init__(self, entry: _Budget) -> None:
        self._entry = entry
        super().__init__(only_alarms=True)

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        super().started(event, value, fun_name)
        if event == COMPILE:
            self._spend("compile", self.read(fun_name))

    def noted(self, kind: str, seen: JittedCall, watched: Watched) -> None:
        if kind == "trace":  # Raising as a trace starts would leave JAX's listeners out of step.
            self._spend(kind, seen, watched.events[-1])

    def _spend(self, kind: str, seen: JittedCall | None, *events: Event) -> None:
        if seen is None or seen.definition is None:
            return
        limit, spent = self._entry.limits[kind], self._entry.spent
        if limit is not None and spent[kind] >= limit:
            heading = f"`{seen.name}` ({seen.wrapper}) exceeds the budget of {count(limit, kind)}"
            raise BudgetError(str(Explanation(heading, rows_of(events))))
        spent[kind] += 1


@contextlib.contextmanager
def budget(
    traces: int | None = None, compiles: int | None = None, jit: bool = False
) -> Iterator[None]:
    """Raises `BudgetError` in place of the trace or compile that would exceed a limit.

    It counts for all Functions together, in all threads. With `jit`, your functions under plain
    `jax.jit`, `nnx.jit` and `equinox.filter_jit` count too.

        with tracefn.budget(traces=0, compiles=0):
            train_one_epoch()
    """
    require_limit("traces", traces)
    require_limit("compiles", compiles)
    require_bool("jit", jit)
    entry = _Budget(traces, compiles)
    observers.append(entry)
    try:
        with _JitBudget(entry) if jit else contextlib.nullcontext():
            yield
    finally:
        observers.remove(entry)


def admit(log: EventLog, event: Event, is_recompile: bool = False) -> None:
    """Raises if the event that is about to happen would exceed a limit."""
    if log.is_private:
        return
    limit = log.options.max_traces
    counts = event.kind == "trace" or is_recompile
    if counts and limit is not None and log.traces + log.recompiles >= limit:
        also = " (a compile with no trace counts as one)" * bool(is_recompile or log.recompiles)
        raise _exceeded(log, event, f"max_traces={limit}{also}")
    for entry in list(observers):
        if isinstance(entry, _Budget):
            limit = entry.limits[event.kind]
            if limit is not None and entry.spent[event.kind] >= limit:
                raise _exceeded(log, event, f"the budget of {count(limit, event.kind)}")


def _exceeded(log: EventLog, event: Event, limit: str) -> BudgetError:
    rows = rows_of([event]) or rows_of(list(log.events)[-1:])
    refusal = Explanation(f"`{log.name}` would {event.kind} and exceed {limit}:", rows)
    so_far = explain(log, may_try=event.kind == "trace")  # A compile is refused from inside JAX.
    so_far = dataclasses.replace(so_far, heading=f"So far, {so_far.heading}")
    return BudgetError(f"{refusal}\n{so_far}")
