import io
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from PIL import Image
from pydantic import ValidationError

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionRequest
from qualia_core.waypoint_results import Visit
from qualia_runners.missions import store
from qualia_runners.missions.scheduling import Conditions
from qualia_runners.missions.tasks import results
from qualia_runners.missions.tasks.devices import Answer, Frame, Moment
from support.broker_rig import BrokerRig
from support.floor_plans import floor
from support.mission_rig import MissionRig
from support.queue_rig import AT_REST, KINDS
from support.task_rig import EPOCH_NS, TaskRig, grey_frame

WAIT, PICTURE = {"kind": "wait", "seconds": 1}, {"kind": "picture"}
LAMP, CONFIRM = {"kind": "trigger", "service": "lamp"}, {"kind": "confirm", "prompt": "Load it"}


@pytest.fixture
def rig(tmp_path):
    return TaskRig(tmp_path)


def visit(leg, **fields):
    return Visit(leg=leg, x=3, y=4, yaw=0, **fields)


def test_tasks_are_done_in_order_and_then_the_mission_goes_on(rig):
    rig.patrol(WAIT, LAMP, PICTURE, CONFIRM)
    rig.run(0.9)
    assert rig.outcomes() == ["running", "pending", "pending", "pending"]
    rig.run(2)
    assert rig.mission.reason == "at desk: waiting for a person to confirm: Load it"
    assert rig.devices.in_use == []
    rig.work.confirm(note="two boxes")
    rig.run(0.1)

    assert (rig.mission.leg, rig.mission.holding, rig.mission.reason) == (1, False, "")
    [result] = rig.results
    assert (result.status, result.waypoint, result.pose.yaw) == ("completed", "desk", 0.5)
    assert result.time == "2027-01-15T08:00:00.100Z"
    assert [task.reason for task in result.tasks] == ["", "lit", "", "two boxes"]
    assert [result.picture] == [result.tasks[2].picture] == list(rig.devices.saved)


@pytest.mark.parametrize("task", [WAIT, LAMP, PICTURE, CONFIRM])
def test_no_task_starts_unless_the_robot_is_at_rest(rig, task):
    rig.at_rest = False
    rig.patrol(task)
    rig.run(9)
    assert rig.outcomes() == ["pending"]
    rig.run(2)
    assert rig.outcomes() == ["not_at_rest"]
    assert (rig.devices.calls, rig.devices.saved) == ([], {})


@pytest.mark.parametrize(
    ("task", "why"),
    [
        (CONFIRM, "nobody confirmed within 3 s"),
        (PICTURE, "nothing on camera/image_raw"),
        (LAMP, "no answer within 3 s"),
        (LAMP | {"service": "gone"}, "nothing on gone"),
    ],
)
def test_a_task_that_hangs_times_out(rig, task, why):
    rig.devices.frames, rig.devices.answers["lamp"] = lambda _: None, None
    rig.patrol(task | {"timeout_s": 3})
    rig.run(2.8)
    assert rig.mission.holding
    rig.run(0.5)
    assert (rig.outcomes(), rig.results[0].tasks[0].reason) == (["timeout"], why)
    assert (rig.mission.leg, rig.mission.status, rig.devices.in_use) == (1, "running", [])


@pytest.mark.parametrize(
    ("policy", "second", "status"),
    [
        ({}, "skipped", "running"),
        ({"on_failure": "continue"}, "completed", "running"),
        ({"on_failure": "fail"}, "skipped", "failed"),
    ],
)
def test_what_a_failed_task_does(rig, policy, second, status):
    rig.devices.answers["lamp"] = Answer(False, "no bulb\x1b[2J")
    rig.patrol(LAMP | policy, WAIT)
    rig.run(2)
    assert (rig.outcomes(), rig.mission.status) == (["refused", second], status)
    assert (rig.results[0].status, rig.results[0].code) == ("failed", "task_failed")
    if status == "running":
        rig.report(leg=2, outcome="completed", reason="visited 2 waypoints")
        assert rig.mission.reason == "visited 2 waypoints; 1 task failed"
    else:
        assert rig.mission.reason == "at desk, could not call lamp: no bulb\x1b[2J"


