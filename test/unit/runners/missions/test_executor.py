import math

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity, wrap
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.sensors.scans import Scan
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.safety.keep_out import KeepOut
from support.floor_plans import GuardedRobot, at_rest, cells_of, floor, two_rooms

BEARINGS = np.radians(np.arange(-180.0, 180.0))


def box(left, bottom, right, top):
    corners = (left, bottom), (right, bottom), (right, top), (left, top)
    return Zone(rings=[[MapPose(x=x, y=y) for x, y in corners]])


class Trip:
    def __init__(self, plan, site=None, grid=None, leg=0, **order):
        self.robot = GuardedRobot(plan, (1, 1, 0))
        order, last = MissionRequest(**order), MissionProgress(leg=leg)
        self.executor = MissionExecutor(self.robot.settings, BeliefRisk(), order, last)
        self.update(site or Site())
        self.executor.navigator.planner.on_map(grid or plan)
        self.path, self.progress = [], []

    def update(self, site):
        self.executor.on_site(site)
        self.robot.guard.keep_out = KeepOut(site)

    def go(self, scans=2000):
        robot = self.robot
        while len(self.path) < scans and not self.executor.report.outcome:
            command = self.executor.step(robot.world.now_ns, robot.state)
            robot.drive(command)
            self.path.append(robot.world.truth)
            self.progress.append(self.executor.report.progress)
        assert robot.world.collisions == 0
        return self.executor.report

    def passed(self, x, y):
        return min(pose.distance_m(Pose2(x, y)) for pose in self.path) < 0.15

    def gap_m(self, zone):
        return min(np.hypot(*(zone.region.rim - pose[:2]).T).min() for pose in self.path) - 0.2


