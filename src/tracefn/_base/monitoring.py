"""Listens to the events that JAX announces as it traces, compiles and uses its disk cache."""

import weakref
from collections.abc import Callable

from jax import monitoring

TRACE = "/jax/core/compile/jaxpr_trace_duration"
LOWER = "/jax/core/compile/jaxpr_to_mlir_module_duration"
COMPILE = "/jax/core/compile/backend_compile_duration"
DISK_LOOK_UP = "/jax/compilation_cache/compile_requests_use_cache"
DISK_HIT = "/jax/compilation_cache/cache_hits"
DISK_WRITE = "/jax/compilation_cache/cache_misses"

_HOOKS: dict[str, tuple[Callable[..., None], Callable[..., None]]] = {
    "started": (monitoring.register_scalar_listener, monitoring.unregister_scalar_listener),
    "happened": (monitoring.register_event_listener, monitoring.unregister_event_listener),
    "ended": (
        monitoring.register_event_duration_secs_listener,
        monitoring.unregister_event_duration_listener,
    ),
}


class Listener:
    """Hears JAX's events from `listen()` to `stop_listening()`, on the thread that causes them.

    `jax.monitoring.clear_event_listeners()` does not deafen it: counts would go wrong in silence.
    """

    def __init__(self) -> None:
        self._renewals: dict[str, Callable[[], object]] = {}

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        """A timed event begins."""

    def happened(self, event: str, **_: object) -> None:
        """An event that has no duration."""

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        """A timed event is over."""

    def listen(self) -> None:
        for hook in _HOOKS.keys() - self._renewals.keys():
            self._register(hook)

    def stop_listening(self) -> None:
        while self._renewals:
            hook, cancel = self._renewals.popitem()
            cancel()
            _HOOKS[hook][1](getattr(self, hook))

    def _register(self, hook: str) -> None:
        method = getattr(self, hook)  # Only JAX holds this object, so it dies when JAX drops it.
        renewal = weakref.finalize(method, self._register, hook)
        renewal.atexit, self._renewals[hook] = False, renewal.detach
        _HOOKS[hook][0](method)
