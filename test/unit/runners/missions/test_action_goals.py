"""The queue's rules for the goals of ROS actions, and when the robot is ready for one."""

from datetime import datetime, timezone

import pytest

from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.state.flags import ArmState, Stop
from qualia_runners.missions.monitors import PoseMonitor
from qualia_runners.missions.queue import Conditions
from qualia_runners.missions.readiness import GIVE_UP_S, SILENT_S, Readiness
from support.queue_rig import ARMED, AT_REST, Rig

SPIN = MissionRequest(kind="turn_in_place", angle_rad=1.0)
MAY_MOVE = ArmState(True, None, 0)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_a_navigation_goal_takes_over_at_once_and_a_spin_only_at_rest(rig):
    rig.submit(has_client=True), rig.submit(has_client=True)
    assert rig.statuses() == ["cancelled", "running"]
    rig.submit(SPIN, has_client=True)
    assert rig.statuses() == ["cancelled", "running", "queued"]
    rig.queue.tick(0.1, AT_REST)
    assert rig.codes() == ["replaced", "replaced", ""]
    assert rig.statuses()[-1] == "running"


def test_a_goal_never_replaces_an_operators_mission(rig):
    first = rig.submit()
    rig.submit(has_client=True)
    assert rig.statuses() == ["running", "queued"]
    assert rig.queue.ahead_of_goals().id == first


@pytest.mark.parametrize("halt", [Conditions(armed=False), Conditions(last_halt_ns=5)])
def test_a_halt_ends_a_goal_even_if_it_is_over_and_starts_nothing_behind_it(rig, halt):
    rig.submit(has_client=True), rig.submit()
    rig.queue.tick(0.1, halt)
    rig.queue.tick(0.1, Conditions(at_rest=True, last_halt_ns=halt.last_halt_ns))
    assert rig.statuses() == ["interrupted", "paused"]
    assert rig.codes()[0] == "halted"


def test_a_halt_while_the_broker_was_down_ends_a_goal(rig):
    rig.submit(has_client=True)
    rig.start("one", later := Conditions(last_halt_ns=5, at_rest=True))
    rig.queue.tick(0.1, later), rig.queue.tick(0.1, later)
    assert rig.codes() == ["halted"]


def test_a_take_over_ends_a_goal_that_waits_behind_a_mission_too(rig):
    first = rig.submit()
    rig.submit(has_client=True)
    rig.queue.control(first, "take_over")
    rig.queue.tick(0.1, ARMED)
    assert rig.statuses() == ["paused", "interrupted"]


def test_a_requested_pause_keeps_a_goal_until_the_robot_is_stopped(rig):
    goal = rig.submit(has_client=True)
    rig.queue.control(goal, "pause")
    rig.queue.tick(0.1, AT_REST)
    assert rig.queue.control(goal, "resume").status == "running"
    rig.queue.control(goal, "pause")
    for _ in range(2):
        rig.queue.tick(0.1, Conditions(armed=False, at_rest=True))
    assert rig.codes() == ["halted"]


def test_missed_waypoints_outlast_a_restart_of_either_node(rig):
    goal = rig.submit(has_client=True)
    rig.queue.on_report(goal, MissionProgress(leg=1), {0: "no_path"})
    rig.start("one")
    rig.queue.on_report(goal, MissionProgress(leg=2), {1: "blocked"})
    assert rig.store.find(goal).missed == {0: "no_path", 1: "blocked"}


def test_readiness_names_what_is_missing():
    poses = PoseMonitor(on_saved_map=True, is_found=False)
    readiness = Readiness(poses)

    def problem(arming=MAY_MOVE, now_s=0.0, hears_drive=True):
        return readiness.problem(now_s, arming, hears_drive=hears_drive)

    assert "lost" in problem()
    poses.on_flag(lost=False)
    assert "explore is not running" in problem()
    readiness.on_explore("waiting for a map", 0.0)
    assert "waiting for a map" in problem()
    readiness.on_explore("", 0.0)
    assert not problem()
    assert "explore" in problem(now_s=SILENT_S + 1)
    assert "drive" in problem(hears_drive=False)
    assert "disarmed" in problem(ArmState(False, None, 0))
    stop = Stop(reason="a bump", stopped_at=datetime.now(timezone.utc))
    assert "a bump" in problem(ArmState(True, stop, 1))


def test_only_a_problem_that_outlasts_a_restart_ends_a_goal():
    readiness = Readiness(PoseMonitor(on_saved_map=False, is_found=True))
    assert not readiness.lasting_problem(0, hears_drive=False)
    readiness.on_explore("", 20)
    assert not readiness.lasting_problem(20, hears_drive=True)
    assert not readiness.lasting_problem(21, hears_drive=False)
    assert not readiness.lasting_problem(20 + GIVE_UP_S, hears_drive=False)
    assert readiness.lasting_problem(22 + GIVE_UP_S, hears_drive=False)
