"""The low-battery policy: refuse new missions, and send the robot home."""

import math
from pathlib import Path

from qualia_core.geometry.pose import Pose2
from qualia_core.settings.schema import Battery
from qualia_core.state.site import Site
from qualia_core.storage.files import set_flag
from qualia_runners.missions.queue import MissionQueue

LOW_READINGS = 3  # a voltage sags under load
RECOVERED_FRACTION, RECOVERED_VOLTAGE_RATIO = 0.05, 1.03
AT_HOME_M = 0.3


class BatteryMonitor:
    """A debounced threshold, with hysteresis."""

    def __init__(self, settings: Battery, *, is_low: bool = False) -> None:
        self._settings = settings
        self._low_readings = LOW_READINGS * is_low
        self._max_percentage = 0.0
        self.is_low = is_low

    def update(self, percentage: float, voltage: float) -> None:
        """Either may be NaN. The charge should be 0–1, but some drivers send 0–100, or always 0."""
        settings = self._settings
        if settings.low_voltage:
            level, low = voltage, settings.low_voltage
            recovered = low * RECOVERED_VOLTAGE_RATIO
        else:
            self._max_percentage = max(self._max_percentage, percentage)
            if not self._max_percentage:
                return
            level = percentage / 100 if self._max_percentage > 1.05 else percentage
            low, recovered = settings.low_charge, settings.low_charge + RECOVERED_FRACTION
        self._low_readings = self._low_readings + 1 if level < low else 0
        self.is_low = self._low_readings >= LOW_READINGS or (self.is_low and not level >= recovered)


class BatteryPolicy:
    """`flag` is a file that keeps the low state through a restart of the node."""

    def __init__(self, settings: Battery, queue: MissionQueue, flag: Path, *, replay: bool) -> None:
        self._is_replay = replay
        self._monitor = BatteryMonitor(settings, is_low=flag.exists())
        self._queue, self._flag = queue, flag
        queue.battery_low = self._monitor.is_low

    def on_reading(
        self, percentage: float, voltage: float, site: Site, robot: Pose2 | None, *, charging: bool
    ) -> None:
        was_low = self._monitor.is_low
        self._monitor.update(percentage, voltage)
        self._queue.battery_low = is_low = self._monitor.is_low
        if is_low and not was_low and not self._is_replay:
            home = site.home
            at_home = robot and home and math.dist(robot[:2], (home.x, home.y)) < AT_HOME_M
            if self._queue.missions or not (at_home or charging):
                self._queue.send_home()
        set_flag(self._flag, raised=is_low)
