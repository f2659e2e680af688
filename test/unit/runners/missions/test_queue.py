"""The rules of the mission queue, one story a test."""

import pytest
from pydantic import ValidationError

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress, MissionRequest, Outcome
from qualia_runners.missions.monitors import LOST_S, SILENT_S, PoseMonitor
from qualia_runners.missions.queue import (
    LOCALIZING_S,
    MAX_OPEN,
)
from qualia_runners.missions.scheduling import ARMING_S, HOME_ATTEMPTS, RETRY_S, Conditions
from qualia_runners.navigation.interfaces import Failure
from support.queue_rig import AT_REST, GOTO, KINDS, Rig

ELSEWHERE = MissionRequest(kind="goto", x=3, y=1)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_missions_run_one_at_a_time_in_order_and_an_ended_one_never_again(rig):
    first, second = rig.submit(key="k"), rig.submit()
    assert rig.statuses() == ["running", "queued"]
    rig.queue.on_report(second, MissionProgress(outcome="completed"))
    rig.queue.on_report(first, MissionProgress(outcome="failed", reason="blocked"))
    rig.queue.on_report(first, MissionProgress(outcome="completed"))
    assert rig.submit(key="k") == first
    with pytest.raises(RefusedError, match="is failed"):
        rig.queue.control(first, "resume")
    assert rig.statuses() == ["failed", "running"]


@pytest.mark.parametrize(
    ("outcome", "reported", "code"),
    [("failed", "no_path", "no_path"), ("failed", "", "unspecified"), ("completed", "stuck", "")],
)
def test_a_report_gives_a_code_to_every_failure_and_to_nothing_else(rig, outcome, reported, code):
    mission = rig.submit()
    rig.queue.on_report(mission, MissionProgress(leg=1, code=reported))
    assert rig.codes() == [""]
    rig.queue.on_report(mission, MissionProgress(leg=1, outcome=outcome, code=reported))
    assert rig.codes() == [code]


def test_a_cancel_is_done_only_once_the_robot_is_at_rest(rig):
    first, second, _ = rig.submit(), rig.submit(), rig.submit()
    assert rig.queue.control(second, "cancel").status == "cancelled"
    assert not rig.queue.control(first, "cancel").is_driving
    rig.start("one")
    rig.queue.tick(60, Conditions())
    rig.queue.on_report(first, MissionProgress(outcome="completed"))
    assert rig.statuses() == ["running", "cancelled", "queued"]
    assert rig.codes() == ["", "cancelled", ""]
    rig.queue.tick(0, AT_REST)
    assert rig.statuses() == ["cancelled", "cancelled", "running"]
    assert rig.codes() == ["cancelled", "cancelled", ""]


def test_a_paused_mission_holds_the_queue_openly_and_one_behind_is_cancelled_at_once(rig):
    first, second = rig.submit(), rig.submit()
    rig.queue.control(first, "pause")
    assert rig.store.find(second).reason == "waiting behind “Go to desk”, which is paused"
    rig.queue.control(second, "pause")
    assert rig.queue.control(second, "cancel").status == "cancelled"


def test_a_robot_that_starts_on_a_low_battery_does_not_explore(rig):
    rig.queue.battery_low = True
    rig.queue.open_frontier(paused=False)
    assert rig.statuses() == ["interrupted"]


def test_the_timeout_does_not_run_while_paused_or_disarmed_and_survives_a_restart(rig):
    mission = rig.submit(MissionRequest(kind="return_home", timeout_s=10))
    rig.queue.tick(6, AT_REST)
    rig.queue.tick(100, Conditions(armed=False, at_rest=True))
    rig.queue.control(mission, "pause")
    rig.queue.tick(100, AT_REST)
    rig.start("one")
    rig.queue.control(mission, "resume")
    rig.queue.tick(3, AT_REST)
    assert rig.store.find(mission).is_driving
    for _ in range(2):
        rig.queue.tick(2, AT_REST)
    assert str(rig.store.find(mission)) == f"{mission} failed: timed out after 10 s"
    assert rig.codes() == ["timeout"]


