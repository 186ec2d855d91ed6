"""Writes a file whole or not at all."""

import contextlib
import os
import pathlib
import shutil
import uuid


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replaces `path` in one step, keeping its permissions, and following a symbolic link."""
    path = os.path.expanduser(path)
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device stays what it is.
        pathlib.Path(path).write_bytes(data)
        return
    temporary = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.isfile(target):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        error.filename = os.fspath(path)
        del error.filename2  # None would be printed, as `-> None`.
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
