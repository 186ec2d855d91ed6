"""Has `%autoreload` update a decorated Function, as it does a plain one.

Otherwise `from model import step` would go on running the old body after an edit.
"""

from typing import Any

from IPython.extensions import autoreload

import tracefn


def _are_functions(old: Any, new: Any) -> bool:
    return isinstance(old, tracefn.Function) and isinstance(new, tracefn.Function)


def _update(old: tracefn.Function, new: tracefn.Function) -> None:
    if old is new:
        return
    vars(old).pop("__code__", None)  # Left by autoreload's first attempt, which then gives up.
    before, after = old._definition, new._definition
    # The guards see the new code, so that the next call retraces and says why.
    if not autoreload.update_generic(before.fn, after.fn):
        for dispatcher in old._dispatchers():
            dispatcher.definition.fn = after.fn
            dispatcher.clear("its module was reloaded")
    vars(old).update(__doc__=new.__doc__, __signature__=vars(new)["__signature__"])
    for dispatcher in old._dispatchers():
        if dispatcher.definition.options != after.options:
            dispatcher.reconfigure(after.options)


_RULE: Any = (_are_functions, _update)


def install() -> None:
    autoreload.UPDATE_RULES.append(_RULE)


def remove() -> None:
    autoreload.UPDATE_RULES.remove(_RULE)
