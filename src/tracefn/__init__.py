"""Polymorphic JAX functions that say why they retrace and never go stale.

In a notebook, start with `%load_ext tracefn`. In Python, start with `tracefn.function`.
"""

import importlib as _importlib
import typing as _typing

# Not on first use: it adds to JAX's cache keys, which must not happen while another thread runs.
from .tracing import _epoch as _epoch

if _typing.TYPE_CHECKING:
    from . import disk_cache
    from ._cancellation import CancellationToken
    from ._checks import check
    from ._concrete import ConcreteFunction
    from ._config import config
    from ._decorator import function
    from ._errors import (
        BudgetError,
        CancelledError,
        CheckError,
        FrozenValueWarning,
        RetracingWarning,
    )
    from ._events import Cause, Event
    from ._function import Function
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

# Names load on first use. The library needs `jax.extend`, which is slow to import.
_HOMES = {
    "._cancellation": "CancellationToken",
    "._checks": "check",
    "._concrete": "ConcreteFunction",
    "._config": "config",
    "._errors": "BudgetError CancelledError CheckError FrozenValueWarning RetracingWarning",
    "._events": "Cause Event",
    "._decorator": "function",
    "._function": "Function",
    "._gradients": "grad value_and_grad",
    "._plain_calls": "check_numerics run_eagerly",
    "._saving": "load save",
    ".diagnostics._budgets": "budget",
    ".diagnostics._fixes": "Fix",
    ".diagnostics._report": "report",
    ".diagnostics._watch": "watch",
    ".runtime._recording": "record_ops",
    ".signatures._ragged": "RaggedArray",
    ".signatures._specs": "ArraySpec RaggedSpec SparseSpec",
    ".tracing._call_time": "capture_call_time_value",
    ".tracing._frames": "init_scope on_trace_exit",
    ".tracing._scopes": "name_scope variable_creator_scope",
    ".tracing._variable": "Variable",
}


def __getattr__(name: str) -> _typing.Any:
    if name in ("autograph", "disk_cache"):
        return _importlib.import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(_importlib.import_module(home, __name__), name)
            return globals()[name]
    raise AttributeError(f"module 'tracefn' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: _typing.Any) -> None:
    """Called by `%load_ext tracefn`."""
    _importlib.import_module("tracefn_ipython._extension").load(shell)


def unload_ipython_extension(shell: _typing.Any) -> None:
    """Called by `%unload_ext tracefn`."""
    _importlib.import_module("tracefn_ipython._extension").unload(shell)
