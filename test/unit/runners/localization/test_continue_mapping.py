from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drives import SPARSE, corridors, drive, path_through
from benchmarks.wandering import Crowd, Wanderer, carry_off, resampled
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.prior_map import PriorMapMapper
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.floor_plans import cells_of, floor

OFFICE = generate(1)
PLAN = floor(16, 5, (2, 0, 3, 1), (5, 4, 5.5, 5), (1, 3, 1.4, 3.4), (10, 0, 11, 1), (13, 4, 14, 5))
WEST_END = replace(PLAN, cells=PLAN.cells[:, :150])
EASTWARD = Velocity(0.5, 0)


def only(plan, box):
    part = replace(plan, cells=np.full_like(plan.cells, UNKNOWN))
    part.cells[cells_of(plan, box)] = plan.cells[cells_of(plan, box)]
    return part


def drawn(slam, old):
    mapper = PriorMapMapper(old)
    assert mapper.apply(slam.whole_graph())
    return mapper.grid()


def centres_of(grid, value):
    return grid.centres(*np.nonzero(grid.cells == value))


def extending(old, *arguments, **options):
    robot = Wanderer(
        World(PLAN, 0, start=Pose2(3, 2.5, 0)), ContinuedSlam(old, *arguments), **options
    )
    robot.localizer.set_initial_pose(robot.truth)
    robot.stand(5)
    return robot


@pytest.mark.parametrize(("cell_m", "frame"), [(0.05, Pose2()), (0.08, Pose2(-31.013, 7.5, 0.4))])
def test_new_floor_is_mapped_in_the_old_frame_and_the_old_cells_stay(cell_m, frame):
    old = resampled(WEST_END, cell_m, frame)
    robot = extending(old, map_from_plan=frame)
    assert np.max(robot.go(220, EASTWARD).errors_m) < 0.06
    robot.localizer.finish()

    grid = drawn(robot.localizer, old)
    assert np.mean(grid.at(frame.apply(centres_of(PLAN, FREE))) == FREE) > 0.96
    assert np.mean(grid.at(centres_of(old, FREE)) == FREE) > 0.99
    assert np.mean(grid.at(centres_of(old, OCCUPIED)) == OCCUPIED) > 0.9


def test_a_long_loop_is_closed_against_the_old_map_which_does_not_move():
    walls, route = corridors([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (1, 0)], 30, seed=1)
    x, y = route[0]
    old = only(walls.plan, (x - 2, y - 2, x + 12, y + 8))
    trip = drive(walls, path_through(route, SPARSE), SPARSE, seed=1)
    slam = ContinuedSlam(old)
    before = slam.whole_graph().poses
    slam.set_initial_pose(trip.truth[0])
    estimates = [slam.track(observation) for observation in trip.observations]
    trajectory = dict(slam.finish())

    assert not any(estimate.lost for estimate in estimates)
    assert slam.loops_closed
    assert slam.whole_graph().poses[: len(before)] == pytest.approx(before, abs=1e-3)
    back = [i for i, pose in enumerate(trip.truth) if pose.distance_m(trip.truth[0]) < 5][-10:]
    assert max(trajectory[estimates[i].stamp_ns].distance_m(trip.truth[i]) for i in back) < 0.05


def test_nothing_is_mapped_until_the_robot_is_found():
    robot = Wanderer(World(generate(2), 0), ContinuedSlam(OFFICE))
    assert not robot.stand(20).placed_m
    assert np.array_equal(
        drawn(robot.localizer, OFFICE).at(centres_of(OFFICE, FREE)),
        OFFICE.cells[OFFICE.cells == FREE],
    )
    assert not any(len(scan.ranges) for scan in robot.localizer.whole_graph().scans)


@pytest.mark.parametrize("seed", range(3))
def test_a_kidnap_does_not_corrupt_the_map(seed):
    robot = Wanderer(World(OFFICE, seed), ContinuedSlam(OFFICE))
    assert robot.stand(10).placed_m
    robot.go(20)
    carry_off(robot.world, seed)
    errors_m = robot.go(60).errors_m
    assert np.isnan(errors_m[:5]).any()
    assert errors_m[-1] < 0.05
    assert np.mean(drawn(robot.localizer, OFFICE).at(centres_of(OFFICE, FREE)) == FREE) > 0.995


def test_neither_a_crowd_nor_a_restart_on_new_floor_loses_the_robot(tmp_path):
    robot = extending(WEST_END, None, tmp_path / "graph.sqlite")
    robot.go(150, EASTWARD)
    robot.world.scene.people = Crowd(12, 0.7, seed=0)
    assert np.max(robot.stand(40).errors_m) < 0.08
    robot.world.scene.people = None
    robot.localizer.close()
    keyframes = len(robot.localizer.whole_graph().poses)

    again = ContinuedSlam(WEST_END, robot.estimate.map_from_odom, tmp_path / "graph.sqlite")
    with closing(again) as robot.localizer:
        assert len(again.whole_graph().poses) == keyframes
        assert np.max(robot.go(70, EASTWARD).errors_m) < 0.08
        assert len(again.whole_graph().poses) > keyframes


def test_the_old_cells_come_back_where_a_keyframe_moves_off():
    world = World(floor(2, 2), 0, start=Pose2(1, 1, 0))
    scan = Wanderer(world, None).observe(Velocity()).scan
    mapper, floor_cells = PriorMapMapper(WEST_END), centres_of(WEST_END, FREE)
    mapper.apply(GraphUpdate(0, (scan,) * 3, 0, np.tile([4.0, 2.5, 0.0], (3, 1))))
    assert (mapper.grid().at(floor_cells) == OCCUPIED).any()
    mapper.apply(GraphUpdate(3, (), 0, np.tile([-9.0, -7.0, 0.0], (3, 1))))
    assert (mapper.grid().at(floor_cells) == FREE).all()
    assert (mapper.grid().at(centres_of(WEST_END, OCCUPIED)) == OCCUPIED).all()
    assert mapper.grid().at(np.array([[-9.0, -7.0]])) == FREE
