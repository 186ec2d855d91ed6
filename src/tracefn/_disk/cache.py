"""The disk cache while it is on: follows JAX's lookups and writes, and explains its misses.

For each compile JAX announces, in order: its start, the lookup, then a hit or a write, and its end.
The entry is verified at the lookup, before JAX reads it, and gets its trailer at the end.
"""

import atexit
import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import jax

from .._base.describe import cut
from .._base.modes import modes
from .._compat.jax.disk_requests import disk_request
from .._compat.jax.monitoring import (
    COMPILE,
    DISK_HIT,
    DISK_LOOK_UP,
    DISK_WRITE,
    JaxEventListener,
    can_hear_jax,
)
from .._compat.probes import report_unknown
from .._objects.source.lines import calling_line, warn_at
from .._startup.disk_folder import refusal_of
from .._startup.notices import say_once
from .compiles import DiskCompile, current
from .entries import DiskEntries
from .obstacles import is_serializing, obstacle
from .trailers import EntryNote

_NEVER_STORED = "JAX stores no program with a host callback"
_NEVER_FOUND = "`custom_partitioning` puts an address in its program, which differs in each process"
_OTHER_PROGRAMS = "the disk's programs of this name have other code, constants or types"
_UNKNOWN_JAX = "this version of JAX does not show which entry it reads"
_TOO_LARGE = "it is too large for the disk cache's bound"

active_disk_caches: list["DiskCache"] = []
"""The `DiskCache` that is on, as a list that is empty while the cache is off."""


class DiskCache(JaxEventListener):
    """Listens to JAX's events, and looks after the entries in one folder."""

    def __init__(
        self, folder: Path, max_bytes: int, is_quiet: bool, switch_off: Callable[[], None]
    ) -> None:
        """Makes a cache that does nothing until `start`.

        `switch_off` gives JAX its own settings back. Unless `is_quiet`, each kind of problem gives
        one warning.
        """
        self.entries = DiskEntries(folder)
        self.max_bytes = max_bytes
        self.problem: str | None = None
        """Why the latest write failed, or why the cache has turned itself off."""
        self._is_quiet = is_quiet
        self._switch_off = switch_off
        self._warned: set[str] = set()
        self._used: set[str] = set()
        """The entries that this process has asked for."""
        self._has_loaded = False

    def start(self) -> None:
        active_disk_caches.append(self)
        atexit.register(self.check)
        self.listen(is_first=True)  # The record calls `why_missed` as each compile ends.
        if self._is_usable() and not self._is_quiet:
            self.entries.trim(self.max_bytes)

    def stop(self) -> None:
        active_disk_caches.remove(self)
        atexit.unregister(self.check)
        self.stop_listening()
        if current.compile is not None:
            current.compile.cleanup.close()

    def check(self) -> bool:
        """Turns the cache off if something now stands in its way. Returns whether it is on."""
        if jax.config.values["jax_compilation_cache_dir"] != str(self.entries.folder):
            self._switch_off()  # The user has since given JAX a folder.
            return False
        problem = obstacle() if can_hear_jax() else _UNKNOWN_JAX
        if problem is None:
            return True
        self._turn_off(problem)
        if is_serializing():
            self._remove_used()
        return False

    def _turn_off(self, problem: str) -> None:
        self._switch_off()
        self.problem = problem

    def _remove_used(self) -> None:
        """Removes the entries that this process has used, since it serialises executables.

        The next run of the notebook would load them before it imports the serialiser, and could
        then not serialise them.
        """
        for name in self._used:
            with contextlib.suppress(OSError):
                self.entries.remove(name)
        if self._has_loaded:
            say_once(
                ("serializing",),
                "Some executables came from tracefn's disk cache, and XLA cannot serialise those "
                "again. Restart before you serialise one: they have been removed from the disk.",
            )

    def _is_usable(self) -> bool:
        """Whether the cache is on and its folder is safe to load from. Makes the folder if need be.

        Cache folders get cleaned out under running kernels, so this is asked before every lookup.
        """
        if not self.check():
            return False
        folder = self.entries.folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            refusal = refusal_of(folder)
        except OSError as error:
            self._cannot_write(str(error))
            return True
        if refusal is None:
            return True
        self._turn_off("other users can write to the folder, so it is not used")
        if self._is_quiet:  # The user has to hear of this even so.
            say_once(("refused", folder), refusal)
        self._warn_once("open", refusal)
        return False

    def _cannot_write(self, error: str) -> None:
        self.problem = f"cannot write: {cut(error, 200)}"
        self._warn_once(
            "unwritable",
            f"The disk cache cannot store executables ({cut(error, 200)}), so new programs will "
            "compile again after a restart. Free some space, or give `disk_cache.enable` a folder "
            "that you can write to.",
        )

    def _warn_once(self, problem: str, message: str) -> None:
        if problem not in self._warned and not self._is_quiet:
            self._warned.add(problem)
            warn_at(RuntimeWarning(message), calling_line())

    def started(self, event: str, value: float, fun_name: str = "", **_: object) -> None:
        if event == COMPILE and current.compile is not None:
            current.compile.cleanup.close()  # Its end may never have been announced.
            current.compile = None

    def happened(self, event: str, **_: object) -> None:
        if event == DISK_LOOK_UP and self._is_usable():
            self._before_reading()
        elif event == DISK_HIT:
            self._has_loaded = True
        elif event == DISK_WRITE and current.compile is not None:
            self.entries.earlier  # noqa: B018  Caches the listing before this process adds to it.
            current.compile.is_written = True
            with contextlib.suppress(OSError):  # JAX overwrites nothing.
                self.entries.remove(current.compile.request.entry)

    def _before_reading(self) -> None:
        """Verifies the entry that JAX is about to read, and starts to follow this compile."""
        request = disk_request()
        if request is None:
            self._turn_off(_UNKNOWN_JAX)
            report_unknown("JAX", "the disk cache is off")
            return
        work = DiskCompile(request, sys.exception())
        try:
            if request.is_dumped:
                self.entries.remove(request.entry)
            else:
                work.is_damaged = self.entries.prepare(request.entry, request.names)
        except OSError as error:
            self._switch_off()  # Nothing else would keep JAX from loading it.
            self._cannot_write(str(error))
            return
        self._used.add(request.entry)
        current.compile = work
        work.capture_warnings()

    def ended(self, event: str, duration_secs: float, fun_name: str = "", **_: object) -> None:
        """Completes the entry that a compile has written, or removes it if it is of no use."""
        work = current.compile
        if event != COMPILE or work is None:
            return
        name = work.request.entry
        has_compiled = sys.exception() is work.being_handled
        work.being_handled = None
        work.cleanup.close()
        try:
            is_of_use = has_compiled and not work.request.has_addresses
            if work.is_written and is_of_use and work.error is None:
                note = modes.compiles and modes.compiles.disk_note(fun_name)
                note = note or EntryNote(jax.__version__)
                note = note._replace(names=work.request.names, home=_home())
                work.is_too_large = not self.entries.add_trailer(name, note, self.max_bytes)
                self.problem = None
            elif work.is_written:
                self.entries.remove(name)
        except FileNotFoundError:
            pass  # Another process met it with no trailer, and is writing its own.
        except OSError as error:
            work.error = work.error or str(error)
        if work.error:
            self._cannot_write(work.error)
        elif work.is_damaged and work.is_written:
            self._warn_once(
                "damaged",
                f"The disk cache's entry for `{work.request.program.removeprefix('jit_')}` is "
                "damaged, so it was compiled again. Damaged entries are replaced as they are met.",
            )


