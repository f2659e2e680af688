"""The simulated differential-drive base: commands in, wheel and ground velocity out."""

import math
from collections import deque

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.settings.robot import Disturbances, Robot

DEAD_BAND = Velocity(0.05, 0.2)
LATENCY_S = 0.2
SETTLED = 1e-3  # m/s or rad/s: a lagging base that is this near its target has reached it
SKID_TURN = 0.85  # a skid-steered base's true yaw rate, as a fraction of the wheels'
SPIN_EVERY_S, SPIN_NS, SPIN_GRIP = 20, 600 * NS_PER_MS, 0.3


class DiffDrive:
    def __init__(self, robot: Robot, disturbances: Disturbances, rng: np.random.Generator) -> None:
        self._top_speed = Velocity(robot.max_speed_mps, robot.max_turn_radps)
        self._acceleration = robot.max_accel_mps2, robot.max_turn_accel_radps2
        self._disturbances = disturbances
        self._random = rng
        delay_s = disturbances.command_delay_s + LATENCY_S * disturbances.latency
        self._delay_ns = round(delay_s * NS_PER_S)
        self._in_transit: deque[tuple[int, Velocity]] = deque()
        self._command = Velocity()
        self._expires_ns = self._spins_until_ns = 0
        # Calibration errors in the wheel radius and the wheel separation.
        self._scale = rng.uniform((0.98, 0.97), (1.02, 1.03))
        self._drift_per_m = rng.uniform(-0.02, 0.02)
        self.wheels = Velocity()
        self.odom_from_base = Pose2()

    def command(self, velocity: Velocity, now_ns: int) -> None:
        self._in_transit.append((now_ns + self._delay_ns, velocity))

    def cut_power(self) -> None:
        self._in_transit.clear()
        self._expires_ns = 0

    def advance(self, now_ns: int, duration_s: float) -> Velocity:
        """Integrate the wheels over a time step. Returns the velocity over the ground."""
        axes = zip(self.wheels, self._target(now_ns), self._acceleration, strict=True)
        self.wheels = Velocity(
            *(
                speed + _clamp(self._lagged(target - speed, duration_s), rate * duration_s)
                for speed, target, rate in axes
            )
        )
        self.odom_from_base @= self.wheels.over(duration_s)

        linear, angular = map(float, self._scale * self._random.normal(1, 0.02, 2) * self.wheels)
        angular = angular * self._disturbances.turn_fraction + self._drift_per_m * linear
        if self._disturbances.skid:
            angular *= SKID_TURN
            if self._random.random() < duration_s / SPIN_EVERY_S:
                self._spins_until_ns = now_ns + SPIN_NS
            if now_ns < self._spins_until_ns:
                return Velocity(linear * SPIN_GRIP, angular + 0.4 * linear)
        return Velocity(linear, angular)

    def _lagged(self, error: float, duration_s: float) -> float:
        """How much of a speed's error a first-order lag makes up in a time step."""
        lag_s = self._disturbances.response_lag_s
        return error * -math.expm1(-duration_s / lag_s) if lag_s and abs(error) > SETTLED else error

    def _target(self, now_ns: int) -> Velocity:
        while self._in_transit and self._in_transit[0][0] <= now_ns:
            arrived_ns, self._command = self._in_transit.popleft()
            hold_ns = 3 * NS_PER_S if self._disturbances.holds_command else NS_PER_S // 2
            self._expires_ns = arrived_ns + hold_ns
        if now_ns >= self._expires_ns:
            return Velocity()
        dead_band = DEAD_BAND if self._disturbances.dead_band else Velocity()
        axes = zip(self._command, self._top_speed, dead_band, strict=True)
        return Velocity(*(_clamp(v, top) if abs(v) >= dead else 0 for v, top, dead in axes))


def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
