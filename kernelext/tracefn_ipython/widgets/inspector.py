"""The inspector: a live view of what `%tracefn why` and `%tracefn signatures` print."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ipywidgets

import tracefn
from tracefn._notebook import (
    Bounded,
    EventLog,
    Explanation,
    Overview,
    code,
    count,
    cut,
    explain,
    explanation_body,
    option_notes,
    outcome,
    prose,
    totals,
)

from ..compat import dropdown
from ..session import Session
from .calls_panel import CallsPanel, duration
from .parts import Controls, close, row, set_visible, style_sheet, styled
from .signatures_panel import SignaturesPanel
from .toggle import XlaToggle

_FIXES_SHOWN = 3
_WORKING = "Working…"


class Inspector:
    """The widget of `%tracefn inspect`. A body with side effects runs only on a click."""

    def __init__(self, session: Session, name: str | None, checked: Explanation | None) -> None:
        self._session, self._controls = session, Controls(self._carry_out)
        self._asked_for = name
        self.explanation = checked
        self._explained: object = None
        """The state of the log that the causes and fixes describe."""
        self.picker = styled(dropdown("The Function to inspect"), "picker")
        self.toggle = XlaToggle(session, lambda: self.picker.value)
        self.clear = ipywidgets.Button(description="Clear cache", tooltip="Drop all its traces")
        self.check = ipywidgets.Button(
            description="Look for fixes", tooltip="Traces the body abstractly, to try options"
        )
        self.options = styled(ipywidgets.HTML(), "status")
        self.status = styled(ipywidgets.HTML(), "status")
        self.causes = styled(ipywidgets.HTML(), "causes")
        self.fixes = ipywidgets.VBox()
        self._fix_rows: Bounded[str, ipywidgets.HBox] = Bounded()
        """They outlast a refresh, which comes before a click that was made during the cell."""
        self.calls, self.signatures = CallsPanel(), SignaturesPanel(self._carry_out)
        self.profile = ipywidgets.Button(
            description="Profile", tooltip="Where the latest first call spent its time"
        )
        self.costs = styled(ipywidgets.HTML(), "profile")
        self._body = ipywidgets.VBox(
            [
                _section("Calls", self.calls.widget),
                _section("Causes", self.causes, self.fixes, self.check),
                _section("Signatures", self.signatures.widget),
                _section("First call", row(self.profile), self.costs),
            ]
        )
        top = styled(row(self.picker, self.toggle.widget, self.clear), "top")
        self.widget = ipywidgets.VBox([style_sheet(), top, self.options, self.status, self._body])
        styled(styled(self.widget, "view"), "inspector")
        self._controls.on_change(self.picker, session.refresh_views)
        self._on_click(self.clear, self._clear_cache)
        self._on_click(self.check, self._check)
        self._on_click(self.profile, self._show_profile)
        if name is not None and checked is not None:
            self._show_explanation(Overview(session.function(name)).busiest_log, checked, True)
        self.refresh()

    def close(self) -> None:
        for widget in (self.widget, *self._fix_rows.values()):
            close(widget)

    def _on_click(self, button: ipywidgets.Button, action: Callable[[], object]) -> None:
        button.on_click(lambda _: self._carry_out(action))

    def _carry_out(self, action: Callable[[], object]) -> None:
        def work() -> None:
            self._say(_WORKING)
            try:
                action()
            except Exception as error:  # It would reach only the browser's log.
                self._say(f"{type(error).__name__}: {error}")
            if self.status.value == _WORKING:
                self._say("")

        self._session.clicks.carry_out(work, lambda: self._say("Waiting for the running cell…"))

    def _function(self) -> tracefn.Function | None:
        return None if self.picker.value is None else self._session.find(self.picker.value)

    def refresh(self) -> None:
        functions, asked = self._session.functions(), self._asked_for
        if asked is not None and (found := self._session.find(asked)) is not None:
            functions[asked] = found  # Such as `model.step`, which the listing does not hold.
        options = [(_summary(name, function), name) for name, function in functions.items()]
        self._controls.offer(self.picker, options, self.picker.value or asked)
        self.toggle.refresh()
        function = self._function()
        self.clear.disabled = function is None
        for part in (self._body, self.options):
            set_visible(part, function is not None)
        self._say("" if function is not None else "No Functions yet. Define one with `%%tracefn`.")
        if function is not None:
            log = Overview(function).busiest_log
            summary = log.options.summary()
            in_force = [
                f"Options: `{summary}`" if summary else "Default options",
                *option_notes(log),
            ]
            self.options.value = "<br>".join(map(prose, in_force))
            self.calls.show(log)
            self.signatures.show(function)
            if self._explained != _state(log):
                self.costs.value = ""
                self._show_explanation(log, explain(log), log.may_try_unasked)
            elif self.explanation is not None:
                self.explanation = dataclasses.replace(self.explanation, heading=totals(log))

    def _say(self, text: str) -> None:
        self.status.value = prose(text)
        set_visible(self.status, bool(text))

    def _show_explanation(self, log: EventLog, explanation: Explanation, is_checked: bool) -> None:
        self._explained, self.explanation = _state(log), explanation
        above = ("Options: ", *option_notes(log))
        notes = [note for note in explanation.notes if not note.startswith(above)]
        causes = dataclasses.replace(explanation, fixes=(), notes=notes)
        self.causes.value = explanation_body(causes) or "None yet."
        self.fixes.children = [self._fix_row(fix) for fix in explanation.fixes[:_FIXES_SHOWN]]
        for _, widget in self._fix_rows.trim(2 * _FIXES_SHOWN):
            close(widget)
        has_retraced = sum(event.call > log.fixed_at for event in list(log.events)) > 2
        set_visible(self.check, has_retraced and not is_checked)

    def _fix_row(self, fix: tracefn.Fix) -> ipywidgets.HBox:
        if fix.code not in self._fix_rows:
            parts = [ipywidgets.HTML()]
            if fix.can_apply:
                parts.append(ipywidgets.Button(description="Apply fix", button_style="primary"))
                self._on_click(parts[1], functools.partial(self._apply, fix.code))
            self._fix_rows[fix.code] = styled(row(*parts), "fix")
        self._fix_rows.move_to_end(fix.code)
        shown = self._fix_rows[fix.code]
        shown.children[0].value = f"<b>{code(fix.code)}</b><br>{prose(outcome(fix))}"
        return shown

    def _check(self) -> list[tracefn.Fix]:
        if (function := self._function()) is None:
            return []
        self._say("Trying options on the recorded calls…")
        overview = Overview(function)
        explanation = overview.explain()
        self._show_explanation(overview.busiest_log, explanation, True)
        self._session.refresh_views()
        fixes = [fix for fix in explanation.fixes if fix.can_apply]
        self._say("" if fixes else "No change of options helps.")
        return fixes

    def _apply(self, line: str) -> None:
        fix = next((fix for fix in self._check() if fix.code == line), None)
        if fix is None:
            self._say(f"Not applied: `{line}` failed its check on the recorded calls.")
            return
        fix.apply()
        self._session.refresh_views()

    def _show_profile(self) -> None:
        if (function := self._function()) is not None:
            self.costs.value = function.profile()._repr_html_()

    def _clear_cache(self) -> None:
        if (function := self._function()) is not None:
            Overview(function).clear()
            self._session.refresh_views()
            self._say("The cache is cleared, so the next call traces.")


def _state(log: EventLog) -> Any:
    return log, log.traces, log.compiles, len(log.events), log.fixed_at


def _summary(name: str, function: tracefn.Function) -> str:
    total = Overview(function).total
    counts = (count(total(f"{noun}s"), noun) for noun in ("call", "trace", "compile"))
    return f"{cut(name)}  —  {' · '.join(counts)} · {duration(total('seconds'))} lost"


def _section(title: str, *children: object) -> Any:
    return styled(ipywidgets.VBox([styled(ipywidgets.HTML(title), "title"), *children]), "section")
