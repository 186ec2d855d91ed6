"""Turns the disk cache on with the extension, and off with it."""

import os

import jax
from IPython.core.interactiveshell import InteractiveShell

import tracefn
from tracefn._notebook import Output

from .display.output import publish

_OFF = ("off", "0", "false", "no")
_ON = ("", "on", "1", "true", "yes")


def setting_from_environment() -> bool | str:
    is_allowed = jax.config.values["jax_enable_compilation_cache"]
    return os.environ.get("TRACEFN_DISK_CACHE", "") or bool(is_allowed)


def _folder_in(setting: object) -> str | None:
    return None if str(setting).strip().lower() in (*_ON, *_OFF) else str(setting)


def chosen_folder(shell: InteractiveShell) -> str | None:
    """The one that `%config` or the environment names, if either does."""
    return _folder_in(shell.magics_manager.registry["TraceFn"].disk_cache)


def apply(setting: bool | str) -> None:
    """`setting` is on, off or a folder."""
    if str(setting).strip().lower() in _OFF:
        tracefn.disk_cache.disable()
        return
    if folder := tracefn.disk_cache._enable_quietly(_folder_in(setting)):
        text = (
            f"tracefn keeps compiled programs in {folder}, up to 1 GiB, so that a restart skips "
            "them. `%tracefn cache off` or TRACEFN_DISK_CACHE=off stops that."
        )
        publish(Output(text, timed=["text/plain", "text/html"]))
