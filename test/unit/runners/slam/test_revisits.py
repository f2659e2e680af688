"""A revisit adds no keyframes, unless the place has changed."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drives import drive, path_through
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.geometry.pose import Pose2
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam
from support.slam_drives import BRISK, DOOR, LAP, errors_m, finished, hall, laps, standing, tracked

DOORWAY = np.mgrid[11.9:12.1:0.02, 0.7:1.3:0.05].reshape(2, -1).T
BEYOND_THE_DOOR = np.array([[14.0, 1.0]])


def cells_at(slam, start, points):
    mapper = OccupancyMapper(0.05)
    mapper.apply(slam.whole_graph())
    return set(mapper.grid().at(start.inverse().apply(points)).tolist())


def test_a_parked_robot_adds_nothing_and_does_not_drift():
    slam = Slam()
    estimates = [slam.track(o) for o in standing(hall(), Pose2(1.5, 1.2, 0.3), 1000)]
    assert len(slam.whole_graph().scans) == 1
    assert np.abs([estimate.map_from_base for estimate in estimates]).max() < 0.01
    assert np.trace(estimates[-1].covariance) < 1.5 * np.trace(estimates[1].covariance)
    assert len(slam.finish()) == 1000


def test_a_robot_parked_in_a_snowstorm_adds_little():
    slam, random = Slam(), np.random.default_rng(1)
    for observation in standing(hall(), Pose2(1.5, 1.2, 0.3), 600):
        flakes = np.where(np.arange(360) < 150, random.uniform(0.3, 1, 360), 1)
        slam.track(
            replace(
                observation, scan=replace(observation.scan, ranges=observation.scan.ranges * flakes)
            )
        )
    assert len(slam.whole_graph().scans) < 60


def test_turning_on_the_spot_soon_adds_nothing():
    slam, path = Slam(), [Pose2(1.5, 1.2, 0.2 * step) for step in range(400)]
    observations = drive(hall(), path, BRISK, 1).observations
    tracked(slam, observations[:200])
    kept = len(slam.whole_graph().scans)
    tracked(slam, observations[200:])
    assert kept < 32, "one turn's worth, of six"
    assert len(slam.whole_graph().scans) - kept < 5


def test_ten_laps_keep_little_more_than_one():
    once, ten_times = Slam(), Slam()
    tracked(once, laps(1, crowded=True).observations)
    tracked(ten_times, laps(10, crowded=True).observations)
    assert len(ten_times.whole_graph().scans) < 2 * len(once.whole_graph().scans)
    assert errors_m(laps(10, crowded=True).truth, finished(ten_times)).max() < 0.03


@pytest.mark.parametrize("x", [10.5, 6.0], ids=["near", "far"])
def test_a_parked_robot_maps_a_door_opening_and_closing(x):
    slam, pose = Slam(), Pose2(x, 1.0, 0.4)
    tracked(slam, standing(hall(DOOR), pose, 100))
    assert OCCUPIED in cells_at(slam, pose, DOORWAY)
    assert cells_at(slam, pose, BEYOND_THE_DOOR) == {UNKNOWN}
    tracked(slam, standing(hall(), pose, 200))
    assert cells_at(slam, pose, DOORWAY) == cells_at(slam, pose, BEYOND_THE_DOOR) == {FREE}
    tracked(slam, standing(hall(DOOR), pose, 200))
    assert OCCUPIED in cells_at(slam, pose, DOORWAY)
    keyframes = len(slam.whole_graph().scans)
    tracked(slam, standing(hall(DOOR), pose, 200))
    assert len(slam.whole_graph().scans) == keyframes


@pytest.mark.parametrize("opens", [True, False], ids=["opens", "closes"])
def test_a_later_lap_maps_a_door_that_has_moved(opens):
    slam, path = Slam(), path_through(LAP * 4, BRISK)
    early, late = (hall(DOOR), hall()) if opens else (hall(), hall(DOOR))
    change = len(path) * 3 // 4
    tracked(slam, drive(early, path, BRISK, 1).observations[:change])
    assert (cells_at(slam, path[0], DOORWAY) == {FREE}) != opens
    tracked(slam, drive(late, path, BRISK, 1).observations[change:])
    assert (cells_at(slam, path[0], DOORWAY) == {FREE}) == opens
