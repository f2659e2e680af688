"""A robot with a blind rear, in a closed loop with the guard."""

import math
from dataclasses import replace

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2, Velocity, wrap
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.safety.reasons import GuardReason
from qualia_runners.safety.seen_floor import SeenFloor
from support.floor_plans import GuardedRobot, floor

REST, AHEAD, ASTERN = Velocity(), Velocity(0.5, 0), Velocity(-0.5, 0)
CART = {"footprint": [0.35, 0.22, -0.35, 0.22, -0.35, -0.22, 0.35, -0.22]}
BLIND = GuardReason.BLIND_DIRECTION


def blind_robot(plan, start, body=CART, seed=0, lidar=None, **sim):
    lidar = {"view_deg": 270, "beams": 271, "rate_hz": 5} | (lidar or {})
    return GuardedRobot(plan, start, Settings(robot=body, sim_lidar=lidar, sim=sim), seed)


def stand(robot, seconds):
    """Much quicker than simulating each scan."""
    robot.drive(REST, 1)
    robot.world.now_ns += round(seconds * 1e9)
    robot.drive(REST, 1.5)


def follow_aisle(robot, speed_mps, until):
    """Along y = 2, steering by the true pose."""
    for _ in range(450):
        if until(pose := robot.world.truth):
            return
        heading = math.copysign(1, speed_mps) * 2 * (2 - pose.y)
        robot.drive(Velocity(speed_mps, 4 * abs(speed_mps) * wrap(heading - pose.yaw)))


def out_of_the_aisle(seed, **sim):
    """A dead end, 4.5 m deep and 0.7 m wide, off a corridor that is 1.2 m wide."""
    plan = floor(5.7, 4, (1.2, 0, 5.7, 1.65), (1.2, 2.35, 5.7, 4))
    robot = blind_robot(plan, (0.6, 0.8, math.pi / 2), seed=seed, **sim)
    while robot.world.truth.y < 1.98:
        robot.drive(Velocity(0.2, 0))
    while robot.world.truth.yaw > 0.05:
        robot.drive(Velocity(0, -0.5))
    follow_aisle(robot, 0.5, lambda pose: pose.x > 5.15)
    assert robot.world.truth.x > 5.15
    stand(robot, 45)
    follow_aisle(robot, -0.15, lambda pose: pose.x < 1.05)
    for _ in range(150):  # the tail swings over floor that it saw, and never drove on
        robot.drive(Velocity(-0.15, -0.35 * (robot.world.truth.yaw > -1.5)))
        if robot.world.truth.y > 2.7:
            break
    return robot


