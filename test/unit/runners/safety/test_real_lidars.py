"""The guard in a closed loop with lidars that miss, and links that lag."""

import math
from dataclasses import replace

import numpy as np
import pytest

from qualia_core.geometry.pose import NS_PER_S, Velocity
from qualia_core.sensors.readings import Odometry, RawScan
from qualia_core.settings import Settings, load_settings
from support.calibration import calibrate_beside
from support.floor_plans import GuardedRobot, cells_of, floor

REST, AHEAD, ASTERN, SPIN = Velocity(), Velocity(9, 0), Velocity(-9, 0), Velocity(0, 9)
LDS = {"range_min_m": 0.12, "range_max_m": 3.5, "rate_hz": 5, "miss": "zero"}
NEARSIGHTED = {"range_min_m": 0.15, "x_m": 0.12}


def robot_with(plan, start, seed=0, disturbances=None, **lidar):
    return GuardedRobot(plan, start, Settings(sim_lidar=lidar), seed, **(disturbances or {}))


def in_a_hall(**disturbances):
    """One wall is in range behind it, and nothing at all ahead."""
    return robot_with(floor(40, 40), (0.6, 20, 0), disturbances=disturbances, **LDS)


def walk(robot, request, start, end, speed_mps=1.0):
    """Someone walks in a line while the robot goes on with a request."""
    steps = round(math.dist(start, end) / speed_mps * 20)
    for x, y in np.linspace(start, end, steps):
        robot.world.scene.posts.clear()
        robot.world.scene.add_post(x, y, diameter_m=0.3)
        robot.drive(request, 0.05)


@pytest.mark.parametrize("miss", ["zero", "nan", "inf", "past_max", "under_max"])
def test_a_short_lidar_drives_down_a_plain_corridor_and_back(miss):
    robot = robot_with(floor(20, 1.5), (10, 0.75, 0), **LDS | {"miss": miss})
    assert robot.drive(AHEAD, 3).velocity == pytest.approx((0.5, 0))
    assert robot.drive(ASTERN, 3).velocity == pytest.approx((-0.5, 0))


@pytest.mark.parametrize(
    "start", [(0.6, 20, 0), (20, 20, 0)], ids=["driven there", "started there"]
)
def test_in_a_hall_wider_than_the_range_only_an_operator_drives_and_slowly(start):
    robot = robot_with(floor(40, 40), start, **LDS)
    decision = robot.drive(AHEAD, 12)
    assert (decision.velocity, decision.reason) == (REST, "no wall is in the lidar's range")
    for request in (AHEAD, ASTERN):
        velocity = robot.drive(request, 2, by_hand=True).velocity
        assert abs(velocity.linear_mps) == pytest.approx(0.15)


