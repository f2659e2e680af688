"""Where the base will be when the next command reaches its wheels.

Odometry arrives late, and recent commands have yet to take effect. Neither delay is known
exactly, so the recent commands are replayed for several delays, from zero to the maximum.
"""

import math
from bisect import bisect
from typing import NamedTuple

from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity
from qualia_core.settings.robot import Robot

MAX_COMMAND_DELAY_S = 0.25  # assumed, from publishing to the wheels
SPACING_S = 0.35  # between the delays that are tried
STEP_S = 0.05
HISTORY_NS = 3 * NS_PER_S
SETTLING_S = 3.0  # beyond braking, for a slower command to show in the slowest sensors


class PredictedState(NamedTuple):
    pose: Pose2
    """Relative to the newest odometry's pose."""
    velocity: Velocity


class MotionBounds:
    """The limits that the base may be moving at. Lower speeds apply once it has slowed down."""

    def __init__(self, robot: Robot) -> None:
        self.robot = self._configured = robot
        self._settling_s = 0.0

    def configure(self, robot: Robot) -> None:
        linear = max(robot.max_speed_mps, self.robot.max_speed_mps)
        angular = max(robot.max_turn_radps, self.robot.max_turn_radps)
        self.robot = robot.model_copy(update={"max_speed_mps": linear, "max_turn_radps": angular})
        braking_s = max(linear / robot.max_accel_mps2, angular / robot.max_turn_accel_radps2)
        self._configured, self._settling_s = robot, SETTLING_S + braking_s

    def advance(self, elapsed_s: float) -> bool:
        """Returns whether `robot` has changed."""
        self._settling_s -= elapsed_s
        if has_settled := self._settling_s <= 0 and self.robot is not self._configured:
            self.robot = self._configured
        return has_settled


class MotionPredictor:
    def __init__(self, robot: Robot) -> None:
        self.configure(robot)
        self._times_ns, self._commands = [-(2**62)], [REST]

    def configure(self, robot: Robot) -> None:
        self._accelerations = robot.max_accel_mps2, robot.max_turn_accel_radps2

    def record(self, velocity: Velocity, now_ns: int) -> None:
        if velocity != self._commands[-1]:
            self._times_ns.append(now_ns)
            self._commands.append(velocity)
        while len(self._commands) > 1 and self._times_ns[1] < now_ns - HISTORY_NS:
            del self._times_ns[0], self._commands[0]

    def command_at(self, time_ns: int) -> Velocity:
        return self._commands[bisect(self._times_ns, time_ns, 1) - 1]

    def states(
        self, twist: Velocity, age_s: float, delay_s: float, now_ns: int
    ) -> list[PredictedState]:
        """From odometry that arrived `age_s` ago, with a latency of up to `delay_s`."""
        spread_s = delay_s + MAX_COMMAND_DELAY_S
        count = math.ceil(spread_s / SPACING_S)
        lags_s = (age_s + spread_s * i / count for i in range(count + 1))
        return list(dict.fromkeys(self._replayed(twist, lag_s, now_ns) for lag_s in lags_s))

    def _replayed(self, twist: Velocity, lag_s: float, now_ns: int) -> PredictedState:
        start_ns = now_ns - round(lag_s * NS_PER_S)
        # Some drivers leave the twist at zero, or filter it heavily.
        command = self.command_at(start_ns)
        linear = max(twist.linear_mps, command.linear_mps, key=abs)
        angular = max(twist.angular_radps, command.angular_radps, key=abs)
        steps = math.ceil(lag_s / STEP_S)
        step_s = lag_s / max(steps, 1)
        max_linear, max_angular = (rate * step_s for rate in self._accelerations)
        x = y = yaw = 0.0
        for step in range(steps):
            command = self.command_at(start_ns + round((step + 0.5) * step_s * NS_PER_S))
            linear += min(max(command.linear_mps - linear, -max_linear), max_linear)
            angular += min(max(command.angular_radps - angular, -max_angular), max_angular)
            x += linear * step_s * math.cos(yaw + angular * step_s / 2)
            y += linear * step_s * math.sin(yaw + angular * step_s / 2)
            yaw += angular * step_s
        return PredictedState(Pose2(x, y, yaw), Velocity(linear, angular))
