import math

import numpy as np
import pytest
import shapely

from qualia_core.geometry.pose import Pose2
from qualia_core.missions import MissionProgress
from qualia_core.state.site import MapPose
from qualia_runners.missions.behaviors.follow_path import MAX_POINTS, FollowPathRequest
from support.floor_plans import floor
from support.mission_rig import POLYGON, MissionRig
from support.planning import zone
from support.trips import PURE_PURSUIT

LIGHT = {"controller": PURE_PURSUIT}
SQUARE = (1, 1), (3, 1), (3, 3), (1, 3), (1, 1)
CROSSING = (1, 2), (3.5, 2), (3.5, 3), (2.5, 3), (2.5, 1)
TO_AND_FRO = (1, 1), (3, 1), (2, 1), (4, 1)


def poses_along(corners, spacing_m=0.05):
    """With orientations that were left unset."""
    points = shapely.get_coordinates(shapely.LineString(corners).segmentize(spacing_m))
    return np.column_stack((points, np.zeros(len(points))))


def follow(poses, start=None, plan=None, **more):
    request = FollowPathRequest.from_poses(np.array(poses, float))
    return MissionRig(plan or floor(6, 4), start or tuple(poses[0]), request, **more)


def assert_followed(rig, poses, within_m):
    assert rig.go().outcome == "completed"
    off_m, off_rad = MapPose(x=poses[-1][0], y=poses[-1][1], yaw=poses[-1][2]).errors(rig.poses[-1])
    assert off_m <= 0.055
    assert off_rad <= 0.09
    assert rig.nearest_m(poses).max() < within_m


@pytest.mark.parametrize(
    ("corners", "spacing_m", "more"),
    [
        (SQUARE, 2, {}),
        (SQUARE, 0.05, {"navigation": LIGHT, "sim": {"latency": True, "dead_band": True}}),
        (CROSSING, 0.05, {"robot": POLYGON, "sim": {"skid": True, "blind_rear": True}}),
        (TO_AND_FRO, 0.05, {}),
    ],
)
def test_it_takes_no_short_cut(corners, spacing_m, more):
    poses = poses_along(corners, spacing_m).repeat(2, axis=0)
    rig = follow(poses, **more)
    assert_followed(rig, poses, 0.3)
    assert rig.world.distance_m > 0.85 * shapely.LineString(corners).length
    assert np.min(rig.speeds, axis=0)[0] > -0.16


def test_a_loop_is_driven_even_from_just_before_its_end():
    rig = follow(poses_along(SQUARE), (1, 1.5, -1.57), navigation=LIGHT)
    assert rig.go().outcome == "completed"
    assert rig.nearest_m(SQUARE).max() < 0.3


@pytest.mark.parametrize("start", [(1, 1, 0), (2, 1.5, 1), (2.02, 1.5, -2)])
def test_one_pose_is_a_path(start):
    assert_followed(follow([(2, 1.5, 1)], start), [(2, 1.5, 1)], 0.06)


def test_a_grid_path_is_driven_without_stopping():
    steps = np.tile([(0.05, 0), (0, 0.05)], (40, 1))
    poses = np.column_stack((1 + steps.cumsum(axis=0), np.zeros(80)))
    rig = follow(poses, (1, 1, 0.8))
    assert_followed(rig, poses, 0.1)
    assert np.min(rig.speeds[10:50], axis=0)[0] > 0.3


@pytest.mark.parametrize("max_reverse_mps", [0.25, 0])
def test_a_cusp_is_reversed_from_if_the_robot_may(max_reverse_mps):
    back = [(2 - math.sin(a), 1 + (1 - math.cos(a)), -a) for a in np.linspace(0, 1.2, 13)]
    poses = [(x, 1, 0) for x in np.linspace(1, 2, 11)] + back
    rig = follow(poses, robot=POLYGON, navigation={"max_reverse_mps": max_reverse_mps})
    assert_followed(rig, poses, 0.2)
    assert (np.min(rig.speeds, axis=0)[0] < -0.2) == bool(max_reverse_mps)


def test_only_orientations_that_agree_with_the_steps_are_trusted():
    poses = poses_along([(3, 1), (1, 1)])
    for yaws, reverses in ((0, False), (0.01, True), (1.5, False), (math.pi, False)):
        poses[:-1, 2] = yaws
        assert bool(FollowPathRequest.from_poses(poses).reverse) == reverses


