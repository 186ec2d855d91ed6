"""The inspector: a live view of what `%tracefn why` and `%tracefn signatures` print."""

import dataclasses
import functools
from typing import Any

import ipywidgets

import tracefn
from tracefn._notebook import (
    EventLog,
    Explanation,
    Overview,
    code,
    count,
    cut,
    explain,
    explanation_body,
    outcome,
    prose,
)

from ..session import Session
from .calls_panel import CallsPanel, duration
from .parts import Controls, close, row, set_visible, style_sheet, styled
from .signatures_panel import SignaturesPanel
from .toggle import XlaToggle

_FIXES_SHOWN = 3


class Inspector:
    """The widget of `%tracefn inspect`. It runs a body, to check fixes, only on a click."""

    def __init__(self, session: Session, name: str | None, checked: Explanation | None) -> None:
        self._session, self._controls = session, Controls()
        self._asked_for = name
        self._explained: object = None
        """The state of the log that the causes and fixes describe."""
        self.picker = styled(ipywidgets.Dropdown(tooltip="The Function to inspect"), "picker")
        self.toggle = XlaToggle(session, lambda: self.picker.value)
        self.clear = ipywidgets.Button(description="Clear cache", tooltip="Drop all its traces")
        self.check = ipywidgets.Button(
            description="Look for fixes", tooltip="Traces the body abstractly, to try options"
        )
        self.status = styled(ipywidgets.HTML(), "status")
        self.causes = styled(ipywidgets.HTML(), "causes")
        self.fixes = ipywidgets.VBox()
        self.calls, self.signatures = CallsPanel(), SignaturesPanel()
        self._body = ipywidgets.VBox(
            [
                _section("Calls", self.calls.widget),
                _section("Causes", self.causes, self.fixes, self.check),
                _section("Signatures", self.signatures.widget),
            ]
        )
        top = styled(row(self.picker, self.toggle.widget, self.clear), "top")
        self.widget = ipywidgets.VBox([style_sheet(), top, self.status, self._body])
        styled(styled(self.widget, "view"), "inspector")
        self._controls.on_change(self.picker, self.refresh)
        self.clear.on_click(self._clear_cache)
        self.check.on_click(self._check)
        if name is not None and checked is not None:
            self._show_explanation(Overview(session.function(name)).busiest_log, checked, True)
        self.refresh()

    def close(self) -> None:
        close(self.widget)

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
        set_visible(self._body, function is not None)
        self._say("" if function is not None else "No Functions yet. Define one with `%%tracefn`.")
        if function is not None:
            log = Overview(function).busiest_log
            self.calls.show(log)
            self.signatures.show(function)
            if self._explained != _state(log):
                self._show_explanation(log, explain(log), False)

    def _say(self, text: str) -> None:
        self.status.value = prose(text)
        set_visible(self.status, bool(text))

    def _show_explanation(self, log: EventLog, explanation: Explanation, is_checked: bool) -> None:
        self._explained = _state(log)
        without_fixes = dataclasses.replace(explanation, fixes=())
        self.causes.value = explanation_body(without_fixes) or "None yet."
        earlier = self.fixes.children
        self.fixes.children = [self._fix_row(fix) for fix in explanation.fixes[:_FIXES_SHOWN]]
        for widget in earlier:
            close(widget)
        has_retraced = sum(event.call > log.fixed_at for event in list(log.events)) > 2
        set_visible(self.check, has_retraced and not is_checked)

    def _fix_row(self, fix: tracefn.Fix) -> object:
        text = ipywidgets.HTML(f"<b>{code(fix.code)}</b><br>{prose(outcome(fix))}")
        if not fix.can_apply:
            return styled(row(text), "fix")
        button = ipywidgets.Button(description="Apply fix", button_style="primary")
        button.on_click(functools.partial(self._apply, fix.code))
        return styled(row(text, button), "fix")

    def _check(self, _: ipywidgets.Widget | None = None) -> list[tracefn.Fix]:
        if (function := self._function()) is None:
            return []
        overview = Overview(function)
        explanation = overview.explain()
        self._show_explanation(overview.busiest_log, explanation, True)
        fixes = [fix for fix in explanation.fixes if fix.can_apply]
        self._say("" if fixes else "No change of options helps.")
        return fixes

    def _apply(self, line: str, _: ipywidgets.Widget) -> None:
        fix = next((fix for fix in self._check() if fix.code == line), None)
        if fix is None:
            self._say(f"Not applied: `{line}` failed its check on the recorded calls.")
            return
        fix.apply()
        self._session.refresh_views()
        self._say(f"Applied. Keep this line in the definition: `{line}`")

    def _clear_cache(self, _: ipywidgets.Widget) -> None:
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
