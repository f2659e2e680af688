"""Simulated people who walk at random on a floor plan."""

import math

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.settings.robot import Robot
from qualia_sim.people import PERSON_RADIUS_M, STEP_S, Centres, People
from qualia_sim.raycast import Mask, Walls, random_pose

MIN_GAP_M = 0.1  # the nearest that someone who gives way steps to the robot
LOOKAHEAD_S = 0.8  # nor do they step where the robot will be this soon
AREA_PER_PERSON_M2 = 50


class Walkers(People):
    """Each walks a gentle curve, and turns away from walls.

    Most also give way to the robot. The `unyielding` fraction turn only once they have touched it.
    """

    def __init__(
        self,
        walls: Walls,
        floor: Mask,
        robot: Pose2,
        random: np.random.Generator,
        robot_reach_m: float = Robot().radius_m,
        *,
        legs: bool = False,
        unyielding: float = 0.0,
    ) -> None:
        super().__init__(legs=legs)
        self._robot_reach_m = robot_reach_m
        self._walls = walls
        self._random = random
        count = math.ceil(floor.sum() * walls.plan.resolution_m**2 / AREA_PER_PERSON_M2)
        places = (random_pose(walls.plan, floor, random) for _ in range(10 * count))
        apart_m = max(1, robot_reach_m + 0.5)
        self.poses = [place for place in places if place.distance_m(robot) > apart_m][:count]
        self._speeds_mps = random.uniform(0.5, 1.2, count)
        self._reaches_m = PERSON_RADIUS_M + legs * self._speeds_mps * STEP_S / 2
        self._unyielding = round(unyielding * len(self.poses))

    def walk(self, robot: Pose2, speed_mps: float, duration_s: float) -> Centres:
        for i, pose in enumerate(self.poses):
            stride = Pose2(self._speeds_mps[i] * duration_s, 0, self._random.normal(0, 0.05))
            ahead = pose @ stride
            was_m, would_be_m = (self._gap_m(place, robot, speed_mps) for place in (pose, ahead))
            too_near = would_be_m < min(was_m, self._reaches_m[i] + MIN_GAP_M)
            gives_way = i >= self._unyielding or i in self.touching
            if (too_near and gives_way) or self._at_wall(ahead):
                ahead = pose._replace(yaw=self._random.uniform(-math.pi, math.pi))
            self.poses[i] = ahead
        return {i: complex(x, y) for i, (x, y, _) in enumerate(self.poses)}

    def _at_wall(self, pose: Pose2) -> bool:
        return self._walls.clearance_m(pose.x, pose.y, 2 * PERSON_RADIUS_M) < PERSON_RADIUS_M

    def _gap_m(self, person: Pose2, robot: Pose2, speed_mps: float) -> float:
        """From a person's centre to the floor that the robot is on, or about to be."""
        x, y, _ = robot.inverse() @ person
        low, high = sorted((0, speed_mps * LOOKAHEAD_S))
        return math.hypot(x - min(max(x, low), high), y) - self._robot_reach_m
