"""The private paths that released pickles name, and where those things are now."""

import importlib
import sys
import types

# Each old module, with its new home and the names that pickles look up in it.
_MOVED = {
    "_comparison": ("_api.comparison", "Comparison"),
    "_concrete": ("_api.concrete", "FunctionType"),
    "_config": ("_base.config", "Config"),
    "_errors": (
        "_base.errors",
        "BudgetError CancelledError CheckError FrozenValueWarning RetracingWarning",
    ),
    "_events": ("_base.events", "Cause Event"),
    "_function": ("_api.function", "Function _named_function"),
    "_options": ("_base.options", "Options"),
    "_saving._trees": ("_saving.trees", "Record"),
    "diagnostics._fixes": ("_diagnostics.fixes", "Fix"),
    "runtime._recording": ("_execution.recording", "OpLog OpRecord"),
    "signatures._ragged": ("_signatures.ragged", "RaggedArray"),
    "signatures._specs": ("_signatures.specs", "ArraySpec RaggedSpec SparseSpec VariableSpec"),
    "tracing._variable": ("_state.variable", "Variable _restore"),
}


class _OldModule(types.ModuleType):
    """Stands in `sys.modules`, where `pickle` looks, and loads nothing until it is asked."""

    def __getattr__(self, name: str) -> object:
        home, names = _MOVED.get(self.__name__.removeprefix("tracefn."), ("", ""))
        if name not in names.split():
            raise AttributeError(name)
        return getattr(importlib.import_module(f"tracefn.{home}"), name)


for _old in (*_MOVED, "diagnostics", "runtime", "signatures", "tracing"):
    sys.modules[f"tracefn.{_old}"] = _OldModule(f"tracefn.{_old}")
