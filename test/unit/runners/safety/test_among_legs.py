"""The guard among people who stride past and never give way."""

import math

import numpy as np
import pytest

from qualia_core.geometry.pose import Velocity
from qualia_core.settings import Settings
from qualia_sim.recorded_people import RecordedPeople, Tracks
from support.floor_plans import GuardedRobot, floor


def crowd(seed):
    """Ten people cross the robot's way within 7 s, each on their own heading."""
    random, rows = np.random.default_rng(seed), []
    for person in range(10):
        middle, at_s = complex(random.uniform(2.5, 5), random.uniform(2, 3.5)), random.uniform(2, 7)
        velocity = random.uniform(0.6, 1.5) * np.exp(1j * random.uniform(0, math.tau))
        for offset_s in np.array([-4, 4]) / abs(velocity):
            point = middle + velocity * offset_s
            rows.append((at_s + offset_s, person, point.real, point.imag))
    return RecordedPeople(Tracks(np.array(rows)), 0, legs=True)


@pytest.mark.parametrize("seed", range(3))
def test_legs_with_nothing_behind_them_are_not_hit_and_leave_no_trail(seed):
    settings = Settings(sim_lidar={"range_max_m": 8})
    robot = GuardedRobot(floor(20, 20), (1, 2.5, 0), settings, seed)
    robot.world.scene.people = crowd(seed)
    robot.drive(Velocity(0.5, 0), 12)
    assert (robot.world.truth.x > 5, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize("y", [0.3, -0.1])
def test_a_dark_leg_is_kept_though_someone_walks_past_it_as_it_stops_returning(y):
    robot = GuardedRobot(floor(5, 6), (1, 3, 0))
    robot.world.scene.add_post(3, 3, diameter_m=0.1)
    robot.world.scene.darken((2.9, 2.9, 3.1, 3.1), returns_m=(0.7, math.inf))
    rows = np.array([(0, 1, 3.35, y), (5, 1, 3.35, y + 5), (99, 1, 3.35, y + 5)])
    robot.world.scene.people = RecordedPeople(Tracks(rows), 0, legs=True)
    robot.drive(Velocity(0.5, 0), 6)
    assert (robot.world.truth.x > 2.6, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize("leaves_s", [0.6, 1.0, 1.4])
def test_a_dark_post_that_someone_has_just_uncovered_is_no_footstep(leaves_s):
    robot = GuardedRobot(floor(5, 6), (1.4, 3, 0))
    robot.world.scene.add_post(3, 3, diameter_m=0.1)
    robot.world.scene.darken((2.9, 2.9, 3.1, 3.1), returns_m=(0.7, math.inf))
    rows = [(0, 1, 2.7, 3), (leaves_s, 1, 2.7, 3), (leaves_s + 2.5, 1, 2.7, 5.5), (99, 1, 2.7, 5.5)]
    robot.world.scene.people = RecordedPeople(Tracks(np.array(rows)), 0, legs=False)
    robot.restart()  # its first scan was of an empty room
    robot.drive(Velocity(0.5, 0), 4.4)
    assert (robot.world.truth.x > 2.6, robot.world.collisions) == (True, 0)


def past_a_dark_thing(robot, box, returns_m, through, velocity):
    """The robot drives at it from (1.2, 3). Someone is at a point just as it stops returning."""
    robot.world.scene.darken(box, returns_m)
    at_s = (1.8 - returns_m[0]) / 0.5 + 0.2
    rows = [(at_s + s, 1, *(np.array(through) + s * np.array(velocity))) for s in (-9, 9)]
    robot.world.scene.people = RecordedPeople(Tracks(np.array(rows)), 0, legs=True)
    robot.restart()
    robot.drive(Velocity(0.5, 0), 4.2)
    assert (robot.world.truth.x > 2.6, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize(
    ("through", "velocity", "range_m"),
    [
        ((3.3, 3.2), (0.5, -0.9), 12),
        ((2.7, 3), (0, -1.3), 3.5),
        ((3, 3.4), (0.8, 0), 3.5),
        ((3.2, 2.8), (0.4, 0.4), 3.5),
    ],
    ids=["with a wall behind it", "in front", "alongside", "slowly, and close"],
)
def test_a_dark_post_that_returns_for_a_moment_beside_a_walker_is_kept(through, velocity, range_m):
    robot = GuardedRobot(floor(9, 6), (1.2, 3, 0), Settings(sim_lidar={"range_max_m": range_m}))
    robot.world.scene.add_post(3, 3, diameter_m=0.08)
    past_a_dark_thing(robot, (2.95, 2.95, 3.05, 3.05), (0.7, 1.0), through, velocity)


@pytest.mark.parametrize(("x", "speed_mps"), [(2.6, 0.8), (2.7, -1.2)])
def test_a_dark_wall_that_shows_between_a_walkers_legs_is_kept_whole(x, speed_mps):
    robot = GuardedRobot(floor(6, 6, (3, 1.5, 3.1, 4.5)), (1.2, 3, 0))
    past_a_dark_thing(robot, (2.9, 1.4, 3.2, 4.6), (0.7, math.inf), (x, 3), (0, speed_mps))
    wall = 1.8 + 1j * np.linspace(-0.4, 0.4, 17)  # in the odometry frame
    points = robot.guard.perception.memory.obstacles @ (1, 1j)
    assert np.abs(wall[:, None] - points).min(axis=1).max() < 0.05
