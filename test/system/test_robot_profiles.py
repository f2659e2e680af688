"""Whole explorations, of small floor plans, by robots other than the default one."""

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.grid import OCCUPIED
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings
from qualia_core.settings.profiles import robot_profiles
from qualia_sim.bench import Trial
from qualia_sim.world import World
from support.floor_plans import floor, two_rooms


def trial_of(robot, plan, start, **disturbances):
    flags = {f"sim.{name}": value for name, value in disturbances.items()}
    settings = load_settings(flags=flags, robot=robot)
    return Trial(
        World.from_settings(plan, 0, settings, Pose2(*start)), settings, DEFAULT_PRIOR.risk()
    )


@pytest.mark.parametrize("robot", robot_profiles())
def test_every_profile_explores_through_a_door(robot):
    result = trial_of(robot, two_rooms(0.8), (1, 1, 0.4)).run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert result.coverage >= 0.98


def test_out_of_an_open_door_a_short_lidar_keeps_the_house_in_sight():
    walls = (20, 20, 23, 20.1), (20, 22.9, 23, 23), (20, 20, 20.1, 23), (22.9, 20, 23, 22)
    trial = trial_of("turtlebot3_burger", floor(43, 43, *walls), (21, 21, 0.4))
    while not trial.outcome:
        trial.tick()
        assert np.abs(np.subtract(trial.world.truth[:2], 21.5)).max() < 1.5 + 3.2
    assert trial.outcome.status == "completed"
    behind_the_house = trial.world.start.inverse().apply(np.array([(19.0, 21.5)]))
    assert trial.grid.at(behind_the_house) == 0


def test_speckle_and_dropouts_add_no_obstacles_and_little_delay():
    plan, start = two_rooms(0.8), (1, 1, 0.4)
    trial = trial_of("turtlebot3_burger", plan, start, speckle=0.01, dropouts=0.05)
    result = trial.run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert result.time_s < 1.5 * trial_of("turtlebot3_burger", plan, start).run().time_s
    drawn = trial.world.start.apply(trial.grid.centres(*np.nonzero(trial.grid.cells == OCCUPIED)))
    assert (
        np.count_nonzero(
            trial.world.walls.wall_distance_m()[plan.index(drawn.clip(0, (8, 4)))] > 0.2
        )
        <= 2
    )


@pytest.mark.parametrize("robot", ["turtlebot3_burger", "turtlebot4"])
@pytest.mark.parametrize("returns_m", [(0, 1), (0.7, np.inf)], ids=["dark", "vanishing"])
def test_a_dark_wall_ends_up_on_the_map_and_the_mission_completes(robot, returns_m):
    trial = trial_of(robot, two_rooms(0.8), (1, 1, 0.4))
    trial.world.scene.darken((4, 0.5, 4.2, 2.5), returns_m)
    trial.world.scene.darken((7.9, 1, 8.1, 3), returns_m)
    result = trial.run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert result.coverage >= 0.97
