"""The magics, and the hooks around each cell. Whatever loading registers, unloading removes."""

import ast
import re
import time
from typing import Any

import traitlets
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

import tracefn
from tracefn._notebook import (
    WARNING_ACCENT,
    Explanation,
    Output,
    account_of,
    cell_numbers,
    ends_at_users_line,
    keepers,
    observers,
    record,
    stale_cards,
    static_array_card,
    storm_cards,
)

from . import autoreload, disk
from .compat import as_matcher
from .display.compile_indicator import CompileIndicator
from .display.output import publish, show, show_explanations
from .display.views import announce, warn_of_lost_fixes
from .magics.cell_options import parse_cell_line
from .magics.cell_source import CellSource
from .magics.commands import COMMANDS, help_text, run_command, show_help
from .magics.completion import Completer
from .magics.definitions import define_from_defs, define_from_header
from .run_cells import run_source
from .session import Session
from .statements import Statements
from .tracebacks import start_at_the_users_line
from .usage import MagicError

_NOTE_AWAITING = "__import__('tracefn_ipython.extension').extension.note_awaiting()"

_CARDS_SHOWN = 5


@magics_class
class TraceFn(Magics):
    """The `%tracefn` and `%%tracefn` magics, and their settings for `%config`."""

    notes = traitlets.Bool(True, help="End a cell that traced or compiled with a note.").tag(
        config=True
    )

    alarms = traitlets.Bool(
        True, help="Warn of a plain jax.jit function that keeps compiling, or has gone stale."
    ).tag(config=True)

    slow_seconds = traitlets.Float(
        2.0,
        allow_none=True,
        min=0,
        help="End a cell that waited this long for JAX with an account.",
    ).tag(config=True)

    disk_cache = traitlets.Union(
        [traitlets.Bool(), traitlets.Unicode()],
        help="Keep compiled programs on disk: True, False or a folder.",
    ).tag(config=True)

    @traitlets.default("disk_cache")
    def _disk_cache_from_environment(self) -> bool | str:
        return disk.setting_from_environment()

    @traitlets.observe("disk_cache")
    def _switch_disk_cache(self, _: object) -> None:
        if self.is_loaded:
            disk.apply(self.disk_cache)

    is_loaded = False

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.had_disk_cache = bool(keepers)
        """Whether the user turned it on before loading, so that it is not ours to switch."""
        self.statements = Statements(shell, lambda: self.alarms and record.is_on)
        self.session = Session(shell, self.statements.following)
        self.cell_numbers = getattr(shell.compile, "_filename_map", {})
        self.indicator = CompileIndicator(shell)
        self.matcher = as_matcher(shell, Completer(self.session))

    @no_var_expand
    @line_cell_magic
    @ends_at_users_line
    def tracefn(self, line: str, cell: str | None = None) -> Any:
        if cell is None:
            return run_command(self.session, line)
        try:
            return self._run_cell(line, cell)
        except BaseException as error:
            start_at_the_users_line(self.shell, error)
            raise

    tracefn.__doc__ = f"Traces a cell, or asks about Functions.\n\n{help_text()}"

    def _run_cell(self, text: str, cell: str) -> Any:
        command = next(iter(text.split()), "")
        if command in COMMANDS and f"def {command}" not in cell:
            raise MagicError(f"`{command}` is a command, so it takes one percent sign: `%tracefn`.")
        line, session = parse_cell_line(text), self.session
        if "--help" in line.flags:
            return show_help()
        with session.auto.paused():
            source = CellSource(self.shell, cell)
        value = None
        if line.header is not None or line.names:
            source.require_python()
        if line.header is not None:
            made = define_from_header(source, line)
        elif not line.runs(source.tree):
            made, value = define_from_defs(source, line, self.statements)
        else:
            made = []
            value = run_source(session.run_cells, source, line, self.statements.following)
        for function in made:
            session.run_cells.by_name.pop(function.__name__, None)
        if made and self.notes and "--quiet" not in line.flags:
            announce(session, made)
        return None if source.ends_with_semicolon else value

    def before_cell(self, info: ExecutionInfo) -> None:
        self.session.clicks.cell_started()
        self.session.run_cells.cell_id = getattr(info, "cell_id", None)
        self.session.cell = self.session.run_cells.cell_id or info.raw_cell
        self.session.start_cell()
        self.indicator.new_cell()

    def after_cell(self, result: ExecutionResult | None = None) -> None:
        try:
            autoreload.install()  # This cell may have loaded it.
            self.session.end_cell()
            self._show_cards(result.error_in_exec if result else None)
            self._show_account(result.execution_count if result else None)
        finally:
            self.session.clicks.cell_ended(self.session.refresh_views)

    def _show_cards(self, error: BaseException | None) -> None:
        warn_of_lost_fixes()
        self.session.notes.flush(self.notes, self.session.run_cells.take_those_that_ran())
        findings = self.statements.take_findings()
        if self.alarms and record.is_on:
            namespace, view = self.session.shell.user_ns, self.session.in_cell
            cards = stale_cards(findings, namespace)
            cards += storm_cards(view, time.perf_counter() - view.began, namespace)
            if error is not None and (card := static_array_card(error)):
                cards.append(card)
            if len(cards) > _CARDS_SHOWN:
                more = f"⚠ … and {len(cards) - _CARDS_SHOWN} more jitted functions"
                cards[_CARDS_SHOWN:] = [Explanation(more, is_partial=True)]
            for card in cards:
                show_explanations([card], WARNING_ACCENT)

    def _show_account(self, cell: int | None) -> None:
        view = self.session.in_cell
        if self.slow_seconds is not None and view.total.seconds > self.slow_seconds:
            account = account_of(view, time.perf_counter() - view.began, cell)
            publish(Output(str(account), account.html(), timed=["text/plain", "text/html"]))


