"""Lets the notebook, budgets and reports hear of events as they happen."""

from typing import Any

from .events import Event


class Observer:
    """Override what matters, and add the instance to `observers`."""

    def compile_started(self, name: str) -> None:
        """XLA is about to compile for the Function `name`."""

    def compile_ended(self, name: str) -> None:
        """That compile is over, even if it failed."""

    def recorded(self, ledger: Any, event: Event) -> None:
        """A Function's ledger has gained an event."""


observers: list[Observer] = []