def test_a_rotation_in_place_keeps_its_way_round():
    rotation = [(2, 1, yaw) for yaw in np.linspace(0, -1.5 * math.pi, 13)]
    request = FollowPathRequest.from_poses(np.array([(1, 1, 0), *rotation, (2, 2, math.pi / 2)]))
    yaws = np.unwrap(request.line.sampled(0, request.yaw).yaws)
    assert yaws[-1] == pytest.approx(-1.5 * math.pi, abs=0.01)


def test_it_resumes_on_the_same_pass_after_a_restart():
    poses = poses_along([*SQUARE, (3, 1), (4, 1)])
    rig = follow(poses, navigation=LIGHT)
    while (report := rig.go(0.5)).progress < 0.8:
        assert not report.outcome
    rig.pause()
    before_m = rig.world.distance_m
    rig.start(rig.executor.behavior.request, report)
    assert rig.go().outcome == "completed"
    assert rig.world.distance_m - before_m < 2.5


def test_it_returns_to_where_it_left_the_path_for_a_charge():
    poses = poses_along([(1, 1), (3, 1)])
    rig = follow(poses, start=(5, 3.2), navigation=LIGHT)
    rig.start(rig.executor.behavior.request, MissionProgress(progress=0.5))
    assert rig.go().outcome == "completed"
    assert rig.nearest_m(poses[25:]).max() < 0.3


def test_it_swerves_round_what_grazes_the_path_and_waits_for_what_shuts_it():
    rig = follow(poses_along([(1, 2), (5, 2)]))
    rig.put((2, 2.1, 2.2, 2.4))
    rig.put((4, 0, 4.2, 4))
    assert not rig.go(12).outcome
    assert rig.poses[-1].x > 3
    assert rig.go(8).code == "blocked"


@pytest.mark.parametrize("navigation", [{}, LIGHT])
def test_it_drives_on_when_the_way_clears(navigation):
    rig = follow(poses_along([(1, 2), (3.5, 2)]), navigation=navigation)
    rig.put((2.2, 1, 2.4, 3))
    assert not rig.go(8).outcome
    rig.put((2.2, 1, 2.4, 3), solid=False)
    assert rig.go().outcome == "completed"


def test_a_path_that_is_far_off_or_through_a_zone_fails_at_once():
    poses = poses_along([(3.5, 1), (3.5, 3)])
    assert follow(poses, (1, 1, 0)).go(0.1).code == "no_path"
    report = follow(poses, zones={"stairs": zone(3, 2, 4, 2.2)}).go(0.1)
    assert (report.code, "stairs" in report.reason) == ("blocked", True)


@pytest.mark.slow
def test_a_long_path_needs_only_windows():
    poses = poses_along([(1, 2), (299, 2)])
    fast = {"max_speed_mps": 1.5}
    rig = follow(poses, (262, 2.5, 0), floor(300, 4), robot=fast, navigation=LIGHT)
    for _ in range(3):
        rig.go(7)
        assert rig.speeds[-1].linear_mps > 1.4
        assert rig.executor.navigator.tracker.plan.costmap.grid.cells.shape[1] < 500
        assert rig.executor.feedback.remaining_m == pytest.approx(299 - rig.poses[-1].x, abs=0.4)
    assert rig.go().outcome == "completed"
    assert rig.poses[-1].distance_m(Pose2(299, 2)) < 0.06


def test_a_request_is_compact_and_true_to_the_path():
    x = np.arange(0, 300, 0.05)
    poses = np.column_stack((x, np.sin(x / 2), np.zeros(len(x))))
    points = FollowPathRequest.from_poses(poses).points
    assert len(points) < 700
    assert (
        shapely.distance(shapely.LineString(points), shapely.points(poses[::7, :2])).max() < 0.012
    )


@pytest.mark.parametrize(
    "poses",
    [
        np.empty((0, 3)),
        [(0, 0, 0), (math.nan, 0, 0)],
        [(0, 0, math.inf)],
        [(0, 0, 0), (5000, 0, 0)],
        np.zeros((200_000, 3)),
        [(0.1 * i, 0.3 * (i % 2), 0) for i in range(2 * MAX_POINTS)],
    ],
)
def test_a_bad_path_is_refused(poses):
    with pytest.raises(ValueError, match="path"):
        FollowPathRequest.from_poses(np.array(poses, float))
