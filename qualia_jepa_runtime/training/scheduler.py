"""When the `registry` node runs the chain, and the child process that it runs in."""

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
NO_TORCH = (
    "torch is not installed, so no model is trained here: "
    "run `./run install torch`, or install Qualia's [learn] extra"
)
TORCH_PENDING = (
    "training waits for torch, which is installed in the background once the robot moves"
)
TORCH_REQUEST = "QUALIA_TORCH_REQUEST"
"""Names a file that exists while `./run` has yet to install torch. Writing to it starts that."""


def can_train() -> bool:
    return importlib.util.find_spec("torch") is not None


def is_torch_pending() -> bool:
    return bool(path := os.environ.get(TORCH_REQUEST)) and Path(str(path)).exists()


def torch_problem() -> str:
    """Why no model can be trained now, or empty."""
    problem = TORCH_PENDING if is_torch_pending() else NO_TORCH  # first: the install may be ending
    return "" if can_train() else problem


class TrainingScheduler:
    """Times are on the steady clock."""

    def __init__(
        self,
        command: Sequence[str],
        deadline_s: float,
        log_info: Callable[[str], None],
        now_ns: int,
    ) -> None:
        self.chain_is_busy = False
        """As it is during an operator's own `qualia improve`."""
        self._command, self._deadline_s, self._say = command, deadline_s, log_info
        self._child: subprocess.Popen[bytes] | None = None
        self._started_ns = self._moved_ns = now_ns
        self._screen = PlausibilityFilter()
        self._pose: Pose2 | None = None
        self._newest_seal = self._request = ""
        self._waiting: set[str] = set()
        self._missions: set[str] = set()
        self._has_driven = True  # an earlier run may have
        self._work = self._work_at_start = self._work_done = 0
        self._has_failed = self._has_moved = False
        self._torch_problem: str | None = None

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def on_odometry(self, odometry: Odometry, now_ns: int) -> None:
        if not self._screen.odometry(odometry):
            return
        pose = odometry.pose
        if self._pose is None or is_driving(self._pose.inverse() @ pose):
            self._has_moved = self._pose is not None
            self._pose, self._moved_ns, self._has_driven = pose, now_ns, True

    def check_torch(self) -> bool:
        """Whether torch is installed. Logs each change, and starts an install that is pending."""
        if self._torch_problem == "":
            return True
        if (problem := torch_problem()) != self._torch_problem and (problem or self._torch_problem):
            self._say(problem or "torch is installed, so models can be trained now")
        self._torch_problem = problem
        if self._has_moved:
            with suppress(KeyError, OSError), Path(os.environ[TORCH_REQUEST]).open("r+") as request:
                request.write("install")
        return not problem

    def on_mission(self, mission_id: str, is_running: bool) -> None:
        self._missions.discard(mission_id)
        if is_running:
            self._missions.add(mission_id)

    def on_seal(self, sha256: str) -> None:
        """Take the newest segment. A parked robot seals them too, but has nothing new to learn."""
        if sha256 != self._newest_seal:
            self._work += self._has_driven
            self._newest_seal, self._has_driven = sha256, False

    def on_request(self, request: str) -> None:
        """An operator's wish to train. Each has a text of its own; none is empty."""
        self._work += request not in ("", self._request)
        self._request = request

    def on_waiting(self, candidates: Sequence[str]) -> None:
        self._work += bool(set(candidates) - self._waiting) and not self._child
        self._waiting = self._waiting & set(candidates) if self._child else set(candidates)

    def poll(self, now_ns: int) -> None:
        if not self._child:
            at_rest = not self._missions and now_ns - self._moved_ns >= REST_NS
            if at_rest and not self.chain_is_busy and self._work > self._work_done:
                # The child leaves when this pipe closes, however we die.
                self._child = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, start_new_session=True
                )
                self._started_ns, self._work_at_start = now_ns, self._work
        elif (status := self._child.poll()) is not None:
            self._conclude(f"failed with status {status}" if status else "")
        elif self._missions:
            self.stop()
            self._say("learning gives way to the mission")
        elif now_ns - self._started_ns > self._deadline_s * NS_PER_S:
            self._conclude(f"ran past its deadline of {self._deadline_s:g} s")

    def stop(self) -> None:
        """Each step of the chain is atomic, so it may be killed at any moment."""
        if self._child:
            self._child.kill()
            # A starved child can take seconds to die, and the node must not wait for it.
            threading.Thread(target=self._child.communicate, daemon=True).start()
            self._child = None

    def _conclude(self, failure: str) -> None:
        self.stop()
        self._has_failed = retry = bool(failure) and not self._has_failed
        if not retry:
            self._work_done = self._work_at_start
        if failure:
            self._say(f"learning {failure}; " + ("trying again" if retry else "waiting for more"))
