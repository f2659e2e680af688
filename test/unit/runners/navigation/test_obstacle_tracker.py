import numpy as np
import pytest

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.navigation.obstacle_tracker import ObstacleTracker
from qualia_sim.raycast import Walls
from support.floor_plans import cells_of, floor, two_rooms

BEARINGS = np.radians(np.arange(-180.0, 180.0))
AT_THE_DOOR, FAR_OFF = Pose2(3, 2.85, 0), Pose2(0.3, 0.3, 0)


def shut():
    plan = two_rooms()
    plan.cells[cells_of(plan, (4, 2.5, 4.2, 3.2))] = OCCUPIED
    return plan


def look(obstacles, second, pose, *, truth, drawn):
    """Returns whether the middle of the door is held to be solid, and to be gone."""
    scan = Scan(0, (0.0, 0.0), BEARINGS, Walls(truth).cast(pose.x, pose.y, BEARINGS, 12), 3.0)
    obstacles.update(scan, pose, drawn, second * NS_PER_S)
    lists = obstacles.occupied(), obstacles.cleared()
    return tuple(bool((np.hypot(*(points - (4, 2.85)).T) < 0.1).any()) for points in lists)


def test_a_shut_door_expires_once_and_then_persists():
    obstacles = ObstacleTracker()
    assert look(obstacles, 0, AT_THE_DOOR, truth=shut(), drawn=two_rooms()) == (True, False)
    assert look(obstacles, 29, FAR_OFF, truth=shut(), drawn=shut()) == (True, False)
    assert look(obstacles, 31, FAR_OFF, truth=shut(), drawn=shut()) == (False, True)
    assert look(obstacles, 40, AT_THE_DOOR, truth=shut(), drawn=shut()) == (True, False)
    assert look(obstacles, 999, FAR_OFF, truth=shut(), drawn=shut()) == (True, False)


def test_a_shut_door_expires_only_once_on_a_map_that_never_shows_it():
    obstacles, saved = ObstacleTracker(), two_rooms()
    for second, pose, is_solid in (
        (0, AT_THE_DOOR, True),
        (31, FAR_OFF, False),
        (40, AT_THE_DOOR, True),
        (999, FAR_OFF, True),
    ):
        assert look(obstacles, second, pose, truth=shut(), drawn=saved) == (is_solid, False)
    assert look(obstacles, 1000, AT_THE_DOOR, truth=saved, drawn=saved) == (False, False)


def test_a_door_seen_open_is_gone_until_the_map_agrees_and_is_then_forgotten():
    obstacles = ObstacleTracker()
    look(obstacles, 0, AT_THE_DOOR, truth=shut(), drawn=two_rooms())
    assert look(obstacles, 1, AT_THE_DOOR, truth=two_rooms(), drawn=shut()) == (False, True)
    assert look(obstacles, 2, AT_THE_DOOR, truth=two_rooms(), drawn=two_rooms()) == (False, False)


def test_a_wall_found_at_the_edge_of_the_map_is_never_taken_to_be_gone():
    obstacles, drawn = ObstacleTracker(), two_rooms()
    drawn.cells[cells_of(drawn, (4.05, 0, 8, 4))] = UNKNOWN
    look(obstacles, 0, AT_THE_DOOR, truth=shut(), drawn=drawn)
    assert look(obstacles, 31, FAR_OFF, truth=shut(), drawn=shut()) == (False, False)


def ahead(range_m, beams=9, others=np.inf):
    ranges = np.where(np.abs(np.degrees(BEARINGS)) < beams / 2, range_m, others)
    return Scan(0, (0.0, 0.0), BEARINGS, ranges, 3.0, 0.12, 3.5)


def watch(obstacles, scan, x, start_s, seconds):
    """Returns whether anything is held to be solid at (4, 2), in a bare hall."""
    for tenth in range(round(10 * start_s), round(10 * (start_s + seconds))):
        obstacles.update(scan, Pose2(x, 2, 0), floor(8, 4), tenth * NS_PER_S // 10)
    return bool((np.hypot(*(obstacles.occupied() - (4, 2)).T) < 0.05).any())


@pytest.mark.parametrize(("seen_from_m", "missed_from_m"), [(1.5, 0.6), (0.8, 2)])
def test_a_dark_surface_is_kept_while_it_returns_nothing(seen_from_m, missed_from_m):
    obstacles = ObstacleTracker()
    assert watch(obstacles, ahead(seen_from_m), 4 - seen_from_m, 0, 2)
    assert watch(obstacles, ahead(np.inf), 4 - missed_from_m, 2, 5)
    assert not watch(obstacles, ahead(3.4, beams=90), 4 - missed_from_m, 7, 0.1)


@pytest.mark.parametrize(("stood_s", "then_x"), [(5, 2.5), (0.5, 2.8)])
def test_someone_who_leaves_a_wide_hall_is_gone_though_no_beam_returns(stood_s, then_x):
    obstacles = ObstacleTracker()
    assert watch(obstacles, ahead(1.5), 2.5, 0, stood_s)
    assert not watch(obstacles, ahead(np.inf), then_x, stood_s, 0.1)


def test_a_wall_found_at_a_slant_is_never_taken_to_be_movable():
    truth, drawn, obstacles = floor(8, 4), floor(8, 4), ObstacleTracker()
    drawn.cells[cells_of(drawn, (0, -0.1, 8, 0))] = FREE
    look(obstacles, 0, Pose2(1, 0.3, 0), truth=truth, drawn=drawn)
    assert len(obstacles.movable())
    look(obstacles, 1, Pose2(1, 0.3, 0), truth=truth, drawn=truth)
    assert not len(obstacles.movable())
