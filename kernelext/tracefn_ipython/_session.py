"""The state of the extension in one shell, and the look-up of Functions by name."""

import weakref
from collections.abc import Callable
from typing import Any

import tracefn
from tracefn._bounded import Bounded
from tracefn._describe import cut, suggest

from ._notes import Notes
from ._usage import MagicError


class Session:
    def __init__(self, shell: Any) -> None:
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
        self.after_cell: list[Callable[[], None]] = []
        """Called when a cell has ended and its notes have been shown."""
        self.on_unload: list[Callable[[], None]] = []

    def functions(self) -> dict[str, tracefn.Function]:
        """The notebook's Functions, each under the first name that it has."""
        found: dict[int, tuple[str, tracefn.Function]] = {}
        hidden = self.shell.user_ns_hidden
        for name, value in [*self.shell.user_ns.items(), *self.run_functions.items()]:
            history = name in ("_", "__", "___") or (name[:1] == "_" and name[1:].isdigit())
            if (
                issubclass(type(value), tracefn.Function)
                and not history
                and hidden.get(name) is not value
            ):
                found.setdefault(id(value), (name, value))
        return dict(sorted(found.values(), key=lambda entry: entry[0]))

    def function(self, name: str) -> tracefn.Function:
        """The Function that a name, or a dotted one such as `model.step`, stands for."""
        first, *attributes = name.split(".")
        value = self.shell.user_ns.get(first, _MISSING)
        for attribute in attributes:
            value = getattr(value, attribute, _MISSING)
        if isinstance(value, tracefn.Function):
            return value
        if name in self.run_functions:
            return self.run_functions[name]
        known = self.functions()
        if value is not _MISSING:
            raise MagicError(
                f"`{cut(name)}` is a {type(value).__name__}, not a Function. Define it with "
                "`%%tracefn`, or see `%tracefn watch on` for plain `jax.jit`."
            )
        advice = suggest(name, known) if known else "Define one with `%%tracefn`."
        raise MagicError(f"There is no Function `{cut(name)}`. {advice}")


_MISSING = object()
