"""The state of the extension in one shell, and the look-up of Functions by name."""

import itertools
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Protocol

from IPython.core.interactiveshell import InteractiveShell

import tracefn
from tracefn._notebook import (
    ABSENT,
    Cell,
    EventLog,
    Follow,
    Overview,
    Remedy,
    TracedOverview,
    cut,
    is_jit_wrapper,
    observers,
    overview_of,
    overview_of_function,
    record,
    suggest,
)
from tracefn._notebook import View as RecordView

from .auto import Auto
from .clicks import Clicks
from .display.notes import Notes
from .display.output import SavedCopy
from .places import Place
from .run_cells import RunCells
from .usage import MagicError

_OUTPUT_HISTORY = re.compile(r"_{1,3}|_\d+")
# Inspectors, each of which is refreshed after every cell.
_COSTLY_VIEWS = 4


class View(Protocol):
    """Live widgets."""

    widget: Any

    def refresh(self) -> None: ...
    def expect_copy(self, update: int) -> None: ...
    def close(self) -> None: ...


class LiveView(NamedTuple):
    """A view, and the output that stands in for it."""

    view: View
    saved: SavedCopy
    is_costly: bool


class Session:
    """The extension's state in one shell."""

    def __init__(self, shell: InteractiveShell, follow: Follow) -> None:
        self.shell = shell
        self.notes = Notes()
        self.run_cells = RunCells(shell)
        self.auto = Auto(shell, self.run_cells, follow)
        self.since_load = RecordView()
        self.in_cell = RecordView()
        self.views: dict[Hashable, LiveView] = {}
        self.clicks = Clicks()
        self.cell: Hashable = None
        """The running cell's id if the front end sends one, or else its text."""

    def start_recording(self) -> None:
        observers.extend([self.since_load, self.in_cell])
        record.turn_on(self)

    def stop_recording(self) -> None:
        record.turn_off(self)
        for view in (self.since_load, self.in_cell):
            observers.remove(view)

    def start_cell(self) -> None:
        observers[observers.index(self.in_cell)] = self.in_cell = RecordView()

    def end_cell(self) -> None:
        self.auto.end_cell()
        for cell in self.run_cells:
            cell.drop_outdated()  # Its traces must not keep the notebook's old arrays alive.

    def add_view(
        self, key: Hashable, view: View, saved: SavedCopy, is_costly: bool = False
    ) -> None:
        """It replaces the view with that key, whose output then falls back to its saved form."""
        costly = [other for other, live in self.views.items() if live.is_costly and other != key]
        for other in [key, *(costly[: 1 - _COSTLY_VIEWS] if is_costly else ())]:
            if other in self.views:
                self.views.pop(other).view.close()
        self.views[key] = LiveView(view, saved, is_costly)

    def refresh_views(self) -> None:
        for view, saved, _ in list(self.views.values()):
            view.refresh()
            saved.refresh()
            view.expect_copy(saved.updates)

    def _named_values(self) -> Iterator[tuple[str, Any]]:
        for name, value in list(self.shell.user_ns.items()):
            if not _OUTPUT_HISTORY.fullmatch(name):
                yield name, value
                if issubclass(type(value), type) and value.__module__ == "__main__":
                    yield from ((f"{name}.{key}", member) for key, member in vars(value).items())
        cells = self.run_cells.by_name
        yield from ((name, cell) for name, cell in cells.items() if name == cell.name)

    def functions(self) -> dict[str, tracefn.Function | Cell]:
        """The notebook's Functions, and its classes', each under the first name that it has."""
        found: dict[int, tuple[str, tracefn.Function | Cell]] = {}
        for name, value in self._named_values():
            if issubclass(type(value), tracefn.Function | Cell):
                found.setdefault(id(value), (name, value))
        return dict(sorted(found.values(), key=lambda entry: entry[0]))

    def place(self, name: str) -> Place:
        return Place(self.shell.user_ns, name)

    def _value(self, name: str) -> Any:
        return self.place(name).value()

    def find(self, name: str) -> tracefn.Function | Cell | None:
        """The Function that a name, or a dotted one such as `model.step`, now stands for."""
        value = self._value(name)
        return value if isinstance(value, tracefn.Function) else self.run_cells.by_name.get(name)

    def apply(self, name: str, fix: tracefn.Fix, remedy: Remedy) -> None:
        """Applies one of a remedy's fixes. A plain jitted function is replaced by a Function."""
        if remedy.replacement is not None and not self.place(name).replace(remedy.replacement):
            raise MagicError(
                f"`{cut(name)}` cannot be assigned to, so write the fix yourself: {fix.code}"
            )
        fix.apply()

    def switch_xla(self, name: str, on: bool) -> None:
        """For a method it holds for all objects, and so also once the class is defined again."""
        self.function(name).jit_compile = on
        if (method := self.place(name).method()) is not None:
            method.jit_compile = on

    def called(self, name: str) -> str:
        """How a message speaks of what a name stands for."""
        function = self.find(name)
        return function.description if isinstance(function, Cell) else name

    def jitted_names(self) -> list[str]:
        """The notebook's names for functions that have traced under plain `jit`."""
        traced = {owner.name for owner in record.jitted()}
        named = ((name, value) for name, value in self._named_values() if callable(value))
        wrappers = ((n, x) for n, x in named if n in traced or is_jit_wrapper(x))
        return [n for n, x in wrappers if not isinstance(x, tracefn.Function) and record.find(x)]

    def overviews(self) -> dict[str, Overview]:
        """The Functions, and all other owners, by the names that commands take."""
        found: dict[str, Overview] = {
            name: overview_of_function(function) for name, function in self.functions().items()
        }
        names: dict[object, str] = {
            record.find(self._value(name)): name for name in reversed(self.jitted_names())
        }
        logs = [log for x in found.values() if isinstance(x, TracedOverview) for log in x.logs]
        for owner, _ in self.since_load.ranked():
            if isinstance(owner, EventLog) and any(map(owner.is_version_of, logs)):
                continue
            is_taken = owner.name in found or owner.kind == "eager"
            place = f" at {owner.line.place()}" if owner.line and is_taken else ""
            name = first = names.get(owner) or owner.name + place
            for number in itertools.count(2):
                if name not in found:
                    break
                name = f"{first} ({number})"
            found[name] = overview_of(owner, name, self._value(name) if owner in names else None)
        return found

    def find_overview(self, name: str) -> Overview | None:
        if (function := self.find(name)) is not None:
            return overview_of_function(function)
        if callable(value := self._value(name)) and (owner := record.find(value)):
            return overview_of(owner, name, value)
        if is_jit_wrapper(value):
            return None
        listed = self.overviews()
        return listed.get(name) or listed.get(f"{name}(...)")

    def overview(self, name: str) -> Overview:
        """That of a Function, a jitted function, or a library's call such as `svi.run`."""
        if (found := self.find_overview(name)) is not None:
            return found
        if is_jit_wrapper(self._value(name)):
            when = "yet" if record.is_on else "since `%tracefn watch off`"
            raise MagicError(f"`{cut(name)}` has not been seen to trace {when}.")
        return overview_of_function(self.function(name))

    def function(self, name: str) -> tracefn.Function | Cell:
        if (function := self.find(name)) is not None:
            return function
        if (value := self._value(name)) is not ABSENT:
            raise MagicError(
                f"`{cut(name)}` is a {type(value).__name__}, not a Function. Define it with "
                "`%%tracefn`, or `tracefn.jit`."
            )
        known = self.functions()
        advice = suggest(name, known) if known else "Define one with `%%tracefn`."
        raise MagicError(f"There is no Function `{cut(name)}`. {advice}")
