"""Has `%autoreload` update a decorated Function, as it does a plain one.

Otherwise `from model import step` would go on running the old body after an edit.
"""

from typing import Any

from IPython.extensions import autoreload

import tracefn
from tracefn._notebook import reload_function


def _are_functions(old: object, new: object) -> bool:
    return isinstance(old, tracefn.Function) and isinstance(new, tracefn.Function)


def _update(old: tracefn.Function, new: tracefn.Function) -> None:
    if old is new:
        return
    vars(old).pop("__code__", None)  # Left by autoreload's first attempt, which then gives up.
    reload_function(old, new, autoreload.update_generic)


_RULE: Any = (_are_functions, _update)


def install() -> None:
    autoreload.UPDATE_RULES.append(_RULE)


def remove() -> None:
    autoreload.UPDATE_RULES.remove(_RULE)
