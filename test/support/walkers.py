"""A simulated robot among people who walk on scripted paths."""

import numpy as np

from benchmarks.tracking_crowds import drive
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings.robot import Disturbances, Robot
from qualia_core.settings.simulation import SimLidar
from qualia_sim.recorded_people import RecordedPeople, Tracks
from qualia_sim.world import World
from support.floor_plans import floor

FAST = Robot(max_speed_mps=2, max_turn_radps=4, max_accel_mps2=4, max_turn_accel_radps2=20)


def hall(*paths, legs=False, boxes=(), faults=None, **lidar):
    """12 × 8 m, with the robot at (2, 4). Each path is a list of (time, x, y)."""
    plan, sim = floor(12, 8, *boxes), Disturbances(**faults or {})
    world = World(plan, 0, sim, start=Pose2(2, 4, 0), robot=FAST, lidar=SimLidar(**lidar))
    if paths:
        rows = [(t, person, x, y) for person, path in enumerate(paths) for t, x, y in path]
        world.scene.people = RecordedPeople(Tracks(np.array(rows, float)), 0, legs=legs)
    return world


def observe(world, seconds, velocity=(0, 0)):
    return drive(world, lambda _: Velocity(*velocity), seconds)
