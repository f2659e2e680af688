"""The Burger crosses a room, with one fault each time or none, and `qualia audit` names it."""

import json
import os
import shutil
import signal
import time
from xml.etree import ElementTree

import numpy as np

from benchmarks.audit.live import audited, verdict
from benchmarks.gazebo.jobs import require
from benchmarks.gazebo.session import BURGER, Session
from benchmarks.gazebo.track import things
from benchmarks.gazebo.waffle import room_of
from benchmarks.gazebo.world import WORLD, turtlebot
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.state.run import Run
from qualia_sim.boxes import Box

ROOM = {
    "east": Box(2.9, -1.1, 3.0, 2.5, 0, 1),
    "west": Box(-1.0, -1.1, -0.9, 2.5, 0, 1),
    "south": Box(-1.0, -1.1, 3.0, -1.0, 0, 1),
    "north": Box(-1.0, 2.4, 3.0, 2.5, 0, 1),
    "cupboard": Box(-0.9, 1.8, -0.3, 2.4, 0, 1),
    "chest": Box(1.0, -1.0, 1.6, -0.7, 0, 1),
    "plinth": Box(-0.9, 1.0, 2.9, 1.2, 0, 0.06),  # under the lidar, and too high to climb
}
ENDS, PAST_THE_PLINTH = ((2.0, 0.0), (0.0, 0.0)), (1.0, 1.9)
UNDER_WAY_M, FAULT_S, LIMIT_S = 0.3, 6, 25


def switched_on(name):
    def act(session, folder):
        (folder / name).touch()
        until_s = session.track.time_s + FAULT_S
        session.wait(lambda: session.track.time_s > until_s, "the fault's end", 2 * FAULT_S)
        (folder / name).unlink()

    return act


def kill_pose(_session, folder):
    [run] = (folder / "home").glob("runs/*/run.json")
    os.kill(Run.load(run.parent).pid_of("pose"), signal.SIGKILL)


def stop(session, _folder):
    session.qualia("stop")


CASES = {
    "no fault": (None, None),
    "late lidar": ("sensors", switched_on("late-lidar")),
    "dead motors": ("base", switched_on("dead-motors")),
    "no fault again": (None, None),
    "pose killed": ("compute", kill_pose),
    "STOP": ("operator", stop),
    "plinth": ("base", None),
}


def drive(session, folder, goal, act):
    """Returns the mission's record, and when the fault began."""
    track, start = session.track, Pose2(*session.track.poses[-1])
    x, y, _ = track.map_origin.inverse() @ Pose2(*goal)
    session.qualia("arm")
    words = "goto", f"{x:.3f},{y:.3f}", "--timeout", LIMIT_S, "--json"
    mission_id = json.loads(session.qualia("mission", *words))["id"]

    def record():
        return json.loads(session.qualia("mission", "show", mission_id, "--json"))

    session.wait(lambda: start.distance_m(Pose2(*track.poses[-1])) > UNDER_WAY_M, "a start", 30)
    start_ns = time.time_ns()
    if act:
        act(session, folder)
    session.wait(lambda: record()["status"] != "running", "the mission's end", 3 * LIMIT_S)
    if record()["status"] == "paused":
        session.qualia("mission", "cancel", mission_id)
    return record(), start_ns


def audit(folder, _home, figures):
    root = ElementTree.fromstring(WORLD)
    root.find("world").extend([room_of(ROOM), turtlebot(BURGER, (0.0, 0.0, 0.0))])
    ElementTree.ElementTree(root).write(folder / "world.sdf")
    shutil.rmtree(folder / "home", ignore_errors=True)
    session, driven = Session(folder, folder / "home"), {}
    track, session.may_touch = session.track, {"all::plinth"}
    with session:
        session.wait_until_ready()
        session.wait(lambda: track.has_estimate, "a pose", 60)
        for name, (_, act) in CASES.items():
            far_end = max(ENDS, key=lambda end: Pose2(*end).distance_m(Pose2(*track.poses[-1])))
            goal = PAST_THE_PLINTH if name == "plinth" else far_end
            driven[name] = drive(session, folder, goal, act)
    touches_ns = [tick["unix_ns"] for tick in track.ticks if things(tick["touched"])]
    require(touches_ns, "the robot never met the plinth")
    driven["plinth"] = driven["plinth"][0], touches_ns[0]
    unix_ns, stamps_ns = np.array([(tick["unix_ns"], tick["stamp_ns"]) for tick in track.ticks]).T

    def simulated_s(time_ns):
        return np.interp(time_ns, unix_ns, stamps_ns) / NS_PER_S

    wrong = []
    for name, (record, start_ns) in driven.items():
        cause = audited(folder / "home", record["id"])
        is_right, said = verdict(CASES[name][0], start_ns, cause, simulated_s)
        figures[name] = f"{record['status']}; the audit says {said}"
        wrong += [] if is_right else [name]
    require(not wrong, f"the audit was wrong about: {', '.join(wrong)}")
