"""Hands docking and undocking to the commands in the settings, for a base that docks by itself."""

import shlex
import signal
import subprocess
import tempfile
import weakref
from pathlib import Path

from qualia_core.missions import Ending, Outcome
from qualia_core.settings.docking import Docking
from qualia_core.storage.files import try_set_flag
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.scheduling import DOCK, Conditions

ATTEMPTS = 2
CONFIRMING_S = 20.0
SAID_BYTES = 200
_SUPERVISED = ("setpriv", "--pdeathsig", "ALRM", "timeout", "-s", "INT", "-k", "3")
"""At its time or on SIGALRM, `timeout` does what Ctrl-C would, and kills what is left 3 s later."""
_TIMED_OUT = 124, -signal.SIGKILL


class _Command:
    """It is interrupted if it takes too long, or if the broker dies."""

    def __init__(self, line: str, timeout_s: float) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed with this object
        weakref.finalize(self, self._output.close)
        self._name, self._timeout_s = shlex.split(line)[0], timeout_s
        self._process = subprocess.Popen(
            [*_SUPERVISED, f"{timeout_s:g}", *shlex.split(line)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
        )

    def problem(self) -> str | None:
        """None while it runs, and empty once it has succeeded."""
        if not (status := self._process.poll()):
            return None if status is None else ""
        if status in _TIMED_OUT:
            return f"{self._name} took over {self._timeout_s:g} s"
        self._output.seek(max(self._output.seek(0, 2) - SAID_BYTES, 0))
        said = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"{self._name} exited with {status}", *map(repr, said)])

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGALRM)


class Handover:
    """`flag` keeps that the robot is docked through a reboot, when its lidar may be off."""

    def __init__(self, settings: Docking, flag: Path) -> None:
        self._settings, self._flag = settings, flag
        self.is_parked = bool(settings.dock_command) and flag.exists()
        self._job: str | None = None
        self._command: _Command | None = None
        self._ending: _Command | None = None
        self._attempts, self._confirming_s, self._undocked_s = 0, 0.0, CONFIRMING_S

    def follow(self, elapsed_s: float, *, contact: bool | None, is_away: bool) -> None:
        """Someone may put the robot on its dock, or take it off. Call it while it is not driven."""
        self._undocked_s += elapsed_s  # a reading may be from before that
        if self._settings.dock_command and not self._job:
            if contact and self._undocked_s > CONFIRMING_S:
                self._park(is_parked=True)
            elif is_away and not contact:
                self._park(is_parked=False)

    def act(
        self, queue: MissionQueue, now: Conditions, elapsed_s: float, *, contact: bool | None
    ) -> None:
        """`contact` is whether the battery is on a charger, if it says."""
        entry = queue.holding if queue.holding and now.is_commanded(queue.holding) else None
        if (job := entry.id if entry else None) != self._job:
            self.interrupt()
            self._job, self._attempts = job, 0
        if self._ending and self._ending.problem() is None:
            return
        if entry and (outcome := self._work(entry.kind, elapsed_s, contact)):
            queue.finish(entry.id, outcome)
        for first in queue.missions[:1]:
            is_due = first.status == "queued" and now.armed and not now.waits_for_charge(first)
            if is_due and not first.stopping and self.is_parked and now.waits_for_undocking(first):
                queue.undock_first()

    def interrupt(self) -> None:
        if self._command:
            self._command.interrupt()
            self._ending, self._command, self._confirming_s = self._command, None, 0.0

    def _work(self, kind: str, elapsed_s: float, contact: bool | None) -> Outcome | None:
        docks, settings = kind == DOCK, self._settings
        is_denied, done = contact is (not docks), Outcome("completed", f"{kind}ed")
        if not self._command:
            if docks and self.is_parked and not (is_denied or self._attempts):
                return done
            self._attempts += 1
            line = settings.dock_command if docks else settings.undock_command
            self._command = _Command(line, settings.command_timeout_s)
        if (problem := self._command.problem()) is None:
            return None
        if not (problem or is_denied):
            self._park(is_parked=docks)
            self._undocked_s = 0.0
            return done
        self._confirming_s += elapsed_s
        if problem or self._confirming_s > CONFIRMING_S:
            self.interrupt()
            if self._attempts >= ATTEMPTS:
                problem = problem or f"the battery is {'not' if docks else 'still'} charging"
                return Outcome("failed", f"cannot {kind}: {problem}", Ending.COMMAND_FAILED)
        return None

    def _park(self, *, is_parked: bool) -> None:
        if is_parked != self.is_parked:
            self.is_parked = is_parked
            try_set_flag(self._flag, raised=is_parked)
