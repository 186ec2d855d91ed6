"""Shows text and HTML together. The text is complete, for terminals and for nbval."""

import hashlib
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import NamedTuple

import ipywidgets
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from tracefn._notebook import ACCENT, Count, Explanation, explanation_html

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_PRE = "margin:3px 0;background:none;font-size:13px"
# A widget whose kernel has gone is an error message with no element in it.
_HIDES_A_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.tracefn-saved) + .jp-OutputArea-child "
    ".jp-OutputArea-output.jupyter-widgets:not(:has(*)) {display: none}</style>"
)


class Output(NamedTuple):
    """One output, with what the pytest plugin needs to compare it by its facts."""

    text: str
    html: str | None = None
    signatures: Mapping[str, Sequence[str]] | None = None
    """Those that it stands for, written out in full, by name."""
    counts: Sequence[Count] = ()
    is_partial: bool = False
    """Whether some Functions or signatures are not listed."""
    timed: Sequence[str] = ()
    """The forms that hold times, and so differ on each run."""

    def data(self) -> dict[str, object]:
        plain = f'<pre style="{_PRE}">{escape(self.text)}</pre>'
        return {"text/plain": self.text, "text/html": plain if self.html is None else self.html}

    def metadata(self) -> dict[str, object]:
        facts: dict[str, object] = {"counts": list(map(list, self.counts))}
        if self.is_partial:
            facts["is_partial"] = True
        if self.timed:
            facts["timed"] = list(self.timed)
        if self.signatures:
            facts["signatures"] = {
                name: [hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]
                for name, texts in self.signatures.items()
            }
            if "PYTEST_CURRENT_TEST" in os.environ:  # For notebooks that were saved without these.
                facts["in_full"] = self.signatures
        return {"tracefn": facts}

    def show(self, display_id: str | None = None) -> None:
        display(self.data(), raw=True, metadata=self.metadata(), display_id=display_id)


def show(text: str, html: str | None = None) -> None:
    Output(text, html).show()


def as_output(explanations: Sequence[Explanation], accent: str = ACCENT) -> Output:
    html = "".join(explanation_html(explanation, accent) for explanation in explanations)
    counts = [count for explanation in explanations for count in explanation.counts]
    is_partial = any(explanation.is_partial for explanation in explanations)
    return Output("\n".join(map(str, explanations)), html, None, counts, is_partial)


def show_explanations(explanations: Sequence[Explanation], accent: str = ACCENT) -> None:
    as_output(explanations, accent).show()


class SavedCopy:
    """What stands in for a widget once its kernel has gone. It follows the widget's state."""

    def __init__(self, shell: InteractiveShell, render: Callable[[], Output]) -> None:
        self._shell, self._render = shell, render
        self._display_id = uuid.uuid4().hex
        self._first = self._latest = Output("")

    def _rendered(self) -> Output:
        output = self._render()
        html = f'<div class="tracefn-saved">{_HIDES_A_DEAD_WIDGET}{output.html}</div>'
        return output._replace(html=html)

    def show(self, widget: ipywidgets.Widget | None) -> None:
        """Two outputs, since a front end shows no fallback for a widget that it fails to draw."""
        self._first = self._latest = self._rendered()
        self._first.show(self._display_id if widget is not None else None)
        if widget is not None:
            view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
            blank = Output("", "<span></span>")
            display(blank.data() | {WIDGET_VIEW: view}, raw=True, metadata=blank.metadata())

    def refresh(self) -> None:
        if not reaches_a_front_end(self._shell) or not self._first.text:
            return
        if (output := self._rendered()).text != self._latest.text:
            self._latest = output
            # A test runs the cell anew, and so has to compare with what it showed at first.
            metadata = self._first.metadata()
            display(
                output.data(), raw=True, metadata=metadata, display_id=self._display_id, update=True
            )


def reaches_a_front_end(shell: InteractiveShell) -> bool:
    """False in a terminal, and under `%%capture`."""
    return hasattr(shell.display_pub, "pub_socket")


def is_kernel(shell: InteractiveShell) -> bool:
    """Whether there may be a front end with widgets. A kernel cannot tell that from nbval."""
    return getattr(shell, "kernel", None) is not None