def test_a_goto_fails_with_any_of_its_tasks(rig):
    rig.devices.is_recording = False
    tasks = [PICTURE | {"timeout_s": 2}, LAMP]
    rig.id = rig.submit(MissionRequest(kind="goto", place="desk", tasks=tasks))
    rig.arrive()
    rig.run(3)
    assert (rig.outcomes(), rig.mission.code) == (["not_saved", "completed"], "task_failed")
    assert rig.results[0].picture is None


def test_a_picture_is_sent_again_to_a_recorder_that_was_away(rig):
    rig.devices.is_recording = False
    rig.patrol(PICTURE)
    rig.run(5)
    rig.devices.is_recording = True
    rig.run(4)
    assert rig.outcomes() == ["completed"]


@pytest.mark.parametrize(
    ("lag_s", "clock_s"), [(0.05, 0), (4, 0), (0.8, -3600), (0.8, 30), (0.8, None)]
)
def test_a_picture_is_of_the_robot_at_rest_whatever_the_cameras_lag_and_clock(rig, lag_s, clock_s):
    def frames(now_ns):
        taken_ns = now_ns - round(lag_s * NS_PER_S)
        stamp_ns = 0 if clock_s is None else taken_ns + clock_s * NS_PER_S
        return grey_frame(stamp_ns, 200 if taken_ns > EPOCH_NS + 0.7 * NS_PER_S else 20)

    rig.devices.frames = frames
    rig.patrol(PICTURE)
    rig.run(0.1)
    rig.at_rest = False  # someone pushes it
    rig.run(0.6)
    rig.at_rest = True
    rig.run(6)
    [picture] = rig.devices.saved.values()
    assert Image.open(io.BytesIO(picture.data)).getpixel((0, 0)) == 200


@pytest.mark.parametrize("age_s", [1, 3600])
def test_a_frozen_camera_gives_no_picture(rig, age_s):
    rig.devices.frames = lambda _: grey_frame(EPOCH_NS - age_s * NS_PER_S)
    rig.patrol(PICTURE, LAMP)
    rig.run(21)
    assert (rig.outcomes(), rig.devices.saved) == (["timeout", "completed"], {})


@pytest.mark.parametrize(("bad_frames", "outcome"), [(1, "completed"), (2, "bad_image")])
def test_a_damaged_frame_gets_one_retry(rig, bad_frames, outcome):
    frames = iter([None, *[Frame(EPOCH_NS, "", b"")] * bad_frames])
    rig.devices.frames = lambda ns: (
        (frame := next(frames, grey_frame(ns))) and replace(frame, stamp_ns=ns + 1)
    )
    rig.patrol(PICTURE)
    rig.run(1)
    assert rig.outcomes() == [outcome]


def test_an_unexpected_error_fails_the_task_and_not_the_broker(rig):
    rig.devices.frames = lambda _: 1 / 0
    rig.patrol(PICTURE, LAMP)
    rig.run(1)
    assert (rig.outcomes(), rig.devices.in_use) == (["exception", "completed"], [])


def pause(rig):
    rig.queue.control(rig.id, "pause")
    rig.run(1)
    assert rig.outcomes()[-1] == "pending"
    with pytest.raises(RefusedError, match="not waiting"):
        rig.work.confirm(rig.id)
    rig.queue.control(rig.id, "resume")
    rig.arrive()


@pytest.mark.parametrize("interrupt", [pause, lambda rig: rig.start("one")])
def test_a_finished_task_is_not_repeated(rig, interrupt):
    rig.patrol(LAMP, PICTURE, CONFIRM)
    rig.run(1)
    before = rig.results[0].tasks[:2]
    interrupt(rig)
    rig.run(1)
    rig.work.confirm(rig.id)
    rig.run(0.1)
    assert (rig.results[0].tasks[:2], rig.devices.calls) == (before, ["lamp"])
    assert (rig.results[0].status, rig.mission.leg) == ("completed", 1)


