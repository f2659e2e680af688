import numpy as np
import pytest

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_runners.navigation.interfaces import Failure
from support.floor_plans import cells_of, floor
from support.planning import plan_with, server_of, zone


def room(*unseen):
    """6 × 4 m, of which some boxes have not been seen."""
    grid = floor(6, 4)
    for box in unseen:
        grid.cells[cells_of(grid, box)] = UNKNOWN
    return grid


WEST_WALL = (-0.1, 0, 0, 4)


@pytest.mark.parametrize("goal", [(9, 2), (60, -20), (450, 2)])
def test_while_mapping_a_path_leaves_by_the_unseen_side_and_goes_round_to_the_goal(goal):
    path = plan_with(server_of(room(WEST_WALL), grows=True), (3, 2), goal).path
    assert path.points[:, 0].min() < -0.3
    assert path.points[-1] == pytest.approx(goal)


@pytest.mark.parametrize("goal", [(9, 2), (60, -20), (-1, 2)])
def test_on_a_fixed_map_a_goal_in_the_unknown_is_off_the_map(goal):
    assert plan_with(server_of(room(WEST_WALL)), (3, 2), goal) is Failure.GOAL_OFF_MAP


def test_a_goal_absurdly_far_away_is_refused():
    server = server_of(room(WEST_WALL), grows=True)
    assert plan_with(server, (3, 2), (9000, 9000)) is Failure.GOAL_OFF_MAP


@pytest.mark.parametrize("outside", [(9, 2), (70, 2)])
def test_there_is_no_path_into_or_out_of_a_room_whose_walls_have_only_pinholes(outside):
    grid = room(*[(-0.1, y, 0, y + 0.3) for y in (0.5, 1, 1.5, 3)], (2, 1, 4, 3))
    grid.cells[cells_of(grid, (6, 2, 6.1, 2.2))] = FREE
    server = server_of(grid, grows=True)
    assert plan_with(server, (1, 2), outside) is Failure.NO_PATH
    assert plan_with(server, outside, (3, 2)) is Failure.NO_PATH


def test_a_goal_on_known_floor_takes_a_known_way_if_there_is_one():
    grid = room((2, 0, 4, 3))
    path = plan_with(server_of(grid, grows=True), (1, 1), (5, 1)).path
    assert (grid.at(path.points) == FREE).all()
    grid.cells[cells_of(grid, (2, 3, 4, 4))] = OCCUPIED
    assert plan_with(server_of(grid, grows=True), (1, 1), (5, 1)).path.length_m < 4.5
    assert plan_with(server_of(grid), (1, 1), (5, 1)) is Failure.NO_PATH


def test_a_trip_into_the_unknown_keeps_its_way_when_the_goal_comes_into_view():
    server = server_of(room((2, 0, 6, 3)), grows=True)
    assert plan_with(server, (1, 1), (5, 1)).path.length_m < 4.2
    server.on_map(room((2, 0, 2.6, 3)), grows=True)
    assert plan_with(server, (1, 1), (5, 1)).path.length_m < 4.2


def test_a_zone_and_the_live_scan_count_outside_the_map_too():
    server = server_of(room(WEST_WALL), grows=True, zones={"z": zone(-4, -5, -3, 6)})
    assert plan_with(server, (3, 2), (-6, 2)).path.points[:, 1].max() > 6.2
    fence = np.column_stack((np.full(100, -1.5), np.linspace(-4, 5, 100)))
    path = plan_with(server_of(room(WEST_WALL), grows=True), (3, 2), (-3, 2), obstacles=fence).path
    assert path.points[:, 1].max() > 5.2
