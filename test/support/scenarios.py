"""The launch tests' bodies, which run under both `qualia up` and `launch_pytest`.

Each gets a stack that is starting. At its `yield` the stack is stopped, as by Ctrl-C.
"""

import hashlib
import json
import os
import re
import signal
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.mapfiles import load_map, load_trajectory, save_map
from qualia_core.state import flags
from qualia_sim.coverage import coverage
from support.rooms import floor
from support.waiting import until

SCENARIOS = []
MISSION = "/missions/explore-frontier"
STALE = r"qualia-{0}: belief pace: stale, publishing {0} at (\d+) ms"


def scenario(settings=None, marks=(), **options):
    def register(body):
        SCENARIOS.append(pytest.param((body, options, settings), id=body.__name__, marks=marks))
        return body

    return register


def evidence_of(run):
    """Every message of a run, decoded by `rosbags` from the schemas in the files."""
    messages = defaultdict(list)
    with AnyReader([run.evidence_folder]) as bag:
        for connection, _, cdr in bag.messages():
            messages[connection.topic].append(bag.deserialize(cdr, connection.msgtype))
    return messages


def journal_of(stack):
    with closing(sqlite3.connect(stack.home.journal)) as journal:
        return [
            json.loads(b) for (b,) in journal.execute("SELECT body FROM events ORDER BY sequence")
        ]


def score_of(run):
    return json.loads((run.folder / "truth/score.json").read_text())


def worst_pose_error_m(run):
    truth = load_trajectory(run.folder / "truth/trajectory.tum")
    start, true_at = truth[0][1], dict(truth)
    estimate = load_trajectory(run.map_folder / "trajectory.tum")
    return max((start @ pose).distance_m(true_at[stamp]) for stamp, pose in estimate)


@contextmanager
def frozen(stack, node):
    """Freeze a node, and any successor that the launcher starts in its place."""
    over = threading.Event()

    def keep_frozen():
        while not over.wait(0.05):
            with suppress(ProcessLookupError):
                if pid := run.pid_of(node):
                    os.kill(pid, signal.SIGSTOP)

    run, freezer = stack.run, threading.Thread(target=keep_frozen)
    stack.signal(node, signal.SIGSTOP)
    freezer.start()
    try:
        yield time.monotonic()
    finally:
        over.set()
        freezer.join()
        with suppress(ProcessLookupError):
            stack.signal(node, signal.SIGCONT)


def three_rooms(folder):
    walls = (
        (4, 0, 4.15, 4.5),
        (7, 1.2, 7.15, 6),
        (0, 5, 1.5, 6),
        (9.3, 0, 10, 1.2),
        (1.8, 2, 2.4, 2.6),
    )
    save_map(folder / "plan", floor(10, 6, *walls))
    return folder / "plan"


@scenario(sim=True, plan=three_rooms, speed=4, settings={"evidence": {"segment_s": 5}})
def explores_the_building_and_leaves_a_map_and_evidence(stack):
    until(lambda: stack.get("/braid")["open_missions"] == 1, "the mission to open", 240)
    stack.until_ok()
    stack.said(r"fly prior: risk uncertainty_weight=0.267964 semantic_novelty=0.104415")
    until(lambda: stack.get("/braid")["open_missions"] == 0, "the mission to close", 600)
    assert stack.get(MISSION)["status"] == "completed"
    yield

    run = stack.run
    plan, grid = load_map(run.folder / "truth"), load_map(stack.home.path / "maps/latest")
    start = load_trajectory(run.folder / "truth/trajectory.tum")[0][1]
    assert score_of(run)["collisions"] == 0
    assert coverage(plan, start, grid) > 0.95
    floor = start.apply(grid.centres(*np.nonzero(grid.cells == FREE)))
    assert np.mean(plan.at(floor) == OCCUPIED) < 0.02
    assert worst_pose_error_m(run) < 0.15

    evidence = evidence_of(run)
    recorded = "scan odom tf tf_static pose map plan cmd_vel mission belief_risk braid_events"
    recorded += " belief diagnostics drive_status rosout run_info site"
    assert evidence.keys() >= {f"/{topic}" for topic in recorded.split()}
    events = journal_of(stack)
    missions = [event["event"] for event in events if "mission_id" in event]
    assert missions == ["mission_opened", "mission_closed"]
    sealed = {
        hashlib.sha256(p.read_bytes()).hexdigest() for p in run.evidence_folder.glob("*.mcap*")
    }
    assert sealed == {event["sha256"] for event in events if "sha256" in event}
    assert "as they were sealed" in stack.command("evidence", "verify")

    stack.command("slam", run.evidence_folder, "--out", stack.home.path / "again")
    known = np.nonzero(grid.cells != UNKNOWN)
    again = load_map(stack.home.path / "again").at(grid.centres(*known))
    assert np.mean(again == grid.cells[known]) > 0.98


