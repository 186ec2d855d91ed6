"""The note, or the warning card, that ends a cell which traced or compiled."""

import collections
import warnings
from collections.abc import Iterable
from typing import Any

from tracefn import Event, config
from tracefn._notebook import (
    WARNING_ACCENT,
    Cell,
    EventLog,
    Explanation,
    Observer,
    Owner,
    Signature,
    as_output,
    cell_note,
    cut,
    log_behind,
    note,
    observers,
    storm,
)

from ..magics.cell_options import CellLine
from .output import publish, show_explanations

_NOTES_SHOWN = 8
_SIGNATURES_NOTED = 20


class Notes(Observer):
    """Collects events and tracefn's warnings while a cell runs."""

    def __init__(self) -> None:
        self._events: dict[EventLog, collections.deque[Event]] = {}
        self._traced: dict[str, list[Signature]] = collections.defaultdict(list)
        self._storms: dict[object, EventLog] = {}
        self._remarks: dict[str, None] = {}
        self._show_warning: Any = None

    def install(self) -> None:
        observers.append(self)
        self._show_warning = warnings.showwarning
        warnings.showwarning = self._hold_back

    def remove(self) -> None:
        observers.remove(self)
        if warnings.showwarning == self._hold_back:
            warnings.showwarning = self._show_warning

    def _hold_back(self, message: object, category: object, *rest: object, **more: Any) -> None:
        """Python's own form would show a temporary file's path, and repeat itself."""
        if self in observers and (log := log_behind(message)):
            self._storms[log.history] = log
        elif self in observers and getattr(message, "_is_note", False):
            self._remarks[str(message)] = None
        else:
            self._show_warning(message, category, *rest, **more)

    def compile_interrupted(self, name: str) -> None:
        text = (
            f"Interrupted while XLA compiled `{cut(name, 40)}`. XLA cannot be stopped, so it ran "
            "to its end, and nothing goes on now. The result was dropped: the next call compiles "
            "again."
        )
        self._remarks[text] = None

    def recorded(self, log: Owner, event: Event, signature: Signature | None) -> None:
        if not isinstance(log, EventLog) or log.cell is not None:
            return
        if event.kind == "trace" and signature and len(self._traced[log.name]) < _SIGNATURES_NOTED:
            self._traced[log.name].append(signature)
        if log not in self._events:
            self._events[log] = collections.deque(maxlen=config.max_events)
        self._events[log].append(event)

    def flush(self, with_notes: bool, cells: Iterable[Cell]) -> None:
        """Shows what has been collected, and the notes on the run `cells`."""
        events, traced, storms, remarks = self._events, self._traced, self._storms, self._remarks
        self._events, self._storms, self._remarks = {}, {}, {}
        self._traced = collections.defaultdict(list)
        # The methods of many objects, or one def wrapped many times, share a note.
        merged: dict[object, tuple[EventLog, list[Event]]] = {}
        for log, seen in events.items():
            merged.setdefault(log.history, (log, []))[1].extend(seen)
        noted = [
            (log, seen)
            for log, seen in merged.values()
            if with_notes and not _is_quiet(log) and log.history not in storms
        ]
        notes = [note(log, seen) for log, seen in noted[:_NOTES_SHOWN]]
        if len(noted) > _NOTES_SHOWN:
            more = f"… and {len(noted) - _NOTES_SHOWN} more Functions: see %tracefn report"
            notes.append(Explanation(more, is_partial=True))
        if notes:
            names = [log.name for log, _ in noted[:_NOTES_SHOWN]]
            signatures = {name: [signature.text() for signature in traced[name]] for name in names}
            publish(as_output(notes)._replace(signatures=signatures))
        for cell in cells if with_notes else ():
            if not _is_quiet(cell.log) and (output := cell_note(cell)):
                publish(output)
        for history, log in storms.items():
            card = as_output([storm(log)], WARNING_ACCENT)
            counts = note(log, merged[history][1]).counts if history in merged else card.counts
            publish(card._replace(counts=counts))
        for text in remarks:
            show_explanations([Explanation(f"⚠ {text}")], WARNING_ACCENT)


def _is_quiet(log: EventLog) -> bool:
    return isinstance(line := log.options.spelling, CellLine) and "--quiet" in line.flags