def test_a_goto_arrives_facing_the_way_asked_and_its_progress_only_grows():
    trip = Trip(two_rooms(), kind="goto", x=7, y=1, yaw=3)
    assert trip.go().outcome == "completed"
    assert trip.path[-1].distance_m(Pose2(7, 1)) < 0.12
    assert abs(wrap(trip.path[-1].yaw - 3)) < 0.2
    assert trip.progress == sorted(trip.progress)
    assert 0.3 < trip.progress[len(trip.progress) // 2] < 0.8


def test_a_goal_against_a_wall_is_approached_and_reports_how_far_off_it_ended():
    trip = Trip(floor(4, 3), kind="goto", x=3.9, y=1)
    report, off_m = trip.go(), trip.path[-1].distance_m(Pose2(3.9, 1))
    assert (report.outcome, report.code, 0.1 < off_m < 0.25) == ("failed", "no_room", True)
    assert report.reason.endswith(f"the robot does not fit there (it ended {off_m:.2f} m off)")


def test_a_larger_tolerance_accepts_a_goal_against_a_wall():
    trip = Trip(floor(4, 3), kind="goto", x=3.9, y=1)
    navigator = trip.executor.navigator
    wider = navigator.settings.navigation.model_copy(update={"xy_goal_tolerance_m": 0.3})
    navigator.settings = navigator.settings.model_copy(update={"navigation": wider})
    report = trip.go()
    assert (report.outcome, report.code) == ("completed", "")
    assert trip.path[-1].distance_m(Pose2(3.9, 1)) < 0.25


def test_a_waypoint_just_inside_a_wall_is_not_visited():
    report = Trip(floor(4, 3), kind="patrol", waypoints=[[1.5, 0.01], [2, 1]]).go()
    assert report.reason.startswith("visited 1 waypoints, and skipped 1")


@pytest.mark.parametrize(
    ("goal", "site", "why"),
    [
        ((20, 1), None, "not on the map"),
        ((6.5, 1), None, "inside an obstacle"),
        ((5, 3.5), Site(zones={"door": box(3.8, 2, 4.4, 4)}), "no way to it"),
        ((3, 3), Site(zones={"here": box(0, 0, 2, 2)}), "the robot is inside the keep-out zone"),
    ],
)
def test_an_impossible_goal_fails_at_once_and_says_why(goal, site, why):
    plan = floor(8, 4, (4, 0, 4.2, 2.5), (6, 0, 7, 2))
    report = Trip(plan, site, kind="goto", x=goal[0], y=goal[1]).go(scans=3)
    assert (report.outcome, why in report.reason) == ("failed", True)


def test_a_zone_drawn_across_the_path_is_driven_round():
    trip, stairs = Trip(floor(8, 4), kind="goto", x=7, y=1), box(3, -1, 4, 2.5)
    trip.go(scans=15)
    trip.update(Site(zones={"stairs": stairs}))
    assert trip.go().outcome == "completed"
    assert trip.gap_m(stairs) > 0


def test_the_robot_follows_a_place_that_moves_under_way():
    trip = Trip(floor(6, 4), Site(places={"home": MapPose(x=5, y=1)}), kind="return_home")
    trip.go(scans=20)
    trip.update(Site(places={"home": MapPose(x=5, y=3)}))
    assert trip.go().outcome == "completed"
    assert (trip.passed(5, 3), trip.passed(5, 1)) == (True, False)


@pytest.mark.parametrize(
    ("on_blocked", "outcome", "leg", "skipped"),
    [("skip", "completed", 6, 2), ("fail", "failed", 1, 0), ("wait", "failed", 1, 0)],
)
def test_a_patrol_does_as_told_about_a_blocked_waypoint(on_blocked, outcome, leg, skipped):
    waypoints = [[2, 1], [20, 20], [1, 2]]
    trip = Trip(floor(3, 3), kind="patrol", waypoints=waypoints, laps=2, on_blocked=on_blocked)
    report = trip.go(scans=400)
    assert (report.outcome, report.leg, report.skipped) == (outcome, leg, skipped)


def test_a_patrol_that_is_told_to_wait_waits_at_a_shut_door():
    shut = floor(8, 4, (4, 0, 4.2, 4))
    trip = Trip(shut, grid=two_rooms(), kind="patrol", waypoints=[[7, 1]], on_blocked="wait")
    assert trip.go(scans=900).outcome == ""


def test_inside_one_part_of_a_zone_its_other_parts_still_bind():
    parts = Zone(rings=box(0, 0, 2, 2).rings + box(3, 0, 4, 2).rings)
    fence, inside = KeepOut(Site(zones={"mask": parts})).fence(Pose2(1, 1))
    assert (inside, fence[:, 0].min()) == (True, 2)


def test_a_patrol_that_can_reach_nothing_fails():
    report = Trip(floor(3, 3), kind="patrol", waypoints=[[9, 9], [8, 8]], laps=1000).go(scans=9)
    assert (report.outcome, report.code) == ("failed", "goal_off_map")


def test_a_patrol_goes_on_from_its_leg():
    trip = Trip(floor(4, 4), leg=1, kind="patrol", waypoints=[[3, 1], [1, 3]])
    assert trip.go().outcome == "completed"
    assert (trip.passed(3, 1), trip.passed(1, 3)) == (False, True)


def test_a_door_that_the_map_shows_open_is_waited_for_and_then_given_up():
    trip = Trip(floor(8, 4, (4, 0, 4.2, 4)), grid=two_rooms(), kind="goto", x=7, y=1)
    report = trip.go()
    assert (report.outcome, report.reason) == (
        "failed",
        "cannot reach (7.00, 1.00): the way is blocked",
    )


def test_exploring_an_area_leaves_the_rest_unseen():
    plan = floor(12, 3, (4, 0, 4.2, 2), (8, 0, 8.2, 2))
    known = Grid(plan.cells.copy(), plan.resolution_m, plan.origin)
    known.cells[cells_of(plan, (4.2, -0.1, 12.1, 3.1))] = UNKNOWN

    def explore(left, right):
        area = [[left, -1], [right, -1], [right, 4], [left, 4]]
        trip = Trip(plan, grid=known, kind="explore", area=area)
        return trip.go(scans=250), trip.robot.world.distance_m

    report, distance_m = explore(-1, 4)
    assert (report.outcome, distance_m < 0.1) == ("completed", True)
    assert explore(-1, 8)[1] > 1
    assert explore(9, 12)[0].code == "area_off_map"


def test_the_guard_stops_at_a_zone_whoever_drives():
    robot, glass = GuardedRobot(floor(8, 4), (1, 2, 0)), box(3, 0, 3.05, 4)
    robot.guard.keep_out = KeepOut(Site(zones={"glass": glass}))
    for scan in range(200):
        if scan > 100:
            robot.guard.teleop(Velocity(0.5, 0), robot.world.now_ns)
        robot.drive(Velocity(0.5, 0))
    assert 2.6 < robot.world.truth.x < 2.8


@pytest.mark.parametrize("reason", ["inside a keep-out zone", "lost among keep-out zones"])
def test_where_zones_cannot_bind_only_an_operator_may_drive_and_slowly(reason):
    robot = GuardedRobot(floor(8, 4), (1, 2, 0))
    robot.lost = lost = "lost" in reason
    robot.drive(Velocity())
    robot.guard.keep_out = KeepOut(Site(zones={"z": box(6, 0, 8, 4) if lost else box(0, 0, 4, 4)}))
    for _ in range(10):
        robot.drive(Velocity(0.5, 0))
    assert (robot.world.distance_m, robot.decision.reason) == (0, reason)
    for _ in range(10):
        robot.guard.teleop(Velocity(0.5, 0), robot.world.now_ns)
        robot.drive(Velocity())
    assert math.isclose(robot.decision.velocity.linear_mps, 0.15)


def test_a_zone_stays_closed_where_a_person_once_stood():
    plan, stairs = floor(8, 4), box(3.95, -1, 4.05, 5)
    trip = Trip(plan, kind="goto", x=7, y=1)
    navigator, cells = trip.executor.navigator, cells_of(plan, (4, 1.7, 4.2, 2.3))
    for second, is_there in enumerate((True, True, False)):
        trip.robot.world.walls.solid[cells] = is_there
        ranges = trip.robot.world.walls.cast(3, 2, BEARINGS, 12)
        scan = Scan(0, (0.0, 0.0), BEARINGS, ranges, 3.0)
        navigator.update(second * NS_PER_S, at_rest(Pose2(3, 2), scan))
        if second == 1:
            trip.update(Site(zones={"stairs": stairs}))
            navigator.planner.on_map(floor(8, 4, (4, 1.7, 4.2, 2.3)))  # the map has drawn them
    assert len(navigator.obstacles.cleared())
    assert navigator.plan(MapPose(x=7, y=1)).result() is Failure.NO_PATH