def test_a_patrol_keeps_its_place_through_a_restart_and_a_new_run_interrupts_it(rig):
    mission = rig.submit(MissionRequest(kind="patrol", waypoints=["desk", [0, 1]], laps=3))
    rig.queue.on_report(mission, MissionProgress(leg=3, progress=0.5))
    rig.queue.on_report(mission, MissionProgress(leg=1))
    rig.start("one")
    assert [(entry.status, entry.leg) for entry in rig.queue.missions] == [("running", 3)]
    rig.start("two")
    assert rig.store.find(mission).status == "interrupted"
    assert rig.store.find(mission).code == "run_ended"
    assert not rig.open_in_the_braid()


def test_an_operator_pre_empts_the_frontier_and_a_new_goal_replaces_only_the_last_goal(rig):
    rig.queue.open_frontier(paused=True)
    assert rig.statuses() == ["paused"]
    rig.submit(interactive=True)
    rig.queue.tick(0, AT_REST)
    rig.queue.open_frontier(paused=False)
    rig.submit()
    rig.submit(ELSEWHERE, interactive=True)
    rig.queue.tick(0, AT_REST)
    assert rig.statuses() == ["interrupted", "cancelled", "running", "queued"]
    assert rig.codes() == ["displaced", "replaced", "", ""]


def test_a_lost_robot_ends_its_mission_and_the_next_waits_a_while_for_it_to_be_found(rig):
    lost = Conditions(lost=True, at_rest=True)
    for _ in range(3):
        rig.submit()
    for _ in range(3):
        rig.queue.tick(1, lost)
    assert rig.statuses() == ["interrupted", "queued", "queued"]
    rig.queue.tick(LOCALIZING_S, lost)
    rig.queue.tick(1, lost)
    rig.queue.tick(1, Conditions())
    assert rig.statuses() == ["interrupted", "failed", "running"]
    assert rig.codes() == ["lost", "not_localized", ""]


@pytest.mark.parametrize(("armed", "status"), [(True, "running"), (False, "paused")])
def test_a_low_battery_refuses_missions_and_sends_an_armed_robot_home(rig, armed, status):
    rig.submit()
    rig.queue.tick(1, Conditions(armed=armed))
    rig.queue.battery_low = True
    rig.queue.send_home()
    rig.queue.send_home()
    with pytest.raises(RefusedError, match="battery"):
        rig.submit()
    rig.queue.tick(0, Conditions(armed=armed, at_rest=True))
    assert rig.statuses() == ["interrupted", status]
    assert rig.codes() == ["low_battery", ""]
    assert rig.queue.missions[0].kind == "return_home"


@pytest.mark.parametrize("how", ["seen", "released at once", "while the broker was down"])
def test_a_stop_pauses_the_mission_and_only_a_resume_carries_on(rig, how):
    first, _ = rig.submit(), rig.submit()
    published, armed_again = [], Conditions(last_halt_ns=7)
    rig.queue.on_change = lambda entry: published.append((entry.id, entry.status))
    if how == "seen":
        rig.queue.tick(1, Conditions(armed=False, last_halt_ns=7))
    elif how == "while the broker was down":
        rig.start("one", armed_again)
    rig.queue.tick(3600, armed_again)
    assert rig.statuses() == ["paused", "queued"]
    assert ((first, "paused") in published) == (how != "while the broker was down")

    rig.queue.control(first, "resume")
    rig.start("one", armed_again)
    rig.queue.on_report(first, MissionProgress(outcome="completed"))
    assert rig.statuses() == ["completed", "running"]


def test_a_stop_while_one_mission_is_ending_pauses_the_next(rig):
    first, _ = rig.submit(), rig.submit()
    rig.queue.control(first, "cancel")
    for _ in range(2):
        rig.queue.tick(1, Conditions(at_rest=True, last_halt_ns=7))
    assert rig.statuses() == ["cancelled", "paused"]


