"""Everything that differs between the supported versions of IPython and ipywidgets."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING

from IPython.core import completer
from IPython.core.interactiveshell import InteractiveShell

if TYPE_CHECKING:
    import ipywidgets

Complete = Callable[[str, str], tuple[Iterable[str], bool]]
"""Takes the cell, and its line up to the cursor. Gives words, and whether no others may follow."""


def as_matcher(shell: InteractiveShell, complete: Complete) -> Callable[..., object]:
    """One of the completer's `custom_matchers`."""

    def with_context(context: "completer.CompletionContext") -> dict[str, object]:
        words, are_all = complete(context.full_text, context.text_until_cursor)
        found = [completer.SimpleCompletion(w) for w in words if w.startswith(context.token)]
        return {"completions": found, "suppress": are_all and bool(found)}

    def with_token(token: str) -> list[str]:
        # IPython 7 gives a matcher only the line, though its caller has the cell.
        line = shell.Completer.text_until_cursor
        cell = sys._getframe(1).f_locals.get("full_text") or line
        return [word for word in complete(cell, line)[0] if word.startswith(token)]

    vars(with_context).update(matcher_api_version=2, matcher_identifier="tracefn")
    return with_context if hasattr(completer, "CompletionContext") else with_token


def loaded_autoreload() -> ModuleType | None:
    """It is never imported here: that of IPython 7 needs `imp`, which Python 3.12 removed."""
    found = map(sys.modules.get, ("IPython.extensions.autoreload", "autoreload"))
    return next((module for module in found if hasattr(module, "UPDATE_RULES")), None)


def dropdown(tooltip: str) -> "ipywidgets.Dropdown":
    import ipywidgets  # It is a fifth of the time that loading would take.

    name = "tooltip" if "tooltip" in ipywidgets.Dropdown.class_trait_names() else None
    return ipywidgets.Dropdown(**{name or "description_tooltip": tooltip})
