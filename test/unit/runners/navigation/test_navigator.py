import math

import pytest

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.pose import Velocity
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.navigator import Navigator
from support.floor_plans import GuardedRobot, cells_of, floor, two_rooms

ARRIVED, UNDER_WAY = None, "under way"


class Trip:
    """A navigator with a perfect map, behind the real guard."""

    def __init__(self, plan, start, goal, settings=None, **disturbances):
        self.robot = GuardedRobot(plan, start, settings, **disturbances)
        self.world = self.robot.world
        self.navigator = Navigator(self.robot.settings, DEFAULT_PRIOR.risk())
        self.navigator.planner.on_map(plan)
        self.requests, self.poses = [], []
        self.head_for(goal)

    def head_for(self, goal):
        self._moves = self.navigator.go_to(MapPose(x=goal[0], y=goal[1]))

    def put(self, box, solid=True):
        self.world.walls.solid[cells_of(self.world.walls.plan, box)] = solid

    def run(self, seconds=120):
        """Returns `ARRIVED`, a failure, or `UNDER_WAY`."""
        robot, world = self.robot, self.world
        for _ in range(round(seconds * 10)):
            self.navigator.update(world.now_ns, robot.state)
            try:
                self.requests.append(next(self._moves))
            except StopIteration as end:
                return end.value
            robot.drive(self.requests[-1])
            self.poses.append(world.truth)
        return UNDER_WAY


@pytest.mark.parametrize("unkind", [False, True])
def test_it_drives_through_a_narrow_door_without_stopping(unkind):
    disturbances = dict.fromkeys(["latency", "dead_band", "blind_rear"], unkind)
    trip = Trip(two_rooms(0.7), (2, 0.8, 0.8), (6, 0.8), **disturbances)
    assert trip.run() is ARRIVED
    assert math.dist(trip.world.truth[:2], (6, 0.8)) < 0.05
    assert min(request.linear_mps for request in trip.requests[1:-25]) > 0.15
    assert min(map(trip.world.clearance_m, trip.poses)) > 0.06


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


def test_with_no_way_round_it_says_that_it_is_blocked():
    trip = Trip(two_rooms(), (2, 2.8, 0), (6, 1))
    trip.put((4, 2.5, 4.2, 3.2))
    assert trip.run(10) is Failure.BLOCKED


def test_stuck_on_something_unseen_it_recovers_another_way_without_backing_up():
    trip = Trip(floor(6, 4), (1, 2, 0), (5, 2))
    trip.world.scene.add_post(3, 2, diameter_m=0.1)
    trip.world.scene.darken((2.9, 1.9, 3.1, 2.1), returns_m=(0, 0))
    assert trip.run() is ARRIVED
    assert trip.world.collisions == 1
    assert min(request.linear_mps for request in trip.requests) >= 0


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