def test_a_confirmation_that_comes_as_the_broker_restarts_is_taken(rig):
    rig.patrol(CONFIRM)
    rig.run(1)
    rig.start("one")
    rig.at_rest = False  # it has had no odometry yet
    rig.run(0.1)
    rig.work.confirm(rig.id, 0, 0)
    assert rig.outcomes() == ["completed"]


def test_a_call_that_a_crash_cuts_off_is_not_sent_again(rig):
    rig.devices.answers["lamp"] = None
    rig.patrol(LAMP, WAIT)
    rig.run(1)
    rig.start("one")
    rig.run(1)
    assert (rig.outcomes(), rig.devices.calls) == (["outcome_unknown", "skipped"], ["lamp"])
    assert rig.mission.leg == 1


def test_a_call_that_was_never_sent_is_sent_after_a_crash(rig):
    rig.patrol(LAMP | {"service": "late"})
    rig.run(1)
    rig.start("one")
    rig.devices.answers["late"] = Answer(True, "")
    rig.run(1)
    assert (rig.outcomes(), rig.devices.calls) == (["completed"], ["late"])


def test_a_stopped_robot_hears_the_answer_to_its_call_and_starts_nothing_more(rig):
    rig.devices.answers["lamp"] = None
    rig.patrol(LAMP, LAMP)
    rig.run(1)
    rig.conditions = Conditions(armed=False, last_halt_ns=1)
    rig.run(1)
    rig.devices.answers["lamp"] = Answer(True, "")
    rig.run(60)
    assert (rig.outcomes(), rig.devices.calls) == (["completed", "pending"], ["lamp"])


def test_no_call_is_sent_while_the_store_cannot_record_it(rig):
    rig.at_rest = False
    rig.patrol(LAMP)
    rig.run(0.1)
    rig.at_rest, database = True, rig.store._database
    database.execute("PRAGMA query_only = 1")
    rig.run(1)
    database.execute("PRAGMA query_only = 0")
    rig.run(1)
    assert (rig.outcomes(), rig.devices.calls, rig.devices.in_use) == (["not_saved"], [], [])


def test_a_patrol_goes_on_with_a_full_disk_and_its_results_are_stored_later(rig):
    rig.patrol(WAIT, CONFIRM | {"timeout_s": 2})
    rig.store._database.execute("PRAGMA query_only = 1")
    rig.run(2)
    with pytest.raises(sqlite3.OperationalError):  # it would be acknowledged
        rig.work.confirm()
    rig.run(3)
    rig.report(leg=2, visits=[visit(1)], outcome="completed")
    assert (rig.mission.status, rig.results) == ("completed", [])
    assert "1 task failed" in rig.mission.reason
    rig.store._database.execute("PRAGMA query_only = 0")
    rig.run(0.1)
    assert [result.status for result in rig.results] == ["failed", "completed"]
    assert rig.store.find(rig.id).status == "completed"


def test_a_call_waits_for_its_server_to_discover_it_beyond_its_timeout(rig):
    rig.devices.matched_ns = EPOCH_NS + 2 * NS_PER_S
    rig.patrol(LAMP | {"timeout_s": 1})
    rig.run(1.8)
    assert rig.devices.calls == []
    rig.run(1)
    assert rig.outcomes() == ["completed"]


def test_a_long_wait_is_stored_a_few_times_a_minute(rig):
    rig.patrol(CONFIRM)
    rig.run(1)
    changes = []
    rig.queue.on_change = changes.append
    rig.run(60)
    assert 1 <= len(changes) <= 3


