import math
from types import SimpleNamespace

import pytest

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure
from support.floor_plans import floor, two_rooms
from support.planning import plan_with, server_of
from support.trips import ARRIVED, PURE_PURSUIT, Trip


@pytest.mark.parametrize("unkind", [False, True])
def test_it_drives_through_a_narrow_door_without_stopping(unkind):
    disturbances = dict.fromkeys(["latency", "dead_band", "blind_rear"], unkind)
    trip = Trip(two_rooms(0.7), (2, 0.8, 0.8), (6, 0.8), **disturbances)
    assert trip.run() is ARRIVED
    assert math.dist(trip.world.truth[:2], (6, 0.8)) < 0.05
    assert min(request.linear_mps for request in trip.requests[1:-25]) > 0.15
    assert min(map(trip.world.clearance_m, trip.poses)) > 0.06


def test_it_drives_up_to_a_door_that_only_a_heading_error_shuts():
    trip = Trip(two_rooms(0.7), (2, 1, 0), (6, 2.85))
    trip.robot.pose_error = Pose2(yaw=math.radians(-4))
    assert trip.run() is ARRIVED
    assert trip.world.collisions == 0


def test_a_polygon_gets_through_the_door_too():
    box = [0.3, 0.2, -0.2, 0.2, -0.2, -0.2, 0.3, -0.2]
    settings = Settings.model_validate({"robot": {"footprint": box}})
    assert Trip(two_rooms(0.8), (2, 0.8, 0), (6, 0.8), settings).run() is ARRIVED


def test_a_long_robot_with_no_room_to_turn_backs_out():
    box = [0.35, 0.2, -0.2, 0.2, -0.2, -0.2, 0.35, -0.2]
    settings = Settings.model_validate({"robot": {"footprint": box}})
    trip = Trip(floor(4, 3, (3.5, 0, 4, 1.2), (3.5, 1.8, 4, 3)), (3.3, 1.5, 0), (1, 1.5), settings)
    assert trip.run() is ARRIVED


def test_it_gets_away_from_a_corner_inside_its_own_margin():
    trip = Trip(floor(4, 3), (0.22, 0.22, -2.3), (3, 2), blind_rear=True)
    assert trip.run(15) is ARRIVED
    assert trip.world.collisions == 0


def test_it_goes_round_something_that_the_map_does_not_show():
    trip = Trip(floor(8, 3), (1, 1.5, 0), (7, 1.5))
    trip.run(2)
    trip.put((3.5, 1, 4, 2))
    assert trip.run(18) is ARRIVED
    assert trip.world.collisions == 0


def loop():
    return floor(10, 8, (0, 1, 1, 8), (2, 1, 9, 7))


def test_it_waits_for_a_passer_by_sooner_than_go_the_long_way():
    trip = Trip(loop(), (3, 0.5, 0), (7, 0.5))
    trip.run(1)
    trip.put((4.5, 0, 4.8, 1))
    trip.run(3)
    trip.put((4.5, 0, 4.8, 1), solid=False)
    assert trip.run() is ARRIVED
    assert trip.world.distance_m < 4.5


def test_it_goes_the_long_way_round_a_door_that_stays_shut():
    trip = Trip(loop(), (3, 0.5, 0), (7, 0.5))
    trip.run(1)
    trip.put((4.5, 0, 4.8, 1))
    assert trip.run(240) is ARRIVED
    assert 20 < trip.world.distance_m < 35


def test_a_short_trip_may_take_a_detour_of_any_length():
    plan = floor(70, 4, (0, 2, 1, 2.2), (2, 2, 68, 2.2))
    settings = Settings.model_validate({"navigation": {"controller": PURE_PURSUIT}})
    trip = Trip(plan, (1.5, 1.2, 0), (1.5, 3), settings)
    trip.put((1, 2, 2, 2.2))
    trip.navigator.set_path(plan_with(server_of(plan), (1.5, 1.2), (1.5, 3)))
    assert trip.run(400) is ARRIVED
    assert trip.world.distance_m > 130


def test_it_keeps_to_a_long_detour_after_the_door_would_have_expired():
    plan = floor(60, 14, (0, 3, 3, 3.2), (4, 3, 56, 3.2), (57, 3, 60, 3.2))
    settings = Settings.model_validate({"navigation": {"controller": PURE_PURSUIT}})
    trip = Trip(plan, (3.5, 1.5), (3.5, 5), settings)
    trip.put((3, 3, 4, 3.2))
    assert trip.run(400) is ARRIVED
    assert trip.world.distance_m < 115


def test_it_gives_up_a_detour_when_it_sees_the_door_open():
    trip = Trip(loop(), (3, 0.5, 0), (7, 0.5))
    trip.run(1)
    trip.put((4.5, 0, 4.8, 1))
    while trip.navigator.remaining_m < 10:
        trip.run(0.1)
    trip.put((4.5, 0, 4.8, 1), solid=False)
    assert trip.run() is ARRIVED
    assert trip.world.distance_m < 7


def test_the_next_trip_tries_a_door_that_has_expired_meanwhile():
    trip = Trip(loop(), (3, 0.5, 0), (8, 0.5))
    trip.run(1)
    trip.put((3.9, 0, 4, 1))
    assert trip.run(240) is ARRIVED
    trip.put((3.9, 0, 4, 1), solid=False)
    assert trip.navigator.plan(MapPose(x=3, y=0.5)).result().path.length_m < 6


