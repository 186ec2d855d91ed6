"""Listens to the events that JAX announces as it traces, compiles and uses its disk cache."""

import sys
import weakref
from collections.abc import Callable
from types import FrameType

from jax import monitoring

TRACE = "/jax/core/compile/jaxpr_trace_duration"
LOWER = "/jax/core/compile/jaxpr_to_mlir_module_duration"
COMPILE = "/jax/core/compile/backend_compile_duration"
DISK_LOOK_UP = "/jax/compilation_cache/compile_requests_use_cache"
DISK_HIT = "/jax/compilation_cache/cache_hits"
DISK_WRITE = "/jax/compilation_cache/cache_misses"

_REGISTRARS: dict[str, Callable[..., None]] = {
    "started": monitoring.register_scalar_listener,
    "happened": monitoring.register_event_listener,
    "ended": monitoring.register_event_duration_secs_listener,
}


class Listener:
    """Hears JAX's events from `listen()` to `stop_listening()`, on the thread that causes them.

    `jax.monitoring.clear_event_listeners()` does not deafen it: counts would go wrong in silence.
    """

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        """A timed event begins."""

    def happened(self, event: str, **_: object) -> None:
        """An event that has no duration."""

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        """A timed event is over."""

    def listen(self) -> None:
        while _unregistered:
            _register(_unregistered.pop())
        _listening[self] = None

    def stop_listening(self) -> None:
        _listening.pop(self, None)


def announcing_frame() -> FrameType:
    """For `Listener.started`: the frame that lasts until the event is over."""
    # Between them are `pass_on`, JAX's `record_scalar`, and the `__enter__` of its timer.
    return sys._getframe(5)


_listening: dict[Listener, None] = {}
_unregistered = list(_REGISTRARS)


def _register(hook: str) -> None:
    """One function passes each kind of event on, since older JAX cannot unregister any."""

    def pass_on(*args: object, **kwargs: object) -> None:
        for listener in list(_listening):
            getattr(listener, hook)(*args, **kwargs)

    # Only JAX holds the function, so it dies when JAX drops it.
    weakref.finalize(pass_on, _register, hook).atexit = False
    _REGISTRARS[hook](pass_on)
