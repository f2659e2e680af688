"""File locks between processes. The kernel releases them when the holder dies."""

import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

# Open-file-description locks: unlike `flock` they can be tested without being taken, and unlike
# `lockf` the holder may test them too.
_FLOCK = struct.Struct("hhqqi4x")
_LABEL_BYTES = 64


@contextmanager
def hold_lock(path: Path, label: str) -> Iterator[Callable[[], None]]:
    """Hold the lock under a label, or raise `BlockingIOError`. Yields a heartbeat function.

    A heartbeat lengthens the locked range by a byte, which others can see and no disk has to store.
    """
    file, lengths = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), count(1)

    def lengthen() -> None:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _first_bytes(next(lengths)))

    try:
        lengthen()
        os.pwrite(file, label.ljust(_LABEL_BYTES).encode(), 0)  # in place: works on a full disk
        try:
            yield lengthen
        finally:
            with suppress(OSError):
                os.utime(file)  # when it was last held
    finally:
        os.close(file)


def lock_holder(path: Path) -> str | None:
    """The label of the lock's live holder."""
    return _holder(path)[0]


def lock_heartbeat(path: Path) -> str:
    """A value that changes with each heartbeat of the lock's holder. Empty before the first."""
    label, heartbeats = _holder(path)
    return f"{label} {heartbeats}" if heartbeats > 0 else ""


def _holder(path: Path) -> tuple[str | None, int]:
    try:
        with path.open("rb", buffering=0) as file:
            lock = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _first_bytes(1))
            kind, _, _, length, _ = _FLOCK.unpack(lock)
            if kind != fcntl.F_UNLCK:
                return file.read(_LABEL_BYTES).decode().strip(), length - 1
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None, 0


def _first_bytes(length: int) -> bytes:
    return _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, length, 0)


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
