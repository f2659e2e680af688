"""Simulated people who walk at random on a floor plan."""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings.robot import Robot
from qualia_sim.raycast import Mask, Walls, cast_at_discs, random_pose

PERSON_RADIUS_M = 0.18
MIN_GAP_M = 0.1  # the nearest that anyone steps to the robot
LOOKAHEAD_S = 0.8  # nobody steps where the robot will be this soon, since it could not brake
AREA_PER_PERSON_M2 = 50


class People:
    """Each walks a gentle curve, and turns away when a wall or the robot is in the way."""

    def __init__(
        self,
        walls: Walls,
        floor: Mask,
        robot: Pose2,
        random: np.random.Generator,
        robot_reach_m: float = Robot().radius_m,
    ) -> None:
        self._robot_reach_m = robot_reach_m
        self._walls = walls
        self._random = random
        count = math.ceil(floor.sum() * walls.plan.resolution_m**2 / AREA_PER_PERSON_M2)
        places = (random_pose(walls.plan, floor, random) for _ in range(10 * count))
        apart_m = max(1, robot_reach_m + 0.5)
        self.poses = [place for place in places if place.distance_m(robot) > apart_m][:count]
        self._speeds_mps = random.uniform(0.5, 1.2, count)

    def advance(self, robot: Pose2, speed_mps: float, duration_s: float) -> None:
        for i, pose in enumerate(self.poses):
            stride = Pose2(self._speeds_mps[i] * duration_s, 0, self._random.normal(0, 0.05))
            ahead = pose @ stride
            was_m, would_be_m = (self._gap_m(place, robot, speed_mps) for place in (pose, ahead))
            if would_be_m < min(was_m, MIN_GAP_M) or self._at_wall(ahead):
                ahead = pose._replace(yaw=self._random.uniform(-math.pi, math.pi))
            self.poses[i] = ahead

    def clearance_m(self, point: Pose2) -> float:
        return min(map(point.distance_m, self.poses), default=math.inf) - PERSON_RADIUS_M

    def cast(self, x: float, y: float, angles: Floats) -> Floats:
        """How far each beam from (x, y) goes before it hits a person."""
        discs = np.reshape([(*pose[:2], PERSON_RADIUS_M) for pose in self.poses], (-1, 3))
        return cast_at_discs(discs, x, y, angles)

    def _at_wall(self, pose: Pose2) -> bool:
        return self._walls.clearance_m(pose.x, pose.y, 2 * PERSON_RADIUS_M) < PERSON_RADIUS_M

    def _gap_m(self, person: Pose2, robot: Pose2, speed_mps: float) -> float:
        """From a person to the floor that the robot is on, or about to be."""
        x, y, _ = robot.inverse() @ person
        low, high = sorted((0, speed_mps * LOOKAHEAD_S))
        return math.hypot(x - min(max(x, low), high), y) - self._robot_reach_m - PERSON_RADIUS_M
