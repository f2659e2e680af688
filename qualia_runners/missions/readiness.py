"""Whether a goal that came now could run. Times are on the steady clock."""

import math

from qualia_core.state.flags import ArmState
from qualia_runners.missions.monitors import PoseMonitor

SILENT_S = 3.5
GIVE_UP_S = 30.0  # longer than a node takes to restart


class Readiness:
    def __init__(self, poses: PoseMonitor) -> None:
        self._poses = poses
        self._explore_problem, self._explore_s = "", -math.inf
        self._down_since_s: float | None = None
        self.is_parked = False
        """The robot is on a dock where its lidar may be off. A goal undocks it first."""

    def on_explore(self, problem: str, now_s: float) -> None:
        self._explore_problem, self._explore_s = problem, now_s

    def node_problem(self, now_s: float, *, hears_drive: bool) -> str:
        """Why `drive` or `explore` cannot carry out a mission, if one of them cannot."""
        if not hears_drive:
            return "drive is not running, or is out of reach"
        if now_s - self._explore_s > SILENT_S:
            return "explore is not running"
        problem = "" if self.is_parked else self._explore_problem
        return problem and f"explore is not ready: {problem}"

    def problem(self, now_s: float, arming: ArmState, *, hears_drive: bool) -> str:
        if arming.stop:
            return f"the robot is stopped ({arming.stop.reason}): `qualia arm` releases it"
        if hears_drive and not arming.armed:
            return "the robot is disarmed: `qualia arm` lets it move"
        if self._poses.is_unplaced and not self.is_parked:
            return "the robot is lost: it has not found itself in the map"
        return self.node_problem(now_s, hears_drive=hears_drive)

    def lasting_problem(self, now_s: float, *, hears_drive: bool) -> str:
        """A node's problem, once it has lasted for longer than a restart. Call it regularly."""
        if not (problem := self.node_problem(now_s, hears_drive=hears_drive)):
            self._down_since_s = None
        elif self._down_since_s is None:
            self._down_since_s = now_s
        elif now_s - self._down_since_s > GIVE_UP_S:
            return problem
        return ""
