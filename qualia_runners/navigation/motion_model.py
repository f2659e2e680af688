"""Predicts where commands take the base. The predictive controller rolls out through this alone."""

import math
from typing import Protocol

import numpy as np

from qualia_core.geometry.pose import Floats, Velocity
from qualia_core.jit import kernel
from qualia_core.settings.robot import Robot

STEP_S = 0.1
HISTORY_STEPS = 12  # longer than any `robot.latency_s`
X, Y, YAW, LINEAR, ANGULAR = range(5)


class MotionModel(Protocol):
    def rollout(self, velocity: Velocity, sent: Floats, commands: Floats) -> Floats:
        """The states that follow from each of K sequences of T commands, `STEP_S` apart.

        `velocity` is measured now. `sent` holds the last `HISTORY_STEPS` commands, oldest first,
        and `commands` is (K, T, 2). The result is (K, T, 5): x, y, unwrapped yaw and the two
        velocities at the end of each step, in the frame of the base as it is now.
        """


class KinematicModel:
    """A differential drive with a command latency and acceleration limits."""

    def __init__(self, robot: Robot) -> None:
        self.configure(robot)

    def configure(self, robot: Robot) -> None:
        self._delay_steps = robot.latency_s / STEP_S
        self._max_change = robot.max_accel_mps2 * STEP_S, robot.max_turn_accel_radps2 * STEP_S

    def rollout(self, velocity: Velocity, sent: Floats, commands: Floats) -> Floats:
        start = np.array(velocity, float)
        return _rollout(start, sent, commands, self._delay_steps, *self._max_change)


@kernel
def _rollout(
    velocity: Floats,
    sent: Floats,
    commands: Floats,
    delay_steps: float,
    max_linear: float,
    max_angular: float,
) -> Floats:
    count, steps, _ = commands.shape
    states = np.empty((count, steps, 5))
    whole, part = int(delay_steps), delay_steps % 1
    for k in range(count):
        x = y = yaw = 0.0
        linear, angular = velocity[0], velocity[1]
        old_linear, old_angular = sent[-whole - 1, 0], sent[-whole - 1, 1]
        for t in range(steps):
            i = t - whole
            new_linear = commands[k, i, 0] if i >= 0 else sent[i, 0]
            new_angular = commands[k, i, 1] if i >= 0 else sent[i, 1]
            faster = new_linear + part * (old_linear - new_linear) - linear
            turn = new_angular + part * (old_angular - new_angular) - angular
            old_linear, old_angular = new_linear, new_angular
            faster = min(max(faster, -max_linear), max_linear)
            turn = min(max(turn, -max_angular), max_angular)
            moved_m, turned = (linear + faster / 2) * STEP_S, (angular + turn / 2) * STEP_S
            x += moved_m * math.cos(yaw + turned / 2)
            y += moved_m * math.sin(yaw + turned / 2)
            yaw, linear, angular = yaw + turned, linear + faster, angular + turn
            states[k, t, X], states[k, t, Y], states[k, t, YAW] = x, y, yaw
            states[k, t, LINEAR], states[k, t, ANGULAR] = linear, angular
    return states
