"""Ranks everything that traced or compiled, as text, HTML or JSON."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from .._base.describe import count, describe, suggest
from .._base.events import Cause, Event
from .alarms import fix_lines, stale_lines
from .event_log import active
from .explanation import Explanation
from .fixes import Fix, find_fixes
from .html import explanation_html
from .rows import rows_of
from .watch import Watch, watches
from .watched import Watched

JSON_VERSION = 1
_FORMATS = ("text", "html", "json")
_SECTIONS_SHOWN = 30
_PAGE = (
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>tracefn report</title>'
    '<meta name="color-scheme" content="light dark"></head>'
    '<body style="font-family:system-ui,sans-serif;margin:2em">{}</body></html>\n'
)


@dataclasses.dataclass
class Section:
    """One Function, one watched function, or one line of eager code."""

    name: str
    kind: str
    line: str | None
    traces: int
    compiles: int
    seconds: float
    events: list[Event]
    fixes: Sequence[Fix] = ()
    wrapper: str = ""
    stale: Sequence[Cause] = ()
    advice: Sequence[str] = ()
    unfollowed: Sequence[str] = ()

    def explanation(self, times: bool) -> Explanation:
        counts = [count(self.traces, "trace")] * (self.kind != "eager")
        counts.append(count(self.compiles, "XLA compile"))
        if times:
            loads = sum(event.from_disk for event in self.events)
            counts += [f"{loads} from disk"] * bool(loads) + [f"{self.seconds:.3f} s"]
        label = self.name + (f" ({self.wrapper})" if self.kind == "jit" else "")
        notes = [f"called at {self.line}"] if self.line else []
        if self.kind != "function":
            notes += [*stale_lines(self.stale), *self.advice[:3]]
            notes += [
                f"`{path}` is too large to follow, so an edit to it gets no card"
                for path in self.unfollowed[:3]
            ]
        return Explanation(f"{label}: {', '.join(counts)}", rows_of(self.events), self.fixes, notes)


def function_sections() -> list[Section]:
    """Functions of one name and one definition, such as the methods of many objects, share one."""
    sections: dict[Any, Section] = {}
    for log in list(active):
        key = log.defined_as or (log.name, log.history)
        section = sections.setdefault(key, Section(log.name, "function", None, 0, 0, 0.0, []))
        section.traces += log.traces
        section.compiles += log.compiles
        section.seconds += log.seconds
        section.events += log.events
        section.fixes = find_fixes(log)[0][:2]
    return list(sections.values())


def section_of(watched: Watched) -> Section:
    return Section(
        watched.name,
        "jit" if watched.name != "eager code" else "eager",
        watched.line and str(watched.line),
        watched.traces,
        watched.compiles,
        watched.seconds,
        list(watched.events),
        wrapper=watched.wrapper,
        stale=watched.staleness.changes() if watched.staleness else (),
        advice=fix_lines(list(watched.events), watched),
        unfollowed=watched.staleness.unfollowed if watched.staleness else (),
    )


def watched_sections(sources: Iterable[Watch]) -> list[Section]:
    return [section_of(watched) for source in sources for watched in list(source.watched.values())]


def _ranked(sections: Iterable[Section], times: bool) -> list[Section]:
    return sorted(sections, key=lambda s: -(s.seconds if times else s.traces + s.compiles))


def explanations(sections: Sequence[Section], times: bool) -> list[Explanation]:
    ranked = _ranked(sections, times)
    shown = [section.explanation(times) for section in ranked[:_SECTIONS_SHOWN]]
    if len(ranked) > len(shown):
        shown.append(Explanation(f"… and {len(ranked) - len(shown)} more, in the JSON report"))
    return shown or [Explanation("Nothing has traced or compiled.")]


def render(sections: Sequence[Section], times: bool, format: str) -> str:
    if format not in _FORMATS:
        raise ValueError(f"There is no format {describe(format)}. {suggest(str(format), _FORMATS)}")
    if format == "json":
        entries = [dataclasses.asdict(section) for section in _ranked(sections, times)]
        return json.dumps({"version": JSON_VERSION, "entries": entries}, indent=1) + "\n"
    shown = explanations(sections, times)
    if format == "text":
        return "\n".join(map(str, shown))
    return _PAGE.format("<h1>tracefn report</h1>" + "".join(map(explanation_html, shown)))


def report(times: bool = False, format: str = "text") -> str:
    """Everything that traced or compiled: all Functions, and what the running watches have seen.

    It is ranked by count, or with `times` by the seconds lost. `format` is `"text"`, `"html"` (a
    self-contained page) or `"json"`.
    """
    return render(function_sections() + watched_sections(watches[:1]), times, format)
