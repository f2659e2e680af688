"""Seeded tight spots for a 0.70 × 0.44 m cart, each with a route that proves it feasible."""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from qualia_core.geometry.pose import Pose2, wrap

CELL_M = 0.025  # every wall lies on a multiple of this
LENGTH_M, WIDTH_M = 0.70, 0.44
OFF_CENTRE_M = 0.15  # how far an off-centre axle is behind the middle
CORRIDOR_M, DOOR_M, WALL_M = 1.2, 0.65, 0.1
SPARE_M = 0.05  # the least gap along a case's route


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict
    floor: shapely.Polygon
    goals: list[Pose2]
    route: list[Pose2]
    """From the start through every goal, by turns on the spot and straight moves."""
    grid_yaw: float
    """The start's heading in the map."""


class Route:
    def __init__(self, x, y, yaw):
        self.poses, self.goals = [Pose2(x, y, yaw)], []

    def to(self, x, y, *, backwards=False):
        here = self.poses[-1]
        yaw = wrap(math.atan2(y - here.y, x - here.x) + math.pi * backwards)
        self.poses += [here._replace(yaw=yaw), Pose2(x, y, yaw)]
        return self

    def goal(self, yaw):
        self.poses.append(self.poses[-1]._replace(yaw=yaw))
        self.goals.append(self.poses[-1])
        return self


def case(number):
    """The kinds take turns. Within each, so do the lidar's view and the axle's place."""
    random = np.random.default_rng([number, 70, 44])
    variant, kind = divmod(number, len(KINDS))
    view_deg, behind_m = (360, 270)[variant % 2], (0.0, OFF_CENTRE_M)[variant // 2 % 2]
    front_m, rear_m, side_m = LENGTH_M / 2 + behind_m, behind_m - LENGTH_M / 2, WIDTH_M / 2
    settings = {
        "robot.footprint": (front_m, side_m, rear_m, side_m, rear_m, -side_m, front_m, -side_m),
        "sim_lidar.view_deg": float(view_deg),
        "sim_lidar.x_m": random.uniform(0.05, front_m - 0.1),
    }
    boxes, route = KINDS[kind](random, front_m)
    floor = shapely.union_all(shapely.box(*(np.round(np.array(boxes) / CELL_M) * CELL_M).T))
    poses, goals = route.poses, route.goals
    if random.random() < 0.5:  # mirror it
        floor = shapely.transform(floor, lambda points: points * (1, -1))
        poses, goals = ([Pose2(x, -y, -yaw) for x, y, yaw in each] for each in (poses, goals))
    name = f"tight-{number}-{KINDS[kind].__name__}-{view_deg}" + "-offset" * bool(behind_m)
    return Case(name, settings, floor, goals, poses, random.uniform(-math.pi, math.pi))


def _length(random, low_m, high_m):
    """A multiple of the cell's size."""
    steps = random.integers(math.ceil(low_m / CELL_M - 1e-6), round(high_m / CELL_M), endpoint=True)
    return float(steps * CELL_M)


def _heading(random):
    return random.uniform(-math.pi, math.pi)


def aisle(random, front_m):
    """Nose first to the end of an aisle off a room, and then to a goal in the room."""
    width_m, depth_m = _length(random, 0.7, 0.9), _length(random, 2, 3)
    boxes = [(-3, -1.5, 0, 2.5), (0, 0, depth_m, width_m)]
    mouth = -0.8, width_m / 2
    route = Route(random.uniform(-2.2, -1.4), random.uniform(-0.6, 1.6), random.uniform(-1, 1))
    route.to(*mouth).to(depth_m - front_m - random.uniform(0.15, 0.4), width_m / 2).goal(0.0)
    route.to(*mouth, backwards=True).to(random.uniform(-2.2, -1.2), random.uniform(-0.7, 1.7))
    return boxes, route.goal(_heading(random))


def _door_off_a_corridor(random):
    """The corridor runs along y = 0. Returns the boxes, and the middle of the door."""
    left_m, wall_m = _length(random, 2.5, 3.5), CORRIDOR_M / 2
    room_m = left_m - _length(random, 0.6, 1.6)
    boxes = [(-1.5, -wall_m, 6, wall_m), (left_m, wall_m, left_m + DOOR_M, wall_m + WALL_M)]
    return [*boxes, (room_m, wall_m + WALL_M, room_m + 3, 3.2)], left_m + DOOR_M / 2


def door_in(random, _front_m):
    """Along a corridor, and through a door in its side."""
    boxes, door_m = _door_off_a_corridor(random)
    route = Route(0, random.uniform(-0.1, 0.1), random.uniform(-0.15, 0.15)).to(door_m, 0)
    route.to(door_m, 1.5).to(door_m + random.uniform(-0.2, 0.6), random.uniform(1.8, 2.4))
    return boxes, route.goal(_heading(random))


def door_out(random, _front_m):
    """Out of a room, and along the corridor."""
    boxes, door_m = _door_off_a_corridor(random)
    route = Route(door_m + random.uniform(-0.2, 0.6), random.uniform(1.8, 2.4), _heading(random))
    route.to(door_m, 1.5).to(door_m, 0).to(door_m + random.choice([-2.0, 1.3]), 0)
    return boxes, route.goal(random.choice([0, math.pi]))


def corner(random, front_m):
    """A right angle, at most 0.1 m wider than a turn on the spot in it needs."""
    pivot_m = math.hypot(front_m, WIDTH_M / 2) + SPARE_M  # from each outer wall
    least_m = pivot_m / (2 - math.sqrt(2))
    width_m = _length(random, least_m, least_m + 0.1)
    boxes = [(-4, 0, 0, width_m), (-width_m, 0, 0, 4)]
    route = Route(random.uniform(-3.3, -2.5), width_m / 2, random.uniform(-0.1, 0.1))
    route.to(-pivot_m, pivot_m).to(-width_m / 2, random.uniform(2.3, 3.2))
    return boxes, route.goal(math.pi / 2)


def behind(random, _front_m):
    """A goal 0.9 m behind, or up to 2 m, in a corridor. It faces either way."""
    boxes = [(-_length(random, 3, 4), -CORRIDOR_M / 2, _length(random, 1.5, 3), CORRIDOR_M / 2)]
    distance_m = random.choice([0.9, random.uniform(0.5, 2)])
    route = Route(0, random.uniform(-0.1, 0.1), random.uniform(-0.1, 0.1))
    return boxes, route.to(-distance_m, 0, backwards=True).goal(random.choice([0, math.pi]))


KINDS = aisle, door_in, door_out, corner, behind
