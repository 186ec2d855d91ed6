"""The state of the extension in one shell, and the look-up of Functions by name."""

import re
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Protocol

from IPython.core.interactiveshell import InteractiveShell

import tracefn
from tracefn._notebook import ABSENT, Bounded, Watch, Watched, cut, suggest

from .clicks import Clicks
from .display.notes import Notes
from .display.output import SavedCopy
from .usage import MagicError

_OUTPUT_HISTORY = re.compile(r"_{1,3}|_\d+")
# Inspectors, each of which is refreshed after every cell.
_COSTLY_VIEWS = 4


class View(Protocol):
    """Live widgets."""

    widget: Any

    def refresh(self) -> None: ...
    def close(self) -> None: ...


class LiveView(NamedTuple):
    """A view, and the output that stands in for it."""

    view: View
    saved: SavedCopy
    is_costly: bool


class Session:
    """The extension's state in one shell."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.notes = Notes()
        self.run_cells: Bounded[tuple[str, str], Any] = Bounded()
        """By line and text."""
        self.run_functions: weakref.WeakValueDictionary[str, tracefn.Function] = (
            weakref.WeakValueDictionary()
        )
        """A run cell's name is usually that of its result, so its Function is kept here."""
        self.watch: Any = None
        """The latest watch, running or not."""
        self.alarms = Watch(only_alarms=True)
        """Listens to plain `jax.jit` all along, for the cards."""
        self.views: dict[Hashable, LiveView] = {}
        self.clicks = Clicks()
        self.cell: Hashable = None
        """The running cell's id if the front end sends one, or else its text."""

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

    def _named_values(self) -> Iterator[tuple[str, Any]]:
        for name, value in list(self.shell.user_ns.items()):
            if not _OUTPUT_HISTORY.fullmatch(name):
                yield name, value
                if issubclass(type(value), type) and value.__module__ == "__main__":
                    yield from ((f"{name}.{key}", member) for key, member in vars(value).items())
        yield from self.run_functions.items()

    def functions(self) -> dict[str, tracefn.Function]:
        """The notebook's Functions, and its classes', each under the first name that it has."""
        found: dict[int, tuple[str, tracefn.Function]] = {}
        for name, value in self._named_values():
            if issubclass(type(value), tracefn.Function):
                found.setdefault(id(value), (name, value))
        return dict(sorted(found.values(), key=lambda entry: entry[0]))

    def _value(self, name: str) -> Any:
        first, *attributes = name.split(".")
        value = self.shell.user_ns.get(first, ABSENT)
        for attribute in attributes:
            value = getattr(value, attribute, ABSENT)
        return value

    def find(self, name: str) -> tracefn.Function | None:
        """The Function that a name, or a dotted one such as `model.step`, now stands for."""
        value = self._value(name)
        return value if isinstance(value, tracefn.Function) else self.run_functions.get(name)

    def jitted(self, name: str) -> Watched | None:
        """The record of the function under plain `jax.jit` that a name stands for."""
        value = self._value(name)
        if self.find(name) is not None or not callable(value):
            return None
        watched = self.alarms.find(value)
        if watched is None and hasattr(value, "lower"):
            when = "yet" if self.alarms.is_on else "since `%tracefn watch off`"
            raise MagicError(f"`{cut(name)}` has not been seen to trace {when}.")
        return watched

    def jitted_names(self) -> list[str]:
        """The notebook's names for functions that have traced under plain `jax.jit`."""
        traced = {watched.name for watched in self.alarms.watched.values()}
        named = ((name, value) for name, value in self._named_values() if callable(value))
        wrappers = ((n, x) for n, x in named if n in traced or type(x).__module__.startswith("jax"))
        return [name for name, value in wrappers if self.alarms.find(value)]

    def function(self, name: str) -> tracefn.Function:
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
