"""The stage that went wrong first, in the sealed evidence of simulated patrols."""

import json
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.audit import faults, tape
from benchmarks.audit.trial import Trial
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.endings import STAGE_OF
from qualia_arena_recorder.audit.subject import subject_named
from qualia_core.geometry.pose import REST, Pose2
from qualia_core.missions import Ending, MissionProgress, MissionRequest, name_of
from qualia_core.sensors.readings import RawScan
from qualia_core.settings.live import SettingChanges, with_values
from qualia_ros import topics
from qualia_runners.docking.failures import DockFailure
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.safety.guard import Decision
from qualia_runners.safety.reasons import GuardReason
from qualia_sim.buildings import generate
from qualia_sim.stack import TICK_S
from support.evidence import S
from support.recorded_run import recorded_run
from support.sealed_runs import expire, resealed, segments_of

pytestmark = pytest.mark.slow


def report_of(trial, home=None):
    home = home or trial.home
    return audit(home, subject_named(home, trial.mission_id)).report


def with_run(trial, **changes):
    """For `resealed`: other fields in `run_info`."""
    about = json.dumps({"run": trial.stack.run.model_dump(mode="json") | changes})
    kind = topics.RUN_INFO.type_name
    cdr = bytes(tape.messages().store.serialize_cdr(tape.build(kind, {"data": about}), kind))
    return lambda each: replace(each, cdr=cdr) if each.channel.topic == "/run_info" else each


def drive(trial, duration_s):
    for _ in faults.seconds(duration_s):
        trial.stack.tick()


def ready(trial):
    drive(trial, 4)
    return trial


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return recorded_run(tmp_path_factory.mktemp("clean"), day={"people": True, "latency": True})


@pytest.fixture(scope="module")
def slipping(tmp_path_factory):
    return recorded_run(tmp_path_factory.mktemp("slipping"), "stuck", limit_s=12)


@pytest.mark.parametrize(
    ("fault", "stage"),
    [
        ("lidar_covered", Stage.SENSORS),
        ("encoders_miscount", Stage.SENSORS),
        ("odometry_resets", Stage.SENSORS),
        ("pose_jumps", Stage.LOCALIZATION),
        ("finds_no_path", Stage.PLANNING),
        ("crawls", Stage.CONTROL),
        ("dead_motor", Stage.BASE),
        ("one_wheel_slips", Stage.BASE),
        ("node_dies", Stage.COMPUTE),
        ("stopped", Stage.OPERATOR),
        ("crowd_gathers", Stage.WORLD),
    ],
)
def test_it_names_the_stage_and_when_it_began(tmp_path, fault, stage):
    trial = recorded_run(tmp_path, fault, limit_s=30)
    cause = report_of(trial).cause
    assert (cause.stage, cause.is_sure) == (stage, True)
    assert cause.start_ns == pytest.approx(trial.fault_ns, abs=2 * S)
    assert max(cause.odds, key=cause.odds.get) is stage


def test_a_late_lidar_is_blamed_for_being_lost_and_for_the_timeout_that_follow(tmp_path):
    def late_and_then_lost(t):
        t.world.scan_link.set_lag(t.world.now_ns, 1.5)
        yield from faults.seconds(4)
        t.world.scan_link.set_lag(t.world.now_ns)
        t.stack.alter_estimate = lambda estimate: replace(estimate, lost=True)
        yield from faults.seconds(2)
        t.stack.alter_estimate = lambda estimate: estimate

    trial = Trial(tmp_path, generate(0), 0, day={})
    assert trial.run(late_and_then_lost, limit_s=13).code == "timeout"
    report = report_of(trial)
    assert [each.symptom for each in report.story][:2] == ["scan_late", "lost"]
    assert report.cause.symptom == "scan_late"


def test_neither_the_guard_s_own_stop_nor_a_later_death_takes_the_blame(tmp_path, monkeypatch):
    def stuck_and_then_a_death(t):
        t.world.fault = "stuck"
        while not t.stack.arming.stop:
            yield True
        yield from faults.seconds(2)
        t.stack.hold_up("belief", 1, restarts=True)

    trial = Trial(tmp_path, generate(0), 0, day={})
    monkeypatch.setattr("benchmarks.audit.trial.PAUSED_S", 10)
    trial.run(stuck_and_then_a_death)
    report = report_of(trial)
    assert {each.stage for each in report.story} == {Stage.BASE, Stage.COMPUTE}
    assert report.cause.stage is Stage.BASE


