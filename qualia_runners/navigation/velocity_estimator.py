"""The base's velocity, also from a driver that leaves its odometry's twist at zero."""

import math

from qualia_core.geometry.pose import REST, Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.robot_state import RobotState

SPAN_S = 0.09  # at least, since scans may come faster than odometry


class VelocityEstimator:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self._pose, self._at_s, self._differenced = Pose2(), -math.inf, REST

    def measure(self, state: RobotState, now_s: float) -> Velocity:
        if (elapsed_s := now_s - self._at_s) >= SPAN_S:
            ahead_m, _, turn = self._pose.inverse() @ state.odom_from_base
            self._pose, self._at_s = state.odom_from_base, now_s
            linear, angular, robot = ahead_m / elapsed_s, turn / elapsed_s, self.robot
            if abs(linear) < 2 * robot.max_speed_mps and abs(angular) < 2 * robot.max_turn_radps:
                self._differenced = Velocity(linear, angular)  # or else odometry was reset
        return self._differenced if state.velocity == REST else state.velocity
