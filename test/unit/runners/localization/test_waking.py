import math
import threading
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import waking
from benchmarks.waking import dock_of, last_pose_after, plan_of, settings_of
from benchmarks.wandering import Wanderer, carry_off, furnished
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.state.site import MapPose
from qualia_runners.localization import global_search, last_pose
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.localization.last_pose import LastPoseStore
from qualia_runners.localization.localizer import Localizer
from qualia_runners.localization.waking import Guesses, Source
from qualia_sim.world import World
from support.floor_plans import floor
from support.waiting import until

TWINS, NEXT_ROOM = plan_of("twins"), Pose2(waking.ROOM_PITCH_M)
IN_A_ROOM, BY_ITS_WALL = Pose2(8.3, 2.6, 0.7), Pose2(7.15, 3.0, math.pi)
HALL = floor(9, 6, (2, 1, 3, 1.6), (6, 4.4, 7, 5))  # the same when turned half round
SHORT_LIDAR = settings_of("turtlebot3_waffle", people=False)


def world_at(pose, plan=TWINS, seed=1, settings=SHORT_LIDAR):
    return World.from_settings(plan, seed, settings, pose)


def stored_at(pose, plan=TWINS):
    return last_pose_after(world_at(pose, plan, 0), plan, 0, stops=False)


def woken(world, grid=TWINS, kind=Localizer, **guesses):
    robot = Wanderer(world, kind(grid, guesses=Guesses(**guesses)))
    return robot, robot.stand(6).placed_m


@pytest.mark.parametrize("kind", [Localizer, ContinuedSlam])
@pytest.mark.parametrize("far", [Pose2(), Pose2(500_000, 5_400_000)], ids=["near", "in UTM"])
def test_it_wakes_where_it_stood_in_one_of_identical_rooms(kind, far):
    plan = replace(TWINS, origin=(far @ Pose2(*TWINS.origin))[:2])
    start = far @ IN_A_ROOM
    robot, errors_m = woken(world_at(start, plan), plan, kind, last=stored_at(start, plan))
    assert len(errors_m) == 6
    assert max(errors_m) < 0.03
    assert robot.localizer.source is Source.LAST_POSE


def test_without_a_guess_those_rooms_leave_it_lost():
    assert not woken(world_at(IN_A_ROOM))[1]


@pytest.mark.parametrize("aside", [Pose2(0.1), Pose2(0, -0.1), Pose2(yaw=0.1)])
def test_a_robot_that_was_carried_to_an_identical_room_is_not_believed(aside):
    assert not woken(world_at(NEXT_ROOM @ IN_A_ROOM @ aside), last=stored_at(IN_A_ROOM))[1]


@pytest.mark.parametrize("seed", range(2))
def test_nor_on_the_very_same_spot_if_that_room_has_one_more_cabinet(seed):
    assert not waking.in_a_twin_room("turtlebot3_waffle", seed, exactly=True).is_wrong


def test_furniture_that_came_overnight_does_not_matter():
    cells = TWINS.cells.copy()
    (bottom, top), (left, right) = TWINS.index(np.array([[9.2, 1.4], [10.0, 2.0]]))
    cells[bottom:top, left:right] = 100
    world = world_at(IN_A_ROOM, replace(TWINS, cells=cells))
    assert (cells != TWINS.cells).sum() > 50
    assert max(woken(world, last=stored_at(IN_A_ROOM))[1]) < 0.03


def test_a_robot_that_was_carried_somewhere_distinct_is_found_by_a_search():
    plan = plan_of("generated")
    world = World(plan, 0)
    last = last_pose_after(world, plan, 0, stops=False)
    carry_off(world, 0)
    robot, errors_m = woken(World(plan, 1, start=world.truth), plan, last=last)
    assert max(errors_m) < 0.03
    assert robot.localizer.source is Source.SEARCH


def test_odometry_that_went_on_says_how_far_the_robot_rolled():
    world = world_at(IN_A_ROOM)
    last = last_pose_after(world, TWINS, 0, stops=False)
    for velocity in [Velocity(0.2, 0)] * 15 + [Velocity()] * 5:
        Wanderer(world, None).observe(velocity)
    assert world.truth.distance_m(IN_A_ROOM) > 0.2
    assert max(woken(world, last=last)[1]) < 0.03


def test_the_stored_scan_vouches_for_moved_furniture_after_a_power_cut_on_the_way():
    cases = [{"guesses": False}, {}]
    lost, found = (waking.rebooted("nav2_depot", "pinkie", 3, stops=False, **c) for c in cases)
    assert lost.found_s is None
    assert found.found_s is not None
    assert not found.is_wrong


def test_a_short_lidar_needs_a_smaller_lead_over_other_places_near_its_last_pose():
    found = waking.rebooted("generated", "turtlebot3_waffle", 9, stops=False)
    assert found.found_s is not None
    assert not found.is_wrong


def test_a_pose_in_a_map_that_has_since_been_replaced_must_fit_the_new_one():
    last = stored_at(IN_A_ROOM)
    shifted = Grid(TWINS.cells, 0.05, (TWINS.origin[0] + 0.7, TWINS.origin[1] + 0.5))
    assert not woken(world_at(IN_A_ROOM), shifted, last=last)[1]
    assert max(woken(world_at(IN_A_ROOM), furnished(TWINS, 1), last=last)[1]) < 0.03


def on_a_dock(pose, shape="v"):
    settings = settings_of("pinkie", people=False, shape=shape, pose=tuple(pose))
    return world_at(pose, settings=settings), settings