def test_a_prompt_and_a_note_are_kept_as_they_were_typed(rig):
    text = "Prêt\u00a0?\n" + "\u3000" * 100 + "."
    rig.patrol(CONFIRM | {"prompt": text})
    rig.run(1)
    rig.work.confirm(note=text)
    [task] = rig.results[0].tasks
    assert (text in task.title, task.reason) == (True, text)


@pytest.mark.parametrize("answers", [True, False])
def test_a_trip_to_charge_waits_a_while_for_a_service_to_answer(tmp_path, answers):
    with closing(BrokerRig(tmp_path)) as rig:
        work, answer = rig.broker.work, rig.broker.work._devices.answers

        def run(seconds):
            for _ in range(seconds):
                work.tick(Moment(1.0, rig.now_ns, rig.now_ns, rig.pose, at_rest=True))
                missions = rig.run(1)
            return missions

        answer["lamp"] = None
        rig.submit({"kind": "goto", "x": 1, "y": 1, "tasks": [LAMP | {"timeout_s": 600}]})
        rig.report(holding=True)
        run(2)
        rig.charge = 0.1
        assert run(30) == ["goto queued"]
        answer["lamp"] = Answer(True, "") if answers else None
        assert run(2 if answers else 32) == ["dock running", "goto queued"]


def test_a_repeated_confirmation_does_not_answer_the_next_question(rig):
    rig.patrol(CONFIRM, CONFIRM)
    for _ in range(2):
        rig.run(0.5)
        rig.work.confirm(rig.id, 0, 0)
    assert rig.outcomes() == ["completed", "running"]
    with pytest.raises(RefusedError, match="that confirmation"):
        rig.work.confirm(rig.id, 2, 1)


@pytest.mark.parametrize("code", ["cancelled", "run_ended"])
def test_the_end_of_a_mission_closes_its_result(rig, code):
    rig.patrol(LAMP, CONFIRM, WAIT)
    rig.run(1)
    rig.conditions = AT_REST
    rig.queue.control(rig.id, "cancel") if code == "cancelled" else rig.start("two")
    rig.run(0.1)
    assert rig.outcomes() == ["completed", "interrupted", "skipped"]
    assert (rig.results[0].status, rig.results[0].code) == ("interrupted", code)


def test_a_waypoint_that_is_blocked_on_the_way_back_keeps_what_was_done(rig):
    rig.patrol(LAMP, CONFIRM)
    rig.run(1)
    rig.queue.control(rig.id, "pause")
    rig.run(0.1)
    rig.queue.control(rig.id, "resume")
    rig.report(leg=1, visits=[visit(0, status="skipped", code="blocked")])
    assert (rig.outcomes(), rig.results[0].code) == (["completed", "skipped"], "blocked")


def test_waypoints_that_were_passed_while_the_broker_was_away_get_their_own_times(rig):
    rig.id = rig.submit(MissionRequest(kind="patrol", waypoints=["desk", "home"], laps=2))
    for _ in range(2):  # reports are repeated
        rig.report(leg=3, visits=[visit(leg, ago_s=30 - 10 * leg) for leg in range(3)])
        rig.run(1)
    assert [(r.lap, r.index, r.waypoint, r.time[14:19]) for r in rig.results] == [
        (0, 0, "desk", "59:30"),
        (0, 1, "home", "59:40"),
        (1, 0, "desk", "59:50"),
    ]


def test_results_are_bounded_paged_and_pruned_with_their_mission(rig, monkeypatch):
    monkeypatch.setattr(results, "KEPT_PER_MISSION", 20)
    monkeypatch.setattr(results, "KEPT_IN_ALL", 30)
    rig.devices.answers["lamp"], ids = Answer(False, ""), []
    for _ in range(2):
        rig.patrol(LAMP, laps=50)
        rig.run(0.3)
        rig.report(leg=100, visits=list(map(visit, range(1, 100))), outcome="completed")
        assert rig.mission.reason.endswith("1 task failed")
        ids.append(rig.id)
    page = rig.store.results.page
    assert [len(page(each, 99)) for each in ids] == [10, 20]
    assert [result.leg for result in page(ids[1], 3, before=90)] == [87, 88, 89]

    monkeypatch.setattr(store, "MISSIONS_KEPT", 1)
    rig.store.prune()
    assert [len(page(each, 99)) for each in ids] == [0, 20]


