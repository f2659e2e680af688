"""The stop and arming. `drive` owns them, but stopping and disarming need no live node."""

import errno
import os
import time
from contextlib import suppress
from datetime import datetime, timezone
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel

from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.state.stop_latch import REASON_BYTES, Latches
from qualia_core.storage.files import read_model, sync_folder
from qualia_core.storage.shared_memory import attach

BY_OPERATOR = "an operator stopped it"
NOT_ARMED_AFTER_HALT = "not armed: a stop came after this was sent"


class Stop(BaseModel):
    """Why and when the robot was stopped. Of several stops, the first since the last arming."""

    version: Literal[1] = 1
    reason: str
    stopped_at: AwareDatetime

    def __str__(self) -> str:
        return f"stopped at {self.stopped_at.astimezone():%Y-%m-%d %H:%M:%S}: {self.reason}"


class ArmState(NamedTuple):
    armed: bool
    stop: Stop | None
    last_halt_ns: int
    """Changes at every stop or disarm, and at nothing else. 0 before the run's first."""

    @property
    def may_move(self) -> bool:
        return self.armed and not self.stop


class ArmSwitch:
    """A run's stop and arming. Each is latched in shared memory first, and stored after."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._armed, self._disarmed = run.folder / "armed", run.folder / "disarmed"
        try:
            self._latches, self._is_shared = Latches.from_buffer(attach(run.shm_name)), True
        except (QualiaError, OSError):  # only the files can reach the other processes
            self._latches, self._is_shared = Latches(), False

    def read(self) -> ArmState:
        """Never raises: a disk that cannot be read counts as a stop."""
        latches = self._latches
        armed = (
            not latches.disarm.is_set
            and not os.access(self._disarmed, os.F_OK)
            and (self._run.source == "sim" or os.access(self._armed, os.F_OK))
        )
        stop = self._latched_stop() or _stored_stop(self._run.home)
        return ArmState(armed, stop, max(latches.stop.set_ns, latches.disarm.set_ns))

    def latch_stop(self, reason: str = BY_OPERATOR) -> None:
        """Stop the robot for the rest of this run. It does not touch the disk, and cannot fail."""
        latches = self._latches
        if not latches.stop.is_set:
            latches.reason = reason.encode(errors="replace")[:REASON_BYTES]
            latches.stopped_unix_ns = time.time_ns()
        latches.stop.set()

    def store_stop(self) -> None:
        """Store a latched stop for later runs. It may wait for the disk, or raise `OSError`."""
        if stop := self._latched_stop():
            first = _store(self._run.home, stop)
            self._latches.reason = first.reason.encode(errors="replace")[:REASON_BYTES]
            self._latches.stopped_unix_ns = int(first.stopped_at.timestamp()) * NS_PER_S

    def stop(self, reason: str = BY_OPERATOR) -> str:
        self.latch_stop(reason)
        return self.store_stop_or_warn()

    def store_stop_or_warn(self) -> str:
        """Returns a warning if the stop is only latched, and raises if it is not even that."""
        try:
            self.store_stop()
        except OSError as error:
            if not self._is_shared:
                raise
            return f"the stop could not be stored, so it ends with this run: {error}"
        return ""

    def latch_disarm(self) -> bool:
        """Returns whether this computer's other processes can see it."""
        self._latches.disarm.set()
        return self._is_shared

    def disarm(self) -> None:
        """Unlike a stop, this lets other nodes drive the base, and ends with the run."""
        self.latch_disarm()
        try:
            self.store_disarm()
        except OSError:
            if not self._is_shared:
                raise

    @property
    def has_latched_disarm(self) -> bool:
        return self._latches.disarm.is_set

    def store_disarm(self) -> None:
        self._armed.unlink(missing_ok=True)  # works even on a full disk
        self._disarmed.touch()

    def release_disarm(self) -> None:
        self._latches.disarm.released_ns = self._latches.disarm.set_ns

    def release_stop(self) -> None:
        (self._run.home.path / "stopped").unlink(missing_ok=True)
        self._latches.stop.released_ns = self._latches.stop.set_ns

    def arm(self, asked_ns: int | None = None) -> None:
        """Release the stop, and allow motion. If the disk fails, nothing latched is released.

        It is refused if a stop or a disarm has come since `asked_ns`, on the steady clock.
        """
        stop, disarm = self._latches.stop, self._latches.disarm
        seen_ns = stop.set_ns, disarm.set_ns
        if asked_ns is not None and max(seen_ns) > asked_ns:
            raise RefusedError(ErrorCode.CONFLICT, NOT_ARMED_AFTER_HALT)
        if self._run.source != "sim":
            self._armed.touch()
        self._disarmed.unlink(missing_ok=True)
        (self._run.home.path / "stopped").unlink(missing_ok=True)
        stop.released_ns, disarm.released_ns = seen_ns
        self.store_stop()  # a stop that arrived meanwhile has just had its file deleted

    def arm_at_start(self) -> bool:
        """Arm, unless a stop is latched, or anyone has stopped or disarmed the robot in this run.

        The latches and the files outlast a node, so its restart cannot undo an operator's disarm.
        """
        state = self.read()
        if state.armed or state.stop or os.access(self._disarmed, os.F_OK) or not self._is_shared:
            return False
        try:
            self.arm(asked_ns=0)
        except RefusedError:
            return False
        return True

    def _latched_stop(self) -> Stop | None:
        latches = self._latches
        if not latches.stop.is_set:
            return None
        return _stop_at(latches.stopped_unix_ns, latches.reason.decode(errors="ignore"))


def _stop_at(unix_ns: int, reason: str) -> Stop:
    return Stop(reason=reason, stopped_at=datetime.fromtimestamp(unix_ns // NS_PER_S, timezone.utc))


def _stored_stop(home: Home) -> Stop | None:
    """If the file exists the robot is stopped, whatever its contents."""
    path = home.path / "stopped"
    try:
        status = path.stat()
    except FileNotFoundError:
        if os.access(home.path, os.W_OK):
            return None
        return _stop_at(time.time_ns(), "the home is read-only, so nothing can be stored")
    except OSError as error:
        return _stop_at(time.time_ns(), f"the home cannot be read: {error.strerror}")
    with suppress(QualiaError, OSError):
        if status.st_size:
            return read_model(path, Stop)
    return _stop_at(status.st_mtime_ns, "no reason was stored")


def _store(home: Home, stop: Stop) -> Stop:
    """Returns the stop that is on file, which may be an earlier one."""
    path = home.path / "stopped"
    try:
        with path.open("x") as file, suppress(OSError):  # a full disk may still take an empty file
            os.write(file.fileno(), stop.model_dump_json().encode())
            os.fsync(file.fileno())
    except FileExistsError:
        with suppress(QualiaError, OSError):
            return read_model(path, Stop)
    sync_folder(home.path)
    return stop


def _live_switch(home: Home) -> ArmSwitch | None:
    with suppress(QualiaError, OSError):
        return ArmSwitch(Run.live(home))
    return None


def stop(home: Home, reason: str = BY_OPERATOR) -> str:
    """Stop the stack in a home, or the next to start there. It may return a warning."""
    if switch := _live_switch(home):
        return switch.stop(reason)
    try:
        _store(home, _stop_at(time.time_ns(), reason))
    except OSError as error:
        if error.errno != errno.EROFS:  # a read-only home is a stop already
            raise
    return ""


def stop_of(home: Home) -> Stop | None:
    switch = _live_switch(home)
    return switch.read().stop if switch else _stored_stop(home)
