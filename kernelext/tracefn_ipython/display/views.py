"""Outputs that are live in a front end with widgets, and plain text or HTML everywhere else."""

import itertools
from collections.abc import Sequence

import tracefn
from tracefn._notebook import Overview, card, code, cut, explanation_html

from ..session import Session
from .output import is_kernel, show
from .signature_table import function_table, mode_of, signature_table

NO_FUNCTIONS = "No Functions yet. Define one with %%tracefn; %tracefn --help shows how."
# Each one costs a refresh after every cell.
_LIVE_INSPECTORS = 4
_inspector_numbers = itertools.cycle(range(_LIVE_INSPECTORS))


def announce(session: Session, made: Sequence[tracefn.Function]) -> None:
    """Says which defs became Functions, with an XLA toggle for each."""
    names = tuple(dict.fromkeys(function.__name__ for function in made))
    widget = None
    if is_kernel(session.shell):
        from ..widgets.toggle import CellToggles

        if names not in session.views:  # Running the cell again shows the same widgets again.
            session.add_view(names, CellToggles(session, names))
        widget = session.views[names].widget  # type: ignore[attr-defined]
    noun, mode = "Function" + "s" * (len(names) > 1), mode_of(made[0])
    text = f"{noun} {', '.join(map(cut, names))}: {mode}"
    marked = ", ".join(f"<b>{code(cut(name))}</b>" for name in names)
    show(text, card("", f"{noun} {marked}: {mode}"), widget)


def inspect(session: Session, name: str | None) -> None:
    """The tables are an output of their own, since a saved widget needs a kernel to show."""
    functions = session.functions()
    if name is None and functions:
        name = max(functions, key=lambda name: Overview(functions[name]).total("traces"))
    explanation, parts = None, [(NO_FUNCTIONS, card(NO_FUNCTIONS, ""))]
    if name is not None:
        function = session.function(name)
        explanation = Overview(function).explain()
        parts = [
            function_table(functions | {name: function}),
            (str(explanation), explanation_html(explanation)),
            signature_table(name, function, with_hits=True),
        ]
    texts, htmls = zip(*parts, strict=True)
    show("\n\n".join(texts), f'<div class="tracefn-saved">{"".join(htmls)}</div>')
    if is_kernel(session.shell):
        from ..widgets.inspector import Inspector

        inspector = Inspector(session, name, explanation)
        session.add_view(next(_inspector_numbers), inspector)
        hint = "Run this cell in JupyterLab for the live inspector."
        show(hint, f"<small>{hint}</small>", inspector.widget)