def test_cancelling_a_paused_mission_does_not_start_the_next(rig):
    first, _, _ = rig.submit(), rig.submit(), rig.submit()
    rig.queue.control(first, "pause")
    rig.queue.control(first, "cancel")
    rig.queue.tick(1, AT_REST)
    assert rig.statuses() == ["cancelled", "paused", "queued"]


def test_a_new_order_displaces_a_paused_mission_and_all_that_waited_behind_it(rig):
    first, _ = rig.submit(), rig.submit()
    rig.queue.control(first, "pause")
    rig.submit(interactive=True)
    rig.queue.tick(1, AT_REST)
    assert rig.statuses() == ["interrupted", "interrupted", "running"]


@pytest.mark.parametrize(("after_s", "status"), [(5, "running"), (ARMING_S + 1, "paused")])
def test_an_order_to_a_disarmed_robot_waits_only_briefly_for_the_arming(rig, after_s, status):
    rig.queue.tick(0, Conditions(armed=False, last_halt_ns=7))
    rig.submit()
    assert rig.statuses() == ["queued"]
    for armed in (False, True):
        rig.queue.tick(1, Conditions(armed, last_halt_ns=7, steady_ns=int(after_s * NS_PER_S)))
    assert rig.statuses() == [status]


def test_a_simulation_that_starts_stopped_does_not_explore_when_it_is_armed(rig):
    rig.queue.tick(0, Conditions(armed=False))
    rig.queue.open_frontier(paused=False)
    rig.queue.tick(1, Conditions())
    assert rig.statuses() == ["paused"]


def test_a_repeated_click_adds_nothing(rig):
    for order in (
        GOTO,
        MissionRequest(kind="return_home"),
        MissionRequest(kind="patrol", waypoints=["desk"]),
    ):
        assert rig.submit(order, interactive=True) == rig.submit(order, interactive=True)
    assert rig.statuses() == ["running", "queued", "queued"]


def test_a_goal_that_the_map_rules_out_fails_and_displaces_nothing(rig):
    in_a_wall = Outcome("failed", "it is in a wall", Failure.GOAL_IN_OBSTACLE)
    rig.queue.rule_out = lambda order: in_a_wall if order == KINDS.validate(ELSEWHERE) else None
    rig.queue.open_frontier(paused=False)
    assert rig.store.find(rig.submit(ELSEWHERE)).reason == "it is in a wall"
    assert rig.queue.missions[0].is_driving
    rig.submit(interactive=True)
    rig.queue.tick(0, AT_REST)
    rig.submit(ELSEWHERE, interactive=True)
    assert rig.statuses() == ["interrupted", "failed", "running", "failed"]
    assert rig.codes() == ["displaced", "goal_in_obstacle", "", "goal_in_obstacle"]
    assert rig.queue.missions[0].is_driving


class Located:
    """A broker that takes its conditions from a `PoseMonitor`, as its node does."""

    def __init__(self, rig, *, on_saved_map=True):
        self.rig, self.monitor = rig, PoseMonitor(on_saved_map=on_saved_map, is_found=True)
        self.run(0.1, Pose2())

    def run(self, duration_s, pose=None, *, lost=False):
        self.monitor.on_flag(lost=lost)
        for _ in range(round(duration_s * 10)):
            if pose:
                self.monitor.on_pose(pose)
            is_lost = self.monitor.is_lost_after(0.1)
            now = Conditions(lost=is_lost, at_rest=True, relocalizing=self.monitor.is_relocalizing)
            self.rig.queue.tick(0.1, now)
        return self.rig.statuses()


def test_a_robot_that_is_lost_for_a_moment_waits_and_carries_on(rig):
    robot = Located(rig)
    rig.submit()
    for _ in range(5):
        assert robot.run(LOST_S / 2, lost=True) == ["queued"]
        assert robot.run(0.2, Pose2(0.2)) == ["running"]