def test_a_stall_is_blamed_if_the_guard_halts_for_it_after_some_good_driving(tmp_path):
    def stalled_and_halted_later(t):
        command, t.world.command = t.world.command, lambda _: command(REST)
        yield from faults.seconds(2.5)
        t.world.command = command
        yield from faults.seconds(14)
        halt = Decision(REST, GuardReason.ODOM_COMMAND_MISMATCH, teleop=False)
        t.stack.loop.guard.decide = lambda *_, **__: halt

    trial = Trial(tmp_path, generate(1), 1, "turtlebot3_burger", day={})
    assert trial.run(stalled_and_halted_later).code == "stuck"
    cause = report_of(trial).cause
    assert cause.symptom == "stall"
    assert cause.start_ns == pytest.approx(trial.fault_ns, abs=2 * S)


def test_a_blocked_mission_is_dated_from_the_blockage_though_the_robot_drove_on(tmp_path):
    def ringed_and_given_up_later(t):
        ring = faults.crowd_gathers(t)
        yield from islice(ring, round(8 / TICK_S))
        t.world.scene.posts[:] = posts
        yield from faults.seconds(8)
        report = MissionProgress(leg=t.mission.leg, outcome="failed", code="blocked")
        t.stack.queue.on_report(t.mission.id, report)

    trial = Trial(tmp_path, generate(1), 1, "turtlebot3_burger", day={})
    posts = list(trial.world.scene.posts)
    assert trial.run(ringed_and_given_up_later).code == "blocked"
    cause = report_of(trial).cause
    assert (cause.stage, cause.is_sure) == (Stage.WORLD, True)
    assert cause.start_ns == pytest.approx(trial.fault_ns, abs=2 * S)


def test_a_recorder_that_restarts_quickly_is_not_a_silent_lidar(tmp_path):
    def recorder_killed(t):
        t.stack.tape.crash()
        t.stack.hold_up("recorder", 1.7, restarts=True)
        yield True

    trial = Trial(tmp_path, generate(1), 1, None, day={})
    trial.run(recorder_killed)
    assert {each.stage for each in report_of(trial).story} == {Stage.COMPUTE}


def test_people_and_a_slow_link_are_not_faults(clean):
    report = report_of(clean)
    assert (report.missions[0].status, report.cause, report.story) == ("completed", None, ())


def test_a_path_that_doubles_back_and_a_lowered_speed_limit_are_not_faults(tmp_path):
    trial = ready(Trial(tmp_path, generate(1), 1, "turtlebot3_burger", day={}))
    stack, (x, y, _) = trial.stack, trial.world.start
    there = {"x": trial.route[0].x, "y": trial.route[0].y}
    order = MissionRequest(kind="goto_through", waypoints=[there, {"x": x, "y": y}], timeout_s=60)
    trial.submit(order)
    while trial.mission.leg == 0:
        stack.tick()
    slow = {"robot.max_speed_mps": 0.03}
    changes = SettingChanges().changed(slow, "drive")
    stack.tape.publish(topics.SETTING_CHANGES, data=changes.model_dump_json())
    stack.runner.configure(with_values(trial.settings, slow))
    drive(trial, 12)
    assert 0 < abs(trial.world.base.wheels.linear_mps) < 0.04
    stack.close()
    assert report_of(trial).story == ()


def test_a_mission_is_not_blamed_for_what_befell_the_ones_before_it(tmp_path):
    trial = ready(Trial(tmp_path, generate(0), 0, day={}))
    stack, there = trial.stack, {"x": trial.route[0].x, "y": trial.route[0].y}
    cancelled = stack.submit(MissionRequest(kind="goto", **there))
    drive(trial, 1)
    stack.broker.control(cancelled, "cancel")
    refused = stack.submit(MissionRequest(kind="goto", x=500.0, y=500.0))
    trial.submit(MissionRequest(kind="return_home"))
    drive(trial, 1)
    stack.broker.control(trial.mission_id, "pause")
    drive(trial, 2)
    stack.broker.control(trial.mission_id, "resume")
    while trial.mission.is_open:
        stack.tick()
    stack.close()
    assert report_of(trial).cause is None
    for trial.mission_id, symptom in ((cancelled, "cancelled"), (refused, "impossible")):
        assert report_of(trial).cause.symptom == symptom


