"""`turn_in_place` and `drive_on_heading`."""

import math

import numpy as np
import pytest

from qualia_core.geometry.pose import REST, Velocity
from support.floor_plans import floor
from support.mission_rig import POLYGON, MissionRig
from support.planning import zone

BASES = {
    "kind": {},
    "cheap": {"dead_band": True, "latency": True, "skid": True},
    "sluggish": {"dead_band": True, "latency": True, "response_lag_s": 0.3, "lag_s": 0.1},
}


def drive(distance_m, speed_mps=0.3, start=(3, 2, 0), **more):
    order = {"kind": "drive_on_heading", "distance_m": distance_m, "speed_mps": speed_mps}
    return MissionRig(floor(6, 4), start, order, **more)


def turn(angle_rad, start=(3, 2, 0), **more):
    return MissionRig(floor(6, 4), start, {"kind": "turn_in_place", "angle_rad": angle_rad}, **more)


def driven_m(rig):
    return (rig.odometry[0].inverse() @ rig.odometry[-1]).x


def turned(rig):
    yaws = np.unwrap([pose.yaw for pose in rig.odometry])
    return yaws[-1] - yaws[0]


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(("distance_m", "speed_mps"), [(1.2, 2.0), (-0.15, 0.025), (0.03, 0.2)])
def test_a_drive_is_accurate_and_ends_at_rest(base, distance_m, speed_mps):
    rig = drive(distance_m, speed_mps, sim=BASES[base])
    assert (rig.go().outcome, rig.go().progress) == ("completed", 1)
    assert driven_m(rig) == pytest.approx(distance_m, abs=0.015)
    assert rig.speeds[-1] == pytest.approx(REST, abs=0.005)
    if base == "kind":
        assert np.abs(rig.speeds).max() <= min(speed_mps, 0.5) + 1e-9


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("angle", [1.57, -7.0, 0.08])
def test_a_turn_is_accurate(base, angle):
    rig = turn(angle, sim=BASES[base], robot=POLYGON)
    assert rig.go().outcome == "completed"
    assert turned(rig) == pytest.approx(angle, abs=math.radians(2))


def test_zero_completes_at_once():
    assert turn(0).go(0.1).outcome == drive(0).go(0.1).outcome == "completed"


def test_it_is_measured_from_where_the_robot_came_to_rest():
    rig = drive(-0.4, sim={"latency": True})
    rig.robot.drive(Velocity(0.5, 0), 1.5)
    assert rig.go().outcome == "completed"
    assert max(pose.x for pose in rig.odometry) - rig.odometry[-1].x == pytest.approx(0.4, abs=0.02)
    assert np.min(rig.speeds) >= -0.25


@pytest.mark.parametrize(
    ("move", "measure", "amount"), [(drive, driven_m, 1.5), (turn, turned, 6.0)]
)
def test_a_pause_repeats_nothing_and_a_restart_fails(move, measure, amount):
    rig = move(amount, sim={"latency": True})
    report = rig.go(3)
    assert report.leg == 1
    assert 0.15 < report.progress < 0.8
    rig.pause()
    rig.go(1.5)
    rig.executor.resume(rig.world.now_ns)
    assert rig.go().outcome == "completed"
    assert measure(rig) == pytest.approx(amount, abs=0.03)
    rig.start(rig.executor.behavior.request, report)
    assert rig.go(0.1).code == "restarted"


@pytest.mark.parametrize(
    "make",
    [
        lambda: drive(2, start=(5, 2, 0)),
        lambda: drive(-1, 0.025, start=(0.28, 2, 0)),
        lambda: drive(2, zones={"stairs": zone(3.8, 1, 5, 3)}),
        lambda: drive(1, zones={"stairs": zone(2, 1, 5, 3)}),
        lambda: drive(-0.5, sim={"blind_rear": True}),
        lambda: drive(-0.5, navigation={"max_reverse_mps": 0}),
        lambda: turn(3, start=(3, 0.3, 0), robot=POLYGON),
    ],
    ids=["wall", "creeping", "zone", "in a zone", "blind rear", "no reversing", "corner"],
)
def test_a_move_that_is_held_fails_promptly(make):
    assert make().go(7).code == "blocked"


def test_a_move_may_end_near_a_wall_or_leave_one():
    assert drive(0.72, start=(5, 2, 0)).go().outcome == "completed"
    assert drive(-0.3, start=(5.77, 2, 0)).go().outcome == "completed"
    assert turn(3, start=(5.77, 2, 0)).go().outcome == "completed"


@pytest.mark.parametrize("make", [lambda: drive(1, 0.5), lambda: drive(1, 0.025), lambda: turn(6)])
def test_a_dead_base_is_stuck_before_the_guard_latches_a_fault(make):
    rig = make()
    rig.world.command = lambda _: None
    assert rig.go(7).code == "stuck"
