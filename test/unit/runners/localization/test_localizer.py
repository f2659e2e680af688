import math
import threading
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drives import building, twin_rooms
from benchmarks.wandering import Crowd, Wanderer, carry_off, furnished, resampled
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.scans import Observation
from qualia_core.settings.robot import Disturbances
from qualia_runners.localization import global_search
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.localization.localizer import Localizer
from qualia_runners.localization.pose_log import PoseLog
from qualia_runners.slam.slam import LostReason
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.floor_plans import floor
from support.waiting import until

OFFICE = generate(1)
BUSY = Disturbances(people=True, closing_doors=True)
HALL = floor(9, 6, (2, 1, 3, 1.6), (6, 4.4, 7, 5))  # the same when turned half round
IN_THE_HALL = Pose2(4.5, 3.0, 0.3)


def started(plan, seed=0, disturbances=BUSY, *, grid=None, start=None, **options):
    return Wanderer(
        World(plan, seed, disturbances, start=start), Localizer(grid or plan), **options
    )


def initialized(robot):
    robot.localizer.set_initial_pose(robot.truth)
    assert robot.stand(2).placed_m
    return robot


@pytest.mark.parametrize("seed", range(4))
def test_a_standing_robot_is_found_and_then_tracked_among_people(seed):
    robot = started(OFFICE, seed)
    assert robot.stand(10).placed_m
    record = robot.go(100)
    assert len(record.placed_m) == 100
    assert max(record.placed_m) < 0.04
    assert robot.estimate.map_from_base.yaw == pytest.approx(robot.truth.yaw, abs=0.02)


def test_a_180_degree_lidar_is_enough_with_moved_furniture():
    robot = started(furnished(OFFICE, 1), 1, grid=furnished(OFFICE, 2), field_deg=180)
    robot.stand(1)
    record = robot.go(250)
    assert record.found_after < 150
    assert record.losses == 0
    assert max(record.placed_m) < 0.05


@pytest.mark.parametrize(("cell_m", "yaw"), [(0.02, 0.0), (0.05, 0.5), (0.1, 0.0), (0.15, -2.0)])
def test_a_map_may_have_any_resolution_and_lie_at_any_angle(cell_m, yaw):
    map_from_plan = Pose2(-300.0, 41.3, yaw)
    robot = started(
        OFFICE, grid=resampled(OFFICE, cell_m, map_from_plan), map_from_plan=map_from_plan
    )
    assert robot.stand(10).placed_m
    assert max(robot.go(50).placed_m) < 0.03 + cell_m / 2


def test_a_robot_is_tracked_far_from_the_corner_of_a_long_map():
    long = Grid(np.pad(OFFICE.cells, ((0, 0), (4000, 0)), constant_values=-1), 0.05, (-200.0, 0.0))
    assert max(started(OFFICE, grid=long).stand(10).placed_m) < 0.03


@pytest.mark.parametrize("start", [IN_THE_HALL, Pose2(1, 4, 2)])
def test_a_symmetric_hall_stays_ambiguous(start):
    robot = started(HALL, start=start)
    assert not robot.stand(10).placed_m + robot.go(60).placed_m
    assert robot.localizer.why_lost is LostReason.AMBIGUOUS


def test_one_of_identical_rooms_is_identified_only_from_outside_it():
    walls, _ = twin_rooms(rooms=4, approach_m=6)
    robot = started(walls.plan, disturbances=Disturbances(), start=Pose2(10, 4, -math.pi / 2))
    assert not robot.stand(20).placed_m
    robot.go(100, Velocity(0.4, 0))
    robot.go(16, Velocity(0, -1))
    record = robot.go(100, Velocity(0.5, 0))
    assert max(record.placed_m) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_the_wrong_building_is_not_recognised(seed):
    robot = started(generate(10 + seed), seed, grid=OFFICE)
    assert not robot.stand(5).placed_m + robot.go(40).placed_m


def test_a_rough_initial_pose_resolves_an_ambiguity_and_a_wrong_one_changes_nothing():
    robot = started(HALL, start=IN_THE_HALL)
    robot.localizer.set_initial_pose(IN_THE_HALL @ Pose2(0.8, -0.6, 0.5))
    assert robot.stand(3).errors_m[-1] < 0.03
    assert not robot.localizer.take_refusal()

    robot.localizer.set_initial_pose(Pose2(1.0, 3.0, 1.8))
    assert np.max(robot.stand(25).errors_m) < 0.03
    assert robot.localizer.take_refusal()


def test_an_initial_pose_in_a_featureless_corridor_keeps_its_covariance_along_it():
    robot = started(
        building([(0, 0, 60, 2)]).plan, disturbances=Disturbances(), start=Pose2(30, 1, 0)
    )
    robot.localizer.set_initial_pose(Pose2(30.2, 1.3, 0.1))
    robot.stand(10)
    x, y, _ = robot.estimate.map_from_base
    sigma_x, sigma_y, _ = np.sqrt(np.diag(robot.estimate.covariance))
    assert (x, y) == pytest.approx((30.2, 1.0), abs=0.03)
    assert sigma_x > 0.2 > 0.05 > sigma_y