@pytest.mark.parametrize("lidar", [{"miss": "inf"}, LDS], ids=["RPLIDAR", "LDS"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_covered_lidar_allows_no_motion_not_even_a_spin(lidar, by_hand):
    robot = robot_with(floor(8, 4), (1, 2, 0), **lidar)
    robot.drive(AHEAD, 2)
    robot.world.lidar.cover()
    assert robot.drive(AHEAD, 0.25, by_hand=by_hand).velocity == REST
    for request in (AHEAD, SPIN):
        decision = robot.drive(request, 3, by_hand=by_hand)
        assert (decision.velocity, decision.reason) == (REST, "the lidar sees nothing")
    robot.world.lidar.uncover()
    assert robot.drive(AHEAD, 2, by_hand=by_hand).velocity == pytest.approx((0.5, 0))


def test_a_lidar_that_is_covered_in_front_may_only_turn():
    robot = robot_with(floor(6, 4), (1, 2, 0))
    robot.drive(AHEAD, 1)
    robot.world.lidar.cover(-45, 45)
    decision = robot.drive(AHEAD, 0.2)
    assert (decision.velocity, decision.reason) == (REST, "the lidar is blind that way")
    assert robot.drive(SPIN, 1).velocity.angular_radps > 1


@pytest.mark.parametrize("lidar", [{"miss": "inf"}, LDS], ids=["RPLIDAR", "LDS"])
@pytest.mark.parametrize("yaw", [0, 0.6])
def test_a_dark_wall_that_stops_returning_is_never_forgotten(lidar, yaw):
    robot = robot_with(floor(4, 6), (1, 2, yaw), **lidar)
    robot.world.scene.darken((3.9, -1, 5, 7), returns_m=(0.7, math.inf))
    robot.drive(AHEAD, 25)
    assert robot.world.truth.x > 3
    for request in (SPIN, AHEAD, Velocity(0, -9), AHEAD):
        robot.drive(request, 1)
    assert robot.world.collisions == 0


@pytest.mark.parametrize("blocks", [True, False], ids=["it blocks beams", "beams pass through"])
@pytest.mark.parametrize("offset_m", [0, 0.06, 0.12])
def test_a_thin_leg_inside_the_minimum_range_is_kept(blocks, offset_m):
    robot = robot_with(floor(5, 4), (1, 2, 0), **NEARSIGHTED)
    robot.world.scene.add_post(2, 2 + offset_m, diameter_m=0.025)

    def clipped(reading):  # as Gazebo's near plane does
        if isinstance(reading, RawScan):
            reading.ranges[np.isinf(reading.ranges)] = 3.0
            return replace(reading, range_min_m=0.0)
        return reading

    if not blocks:
        robot.filter = clipped
    robot.drive(AHEAD, 20)
    assert robot.world.collisions == 0
    assert robot.world.clearance_m(robot.world.truth) < 0.08


def test_what_the_driver_calls_too_close_is_an_obstacle_though_it_was_never_seen():
    robot = robot_with(floor(5, 4), (1, 2, 0), **NEARSIGHTED)
    robot.world.scene.add_post(1.25, 2, diameter_m=0.025)
    robot.filter = lambda reading: (
        replace(reading, ranges=np.where(np.isinf(reading.ranges), -np.inf, reading.ranges))
        if isinstance(reading, RawScan)
        else reading
    )
    robot.drive(REST, 0.2)
    robot.drive(AHEAD, 5)
    assert robot.world.collisions == 0
    assert robot.drive(ASTERN, 1).velocity.linear_mps < -0.4


def test_someone_who_leaves_from_inside_the_minimum_range_frees_the_robot():
    robot = robot_with(floor(6, 4), (1, 2, 0), **NEARSIGHTED)
    robot.world.scene.add_post(2, 2, diameter_m=0.1)
    assert robot.drive(AHEAD, 8).velocity == REST
    robot.world.scene.posts.clear()
    assert robot.drive(AHEAD, 2).velocity == pytest.approx((0.5, 0))


def test_someone_who_stood_in_the_way_with_nothing_behind_them_frees_the_robot():
    robot = in_a_hall()
    robot.world.scene.add_post(1.6, 20, diameter_m=0.3)
    assert robot.drive(AHEAD, 8).velocity == REST
    robot.world.scene.posts.clear()
    robot.drive(AHEAD, 6)
    assert robot.world.truth.x > 2


@pytest.mark.parametrize("speed_mps", [0.4, 1.4])
def test_someone_who_crosses_with_nothing_behind_them_leaves_no_trail(speed_mps):
    robot = in_a_hall()
    walk(robot, Velocity(0.05, 0), (2, 18.5), (2, 21.5), speed_mps)
    robot.drive(AHEAD, 6)
    assert robot.world.truth.x > 2.6


@pytest.mark.parametrize("seed", range(3))
def test_speckle_and_dropouts_do_not_trap_the_robot(seed):
    flaws = {"speckle": 0.02, "dropouts": 0.1}
    robot = robot_with(floor(20, 3), (1, 1.5, 0), seed, flaws, **LDS | NEARSIGHTED)
    robot.drive(REST, 20)
    robot.drive(AHEAD, 25)
    assert robot.world.distance_m > 7


def test_turns_leave_no_phantom_in_a_doorway_with_nothing_behind_it():
    plan = floor(20, 20, (2, 0, 2.1, 9.75), (2, 10.25, 2.1, 20))
    settings = load_settings(robot="turtlebot3_burger")
    robot = GuardedRobot(plan, (1.2, 10, 0), settings, skid=True)
    calibrate_beside(robot)
    for turn in (9, -9, 9):
        robot.drive(Velocity(0, turn), 7)
    for _ in range(300):
        x, y, yaw = robot.world.truth
        error = math.remainder(math.atan2(10 - y, max(2.3 - x, 0.3)) - yaw, math.tau)
        robot.drive(Velocity(0.2 * (abs(error) < 0.2), 2 * error))
    assert (robot.world.truth.x > 2.5, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize("growth", [0.05, 0.2, 1.0])
def test_a_delay_that_grows_halts_the_robot_until_it_has_gone(growth):
    robot = robot_with(floor(3 + 0.2 / growth, 2), (1, 1, 0), disturbances={"latency": True})
    robot.drive(AHEAD, 2)
    robot.world.set_lag(0, growth, up_to_s=0.5)
    decision = robot.drive(AHEAD, 15)
    assert (decision.velocity, decision.reason) == (REST, "odometry is late")
    assert robot.world.collisions == 0
    robot.world.set_lag(0)
    assert robot.drive(ASTERN, 3).velocity.linear_mps < -0.4


def test_a_scan_that_falls_behind_alone_halts_it_too():
    robot = robot_with(floor(9, 2), (1, 1, 0))
    robot.world.scan_link.set_lag(robot.world.now_ns, 0, 0.2, 0.6)
    assert robot.drive(AHEAD, 5).reason == "the scan is late"


@pytest.mark.parametrize("clock_error_s", [0, 3600, -3600])
@pytest.mark.parametrize("lag_s", [0, 0.5, 0.95])
def test_a_delay_from_the_start_is_allowed_for_whatever_the_clocks_say(lag_s, clock_error_s):
    robot = robot_with(floor(5, 2), (1, 1, 0), disturbances={"lag_s": lag_s, "latency": True})
    robot.clock_error_ns = clock_error_s * NS_PER_S
    robot.drive(AHEAD, 20)
    assert robot.world.collisions == 0
    assert robot.world.clearance_m(robot.world.truth) < 0.15


@pytest.mark.parametrize("step_s", [-3600, -60, 1, 3600])
def test_a_base_whose_clock_is_stepped_drives_on(step_s):
    robot = robot_with(floor(9, 2), (1, 1, 0))
    robot.drive(AHEAD, 1)
    robot.filter = lambda reading: replace(reading, stamp_ns=reading.stamp_ns + step_s * NS_PER_S)
    assert robot.drive(AHEAD, 3).velocity == pytest.approx((0.5, 0))


@pytest.mark.parametrize("speed", [100, math.inf, 9.9])
def test_a_wild_twist_costs_at_most_a_moment(speed):
    robot = robot_with(floor(9, 2), (1, 1, 0))
    robot.drive(AHEAD, 1)
    robot.filter = lambda reading: (
        replace(reading, velocity=Velocity(speed, 0)) if isinstance(reading, Odometry) else reading
    )
    robot.drive(AHEAD, 0.05)
    robot.filter = lambda reading: reading
    assert robot.drive(AHEAD, 1).velocity == pytest.approx((0.5, 0))


def test_a_hidden_leg_is_kept_through_a_reset_of_the_odometry():
    robot = robot_with(floor(5, 4), (1, 2, 0), **NEARSIGHTED)
    robot.world.scene.add_post(2, 2, diameter_m=0.025)
    robot.drive(AHEAD, 8)
    zero = robot.guard.perception.newest.pose.inverse()
    robot.filter = lambda reading: (
        replace(reading, pose=zero @ reading.pose) if isinstance(reading, Odometry) else reading
    )
    robot.drive(AHEAD, 5)
    assert robot.world.collisions == 0


@pytest.mark.parametrize("behind_s", [0.5, 2])
def test_a_link_that_sends_old_messages_again_is_late(behind_s):
    robot = robot_with(floor(9, 2), (1, 1, 0))
    robot.drive(AHEAD, 3)
    behind_ns = round(behind_s * NS_PER_S)
    robot.filter = lambda reading: replace(reading, stamp_ns=reading.stamp_ns - behind_ns)
    assert robot.drive(AHEAD, 0.2).reason == "odometry is late"


@pytest.mark.parametrize("wait_s", [0.5, 6], ids=["as it comes up", "once it has stopped"])
@pytest.mark.parametrize("profile", ["turtlebot3_burger", "turtlebot4"])
def test_someone_who_steps_into_a_side_door_of_a_long_corridor_frees_the_robot(profile, wait_s):
    plan = floor(40, 3, (0, 1.4, 20.6, 3), (21.4, 1.4, 40, 3))
    robot = GuardedRobot(plan, (20, 0.7, 0), load_settings(robot=profile))
    robot.world.scene.add_post(21, 0.7, diameter_m=0.3)
    robot.drive(AHEAD, wait_s)
    walk(robot, AHEAD, (21, 0.7), (21, 2.5), 0.8)
    robot.drive(AHEAD, 7)
    assert robot.world.truth.x > 21.3


def test_what_vanished_in_front_of_a_moving_robot_goes_once_it_has_backed_off():
    robot = in_a_hall()
    robot.world.scene.add_post(2, 20, diameter_m=0.3)
    robot.drive(AHEAD, 2)
    robot.world.scene.posts.clear()
    assert robot.drive(AHEAD, 5).velocity == REST
    robot.drive(ASTERN, 2)
    robot.drive(AHEAD, 5)
    assert robot.world.truth.x > 2.2


def test_a_dark_leg_before_a_wall_is_not_taken_for_a_copy_of_the_wall():
    robot = robot_with(floor(4, 4), (2.3, 2, 0))
    robot.world.scene.add_post(3.85, 2, diameter_m=0.025)
    robot.world.scene.darken((3.8, 1.9, 3.9, 2.1), returns_m=(0.7, math.inf))
    robot.drive(Velocity(0.3, 0), 3.3)
    for request in (Velocity(0, 1), REST, Velocity(0, -1), REST):
        robot.drive(request, 1.6)
    robot.drive(AHEAD, 5)
    assert robot.world.collisions == 0


@pytest.mark.parametrize(("rate", "diameter_m"), [(0.01, 0.3), (0.1, 0.8)])
def test_a_dark_bin_that_still_returns_now_and_then_has_not_left(rate, diameter_m):
    robot, random = robot_with(floor(5, 4), (1, 2, 0)), np.random.default_rng(0)
    robot.world.scene.add_post(2.05 + diameter_m / 2, 2, diameter_m)

    def dark(reading):
        if isinstance(reading, RawScan):
            reading.ranges[(reading.ranges < 0.7) & (random.random(360) > rate)] = np.inf
        return reading

    robot.filter = dark
    robot.drive(AHEAD, 20)
    assert robot.world.collisions == 0


@pytest.mark.parametrize("half_deg", [20, 45])
def test_a_cover_that_is_put_on_at_rest_does_not_make_the_wall_go(half_deg):
    robot = robot_with(floor(4, 4), (3.4, 2, 0))
    robot.drive(REST, 2)
    robot.world.lidar.cover(-half_deg, half_deg)
    for request, seconds in ((REST, 4), (AHEAD, 4), (ASTERN, 1.5), (AHEAD, 5)):
        robot.drive(request, seconds)
    assert robot.world.collisions == 0


def at_a_shut_door(door, **lidar):
    """Behind the door, the corridor is longer than the lidar's range."""
    robot = robot_with(floor(18, 1, door), (2.4, 0.5, 0), **lidar)
    robot.drive(REST, 1.5)
    return robot


@pytest.mark.parametrize("steps", [1, 10], ids=["at once", "sliding"])
@pytest.mark.parametrize("lidar", [{}, LDS], ids=["12 m", "3.5 m"])
def test_a_door_that_opens_onto_nothing_in_range_frees_the_robot(lidar, steps):
    robot = at_a_shut_door((3, 0, 3.1, 1), **lidar)
    for edge in np.linspace(0, 1, steps + 1)[1:]:
        robot.world.walls.solid[cells_of(robot.world.walls.plan, (3, 0, 3.1, edge))] = False
        robot.drive(REST, 0.2)
    robot.drive(AHEAD, 5)
    assert (robot.world.truth.x > 3.3, robot.world.collisions) == (True, 0)


@pytest.mark.parametrize("lidar", [{}, LDS, {"range_max_m": 14.0}], ids=["12 m", "3.5 m", "14 m"])
def test_a_door_that_opens_as_the_robot_comes_up_goes_once_it_has_backed_off(lidar):
    robot = robot_with(floor(18, 1, door := (3, 0, 3.1, 1)), (1.5, 0.5, 0), **lidar)
    robot.drive(AHEAD, 2)
    robot.world.walls.solid[cells_of(robot.world.walls.plan, door)] = False
    assert robot.drive(AHEAD, 3).velocity == REST
    robot.drive(ASTERN, 1.8)
    robot.drive(AHEAD, 3.5)
    assert (robot.world.truth.x > 3.2, robot.world.collisions) == (True, 0)


def test_the_covered_half_of_a_door_stays_when_the_other_half_opens():
    robot = at_a_shut_door((3, 0, 3.1, 1))
    robot.world.lidar.cover(-5, 12)
    robot.drive(REST, 1.2)
    robot.world.walls.solid[cells_of(robot.world.walls.plan, (3, 0, 3.1, 0.5))] = False
    robot.drive(REST, 2.5)
    ahead = robot.guard.perception.memory.obstacles - (0.6, 0.06)
    assert np.hypot(*ahead.T).min() < 0.03


@pytest.mark.parametrize(("plan", "start"), [((1, 1), (0.5, 0.5, 0)), ((40, 40), (2.9, 20, 0))])
def test_a_cover_is_no_hall_though_it_slides_on_or_the_only_wall_is_far(plan, start):
    robot = robot_with(floor(*plan), start, **LDS)
    for half_deg in range(10, 181, 10) if plan == (1, 1) else [180]:
        robot.drive(REST, 0.2)
        robot.world.lidar.cover(-half_deg, half_deg)
    assert robot.drive(SPIN, 1, by_hand=True).reason == "the lidar sees nothing"


def test_a_short_lidar_that_claims_100_m_drives_down_a_wide_corridor():
    robot = robot_with(floor(20, 4), (10, 2, 0), **LDS)
    robot.filter = lambda reading: (
        replace(reading, range_max_m=100.0) if isinstance(reading, RawScan) else reading
    )
    robot.restart()
    assert robot.drive(AHEAD, 2).velocity == pytest.approx((0.5, 0))


def test_a_hazard_ends_forward_motion_immediately_though_the_operator_asks_for_a_turn():
    robot = robot_with(floor(9, 2), (1, 1, 0))
    robot.drive(AHEAD, 2, by_hand=True)
    robot.guard.hazard(True, robot.world.now_ns)
    assert robot.drive(SPIN, 0.05, by_hand=True).velocity.linear_mps == 0


@pytest.mark.parametrize("stays", [False, True])
def test_an_ankle_at_the_edge_of_range_min_holds_a_standing_robot_only_while_it_is_there(stays):
    robot = GuardedRobot(floor(3, 3), (1.5, 1.5, 0), load_settings(robot="turtlebot3_burger"))
    scene, lidar_x = robot.world.scene, 1.5 - 0.032
    for range_m in (0.123, 0.1 if stays else None):
        scene.posts.clear()
        if range_m:
            scene.add_post(lidar_x - range_m - 0.05, 1.5, diameter_m=0.1)
        robot.drive(REST, 1)
    robot.drive(REST, 11)
    robot.drive(ASTERN, 2)
    assert (robot.world.distance_m < 0.02, robot.world.collisions) == (stays, 0)


@pytest.mark.parametrize("width_m", [0.025, 0.04])
def test_a_thin_leg_that_is_pushed_inside_range_min_holds_the_robot_for_good(width_m):
    robot = GuardedRobot(floor(3, 3), (1.5, 1.5, 0), load_settings(robot="turtlebot3_burger"))
    for range_m in (0.16, 0.14, 0.123, 0.078):
        robot.world.scene.posts.clear()
        robot.world.scene.add_post(1.5 - 0.032 - range_m - width_m / 2, 1.5, width_m)
        robot.drive(REST, 1)
    robot.drive(REST, 11)
    robot.drive(ASTERN, 2)
    assert robot.world.collisions == 0
