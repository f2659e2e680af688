import math

import numpy as np
import pytest

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Odometry, RawScan
from qualia_core.settings.robot import Disturbances
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.floor_plans import floor, two_rooms

AHEAD = Velocity(0.5, 0)


def world_in(plan, start=(1, 1, 0), **disturbances):
    return World(plan, 0, Disturbances(**disturbances), start=Pose2(*start))


def run(world, seconds, velocity=None):
    readings = []
    for _ in range(round(seconds * 20)):
        if velocity is not None:
            world.command(velocity)
        readings += world.step()
    return readings


def test_a_seed_repeats_exactly_and_another_differs():
    def ranges(seed):
        world = World(generate(0), seed, Disturbances.everything())
        return run(world, 3, Velocity(0.2, 0.5))[-1].ranges

    np.testing.assert_array_equal(ranges(1), ranges(1))
    assert not np.array_equal(ranges(1), ranges(2), equal_nan=True)


def test_each_scan_follows_odometry_with_its_stamp():
    readings = run(world_in(floor(4, 4)), 1)
    assert [type(reading) for reading in readings] == [Odometry, Odometry, RawScan] * 10
    assert all(readings[i].stamp_ns == readings[i - 1].stamp_ns for i in range(2, 30, 3))


@pytest.mark.parametrize("cell_m", [0.025, 0.05, 0.1])
def test_the_lidar_measures_from_its_mount_and_gives_infinity_past_its_range(cell_m):
    ranges = run(world_in(floor(20, 3, cell_m=cell_m)), 0.1)[-1].ranges
    assert ranges[[0, 90, 270]] == pytest.approx([1.05, 1, 2], abs=0.04)
    assert ranges[180] == math.inf


def test_unknown_cells_and_the_images_edge_are_walls():
    cells = np.full((40, 60), FREE, np.int8)
    cells[:, 50:] = UNKNOWN
    ranges = run(world_in(Grid(cells, 0.05, (0, 0))), 0.1)[-1].ranges
    assert ranges[[180, 270]] == pytest.approx([1.45, 1], abs=0.04)


def test_the_base_keeps_to_its_limits_and_odometry_drifts():
    world = world_in(floor(24, 20), (1, 10, 0))
    odometry = [each for each in run(world, 40, Velocity(9, 0)) if isinstance(each, Odometry)]
    speeds = [each.velocity.linear_mps for each in odometry]
    assert (max(speeds), np.diff(speeds).max()) == pytest.approx((0.5, 0.05))
    assert 0.05 < (world.start @ odometry[-1].pose).distance_m(world.truth) < 6


def test_pushing_on_a_wall_is_one_collision_and_the_wheels_keep_turning():
    world = world_in(floor(2, 2))
    odometry = run(world, 5, AHEAD)[-2]
    assert world.collisions == 1
    assert world.truth.x == pytest.approx(1.79, abs=0.02)
    assert odometry.pose.x > 2
    run(world, 2, Velocity(-0.3, 0))
    run(world, 4, AHEAD)
    assert world.collisions == 2


def test_the_start_is_in_the_largest_region_that_the_robot_fits():
    plan = floor(8, 3, (2, 0, 2.2, 1.4), (2, 1.7, 2.2, 3))
    starts = [World(plan, seed).start for seed in range(12)]
    assert min(start.x for start in starts) > 2.5
    assert len(set(starts)) == 12


def test_a_plan_with_no_room_is_refused():
    with pytest.raises(QualiaError, match="wide enough"):
        World(floor(5, 0.3), 0)


@pytest.mark.parametrize(("holds", "coasts_m"), [(False, 0.25), (True, 1.5)])
def test_the_base_holds_its_last_command_for_a_while(holds, coasts_m):
    world = world_in(floor(5, 2), holds_command=holds)
    world.command(AHEAD)
    run(world, 5)
    assert world.distance_m == pytest.approx(coasts_m, rel=0.05)


@pytest.mark.parametrize(
    ("disturbance", "seconds", "velocity"),
    [("dead_band", 2, Velocity(0.04, 0.15)), ("latency", 0.2, AHEAD)],
)
def test_a_dead_band_or_latency_swallows_a_command(disturbance, seconds, velocity):
    for enabled in (False, True):
        world = world_in(floor(3, 2), **{disturbance: enabled})
        run(world, seconds, velocity)
        assert (world.truth == world.start) == enabled


def test_a_skidding_base_turns_less_than_its_odometry():
    world = world_in(floor(3, 3), skid=True)
    odometry = run(world, 2, Velocity(0, 1))[-2]
    assert world.truth.yaw / odometry.pose.yaw == pytest.approx(0.85, abs=0.06)


def test_a_blind_rear_is_ninety_degrees_of_nan():
    ranges = run(world_in(floor(3, 3), blind_rear=True), 0.1)[-1].ranges
    assert np.isnan(ranges[:45]).all()
    assert np.isfinite(ranges[46:315]).all()


def test_the_base_follows_a_command_late_and_slowly_and_turns_short():
    world = world_in(floor(3, 3), command_delay_s=0.1, response_lag_s=0.4, turn_fraction=0.5)
    odometry = [each for each in run(world, 4, Velocity(0, 1)) if isinstance(each, Odometry)]
    turning = [each.velocity.angular_radps for each in odometry]
    assert turning[:2] == [0, 0]
    assert (turning[9], turning[-1]) == (pytest.approx(1 - 1 / math.e), 1)
    assert world.truth.yaw == pytest.approx(0.5 * sum(turning) / 20, rel=0.05)


def test_a_door_shuts_as_the_robot_comes_up_and_opens_again():
    worlds = (
        World(two_rooms(), seed, Disturbances(closing_doors=True), start=Pose2(1, 2.85, 0))
        for seed in range(9)
    )
    world = next(world for world in worlds if world.doors.doors)
    assert run(world, 0.1)[-1].ranges[180] > 6
    assert run(world, 4, AHEAD)[-1].ranges[180] < 1.5
    assert run(world, 15)[-1].ranges[180] < 1.5
    assert run(world, 5)[-1].ranges[180] > 4