def test_a_long_wait_does_not_rewrite_its_result(rig):
    written = []
    rig.work.on_result = written.append
    rig.patrol(WAIT | {"seconds": 30})
    rig.run(31)
    assert [result.tasks[0].status for result in written] == ["pending", "running", "completed"]


def test_a_forbidden_service_is_refused_on_submission_and_again_at_the_call(rig):
    task = LAMP | {"service": "arm"}
    with pytest.raises(RefusedError, match="cannot call"):
        rig.work.check(KINDS.validate(MissionRequest(kind="goto", place="desk", tasks=[task])))
    rig.patrol(task)
    rig.run(1)
    assert (rig.outcomes(), rig.devices.calls) == (["forbidden"], [])


@pytest.mark.parametrize(
    "order",
    [
        {"kind": "goto", "place": "desk", "tasks": [WAIT] * 21},
        {"kind": "goto", "place": "desk", "tasks": [{"kind": "dance"}]},
        {"kind": "goto", "place": "desk", "tasks": [{"kind": "wait"}]},
        {"kind": "goto", "place": "desk", "tasks": [LAMP | {"service": "~/../arm"}]},
        {"kind": "goto", "place": "desk", "tasks": [CONFIRM | {"timeout_s": 0}]},
        {"kind": "goto_through", "waypoints": [{"place": "desk", "tasks": [WAIT]}]},
    ],
)
def test_a_bad_task_is_refused(order):
    with pytest.raises(ValidationError, match="tasks"):
        KINDS.validate(MissionRequest(**order))


def test_a_trip_to_charge_repeats_no_task(tmp_path):
    rig = BrokerRig(tmp_path)
    work, page = rig.broker.work, rig.store.results.page

    def work_at_the_waypoint():
        rig.report(holding=True)
        for _ in range(3):
            work.tick(Moment(0.1, EPOCH_NS, EPOCH_NS, rig.pose, at_rest=True))

    patrol = rig.submit(
        {"kind": "patrol", "waypoints": [{"x": 1, "y": 1, "tasks": [LAMP, CONFIRM]}]}
    )
    work_at_the_waypoint()
    [before] = page(patrol, 9)
    assert rig.run(30, charge=0.1)[0] == "dock running"
    work.tick(Moment(0.1, EPOCH_NS, EPOCH_NS, rig.pose, at_rest=False))
    assert [task.status for task in page(patrol, 9)[0].tasks] == ["completed", "pending"]
    rig.arrive()
    assert rig.run(30, charge=1.0) == ["patrol running"]
    work_at_the_waypoint()
    assert (page(patrol, 9), work._devices.calls) == ([before], ["lamp"])


def test_a_patrol_reports_each_waypoint_and_holds_only_for_tasks():
    waypoints = [[1.5, 1], [3.3, 2.4], {"x": 1.5, "y": 1.5, "tasks": [WAIT]}]
    order = {"kind": "patrol", "waypoints": waypoints}
    rig = MissionRig(floor(4, 3, (2.6, 1.8, 4, 3)), Pose2(1, 1), order)
    while not (report := rig.go(1)).holding:
        assert rig.time_s < 60
    reached, skipped = report.visits
    assert (reached.status, reached.x) == ("completed", pytest.approx(1.5, abs=0.05))
    assert (skipped.leg, skipped.status, skipped.code) == (1, "skipped", "goal_in_obstacle")
    assert (report.leg, rig.nearest_m([(1.5, 1.5)]) < 0.05) == (2, True)
    rig.executor.stored_leg = 3
    rig.executor.continue_from(3)
    assert (rig.go(1).reason[:19], rig.executor.report.visits) == ("visited 2 waypoints", [])
