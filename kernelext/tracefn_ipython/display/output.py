"""Shows text and HTML together. The text is complete, for terminals and for nbval."""

from collections.abc import Sequence
from html import escape

import ipywidgets
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from tracefn._notebook import ACCENT, Explanation, explanation_html

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def show(text: str, html: str | None = None, widget: ipywidgets.Widget | None = None) -> None:
    """A front end that can draw `widget` shows it in place of the rest."""
    if html is None:
        html = f'<pre style="margin:3px 0;background:none;font-size:13px">{escape(text)}</pre>'
    bundle: dict[str, object] = {"text/plain": text, "text/html": html}
    if widget is not None:
        bundle[WIDGET_VIEW] = widget._repr_mimebundle_()[WIDGET_VIEW]
    display(bundle, raw=True)


def show_explanations(explanations: Sequence[Explanation], accent: str = ACCENT) -> None:
    html = "".join(explanation_html(explanation, accent) for explanation in explanations)
    show("\n".join(map(str, explanations)), html)


def is_kernel(shell: InteractiveShell) -> bool:
    """Whether there may be a front end with widgets. A kernel cannot tell that from nbval."""
    return getattr(shell, "kernel", None) is not None
