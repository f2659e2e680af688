"""Follows a path by pure pursuit, slowing for curves, for near obstacles and for the end."""

import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.planners.smoother import lengths_m

LEAD_S = 0.15  # a command acts this much later than the pose that it answers
LOOKAHEAD_M, LOOKAHEAD_S = 0.2, 0.6
SPOT_TURN_FROM, SPOT_TURN_TO = 0.9, 0.35  # radians off course
CRAWL = Velocity(0.1, 0.4)  # anything slower may be lost in a base's dead band
SLOW_WITHIN_M = 0.25
WATCH_POINTS = 25
CUT_MARGIN_M = 0.03


class PurePursuitController:
    def __init__(self, path: Floats, robot: Robot, footprint: Footprint) -> None:
        self.path = path
        self._robot = robot
        self._footprint = footprint
        self._along_m = lengths_m(path)
        self._index = 0
        self._turning = False

    @property
    def remaining_m(self) -> float:
        return float(self._along_m[-1] - self._along_m[self._index])

    def track(self, map_from_base: Pose2) -> None:
        """Move on to the nearest of the next few points: never back, nor across a hairpin."""
        ahead = self.path[self._index : self._index + 12] - map_from_base[:2]
        self._index += int(np.hypot(*ahead.T).argmin())

    def clear_for_m(self, hits: Floats) -> float:
        """How far along the path the robot still fits; +inf if as far as is watched."""
        x, y = self.path[self._index : self._index + WATCH_POINTS].T[:, :, None]
        squares = (x - hits[:, 0]) ** 2 + (y - hits[:, 1]) ** 2
        clearances_m = np.sqrt(squares.min(axis=1, initial=np.inf))
        cut = clearances_m < min(
            self._footprint.half_width_m + CUT_MARGIN_M, clearances_m[0] - 0.02
        )
        if not cut.any():
            return math.inf
        return float(self._along_m[self._index + cut.argmax()] - self._along_m[self._index])

    def steer(self, map_from_base: Pose2, velocity: Velocity, hits: Floats) -> Velocity:
        robot = self._robot
        base_from_map = (map_from_base @ velocity.over(LEAD_S)).inverse()
        lookahead_m = LOOKAHEAD_M + (LOOKAHEAD_S + LEAD_S) * abs(velocity.linear_mps)
        carrot = self._point_at(self._along_m[self._index] + lookahead_m)
        x, y, _ = base_from_map @ Pose2(*carrot)
        off_course = math.atan2(y, x)
        self._turning = abs(off_course) > (SPOT_TURN_TO if self._turning else SPOT_TURN_FROM)
        if self._turning:
            return turn_on_the_spot(off_course, robot)

        curvature = 2 * y / max(x * x + y * y, 1e-4)
        gap_m = self._footprint.gap_m(*base_from_map.apply(hits).T).min(initial=np.inf)
        to_end_m = max(self.remaining_m, math.dist(map_from_base[:2], self.path[-1]))
        speed = min(
            robot.max_speed_mps * min(0.25 + 0.75 * float(gap_m) / SLOW_WITHIN_M, 1),
            math.sqrt(robot.max_accel_mps2 * to_end_m / 2),
            robot.max_speed_mps / max(abs(curvature) / 2, 1),
        )
        speed = min(max(speed, CRAWL.linear_mps), robot.max_speed_mps)
        speed = min(speed, robot.max_turn_radps / max(abs(curvature), 1e-6))
        return Velocity(speed, speed * curvature)

    def _point_at(self, along_m: float) -> list[float]:
        return [float(np.interp(along_m, self._along_m, axis)) for axis in self.path.T]


def turn_on_the_spot(angle: float, robot: Robot) -> Velocity:
    rate = min(max(2 * abs(angle), CRAWL.angular_radps), robot.max_turn_radps)
    return Velocity(0.0, math.copysign(rate, angle))