@pytest.mark.slow
def test_a_cart_backs_out_of_a_deep_aisle_after_a_wait_and_swings_into_the_corridor():
    robot = out_of_the_aisle(2, skid=True)  # with this seed, its wheels slip twice in reverse
    assert (robot.world.truth.y > 2.7, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize("body", [CART, {"radius_m": 0.2}], ids=["cart", "disc"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_it_reverses_slowly_as_far_as_it_has_been_and_no_further(body, by_hand):
    robot = blind_robot(floor(6, 3), (3, 1.5, 0), body)
    assert robot.drive(ASTERN, 0.5, by_hand=by_hand).code is BLIND
    robot.drive(AHEAD, 1.5, by_hand=by_hand)
    decision = robot.drive(ASTERN, 2, by_hand=by_hand)
    assert decision.velocity == pytest.approx((-0.15, 0))
    assert decision.code is GuardReason.SLOWED_BLIND_REAR
    assert robot.drive(ASTERN, 5, by_hand=by_hand).code is BLIND
    assert 3 < robot.world.truth.x < 3.2


def turned_round(plan, start, prepare=lambda scene: None, **lidar):
    robot = blind_robot(plan, start, {"radius_m": 0.2}, lidar=lidar)
    prepare(robot.world.scene)
    robot.restart()
    while abs(robot.world.truth.yaw) < 3.08:
        robot.drive(Velocity(0, min(2 * (math.pi - abs(robot.world.truth.yaw)), 1.5)))
    robot.drive(REST, 0.5)
    return robot


def test_it_reverses_over_floor_that_it_saw_but_a_beam_with_no_return_shows_no_floor():
    robot = turned_round(floor(4, 3), (1, 1.5, 0))
    robot.drive(ASTERN, 4)
    assert robot.world.truth.x > 1.5

    def black_box(scene):
        scene.add_post(1.6, 1.5, diameter_m=0.4)
        scene.darken((1.3, 1.2, 1.9, 1.8), returns_m=(99, 99))

    robot = turned_round(floor(4, 3), (1, 1.5, 0), black_box)
    assert robot.drive(ASTERN, 4).code is BLIND
    assert robot.world.collisions == 0


def test_a_thin_leg_is_remembered_from_further_away_than_the_obstacle_memory_reaches():
    robot = turned_round(floor(6, 3), (4, 1.5, 0), lambda scene: scene.add_post(4.7, 1.5, 0.025))
    robot.drive(AHEAD, 3.2)
    assert robot.world.truth.x < 2.8
    robot.drive(ASTERN, 17)
    assert (robot.world.truth.x > 4.2, robot.world.collisions) == (True, 0)


def a_metre_on():
    robot = blind_robot(floor(6, 4), (2, 2, 0))
    robot.drive(AHEAD, 2.2)
    robot.drive(REST, 1)
    return robot


@pytest.mark.parametrize(("wait_s", "allowed"), [(60, True), (100, False)])
def test_what_it_saw_expires(wait_s, allowed):
    robot = a_metre_on()
    stand(robot, wait_s)
    assert (robot.drive(ASTERN, 0.5).velocity != REST) == allowed


@pytest.mark.parametrize("speed_mps", [0.4, 1.5])
@pytest.mark.parametrize(("end", "allowed"), [((2.3, 2), False), ((4.5, 3), True)])
def test_it_does_not_reverse_once_someone_has_walked_into_the_blind_sector(end, allowed, speed_mps):
    robot, start = a_metre_on(), (3.2, 3.6)
    for x, y in np.linspace(start, end, round(math.dist(start, end) / speed_mps * 20)):
        robot.world.scene.posts[:] = [(x, y, 0.06)]
        robot.drive(REST, 0.05)
    stand(robot, 20)
    assert (robot.drive(ASTERN, 3).velocity != REST) == allowed
    assert robot.world.collisions == 0


def test_a_walker_is_remembered_for_as_long_as_the_views_from_before():
    seen, bearings = SeenFloor(Robot()), np.radians(np.arange(-135, 136.0))

    def look(x, at_s, walker=9j):
        local = (walker - x) * np.exp(-1j * bearings)
        ranges = np.where((np.abs(local.imag) < 0.15) & (local.real > 0), local.real - 0.1, np.inf)
        wall = -x * np.cos(bearings) + np.sqrt(16 - (x * np.sin(bearings)) ** 2)  # a round room
        scan = Scan(0, (0.0, 0.0), bearings, np.minimum(ranges, wall), 3.0, 0.1, 12.0)
        seen.update(scan, Pose2(x), at_s)
        return seen.max_reverse_mps(Pose2(x), at_s)

    assert [look(0.1 * i, 0.2 * i) for i in range(10)][-1] > 0
    for i in range(8):
        look(0.9, 2 + 0.2 * i, complex(0.3, 1.6 - 0.2 * i))
    for i in range(100):  # it shuffles, so its views do not expire by standing
        look(0.9 + 0.05 * (i % 2), 4 + i)
    assert look(0.9, 104) == 0


def test_a_reset_of_the_odometry_forgets_the_floor():
    robot = a_metre_on()
    shift = Pose2(-0.6)
    robot.filter = lambda reading: (
        replace(reading, pose=shift @ reading.pose) if isinstance(reading, Odometry) else reading
    )
    assert robot.drive(ASTERN, 1).code is BLIND


def test_the_floor_is_placed_by_the_scans_where_odometry_has_drifted():
    robot, seen = blind_robot(floor(5, 0.7), (1, 0.35, 0)), SeenFloor(Robot(**CART))
    veered = Pose2(3, 0, 0.15) @ Pose2(-3)  # on the way back, odometry leads into the wall
    for x, drift in [
        *((x / 8, Pose2()) for x in range(25)),
        *((3 - x / 8, veered) for x in range(20)),
    ]:
        robot.world.truth = Pose2(1 + x, 0.35, 0)
        robot.drive(REST, 0.2)
        pose, now_s = drift @ Pose2(x), robot.world.now_ns / 1e9
        seen.update(robot.scan, pose, now_s)
        assert drift is not veered or seen.max_reverse_mps(pose, now_s) == 0.15
