"""The one place where the guard lets the robot inside its margin: on the way onto a dock.

The mission says where it has found the dock. The guard believes that only near a dock of the site,
and then leaves out only the points that are that dock.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_runners.docking.lane import Lane

MAX_SPEED_MPS, MAX_TURN_RADPS = 0.1, 0.5
MISPLACED_M, MISPLACED_RAD = 0.6, math.radians(30)  # from where the site has the dock
LENGTH_M, PAST_M = 0.3, 0.03  # before the robot has room to turn, and past its docked pose
ASIDE_M, ASKEW_RAD = 0.035, math.radians(8)
SURFACE_M = 0.045  # a range's noise. What stands out further from the dock is no part of it
REACH_M = 0.8  # of the dock and its backdrop, from the contacts
BLIND_MPS, BLIND_IN_M, BLIND_OUT_M = 0.06, 0.2, 0.04


class DockZone:
    """For one decision."""

    def __init__(self, lane: Lane, footprint: Footprint, robot: Pose2) -> None:
        self._lane, self._footprint, self._robot = lane, footprint, robot

    @classmethod
    def at(
        cls, lanes: list[Lane], footprint: Footprint, docked: Pose2, base: Pose2
    ) -> "DockZone | None":
        """Both poses are in the map. None unless the robot is at the end of a dock's lane."""
        near = [
            each
            for each in lanes
            if each.dock.base_pose.is_near(docked, MISPLACED_M, MISPLACED_RAD)
        ]
        if not near:
            return None
        lane = min(near, key=lambda each: each.dock.base_pose.distance_m(docked))
        robot = lane.robot(docked, base)
        is_inside = -lane.clear_m - LENGTH_M < robot.x < LENGTH_M and abs(robot.y) < LENGTH_M
        return cls(lane, footprint, robot) if is_inside else None

    def is_dock(self, points: Floats, velocity: Velocity) -> NDArray[np.bool_]:
        """Which points, in the base's frame, a move at this velocity need not keep clear of."""
        lane, robot = self._lane, self._robot
        is_dock = np.zeros(len(points), bool)
        is_leaving = lane.sign * velocity.linear_mps < 0 and not velocity.angular_radps
        is_lined_up = abs(robot.y) < ASIDE_M and abs(robot.yaw) < ASKEW_RAD
        if not (is_lined_up and (is_leaving or robot.x < PAST_M)):
            return is_dock
        at = robot.apply(lane.sign * points) @ (1, 1j)
        near = np.abs(at - lane.nose_m) < self._footprint.reach_m + REACH_M
        # Behind the contacts is dock, also where the docked lidar was too near to learn it.
        is_dock = near & (at.real > lane.nose_m - SURFACE_M)
        if (rest := near & ~is_dock).any():
            known = np.vstack((lane.shape, lane.backdrop)) @ (1, 1j)
            known = known[known.real < lane.nose_m]
            gaps_m = np.abs(at[rest, None] - known).min(axis=1, initial=math.inf)
            is_dock[rest] = gaps_m < SURFACE_M
        return is_dock

    def may_move_blind(self, velocity: Velocity) -> bool:
        """In, once the dock may be too near to see; or straight out, until it has room to turn."""
        lane, robot = self._lane, self._robot
        if abs(velocity.linear_mps) > BLIND_MPS + 1e-9:
            return False
        if lane.sign * velocity.linear_mps > 0:
            return robot.x > -BLIND_IN_M and abs(robot.y) < ASIDE_M and abs(robot.yaw) < ASKEW_RAD
        return not velocity.angular_radps and robot.x > -lane.clear_m - BLIND_OUT_M
