"""Values that no robot can produce. They are dropped and counted, so no core ever meets one."""

import math
from collections import Counter
from dataclasses import replace

from qualia_core.geometry.pose import NS_PER_S, Velocity
from qualia_core.sensors.readings import Odometry, Transform

MAX_DISTANCE_M = 1e7  # room for UTM coordinates
MAX_VELOCITY = Velocity(10.0, 20.0)
LEAP_M = 2.0  # beyond what the top speed explains, since stamps can be wrong


def is_possible(edge: Transform) -> bool:
    return math.hypot(*edge.translation) < MAX_DISTANCE_M and 0 < math.hypot(*edge.rotation) < 1e3


class PlausibilityFilter:
    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        self._accepted: Odometry | None = None
        self._leap: Odometry | None = None

    def transform(self, edge: Transform) -> bool:
        if not (possible := is_possible(edge)):
            self.dropped["transform"] += 1
        return possible

    def odometry(self, reading: Odometry) -> Odometry | None:
        """What can be believed of a reading. An impossible twist gives way to the one before it.

        A pose that leaps is believed only if the next stays there, as after a base's reboot.
        """
        (x, y, yaw), last = reading.pose, self._accepted
        if not (math.hypot(x, y) < MAX_DISTANCE_M and math.isfinite(yaw)):
            self.dropped["odometry pose"] += 1
            return None
        leap, self._leap = self._leap, None
        if last and not _follows(last, reading) and not (leap and _follows(leap, reading)):
            self.dropped["odometry pose"] += 1
            self._leap = reading
            return None
        if not all(abs(v) <= top for v, top in zip(reading.velocity, MAX_VELOCITY, strict=True)):
            self.dropped["odometry twist"] += 1
            reading = replace(reading, velocity=last.velocity if last else Velocity())
        self._accepted = reading
        return reading


def _follows(before: Odometry, after: Odometry) -> bool:
    elapsed_s = abs(after.stamp_ns - before.stamp_ns) / NS_PER_S
    return before.pose.distance_m(after.pose) <= LEAP_M + MAX_VELOCITY.linear_mps * elapsed_s
