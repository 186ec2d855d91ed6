"""The files that JAX's persistent cache keeps in one folder.

JAX can bound the folder itself, but then it writes on every read, so that a full or read-only
folder serves nothing, and it opens every entry's time stamp on every write.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

MAX_ENTRIES = 10_000
_ENTRY = re.compile(r"(?P<program>.+)-[0-9a-f]{64}-cache")


class DiskEntries:
    """The files of the disk cache. Other processes change them, so any may be gone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sizes: dict[str, int] = {}

    def names(self) -> list[str]:
        try:
            return list(filter(_ENTRY.fullmatch, os.listdir(self.folder)))
        except OSError:
            return []

    def _stats(self, names: Iterable[str]) -> dict[str, os.stat_result]:
        stats = {}
        for name in names:
            with contextlib.suppress(OSError):
                stats[name] = os.stat(self.folder / name)
        return stats

    def sizes(self) -> list[int]:
        return [stat.st_size for stat in self._stats(self.names()).values()]

    def remove(self, name: str) -> None:
        self._sizes.pop(name, None)
        (self.folder / name).unlink(missing_ok=True)

    def trim(self, max_bytes: int) -> None:
        """Removes the least recently used entries until the rest fit."""
        names = self.names()
        # This runs after every write, so only new entries are measured.
        new = self._stats(name for name in names if name not in self._sizes)
        self._sizes = {name: self._sizes[name] for name in names if name in self._sizes}
        self._sizes |= {name: stat.st_size for name, stat in new.items()}
        if sum(self._sizes.values()) <= max_bytes and len(names) <= MAX_ENTRIES:
            return
        stats = self._stats(names)
        total = sum(stat.st_size for stat in stats.values())
        by_use = sorted(stats, key=lambda n: max(stats[n].st_atime_ns, stats[n].st_mtime_ns))
        for removed, name in enumerate(by_use):
            if total <= max_bytes and len(stats) - removed <= MAX_ENTRIES:
                break
            with contextlib.suppress(OSError):
                self.remove(name)
            total -= stats[name].st_size

    def remove_failed(self, program: str, key: str | None, was_read: bool) -> None:
        """JAX never overwrites an entry, so one that is damaged or half written has to go.

        Without its `key`, a failed read costs all the entries of that program's name.
        """
        named = [name for name in self.names() if _ENTRY.sub(r"\g<program>", name) == program]
        for name in named:
            if name == f"{key}-cache" or (key is None and was_read):
                with contextlib.suppress(OSError):
                    self.remove(name)