def _home() -> str:
    """A digest of the notebook's path, where Jupyter gives that, or else of the script's."""
    path = os.environ.get("JPY_SESSION_NAME") or "".join(sys.argv[:1])
    return hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:16]


def earlier_notes(name: str) -> list[EntryNote]:
    """The notes of the entries that earlier processes stored for a function of this name."""
    program = "jit_" + re.sub(r"[^\w.-]", "_", name).rstrip("_")
    usable = [cache for cache in list(active_disk_caches) if cache.check()]
    return [note for cache in usable for note in cache.entries.earlier_notes(program)]


def why_missed(note: EntryNote | None = None) -> str:
    """Why this thread's latest compile was not loaded from disk. Empty if it is simply new.

    `note` describes the program, if it is a Function's.
    """
    work = current.compile
    if not active_disk_caches or work is None:
        return ""
    if work.is_damaged and work.is_written:
        return "its entry on disk was damaged"
    if work.error or active_disk_caches[0].problem:
        return "the disk cache cannot be written to"
    if work.is_too_large:
        return _TOO_LARGE
    if work.request.has_callbacks and not work.is_written:
        return _NEVER_STORED
    if work.request.has_addresses:
        return _NEVER_FOUND
    # Another notebook's function of the same name is another function.
    notes = active_disk_caches[0].entries.earlier_notes(work.request.program)
    notes = [other for other in notes if other.home == _home()]
    alike = [other for other in notes if other.jax == jax.__version__]
    if notes and not alike:
        return f"the disk has it only for JAX {notes[0].jax}"
    if note and any(other.family == note.family and other.floats != note.floats for other in alike):
        return "a float constant differs from the one on disk"
    return _OTHER_PROGRAMS if alike else ""
