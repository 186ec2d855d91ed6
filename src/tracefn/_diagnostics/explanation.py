"""An explanation as plain data. Text, HTML, JSON and the inspector are views of it."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._base.describe import count, cut
from .._base.errors import RetracingWarning
from .._base.events import Cause, Event
from .event_log import EventLog
from .fixes import Fix, Trials, cost_text, find_fixes
from .wording import why

ROWS_SHOWN = 12
_CHANGE_WIDTH = 100
_BEGINNINGS = ("first_call", "first_seen", "function_redefined")


class Row(NamedTuple):
    """All the events that one path caused in one way, shown by the latest."""

    path: str
    change: str
    why: str
    cost: str
    source: str | None = None


@dataclass(frozen=True)
class Explanation:
    """Why something traced or compiled, and what to do about it. Its `str` is the text form."""

    heading: str
    rows: Sequence[Row] = ()
    fixes: Sequence[Fix] = ()
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        # A row with a signature in place of a change and a reason spans both columns.
        aligned = [row if row.why else row._replace(change="") for row in self.rows]
        widths = [min(max((len(row[i] or "") for row in aligned), default=0), 50) for i in range(3)]
        lines = [self.heading]
        for row in self.rows:
            cells = [row.change.ljust(widths[1]), row.why.ljust(widths[2])]
            middle = "   ".join(filter(None, cells))
            if not row.why:
                middle = row.change.ljust(widths[1] + widths[2] + 3 * all(widths[1:]))
            parts = filter(None, [row.path.ljust(widths[0]), middle, row.cost])
            lines.append(f"    {'   '.join(parts)}".rstrip())
            if row.source:
                lines.append(f"      {row.source}")
        lines += [f"  {note}" for note in self.notes]
        for index, fix in enumerate(self.fixes):
            lines += [f"  {'Or: ' if index else 'Fix:'} {fix.code}", f"       {outcome(fix)}"]
        return "\n".join(lines)


def outcome(fix: Fix) -> str:
    return f"{fix.reason}: these calls would have made {cost_text(fix)}"


def rows_of(events: Sequence[Event], with_first_call: bool = True) -> list[Row]:
    """The causes of `events`, grouped, most frequent first."""
    tallies: dict[tuple[str, ...], collections.Counter[str]] = {}
    latest: dict[tuple[str, ...], tuple[Cause, Event]] = {}
    for event in events:
        for cause in event.causes:
            if cause.kind != "new_program" and (with_first_call or cause.kind != "first_call"):
                group = cause.kind, cause.path, (cause.source or "") * (cause.kind == "fallback")
                tallies.setdefault(group, collections.Counter())[event.kind] += 1
                latest[group] = cause, event
    groups = sorted(
        tallies, key=lambda g: (g[0] not in _BEGINNINGS, "reuse" in tallies[g], -tallies[g].total())
    )
    rows = [_row(*latest[group], tallies[group]) for group in groups[:ROWS_SHOWN]]
    if len(groups) > ROWS_SHOWN:
        rows.append(Row("…", f"{len(groups) - ROWS_SHOWN} more", "see `events`", ""))
    return rows


def _row(cause: Cause, event: Event, tally: collections.Counter[str]) -> Row:
    cost = ", ".join(count(number, kind) for kind, number in tally.items())
    label = cause.path or cause.kind.replace("_", " ")
    if cause.kind in ("first_call", "first_seen"):
        return Row(label, cut(event.signature, 2 * _CHANGE_WIDTH), "", cost)
    if event.kind == "reuse":
        return Row("no compile", "", why(cause, tally.total()), cost)
    has_both = cause.before and cause.kind != "function_redefined"
    change = f"{cause.before} → {cause.after}" if has_both else cut(cause.after)
    source = f"read at {cause.source}" if cause.source and cause.kind == "guard" else cause.source
    return Row(label, change, why(cause, tally.total()), cost, source)


def costs(events: Sequence[Event]) -> str:
    """`2 traces, 1 XLA compile, 1 reuse`."""
    kinds = collections.Counter(event.kind for event in events)
    parts = [count(kinds["trace"], "trace"), count(kinds["compile"], "XLA compile")]
    return ", ".join(parts + [count(kinds["reuse"], "reuse")] * bool(kinds["reuse"]))


def _notes(log: EventLog) -> list[str]:
    return [
        f"`{path}` is a large NumPy array, so only partly guarded: sampled on each call, and "
        "compared whole once per notebook cell."
        for path in log.partly_guarded
    ]


def explain(log: EventLog, trials: Trials | None = None) -> Explanation:
    """Every trace and compile with its causes, then the fixes. Only `trials` run the body."""
    events = list(log.events)
    heading = (
        f"{log.name}: {count(log.calls, 'call')}, {count(log.traces, 'trace')}, "
        f"{count(log.compiles, 'XLA compile')}"
    )
    notes = [*_notes(log), *log.frozen]
    notes += [
        f"Every call checks {number:,} values under `{path}`, which takes longer than starting the "
        f'program. Pass in what the body needs of it, or add `assume_constant=["{path}"]`.'
        for path, number in log.costly_guards.items()
    ]
    if sum(event.kind == "trace" for event in events) < log.traces:
        notes.append(f"The rows cover the last {count(len(events), 'event')}.")
    if log.inherited:
        notes.append(f"Before it was last defined: {costs(log.inherited)}.")
    fixes, objections = find_fixes(log, trials)
    return Explanation(heading, rows_of(events), fixes, [*notes, *objections])


def note(log: EventLog, events: Sequence[Event]) -> Explanation:
    """What a few events, such as those of one cell, came to."""
    return Explanation(f"{log.name}: {costs(events)}", rows_of(events), notes=_notes(log))


def storm(log: EventLog) -> Explanation:
    """The retracing warning. It never runs the body."""
    events, history = list(log.events), log.history
    traces, calls, compiles = log.traces, log.calls, log.compiles
    if history.calls > calls:  # Other Functions of the same definition took part.
        traces, calls = max(traces, len(history.signatures)), history.calls
    heading = f"⚠ {log.name} traced {count(traces, 'time')} in {count(calls, 'call')}"
    if calls == log.calls:
        heading += f" ({count(compiles, 'XLA compile')})"
    fixes = find_fixes(log)[0][:2]
    notes = []
    if not any(fix.can_apply for fix in fixes) and _options_may_help(events):
        notes.append("`%tracefn why` or `fixes()` runs the body to look for an option that helps.")
    return Explanation(
        heading,
        rows_of([e for e in events if e.kind != "reuse"], with_first_call=False),
        fixes,
        notes,
    )


def storm_warning(log: EventLog) -> RetracingWarning:
    warning = RetracingWarning(str(storm(log)))
    vars(warning)["_log"] = log
    return warning


def log_behind(warning: object) -> EventLog | None:
    """The log that a retracing warning is about, so that the notebook can draw its card."""
    return vars(warning).get("_log") if isinstance(warning, RetracingWarning) else None


def _options_may_help(events: Sequence[Event]) -> bool:
    kinds = ("python_value", "size", "new_size")
    return any(cause.kind in kinds for event in events for cause in event.causes)
