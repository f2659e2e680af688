import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drives import PINKIE, building, drive, path_through
from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.slam.slam import Slam
from support.slam_drives import (
    BRISK,
    DOOR,
    LAP,
    blinded,
    errors_m,
    finished,
    hall,
    laps,
    standing,
    tracked,
)


def with_odometry(observations, change):
    return [
        replace(o, odom_from_base=change(i, o.odom_from_base)) for i, o in enumerate(observations)
    ]


def test_the_map_frame_starts_at_the_base_and_relates_odometry_to_it():
    far_off = Pose2(576, -20, 2)
    observations = with_odometry(laps(1).observations, lambda _, pose: far_off @ pose)
    slam = Slam()
    estimates = [slam.track(observation) for observation in observations]
    assert estimates[0].map_from_base == pytest.approx(Pose2())
    assert errors_m(laps(1).truth, [e.map_from_base for e in estimates]).max() < 0.03
    last = estimates[-1]
    assert last.map_from_odom @ observations[-1].odom_from_base == pytest.approx(last.map_from_base)
    assert not any(estimate.lost for estimate in estimates)


ODOMETRY_FAULTS = {
    "absent": lambda i, pose: None,
    "frozen": lambda i, pose: Pose2(),
    "jumps by 85 degrees": lambda i, pose: Pose2(yaw=1.48 * (i > 60)) @ pose,
    "reset": lambda i, pose: Pose2(-9 * (i > 60)) @ pose,
    "one outlier pose": lambda i, pose: Pose2(1e12, -1e9, 7) if i == 60 else pose,
    "not a number": lambda i, pose: Pose2(math.nan, 0, math.inf) if i % 50 == 0 else pose,
    "reversed": lambda i, pose: Pose2(-pose.x, -pose.y, pose.yaw),
}


@pytest.mark.parametrize("fault", ODOMETRY_FAULTS)
def test_scans_override_faulty_odometry(fault):
    run, slam = laps(1), Slam()
    estimates = [slam.track(o) for o in with_odometry(run.observations, ODOMETRY_FAULTS[fault])]
    assert errors_m(run.truth, finished(slam)).max() < 0.05
    assert all(np.isfinite([*e.map_from_odom, *e.covariance.flat]).all() for e in estimates)


def test_stamps_that_repeat_or_step_back_keep_their_arrival_order():
    run, slam = laps(1), Slam()
    stamps = np.random.default_rng(1).integers(0, 5, len(run.truth)).tolist()
    for observation, stamp_ns in zip(run.observations, stamps, strict=True):
        scan = replace(observation.scan, stamp_ns=stamp_ns)
        assert slam.track(replace(observation, scan=scan)).stamp_ns == stamp_ns
    assert [stamp_ns for stamp_ns, _ in slam.finish()] == stamps
    assert errors_m(run.truth, finished(slam)).max() < 0.03


def test_an_outlier_range_changes_nothing():
    run = laps(1)
    wild = []
    for observation in run.observations:
        ranges = observation.scan.ranges.copy()
        ranges[[7, 8, 9, 200]] = 3e38, 1e9, 1e9, 1e-30
        wild.append(replace(observation, scan=replace(observation.scan, ranges=ranges)))
    assert errors_m(run.truth, tracked(Slam(), wild)).max() < 0.03


def test_scans_without_a_beam_still_get_poses():
    nothing = Scan(0, (0.0, 0.0), np.empty(0), np.empty(0), 3.0)
    slam = Slam()
    assert slam.finish() == []
    assert slam.take_update() is None
    tracked(slam, [Observation(nothing, Pose2(0.1 * step)) for step in range(50)])
    assert [pose.x for pose in finished(slam)] == pytest.approx(0.1 * np.arange(50))


@pytest.mark.parametrize("reading", [math.nan, math.inf])
def test_a_blinded_robot_is_lost_and_its_covariance_grows_until_scans_return(reading):
    run, slam = laps(1), Slam()
    estimates = [
        slam.track(blinded(o, reading) if 20 <= i < 35 else o)
        for i, o in enumerate(run.observations)
    ]
    assert [i for i, estimate in enumerate(estimates) if estimate.lost] == list(range(22, 35))
    assert estimates[34].covariance[0, 0] > 10 * estimates[19].covariance[0, 0]
    assert errors_m(run.truth, finished(slam))[35:].max() < 0.03


