"""The private paths that released pickles name, and where those things are now."""

import importlib
import sys
import types

_OLD_MODULES = """
    _comparison _concrete _config _errors _events _function _options _saving._trees diagnostics
    diagnostics._fixes runtime runtime._recording signatures signatures._ragged signatures._specs
    tracing tracing._variable
"""
# Every other name in them is now an attribute of `tracefn`.
_STILL_PRIVATE = {
    "Options": ("tracefn._base.options", "Options"),
    "_named_function": ("tracefn._api.function", "_named_function"),
    "_restore": ("tracefn._state.variable", "restored_variable"),
}


class _OldModule(types.ModuleType):
    """Stands in `sys.modules`, where `pickle` looks, and loads nothing until it is asked."""

    def __getattr__(self, name: str) -> object:
        if name not in _STILL_PRIVATE and not name[:1].isupper():
            raise AttributeError(name)
        home, name = _STILL_PRIVATE.get(name, ("tracefn", name))
        return getattr(importlib.import_module(home), name)


for _old in _OLD_MODULES.split():
    sys.modules[f"tracefn.{_old}"] = _OldModule(f"tracefn.{_old}")
