"""What a beam with no return means, whichever code its driver sends."""

import math

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import RawScan
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from support.ideal_sensors import mount, ns, odometry, scan
from support.sensing import blind_deg, feed

BEARINGS = np.radians(np.arange(-180.0, 180.0))
REAR = np.abs(BEARINGS) > math.radians(135.5)
pytestmark = pytest.mark.parametrize("code", [0, math.nan, math.inf, "just under"])


class FakeLidar:
    """Sends one code for every miss, at 5 Hz."""

    def __init__(self, code, range_m):
        self._code, self._range_m = range_m - 0.01 if code == "just under" else code, range_m
        self._synchronizer, self._seconds = ScanOdomSynchronizer(Settings()), 0.0
        self._synchronizer.add(mount())

    def update(self, ranges, pose=Pose2()):  # noqa: B008
        self._seconds += 0.2
        ranges = np.where(ranges < self._range_m, ranges, self._code).astype(np.float32)
        step = math.tau / 360
        raw = RawScan(ns(self._seconds), "laser", -math.pi, step, 0, 0.12, self._range_m, ranges)
        [seen] = feed(self._synchronizer, odometry(self._seconds, pose), raw)
        return seen.scan


def wall(distance_m, bearing):
    facing = np.cos(BEARINGS - bearing)
    return np.where(facing > 1e-6, distance_m / np.maximum(facing, 1e-6), np.inf)


def room(pose=Pose2()):  # noqa: B008
    return scan(0, pose).ranges.astype(float)


@pytest.mark.parametrize("width_m", [0.8, 1.5, 5])
def test_a_corridor_that_fades_out_is_open_both_ways_from_the_first_scan(code, width_m):
    corridor = np.minimum(wall(width_m / 2, math.pi / 2), wall(width_m / 2, -math.pi / 2))
    seen = FakeLidar(code, 3.5).update(corridor)
    assert np.isposinf(seen.ranges[[0, 180]]).all()
    assert not np.isnan(seen.ranges).any()


def test_a_doorway_ahead_is_open_from_the_first_scan(code):
    seen = FakeLidar(code, 3.5).update(np.where(np.abs(BEARINGS) < 0.6, np.inf, 0.8))
    assert np.isposinf(seen.ranges[180])


def test_a_sector_that_has_never_returned_is_unknown(code):
    seen = FakeLidar(code, 12).update(np.where(REAR, np.inf, room()))
    assert len(blind_deg(seen)) == np.count_nonzero(REAR)


def test_once_a_bearing_has_returned_an_opening_there_is_open(code):
    lidar, ranges = FakeLidar(code, 3.5), np.where(REAR, np.inf, 1.0)
    for degrees in range(0, 361, 10):
        seen = lidar.update(np.roll(ranges, -degrees), Pose2(yaw=math.radians(degrees)))
    assert np.isposinf(seen.ranges[REAR]).all()


def test_a_cropped_rear_stays_blind_where_walls_fade_out_on_both_sides_of_it(code):
    lidar = FakeLidar(code, 3.5)
    for degrees in range(0, 361, 15):
        yaw = math.radians(degrees)
        seen = lidar.update(np.where(REAR, np.inf, wall(1.0, -yaw)), Pose2(yaw=yaw))
    assert np.isnan(seen.ranges[np.abs(BEARINGS) > math.radians(140)]).all()
    assert np.isposinf(seen.ranges[[70, 290]]).all()


@pytest.mark.parametrize("range_m", [3.5, 12])
def test_a_covered_lidar_is_unknown_until_it_is_uncovered(code, range_m):
    lidar, near_a_corner = FakeLidar(code, range_m), room(Pose2(4, -2))
    before = lidar.update(near_a_corner)
    for _ in range(20):
        covered = lidar.update(np.full(360, np.inf))
        assert covered.empty
        assert np.isnan(covered.ranges).all()
    np.testing.assert_equal(lidar.update(near_a_corner).ranges, before.ranges)


def test_a_sector_that_is_covered_is_unknown(code):
    lidar, front = FakeLidar(code, 12), np.abs(BEARINGS) < 0.6
    lidar.update(room())
    for _ in range(20):
        assert np.isnan(lidar.update(np.where(front, np.inf, room())).ranges[front]).all()


def test_a_long_lidar_that_starts_with_no_return_is_taken_to_be_covered(code):
    assert np.isnan(FakeLidar(code, 12).update(np.full(360, np.inf)).ranges).all()


def test_walls_that_fade_out_leave_open_space_that_clears_no_map(code):
    lidar = FakeLidar(code, 3.5)
    for x in np.arange(0, 4, 0.1):
        seen = lidar.update(wall(1 + x, math.pi), Pose2(x))
    assert (seen.empty, seen.clear_range_m) == (True, 0)
    assert np.isposinf(seen.ranges[180])


def test_someone_who_leaves_an_opening_does_not_blind_it(code):
    lidar, opening = FakeLidar(code, 3.5), np.where(np.abs(BEARINGS) < 1, np.inf, 1.5)
    lidar.update(np.where(np.abs(BEARINGS) < 0.5, 0.4, opening))
    assert np.isposinf(lidar.update(opening).ranges[150:210]).all()


def test_the_scan_carries_the_lidars_limits(code):
    seen = FakeLidar(code, 3.5).update(room())
    assert (seen.range_min_m, seen.range_max_m) == (0.12, 3.5)
