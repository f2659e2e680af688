"""Decides when the training pipeline runs, and supervises its worker process."""

import importlib.util
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.plausibility import PlausibilityFilter
from qualia_core.sensors.readings import Odometry
from qualia_jepa_runtime.model.features import is_driving

LOWEST_PRIORITY = 19
REST_NS = 2 * NS_PER_S
NO_TORCH = "torch is not installed: to train, use `./run install torch` or Qualia's [learn] extra"
TORCH_PENDING = "training waits for torch, which installs in the background once the robot moves"
STOPPED_FOR_MISSION = "training stopped for a mission"
TORCH_REQUEST = "QUALIA_TORCH_REQUEST"
"""Names a file that exists until `./run` has installed torch. Writing to it starts the install."""


def can_train() -> bool:
    return importlib.util.find_spec("torch") is not None


def is_torch_pending() -> bool:
    """The request file also exists if torch is installed system-wide, or by another `./run`."""
    return Path(os.environ.get(TORCH_REQUEST, "")).is_file() and not can_train()


def torch_problem() -> str:
    """Why no model can be trained now, or empty."""
    problem = TORCH_PENDING if is_torch_pending() else NO_TORCH  # first: the install may end now
    return "" if can_train() else problem


class TrainingScheduler:
    """Times are on the monotonic clock."""

    def __init__(
        self,
        command: list[str],
        deadline_s: float,
        log_info: Callable[[str], None],
        now_ns: int,
        on_cut_short: Callable[[str, bool], None] = lambda _why, _will_retry: None,
    ) -> None:
        self._on_cut_short = on_cut_short
        """Gets why the worker did not finish, and whether it will be started again."""
        self.pipeline_is_busy = False
        """For example, during an operator's `qualia improve`."""
        self._command, self._deadline_s, self._log_info = command, deadline_s, log_info
        self._worker: subprocess.Popen[bytes] | None = None
        self._started_ns = self._moved_ns = now_ns
        self._filter = PlausibilityFilter()
        self._pose: Pose2 | None = None
        self._newest_seal = self._request = ""
        self._waiting: set[str] = set()
        self._missions: set[str] = set()
        self._has_driven = True  # an earlier run may have left new evidence
        self._work = self._work_at_start = self._work_done = 0
        self._has_failed = False
        self._torch_problem = torch_problem()
        if self._torch_problem:
            log_info(self._torch_problem)

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    @property
    def needs_odometry(self) -> bool:
        """Not in a mission that is known to have driven: nothing trains until that ends."""
        return not (self._missions and self._has_driven) or self._torch_problem == TORCH_PENDING

    def on_odometry(self, odometry: Odometry, now_ns: int) -> None:
        if not self._filter.odometry(odometry):
            return
        pose = odometry.pose
        if self._pose is None or is_driving(self._pose.inverse() @ pose):
            if self._pose is not None and self._torch_problem:
                with suppress(KeyError, OSError):
                    os.truncate(os.environ[TORCH_REQUEST], 1)  # never creates the file
            self._pose, self._moved_ns, self._has_driven = pose, now_ns, True

    def check_torch(self) -> bool:
        """Whether torch is installed by now. Logs each change."""
        if self._torch_problem and (problem := torch_problem()) != self._torch_problem:
            self._torch_problem = problem
            self._log_info(problem or "torch is installed, so models can be trained now")
        return not self._torch_problem

    def on_mission(self, mission_id: str, is_running: bool) -> None:
        self._missions.discard(mission_id)
        if is_running:
            self._missions.add(mission_id)

    def on_seal(self, sha256: str) -> None:
        """Note the newest segment. It is new work only if the robot has driven since the last."""
        if sha256 != self._newest_seal:
            self._work += self._has_driven
            self._newest_seal, self._has_driven = sha256, False

    def on_request(self, request: str) -> None:
        """An operator's request to train. Each request has a unique, non-empty text."""
        self._work += request not in ("", self._request)
        self._request = request

    def on_waiting(self, candidates: Sequence[str]) -> None:
        self._work += bool(set(candidates) - self._waiting) and not self._worker
        self._waiting = self._waiting & set(candidates) if self._worker else set(candidates)

    def poll(self, now_ns: int) -> None:
        if not self.needs_odometry:
            self._moved_ns = now_ns
        if not self._worker:
            at_rest = not self._missions and now_ns - self._moved_ns >= REST_NS
            if at_rest and not self.pipeline_is_busy and self._work > self._work_done:
                # The worker exits when this pipe closes, even if this process is killed.
                self._worker = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, start_new_session=True
                )
                self._started_ns, self._work_at_start = now_ns, self._work
        elif (status := self._worker.poll()) is not None:
            self._finish(f"failed with status {status}" if status else "")
        elif self._missions:
            self.stop()
            self._log_info(STOPPED_FOR_MISSION)
            self._on_cut_short(STOPPED_FOR_MISSION, True)
        elif now_ns - self._started_ns > self._deadline_s * NS_PER_S:
            self._finish(f"ran past its deadline of {self._deadline_s:g} s")

    def stop(self) -> None:
        """Each step of the pipeline is atomic, so the worker may be killed at any moment."""
        if self._worker:
            self._worker.kill()
            # A low-priority worker can take seconds to exit, and the node must not wait for it.
            threading.Thread(target=self._worker.communicate, daemon=True).start()
            self._worker = None

    def _finish(self, failure: str) -> None:
        self.stop()
        self._has_failed = retry = bool(failure) and not self._has_failed
        if not retry:
            self._work_done = self._work_at_start
        if failure:
            self._log_info(f"training {failure}; " + ("retrying" if retry else "not retrying"))
            self._on_cut_short(f"training {failure}", retry)