def test_a_kidnapped_robot_reports_lost_and_relocalizes():
    run, slam = laps(1), Slam()
    tracked(slam, run.observations)
    keyframes = len(slam.whole_graph().scans)
    set_down = Pose2(10.5, 6.5, 2.5)
    wheels = run.observations[-1].odom_from_base
    estimates = [slam.track(Observation(o.scan, wheels)) for o in standing(hall(), set_down, 150)]
    assert all(estimate.lost for estimate in estimates[2:10])
    assert not estimates[-1].lost
    assert estimates[-1].map_from_base == pytest.approx(run.truth[0].inverse() @ set_down, abs=0.03)
    assert len(slam.whole_graph().scans) <= keyframes + 1


def test_a_robot_kidnapped_to_a_new_area_maps_it_and_closes_a_loop_on_return():
    first, slam = drive(hall(DOOR), laps(1).truth, BRISK, 1), Slam()
    route = [(13, 3), (15, 3), (15, 1), (13, 1), (13, 3), (14, 1), (10.5, 1), *LAP[2:], LAP[0]]
    second = drive(hall(), path_through(route, BRISK), BRISK, 2)
    wheels = first.observations[-1].odom_from_base
    tracked(slam, first.observations + with_odometry(second.observations, lambda _, p: wheels @ p))
    errors = errors_m(first.truth + second.truth, finished(slam))
    assert slam.loops_closed >= 1
    assert np.delete(errors, range(len(first.truth) - 2, len(first.truth) + 5)).max() < 0.1


def test_a_hall_wider_than_the_lidars_range_is_crossed_on_odometry():
    run = drive(
        building([(0, 0, 34, 25)]), path_through([(2, 2), (17, 12.5), (17, 23)], BRISK), BRISK, 1
    )
    slam = Slam()
    estimates = [slam.track(observation) for observation in run.observations]
    blind = [not np.isfinite(o.scan.ranges).any() for o in run.observations]
    assert sum(blind) > 5
    assert not any(estimate.lost for estimate in estimates)
    assert errors_m(run.truth, [estimate.map_from_base for estimate in estimates]).max() < 0.6


def test_someone_walking_ahead_in_a_featureless_corridor_does_not_drag_the_robot():
    corridor = building([(-15, -1.1, 35, 1.1)])
    run = drive(corridor, path_through([(0, 0), (20, 0)], PINKIE), PINKIE, 1, crowded=True)
    assert errors_m(run.truth, tracked(Slam(), run.observations)).max() < 0.5


def test_the_covariance_is_long_along_a_featureless_corridor_and_narrow_across_it():
    corridor = building([(-15, -1.1, 35, 1.1)])
    run, slam = drive(corridor, path_through([(0, 0), (20, 0)], BRISK), BRISK, 1), Slam()
    last = [slam.track(observation) for observation in run.observations][-1]
    along_m, across_m, _ = np.sqrt(np.diag(last.covariance))
    error_m = abs(last.map_from_base.x - run.truth[-1].x)
    assert 0.1 < error_m < 2 * along_m < 3
    assert across_m < along_m / 5


def test_wheels_that_are_too_large_are_calibrated():
    floor = building([(0, 0, 12, 8), (11, 0.2, 80, 2.2)], [(3, 2.5, 9, 5.5)])
    run = drive(floor, path_through([*LAP, LAP[0], (60, 1.2)], BRISK), BRISK, 1)
    large = with_odometry(run.observations, lambda _, p: Pose2(1.05 * p.x, 1.05 * p.y, p.yaw))
    assert errors_m(run.truth, tracked(Slam(), large)).max() < 0.3  # uncalibrated, over 1 m


def test_the_covariance_covers_the_error_and_is_not_far_too_large():
    """With 3 cm of range noise, as a cheap lidar has. An exact covariance would give 3."""
    squared_sigmas = []
    for seed in range(1, 7):
        run, slam, random = laps(1, seed), Slam(), np.random.default_rng(seed)
        for observation, truth in zip(run.observations, run.truth, strict=True):
            ranges = observation.scan.ranges + random.normal(0, 0.03, BRISK.beams)
            estimate = slam.track(
                replace(observation, scan=replace(observation.scan, ranges=ranges))
            )
            error = np.subtract(run.truth[0].inverse() @ truth, estimate.map_from_base)
            error[2] = wrap(error[2])
            squared_sigmas.append(error @ np.linalg.solve(estimate.covariance, error))
    assert 0.2 < np.mean(squared_sigmas) < 3
    assert np.percentile(squared_sigmas, 99) < 11.3
