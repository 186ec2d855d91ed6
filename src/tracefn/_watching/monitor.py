"""`CellMonitor` assigns recorded traces and compiles to cells, and makes each cell's outputs.

The extension drives it from IPython's hooks, in effect like this:

    with monitor.installed(cell_numbers):
        monitor.start_cell(RunningCell(thread))
        with monitor.following(code):        # looks for calls of stale jitted functions
            exec(code, namespace)            # events and warnings go to the running cell
        cell = monitor.end_cell(number=3)
        for output in monitor.outputs(cell, error=None):
            display(output)                  # trace counts, warnings ("cards"), where time went
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, Protocol

from .._base.describe import cut
from .._base.events import Event
from .._disk.cache import active_disk_caches
from .._objects.source.lines import cell_numbers
from .._record.event_log import EventLog
from .._record.holders import namespaces
from .._record.owners import Observer, Owner, Work, observers
from .._record.record import record
from .._record.sampling.sampler import Sampler
from .._record.stale.statement import following, may_run_jitted_code
from .._record.views import View
from .._reports.account import account_of, end_cell
from .._reports.alarms import storm_cards
from .._reports.cell_output import CellOutput
from .._reports.rendering.text import Explanation
from .._reports.stale_cards import stale_cards
from .._reports.static_arrays import static_array_card
from .._signatures.signature import Signature
from .notes import lost_fix_cards
from .running_cells import RunningCell, RunningCells

_CARDS_SHOWN = 5


class OutputSettings(Protocol):
    """The settings that choose a cell's outputs. The extension documents them, for `%config`."""

    @property
    def notes(self) -> bool: ...
    @property
    def alarms(self) -> bool: ...
    @property
    def slow_seconds(self) -> float | None: ...


class CellMonitor(Observer):
    """Watches the cells of one notebook, whose variables `get_namespace` returns."""

    def __init__(
        self, get_namespace: Callable[[], dict[str, Any]], settings: OutputSettings
    ) -> None:
        self._get_namespace = get_namespace
        self._settings = settings
        self.cells = RunningCells()
        self.since_load = View()
        """All that has been recorded while this monitor was installed."""
        self._sampler = Sampler()
        self._show_warning: Callable[..., None] = warnings.showwarning

    @contextlib.contextmanager
    def installed(self, numbers: Mapping[str, int], *others: Observer) -> Iterator[None]:
        """Has this monitor, and the observers `others`, hear of the record during the block.

        `numbers` gives the number of the cell that each file name stands for.
        """
        with contextlib.ExitStack() as undo:
            for observer in (self.since_load, self, *others):
                observers.append(observer)
                undo.callback(observers.remove, observer)
            undo.callback(self._sampler.close)
            self._show_warning = warnings.showwarning
            warnings.showwarning = self.show_warning
            undo.callback(self._restore_warnings)
            self.watch(True)
            undo.callback(self.watch, False)
            cell_numbers[self] = numbers
            undo.callback(cell_numbers.pop, self)
            namespaces[self] = self._get_namespace()
            undo.callback(namespaces.pop, self)
            yield

    def watch(self, on: bool) -> None:
        """Starts or stops recording all code besides Functions, which are always recorded."""
        if on:
            record.turn_on(self)
        else:
            record.turn_off(self)

    # What happens while a cell runs.

    def show_warning(self, message: object, *args: object, **kwargs: object) -> None:
        """Stands in for `warnings.showwarning`, and keeps tracefn's own warnings for cards.

        Python's own form would show the path of a temporary file, and repeat itself.
        """
        if not (self in observers and self.cells.current().notes.take_warning(message)):
            self._show_warning(message, *args, **kwargs)

    def _restore_warnings(self) -> None:
        # If other code has wrapped `show_warning` since, that stays, and passes everything on.
        if warnings.showwarning == self.show_warning:
            warnings.showwarning = self._show_warning

    def recorded(self, owner: Owner, event: Event, signature: Signature | None) -> None:
        cell = self.cells.current()
        cell.view.recorded(owner, event, signature)
        if isinstance(owner, EventLog) and owner.cell is None:  # A run cell has a note of its own.
            cell.notes.add_event(owner, event, signature)

    def waited(self, owner: Owner, work: Work) -> None:
        self.cells.current().view.waited(owner, work)

    def compile_interrupted(self, name: str) -> None:
        self.cells.current().notes.add_warning(
            f"Interrupted while XLA compiled `{cut(name, 40)}`. XLA cannot be stopped, so it ran "
            "to its end, and nothing goes on now. The result was dropped: the next call compiles "
            "again."
        )

    @property
    def _has_alarms(self) -> bool:
        return self._settings.alarms and record.is_on

    def following(
        self, code: CodeType, is_rewritten: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which to run `code`, so that its calls of stale functions are found.

        `is_rewritten` says that a run cell's rewritten form of `code` runs in its place.
        """
        namespace = self._get_namespace()
        if self._has_alarms and may_run_jitted_code(code, namespace):
            return following(code, namespace, self.cells.current().findings, is_rewritten)
        return contextlib.nullcontext()

    # A cell's start and end.

    def start_cell(self, cell: RunningCell) -> None:
        self.cells.start(cell)
        self._sampler.start(cell.thread)

    def end_cell(self, number: int | None) -> RunningCell:
        """Ends this thread's innermost cell, adds its time to the record, and returns it."""
        try:
            seconds = self._sampler.stop(self.cells.current().view)
        finally:
            cell = self.cells.end()
        cell.number = number
        cell.seconds = seconds
        end_cell(cell.view, number, seconds)
        for cache in list(active_disk_caches):
            cache.check()
        return cell

    def outputs(self, cell: RunningCell, error: BaseException | None) -> Iterator[CellOutput]:
        """Yields what to show under a cell that has ended. `error` is what it raised, if it did."""
        yield from lost_fix_cards()
        if self._settings.notes:
            yield from cell.notes.notes()
        yield from cell.notes.warning_cards()
        if self._has_alarms:
            yield from map(CellOutput.warning, self._alarms(cell, error))
        limit = self._settings.slow_seconds
        if limit is not None and cell.view.lost_seconds > limit:
            account = account_of(cell.view, cell.seconds, cell.number)
            yield CellOutput(str(account), account.html(), is_timed=True)

    def _alarms(self, cell: RunningCell, error: BaseException | None) -> list[Explanation]:
        """Returns the cards about functions under plain `jax.jit`."""
        cards = stale_cards(cell.findings, self._get_namespace())
        cards += storm_cards(cell.view, time.perf_counter() - cell.view.began)
        if error is not None:
            cards += filter(None, [static_array_card(error)])
        if len(cards) > _CARDS_SHOWN:
            more = f"⚠ … and {len(cards) - _CARDS_SHOWN} more jitted functions"
            cards[_CARDS_SHOWN:] = [Explanation(more, is_partial=True)]
        return cards