@pytest.mark.parametrize("fault", ["lost for long", "carried off", "silent"])
def test_a_robot_that_is_really_lost_ends_its_mission(rig, fault):
    robot = Located(rig)
    mission = rig.submit()
    if fault == "silent":
        assert robot.run(SILENT_S - 1) == ["running"]
        robot.run(2)
    else:
        robot.run(LOST_S + 1 if fault == "lost for long" else 0.3, lost=True)
        robot.run(1, Pose2(5 * (fault == "carried off")))
    assert str(rig.store.find(mission)) == f"{mission} interrupted: the robot is lost"


def test_a_robot_that_is_mapping_drives_on_through_bad_scans(rig):
    robot = Located(rig, on_saved_map=False)
    rig.submit()
    assert robot.run(LOST_S - 1, Pose2(1), lost=True) == ["running"]
    assert robot.run(1, Pose2(3)) == ["running"]


@pytest.fixture
def homing(rig):
    rig.queue.battery_low = True
    rig.queue.send_home()
    return Located(rig)


def test_the_trip_home_is_tried_again_but_not_for_ever(rig, homing):
    homing.run(LOST_S + 1, lost=True)
    assert homing.run(RETRY_S + 1, Pose2()) == ["interrupted", "running"]
    for _ in range(HOME_ATTEMPTS - 1):
        assert rig.queue.missions[0].is_driving
        rig.queue.on_report(
            rig.queue.missions[0].id, MissionProgress(outcome="failed", reason="blocked")
        )
        rig.start("one")
        rig.queue.battery_low = True
        homing.run(RETRY_S + 1, Pose2())
    assert rig.statuses() == ["interrupted", "failed", "failed"]


@pytest.mark.parametrize("action", ["cancel", "pause", "stop"])
@pytest.mark.parametrize("failures", [0, 1])
def test_the_trip_home_never_overrules_the_operator(rig, homing, action, failures):
    for _ in range(failures):
        rig.queue.on_report(rig.queue.missions[0].id, MissionProgress(outcome="failed"))
    if action == "stop":
        rig.queue.tick(0, Conditions(last_halt_ns=7))
    else:
        rig.queue.control(rig.queue.missions[0].id, action)
    homing.run(2 * LOCALIZING_S, lost=True)
    ending = "cancelled" if action == "cancel" else "paused"
    assert homing.run(2 * RETRY_S, Pose2()) == ["failed"] * failures + [ending]


@pytest.mark.parametrize(
    ("order", "named"),
    [
        ('{"kind": "goto", "x": NaN, "y": 0}', "x"),
        ('{"kind": "goto", "x": true, "y": 0}', "x"),
        ('{"kind": "goto", "x": 1}', "place, or x and y"),
        ('{"kind": "goto", "x": 1, "y": 1, "place": "desk"}', "place, or x and y"),
        ('{"kind": "goto", "place": "Desk"}', "no place 'Desk'; known: home, desk"),
        ('{"kind": "goto", "x": 5, "y": 5}', "keep-out zone 'stairs'"),
        ('{"kind": "goto", "place": "desk", "laps": 2}', "takes no laps"),
        ('{"kind": "patrol", "waypoints": ["desk", [5, 5]]}', "keep-out zone"),
        ('{"kind": "patrol"}', "needs waypoints"),
        ('{"kind": "explore", "area": [[0, 0], [1, 1], [2, 2]]}', "one line"),
        ('{"kind": "dance"}', "kind"),
    ],
)
def test_a_bad_order_is_refused_when_submitted(rig, order, named):
    with pytest.raises((ValidationError, RefusedError), match=named):
        rig.submit(MissionRequest.model_validate_json(order))
    assert not rig.events


def test_the_queue_is_bounded(rig):
    for _ in range(MAX_OPEN):
        rig.submit()
    with pytest.raises(RefusedError, match="full"):
        rig.submit()
