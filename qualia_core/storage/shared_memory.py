"""POSIX shared memory that one run owns: preallocated, locked, and reclaimed after a crash.

At a logout, systemd may empty `/dev/shm`. A region then loses only its name: its owner still has
it open, and others open it through `/proc/PID/fd`. The nodes' `REGION.NODE.traffic` files are
removed with the region.
"""

import errno
import fcntl
import glob
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import posix_ipc

from qualia_core.errors import QualiaError
from qualia_core.storage.locks import is_flocked

FOLDER = Path("/dev/shm")
PREFIX = "qualia-"
MAGIC = b"QUALIAv1"
DDS_ROOM_BYTES = 16 << 20  # left free: without it, Fast DDS's shared memory raises SIGBUS


@contextmanager
def owned_region(name: str, size: int) -> Iterator[None]:
    """Hold a zeroed region of `size` bytes, having removed those that dead stacks left."""
    for leftover in {FOLDER / name, *FOLDER.glob(f"{PREFIX}*")}:
        _reclaim(leftover)
    in_use = QualiaError(f"{FOLDER / name} is in use: set another QUALIA_SHM_NAME")
    if (unlinked := _open_unlinked(name)) is not None:
        os.close(unlinked)
        raise in_use
    full = QualiaError(f"{FOLDER} is full: the stack needs {DDS_ROOM_BYTES >> 20} MiB free there")
    if shutil.disk_usage(FOLDER).free < size + DDS_ROOM_BYTES:
        raise full
    try:
        region = posix_ipc.SharedMemory(f"/{name}", posix_ipc.O_CREX, mode=0o600)
    except posix_ipc.ExistentialError:
        raise in_use from None
    try:
        fcntl.flock(region.fd, fcntl.LOCK_EX)  # before the magic, which allows reclaiming
        try:
            os.pwrite(region.fd, MAGIC, 0)
            os.posix_fallocate(region.fd, 0, len(MAGIC) + size)
        except OSError as error:
            raise full if error.errno == errno.ENOSPC else error from None
        yield
    finally:
        with suppress(posix_ipc.ExistentialError):
            region.unlink()
        _remove_traffic(name)
        region.close_fd()


def attach(name: str) -> memoryview:
    """The contents of a run's region, for any process of its user."""
    try:
        file = posix_ipc.SharedMemory(f"/{name}").fd
    except posix_ipc.ExistentialError:
        if (file := _open_unlinked(name)) is None:
            raise QualiaError(f"{FOLDER / name} is gone") from None
    try:
        return memoryview(mmap.mmap(file, 0))[len(MAGIC) :]
    finally:
        os.close(file)


def _open_unlinked(name: str) -> int | None:
    """A region that has been removed from `/dev/shm` under a live owner."""
    removed = f"{FOLDER.resolve() / name} (deleted)"
    for link in _open_files():
        with suppress(OSError):
            if str(link.readlink()) == removed:
                if is_flocked(file := os.open(link, os.O_RDWR)):
                    return file
                os.close(file)
    return None


def _open_files() -> Iterator[Path]:
    """The open files of every process that we may inspect, nearest process ID first."""
    yield from Path("/proc/self/fd").iterdir()
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal())
    for pid in sorted(pids, key=lambda pid: abs(pid - os.getppid())):
        with suppress(OSError):
            yield from Path(f"/proc/{pid}/fd").iterdir()


def _reclaim(path: Path) -> None:
    """Remove a region if it is Qualia's and its owner is dead."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
            _remove_traffic(path.name)


def _remove_traffic(name: str) -> None:
    for path in FOLDER.glob(f"{glob.escape(name)}.*.traffic"):
        with suppress(OSError):
            path.unlink()
