import math
from itertools import permutations, product

import numpy as np
import pytest
import shapely

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings
from qualia_runners.coverage import tour
from qualia_runners.coverage.annealing import shortest_order
from qualia_runners.coverage.floor import Floor
from qualia_runners.coverage.planner import plan_sweep
from qualia_runners.coverage.tool import Tool
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import PlanRequest
from qualia_runners.navigation.path import no_points
from support.floor_plans import floor, two_rooms


def grid_of(shape, cell_m=0.05):
    left, bottom, right, top = shape.buffer(0.3).bounds
    size = round((top - bottom) / cell_m), round((right - left) / cell_m)
    grid = Grid(np.full(size, OCCUPIED, np.int8), cell_m, (left, bottom))
    centres = grid.centres(*np.indices(size).reshape(2, -1))
    grid.cells[shapely.contains_xy(shape, centres).reshape(size)] = FREE
    return grid


def survey(grid, start, width_m=0.35):
    request = PlanRequest(grid, Pose2(*start), Footprint(Settings().robot), BeliefRisk())
    return Floor.survey(Costmap(request, (), inflate=False), Tool(width_m, 0.2), no_points())


def lines_of(found):
    courses = plan_sweep(found, found.to_sweep()).courses
    return shapely.MultiLineString([course.points for course in courses])


@pytest.mark.parametrize(
    ("degrees", "cell_m", "width_m"),
    [(0, 0.05, 0.35), (17, 0.05, 0.35), (45, 0.1, 0.35), (100, 0.02, 0.5), (63, 0.05, 0.15)],
)
def test_a_room_at_any_angle_is_swept_with_little_driving(degrees, cell_m, width_m):
    room = shapely.box(-1, -1, 7, 4) - shapely.box(3, 1, 4, 2)
    room = shapely.affinity.rotate(room, degrees, origin=(0, 0))
    lines = lines_of(survey(grid_of(room, cell_m), (0, 0), width_m))
    reachable = room.buffer(-0.28).buffer(width_m / 2)
    assert (reachable & lines.buffer(width_m / 2)).area > 0.98 * reachable.area
    assert lines.length < 1.35 * reachable.area / width_m
    assert lines.distance(room.boundary) > 0.15  # the follower bends a link that cuts a corner


def test_each_wing_of_a_building_has_lanes_along_it():
    wing = shapely.box(-1, -1.2, 12, 1.2)
    building = wing | shapely.affinity.rotate(wing, 120, origin=(0, 0))
    points = shapely.get_coordinates(lines_of(survey(grid_of(building), (0, 0))))
    steps = np.diff(points, axis=0) @ (1, 1j)
    for angle in (0, math.radians(120)):
        is_in_wing = (points[1:] @ (1, 1j) * np.exp(-1j * angle)).real > 3
        assert np.mean(np.abs(np.sin(np.angle(steps[is_in_wing]) - angle)) < 0.25) > 0.85


def test_a_room_behind_too_narrow_a_door_is_no_part_of_the_floor():
    for door_m, is_reached in ((0.7, True), (0.35, False)):
        found = survey(two_rooms(door_m), (1, 1))
        assert found.to_sweep()[found.grid.index(np.array([[6.0, 2.0]]))][0] == is_reached


def test_a_wide_tool_does_not_reach_through_a_wall():
    found = survey(floor(6, 3, (3, 0, 3.1, 3)), (1, 1), width_m=2.0)
    x = found.grid.centres(*np.nonzero(found.to_sweep()))[:, 0]
    assert 2.9 < x.max() < 3


@pytest.mark.parametrize("limit", ["MAX_STROKES", "MAX_TOUR_M2"])
def test_a_tour_that_would_be_too_long_takes_the_nearest_floor_and_says_so(monkeypatch, limit):
    monkeypatch.setattr(tour, limit, 8)
    found = survey(two_rooms(), (1, 1))
    plan = plan_sweep(found, found.to_sweep())
    assert not plan.is_whole
    assert max(course.points[:, 0].max() for course in plan.courses) < 4.5


@pytest.mark.parametrize("seed", range(3))
def test_annealing_finds_the_shortest_order_of_a_few_strokes(seed):
    ends = np.random.default_rng(seed).uniform(0, 10, (11, 2))
    costs_m = np.linalg.norm(ends[:, None] - ends, axis=2)

    def length_m(order):
        return costs_m[[10, *(end ^ 1 for end in order[:-1])], order].sum()

    every = product(permutations(range(0, 10, 2)), product((0, 1), repeat=5))
    best_m = min(length_m(np.add(strokes, flips)) for strokes, flips in every)
    assert length_m(shortest_order(costs_m)) == pytest.approx(best_m)