def _tidy_cell(lines: list[str]) -> list[str]:
    """IPython turns down these cells with a `UsageError`, which nbval does not count as a failure.

    Comments above the magic move below it, and a cell with no body gets a blank one. A cell that
    awaits loses the magic, since only IPython itself can run that.
    """
    first = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), None)
    if first is None or lines[first].split(None, 1)[0] != "%%tracefn":
        return lines
    body = [*lines[:first], *lines[first + 1 :]]
    if _is_run_cell_that_awaits(lines[first], "".join(body)):
        return [*lines[:first], f"{_NOTE_AWAITING}\n", *lines[first + 1 :]]
    return [re.sub(r"^\s*%%tracefn\t", "%%tracefn ", lines[first]).lstrip(), *(body or ["\n"])]


def _is_run_cell_that_awaits(first_line: str, body: str) -> bool:
    if "await" not in body and "async" not in body:
        return False
    shell = InteractiveShell.instance()
    python = shell.transform_cell(body)
    if not shell.should_run_async(body, transformed_cell=python):
        return False
    try:
        return parse_cell_line(first_line.strip().removeprefix("%%tracefn")).runs(ast.parse(python))
    except (MagicError, SyntaxError):  # The magic itself reports these.
        return False


def note_awaiting() -> None:
    show("This cell runs as Python, since it awaits.")


# Keeps it out of the terminal's test for a finished cell, where a blank line would end the cell.
vars(_tidy_cell)["has_side_effects"] = True


def load(shell: InteractiveShell) -> None:
    unload(shell)
    magics = TraceFn(shell)
    if not magics.had_disk_cache:
        disk.apply(magics.disk_cache)  # First, since a bad folder raises.
    magics.is_loaded = True
    shell.register_magics(magics)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
    shell.input_transformers_cleanup.append(_tidy_cell)
    shell.Completer.custom_matchers.append(magics.matcher)
    observers.append(magics.indicator)
    cell_numbers.append(magics.cell_numbers)
    magics.session.start_recording()
    magics.statements.install()
    autoreload.install()
    magics.session.notes.install()


def unload(shell: InteractiveShell) -> None:
    manager = shell.magics_manager
    magics = manager.registry.pop("TraceFn", None)
    if magics is None:
        return
    for table in manager.magics.values():
        table.pop("tracefn", None)
    if magics in shell.configurables:
        shell.configurables.remove(magics)
    shell.events.unregister("pre_run_cell", magics.before_cell)
    shell.events.unregister("post_run_cell", magics.after_cell)
    shell.input_transformers_cleanup.remove(_tidy_cell)
    shell.Completer.custom_matchers.remove(magics.matcher)
    observers.remove(magics.indicator)
    magics.statements.remove()
    if not magics.had_disk_cache:
        tracefn.disk_cache.disable()
    autoreload.remove()
    session = magics.session
    session.notes.remove()
    session.stop_recording()
    session.auto.switch(on=False)
    session.run_cells.clear()
    cell_numbers[:] = [known for known in cell_numbers if known is not magics.cell_numbers]
    tracefn.config.run_eagerly = False
    for live in session.views.values():
        live.saved.refresh()
        live.view.close()