@pytest.mark.parametrize("seed", range(6))
def test_a_kidnapped_robot_reports_lost_and_relocalizes(seed):
    robot = initialized(started(OFFICE, seed, field_deg=180 if seed % 2 else 360))
    robot.go(15)
    carry_off(robot.world, seed)
    errors_m = robot.go(60).errors_m
    assert np.isnan(errors_m[:5]).any()
    assert not np.any(np.array(errors_m[5:]) > 0.05)
    assert errors_m[-1] < 0.05


@pytest.mark.parametrize(("count", "nearest_m"), [(6, 0.6), (14, 0.8), (30, 2.0)])
def test_a_crowd_does_not_make_the_robot_lost(count, nearest_m):
    robot = initialized(started(HALL, start=IN_THE_HALL))
    robot.world.scene.people = Crowd(count, nearest_m, seed=0)
    errors_m = robot.stand(30).errors_m + robot.go(50, Velocity(0.2, 0.3)).errors_m
    robot.world.scene.people = None
    assert np.max(errors_m) < 0.1
    assert robot.stand(10).errors_m[-1] < 0.03


def test_a_robot_that_leaves_the_map_soon_reports_lost():
    plan = floor(30, 4, (2, 0, 3, 1), (5, 3, 5.5, 4))
    robot = started(plan, grid=replace(plan, cells=plan.cells[:, :140]), start=Pose2(4, 2, 0))
    initialized(robot).world.scene.people = None
    while robot.go(1, Velocity(0.5, 0)).placed_m:
        assert robot.truth.x < 25
    assert robot.localizer.why_lost is LostReason.OFF_MAP
    assert robot.truth.x > 8
    assert robot.estimate.map_from_base.distance_m(robot.truth) < 0.3


@pytest.mark.parametrize("odometry", ["none", "reset"])
def test_scans_alone_are_enough_when_odometry_fails(odometry):
    robot = started(OFFICE)
    for scan in range(60):
        observation = robot.observe(Velocity(0.05, 0.5))
        jump = Pose2(3, -2, 1) if scan < 30 else Pose2()
        wheels = None if odometry == "none" else jump @ observation.odom_from_base
        estimate = robot.localizer.track(Observation(observation.scan, wheels))
        assert not estimate.lost
        assert estimate.map_from_base.distance_m(robot.truth) < 0.04


def test_a_restart_continues_in_an_ambiguous_place_unless_it_was_lost(tmp_path):
    robot, log = initialized(started(HALL, start=IN_THE_HALL)), PoseLog(tmp_path)
    assert log.map_from_odom() is None
    robot.go(20)
    log.append(robot.estimate)
    for _ in range(30):
        robot.observe(Velocity(0.2, 0.8))
    robot.localizer = Localizer(HALL, PoseLog(tmp_path).map_from_odom())
    assert np.max(robot.go(30).errors_m) < 0.05

    log.append(replace(robot.estimate, lost=True))
    assert log.map_from_odom() is None
    assert len(log.trajectory()) == 1


def test_tracking_continues_during_a_search_and_its_result_is_moved_to_the_newest_scan(monkeypatch):
    may_answer, search = threading.Event(), global_search.search_everywhere
    monkeypatch.setattr(
        global_search, "search_everywhere", lambda *a: may_answer.wait(60) and search(*a)
    )
    robot = Wanderer(World(OFFICE, 0), Localizer(OFFICE, background=True))
    assert not robot.stand(1).placed_m + robot.go(40).placed_m
    may_answer.set()
    assert until(lambda: robot.stand(1).placed_m, "the search")[0] < 0.05
    robot.localizer.close()


NEARLY_SYMMETRIC = floor(9, 6, (2, 1, 3, 1.6), (6, 4.4, 7, 5), (0, 2.6, 0.3, 3.4))


@pytest.mark.parametrize("kind", [Localizer, ContinuedSlam])
@pytest.mark.parametrize("plan", [HALL, NEARLY_SYMMETRIC], ids=["as well", "nearly as well"])
def test_a_stale_initial_pose_does_not_override_a_pose_that_matches(plan, kind):
    start, turned_round = Pose2(3.75, 3.0, 0.3), Pose2(5.25, 3.0, 0.3 - math.pi)
    robot = initialized(Wanderer(World(plan, 0, start=start), kind(plan)))
    robot.stand(10)
    robot.localizer.set_initial_pose(turned_round)
    assert np.max(robot.stand(25).errors_m) < 0.05
    assert robot.localizer.take_refusal()

    robot.localizer.set_initial_pose(start @ Pose2(0.3, 0.2, 0.1))
    assert np.max(robot.stand(25).errors_m) < 0.05
    assert not robot.localizer.take_refusal()


def test_an_initial_pose_that_matches_better_corrects_a_wrong_pose_immediately(monkeypatch):
    # A search may take long in a large map.
    monkeypatch.setattr(global_search, "search_everywhere", lambda *_: [])
    plan = floor(9, 6, (2, 1, 3, 1.6), (6, 4.4, 7, 5), (0, 2, 0.5, 4))
    robot = started(plan, disturbances=Disturbances(), start=Pose2(3.75, 3.0, 0.3))
    robot.localizer.set_initial_pose(Pose2(5.25, 3.0, 0.3 - math.pi))
    assert robot.stand(5).errors_m[-1] > 1
    robot.localizer.set_initial_pose(robot.truth)
    assert robot.stand(1).errors_m[-1] < 0.05
