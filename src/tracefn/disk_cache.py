"""Keeps executables on disk, so that they outlive the process. `%load_ext tracefn` turns it on.

This is JAX's persistent compilation cache, so it serves plain `jax.jit` too.

    tracefn.disk_cache.enable()
    print(tracefn.disk_cache.status())
"""

import dataclasses
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from ._base.describe import describe

if TYPE_CHECKING:  # These load on first use, to keep `import tracefn` quick.
    from ._execution.disk_entries import DiskEntries
    from ._execution.disk_keeper import DiskKeeper

__all__ = ["Status", "clear", "disable", "enable", "status"]

_DEFAULT_MAX_BYTES = 1 << 30
_JAX_SETTINGS = {
    "jax_enable_compilation_cache": True,
    # Not the usual 0 and -1, so that `disable` can tell if the user has since set those.
    "jax_persistent_cache_min_compile_time_secs": -2.0,
    "jax_persistent_cache_min_entry_size_bytes": -2,
    "jax_raise_persistent_cache_errors": False,
    "jax_compilation_cache_max_size": -1,  # `DiskEntries.trim` keeps the bound.
    # XLA's own side caches have no bound, and are not entries that `clear` would know.
    "jax_persistent_cache_enable_xla_caches": "none",
}

_lock = threading.RLock()
_keeper: "DiskKeeper | None" = None
"""The latest one, which `clear` and `status` go on using after `disable`."""
_earlier_settings: dict[str, tuple[object, object]] = {}
"""Each with the value that replaced it. Empty while the cache is off."""


@dataclasses.dataclass(frozen=True)
class Status:
    """The state of the disk cache. Its `str` is one line."""

    enabled: bool
    path: Path
    entries: int
    size_bytes: int
    max_bytes: int
    problem: str | None = None
    """Why the latest write failed, or why the folder is not used."""

    def __str__(self) -> str:
        return (
            f"Disk cache {'on' if self.enabled else 'off'}: "
            f"{self.entries} {'entry' if self.entries == 1 else 'entries'}, "
            f"{_size_text(self.size_bytes)} of {_size_text(self.max_bytes)}, in {self.path}"
            + (f" ({self.problem})" if self.problem else "")
        )


def enable(
    path: str | os.PathLike[str] | None = None, *, max_bytes: int = _DEFAULT_MAX_BYTES
) -> None:
    """Stores every executable compiled from now on, and loads those that are already stored.

    `path` defaults to tracefn's per-user cache folder. Beyond `max_bytes`, the least recently used
    entries go. A folder that you have given to JAX itself is left to JAX, with its own settings.
    """
    folder = None if path is None else _checked_folder(path)
    if type(max_bytes) is not int:
        raise TypeError(f"`max_bytes` must be a whole number, not {describe(max_bytes)}.")
    if max_bytes < 1:
        raise ValueError(f"`max_bytes` must be at least 1, not {max_bytes}.")
    _enable(folder, max_bytes, is_quiet=False)


def _enable_quietly(path: str | None) -> Path | None:
    """For the extension: problems give no warning. Gives the folder if it has just made it."""
    folder = None if path is None else _checked_folder(path)
    is_new = not os.path.exists(folder or _default_folder())
    _enable(folder, _DEFAULT_MAX_BYTES, is_quiet=True)
    made = _keeper.entries.folder if _keeper and _earlier_settings and is_new else None
    return made if made and os.path.isdir(made) else None


def _enable(folder: Path | None, max_bytes: int, is_quiet: bool) -> None:
    from ._execution.disk_keeper import DiskKeeper

    global _keeper
    with _lock:
        disable()
        if (theirs := _jaxs_folder()) and folder in (None, theirs):
            return
        folder = folder or _default_folder()
        settings = _JAX_SETTINGS | {"jax_compilation_cache_dir": str(folder)}
        _earlier_settings.update(
            {name: (jax.config.values[name], ours) for name, ours in settings.items()}
        )
        _apply(settings)
        _keeper = DiskKeeper(folder, max_bytes, is_quiet, disable)
        _keeper.start()


def disable() -> None:
    """Gives JAX its earlier cache settings back, but for any changed since. The entries stay."""
    with _lock:
        if _keeper is not None and _earlier_settings:
            _keeper.stop()
            now, changed = jax.config.values, _earlier_settings.items()
            _apply({name: earlier for name, (earlier, ours) in changed if now[name] == ours})
            _earlier_settings.clear()


def clear() -> None:
    """Removes the entries, and no other file, from the folder that `status` names."""
    if theirs := _jaxs_folder():
        raise PermissionError(f"{theirs} is the folder that you gave to JAX, so clear it yourself")
    entries = _entries()
    for name in entries.names():
        entries.remove(name)


def status() -> Status:
    """Whether the cache is on, and what the latest folder, or else the default one, holds."""
    with _lock:
        entries, enabled = _entries(), bool(_earlier_settings)
        max_bytes = _keeper.max_bytes if _keeper else _DEFAULT_MAX_BYTES
        problem = _keeper.problem if _keeper else None
        if _jaxs_folder():
            enabled = jax.config.values["jax_enable_compilation_cache"]
            problem = "JAX's own settings govern this folder, and tracefn's bound does not"
    sizes = entries.sizes()
    return Status(enabled, entries.folder, len(sizes), sum(sizes), max_bytes, problem)


def _jaxs_folder() -> Path | None:
    """The one that the user has given to JAX, if that is in force."""
    given = jax.config.values["jax_compilation_cache_dir"]
    is_ours = _earlier_settings and given == _earlier_settings["jax_compilation_cache_dir"][1]
    return Path(given).absolute() if given and not is_ours else None


def _entries() -> "DiskEntries":
    from ._execution.disk_entries import DiskEntries

    return DiskEntries(_jaxs_folder() or (_keeper.entries.folder if _keeper else _default_folder()))


def _apply(settings: dict[str, object]) -> None:
    from jax.experimental.compilation_cache import compilation_cache

    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX reads these only once, at its first compile.


def _default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("tracefn", appauthor=False)


def _checked_folder(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The disk cache needs the path of a folder, not {describe(path)}.")
    if not os.fspath(path) or "://" in os.fspath(path):
        raise ValueError(f"The disk cache needs a local folder, not {os.fspath(path)!r}.")
    folder = Path(path).expanduser().absolute()
    if os.path.isfile(folder):
        raise NotADirectoryError(f"The disk cache needs a folder, but {folder} is a file.")
    return folder


def _size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"
