"""Runs an action once the user has imported a module, without importing that module first.

`%load_ext tracefn` and `python -m tracefn` use this to start recording at the user's `import jax`.
A finder stands first in `sys.meta_path` while any action is waiting, and is removed after that.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from .notices import reporting_errors

_waiting: dict[str, list[Callable[[], object]]] = {}


def after_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` as the import of module `name` ends, or now if it has been imported."""
    _waiting.setdefault(name, []).append(action)
    if sys.modules.get(name) is not None:
        _run_actions(name)
    elif _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)


def stop_waiting(name: str, action: Callable[[], object]) -> None:
    """Cancels an `after_import` whose action has yet to run."""
    if action in _waiting.get(name, ()):
        _waiting[name].remove(action)
    _leave_if_idle()


def _leave_if_idle() -> None:
    if not any(_waiting.values()):
        # A new list, since an import on another thread may be looping over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _ImportWatcher]


def _run_actions(name: str) -> None:
    actions = _waiting.pop(name, [])
    _leave_if_idle()
    for action in actions:
        with reporting_errors(f"attaching to `{name}`"):
            action()


class _ImportWatcher:
    """A finder for `sys.meta_path`. It finds nothing itself, but hears when a module has loaded."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Finds the module with the other finders, and arranges to hear when it has loaded."""
        is_our_package = name.rpartition(".")[0] == "tracefn" and "jax" in _waiting
        if not (_waiting.get(name) or is_our_package):
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        # A finder from before Python 3.4 has only `find_module`.
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        if not is_our_package:
            _after_loading(spec.loader, lambda: _run_actions(name))
        elif spec.submodule_search_locations:
            # A pickle can import one of our modules first. If that module were the one to import
            # JAX, the actions would find it half loaded.
            _after_loading(spec.loader, lambda: importlib.import_module("jax"))
        return spec


def _after_loading(loader: importlib.abc.Loader, action: Callable[[], object]) -> None:
    """Has `loader` call `action` after the next module that it executes."""
    execute = loader.exec_module

    def execute_and_act(module: ModuleType) -> None:
        del vars(loader)["exec_module"]
        execute(module)
        action()

    vars(loader)["exec_module"] = execute_and_act
