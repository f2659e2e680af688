"""What the broker makes of the robot's odometry, pose and battery."""

import math

from qualia_core.geometry.pose import NS_PER_MS, Pose2
from qualia_core.sensors.readings import Odometry
from qualia_core.settings.schema import Battery

STILL_NS = 400 * NS_PER_MS  # longer than a command takes to reach the wheels
STILL_M, STILL_RAD = 0.01, 0.02
LOW_READINGS = 3  # a voltage sags under load
LOST_S = 10.0  # how long the robot may take to find itself again, and carry on
SILENT_S = 30.0  # longer than `pose` takes to restart
CARRIED_M = 1.0
RECOVERED_FRACTION, RECOVERED_VOLTAGE_RATIO = 0.05, 1.03


class RestMonitor:
    """Judges by the pose as well as the velocity, since some bases leave the velocity at zero."""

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
    """Tells a few bad scans from a robot that is lost, or has been carried off.

    On a saved map the robot waits while it has no pose. While mapping, it drives on.
    """

    def __init__(self, *, on_saved_map: bool, is_found: bool, silent_s: float = SILENT_S) -> None:
        self._on_saved_map, self._silent_limit_s = on_saved_map, silent_s
        self._is_flagged = not is_found
        self._unsure_s: float | None = None if is_found else math.inf
        self._silent_s: float | None = None
        self._last: Pose2 | None = None
        self._was_carried = False

    @property
    def pose(self) -> Pose2 | None:
        return self._last if self._unsure_s is None and not self._is_silent else None

    @property
    def is_relocalising(self) -> bool:
        return self._on_saved_map and self._unsure_s is not None

    @property
    def _is_silent(self) -> bool:
        return (self._silent_s or 0) >= self._silent_limit_s

    def expect_poses(self) -> None:
        """Count silence from now, as after a pose."""
        self._silent_s = 0.0

    def on_flag(self, *, lost: bool) -> None:
        self._is_flagged = lost
        if lost and self._unsure_s is None:
            self._unsure_s = 0.0
        elif not lost and self._last is None:  # else the next pose must show where it was found
            self._unsure_s = None

    def on_pose(self, pose: Pose2) -> None:
        self.expect_poses()
        if not self._is_flagged:
            if self.is_relocalising and self._last:
                self._was_carried |= pose.distance_m(self._last) > CARRIED_M
            self._last, self._unsure_s = pose, None

    def is_lost_after(self, elapsed_s: float) -> bool:
        """Let time pass. A robot that was found somewhere else is lost for one call."""
        if self._unsure_s is not None:
            self._unsure_s += elapsed_s
        if self._silent_s is not None:
            self._silent_s += elapsed_s
        was_carried, self._was_carried = self._was_carried, False
        return was_carried or self._is_silent or (self._unsure_s or 0) >= LOST_S


class BatteryMonitor:
    def __init__(self, settings: Battery, *, is_low: bool = False) -> None:
        self._settings = settings
        self._low_readings = LOW_READINGS * is_low
        self._greatest = 0.0
        self.is_low = is_low

    def update(self, percentage: float, voltage: float) -> None:
        """Either may be NaN. The charge should be 0–1, but some drivers send 0–100, or always 0."""
        settings = self._settings
        if settings.low_voltage:
            level, low = voltage, settings.low_voltage
            recovered = low * RECOVERED_VOLTAGE_RATIO
        else:
            self._greatest = max(self._greatest, percentage)
            if not self._greatest:
                return
            level = percentage / 100 if self._greatest > 1.05 else percentage
            low, recovered = settings.low_charge, settings.low_charge + RECOVERED_FRACTION
        self._low_readings = self._low_readings + 1 if level < low else 0
        self.is_low = self._low_readings >= LOW_READINGS or (self.is_low and not level >= recovered)