def test_with_no_way_round_it_says_that_it_is_blocked():
    trip = Trip(two_rooms(), (2, 2.8, 0), (6, 1))
    trip.put((4, 2.5, 4.2, 3.2))
    assert trip.run(10) is Failure.BLOCKED


def test_it_gets_through_a_door_that_opens_onto_nothing_in_range_as_it_drives_up():
    settings = Settings(sim_lidar={"range_max_m": 3.5})
    trip, door = Trip(floor(18, 1), (1.2, 0.5, 0), (2.7, 0.5), settings), (3, 0, 3.1, 1)
    trip.put(door)
    while trip.world.truth.x < 2:
        trip.run(0.1)
    trip.put(door, solid=False)
    trip.navigator.set_path(None)
    trip.head_for((4, 0.5))
    assert trip.run(30) is ARRIVED
    assert not trip.world.collisions


@pytest.mark.parametrize("may_reverse", [True, False])
def test_stuck_on_something_unseen_it_backs_out_or_turns_away_and_goes_another_way(may_reverse):
    settings = Settings.model_validate({"navigation": {"max_reverse_mps": 0.25 * may_reverse}})
    trip = Trip(floor(5, 4), (2, 2, 0), (4, 2), settings)
    trip.world.scene.add_post(3, 2, diameter_m=0.1)
    trip.world.scene.darken((2.9, 1.9, 3.1, 2.1), returns_m=(0, 0))
    assert trip.run() is ARRIVED
    assert trip.world.collisions == 1
    assert (min(request.linear_mps for request in trip.requests) < -0.1) == may_reverse


def test_a_stall_in_the_only_passage_plants_no_obstacle_there():
    trip = Trip(floor(4, 0.8), (0.6, 0.4, 0), (3, 0.4))
    trip.world.scene.add_post(1.7, 0.4, diameter_m=0.1)
    trip.world.scene.darken((1.6, 0.3, 1.8, 0.5), returns_m=(0, 0))
    while not trip.navigator.is_blocked:
        trip.run(0.1)
    trip.world.scene.posts = trip.world.scene.posts[:0]
    stalled, driven = trip.world.truth, len(trip.poses)
    assert trip.run(25) is ARRIVED
    assert 0.25 < stalled.x - min(pose.x for pose in trip.poses[driven:]) < 0.6


def test_still_stuck_after_one_recovery_it_gives_up():
    trip = Trip(floor(6, 4), (1, 2, 0), (5, 2))
    trip.run(2)
    trip.world.command = lambda _: None
    assert trip.run(60) is Failure.STUCK
    assert any(request.angular_radps > 1 or request.angular_radps < -1 for request in trip.requests)


def test_a_slowed_robot_is_not_taken_for_stuck():
    trip = Trip(floor(4, 3), (1, 1.5, math.pi), (3, 1.5))
    decide = trip.robot.guard.decide
    trip.robot.guard.decide = lambda now_ns, _: decide(now_ns, 1e9)
    assert trip.run() is ARRIVED
    assert trip.world.distance_m < 2.2
    assert Velocity() not in trip.requests[:-10]


@pytest.mark.parametrize("view_deg", [360, 270])
def test_a_long_robot_backs_out_of_a_passage_that_is_shut_ahead_of_it(view_deg):
    box = [0.3, 0.2, -0.3, 0.2, -0.3, -0.2, 0.3, -0.2]
    settings = Settings.model_validate(
        {"robot": {"footprint": box}, "sim_lidar": {"view_deg": view_deg}}
    )
    trip = Trip(floor(8, 3, (3, 0, 6, 1.15), (3, 1.85, 6, 3)), (1, 1.5, 0), (7, 1.5), settings)
    while trip.world.truth.x < 4.5:
        trip.run(0.1)
    trip.put((5.7, 1, 5.9, 2))
    assert trip.run() is Failure.BLOCKED
    trip.head_for((1, 1))
    assert trip.run() is ARRIVED
    assert trip.world.collisions == 0


def test_a_slow_planner_does_not_turn_a_blocked_way_into_being_stuck():
    trip = Trip(two_rooms(), (3.3, 2.8, 0), (6, 1))
    trip.put((4, 2.5, 4.2, 3.2))
    navigator, plan = trip.navigator, trip.navigator.plan

    def slowly(goal, **options):
        due_s, result = navigator.now_s + 2.5, plan(goal, **options).result
        return SimpleNamespace(done=lambda: navigator.now_s >= due_s, result=result)

    navigator.plan = slowly
    assert trip.run(13) is Failure.BLOCKED


def test_pure_pursuit_reverses_no_faster_than_the_setting():
    cart = {"footprint": [0.35, 0.22, -0.35, 0.22, -0.35, -0.22, 0.35, -0.22]}
    navigation = {"controller": PURE_PURSUIT, "max_reverse_mps": 0.1}
    settings = Settings.model_validate({"robot": cart, "navigation": navigation})
    trip = Trip(floor(3, 0.8), (2, 0.4, 0), (1.4, 0.4), settings)
    assert trip.run() is ARRIVED
    assert min(request.linear_mps for request in trip.requests) == pytest.approx(-0.1)
