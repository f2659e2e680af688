"""File locks between processes. The kernel releases them when the holder dies."""

import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Open-file-description locks: unlike `flock` they can be tested without being taken, and unlike
# `lockf` the holder may test them too.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_LABEL_BYTES = 64


@contextmanager
def hold_lock(path: Path, label: str) -> Iterator[Callable[[str], None]]:
    """Hold the lock under a label, or raise `BlockingIOError`. Yields a function to relabel it."""
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def relabel(label: str) -> None:
        os.pwrite(file, label.ljust(_LABEL_BYTES).encode(), 0)  # in place: works on a full disk

    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        relabel(label)
        yield relabel
    finally:
        os.close(file)


def lock_holder(path: Path) -> str | None:
    """The label of the lock's live holder."""
    try:
        with path.open() as file:
            kind, *_ = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE))
            return None if kind == fcntl.F_UNLCK else file.read(_LABEL_BYTES).strip()
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_flocked(file: int) -> bool:
    """Whether another open file holds an exclusive `flock`. If not, `file` takes a shared one."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on a folder, waiting for it if need be."""
    file = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
    finally:
        os.close(file)