@scenario(only="agent")
def keeps_the_wire_contract(stack):
    def post(event, key="", **fields):
        headers = {"Idempotency-Key": key} if key else {}
        return stack.http.post("/braid", json={"event": event, **fields}, headers=headers)

    assert stack.get("/braid") == {
        "schema_version": "qualia.braid-state.v1",
        "generation": 0,
        "session_id": stack.run.id,
        "open_missions": 0,
        "last_promotion_ns": 0,
        "last_quarantine_ns": None,
    }
    counts = [post("mission_opened", mission_id=name, extra=1) for name in "ab"]
    counts += [post("mission_closed", mission_id=name, outcome="completed") for name in "abc"]
    assert [answer.json()["open_missions"] for answer in counts] == [1, 2, 1, 0, 0]

    before_ns = time.time_ns()
    promoted = post("promotion_accepted", key="once", generation=7).json()
    assert before_ns <= promoted["last_promotion_ns"] <= time.time_ns()
    post("mission_opened", mission_id="left open")
    view = post("promotion_rolled_back", generation=6, reason="drift").json()
    assert view == promoted | {"generation": 6, "open_missions": 1}
    assert post("promotion_accepted", key="once", generation=7).json() == view
    assert post("evidence_sealed", sha256="00").json() == view
    assert post("from_the_future").json() == view

    partial = stack.home.path / "precious.partial"
    partial.touch()
    refused = post("quarantined", path=str(partial), reason="because")
    assert (refused.status_code, "quarantined" in refused.json()["error"]) == (400, True)
    assert partial.exists()
    assert post("promotion_accepted", generation=-1).status_code == 400
    assert stack.http.post("/braid", content=b"\xff{").status_code == 400
    assert post("mission_opened", mission_id="x" * 70_000).status_code == 413
    assert stack.http.post(f"{MISSION}/resume").status_code == 401

    with closing(sqlite3.connect(stack.home.journal)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        failed = post("promotion_accepted", generation=9)
    assert (failed.status_code, "journal" in failed.json()["error"]) == (503, True)
    assert stack.get("/braid") == view

    stack.kill("agent")
    assert stack.get("/braid") == view
    yield


@scenario(sim=True, without="recorder,registry,jepa_runtime", settings={"belief": {"pace_ms": 500}})
def paces_pose_and_map_by_belief(stack):
    listener = stack.outsider("listener.py", "pose", "keyframes")

    def heard(topic, after_s):
        return [line["at_s"] for line in listener.since(after_s) if line["topic"] == topic]

    stack.until_ok()
    until(lambda: len(heard("pose", 0)) > 10, "poses while belief is fresh")
    told = len(stack.output())

    with frozen(stack, "belief") as frozen_s:
        held = until(lambda: (h := stack.health("pose"))["reason"] and h, "pose to hold")
        assert (held["status"], "belief pace" in held["reason"]) == ("degraded", True)
        for node in ("pose", "map"):
            stale = until(lambda n=node: re.search(STALE.format(n), stack.output()[told:]), node)
            assert int(stale[1]) >= 8 * 500
        until(lambda: heard("pose", frozen_s + 4), "stale poses")
        assert not [at_s for at_s in heard("pose", frozen_s + 1.5) if at_s < frozen_s + 3.5]
    stack.until_ok()
    yield


@scenario(
    marks=pytest.mark.humble_executor, sim=True, speed=2, settings={"evidence": {"topics": ["imu"]}}
)  # which no simulation has
def carries_on_whichever_node_is_killed(stack):
    stack.until_ok()
    stack.signal("registry", signal.SIGSTOP)  # which leaves its killing to the launcher
    for node in stack.run.nodes:
        if node != "registry":
            stack.kill(node)
            stack.until_ok(node)
    stack.said("registry is frozen")
    stack.until_ok()
    listener = stack.outsider("listener.py", "keyframes")
    until(lambda: len(listener.lines) > 3 or stack.run.outcome(), "the robot to drive on")
    yield

    assert score_of(stack.run)["collisions"] == 0
    assert worst_pose_error_m(stack.run) < 0.2
    missions = [event["event"] for event in journal_of(stack) if "mission_id" in event]
    assert missions == ["mission_opened", "mission_closed"]
    assert [event["event"] for event in journal_of(stack)].count("quarantined") == 1
    assert "salvaged" in stack.command("evidence", "list")
    assert len(evidence_of(stack.run)["/scan"]) > 10


def moving(robot):
    """Wait until the base is being told to move."""
    now_s = time.monotonic()
    until(lambda: len(lines := robot.since(now_s)) > 2 and any(lines[-1]["velocity"]), "motion")


def cruising(robot):
    """Wait for unbroken motion, by when a node that has just woken has worked off its queue."""
    now_s = time.monotonic()

    def is_unbroken():
        last = robot.since(now_s)[-10:]
        return len(last) == 10 and all(any(line["velocity"]) for line in last)

    until(is_unbroken, "unbroken motion")


def comes_to_rest(robot, since_s):
    """Wait until the base has been told zero, for good. `benchmarks.stops` times this."""

    def rests():
        last = robot.since(since_s)[-4:]
        return len(last) == 4 and not any(any(line["velocity"]) for line in last)

    until(rests, "zeros on cmd_vel")


@scenario(marks=pytest.mark.humble_executor, without="recorder,registry,jepa_runtime")
def stops_a_stubborn_base_whatever_fails(stack):
    robot = stack.outsider("outside_robot.py", "/", "Twist")
    stack.until_ok()
    stack.command("arm")
    stack.command("mission", "resume")

    for node in ("explore", "drive"):
        cruising(robot)
        with frozen(stack, node) as frozen_s:
            comes_to_rest(robot, frozen_s)
        cruising(robot)
        killed_s = time.monotonic()
        stack.signal(node, signal.SIGKILL)
        comes_to_rest(robot, killed_s)

    cruising(robot)
    cut_s = time.monotonic()
    robot.tell(scan=False)
    comes_to_rest(robot, cut_s)
    until(lambda: "no scan" in stack.health("drive")["reason"], "health to name the cause")
    robot.tell(scan=True)
    moving(robot)
    yield

    until(lambda: not any(robot.lines[-1]["velocity"]), "a last zero")
    assert robot.lines[-1]["hits"] == 0


@scenario(
    marks=pytest.mark.humble_executor,
    without="pose,map",
    settings={"ros": {"namespace": "pinkie"}, "evidence": {"topics": ["temperature"]}},
)
def obeys_the_operator_in_a_namespace_on_another_slam(stack):
    def mission_is(status):
        until(lambda: stack.get(MISSION).get("status") == status, f"a {status} mission")

    def held_by(reason):
        until(lambda: stack.health("drive")["reason"] == reason, reason)
        until(lambda: not any(robot.lines[-1]["velocity"]), "a zero")

    robot = stack.outsider("outside_robot.py", "pinkie", "TwistStamped", "slam")
    stack.until_ok()
    mission_is("paused")
    assert "stairs" in stack.command("arm")
    assert stack.command("prior", "dial", "2") == "2\n"
    stack.said(r"uncertainty_weight=0.535928")
    assert not any(any(line["velocity"]) for line in robot.lines)

    stack.command("mission", "resume")
    until(lambda: robot.lines and robot.lines[-1]["distance_m"] > 1, "a metre of exploring")
    robot.tell(hazard=True)
    held_by("hazard")
    robot.tell(hazard=None)  # a sensor that reports only changes
    stack.kill("drive")
    held_by("hazard")
    robot.tell(hazard=False)
    moving(robot)

    stack.command("stop")
    held_by("stopped")
    stack.kill("drive")
    held_by("stopped")
    armed_s = time.monotonic()
    stack.command("arm")
    mission_is("paused")
    stack.until_ok("drive")
    assert not any(any(line["velocity"]) for line in robot.since(armed_s))
    stack.command("mission", "resume")
    moving(robot)

    robot.tell(teleop=[0, 0.3])
    mission_is("paused")
    until(lambda: robot.lines[-1]["velocity"] == pytest.approx([0, 0.3]), "the operator's turn")
    yield

    assert robot.lines[-1]["hits"] == 0
    assert journal_of(stack)[1]["outcome"] == "interrupted"
    recorded = {"/pinkie/scan", "/pinkie/tf", "/pinkie/cmd_vel", "/pinkie/temperature"}
    assert evidence_of(stack.run).keys() >= recorded
    assert "pinned (hazard, stopped)" in stack.command("evidence", "list")


@scenario(only="agent,belief,drive", settings={"ros": {"hazard_topic": "bumper"}})
def guards_a_robot_with_a_short_lidar_a_wrong_clock_and_a_bumper_that_speaks_once(stack):
    def says(reason):
        until(lambda: reason in stack.health("drive")["reason"], reason)

    def held_by(reason):
        says(reason)
        comes_to_rest(robot, time.monotonic())

    robot = stack.outsider("outside_robot.py", "/", "TwistStamped", "short")
    stack.until_ok()
    stack.command("arm")
    held_s = time.monotonic()
    says("hazard")  # it was latched before the stack could hear it
    robot.tell(teleop=[0.1, 0])
    held_by("hazard")
    assert not any(any(line["velocity"]) for line in robot.since(held_s))

    robot.tell(bumper=False)
    cruising(robot)
    # Its clock began at 1 s, and falls behind whenever its timer is late.
    assert np.median([abs(line["stamp_age_s"]) for line in robot.lines[-10:]]) < 0.5
    robot.tell(twist=100)
    says("dropped impossible odometry twist: 1 so far")
    robot.tell(sideways=0.2)
    says("sideways motion is ignored")
    robot.tell(sideways=0.0)

    stack.signal("drive", signal.SIGKILL)
    robot.tell(bump=True)
    held_by("hazard")
    robot.tell(bump=False)
    cruising(robot)

    robot.tell(cliff=True)
    held_by("hazard")
    robot.tell(bump=True, cliff=False)  # one sensor's false must not clear the other's true
    held_by("stopped")
    assert "several nodes" in flags.stop_of(stack.home).reason
    stack.command("arm")
    cruising(robot)

    (stack.home.path / "stopped").symlink_to("nowhere/stopped")  # which cannot be written
    robot.tell(stop=True)
    held_by("stopped")
    stack.kill("drive")
    held_by("stopped")
    yield

    assert robot.lines[-1]["hits"] == 0
