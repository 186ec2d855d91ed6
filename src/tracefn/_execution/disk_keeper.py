"""Looks after JAX's persistent cache while it is on: its bound, its repairs and its warnings."""

import contextlib
import re
import threading
import warnings
from pathlib import Path
from typing import Any

from .._base.compat import disk_cache_key
from .._base.describe import cut
from .._base.jax_messages import CACHE_FAILURE
from .._base.monitoring import COMPILE, DISK_LOOK_UP, DISK_WRITE, Listener
from .._objects.source_lines import calling_line, warn_at
from .disk_entries import DiskEntries


class DiskKeeper(Listener):
    """Bounds and mends the disk cache, whose failures JAX reports only by warnings.

    It stands in a warnings filter where the message's pattern would, to hear of each. Unlike
    `catch_warnings`, that is safe while other threads compile.
    """

    pattern = CACHE_FAILURE

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.entries = DiskEntries(folder)
        self.max_bytes = max_bytes
        self.write_error: str | None = None
        self._is_on = self._has_written = False
        self._warned: set[str] = set()
        self._unsaid: list[str] = []
        self._filter: object = ("ignore", self, UserWarning, None, 0)
        self._lock = threading.RLock()

    def start(self) -> None:
        self._is_on = True
        self.listen()
        self._make_folder()
        self.entries.trim(self.max_bytes)
        self._warn()

    def stop(self) -> None:
        self._is_on = False
        self.stop_listening()
        self._remove_filter()

    def _make_folder(self) -> None:
        try:
            # Whoever can write here can have this process run their code.
            self.entries.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            self._cannot_write(str(error))

    def match(self, message: str) -> bool:
        """Whether this warning is of a cache failure, which is then dealt with."""
        found = re.match(self.pattern, message) if self._is_on else None
        if found is None:
            return False
        action, program, error = found.groups()
        is_damaged = action == "reading" and self.entries.folder.is_dir()
        with self._lock:
            self.entries.remove_failed(program, disk_cache_key(), was_read=is_damaged)
            if is_damaged:
                self._say_once(
                    "damaged",
                    f"The disk cache's entry for `{program.removeprefix('jit_')}` is damaged, so "
                    "it was compiled again. Damaged entries are replaced as they are met.",
                )
            else:
                self._cannot_write(error)
        return True

    def _cannot_write(self, error: str) -> None:
        self.write_error = cut(error, 200)
        self._say_once(
            "unwritable",
            f"The disk cache cannot store executables ({self.write_error}), so new programs will "
            "compile again after a restart. Free some space, or give `disk_cache.enable` a folder "
            "that you can write to.",
        )

    def _say_once(self, problem: str, message: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            self._unsaid.append(message)

    def _warn(self) -> None:
        with self._lock:
            messages, self._unsaid = self._unsaid, []
        for message in messages:
            warn_at(RuntimeWarning(message), calling_line())

    def _remove_filter(self) -> None:
        filters: Any = warnings.filters
        with contextlib.suppress(ValueError):
            filters.remove(self._filter)

    def happened(self, event: str, **_: object) -> None:
        filters: Any = warnings.filters
        if event == DISK_WRITE:
            self._has_written, self.write_error = True, None
            self._make_folder()  # Cache folders get cleaned out under running kernels.
        elif event == DISK_LOOK_UP and filters[:1] != [self._filter]:
            self._remove_filter()
            filters.insert(0, self._filter)

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        if event != COMPILE:
            return
        with self._lock:
            if self._has_written:
                self._has_written = False
                self.entries.trim(self.max_bytes)
        self._warn()
