"""Outputs that are live in a front end with widgets, and plain text or HTML everywhere else."""

import functools
from collections.abc import Sequence

import tracefn
from tracefn._notebook import (
    WARNING_ACCENT,
    Explanation,
    Overview,
    card,
    code,
    cut,
    explain,
    lost_fixes,
    option_notes,
)

from ..session import Session
from .function_table import function_table, mode_of
from .output import Output, SavedCopy, as_output, is_kernel, show_explanations
from .signature_table import signature_table

NO_FUNCTIONS = "No Functions yet. Define one with %%tracefn; %tracefn --help shows how."


def announce(session: Session, made: Sequence[tracefn.Function]) -> None:
    """Says which defs became Functions, with an XLA toggle for each."""
    names = tuple(dict.fromkeys(function.__name__ for function in made))
    if names not in session.views and is_kernel(session.shell):
        from ..widgets.toggle import CellToggles

        # Running the cell again shows the same widgets again.
        saved = SavedCopy(session.shell, functools.partial(_announcement, session, names))
        session.add_view(names, CellToggles(session, names), saved)
    if live := session.views.get(names):
        live.saved.show(live.view.widget)
    else:
        _announcement(session, names).show()


def _announcement(session: Session, names: Sequence[str]) -> Output:
    by_mode: dict[str, list[str]] = {}
    for name in names:
        function = session.find(name)
        by_mode.setdefault(mode_of(function) if function else "gone", []).append(cut(name))
    texts, htmls = [], []
    for mode, alike in by_mode.items():
        noun = "Function" + "s" * (len(alike) > 1)
        texts.append(f"{noun} {', '.join(alike)}: {mode}")
        htmls.append(f"{noun} {', '.join(f'<b>{code(name)}</b>' for name in alike)}: {mode}")
    return Output("; ".join(texts), card("", "; ".join(htmls)))


def warn_of_lost_fixes() -> None:
    """For each Function that this cell defined without the fix that its forerunner was given."""
    while lost_fixes:
        for text in option_notes(lost_fixes.popleft()):
            show_explanations([Explanation(f"⚠ {text}")], WARNING_ACCENT)


def inspect(session: Session, name: str | None) -> None:
    functions = session.functions()
    if name is None and functions:
        name = max(functions, key=lambda name: Overview(functions[name]).total("traces"))
    checked = None if name is None else Overview(session.function(name)).explain()
    if not is_kernel(session.shell):
        _tables(session, name, checked).show()
        return
    from ..widgets.inspector import Inspector

    inspector = Inspector(session, name, checked)
    saved = SavedCopy(
        session.shell, lambda: _tables(session, inspector.picker.value, inspector.explanation)
    )
    session.add_view(session.cell, inspector, saved, is_costly=True)
    saved.show(inspector.widget)


def _tables(session: Session, name: str | None, explanation: Explanation | None) -> Output:
    """What the inspector shows, as far as that needs no kernel."""
    function = None if name is None else session.find(name)
    if name is None or function is None:
        return Output(NO_FUNCTIONS, card(NO_FUNCTIONS, ""))
    overview = Overview(function)
    parts = [
        function_table(session.functions() | {name: function}),
        as_output([explanation or explain(overview.busiest_log)]),
        signature_table(name, overview.signatures(), with_hits=True),
    ]
    text, html = "\n\n".join(part.text for part in parts), "".join(p.html or "" for p in parts)
    return Output(text, html, parts[-1].signatures)
