from concurrent.futures import Future

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from support.floor_plans import floor
from support.mission_rig import POLYGON, MissionRig

WAYPOINTS = [[2.5, 1, 3.0], [4, 1.8, -2.0], [4.5, 3, 0.0], [3, 4, 1.0]]
DENSE = [[x, 1.0] for x in np.arange(1.1, 5, 0.1).tolist()]


def through(waypoints, *boxes, **more):
    order = {"kind": "goto_through", "waypoints": waypoints}
    return MissionRig(floor(6, 5, *boxes), (1, 1, 0), order, **more)


def plan_slowly(rig, steps=2):
    """Each plan takes some steps, as it does on the planning thread."""
    planner = rig.executor.navigator.planner
    plan = planner.plan

    def delayed(*given, **named):
        future, due = Future(), len(rig.poses) + steps
        future.set_result(plan(*given, **named).result())
        future.done = lambda: len(rig.poses) >= due
        return future

    planner.plan = delayed


@pytest.mark.parametrize(
    ("waypoints", "more"),
    [(WAYPOINTS, {}), (WAYPOINTS, {"robot": POLYGON, "sim": {"latency": True}}), (DENSE, {})],
)
def test_it_passes_each_waypoint_without_stopping(waypoints, more):
    rig = through(waypoints, **more)
    plan_slowly(rig)
    report = rig.go()
    assert (report.outcome, report.leg) == ("completed", len(waypoints))
    assert rig.nearest_m(waypoints).max() < 0.4
    assert rig.poses[-1].distance_m(Pose2(*waypoints[-1])) < 0.055
    arriving = next(i for i, pose in enumerate(rig.poses) if pose.distance_m(rig.poses[-1]) < 0.6)
    assert np.min(rig.speeds[15:arriving], axis=0)[0] > 0.15


def test_it_goes_out_and_back_and_round_what_the_map_lacks():
    waypoints = [[4, 1], [1.5, 1], [1.5, 1], [1.5, 3], [1, 1]]
    rig = through(waypoints)
    rig.put((1.3, 1.9, 1.7, 2.1))
    assert rig.go().outcome == "completed"
    assert rig.nearest_m(waypoints).max() < 0.4


def test_an_unreachable_waypoint_fails_it():
    report = through(WAYPOINTS, (3.3, 1.1, 4.7, 2.5)).go()
    assert (report.code, report.leg) == ("goal_in_obstacle", 1)


def test_the_distance_left_counts_the_later_legs():
    rig = through([[3, 1], [3, 4], [5, 4]])
    while not rig.go(0.5).outcome:
        left_m = rig.executor.feedback.remaining_m
        assert 6.2 < left_m + rig.world.distance_m < 7.3
