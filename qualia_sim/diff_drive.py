"""The simulated differential-drive base: commands in, wheel and ground velocity out."""

from collections import deque

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.settings.robot import Disturbances, Robot

DEAD_BAND = Velocity(0.05, 0.2)
LATENCY_NS = 200 * NS_PER_MS
SKID_TURN = 0.85  # the share of the wheels' turn that a skid-steered base really makes
SPIN_EVERY_S, SPIN_NS, SPIN_GRIP = 20, 600 * NS_PER_MS, 0.3


class DiffDrive:
    def __init__(self, robot: Robot, hardships: Disturbances, random: np.random.Generator) -> None:
        self._top_speed = Velocity(robot.max_speed_mps, robot.max_turn_radps)
        self._acceleration = robot.max_accel_mps2, robot.max_turn_accel_radps2
        self._hardships = hardships
        self._random = random
        self._in_transit: deque[tuple[int, Velocity]] = deque()
        self._command = Velocity()
        self._expires_ns = self._spins_until_ns = 0
        # Wheels are never quite the size, or as far apart, as the firmware believes.
        self._scale = random.uniform((0.98, 0.97), (1.02, 1.03))
        self._veer_per_m = random.uniform(-0.02, 0.02)
        self.wheels = Velocity()
        self.odom_from_base = Pose2()

    def command(self, velocity: Velocity, now_ns: int) -> None:
        self._in_transit.append((now_ns + LATENCY_NS * self._hardships.latency, velocity))

    def advance(self, now_ns: int, duration_s: float) -> Velocity:
        """Turn the wheels for a while from now. Returns the velocity over the ground."""
        self.wheels = Velocity(
            *(
                speed + min(max(wanted - speed, -rate * duration_s), rate * duration_s)
                for speed, wanted, rate in zip(
                    self.wheels, self._wanted(now_ns), self._acceleration, strict=True
                )
            )
        )
        self.odom_from_base @= self.wheels.over(duration_s)

        linear, angular = map(float, self._scale * self._random.normal(1, 0.02, 2) * self.wheels)
        angular += self._veer_per_m * linear
        if self._hardships.skid:
            angular *= SKID_TURN
            if self._random.random() < duration_s / SPIN_EVERY_S:
                self._spins_until_ns = now_ns + SPIN_NS
            if now_ns < self._spins_until_ns:
                return Velocity(linear * SPIN_GRIP, angular + 0.4 * linear)
        return Velocity(linear, angular)

    def _wanted(self, now_ns: int) -> Velocity:
        while self._in_transit and self._in_transit[0][0] <= now_ns:
            arrived_ns, self._command = self._in_transit.popleft()
            hold_ns = 3 * NS_PER_S if self._hardships.holds_command else NS_PER_S // 2
            self._expires_ns = arrived_ns + hold_ns
        if now_ns >= self._expires_ns:
            return Velocity()
        return Velocity(
            *(
                min(max(speed, -top), top) if abs(speed) >= dead * self._hardships.dead_band else 0
                for speed, top, dead in zip(self._command, self._top_speed, DEAD_BAND, strict=True)
            )
        )