@pytest.mark.parametrize("shape", ["v", "cradle"])
def test_it_wakes_on_a_dock_that_is_not_in_the_map(shape):
    dock = dock_of(*on_a_dock(BY_ITS_WALL, shape))
    robot, errors_m = woken(on_a_dock(BY_ITS_WALL, shape)[0], docks=[dock])
    assert max(errors_m) < 0.03
    assert robot.localizer.source is Source.DOCK
    elsewhere = world_at(NEXT_ROOM @ BY_ITS_WALL, settings=settings_of("pinkie", people=False))
    assert not woken(elsewhere, docks=[dock])[1]


def test_two_docks_that_look_alike_leave_it_lost_whichever_it_last_stood_on():
    poses = BY_ITS_WALL, NEXT_ROOM @ BY_ITS_WALL
    docks = [dock_of(*on_a_dock(pose)) for pose in poses]
    last = last_pose_after(on_a_dock(poses[0])[0], TWINS, 0, stops=False)
    assert not woken(on_a_dock(poses[1])[0], docks=docks, last=last)[1]


def test_a_running_robot_that_is_carried_to_its_dock_is_found_there():
    world, settings = on_a_dock(BY_ITS_WALL)
    dock, world.truth = dock_of(world, settings), Pose2(12, 0, 0)
    robot = Wanderer(world, Localizer(TWINS))
    robot.localizer.set_initial_pose(world.truth)
    robot.localizer.set_docks([dock])
    assert robot.stand(3).placed_m
    world.put_on_dock()
    assert robot.stand(20).errors_m[-1] < 0.03


@pytest.mark.parametrize("yaw", [1.0, None])
def test_an_initial_pose_needs_no_heading_and_overrules_a_stored_one_that_fits_no_better(yaw):
    last = stored_at(NEXT_ROOM @ IN_A_ROOM)
    robot, errors_m = woken(world_at(IN_A_ROOM), given=MapPose(x=8.8, y=2.2, yaw=yaw), last=last)
    assert max(errors_m) < 0.03
    assert not robot.localizer.take_refusal()


def test_a_place_without_a_heading_does_not_settle_a_symmetric_hall():
    world = World(HALL, 0, start=Pose2(4.5, 3, 0.3))
    assert not woken(world, HALL, given=MapPose(x=4.5, y=3))[1]


def test_a_wrong_initial_pose_is_refused_and_the_stored_one_is_used():
    given = MapPose(x=20, y=0, yaw=0)
    robot, errors_m = woken(world_at(IN_A_ROOM), given=given, last=stored_at(IN_A_ROOM))
    assert max(errors_m) < 0.03
    assert robot.localizer.take_refusal()


def test_a_refused_initial_pose_is_given_up():
    robot, _ = woken(World(HALL, 0, start=Pose2(1, 3, 0)), HALL, given=MapPose(x=4.5, y=3, yaw=1.6))
    assert not robot.stand(20).placed_m
    assert robot.localizer.take_refusal()
    assert not robot.go(20).placed_m
    assert not robot.localizer.take_refusal()


def test_a_dock_does_not_wait_for_a_long_search_which_is_cancelled(monkeypatch):
    has_begun, has_ended = threading.Event(), threading.Event()

    def endless_at_first(_reference, _points, is_wanted):
        if not has_begun.is_set():
            has_begun.set()
            until(lambda: not is_wanted(Pose2()), "the cancellation")
            has_ended.set()
        return []

    monkeypatch.setattr(global_search, "search_everywhere", endless_at_first)
    world, settings = on_a_dock(BY_ITS_WALL)
    robot = Wanderer(world, Localizer(TWINS, background=True))
    assert not robot.stand(1).placed_m
    assert has_begun.wait(30)
    robot.localizer.set_docks([dock_of(world, settings)])
    assert until(lambda: robot.stand(1).placed_m, "the dock")[0] < 0.03
    assert has_ended.is_set()
    robot.localizer.close()


def test_a_lost_robot_that_stands_searches_less_and_less_often(monkeypatch):
    searches = []
    monkeypatch.setattr(global_search, "search_everywhere", lambda *_: searches.append(1) or [])
    robot = Wanderer(world_at(IN_A_ROOM), Localizer(TWINS))
    observation = robot.observe(Velocity())
    for _ in range(700):
        robot.localizer.track(observation)
    assert 3 < len(searches) < 9


def test_the_pose_is_stored_at_rest_and_each_second_on_its_way_and_never_while_parked(
    tmp_path, monkeypatch
):
    writes, write = [], last_pose.write_atomically
    monkeypatch.setattr(last_pose, "write_atomically", lambda *a: writes.append(write(*a)))
    store = LastPoseStore(tmp_path / "last.json", HALL)
    robot = Wanderer(World(HALL, 0, start=Pose2(1, 3, 0)), Localizer(HALL, Pose2(1, 3, 0)))

    def go(scans, velocity):
        for _ in range(scans):
            observation = robot.observe(velocity)
            store.update(observation, robot.localizer.track(observation))

    go(100, Velocity(0.5, 0))
    assert store.load().map_from_base.distance_m(robot.truth) <= 0.5
    go(30, Velocity())
    assert store.load().map_from_base.distance_m(robot.truth) < 0.03
    on_its_way = len(writes)
    go(100, Velocity())
    assert len(writes) == on_its_way <= 13


@pytest.mark.parametrize("damage", [lambda _: "", lambda text: text.replace("8.3", "1e300", 1)])
def test_a_damaged_file_is_no_guess(tmp_path, damage):
    last = stored_at(IN_A_ROOM).model_copy(update={"map_from_base": IN_A_ROOM})
    (tmp_path / "last.json").write_text(damage(last.model_dump_json()))
    assert LastPoseStore(tmp_path / "last.json").load() is None
