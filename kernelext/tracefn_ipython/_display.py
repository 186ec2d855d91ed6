"""Shows text and HTML together. The text is complete, for terminals and for nbval."""

from collections.abc import Sequence
from html import escape
from typing import Any

from IPython.display import display

from tracefn.diagnostics._explanation import Explanation
from tracefn.diagnostics._html import ACCENT, explanation_html


def bundle(text: str, html: str | None = None) -> dict[str, str]:
    if html is None:
        html = f'<pre style="margin:3px 0;background:none">{escape(text)}</pre>'
    return {"text/plain": text, "text/html": html}


def show(text: str, html: str | None = None) -> Any:
    return display(bundle(text, html), raw=True)


def show_explanations(explanations: Sequence[Explanation], accent: str = ACCENT) -> None:
    html = "".join(explanation_html(explanation, accent) for explanation in explanations)
    show("\n".join(map(str, explanations)), html)
