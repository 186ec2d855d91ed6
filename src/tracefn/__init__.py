"""Polymorphic JAX functions that say why they retrace and never go stale.

In a notebook, start with `%load_ext tracefn`. In Python, start with `tracefn.function`.
"""

from typing import Any as _Any

from . import disk_cache
from ._cancellation import CancellationToken
from ._checks import check
from ._concrete import ConcreteFunction
from ._config import config
from ._errors import BudgetError, CancelledError, CheckError, FrozenValueWarning, RetracingWarning
from ._events import Cause, Event
from ._function import Function, function
from ._gradients import grad, value_and_grad
from ._plain_calls import check_numerics, run_eagerly
from ._saving import load, save
from .diagnostics._budgets import budget
from .diagnostics._fixes import Fix
from .diagnostics._report import report
from .diagnostics._watch import watch
from .runtime._recording import record_ops
from .signatures._ragged import RaggedArray
from .signatures._specs import ArraySpec, RaggedSpec, SparseSpec
from .tracing._call_time import capture_call_time_value
from .tracing._frames import init_scope, on_trace_exit
from .tracing._scopes import name_scope, variable_creator_scope
from .tracing._variable import Variable

__all__ = [
    "ArraySpec",
    "BudgetError",
    "CancellationToken",
    "CancelledError",
    "Cause",
    "CheckError",
    "ConcreteFunction",
    "Event",
    "Fix",
    "FrozenValueWarning",
    "Function",
    "RaggedArray",
    "RaggedSpec",
    "RetracingWarning",
    "SparseSpec",
    "Variable",
    "budget",
    "capture_call_time_value",
    "check",
    "check_numerics",
    "config",
    "disk_cache",
    "function",
    "grad",
    "init_scope",
    "load",
    "name_scope",
    "on_trace_exit",
    "record_ops",
    "report",
    "run_eagerly",
    "save",
    "value_and_grad",
    "variable_creator_scope",
    "watch",
]


def load_ipython_extension(shell: _Any) -> None:
    """Called by `%load_ext tracefn`."""
    __import__("tracefn_ipython._extension")._extension.load(shell)


def unload_ipython_extension(shell: _Any) -> None:
    """Called by `%unload_ext tracefn`."""
    __import__("tracefn_ipython._extension")._extension.unload(shell)


def __getattr__(name: str) -> _Any:
    """`tracefn.autograph` loads on first use, to keep importing quick."""
    if name != "autograph":
        raise AttributeError(f"module 'tracefn' has no attribute '{name}'")
    return __import__("tracefn.autograph", fromlist=["convert"])
