import math

import pytest

from qualia_core.geometry.pose import REST, Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.robot_state import RobotState
from support.floor_plans import floor
from support.trips import ARRIVED, PURE_PURSUIT, Trip

CART = {"footprint": [0.35, 0.22, -0.35, 0.22, -0.35, -0.22, 0.35, -0.22]}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sim": {"latency": True, "dead_band": True, "blind_rear": True}},
        {"sim": {"response_lag_s": 0.2}, "sim_lidar": {"rate_hz": 5}},
        {"navigation": {"controller": PURE_PURSUIT}},
    ],
)
def test_it_ends_at_rest_within_the_tolerances(settings):
    trip = Trip(floor(3, 3), (1, 1, 0), (2, 1.4, -2), Settings.model_validate(settings))
    assert trip.run(20) is ARRIVED
    ended = trip.world.truth
    off_m, off_rad = MapPose(x=2, y=1.4, yaw=-2).errors(ended)
    assert off_m < 0.05
    assert off_rad < math.radians(5)
    trip.robot.drive(REST, 1)
    assert trip.world.truth == pytest.approx(ended, abs=1e-3)


def test_it_waits_for_a_body_that_skids_on_after_its_wheels_have_stopped():
    trip = Trip(floor(3, 3), (1, 1, 0), (1, 1, 2))
    navigator, wheels, body, spin = trip.navigator, Pose2(1, 1), Pose2(1, 1), 0.0
    navigator.update(0, RobotState(body, wheels, REST, trip.robot.scan))
    for step, command in enumerate(navigator.go_to(MapPose(x=1, y=1, yaw=2)), 1):
        spin += min(max(command.angular_radps - spin, -0.06), 0.06)
        wheels, body = wheels @ command.over(0.1), body @ Velocity(0, spin).over(0.1)
        navigator.update(step * 10**8, RobotState(body, wheels, command))
    assert spin == 0
    assert body.yaw == pytest.approx(2, abs=math.radians(5))


@pytest.mark.parametrize(("tolerance_m", "result"), [(0.05, Failure.NO_ROOM), (0.3, ARRIVED)])
def test_the_tolerance_decides_whether_a_goal_beside_a_wall_is_reached(tolerance_m, result):
    settings = Settings.model_validate({"navigation": {"xy_goal_tolerance_m": tolerance_m}})
    assert Trip(floor(2, 2), (1, 1, 0), (1.9, 1), settings).run(20) is result


def test_a_cart_that_has_no_room_to_face_the_goals_way_says_so():
    settings = Settings.model_validate({"robot": CART})
    trip = Trip(floor(3, 0.7), (1, 0.35, 0), (1.6, 0.35, math.pi), settings)
    assert trip.run() is Failure.CANNOT_TURN
    assert trip.world.truth.distance_m(Pose2(1.6, 0.35)) < 0.05
    assert trip.world.collisions == 0


@pytest.mark.parametrize(
    ("goal", "unmapped", "result"),
    [
        ((2.02, 1), None, Failure.NO_ROOM),
        ((2.3, 1), None, Failure.GOAL_IN_OBSTACLE),
        ((3.3, 1), None, Failure.NO_PATH),
        ((1.3, 1), (1.3, 0.9, 1.4, 1.1), Failure.GOAL_OCCUPIED),
    ],
)
def test_go_to_names_the_cause_as_a_goto_does(goal, unmapped, result):
    trip = Trip(floor(4, 2, (2, 0, 2.6, 2)), (0.6, 1, 0), goal)
    if unmapped:
        trip.put(unmapped)
    assert trip.run(20) is result
