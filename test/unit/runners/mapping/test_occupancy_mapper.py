import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.drives import building, drive, path_through
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from support.slam_drives import BRISK, LAP, laps, standing

ASKEW = Pose2(0.313, -0.271, 0.4)  # so that no wall runs along the map's cells
ALL_ROUND = np.radians(np.arange(-180, 180.0))


def keyframes_of(run, frame=ASKEW):
    scans = tuple(observation.scan for observation in run.observations[::2])
    return GraphUpdate(0, scans, 0, np.array([frame @ pose for pose in run.truth[::2]]))


def drawn(update, resolution_m=0.05):
    mapper = OccupancyMapper(resolution_m)
    assert mapper.apply(update)
    return mapper.grid()


def from_origin(*ranges):
    scans = tuple(Scan(0, (0.0, 0.0), ALL_ROUND, np.array(each, float), 3.0) for each in ranges)
    return GraphUpdate(0, scans, 0, np.zeros((len(scans), 3)))


def patch(left, bottom, right, top):
    return ASKEW.apply(np.mgrid[left:right:0.02, bottom:top:0.02].reshape(2, -1).T)


def test_there_is_no_grid_until_something_is_known():
    assert OccupancyMapper(0.05).grid() is None
    assert drawn(from_origin(np.full(360, np.nan))) is None
    assert (
        drawn(GraphUpdate(0, (Scan(0, (0, 0), np.empty(0), np.empty(0), 3),), 0, np.zeros((1, 3))))
        is None
    )


@pytest.mark.parametrize("resolution_m", [0.02, 0.05, 0.2])
def test_one_scan_frees_a_whole_room_inside_an_unbroken_wall(resolution_m):
    (observation,) = standing(building([(-5, -4, 6, 3)]), Pose2(), 1)
    grid = drawn(GraphUpdate(0, (observation.scan,), 0, np.array([ASKEW])), resolution_m)
    assert (grid.at(patch(-4.7, -3.7, 5.7, 2.7)) == FREE).all()
    regions, _ = ndimage.label(np.pad(grid.cells != OCCUPIED, 1, constant_values=True))
    assert regions[0, 0] not in regions[1:-1, 1:-1][grid.cells == FREE]


def test_the_grid_is_cropped_and_starts_on_a_multiple_of_the_resolution():
    grid = drawn(keyframes_of(laps(1)))
    known = grid.cells != UNKNOWN
    assert all(edge.any() for edge in (known[0], known[-1], known[:, 0], known[:, -1]))
    cells = np.array(grid.origin) / grid.resolution_m
    assert cells == pytest.approx(cells.round())


def test_walls_are_thin_and_stand_where_they_are():
    grid = drawn(keyframes_of(laps(1)))
    x, y = ASKEW.inverse().apply(grid.centres(*np.nonzero(grid.cells == OCCUPIED))).T
    depths_m = -y[(x > 1) & (x < 4) & (y < 0.5)]
    assert 3 / 0.05 * 0.9 < len(depths_m) < 3 / 0.05 * 2
    assert -0.02 < depths_m.min() < depths_m.max() < 0.1


def test_a_thin_wall_and_table_legs_survive_grazing_beams():
    legs = [(x, y, x + 0.05, y + 0.05) for x in (5, 6.2) for y in (5, 5.8)]
    walls = building([(0, 0, 12, 8)], [(3, 1.7, 9, 1.75), *legs])
    route = [*LAP, (1.5, 2.2), (10.5, 2.2), (10.5, 1.2), LAP[0]]
    grid = drawn(keyframes_of(drive(walls, path_through(route, BRISK), BRISK, 1)))
    for x in np.arange(3, 9, 0.05):
        assert OCCUPIED in grid.at(patch(x, 1.66, x + 0.03, 1.8))
    for left, bottom, right, top in legs:
        assert OCCUPIED in grid.at(patch(left - 0.04, bottom - 0.04, right + 0.04, top + 0.04))


def test_people_who_walked_by_vanish():
    crowded, empty = laps(2, crowded=True), laps(1)
    assert not np.array_equal(
        crowded.observations[0].scan.ranges, empty.observations[0].scan.ranges
    )
    floor = np.concatenate([patch(0.6, 0.5, 11.4, 2.3), patch(0.6, 5.7, 11.4, 7.4)])
    mapper = OccupancyMapper(0.05)
    first = keyframes_of(crowded)
    mapper.apply(first)
    assert (mapper.grid().at(floor) != FREE).mean() < 0.003
    mapper.apply(
        replace(keyframes_of(empty), first_scan=len(first.scans), first_pose=len(first.scans))
    )
    assert (mapper.grid().at(floor) == FREE).all()


def test_a_no_return_beam_clears_a_short_way_and_an_invalid_one_nothing():
    grid = drawn(from_origin(np.where(np.abs(ALL_ROUND) < math.pi / 2, np.inf, np.nan)))
    assert grid.at(np.array([[2.9, 0], [3.1, 0], [-0.5, 0]])).tolist() == [FREE, UNKNOWN, UNKNOWN]
    assert OCCUPIED not in grid.cells


