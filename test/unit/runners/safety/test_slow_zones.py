import math

import numpy as np
import pytest
import shapely

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_core.state.site import MapPose, Site, SlowZone
from qualia_runners.safety.reasons import GuardReason
from qualia_runners.safety.slow_zones import SlowZones
from support.floor_plans import GuardedRobot, floor
from support.mission_rig import POLYGON, MissionRig

HALL = floor(12, 4)
PURE_PURSUIT = "qualia_runners.navigation.controllers.pure_pursuit.PurePursuitController"


def ring(left, bottom, right, top):
    corners = (left, bottom), (right, bottom), (right, top), (left, top)
    return [MapPose(x=x, y=y) for x, y in corners]


def slow(speed_mps, *boxes):
    return SlowZone(rings=[ring(*box) for box in boxes], max_speed_mps=speed_mps)


def speeds_in(zone, settings, poses, wheels):
    """The wheels' speeds whenever the true footprint touched the zone."""
    outline, area = Footprint(settings.robot).outline(), shapely.Polygon(zone.region.rings[0])
    touches = [area.intersects(shapely.Polygon(pose.apply(outline))) for pose in poses]
    return np.abs(np.array(wheels)[touches])


def by_hand(robot, commands):
    poses, wheels = [], []
    for command in commands:
        robot.drive(command, 0.05, by_hand=True)
        poses.append(robot.world.truth)
        wheels.append(robot.world.base.wheels)
    return poses, wheels


def guarded(zones, start=(1, 2, 0), robot=None, **disturbances):
    guarded_robot = GuardedRobot(HALL, start, Settings(robot=robot or {}), **disturbances)
    guarded_robot.guard.on_site(Site(slow_zones=zones))
    return guarded_robot


@pytest.mark.parametrize(
    ("robot", "disturbances", "direction"),
    [
        ({}, {}, 1),
        (POLYGON, {"latency": True, "response_lag_s": 0.1}, -1),
        ({"max_speed_mps": 1.5, "max_accel_mps2": 0.8}, {"latency": True, "lag_s": 0.2}, 1),
    ],
)
def test_an_operator_at_full_throttle_is_slow_before_the_footprint_enters(
    robot, disturbances, direction
):
    zone, start_x = slow(0.15, (6, 0, 6.1, 4)), 1 if "max_speed_mps" in robot else 4.5
    robot = guarded({"mat": zone}, (start_x, 2, math.pi * (direction < 0)), robot, **disturbances)
    poses, wheels = by_hand(robot, [Velocity(3.0 * direction, 0)] * 280)
    inside = speeds_in(zone, robot.settings, poses, wheels)[:, 0]
    assert inside.max() == pytest.approx(0.15, abs=0.005)
    speeds, is_past = np.abs(wheels)[:, 0], np.array(poses)[:, 0] > 6
    assert min(speeds[~is_past].max(), speeds[is_past].max()) > 0.49


def test_steering_hard_does_not_put_off_the_braking():
    zone = slow(0.1, (3, 0, 9, 4))
    robot = guarded({"mat": zone}, latency=True)
    swerves = [Velocity(0.5, 1.5 * (-1) ** ((step + 2) // 5)) for step in range(160)]
    assert speeds_in(zone, robot.settings, *by_hand(robot, swerves))[:, 0].max() < 0.101
    assert robot.decision.code is GuardReason.SLOW_ZONE


def test_a_long_robot_swings_its_corners_slowly_and_a_round_one_spins_freely():
    for shape, turn_radps in (POLYGON, 0.2 / math.hypot(0.3, 0.18)), ({}, 1.5):
        robot = guarded({"mat": slow(0.2, (0, 0, 4, 4))}, robot=shape)
        sent = robot.drive(Velocity(0, 1.5), 0.6, by_hand=True).velocity
        assert sent.angular_radps == pytest.approx(turn_radps)


@pytest.mark.parametrize("how", ["never placed", "lost", "pose stops"])
def test_with_no_pose_the_lowest_limit_holds_everywhere(how):
    robot = guarded({"far": slow(0.2, (10, 0, 11, 4)), "further": slow(0.1, (11, 0, 12, 4))})
    assert robot.drive(Velocity(0.5, 0), 0.7, by_hand=True).velocity.linear_mps == 0.5
    if how == "never placed":
        robot.restart()
        robot.guard.on_site(Site(slow_zones={"further": slow(0.1, (11, 0, 12, 4))}))
    robot.lost, robot.localised = how == "lost", how == "lost"
    decision = robot.drive(Velocity(0.5, 0), 2.7, by_hand=True)
    assert (decision.velocity.linear_mps, decision.code) == (0.1, GuardReason.SLOW_ZONES_UNPLACED)
    robot.lost, robot.localised = False, True
    assert robot.drive(Velocity(0.5, 0), 0.7, by_hand=True).velocity.linear_mps == 0.5


def test_the_lowest_of_overlapping_zones_holds_and_a_hole_is_no_part_of_one():
    site = Site(
        slow_zones={
            "ring": slow(0.3, (0, 0, 40, 40), (10, 10, 20, 20)),
            "corner": slow(0.1, (-5, -5, 5, 5)),
            "lax": slow(0.4, (0, 0, 8, 8)),
        }
    )
    zones, robot = SlowZones(site, Robot()), Robot()
    points = (3, 3), (7, 7), (30, 15), (15, 15), (-9, 15), (15, 19.8), (30, 10), (5.2, 3)
    limits = [min(zones.limit_mps(Pose2(*point), robot, 0.5), 0.5) for point in points]
    assert limits == [0.1, 0.3, 0.3, 0.5, 0.5, 0.3, 0.3, 0.1]


GOTO = {"kind": "goto", "x": 4.5, "y": 2}


@pytest.mark.parametrize(
    ("order", "limit_mps", "settings"),
    [
        (GOTO, 0.15, {"sim": {"latency": True}}),
        (GOTO, 0.15, {"navigation": {"controller": PURE_PURSUIT}, "robot": POLYGON}),
        ({"kind": "drive_on_heading", "distance_m": 3.5, "speed_mps": 0.5}, 0.15, {}),
        ({"kind": "goto", "x": 2.9, "y": 2.5, "yaw": 3}, 0.05, {"sim": {"dead_band": True}}),
    ],
)
def test_a_mission_keeps_to_the_limit_by_itself_and_arrives(order, limit_mps, settings):
    zone = slow(limit_mps, (2.5, 0, 3, 4))
    rig = MissionRig(HALL, (1, 2, 0), order, slow_zones={"mat": zone}, **settings)
    rig.robot.guard.on_site(Site())
    assert rig.go().outcome == "completed"
    inside = speeds_in(zone, rig.robot.settings, rig.poses, rig.speeds)[:, 0]
    assert inside.max() == pytest.approx(limit_mps, abs=0.005)
    assert np.max(rig.speeds, axis=0)[0] > 0.4
    assert not rig.executor.navigator.recoveries


def test_the_guard_need_not_brake_for_a_mission():
    rig, reasons = (
        MissionRig(HALL, (1, 2, 0), GOTO, slow_zones={"z": slow(0.2, (2.5, 0, 3, 4))}),
        [],
    )
    while not rig.go(0.1).outcome:
        reasons.append(rig.robot.decision.code)
    assert set(reasons) == {None}
