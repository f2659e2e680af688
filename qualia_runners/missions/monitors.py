"""Decides whether the robot is at rest, and whether it is lost."""

import math

from qualia_core.geometry.pose import NS_PER_MS, Pose2
from qualia_core.sensors.readings import Odometry

STILL_NS = 400 * NS_PER_MS  # longer than a command takes to reach the wheels
STILL_M, STILL_RAD = 0.01, 0.02
LOST_S = 10.0  # how long the robot may take to relocalize before its mission ends
SILENT_S = 30.0  # longer than `pose` takes to restart
KIDNAPPED_M = 1.0


class RestMonitor:
    """Uses the pose as well as the velocity, since some bases leave the velocity at zero."""

    def __init__(self) -> None:
        self._since: tuple[Pose2, int] | None = None
        self.at_rest = False

    def update(self, odometry: Odometry, now_ns: int) -> None:
        pose, since_ns = self._since or (odometry.pose, now_ns)
        moved, (linear, angular) = pose.inverse() @ odometry.pose, odometry.velocity
        still = math.hypot(moved.x, moved.y) < STILL_M and abs(moved.yaw) < STILL_RAD
        still &= abs(linear) < 3 * STILL_M and abs(angular) < 3 * STILL_RAD
        self._since = (pose, since_ns) if still else None
        self.at_rest = still and now_ns - since_ns >= STILL_NS


class PoseMonitor:
    """Distinguishes a few bad scans from a robot that is lost, or has been kidnapped.

    On a saved map the robot waits while it has no pose. While mapping, it drives on.
    """

    def __init__(self, *, on_saved_map: bool, is_found: bool, silent_s: float = SILENT_S) -> None:
        self.on_saved_map, self._silent_limit_s = on_saved_map, silent_s
        self._is_flagged = not is_found
        self._lost_for_s: float | None = None if is_found else math.inf
        self._silent_s: float | None = None
        self._last: Pose2 | None = None
        self._was_kidnapped = self._was_told = False

    @property
    def pose(self) -> Pose2 | None:
        return self._last if self._lost_for_s is None and not self._is_silent else None

    @property
    def is_unplaced(self) -> bool:
        """Whether a mission would have to wait for a pose."""
        return self.is_relocalizing or self._is_silent or (self._lost_for_s or 0) >= LOST_S

    @property
    def is_relocalizing(self) -> bool:
        return self.on_saved_map and self._lost_for_s is not None

    @property
    def is_searching(self) -> bool:
        """Whether `pose` has said that it is lost in a saved map, and not only for a moment."""
        return self._was_told and self.is_relocalizing and (self._lost_for_s or 0) >= LOST_S

    @property
    def _is_silent(self) -> bool:
        return (self._silent_s or 0) >= self._silent_limit_s

    def expect_poses(self) -> None:
        """Restart the timeout for the next pose."""
        self._silent_s = 0.0

    def on_flag(self, *, lost: bool) -> None:
        self._is_flagged = self._was_told = lost
        if lost and self._lost_for_s is None:
            self._lost_for_s = 0.0
        elif not lost and self._last is None:  # else the next pose must show where it was found
            self._lost_for_s = None

    def on_pose(self, pose: Pose2) -> None:
        self.expect_poses()
        if not self._is_flagged:
            if self.is_relocalizing and self._last:
                self._was_kidnapped |= pose.distance_m(self._last) > KIDNAPPED_M
            self._last, self._lost_for_s = pose, None

    def is_lost_after(self, elapsed_s: float) -> bool:
        """Advance the time. A robot that was found somewhere else is lost for one call."""
        if self._lost_for_s is not None:
            self._lost_for_s += elapsed_s
        if self._silent_s is not None:
            self._silent_s += elapsed_s
        was_kidnapped, self._was_kidnapped = self._was_kidnapped, False
        return was_kidnapped or self._is_silent or (self._lost_for_s or 0) >= LOST_S