def test_a_lidar_that_had_died_before_the_mission_is_blamed(tmp_path):
    trial = ready(Trial(tmp_path, generate(0), 0, day={}))
    trial.stack.alter_reading = lambda each: None if isinstance(each, RawScan) else each
    drive(trial, 20)
    trial.run(limit_s=6)
    assert report_of(trial).cause.symptom == "scan_silent"


def test_a_timeout_that_was_too_short_is_the_operator_s(tmp_path):
    cause = report_of(recorded_run(tmp_path, limit_s=5)).cause
    assert cause.stage is Stage.OPERATOR
    assert "too short" in cause.text


def test_a_guard_that_held_the_robot_from_the_start_is_quoted_and_the_audit_is_unsure(tmp_path):
    trial, reason = Trial(tmp_path, generate(0), 0, day={}), GuardReason.CANNOT_SPIN
    trial.stack.loop.guard.decide = lambda *_, **__: Decision(REST, reason, teleop=False)
    assert trial.run(limit_s=5).code == "timeout"
    cause = report_of(trial).cause
    assert (cause.stage, cause.is_sure) == (Stage.BASE, False)
    assert reason.value in cause.text
    assert cause.citations[0].topic == topics.DRIVE_STATUS.name


def test_the_silence_of_a_segment_that_expired_is_not_blamed(clean, tmp_path):
    home = resealed(clean, tmp_path)
    expire(home, segments_of(home, clean.stack.run.id)[2])
    report = report_of(clean, home)
    assert (report.cause, report.story, report.outcome.value) == (None, (), "incomplete")


def test_the_simulator_s_settings_change_nothing(slipping, tmp_path):
    settings = slipping.settings.model_dump(mode="json")
    settings |= {name: "unreadable" for name in settings if name.startswith("sim")}
    mislead = with_run(slipping, settings=settings)
    told = report_of(slipping).cause
    misled = report_of(slipping, resealed(slipping, tmp_path, alter=mislead)).cause
    assert (misled.symptom, misled.start_ns, misled.odds) == ("slip", told.start_ns, told.odds)


@pytest.mark.parametrize("speed", [0.25, 6])
def test_under_simulated_time_the_speed_of_the_simulation_changes_nothing(
    slipping, tmp_path, speed
):
    simulated = with_run(slipping, settings={"ros": {"use_sim_time": True}})
    started_ns = slipping.stack.run.started_unix_ns

    def paced(time_ns):
        return started_ns + round((time_ns - started_ns) / speed)

    def alter(message):
        return replace(simulated(message), received_ns=paced(message.received_ns))

    home = resealed(slipping, tmp_path, alter=alter)
    home.missions.unlink()
    cause = report_of(slipping, home).cause
    assert cause.symptom == "slip"
    assert cause.start_ns == pytest.approx(paced(slipping.fault_ns), abs=S / speed)


@pytest.mark.parametrize("walls_move", [False, True])
def test_in_a_map_that_grows_a_pose_that_jumped_is_wrong_unless_the_walls_moved_too(
    tmp_path, walls_move
):
    def jump(t):
        """As after a loop closure, the map is recorded seconds after the pose has moved."""
        grid, shift, at = t.stack.grid, Pose2(0.5, 0.5), t.world.truth
        yield from faults.misplaced(t, lambda _: at.inverse() @ shift @ at)
        yield from faults.seconds(3)
        if walls_move:
            t.stack.record_map(replace(grid, origin=(grid.origin[0] + 0.5, grid.origin[1] + 0.5)))

    trial = Trial(tmp_path, generate(0), 0, day={})
    trial.run(jump, limit_s=10)
    home = resealed(trial, tmp_path / "mapping", alter=with_run(trial, map_path=None))
    assert ("pose_misfit" in [each.symptom for each in report_of(trial, home).story]) != walls_move


def test_only_real_codes_suggest_a_stage_and_only_the_listed_ones_suggest_none():
    codes = {name_of(code) for kind in (Ending, Failure, DockFailure) for code in kind}
    asks_the_impossible = {"goal_removed", "area_off_map", "too_large"}  # a symptom of its own
    assert codes ^ STAGE_OF.keys() == asks_the_impossible | {"task_failed", "unspecified"}
