import math
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import Transform
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from support.ideal_sensors import cast, mount, odometry, off_the_walls_m, scan
from support.sensing import blind_deg, cleaned, feed, observe


@pytest.mark.parametrize(
    ("first", "step"),
    [(-math.pi, 0.01), (0, 0.01), (math.pi, -0.01), (math.tau, -0.01), (1, 0.002)],
)
def test_angles_of_any_sign_and_span_come_out_anticlockwise(first, step):
    seen = cleaned(scan(beams=628, first=first, step=step))
    assert off_the_walls_m(seen) < 1e-4
    assert np.diff(seen.scan.bearings) == pytest.approx(abs(step))


def test_each_scan_has_its_own_beam_count():
    counts = [450, 449, 455, 450]
    seen = observe(mount(), odometry(), *(scan(beams=count) for count in counts))
    assert [len(s.scan.hits) for s in seen] == counts
    assert max(map(off_the_walls_m, seen)) < 1e-4


@pytest.mark.parametrize(
    "reported", [0, math.nan, -math.inf, -1, 0.01, math.inf, 11.99, 12, 13, 65.535]
)
def test_no_return_is_never_a_hit_and_a_dropout_clears_nothing(reported):
    raw = scan()
    raw.ranges[7] = reported
    seen = cleaned(raw, robot={"radius_m": 0.001}).scan
    assert (len(seen.ranges), len(seen.hits)) == (360, 359)
    assert np.isnan(seen.ranges[7])
    assert len(seen.too_close) == (reported == -math.inf)


def test_zero_is_no_hit_even_when_the_driver_sets_no_limits():
    raw = replace(scan(0, Pose2(0.5)), range_min_m=0.0, range_max_m=0.0)
    raw.ranges[7] = 0
    assert len(cleaned(raw, mount(Pose2(0.5))).scan.hits) == 359


def test_the_range_cleared_is_settable_and_within_the_lidars_reach():
    assert cleaned(scan(), lidar={"clear_range_m": 1.5}).scan.clear_range_m == 1.5
    short = replace(scan(0, Pose2(4, -2)), range_max_m=2.0)
    assert cleaned(short).scan.clear_range_m == 2


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"ranges": np.empty(0, np.float32)}, "no beams"),
        ({"ranges": np.ones(20_001, np.float32)}, "more than 20,000"),
        ({"angle_increment": 0.0}, "no beam angles"),
        ({"angle_min": math.nan}, "no beam angles"),
        ({"angle_increment": 1e19}, "more than two turns"),
    ],
)
def test_a_malformed_scan_is_dropped_with_its_reason(fault, reason):
    synchronizer = ScanOdomSynchronizer(Settings())
    assert len(feed(synchronizer, mount(), odometry(), replace(scan(), **fault), scan())) == 1
    [(why, count)] = synchronizer.dropped.items()
    assert (reason in why, count) == (True, 1)
    assert synchronizer.latest(replace(scan(), **fault)) is None


# Mounts


@pytest.mark.parametrize("yaw_deg", [0, 90, 180, -37])
@pytest.mark.parametrize(("roll_deg", "pitch_deg"), [(0, 0), (180, 0), (0, 180), (4, -12)])
def test_any_mount_puts_hits_on_the_walls(roll_deg, pitch_deg, yaw_deg):
    turn = Rotation.from_euler("xyz", [roll_deg, pitch_deg, yaw_deg], degrees=True)
    angles = -math.pi + math.tau / 360 * np.arange(360)
    x, y, _ = turn.apply(np.column_stack((np.cos(angles), np.sin(angles), 0 * angles))).T
    raw = replace(scan(), ranges=cast(0.3 - 0.1j, np.arctan2(y, x)) / np.hypot(x, y))
    placed = Transform(0, "base_link", "laser", (0.3, -0.1, 0.4), tuple(turn.as_quat()), True)
    seen = cleaned(raw, placed)
    assert off_the_walls_m(seen) < 1e-4
    assert (np.diff(seen.scan.bearings) > 0).all()


def test_a_lidar_on_edge_is_refused():
    synchronizer = ScanOdomSynchronizer(Settings())
    assert not feed(synchronizer, replace(mount(), rotation=(1, 0, 0, 1)), odometry(), scan())
    assert synchronizer.dropped == {"the lidar is tilted by more than 30°": 1}


def test_the_base_is_the_frame_that_odometry_names():
    synchronizer = ScanOdomSynchronizer(Settings())
    [seen] = feed(
        synchronizer,
        mount(Pose2(0.1), "base_footprint", "base_link"),
        mount(Pose2(0.2)),
        replace(odometry(child="base_footprint"), frame="wheels"),
        scan(0, Pose2(0.3)),
    )
    assert (synchronizer.odometry.frame, synchronizer.base_frame) == ("wheels", "base_footprint")
    assert off_the_walls_m(seen) < 1e-4


def test_a_static_transform_sent_again_replaces_the_first():
    turned = Pose2(0, 0, 1)
    seen = observe(mount(), odometry(), scan(), mount(turned), scan(0, turned))
    assert [off_the_walls_m(s) < 1e-4 for s in seen] == [True, True]


def test_the_robots_own_posts_are_masked():
    raw = scan(0, Pose2(0.1))
    raw.ranges[[0, 180]] = 0.25  # behind the lidar that is on the robot, and ahead it is not
    seen = cleaned(raw, mount(Pose2(0.1))).scan
    assert np.isnan(seen.ranges).nonzero()[0].tolist() == [0]


def test_a_footprint_polygon_masks_its_corners_and_not_beside_them():
    raw = replace(scan(), ranges=np.full(360, 0.39, np.float32))
    square = (0.3, 0.3, -0.3, 0.3, -0.3, -0.3, 0.3, -0.3)
    blind = blind_deg(cleaned(raw, robot={"footprint": square}).scan)
    assert blind.round().tolist() == [d for d in range(360) if 40 <= d % 90 <= 50]


@pytest.mark.parametrize("sector", [(134.5, 225.5), (134.5, -134.5)])
def test_blind_sectors_are_counted_from_the_bases_nose(sector):
    turned = Pose2(yaw=math.pi / 2)
    seen = cleaned(scan(0, turned), mount(turned), lidar={"blind_sectors_deg": sector})
    assert blind_deg(seen.scan).round().tolist() == list(range(135, 226))


@pytest.mark.parametrize("edges", [(135,), (0, 360)])
def test_a_meaningless_blind_sector_is_refused(edges):
    with pytest.raises(ValidationError, match="sector"):
        Settings(lidar={"blind_sectors_deg": edges})
