import math

import numpy as np
import pytest
from scipy import ndimage

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR, BeliefRisk
from qualia_core.geometry.grid import OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2, wrap
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.path import arc_lengths_m
from qualia_sim.raycast import Walls
from support.floor_plans import cells_of, floor, two_rooms
from support.planning import costmap_of, plan_path, tree_from

OFF, BOLD, WARY = BeliefRisk(), DEFAULT_PRIOR.risk(0.25), DEFAULT_PRIOR.risk(4)


def path_between(grid, start, goal, risk=OFF, **fields):
    path = plan_path(costmap_of(grid, start, risk, **fields), goal)
    return None if isinstance(path, Failure) else path.points


def clearances_m(plan, path):
    return np.array([Walls(plan).clearance_m(x, y, 2) for x, y in path])


def test_clearance_is_the_exact_distance_transform():
    solid = np.random.default_rng(0).random((70, 90)) < 0.002
    costmap = costmap_of(Grid((solid * OCCUPIED).astype(np.int8), 0.05, (0, 0)), (-9, -9))
    exact_m = np.minimum(ndimage.distance_transform_edt(~solid) * 0.05, 1)
    np.testing.assert_allclose(costmap.clearance_m[2:-2, 2:-2], exact_m, atol=1e-6)


def test_in_the_open_a_path_is_straight_and_ends_on_the_goal():
    path = path_between(floor(10, 6), (1.5, 1.5), (8.43, 4.11))
    assert path[[0, -1]] == pytest.approx(np.array([(1.5, 1.5), (8.43, 4.11)]))
    assert arc_lengths_m(path)[-1] == pytest.approx(math.hypot(6.93, 2.61), rel=0.002)


@pytest.mark.parametrize("cell_m", [0.02, 0.03, 0.05, 0.1])
@pytest.mark.parametrize("degrees", [0, 17, 45, 70])
def test_a_path_goes_smoothly_through_a_narrow_door_at_any_angle_and_resolution(cell_m, degrees):
    plan, turn = two_rooms(0.7, cell_m=0.01), Pose2(0.013, 0.027, math.radians(degrees))
    shape = round(20 / cell_m), round(20 / cell_m)
    grid = Grid(np.empty(shape, np.int8), cell_m, (-10, -10))
    centres = grid.centres(*np.indices(shape).reshape(2, -1))
    grid.cells.flat = plan.at(turn.inverse().apply(centres))
    grid.cells[grid.cells == UNKNOWN] = OCCUPIED
    start, goal = turn.apply(np.array([(2.0, 0.8), (6.0, 0.8)]))
    path = path_between(grid, start, goal)
    assert clearances_m(plan, turn.inverse().apply(path)).min() > 0.25
    headings = np.arctan2(*np.diff(path, axis=0).T)
    assert np.abs(wrap(np.diff(headings))).max() < 0.45


def test_there_is_no_path_through_a_gap_narrower_than_the_robot_nor_off_the_map():
    assert path_between(two_rooms(0.35), (2, 1), (6, 1)) is None
    assert path_between(two_rooms(), (2, 1), (60, 1)) is None
    assert path_between(two_rooms(), (-20, 1), (2, 1)) is None


def test_a_path_keeps_to_floor_that_has_been_seen():
    grid = floor(8, 4)
    grid.cells[cells_of(grid, (3, 0, 5, 2.5))] = UNKNOWN
    for risk in (OFF, WARY):
        assert (grid.at(path_between(grid, (1, 1), (7, 1), risk)) != UNKNOWN).all()


def test_a_robot_against_a_wall_is_led_away_from_it_and_not_through_it():
    plan = floor(6, 4, (0, 2, 5, 2.05))
    path = path_between(plan, (1, 1.8), (1, 3))
    assert path[:, 0].max() > 5
    assert clearances_m(plan, path[4:]).min() > 0.27


def test_what_the_lidar_sees_overrules_the_map_both_ways():
    door = np.column_stack((np.full(15, 4.1), np.linspace(2.5, 3.2, 15)))
    assert path_between(two_rooms(), (2, 1), (6, 1), obstacles=door) is None
    drawn_shut = two_rooms()
    drawn_shut.cells[drawn_shut.index(door)] = OCCUPIED
    assert path_between(drawn_shut, (2, 1), (6, 1)) is None
    assert path_between(drawn_shut, (2, 1), (6, 1), cleared=door[3:-3]) is not None


def test_belief_risk_changes_the_route_from_a_narrow_passage_to_a_wide_one():
    plan = floor(12, 7, (4, 0, 8, 1), (4, 2, 8, 4))
    bold, wary = (path_between(plan, (1.5, 1.5), (10.5, 1.5), risk) for risk in (BOLD, WARY))
    assert bold[:, 1].max() < 2 < 4 < wary[:, 1].max()
    assert clearances_m(plan, wary).min() > clearances_m(plan, bold).min() + 0.2


def test_belief_risk_buys_distance_from_unseen_space():
    grid = floor(10, 5)
    grid.cells[cells_of(grid, (0, 0, 10, 2))] = UNKNOWN
    off, wary = (path_between(grid, (1, 2.2), (9, 2.2), risk) for risk in (OFF, WARY))
    assert off[:, 1].max() < 2.3
    assert wary[:, 1].max() > 2.7


def test_costs_between_stops_go_round_walls():
    search = tree_from(floor(8, 4, (4, 0, 4.05, 3)), (1, 1))
    places, _ = search.reachable()
    stops = [places[np.hypot(*(places - stop).T).argmin()] for stop in [(3, 1), (5, 1), (7, 1)]]
    between_m = search.costs_between(np.array(stops))
    assert 5 < between_m[0, 1] == between_m[1, 0] < 7
    assert between_m[1, 2] == pytest.approx(2, abs=0.35)


def test_costs_between_stops_may_cross_the_unknown():
    grid = floor(8, 8, (4, 2, 4.05, 7))
    grid.cells[cells_of(grid, (3.5, 0, 4.5, 2))] = UNKNOWN
    search = tree_from(grid, (1, 1))
    places, _ = search.reachable()
    stops = [places[np.hypot(*(places - stop).T).argmin()] for stop in [(3, 1), (5, 1)]]
    assert search.costs_between(np.array(stops))[0, 1] == pytest.approx(3, abs=0.6)


def test_a_short_lidar_crosses_a_wide_hall_along_its_walls_and_a_post_is_no_wall():
    hall = floor(14, 14, (6.9, 6.9, 7, 7))

    def furthest_from_a_wall_m(range_m):
        path = path_between(hall, (1, 7), (13, 7), landmarks=Landmarks(hall, range_m))
        return np.minimum(path, 14 - path).min(axis=1).max()

    assert furthest_from_a_wall_m(12) > 6
    assert furthest_from_a_wall_m(3.5) < 3.3


def test_a_path_has_headings_along_it_and_ends_with_the_goals():
    path = plan_path(costmap_of(floor(6, 6), (1.5, 1.5)), (4.5, 4.5), yaw=-2.0)
    assert path.yaws[:-1] == pytest.approx(math.pi / 4, abs=0.02)
    assert (path.yaws[-1], set(path.directions)) == (-2, {1})


def test_a_failure_says_which_it_is():
    costmap = costmap_of(floor(8, 4, (4, 0, 5, 4)), (1, 1))
    failures = [plan_path(costmap, goal) for goal in ((7, 1), (4.5, 2), (60, 1))]
    assert failures == [Failure.NO_PATH, Failure.GOAL_IN_OBSTACLE, Failure.GOAL_OFF_MAP]
