"""Gives a live simulated stack one fault for each mission, and asks `qualia audit` about each."""

import argparse
import json
import math
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.launched import QUALIA, Launched
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.mapfiles import save_map
from qualia_core.settings import Settings
from qualia_sim.buildings import generate
from qualia_sim.faults import request_fault
from qualia_sim.world import World

LIMIT_S, FAULT_S = 25.0, 7.0


def audited(home, name):
    command = [*QUALIA, "audit", name, "--json", "--home", str(home)]
    return json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["cause"]


def verdict(stage, start_ns, cause, clock_s=lambda unix_ns: unix_ns / NS_PER_S):
    """Whether the audit is right, and a line that says what it found."""
    if not cause:
        return stage is None, "nothing"
    late_s = clock_s(cause["start_ns"]) - clock_s(start_ns)
    said = f"{cause['stage']} ({cause['symptom']}, {cause['probability']:.2f}) at {late_s:+.1f} s"
    return cause["stage"] == stage and abs(late_s) <= 2, said


def injected(fault):
    def act(stack, _):
        request_fault(stack.run, fault)
        time.sleep(FAULT_S)
        request_fault(stack.run, "none")

    return act


def sent(node, signal_number):
    """The supervisor replaces a node that has died or frozen."""
    return lambda stack, _: os.kill(stack.run.pid_of(node), signal_number)


CASES = {
    "clean": (None, None),
    "loose": ("sensors", injected("loose")),
    "stuck": ("base", injected("stuck")),
    "clean again": (None, None),
    "slipping": ("base", injected("slipping")),
    "pose killed": ("compute", sent("pose", signal.SIGKILL)),
    "explore frozen": ("compute", sent("explore", signal.SIGSTOP)),
    "recorder killed": ("compute", sent("recorder", signal.SIGKILL)),
    "STOP": ("operator", lambda stack, _: stack.post("/stop")),
    "cancelled": ("operator", lambda stack, id_: stack.post(f"/missions/{id_}/cancel")),
    "clean at last": (None, None),
    "kidnapped": ("localization", injected("kidnapped")),
}


def drive(stack, goal, act):
    """Returns the mission's id, and when the fault began."""
    stack.until(stack.is_working, "every node")
    stack.post("/arm")
    order = {"kind": "goto", "x": goal[0], "y": goal[1], "timeout_s": LIMIT_S}
    route = f"/missions/{(mission_id := stack.post('/missions', order)['id'])}"

    def is_over():
        return (stack.get(route) or {}).get("status") not in ("queued", "running", None)

    def is_under_way():
        return ((stack.get("/pulse") or {}).get("drive") or {}).get("linear_mps", 0) > 0.3

    stack.until(lambda: is_under_way() or is_over(), "the robot to drive")
    start_ns = time.time_ns()
    if act:
        act(stack, mission_id)
    stack.until(is_over, "the mission's end", 300)
    if stack.until(lambda: stack.get(route), "the mission")["status"] == "paused":
        time.sleep(2)
        stack.post(f"{route}/cancel")
    time.sleep(2)
    return mission_id, start_ns


def places_near(world):
    """In the plan's frame: open floor, a few metres from the start in any clear direction."""
    angles = np.linspace(0, math.tau, 72, endpoint=False)
    reaches_m = np.minimum(world.walls.cast(*world.start[:2], angles, 99.0) - 0.6, 4.0)
    ends = world.start[:2] + reaches_m[:, None] * np.column_stack((np.cos(angles), np.sin(angles)))
    return np.array([end for end in ends if world.walls.clearance_m(*end, 1.0) > 0.45])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit.live", description=__doc__)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--mapping", action="store_true", help="with SLAM, not a saved map")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    folder = arguments.out or Path(tempfile.mkdtemp(prefix="qualia-audit-"))
    world = World.from_settings(plan := generate(arguments.seed), arguments.seed, Settings())
    places, flags = places_near(world), ["--seed", arguments.seed, "--without", "registry"]
    if arguments.mapping:
        places = world.start.inverse().apply(places)
    else:
        save_map(folder / "map", plan)
        flags += [
            "--map",
            folder / "map" / "map.yaml",
            "--initial-pose",
            ",".join(map(str, world.start)),
        ]
    folder.mkdir(exist_ok=True)
    driven = {}
    with Launched(folder, [*flags, "--speed", 1], {"sim": {"people": True}}) as stack:
        for name, (_, act) in CASES.items():
            robot = stack.until(lambda: (stack.get("/scene") or {}).get("robot"), "a pose")
            goal = places[np.hypot(*(places - (robot["x"], robot["y"])).T).argmax()].tolist()
            driven[name] = drive(stack, goal, act)
            (folder / "driven.json").write_text(json.dumps(driven))
    for name, (mission_id, start_ns) in driven.items():
        is_right, said = verdict(CASES[name][0], start_ns, audited(stack.home.path, mission_id))
        print(f"{name}: {said}" + ("" if is_right else "  WRONG"))


if __name__ == "__main__":
    main()
