"""The planner over headings. Its paths are swept by shapely against the true walls."""

import math

import numpy as np
import pytest
import shapely

from qualia_core.geometry.grid import UNKNOWN
from qualia_core.geometry.pose import Pose2, wrap
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.path import FORWARD, REVERSE, Path
from support.tight_places import (
    CART,
    CORRIDOR,
    FORK,
    REAR_AXLE_CART,
    Place,
    aisle,
    corner,
    door,
    plan,
    server_for,
    stops,
)

UP, BACK = math.pi / 2, math.pi
GUARD_M = 0.04
ROOM = 0, 0, 5, 4
BEND_THAT_ONLY_A_DISC_PASSES = [(0, 0, 3, 0.6), (2.4, 0, 3, 3)]


def trip(place, start, goal, corners=CART, *, grid=None, least_m=GUARD_M, **situation):
    """A path that the robot can drive from its pose, clear of the walls; or a failure."""
    start = place.pose(*start)
    path = plan(server_for(corners, grid or place.drawn()), start, place.goal(*goal), **situation)
    if isinstance(path, Path):
        assert (*path.points[0], wrap(path.yaws[0] - start.yaw)) == pytest.approx((*start[:2], 0))
        turns = wrap(np.diff(path.yaws))
        steps = np.diff(path.points @ (1, 1j)) * np.exp(-1j * (path.yaws[:-1] + turns / 2))
        assert abs(steps).max() <= 0.1 + 1e-9
        assert abs(turns).max() <= 0.3 + 1e-9
        assert abs(steps.imag).max() < 0.01
        assert (steps.real * path.directions[:-1]).min() > -0.005
        gaps_m, rotating = place.gaps_m(path, corners)
        assert gaps_m.min() > least_m
        assert gaps_m[rotating].min(initial=1) > least_m + 0.02
    return path


def off_goal(place, path, goal):
    goal = place.goal(*goal)
    return math.dist(path.points[-1], (goal.x, goal.y)), abs(wrap(path.yaws[-1] - (goal.yaw or 0)))


@pytest.mark.parametrize("corners", [CART, REAR_AXLE_CART, FORK])
@pytest.mark.parametrize(
    ("boxes", "start", "goal", "most_stops"),
    [
        (door(), (0.8, 0.6, 0), (2.3, 3, BACK), 1),
        (door(), (3.6, 3, -1), (5, 0.6, 0), 1),
        (aisle(), (0.8, 0.6, 0), (3, 3, UP), 0),
        (aisle(), (0.8, 0.6, 0), (3, 3, -UP), 3),
        (aisle(), (3, 3, UP), (0.8, 0.6, BACK), 3),
        (corner(), (0.6, 0.45, 0), (2.55, 2.3, UP), 0),
    ],
    ids=["door in", "door out", "aisle in", "aisle in reverse", "aisle out", "corner"],
)
def test_tight_places_at_any_angle_to_the_grid(boxes, start, goal, most_stops, corners):
    for seed in range(3):
        place = Place.anywhere(boxes, seed)
        path = trip(place, start, goal, corners, grid=place.mapped(seed) if seed else None)
        assert off_goal(place, path, goal) == pytest.approx((0, 0), abs=1e-6)
        assert stops(path) <= most_stops


@pytest.mark.parametrize("seed", range(4))
def test_a_door_that_the_map_draws_3_cm_too_narrow_on_each_side(seed):
    place = Place.anywhere(door(), seed)
    narrow = Place(door(0.65 - 2 * 0.03), place.frame).drawn()
    assert isinstance(trip(place, (0.8, 0.6, 0), (3, 3), grid=narrow), Path)


@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_turn_round_where_the_guard_would_refuse(seed):
    """The corners would clear the walls of this aisle by 3.7 cm."""
    place = Place.anywhere(aisle(0.9), seed)
    grid = place.mapped(seed)
    assert trip(place, (3, 3, UP), (5, 0.6), grid=grid, reverse_cost=20).directions[0] == REVERSE
    assert trip(place, (3, 3, UP), (5, 0.6), grid=grid, reverse_cost=math.inf) is Failure.NO_PATH


@pytest.mark.parametrize(
    ("behind_m", "reverse_cost", "direction"),
    [(0.9, 2, REVERSE), (0.9, 10, FORWARD), (0.9, math.inf, FORWARD), (4, 2, FORWARD)],
)
def test_reversing_has_a_price(behind_m, reverse_cost, direction):
    place = Place.anywhere([CORRIDOR], 0)
    path = trip(place, (5, 0.6, 0), (5 - behind_m, 0.6), reverse_cost=reverse_cost)
    assert set(path.directions) == {direction}


def test_it_curves_away_in_place_of_a_small_first_rotation():
    path = trip(Place.anywhere([ROOM], 0), (1, 1.5, -0.4), (4, 3))
    assert stops(path) == 0
    assert (abs(wrap(np.diff(path.yaws))) / np.diff(path.along_m)).max() < 2.5