def test_beams_that_a_known_wall_drops_clear_nothing_behind_it():
    wall = np.ones(360)
    grid = drawn(from_origin(wall, wall, np.where(np.abs(ALL_ROUND) < 0.3, np.inf, wall)))
    assert grid.at(np.array([[2.0, 0.0]])) == UNKNOWN


def test_keyframes_that_move_are_redrawn_as_if_they_had_always_been_there():
    right, mapper = keyframes_of(laps(1)), OccupancyMapper(0.05)
    drifted = right.poses.copy()
    drifted[60:] += 3.0, -4.0, 0.2
    mapper.apply(replace(right, poses=drifted))
    before = mapper.grid()
    kept = before.cells.copy()
    assert mapper.apply(GraphUpdate(len(drifted), (), 60, right.poses[60:]))
    assert np.array_equal(mapper.grid().cells, drawn(right).cells)
    assert np.array_equal(before.cells, kept)


def test_a_tiny_correction_redraws_nothing():
    update, mapper = keyframes_of(laps(1)), OccupancyMapper(0.05)
    mapper.apply(update)
    before = mapper.grid()
    assert mapper.apply(GraphUpdate(len(update.poses), (), 0, update.poses + 0.001))
    assert mapper.grid() is before


def test_an_update_after_a_missed_one_is_refused_and_changes_nothing():
    update, mapper = keyframes_of(laps(1)), OccupancyMapper(0.05)
    mapper.apply(GraphUpdate(0, update.scans[:5], 0, update.poses[:5]))
    before = mapper.grid()
    assert not mapper.apply(GraphUpdate(6, update.scans[6:], 0, update.poses + 1))
    assert mapper.grid() is before


@pytest.mark.parametrize("x", [2e5, 1e300, math.inf, math.nan])
def test_an_outlier_pose_is_left_out(x):
    update, mapper = from_origin(np.ones(360), np.ones(360)), OccupancyMapper(0.05)
    update.poses[1, :2] = x
    mapper.apply(update)
    assert mapper.grid().cells.size < 50 * 50
    assert mapper.clipped


def test_an_outlier_range_draws_no_wall_and_little_floor():
    grid = drawn(from_origin(np.where(np.abs(ALL_ROUND) < 0.02, 1e30, 1.0)))
    assert max(grid.cells.shape) * grid.resolution_m < 42
    assert (np.hypot(*grid.centres(*np.nonzero(grid.cells == OCCUPIED)).T) < 1.2).all()


@pytest.mark.parametrize("code", [np.inf, np.nan])
@pytest.mark.parametrize("width", [0.025, 0.3, 4])
def test_a_wall_that_stops_returning_is_never_erased_nor_opened(width, code):
    wall = np.ones(360)
    before = drawn(from_origin(wall))
    after = drawn(from_origin(wall, *[np.where(np.abs(ALL_ROUND - 0.8) < width, code, wall)] * 40))
    assert np.array_equal(after.cells, before.cells)


def test_a_dark_post_survives_the_beams_that_it_absorbs():
    post, room = np.abs(ALL_ROUND) < 0.025, np.full(360, 2.5)
    update = from_origin(np.where(post, 1, room), *[np.where(post, np.nan, room)] * 20)
    assert drawn(update).at(np.array([[1.03, 0.01]])) == OCCUPIED


def test_a_dark_wall_is_drawn_when_it_first_returns_however_often_it_was_missed():
    ahead = np.abs(ALL_ROUND) < 0.5
    missed, hit = np.where(ahead, np.inf, 1), np.ones(360)
    grid = drawn(from_origin(*[missed] * 10, hit, hit, *[missed] * 10))
    assert grid.at(np.array([[1.03, 0.0]])) == OCCUPIED


def test_someone_who_crosses_a_hall_wider_than_the_range_leaves_no_trace():
    hall = np.full(360, np.inf)
    walk = [np.where(np.abs(ALL_ROUND - at) < 0.1, 1.8, hall) for at in np.arange(-1, 1, 0.25)]
    assert OCCUPIED not in drawn(from_origin(hall, *walk, hall, hall)).cells


def test_speckle_is_not_drawn_but_a_leg_that_one_beam_keeps_hitting_is_drawn():
    random, room = np.random.default_rng(0), np.full(360, 6.0)
    room[180] = 3.02
    scans = [np.where(random.random(360) < 0.01, room * random.random(360), room) for _ in range(8)]
    grid = drawn(from_origin(*scans))
    points = grid.centres(*np.nonzero(grid.cells == OCCUPIED))
    assert points[np.hypot(*points.T) < 5.7] == pytest.approx(np.array([[3.025, 0]]), abs=0.03)


def test_the_floor_that_misses_drew_beyond_a_dark_wall_goes_once_the_wall_is_seen():
    missed, hit = np.where(np.abs(ALL_ROUND) < 0.5, np.inf, 1), np.ones(360)
    missed[190] = 2.2  # speckle confirms no free space
    beyond = np.array([[1.3, 0], [2, 0.5], [2.9, 0]])
    assert (drawn(from_origin(missed)).at(beyond) == FREE).all()
    assert (drawn(from_origin(missed, hit)).at(beyond) == UNKNOWN).all()
