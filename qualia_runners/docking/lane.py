"""The straight way onto a dock, and the command that tells the guard that the robot is on it."""

import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.state.site import Dock

ROOM_TO_TURN_M = 0.08
RUN_UPS_M = (0.5, 0.75)  # of each attempt


class DockingVelocity(Velocity):
    """A command onto a dock or off it. Arithmetic on it gives a plain `Velocity`."""

    odom_from_docked: Pose2

    @classmethod
    def of(cls, velocity: Velocity, odom_from_docked: Pose2) -> "DockingVelocity":
        command = cls(*velocity)
        command.odom_from_docked = odom_from_docked
        return command


class Lane:
    """Its frame is the docked base's, turned so that x points into the dock.

    The robot's heading in it is that of the end that docks. So one set of rules serves both ways.
    """

    def __init__(self, dock: Dock, footprint: Footprint) -> None:
        self.dock = dock
        self.sign = -1 if dock.backwards else 1
        """Of the linear velocity that leads onto the dock."""
        self._turn = Pose2(yaw=math.pi * dock.backwards)
        self.shape: Floats = self.sign * np.reshape(dock.shape, (-1, 2))
        self.backdrop: Floats = self.sign * np.reshape(dock.backdrop, (-1, 2))
        self.nose_m = nose_m(footprint, self.sign)
        radius_m = footprint.reach_m + ROOM_TO_TURN_M
        x, y = np.vstack((self.shape, (self.nose_m, 0))).T
        beside = np.abs(y) < radius_m
        self.clear_m = float((np.sqrt(radius_m**2 - y[beside] ** 2) - x[beside]).max())
        """How far from its docked pose the robot has room to turn."""

    def robot(self, docked: Pose2, base: Pose2) -> Pose2:
        """The robot in the lane, from its docked pose and its pose now, in any one frame."""
        return (docked @ self._turn).between(base @ self._turn)

    def docked(self, robot: Pose2, base: Pose2) -> Pose2:
        """The inverse of `robot`."""
        return base @ self._turn @ robot.inverse() @ self._turn

    def staging_pose(self, run_up_m: float) -> Pose2:
        """In the map, this far beyond where the robot has room to turn."""
        return self.dock.base_pose @ Pose2(-self.sign * (self.clear_m + run_up_m))


def nose_m(footprint: Footprint, sign: int) -> float:
    """From the base's origin to its front or, with a sign of -1, to its back."""
    return float((sign * footprint.outline()[:, 0]).max())