@pytest.mark.parametrize("start", [(2, 0.23, 0), (2, 0.36, -UP), (0.37, 0.25, BACK)])
def test_it_leaves_a_start_inside_its_margin(start):
    for seed in range(3):
        place = Place.anywhere([ROOM], seed)
        path = trip(place, start, (4, 3), grid=place.mapped(seed), least_m=-1)
        assert off_goal(place, path, (4, 3))[0] < 1e-6
        gaps_m, _ = place.gaps_m(path, CART)
        assert gaps_m[len(gaps_m) // 2 :].min() > 0.2


def test_it_ends_as_near_as_it_fits_to_a_goal_by_a_wall():
    place, goal = Place.anywhere([ROOM], 1), (4.8, 2, 0)
    distance_m, angle = off_goal(place, trip(place, (1, 2, 0), goal), goal)
    assert 0.19 < distance_m < 0.28
    assert angle < 1e-6


@pytest.mark.parametrize(("yaw", "reverse_cost"), [(0, 2), (-UP, math.inf)])
def test_it_ends_on_the_position_where_it_cannot_have_the_yaw(yaw, reverse_cost):
    place, goal = Place.anywhere(aisle(), 1), (3, 3, yaw)
    path = trip(place, (0.8, 0.6, 0), goal, reverse_cost=reverse_cost)
    assert off_goal(place, path, goal)[0] < 1e-6


def test_at_the_goal_it_only_rotates():
    place = Place.anywhere([ROOM], 0)
    path = trip(place, (2, 2, 0), (2, 2, -2))
    assert path.length_m < 1e-3
    assert wrap(np.diff(path.yaws)).sum() == pytest.approx(-2)


def test_failures():
    place = Place.anywhere(BEND_THAT_ONLY_A_DISC_PASSES, 0)
    assert trip(place, (0.6, 0.3, 0), (2.7, 2.3)) is Failure.NO_PATH
    assert trip(place, (0.6, 0.3, 0), (1.5, 1.2)) is Failure.GOAL_IN_OBSTACLE
    assert trip(place, (0.6, 0.3, 0), (30, 0)) is Failure.GOAL_OFF_MAP


@pytest.mark.parametrize("start_m", [0.6, 2.4])
def test_it_goes_round_a_bend_that_only_a_disc_passes(start_m):
    way_round = [(-1.5, 0, 0, 15), (-1.5, 13.5, 3.5, 15), (2, 3, 3.5, 15)]
    place = Place.anywhere(BEND_THAT_ONLY_A_DISC_PASSES + way_round, 0)
    assert trip(place, (start_m, 0.3, 0), (2.7, 3.8)).length_m > 25


def test_on_a_saved_map_it_keeps_to_known_floor():
    place = Place([ROOM], Pose2())
    grid = place.drawn()
    rows, columns = grid.index(np.array([[2.4, 0], [2.6, 3]]))
    grid.cells[slice(*rows), slice(*columns)] = UNKNOWN
    path = trip(place, (1, 1, 0), (4, 1), grid=grid)
    assert not shapely.LineString(path.points).intersects(shapely.box(2.45, 0, 2.55, 2.95))


def round_a_block():
    """Two ways that are equally good."""
    return Place([(0, 0, 2, 4), (3, 0, 5, 4), (0, 0, 5, 1.5), (0, 2.5, 5, 4)], Pose2())


def test_it_keeps_to_its_last_way_until_that_is_blocked():
    place = round_a_block()
    server, goal = server_for(CART, place.drawn()), place.goal(4.3, 2)

    def side(yaw, **situation):
        path = plan(server, Pose2(0.6, 2 + yaw / 4, yaw), goal, **situation)
        return np.sign(path.points[:, 1].mean() - 2)

    assert np.sign(trip(place, (0.6, 1.925, -0.3), (4.3, 2)).points[:, 1].mean() - 2) == -1
    assert [side(0.3), side(-0.3)] == [1, 1]
    assert side(0.3, obstacles=np.linspace((2.5, 2.5), (2.5, 4), 30)) == -1


def test_plans_agree_along_a_manoeuvre():
    place, random = Place.anywhere(aisle(), 2), np.random.default_rng(0)
    server, goal = server_for(CART, place.mapped()), place.goal(5, 0.6, 0)
    path = first = plan(server, place.pose(3, 3, UP), goal)
    for _ in range(30):
        if path.length_m < 0.7:
            break
        before, pose = path, random.normal((*path.points[5], path.yaws[5]), 0.01)
        path = plan(server, Pose2(*pose), goal)
        assert stops(path) <= stops(before)
        assert shapely.LineString(first.points).buffer(0.15).covers(shapely.LineString(path.points))
    assert path.length_m < 0.7


def test_a_disc_is_handed_to_the_cheap_search():
    place = Place([ROOM], Pose2())
    path = plan(server_for((), place.drawn()), Pose2(3, 2, 0), place.goal(1, 2))
    assert abs(path.yaws[0]) == pytest.approx(math.pi, abs=0.1)


@pytest.mark.parametrize("goal", [(0.5, 0.5), (4.5, 0.5)])
def test_a_robot_that_cannot_reverse_finishes_a_tight_turn_that_it_has_begun(goal):
    place = Place.anywhere([(0, 0, 5, 0.94)], 0)
    start = place.pose(2.5, 0.47, UP)
    server = server_for(CART, place.drawn())
    path = plan(server, start, place.goal(*goal), reverse_cost=math.inf)
    assert isinstance(path, Path)
    assert (path.directions == FORWARD).all()
    assert place.gaps_m(path, CART)[0].min() > GUARD_M
