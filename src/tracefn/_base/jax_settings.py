"""The JAX context that a body is traced in: flags, meshes, metadata and user contexts.

One of JAX's own caches says whether a context is new, so whatever JAX retraces for counts here too.
"""

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import linear_util

from .compat import enable_x64, named_axes
from .modes import jax_cache_context

flags: Any = jax.config
"""Its attributes are made at run time, so type checkers do not know them."""

on_clear_caches: list[Callable[[], None]] = []
"""Called by `jax.clear_caches()`."""

# JAX's cache does not notice this one flag, though a raw key means something else under each.
_PRNG = "jax_default_prng_impl"
_CONTEXTS_KEPT = 4096
_Manager = Callable[[object], contextlib.AbstractContextManager[object]]
_numbers = itertools.count(1)
_first_met: list["Settings"] = []
"""The context that the others' flags are measured from."""


class Settings:
    """One context. There is one object for each that JAX tells apart, so identity compares them."""

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.flags: dict[str, object] = jax.config.values
        """All of JAX's flags when it was first met, also those that are no part of it."""
        self.mesh = jax.sharding.get_abstract_mesh()
        self.named_axes = named_axes()

    @functools.cached_property
    def parts(self) -> list[tuple[str, int]]:
        """The more of these two contexts share, the nearer they are."""
        first = _first_met[0]
        flags = first.flags | {name: self.flags[name] for name in self._flags_proven_unlike(first)}
        named = {**flags, "mesh": self.mesh, "named axes": self.named_axes}
        return [(name, hash(str(value))) for name, value in named.items()]

    def _differing_flags(self, other: "Settings") -> list[str]:
        theirs = other.flags
        return [name for name, value in self.flags.items() if theirs.get(name, value) != value]

    def _flags_proven_unlike(self, other: "Settings") -> list[str]:
        names = self._differing_flags(other)
        return [name for name in names if _tells_apart(name, self.flags[name], other.flags[name])]

    def flags_unlike(self, other: "Settings") -> list[str]:
        """The flags that make `other` another context.

        One that no block can set cannot be tried, so it is blamed only if nothing else differs.
        """
        proven = self._flags_proven_unlike(other)
        if proven or (self.mesh, self.named_axes) != (other.mesh, other.named_axes):
            return proven
        return [name for name in self._differing_flags(other) if manager_of(name) is None]

    def differences(self, later: "Settings") -> list[tuple[str, str, str]]:
        """The name of each thing that differs, with its two values as text."""
        if later is self:
            return []
        pairs = [(name, self.flags[name], later.flags[name]) for name in self.flags_unlike(later)]
        pairs += [
            ("mesh", self.mesh, later.mesh),
            ("named axes", self.named_axes, later.named_axes),
        ]
        found = [(name, setting_text(a), setting_text(b)) for name, a, b in pairs if a != b]
        return found or [("JAX's context", "one", "another mesh, metadata or user context")]

    @functools.cached_property
    def _thread_locals(self) -> list[Any]:
        """The objects in which JAX keeps each part of a context. It has no list of them."""
        kind = type(vars(jax_cache_context)["_obj"])
        return [found for found in gc.get_objects() if issubclass(type(found), kind)]


@linear_util.cache
def _settings_in_jaxs_cache(_: linear_util.WrappedFun, prng: object) -> Settings:
    settings = Settings()
    _first_met[:] = _first_met or [settings]
    if settings.number % _CONTEXTS_KEPT == 0:
        _forget_contexts()
    return settings


def _announce_clearing() -> None:
    for listener in on_clear_caches:
        listener()


# The contexts outlast `jax.clear_caches()`, since a ConcreteFunction does.
_forget_contexts = vars(_settings_in_jaxs_cache)["cache_clear"]
vars(_settings_in_jaxs_cache)["cache_clear"] = _announce_clearing
_CACHE_KEY = linear_util.wrap_init(
    id, debug_info=jax.api_util.debug_info("tracefn", id, (), {}, result_paths_thunk=tuple)
)


def current_settings() -> Settings:
    """This thread's context, apart from tracefn's own part of it."""
    with jax_cache_context(None):
        return _settings_in_jaxs_cache(_CACHE_KEY, getattr(flags, _PRNG))


def _tells_apart(name: str, first: object, second: object) -> bool:
    if (manager := manager_of(name)) is None:
        return False
    with manager(first):
        under_first = current_settings()
    with manager(second):
        return current_settings() is not under_first


def is_debugging_numbers() -> bool:
    """Whether JAX raises for a NaN or an infinity in any result."""
    return bool(flags.jax_debug_nans or flags.jax_debug_infs)


def setting_text(value: object) -> str:
    if isinstance(value, jax.sharding.AbstractMesh):
        return "no mesh" if value.empty else f"Mesh({dict(value.shape)})"
    return str(getattr(value, "value", value))


def manager_of(name: str) -> _Manager | None:
    """What sets a flag for the length of a block, if JAX has that for it."""
    manager = enable_x64 if name == "jax_enable_x64" else vars(jax).get(name.removeprefix("jax_"))
    return manager if callable(manager) else None


def carry_settings() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Lets a new thread take on all that JAX keeps for this one."""
    parts = [(part, part.get_local()) for part in current_settings()._thread_locals]
    # Colab's JAX keeps a second copy of these, which only their own context managers set.
    has_x64, device = flags.jax_enable_x64, flags.jax_default_device

    @contextlib.contextmanager
    def carried() -> Iterator[None]:
        with contextlib.ExitStack() as undoing:
            undoing.enter_context(enable_x64(has_x64))
            undoing.enter_context(jax.default_device(device))
            for part, value in parts:
                undoing.callback(part.set_local, part.swap_local(value))
            yield

    return carried
