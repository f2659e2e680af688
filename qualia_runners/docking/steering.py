"""Turns a heading error into a turn rate, also on a base that ignores slow turns."""

import math
from typing import TYPE_CHECKING

from qualia_core.geometry.pose import wrap
from qualia_runners.navigation.tolerances import SLOWEST

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

GAIN, MAX_RADPS = 2.5, 0.5
TRIAL_RAD, TRIAL_S, IGNORED = 0.03, 0.6, 0.1
PULSE_SETTLES_S, PULSED_RAD = 0.3, 0.08


class Steering:
    """It is proportional until the base proves to have a dead band, and then sends pulses."""

    def __init__(self, navigator: "Navigator") -> None:
        self._navigator = navigator
        self._has_dead_band = False
        self._yaw, self._stepped_s = navigator.odom_from_base.yaw, navigator.now_s
        self._asked = self._asked_s = self._quiet_until_s = 0.0

    def rate(self, error: float) -> float:
        """Call for each scan while the robot drives."""
        now_s, robot = self._navigator.now_s, self._navigator.settings.robot
        period_s, self._stepped_s = min(now_s - self._stepped_s, 0.5), now_s
        rate = min(max(GAIN * error, -MAX_RADPS), MAX_RADPS)
        if not self._has_dead_band:
            self._look_for_dead_band(rate, period_s)
            return rate
        least = SLOWEST.angular_radps
        if abs(error) < PULSED_RAD:
            if now_s < self._quiet_until_s or abs(error) < least * period_s / 2:
                return 0.0
            self._quiet_until_s = now_s + robot.latency_s + PULSE_SETTLES_S
        return math.copysign(max(abs(rate), least), error)

    def _look_for_dead_band(self, rate: float, period_s: float) -> None:
        navigator = self._navigator
        yaw = navigator.odom_from_base.yaw
        has_turned = abs(wrap(yaw - self._yaw)) > IGNORED * TRIAL_RAD
        if has_turned or not navigator.velocity.linear_mps:  # the guard may be holding it
            self._yaw, self._asked, self._asked_s = yaw, 0.0, 0.0
        self._asked += rate * period_s
        self._asked_s += period_s
        self._has_dead_band = abs(self._asked) > TRIAL_RAD and self._asked_s > TRIAL_S
