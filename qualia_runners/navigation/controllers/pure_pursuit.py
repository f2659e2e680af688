"""Regulated pure pursuit: it slows for curves, for near obstacles and for the end of the path."""

import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.interfaces import Controller, ControlRequest
from qualia_runners.navigation.path import REVERSE, Path

LOOKAHEAD_M, LOOKAHEAD_S = 0.2, 0.6
START_ROTATING_RAD, STOP_ROTATING_RAD = 0.9, 0.35  # of heading error
MIN_VELOCITY = Velocity(0.1, 0.4)  # anything slower may be lost in a base's dead band
SLOW_WITHIN_M = 0.25


class PurePursuitController(Controller):
    follows_reverse = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._footprint = Footprint(settings.robot)
        self._path: Path | None = None
        self._rotating = False

    def compute_velocity(self, request: ControlRequest) -> Velocity:
        path, index = request.path, request.index
        return self.pursue(path, index, request.pose, request.velocity, request.obstacles)

    def pursue(
        self, path: Path, index: int, pose: Pose2, velocity: Velocity, obstacles: Floats
    ) -> Velocity:
        """It needs no costmap, so a recovery can use it too."""
        robot = self.settings.robot
        if path is not self._path:
            self._path, self._rotating = path, False

        # 1. Find the lookahead point, from the pose that the robot will have when the command acts.
        base_from_map = (pose @ velocity.over(robot.latency_s)).inverse()
        lookahead_m = LOOKAHEAD_M + (LOOKAHEAD_S + robot.latency_s) * abs(velocity.linear_mps)
        stop = path.next_stop(index)
        along_m = min(path.along_m[index] + lookahead_m, path.along_m[stop])
        carrot = (float(np.interp(along_m, path.along_m, axis)) for axis in path.points.T)
        x, y, _ = base_from_map @ Pose2(*carrot)
        if reversing := path.directions[index] == REVERSE:
            x, y = -x, -y

        # 2. Rotate in place while the heading error is large.
        error = math.atan2(y, x)
        self._rotating = abs(error) > (STOP_ROTATING_RAD if self._rotating else START_ROTATING_RAD)
        if self._rotating:
            return rotate_in_place(error, robot)

        # 3. Follow the arc through the lookahead point, at the lowest of the speed limits.
        curvature = 2 * y / max(x * x + y * y, 1e-4)
        gap_m = self._footprint.gap_m(*base_from_map.apply(obstacles).T).min(initial=np.inf)
        to_stop_m = float(path.along_m[stop] - path.along_m[index])
        to_stop_m = max(to_stop_m, math.dist(pose[:2], path.points[stop]))
        speed = min(
            robot.max_speed_mps * min(0.25 + 0.75 * float(gap_m) / SLOW_WITHIN_M, 1),
            math.sqrt(robot.max_accel_mps2 * to_stop_m / 2),
            robot.max_speed_mps / max(abs(curvature) / 2, 1),
        )
        speed = min(max(speed, MIN_VELOCITY.linear_mps), robot.max_speed_mps)
        speed = min(speed, robot.max_turn_radps / max(abs(curvature), 1e-6))
        return Velocity(-speed if reversing else speed, speed * curvature)


def rotate_in_place(angle: float, robot: Robot) -> Velocity:
    rate = min(2 * abs(angle), math.sqrt(robot.max_turn_accel_radps2 * abs(angle)))
    rate = min(max(rate, MIN_VELOCITY.angular_radps), robot.max_turn_radps)
    return Velocity(0.0, math.copysign(rate, angle))
